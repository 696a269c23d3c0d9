"""Grading one file. Whatever its code does costs only the step that did it.

If the worker crashes or hangs, another runs the cells again without that step.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from subprocess import Popen, TimeoutExpired
from typing import Any, NamedTuple

import psutil

from bn_lab.grading.classroom import wire
from bn_lab.grading.classroom.sandbox import SCRATCH_BYTES, Confinement
from bn_lab.grading.classroom.watchdog import Watchdog
from bn_lab.grading.classroom.work import Work
from bn_lab.grading.judging import Exam
from bn_lab.grading.results import Result
from bn_lab.grading.running.attempts import Attempt
from bn_lab.grading.running.notebook import OUT_OF_TIME, STATEMENT_FACTOR, Problem
from bn_lab.grading.running.values import plain
from bn_lab.grading.scoreboard import Scoreboard

_START_SECONDS, _EXIT_SECONDS = 60, 10
_MOST_RUNS = 20
_WHOLE_FILE_FACTOR = 40  # all runs of a file may take this many times what an answer may
_MOST_REQUEST_BYTES = 16 * 2**20
_MOST_TEXT = 2000  # characters
_KILLED = (-9, 128 + 9)  # exit codes after SIGKILL, as when the machine runs out of memory
_TRIES = 2  # what fails twice in the same place is no accident
CRASH = "crash"
_CRASH = CRASH, "It crashed Python, or ended it."
_GARBLED = "unreadable result", "It returned something too large or odd to check."
_FULL = "too many files", f"It wrote more than {SCRATCH_BYTES >> 20} MB of files."

Progress = Callable[[list[Result]], None]
_watchdogs: set[Watchdog] = set()
_stops = 0


class MachineError(OSError):
    """Grading failed through no fault of the student's, so there is no grade."""


class Outcome(NamedTuple):
    results: list[Result]
    absent_packages: list[str]  # that an answer may have lost marks for


def grade_work(
    work: Work,
    exams: Sequence[Exam],
    confinement: Confinement,
    on_progress: Progress = lambda results: None,
) -> Outcome:
    board, stops_before = Scoreboard(exams), _stops
    seconds_left = _WHOLE_FILE_FACTOR * max(exam.seconds for exam in exams)
    accidents: Counter[str] = Counter()
    failure = None
    for _ in range(_MOST_RUNS):
        run = _Run(work, board, confinement, seconds_left, on_progress)
        try:
            failure = run.finish()
        except (OSError, psutil.Error) as error:
            accidents["machine"] += 1
            if accidents["machine"] == _TRIES or _stops != stops_before:
                raise MachineError(str(error)) from error
            continue
        if failure is None:
            break
        accidents[run.step] += 1
        if failure != _CRASH or accidents[run.step] == _TRIES:
            board.fatal_steps[run.step] = failure
        if (seconds_left := seconds_left - run.spent) < 0:
            break
    if failure is not None:
        board.note(Problem("the whole file", "it kept crashing or ran too long, and was stopped"))
    return Outcome(board.results(), board.absent_packages())


def stop_all() -> None:
    """Make each `grade_work` that is running raise `MachineError`."""
    global _stops
    _stops += 1
    for watchdog in list(_watchdogs):
        watchdog.stop()


