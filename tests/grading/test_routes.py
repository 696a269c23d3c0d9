"""One answer, one score: in the page, a notebook, `check`, `grade`, nbgrader and Gradescope."""

import csv
import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from bn_lab.cli import main
from tests.grading.notebooks import (
    FORWARD,
    GROUP,
    HELPERS,
    IN_AN_EDITOR,
    ORDINARY,
    RIGHT_BESIDE_TROUBLE,
    SUMS,
    around,
)

ALL = ORDINARY | {name: (cells, 1) for name, cells in RIGHT_BESIDE_TROUBLE.items()}
SCRIPTS = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def hand_in(folder, text, name="work.ipynb"):
    for file, content in (HELPERS | {name: text}).items():
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).write_text(content, encoding="utf-8")
    return folder / name


def scores(cases):
    return {name: score for name, (_, score) in cases.items()}


def test_the_page():
    # In one process of its own, as in a browser: no answer may spoil the next.
    code = (
        "import json, sys; from bn_lab.grading.page import check_source\n"
        "found = [json.loads(check_source('channel_means', s)) for s in json.load(sys.stdin)]\n"
        "print(json.dumps([each['score'] for each in found]))"
    )
    sources = json.dumps([source for source, _ in IN_AN_EDITOR.values()])
    done = subprocess.run(
        [sys.executable, "-c", code], input=sources, text=True, capture_output=True
    )
    assert dict(zip(IN_AN_EDITOR, json.loads(done.stdout), strict=True)) == scores(IN_AN_EDITOR)


def test_a_live_notebook():
    import nbformat
    from nbclient import NotebookClient

    names = [
        "prints",
        "prints a lot",
        "warns",
        "logs",
        "pauses",
        "wrong and loud",
        "makes warnings errors",
    ]
    check = "import bn_lab; bn_lab.check('channel_means').points()"
    sources = [text for name in names for text in (IN_AN_EDITOR[name][0], check)]
    live = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    NotebookClient(live).execute()
    for name, cell in zip(names, live.cells[1::2], strict=True):
        assert float(cell.outputs[-1].data["text/plain"]) == IN_AN_EDITOR[name][1], name
        assert all(output.get("name") != "stderr" for output in cell.outputs), name


@pytest.mark.parametrize("name", ORDINARY)
def test_check(tmp_path, capsys, name):
    cells, score = ORDINARY[name]
    assert main(["check", str(hand_in(tmp_path, around(*cells)))]) == (score < 1)
    assert f"Total: {2 + score:g} of 3" in capsys.readouterr().out
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "helpers.py", "work.ipynb"]


def test_grade(tmp_path, sandbox):
    for name, (cells, _) in ALL.items():
        hand_in(tmp_path / "in" / name, around(*cells))
    options = ["--out", str(tmp_path / "out"), "--time-limit", "0.5", "--jobs", "12"]
    assert main(["grade", "computes", str(tmp_path / "in"), *options]) == 0
    with (tmp_path / "out/grades.csv").open(encoding="utf-8-sig", newline="") as sheet:
        assert {row["student"]: float(row["total"]) - 2 for row in csv.DictReader(sheet)} == scores(
            ALL
        )


def test_nbgrader(tmp_path):
    import nbformat

    api = pytest.importorskip("nbgrader.api")
    names = [
        "warns",
        "imports what is absent",
        "is corrected below its check",
        "uses files beside it",
        "wrong and loud",
    ]

    def nbgrader(*arguments):
        command = ["nbgrader", *arguments, "--course=course"]
        subprocess.run(command, cwd=tmp_path, env=os.environ | SCRIPTS, check=True)

    assert main(["export", "nbgrader", "computes", "--out", str(tmp_path)]) == 0
    nbgrader("generate_assignment", "computes")
    for number, name in enumerate(names):
        work = nbformat.read(tmp_path / "release/computes" / GROUP.path.name, 4)
        first, *more = ORDINARY[name][0]
        answers = {"channel_means": first, "forward": FORWARD, "sums_in_memory": SUMS}
        for cell in work.cells:
            cell.source = answers.get(cell.id, cell.source)
        work.cells += map(nbformat.v4.new_code_cell, more)
        hand_in(tmp_path / f"submitted/{number}/computes", nbformat.writes(work), GROUP.path.name)
    nbgrader("autograde", "computes")
    with api.Gradebook(f"sqlite:///{tmp_path}/gradebook.db", "course") as book:
        found = [book.find_submission("computes", str(n)).score - 2 for n in range(len(names))]
    assert found == [ORDINARY[name][1] for name in names]


def test_gradescope(tmp_path, sandbox):
    assert main(["export", "gradescope", "1", "--out", str(tmp_path)]) == 0
    zipfile.ZipFile(tmp_path / "computes-autograder.zip").extractall(tmp_path / "source")
    subprocess.run(["bash", "-n", tmp_path / "source/setup.sh"], check=True)
    environment = os.environ | {"AUTOGRADER": str(tmp_path), "PYTHON": sys.executable}
    for name in ("has magics", "uses files beside it", "wrong and loud"):
        hand_in(tmp_path / "submission", around(*ORDINARY[name][0]))
        subprocess.run(["bash", tmp_path / "source/run_autograder"], env=environment, check=True)
        results = json.loads((tmp_path / "results/results.json").read_text())
        assert results["score"] == 2 + ORDINARY[name][1] and not results["output"], name
    seed = json.loads((tmp_path / "source/grading.json").read_text())["seed"]
    assert re.search("axis 0 alone", text := json.dumps(results)) and str(seed) not in text
