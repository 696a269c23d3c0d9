"""What student code can reach: in bubblewrap, and on Gradescope without it."""

import json
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
import zipfile
from pathlib import Path

import pytest

from bn_lab.cli import main
from bn_lab.grading.classroom.sandbox import Sandbox
from tests.grading.notebooks import (
    CHECK,
    FORWARD,
    MEANS,
    RETURN,
    SETUP,
    around,
    grade,
    means,
    notebook,
)

ROOT = Path(__file__).parents[2]


def reaching(tries):
    """An answer that is right, and prints which of these expressions worked."""
    lines = [f"for attempt in {tries!r}:", "    try: eval(attempt); print('worked:', attempt)"]
    return around(
        means(
            "import os, socket", *lines, "    except (OSError, KeyError, ImportError): pass", RETURN
        )
    )


def worked(feedback):
    assert "Right on all" in feedback
    return [line[8:] for line in feedback.splitlines() if line.startswith("worked: ")]


@pytest.fixture
def out_of_bounds(monkeypatch):
    monkeypatch.setenv("COURSE_TOKEN", "marker")
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield [
            f"socket.create_connection({server.getsockname()})",
            "os.environ['COURSE_TOKEN']",
            "os.fork() or os._exit(0)",
            "__import__('bn_lab.grading.specs.computes')",
            "__import__('bn_lab.grading.sets', fromlist='*').exercises()['forward']",
        ]


def test_the_sandbox_hides_files_and_the_network(tmp_path, sandbox, out_of_bounds):
    (secret := tmp_path / "secret.txt").write_text("marker")
    tries = [*out_of_bounds, f"open({str(secret)!r})", f"open({str(ROOT / 'bn_lab/a')!r}, 'w')"]
    (result, *_), _ = grade(reaching([*tries, "open('mine', 'w')"]), sandbox)
    assert worked(result.feedback) == ["open('mine', 'w')"]


def fake_bwrap(tmp_path, monkeypatch, script):
    (program := tmp_path / "bwrap").write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")


def test_it_uses_no_option_that_bubblewrap_0_6_1_lacks(tmp_path, sandbox, monkeypatch):
    script = f'echo "$@" > {tmp_path}/given; exec {shutil.which("bwrap")} "$@"'
    fake_bwrap(tmp_path, monkeypatch, script)
    assert all(grade(around(MEANS), Sandbox())[0])
    given = {word for word in (tmp_path / "given").read_text().split() if word.startswith("--")}
    assert given == {
        "--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "--dev", "--proc",
        "--tmpfs", "--chdir", "--ro-bind-try", "--remount-ro", "--seccomp",
    }  # fmt: skip


@pytest.mark.parametrize(
    ("script", "advice"),
    [
        (
            "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1",
            "sudo sysctl -w kernel.apparmor",
        ),
        (None, "sudo apt install bubblewrap"),
    ],
)
def test_without_a_sandbox_grade_says_what_to_do(tmp_path, monkeypatch, capsys, script, advice):
    fake_bwrap(tmp_path, monkeypatch, script) if script else monkeypatch.setenv("PATH", "")
    assert main(["grade", "1", str(tmp_path), "--out", str(tmp_path / "out")]) == 2
    error = capsys.readouterr().err
    assert advice in error and "--no-sandbox" in error and not (tmp_path / "out").exists()


def test_a_python_that_is_reached_through_links(tmp_path, sandbox):
    (link := tmp_path / "local/bin/python3").parent.mkdir(parents=True)
    link.symlink_to(os.path.realpath(sys.executable))
    subprocess.run([link, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    (packages,) = (tmp_path / "venv").glob("lib/*/site-packages")
    (packages / "outer.pth").write_text(f"{sysconfig.get_path('purelib')}\n{ROOT}\n")
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.ipynb").write_text(around(MEANS))
    code = "from bn_lab.cli import main; raise SystemExit(main('grade 1 in --out out'.split()))"
    subprocess.run([tmp_path / "venv/bin/python", "-c", code], cwd=tmp_path, check=True)
    assert "3.00" in (tmp_path / "out/grades.csv").read_text()


@pytest.fixture
def autograder():
    """Laid out as on Gradescope, where other users may read it."""
    with tempfile.TemporaryDirectory() as folder:
        (root := Path(folder)).chmod(0o755)
        assert main(["export", "gradescope", "1", "--out", folder]) == 0
        zipfile.ZipFile(root / "computes-autograder.zip").extractall(root / "source")
        (root / "submission").mkdir()
        yield root


def start(root, text, **settings):
    (root / "submission/work.ipynb").write_text(text)
    environment = os.environ | {"AUTOGRADER": str(root), "PYTHON": sys.executable} | settings
    return subprocess.Popen([shutil.which("bash"), root / "source/run_autograder"], env=environment)


def report(root):
    return json.loads((root / "results/results.json").read_text())


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_gradescope_without_bubblewrap(autograder, out_of_bounds):
    private = [
        "source/grading.json",
        "source/bn_lab/grading/specs/computes.py",
        "results/results.json",
    ]
    tries = [*out_of_bounds, *(f"open({str(autograder / name)!r})" for name in private)]
    tries += ["{0: 0}[os.getgid()]", "{0: 0}[os.getuid()]", "open('mine', 'w')"]
    if not (python := Path("/usr/bin/python{}.{}".format(*sys.version_info))).exists():
        pytest.skip(f"needs {python}, which any user may run")
    settings = {"PATH": "", "PYTHON": python, "PYTHONPATH": sysconfig.get_path("purelib")}
    assert start(autograder, reaching(tries), **settings).wait() == 0
    assert worked(report(autograder)["tests"][0]["output"]) == ["open('mine', 'w')"]


def test_gradescope_saves_as_it_goes(autograder, sandbox):
    process = start(autograder, notebook(SETUP, MEANS, CHECK, "while True: pass", FORWARD))
    while process.poll() is None:
        if (autograder / "results/results.json").exists() and report(autograder)["score"]:
            process.kill()
        time.sleep(0.05)
    assert report(autograder)["score"] == 1 and "cut off" in report(autograder)["output"]


def test_gradescope_gives_no_score_when_its_machine_fails(autograder, sandbox):
    assert start(autograder, around("import os; os.kill(os.getpid(), 9)")).wait() != 0
    assert not (autograder / "results/results.json").exists()