class _Run:
    """One worker, from its start to its end."""

    def __init__(
        self,
        work: Work,
        board: Scoreboard,
        confinement: Confinement,
        seconds: float,
        on_progress: Progress,
    ) -> None:
        self._work, self._board, self._confinement = work, board, confinement
        self._seconds, self._on_progress = seconds, on_progress
        self._limits = [exam.seconds for exam in board.exams.values()]
        self.step, self.spent, self._allowed = "", 0.0, 0.0

    def finish(self) -> tuple[str, str] | None:
        """None, or the label and the text for the step that ended the worker."""
        with self._confinement.start() as process:
            self._watchdog = Watchdog(process, self._confinement.is_full)
            _watchdogs.add(self._watchdog)
            try:
                return self._serve(process)
            finally:
                self._watchdog.stop()
                _watchdogs.discard(self._watchdog)
                self.spent = self._watchdog.spent

    def _serve(self, process: Any) -> tuple[str, str] | None:
        watchdog = self._watchdog
        watchdog.allow(_START_SECONDS)
        watchdog.is_waiting_for_us = False
        while (line := process.stdout.readline(_MOST_REQUEST_BYTES)) and not watchdog.reason:
            if watchdog.spent > self._seconds:
                return self._out_of_time()
            if line == wire.PULSE:
                watchdog.allow()
                continue
            try:  # student code shares the worker, so a request can be anything
                method, *arguments = wire.loads(line)
                if method == "done":
                    return None
                answer = self._understood(method, *arguments)
            except Exception:
                return _GARBLED
            watchdog.is_waiting_for_us = True
            reply = wire.dumps(answer())
            watchdog.is_waiting_for_us = False
            with suppress(BrokenPipeError):
                process.stdin.write(reply)
                process.stdin.flush()
        return self._why_it_ended(process)

    def _understood(self, method: str, *arguments: Any) -> Callable[[], Any]:
        """Check a request, and return what answers it. A fault in that is not the student's."""
        board = self._board
        match method, arguments:
            case "job", () if not self.step:
                return self._job
            case "may_begin", (str(step), float(seconds) | int(seconds)):
                return partial(self._begin, step, seconds)
            case "inputs", (str(exercise),):
                return partial(self._inputs, exercise)
            case "judge", (str(exercise), None) if self.step in board.fatal_steps:
                board.exam(exercise)
                return partial(self._judge, exercise, None)
            case "judge", (str(exercise), list(rounds)):
                attempts = [list(map(_attempt, each)) for each in rounds]
                board.exam(exercise).require_complete(attempts)
                return partial(self._judge, exercise, attempts)
            case "note", _:
                return partial(board.note, Problem(*map(_text, arguments)))
            case "note_functions", _:
                return partial(board.note_functions, list(map(_text, arguments)))
        raise ValueError(method)

    def _job(self) -> dict[str, Any]:
        self._watchdog.find_worker()
        files = {f"work/{name}": data for name, data in self._work.beside.items()}
        return {
            "cells": list(self._work.cells),
            "is_script": self._work.is_script,
            "files": files | self._confinement.files_for(self._work.code),
            "exercises": list(self._board.exams),
            "seconds": min(self._limits),
            "memory_bytes": self._confinement.memory_bytes,
            "file_bytes": SCRATCH_BYTES,
        }

    def _begin(self, step: str, seconds: float) -> bool:
        self.step, self._allowed = step, min(seconds, STATEMENT_FACTOR * max(self._limits))
        self._watchdog.allow(self._allowed)
        return self._board.may_begin(step, seconds)

    def _inputs(self, exercise: str) -> Any:
        try:
            return self._board.inputs(exercise)
        except ValueError as error:  # a misspelled name, which the student's code is told
            return str(error)

    def _judge(self, exercise: str, attempts: list[list[Attempt]] | None) -> dict[str, Any]:
        result = self._board.judge(exercise, attempts)
        self._on_progress(self._board.results())
        return asdict(result) | {"feedback": ""}  # which would show code the right values

    def _why_it_ended(self, process: Popen) -> tuple[str, str]:
        if self._watchdog.reason and self.step:
            return self._out_of_time() if self._watchdog.reason == "time" else _FULL
        with suppress(TimeoutExpired):  # it may have closed its pipe and gone on
            process.wait(_EXIT_SECONDS)
        if not self.step:
            assert process.stderr is not None
            self._watchdog.stop()
            last_words = process.stderr.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise OSError(f"the grading process did not start: {last_words}")
        if process.returncode in _KILLED:
            raise OSError("the grading process was killed, perhaps for lack of memory")
        return _CRASH

    def _out_of_time(self) -> tuple[str, str]:
        return OUT_OF_TIME, f"It did not finish in {self._allowed:g} seconds. Is a loop endless?"


def _attempt(given: dict[str, Any]) -> Attempt:
    texts = {name: _text(given[name]) for name in ("printed", "changed_at")}
    texts |= {name: _text(given[name]) for name in ("error", "changed") if given[name]}
    return Attempt(
        plain(given["value"]),
        out_of_time=bool(given["out_of_time"]),
        called=list(map(_text, given["called"])),
        longest=int(given["longest"]),
        **texts,
    )


def _text(value: Any) -> str:
    return str(value)[:_MOST_TEXT]
