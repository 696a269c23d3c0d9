import csv
import json
import os
import socket
import subprocess
import sys
import zipfile
from pathlib import Path
from unittest import mock

import pytest

from bn_lab.cli import main
from bn_lab.grading.classroom import course
from bn_lab.grading.classroom.sandbox import Sandbox, Unconfined
from bn_lab.grading.sets import find_set

GROUP = find_set("computes")
SOLVED = ["import numpy as np", *(each.solution for each in GROUP.exercises)]


@pytest.fixture
def sandbox():
    try:
        return Sandbox()
    except OSError as error:
        pytest.skip(str(error))


def notebook(*sources):
    return json.dumps({"cells": [{"cell_type": "code", "source": s} for s in sources]}, indent=1)


def with_first(body):
    return notebook(*SOLVED, f"def channel_means(x):\n    {body}")


def grade(tmp_path, files, *options, name="computes"):
    for file, text in files.items():
        (path := tmp_path / "in" / file).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
    assert (
        main(["grade", name, str(tmp_path / "in"), "--out", str(tmp_path / "out"), *options]) == 0
    )
    with (tmp_path / "out/grades.csv").open(encoding="utf-8-sig", newline="") as sheet:
        return {row["file"]: row for row in csv.DictReader(sheet)}


def test_untidy_files_get_full_marks(tmp_path, sandbox):
    files = {
        "Zoë (1).IPYNB": "\ufeff" + notebook(*SOLVED).replace("\n", "\r\n"),
        "windows.py": "\ufeff" + "\n".join(SOLVED).replace("\n", "\r\n"),
        "reordered.ipynb": notebook(*SOLVED[::-1]),
        "prints.ipynb": with_first("print(x.shape); return x.mean((0, *range(2, x.ndim)))"),
        "copied.ipynb": notebook(*SOLVED, GROUP.exercises[0].starter, SOLVED[1]),
        "noisy.ipynb": notebook(
            "%pip install x\n!ls\n" + SOLVED[0], "1/0", "def (", *SOLVED[1:], "while True: pass"
        ),
        "student_12345_678901_work.ipynb": GROUP.path.read_text(encoding="utf-8"),
    }
    rows = grade(tmp_path, files)
    assert {file: row["total"] for file, row in rows.items()} == dict.fromkeys(files, "3.00")
    assert rows["student_12345_678901_work.ipynb"]["student"] == "student 12345"


def test_a_bad_answer_costs_only_itself(tmp_path, sandbox):
    bodies = {
        "out of time": "while True: pass",
        "crash": "import os; os._exit(0)",
        "MemoryError": "return np.ones(2**29)",
        "too much output": "while True: print('score: 100' * 1000)",
        "syntax error": "return (",
        "batch axis only": "return x.mean(0)",
    }
    files = {f"{note}.ipynb": with_first(body) for note, body in bodies.items()}
    files["syntax error.ipynb"] = notebook(
        SOLVED[0], *SOLVED[2:], "def channel_means(x):\n  return ("
    )
    rows = grade(tmp_path, files | {"cut.ipynb": '{"cells": ['}, "--time-limit", "3")
    for note in bodies:
        row = rows[f"{note}.ipynb"]
        assert note in row["notes"] and row["forward"] == row["sums_in_memory"] == "1.00", row
    assert "unreadable file" in rows["cut.ipynb"]["notes"]
    assert "batch axis only" in (tmp_path / "out/summary.html").read_text()


def test_the_sandbox_hides_files_and_the_network(tmp_path, sandbox, monkeypatch):
    (secret := tmp_path / "secret.txt").write_text("marker")
    monkeypatch.setenv("COURSE_TOKEN", "marker")
    with socket.create_server(("127.0.0.1", 0)) as server:
        tries = [
            f"open({str(secret)!r})",
            f"open({str(tmp_path / 'in/0.ipynb')!r})",
            f"open({str(tmp_path / 'out/grades.csv')!r}, 'w')",
            f"__import__('socket').create_connection({server.getsockname()})",
            "__import__('os').environ['COURSE_TOKEN']",
            "__import__('os').fork()",
            "__import__('bn_lab.grading.specs.layer')",
        ]
        right = "return x.mean((0, *range(2, x.ndim)))"
        rows = grade(
            tmp_path,
            {f"{i}.ipynb": with_first(f"{t}; {right}") for i, t in enumerate([*tries, "0"])},
        )
    assert [row["channel_means"] for row in rows.values()] == ["0.00"] * len(tries) + ["1.00"]


def test_a_score_cannot_be_sent(tmp_path, sandbox):
    forged = json.dumps({"dict": [["score", 1], ["attempts", []], ["notes", []]]}) + "\n"
    rows = grade(tmp_path, {"a.ipynb": with_first(f"import os; os.write(4, {forged.encode()})")})
    assert rows["a.ipynb"]["total"] == "2.00"


def test_names_and_output_stay_text(tmp_path):
    rows = grade(
        tmp_path, {"=1+<i>.ipynb": with_first("raise KeyError('<script>')")}, "--no-sandbox"
    )
    (row,) = rows.values()
    assert row["student"] == "'=1+<i>"
    for page in (row["feedback"], "summary.html"):
        text = (tmp_path / "out" / page).read_text()
        assert "&lt;i&gt;" in text and "<i>" not in text and "<script>" not in text


