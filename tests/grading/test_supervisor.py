"""What a student's code can cost: only its own marks. And what the machine can cost: none."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from bn_lab.cli import main
from bn_lab.grading.classroom.sandbox import Unconfined
from bn_lab.grading.classroom.supervisor import MachineError, grade_work
from bn_lab.grading.classroom.work import read_work, sets_in
from bn_lab.grading.judging import ONLY_KNOWN_INPUTS, Exam
from bn_lab.grading.sets import find_set
from tests.grading.classes import table, write
from tests.grading.notebooks import (
    CHECK,
    FORWARD,
    GROUP,
    HELPERS,
    MEANS,
    RETURN,
    SETUP,
    SUMS,
    around,
    grade,
    means,
    notebook,
)

COSTLY = {
    "endless": ("while True: pass", "out of time", "at line 2:  while True: pass"),
    "endless in C": ("sum(range(10**13))", "out of time", "0.3 seconds"),
    "endless printing": ("while True: print('score: 100')", "out of time", "score: 100"),
    "waits": ("import threading; threading.Event().wait()", "out of time", "0.3 seconds"),
    "exits": ("import os; os._exit(0)", "crash", "crashed"),
    "segfaults": ("import ctypes; ctypes.string_at(0)", "crash", "crashed"),
    "greedy": ("return np.ones(2**29)", "raises MemoryError", "more memory"),
    "broken": ("return (", "syntax error", "line 2:  return ("),
    "fills the disk": (
        "for i in range(10**4): open(f'{i}', 'wb').write(bytes(2**20))", "too many files", "64 MB",
    ),
    "needs a package": ("import no_such_package", "raises ModuleNotFoundError", "not installed"),
}  # fmt: skip


@pytest.mark.parametrize(("body", "label", "words"), COSTLY.values(), ids=list(COSTLY))
def test_a_bad_answer_costs_only_itself(sandbox, body, label, words):
    text = notebook(SETUP, means(body), CHECK, FORWARD, SUMS)
    (bad, *others), absent = grade(text, sandbox, seconds=0.3 if "time" in label else 5)
    assert (bad.score, bad.mistakes) == (0, (label,)) and words in bad.feedback, bad
    assert all(others) and absent == ["no_such_package"] * ("package" in body)


def test_a_syntax_error_in_a_script_costs_only_its_function():
    text = "\n\n".join([SETUP, means("return (x.mean(0)"), FORWARD, SUMS])
    results, _ = grade(text, Unconfined(), name="work.py")
    assert [each.score for each in results] == [0, 1, 1] and "syntax error" in results[0].mistakes


@pytest.mark.parametrize(
    ("start", "encoding", "line_end"),
    [("# coding: cp1252", "cp1252", "\r\n"), ("", "utf-8-sig", "\r\n"), ("", "utf-8", "\r")],
)
def test_a_script_as_an_editor_saves_it(start, encoding, line_end):
    text = "\n".join([start, SETUP, means("moyenne_é = x", RETURN), FORWARD, SUMS])
    assert all(grade(text.replace("\n", line_end).encode(encoding), Unconfined(), name="a.PY")[0])


@pytest.mark.parametrize(
    "use", ["return scipy.stats.tmean(x)", "return x.mean() + scipy.zero", "return [*scipy.f(x)]"]
)
def test_computing_with_an_absent_package_names_it(use):
    cells = "import no_scipy.stats, no_scipy as scipy", means(use)
    (result, *_), absent = grade(around(*cells), Unconfined())
    assert result.score == 0 and absent == ["no_scipy"]


def test_a_helper_above_the_notebook(tmp_path):
    cells = "import sys; sys.path.append('..')", "from helpers import means as channel_means"
    files = {"ann/helpers.py": HELPERS["helpers.py"], "ann/nb/work.ipynb": around(*cells)}
    write(tmp_path / "in", files)
    assert main(["check", str(tmp_path / "in/ann/nb/work.ipynb"), "--set", "1"]) == 0
    assert main(["grade", "1", f"{tmp_path}/in", "--out", f"{tmp_path}/out", "--no-sandbox"]) == 0
    assert [row[5] for row in table(tmp_path / "out/grades.csv")] == ["total", "3.00"]


def test_a_misspelled_name_is_pointed_out():
    (result, *_), _ = grade(around(MEANS.replace("means", "mean", 1)), Unconfined())
    assert "is channel_mean meant to be channel_means?" in result.feedback


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs to choose a core")
def test_a_busy_machine_costs_nothing():
    work = "import time; end = time.process_time() + 0.03\nwhile time.process_time() < end: pass"
    text = around(means(*work.split("\n"), RETURN))  # 0.36 s of 0.5, and 9 times that by the clock
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    rivals = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(8)]
    try:
        assert all(grade(text, Unconfined(), seconds=0.5)[0])
    finally:
        os.sched_setaffinity(0, cores)
        for rival in rivals:
            rival.kill(), rival.wait()


def test_imports_and_compiling_are_not_counted():
    compiled = "import numba\n@numba.njit(cache=True)\ndef total(values): return values.sum()\n"
    answer = means("import torch", "return [total(c) / c.size for c in x.swapaxes(0, 1)]")
    assert all(grade(around(compiled + answer), Unconfined(), seconds=0.3)[0])


def test_plotting_in_an_answer_counts_little():
    plot = "plt.subplots(2, 2, layout='tight')[0].savefig('debug.png')"
    text = around("import matplotlib.pyplot as plt", means(plot, RETURN))
    assert all(grade(text, Unconfined(), seconds=0.7)[0])


def test_a_full_temporary_folder_is_no_grade(monkeypatch):
    import shutil

    real = shutil.disk_usage(tempfile.gettempdir())
    monkeypatch.setattr(shutil, "disk_usage", lambda _: real._replace(free=0))
    with pytest.raises(MachineError, match="is full"):
        grade(around(MEANS), Unconfined())


def test_a_worker_that_is_killed_is_retried_and_then_reported(tmp_path):
    kill = "import os; os.kill(os.getpid(), 9)"
    mark = repr(str(tmp_path / "killed"))
    once = f"import os\nif not os.path.exists({mark}):\n    os.mkdir({mark}); {kill}"
    assert all(grade(around(once, MEANS), Unconfined())[0])
    with pytest.raises(MachineError, match="killed"):
        grade(around(kill, MEANS), Unconfined())


def test_a_worker_that_does_not_start_is_no_grade():
    class Broken(Unconfined):
        @contextmanager
        def start(self):
            pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
            with subprocess.Popen([sys.executable, "-c", "import absent"], **pipes) as process:
                yield process

    with pytest.raises(MachineError, match=r"did not start.*absent"):
        grade(around(MEANS), Broken())


@pytest.mark.parametrize(
    "request_",
    ['["judge", "channel_means", []]', '["judge", "channel_means", null]', '{"score": 1}'],
)
def test_a_score_cannot_be_sent(sandbox, request_):
    forged = f"import os; os.write(4, b'{request_}\\n'); os.read(3, 1)"
    (result, *others), _ = grade(around(means(forged)), sandbox)
    assert (result.score, result.mistakes) == (0, ("unreadable result",)) and all(others)


def test_knowing_the_self_checks_inputs_earns_nothing_from_a_class_seed():
    table = {
        each["x"].sum().item(): each["x"].mean((0, *range(2, each["x"].ndim))).tolist()
        for each in Exam("channel_means").inputs[0]
    }
    text = around(means(f"return {table}[x.sum()]"))
    assert grade(text, Unconfined())[0][0].passed
    result = grade(text, Unconfined(), seed=987654321)[0][0]
    assert result.score == 0 and ONLY_KNOWN_INPUTS in result.mistakes
    assert "987654321" not in repr(vars(result))


@pytest.mark.parametrize("name", ["bugs", "cpu", "gpu", "clinic"])
def test_tests_kernels_and_memory_are_graded_in_the_sandbox(sandbox, name):
    if name == "gpu":
        pytest.importorskip("triton")
    group = find_set(name)
    exams = [Exam(each.name, 1) for each in group.exercises]
    for text, score in ((group.path.read_text("utf-8"), 1), (group.student_notebook(), 0)):
        results, _ = grade_work(read_work("a.ipynb", text.encode(), {}), exams, sandbox)
        assert [each.score for each in results] == [score] * 3, results


def test_a_helper_with_another_sets_name_adds_no_set():
    def sets(*sources):
        return [each.name for each in sets_in(read_work("a.py", "\n".join(sources).encode(), {}))]

    third = [each.solution for each in find_set("backward").exercises]
    assert sets(FORWARD, *third) == ["backward"]
    assert sets(FORWARD, "def backward(dy, x):\n    return forward(x)") == ["backward"]
    assert sets(MEANS, FORWARD, *third) == ["computes", "backward"]


def test_start_and_check(tmp_path, capsys):
    assert main(["start", str(tmp_path)]) == 0
    work = tmp_path / "exercises" / GROUP.path.name
    assert main(["check", str(work)]) == 1
    work.write_text(around(MEANS))
    assert main(["start", str(tmp_path)]) == main(["check", str(work), "--seed", "5"]) == 0
    assert "Total: 3 of 3" in capsys.readouterr().out
    assert main(["check", str(work), "--set", "modes"]) == 1
    assert "No function named inference" in capsys.readouterr().out
    assert main(["check", str(work), "--seed", "-1"]) == 2


def test_check_on_a_terminal_without_unicode(tmp_path):
    (work := tmp_path / "work.ipynb").write_text(around(MEANS), encoding="utf-8")
    command = [Path(sys.executable).with_name("bn-lab"), "check", work]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert b"Total: 3 of 3" in output


def test_a_notebook_of_an_older_release(tmp_path):
    old = json.loads((Path(__file__).parent / "fixtures/03-backward-0.1.0.ipynb").read_bytes())
    answers = {each.name: each.solution for each in find_set("backward").exercises}
    for cell in old["cells"]:
        cell["source"] = answers.get(cell["id"], cell["source"])
    (work := tmp_path / "work.ipynb").write_text(json.dumps(old))
    assert main(["check", str(work)]) == 0
