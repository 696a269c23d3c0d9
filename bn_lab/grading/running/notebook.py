"""Running cells from top to bottom, and trying each answer when it is checked and at the end."""

import ast
import codeop
import importlib
import inspect
import linecache
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, Protocol

from bn_lab.grading.results import Result
from bn_lab.grading.running import magics
from bn_lab.grading.running.absent import standing_in
from bn_lab.grading.running.attempts import Answer, Arguments, Attempt, attempt_rounds
from bn_lab.grading.running.clock import Clock, OutOfTime
from bn_lab.grading.running.frames import describe_error
from bn_lab.grading.running.statements import Damage, names_defined_by, statements_of
from bn_lab.grading.running.surroundings import captured, replaced, same_luck, unattended

NOT_ATTEMPTED, OUT_OF_TIME = "not attempted", "out of time"
# A statement may take this many times as long as an answer. But after some have run out of time,
# the rest get little, or a notebook full of slow experiments would hold up the class.
STATEMENT_FACTOR, _PATIENCE, _HURRIED_FACTOR = 2.0, 3, 0.2
_EMPTY_REPLIES = 10  # to input(), so that "Press Enter" goes on and a loop of questions ends


class Cell(NamedTuple):
    label: str  # "cell 3", or "the file"
    source: str


class Problem(NamedTuple):
    """A statement that failed."""

    place: str
    error: str
    damaged_source: str = ""  # where it is not Python


class _Statement(NamedTuple):
    tree: ast.stmt
    path: Path
    place: str  # as a student would look for it
    step: str  # see `Examiner.may_begin`


class Examiner(Protocol):
    """Who knows the right answers. It may be in another process."""

    def may_begin(self, step: str, seconds: float) -> bool:
        """False for a step that an earlier run of these cells did not survive."""

    def inputs(self, exercise: str) -> tuple[list[list[Arguments]], float]:
        """The rounds of inputs, and the seconds that each round may take."""

    def judge(self, exercise: str, rounds: list[list[Attempt]] | None) -> Result:
        """``rounds`` is None if the step was not begun."""

    def note(self, problem: Problem) -> None: ...

    def note_functions(self, names: list[str]) -> None:
        """The functions that exist at the end, among which a missing answer may be misspelled."""


running: ContextVar["Notebook | None"] = ContextVar("running", default=None)


