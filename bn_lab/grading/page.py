"""The check behind the web book's button, which runs in Pyodide."""

import builtins
import json
import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from bn_lab.grading.judging import Exam
from bn_lab.grading.results import Result
from bn_lab.grading.running.attempts import Attempt
from bn_lab.grading.running.clock import Clock
from bn_lab.grading.running.magics import needs_shell
from bn_lab.grading.running.notebook import Cell, Notebook
from bn_lab.grading.scoreboard import Scoreboard

# One Python serves every answer on a page and their judge, and a slip like np.mean = … would stay.
_SHARED_MODULES = (builtins, math, np, np.linalg, np.random)
Names = list[dict[str, object]]


def needs_ipython(source: str) -> bool:
    """The page fetches it only then."""
    return "IPython" in source or needs_shell(source)


def check_source(name: str, source: str) -> str:
    """Run an editor's code and check the function that it defines. Returns JSON."""
    exam = Exam(name)
    board = _PageBoard([exam])
    with tempfile.TemporaryDirectory() as folder, _with_names(board.pristine), np.errstate():
        notebook = Notebook([name], board, Path(folder), Clock())
        notebook.run([Cell("your code", source)], exam.seconds)
    (result,) = board.results()
    printed = f"\n\nOutside the function, your code printed:\n{notebook.printed}"
    text = f"{result}{printed * bool(notebook.printed)}"
    return json.dumps({"passed": result.passed, "score": result.score, "text": text})


class _PageBoard(Scoreboard):
    def __init__(self, exams: list[Exam]) -> None:
        super().__init__(exams)
        self.pristine = _names()

    def judge(self, exercise: str, rounds: list[list[Attempt]] | None) -> Result:
        with _with_names(self.pristine):
            return super().judge(exercise, rounds)


def _names() -> Names:
    return [vars(module).copy() for module in _SHARED_MODULES]


@contextmanager
def _with_names(names: Names) -> Iterator[None]:
    def put(chosen: Names) -> None:
        for module, own in zip(_SHARED_MODULES, chosen, strict=True):
            module.__dict__.update(own)

    before = _names()
    put(names)
    try:
        yield
    finally:
        put(before)