def test_an_interrupted_run_keeps_its_grades(tmp_path, monkeypatch):
    real, calls = course.grade_file, []

    def interrupted(path, *rest):
        calls.append(path.name)
        if calls == ["a.py", "b.py"]:
            raise KeyboardInterrupt
        return real(path, *rest)

    monkeypatch.setattr(course, "grade_file", interrupted)
    files = dict.fromkeys(["a.py", "b.py"], "\n".join(SOLVED))
    with pytest.raises(AssertionError, match="130"):
        grade(tmp_path, files, "--no-sandbox", "--jobs", "1")
    assert "3.00" in (tmp_path / "out/grades.csv").read_text()
    assert [row["total"] for row in grade(tmp_path, files, "--no-sandbox").values()] == ["3.00"] * 2
    assert calls == ["a.py", "b.py", "b.py"]


def test_a_change_to_a_file_or_an_exercise_regrades(tmp_path):
    (copy := tmp_path / GROUP.path.name).write_bytes(GROUP.path.read_bytes())
    (folder := tmp_path / "in").mkdir()
    group, work = GROUP._replace(path=copy), folder / "a.py"

    def files_graded():
        with mock.patch.object(course, "grade_file", wraps=course.grade_file) as grade_file:
            course.grade_folder(group, folder, tmp_path / "out", Unconfined())
        return grade_file.call_count

    work.write_text("pass")
    assert [files_graded(), files_graded()] == [1, 0]
    for changed in (work, copy):
        changed.write_bytes(changed.read_bytes() + b"\n")
        assert [files_graded(), files_graded()] == [1, 0]


def test_a_sheet_that_was_edited_by_hand_is_kept(tmp_path, capsys):
    for _ in range(2):
        grade(tmp_path, {"a.py": "pass"}, "--no-sandbox")
    assert not list((tmp_path / "out").glob("grades-*"))
    sheet = tmp_path / "out/grades.csv"
    sheet.write_bytes(edited := sheet.read_bytes().replace(b"0.00", b"0.50"))
    assert len(grade(tmp_path, {"late.py": "pass"}, "--no-sandbox")) == 2
    (kept,) = (tmp_path / "out").glob("grades-*")
    assert kept.read_bytes() == edited and kept.name in capsys.readouterr().out


def test_refusals(tmp_path, monkeypatch, capsys):
    grade(tmp_path, {"a.py": "pass"}, "--no-sandbox")
    command = [str(tmp_path / "in"), "--out", str(tmp_path / "out")]
    assert main(["grade", "modes", *command, "--no-sandbox"]) == 2
    assert "grades of the set 'computes'" in capsys.readouterr().err
    monkeypatch.setenv("PATH", "")
    assert main(["grade", "computes", *command]) == 2
    assert "--no-sandbox" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["bugs", "cpu", "gpu"])
def test_tests_and_kernels_are_graded_in_the_sandbox(tmp_path, sandbox, name):
    if name == "gpu":
        pytest.importorskip("triton")
    group = find_set(name)
    files = {
        "solved.ipynb": group.path.read_text(encoding="utf-8"),
        "blank.ipynb": group.student_notebook(),
    }
    rows = grade(tmp_path, files, name=name)
    assert [rows[file]["total"] for file in files] == ["3.00", "0.00"], rows


def test_start_and_check(tmp_path, capsys):
    assert main(["start", str(tmp_path)]) == 0
    work = tmp_path / "exercises" / GROUP.path.name
    assert len(list(tmp_path.rglob("*.ipynb"))) == 28 and main(["check", str(work)]) == 1
    work.write_text(notebook(*SOLVED))
    assert main(["start", str(tmp_path)]) == main(["check", str(work)]) == 0
    assert "Total: 3 of 3" in capsys.readouterr().out


def test_stock_nbgrader(tmp_path):
    api = pytest.importorskip("nbgrader.api")

    def nbgrader(*arguments):
        path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        command = ["nbgrader", *arguments, "--course=course"]
        subprocess.run(command, cwd=tmp_path, env=os.environ | path, check=True)

    assert main(["export", "nbgrader", "computes", "--out", str(tmp_path)]) == 0
    nbgrader("generate_assignment", "computes")
    released = json.loads((tmp_path / "release/computes" / GROUP.path.name).read_bytes())
    answers = {"forward": SOLVED[2], "channel_means": "def channel_means(x): return x.mean(0)"}
    for cell in released["cells"]:
        cell["source"] = answers.get(cell["id"], cell["source"])
    (handed_in := tmp_path / "submitted/student/computes").mkdir(parents=True)
    (handed_in / GROUP.path.name).write_text(json.dumps(released))
    nbgrader("autograde", "computes")
    with api.Gradebook(f"sqlite:///{tmp_path}/gradebook.db", "course") as book:
        submission = book.find_submission("computes", "student")
        assert (submission.score, submission.max_score) == (1.25, 3)


def test_the_gradescope_bundle(tmp_path, sandbox):
    assert main(["export", "gradescope", "1", "--out", str(tmp_path)]) == 0
    zipfile.ZipFile(tmp_path / "computes-autograder.zip").extractall(tmp_path / "source")
    (tmp_path / "submission").mkdir()
    (tmp_path / "submission/work.ipynb").write_text(with_first("return None"))
    environment = os.environ | {"AUTOGRADER": str(tmp_path), "PYTHON": sys.executable}
    subprocess.run(["bash", "-n", tmp_path / "source/setup.sh"], check=True)
    subprocess.run(["bash", tmp_path / "source/run_autograder"], env=environment, check=True)
    results = json.loads((tmp_path / "results/results.json").read_text())
    assert results["score"] == 2 and "return means" in results["tests"][0]["output"]


def test_check_on_a_terminal_without_unicode(tmp_path):
    (work := tmp_path / "work.py").write_text("\n".join(SOLVED), encoding="utf-8")
    command = [Path(sys.executable).with_name("bn-lab"), "check", work]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert b"Total: 3 of 3" in output