class Notebook:
    """One run. Cells are written into ``folder``, since Numba and Triton read their source."""

    def __init__(
        self, exercises: Sequence[str], examiner: Examiner, folder: Path, clock: Clock
    ) -> None:
        self.module = ModuleType("__main__")
        self.printed = ""  # outside the answers
        self._examiner, self._folder, self._clock = examiner, folder, clock
        # For each exercise that has not passed yet, what its name has stood for.
        self._versions: dict[str, list[Answer]] = {name: [] for name in exercises}
        self._too_slow: list[Answer] = []
        self._absent_used: set[str] = set()
        self._too_early: list[_Statement] = []
        self._compile = codeop.Compile()  # it remembers `from __future__`
        self._compile.flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        self._shell: Any = None
        self._step, self._seconds, self._checks, self._overruns = "", 0.0, 0, 0

    def run(self, cells: Sequence[Cell], seconds: float) -> None:
        """``seconds`` is what an answer may take."""
        with self._as_main(), unattended(_EMPTY_REPLIES), same_luck(), captured() as printed:
            for number, cell in enumerate(cells):
                if self._versions:  # once all have passed, the rest can change nothing
                    self._run_cell(cell, self._folder / f"cell-{number}.py", seconds)
            self._catch_up(seconds)
            for name in list(self._versions):
                self._try_at_the_end(name)
            self._examiner.note_functions([n for n, v in vars(self.module).items() if callable(v)])
        self.printed = str(printed)

    def check(self, exercise: str, answer: Answer) -> Result:
        """What `bn_lab.check` does inside these cells."""
        self._checks += 1
        result = self._try(exercise, answer, f"{self._step}, check {self._checks}")
        self._examiner.may_begin(self._step, self._seconds)  # back in the statement
        return result

    def _run_cell(self, cell: Cell, path: Path, seconds: float) -> None:
        source = cell.source
        if magics.needs_shell(source):
            with self._guarded(cell.label, f"{path.stem}, reading", seconds) as begun:
                if begun:
                    self._shell = self._shell or magics.shell_for(self.module)
                    source = self._shell.transform_cell(source)
        path.write_text(source, encoding="utf-8", errors="replace")
        # Given here, the lines are not decoded again by a `coding` comment that is out of date.
        linecache.cache[str(path)] = len(source), None, source.splitlines(True), str(path)
        importlib.invalidate_caches()  # the cell above may have written a module
        for number, statement in enumerate(statements_of(source)):
            if not self._versions:
                return
            if isinstance(statement, Damage):
                error = describe_error(statement.error)
                self._examiner.note(Problem(cell.label, error, statement.source))
                continue
            place, step = f"{cell.label}, line {statement.lineno}", f"{path.stem}, {number}"
            self._run_statement(_Statement(statement, path, place, step), seconds)

    def _run_statement(self, statement: _Statement, seconds: float) -> None:
        with self._guarded(statement.place, statement.step, seconds) as begun:
            try:
                if begun:
                    self._execute(statement)
            except NameError:
                self._too_early.append(statement)
                raise
        if settings := getattr(sys.modules.get("matplotlib"), "rcParams", None):
            settings["backend"] = "agg"  # there is no screen, whatever the statement asked for
        for name, versions in self._versions.items():
            answer = vars(self.module).get(name)
            if callable(answer) and not (versions and versions[-1] is answer):
                versions.append(answer)

    def _execute(self, statement: _Statement) -> None:
        """If it stops at a package that is absent, it is run again with a stand-in."""
        tree: Any = ast.Module([statement.tree], [])
        code, absent = self._compile(tree, str(statement.path), "exec"), set[str]()
        while True:
            try:
                with standing_in(absent, self._absent_used):
                    outcome = eval(code, vars(self.module))
                break
            except ModuleNotFoundError as error:
                if error.name is None or error.name in absent:
                    raise
                absent.add(error.name)
        if code.co_flags & inspect.CO_COROUTINE:
            import asyncio

            asyncio.run(outcome)

    def _catch_up(self, seconds: float) -> None:
        """Make the definitions that needed a name from a later cell, if nothing else has."""
        for statement in self._too_early[:]:
            names = names_defined_by(statement.tree)
            if self._versions and names and not names & vars(self.module).keys():
                self._run_statement(statement._replace(step=f"{statement.step}, again"), seconds)

    @contextmanager
    def _guarded(self, place: str, step: str, seconds: float) -> Iterator[bool]:
        """Whatever goes wrong inside is noted, and the run goes on."""
        seconds *= STATEMENT_FACTOR if self._overruns < _PATIENCE else _HURRIED_FACTOR
        self._step, self._seconds, self._checks = step, seconds, 0
        if not (begun := self._examiner.may_begin(step, seconds)):
            self._overruns += 1
            self._examiner.note(
                Problem(place, "it crashed Python or never ended, and was left out")
            )
        try:
            with self._clock.limit(seconds):
                yield begun
        except OutOfTime:
            self._overruns += 1
            self._examiner.note(Problem(place, f"it was stopped after {seconds:g} seconds"))
        except BaseException as error:
            self._examiner.note(Problem(place, describe_error(error)))

    def _try_at_the_end(self, exercise: str) -> None:
        """Its last version counts, unless that is the blank from the handout."""
        for number, answer in reversed(list(enumerate(self._versions.get(exercise, ())))):
            if any(answer is slow for slow in self._too_slow):
                return
            result = self._try(exercise, answer, f"{exercise}, version {number}")
            if NOT_ATTEMPTED not in result.mistakes:
                return

    def _try(self, exercise: str, answer: Answer, step: str) -> Result:
        rounds, seconds = self._examiner.inputs(exercise)
        begun = self._examiner.may_begin(step, seconds)
        self._absent_used.clear()
        attempts = attempt_rounds(answer, rounds, seconds, self._clock) if begun else None
        for package in sorted(self._absent_used):
            self._examiner.note(Problem(exercise, f"No module named {package!r} is installed here"))
        result = self._examiner.judge(exercise, attempts)
        if result.passed:
            self._versions.pop(exercise, None)
        elif OUT_OF_TIME in result.mistakes:
            self._too_slow.append(answer)
        return result

    @contextmanager
    def _as_main(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.callback(running.reset, running.set(self))
            stack.callback(sys.modules.update, __main__=sys.modules["__main__"])
            stack.enter_context(replaced(sys, "argv", ["notebook"]))
            sys.modules["__main__"] = self.module
            yield
