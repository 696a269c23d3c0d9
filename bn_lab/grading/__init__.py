"""Checking answers to the book's exercises.

`sets` reads the exercises' notebooks, and `specs` holds their inputs, right answers and known
mistakes. `running` runs a learner's code, `judging` scores what it returned, and `feedback`
explains it. Running and judging are apart so that, in `classroom`, they can be in two processes.
"""

import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bn_lab.grading.results import Result

_BY_NAME: Any = object()


def check(
    exercise_name: str, function: Callable[..., Any] = _BY_NAME, *, seed: int | None = None
) -> "Result":
    """Try an answer. The result has ``passed``, ``score`` and ``feedback``.

    Without a ``function``, the one that has the exercise's name is tried. Every check uses the same
    inputs, and a ``seed`` adds a second round of others.

    >>> import bn_lab
    >>> bn_lab.check("channel_means", lambda x: x.mean(axis=(0, *range(2, x.ndim)))).passed
    True
    """
    # Not at the top: a student's process imports this package, and cannot see the answers.
    from bn_lab.grading.running.notebook import running

    notebook = running.get()
    if notebook is None and os.environ.get("NBGRADER_EXECUTION") == "autograde":
        from bn_lab.grading.classroom.nbgrader import result_for

        if (result := result_for(exercise_name)) is not None:
            return result
    if function is _BY_NAME:
        if exercise_name not in (names := sys._getframe(1).f_globals):
            raise NameError(f"{exercise_name} is not defined yet: run the cell that defines it")
        function = names[exercise_name]
    if not callable(function):
        raise TypeError(
            f"pass the function itself, as in check({exercise_name!r}, {exercise_name}); "
            f"got {type(function).__name__}"
        )
    if notebook is not None:
        return notebook.check(exercise_name, function)
    from bn_lab.grading.judging import Exam

    return Exam(exercise_name, seed).try_here(function)
