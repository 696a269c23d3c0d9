"""Calling an answer on its inputs, and recording what it did."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bn_lab.grading.running.clock import Clock, OutOfTime
from bn_lab.grading.running.frames import describe_error, own_line
from bn_lab.grading.running.surroundings import captured, replaced, same_luck, unattended
from bn_lab.grading.running.values import arrays_in, plain
from bn_lab.grading.running.watching import measuring, watching

Arguments = dict[str, Any]  # by name, in order
Answer = Callable[..., Any]
_DRAWING_SHARE = 0.1  # a plot to debug with is drawn again for every input
_WATCH_EVERY = 4  # inputs
_MANY_ROWS = 10_000  # from here on, an input serves to measure how many an answer gathers


@dataclass(frozen=True)
class Subject:
    """An argument that stands for a layer from `bn_lab.bugs`, which the answer is to test."""

    bug: str | None  # None for the healthy layer


@dataclass
class Attempt:
    value: Any = None  # see `plain`
    error: str | None = None
    out_of_time: bool = False
    printed: str = ""
    changed: str | None = None  # an argument that it wrote to,
    changed_at: str = ""  # and the line that did
    called: list[str] = field(default_factory=list)  # see `watching`
    longest: int = 0  # see `measuring`


def attempt_rounds(
    answer: Answer, rounds: Sequence[Sequence[Arguments]], seconds: float, clock: Clock
) -> list[list[Attempt]]:
    """One attempt for each input of each round, up to one that runs out of time."""
    attempts: list[list[Attempt]] = []
    try:
        for inputs in rounds:
            attempts.append([])
            with (
                same_luck(),
                unattended(),
                _triton_repaired(),
                clock.limit(seconds, _DRAWING_SHARE),
            ):
                for number, arguments in enumerate(inputs):
                    attempts[-1].append(attempt := Attempt())
                    # Watching is slow, and most of all in the first call, which may compile.
                    _call(answer, arguments, attempt, watch=number % _WATCH_EVERY == 1)
    except OutOfTime as error:
        attempt.out_of_time, attempt.error = True, own_line(error)
    return attempts


def _call(answer: Answer, arguments: Arguments, attempt: Attempt, watch: bool) -> None:
    given = deepcopy(arguments)
    subject = next((value for value in arguments.values() if isinstance(value, Subject)), None)
    with captured() as printed, np.errstate(all="warn", under="ignore"):
        try:
            if subject is not None:
                attempt.value = _rejects(answer, subject)
            else:
                watched = watching(attempt.called) if watch else nullcontext()
                lengths = {0}
                with measuring(lengths) if rows_in(arguments) >= _MANY_ROWS else watched:
                    value = answer(*given.values())
                attempt.longest = max(lengths)
                attempt.value = plain(value)
        except (Exception, SystemExit) as error:
            attempt.error = describe_error(error)
        finally:
            attempt.printed = str(printed)
        for name in arguments:
            if attempt.changed is None and not _same(given[name], arguments[name]):
                attempt.changed, attempt.changed_at = name, _writing_line(answer, arguments)


def _rejects(test: Answer, subject: Subject) -> bool:
    from bn_lab import bugs

    layer = bugs.CATALOG[subject.bug] if subject.bug else bugs.Layer()
    try:
        verdict = test(lambda *arguments, **named: layer.forward(*arguments, **named))
    except NotImplementedError:
        raise
    except Exception:
        if subject.bug is None:
            raise
        return True
    return verdict is False or verdict is np.False_


def rows_in(arguments: Arguments) -> int:
    return sum(len(array) for array in arrays_in(list(arguments.values())) if array.ndim)


def _same(now: Any, before: Any) -> bool:
    if isinstance(before, np.ndarray):
        same_form = isinstance(now, np.ndarray) and now.shape == before.shape
        return same_form and now.tobytes() == before.tobytes()
    if isinstance(before, list | tuple):
        return len(now) == len(before) and all(map(_same, now, before))
    return True


def _writing_line(answer: Answer, arguments: Arguments) -> str:
    """Call the answer again with arrays that cannot be written, and see where it fails."""
    given = list(deepcopy(arguments).values())
    for array in arrays_in(given):
        array.flags.writeable = False
    try:
        answer(*given)
    except (Exception, SystemExit) as error:
        return own_line(error) if "read" in str(error) else ""
    return ""


@contextmanager
def _triton_repaired() -> Iterator[None]:
    """Triton 3.6's interpreter takes int() of a one-element array, which NumPy 2.4 refuses."""

    def patch(tensor: Any, scope: Any) -> None:
        unrepaired(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    interpreter = sys.modules.get("triton.runtime.interpreter")
    if interpreter is None or not sys.modules["triton"].__version__.startswith("3.6"):
        yield
        return
    unrepaired = interpreter._patch_lang_tensor
    with replaced(interpreter, "_patch_lang_tensor", patch):
        yield
