"""What is the same wherever a learner's code runs: its output, its warnings and its luck."""

import builtins
import io
import random
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

_MOST_KEPT = 1500  # characters of output
_ABSENT = object()


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = vars(owner).get(name, _ABSENT)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if before is _ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, before)


class Printed:
    """The start of what some code printed, logged or warned. Any amount more does no harm."""

    def __init__(self) -> None:
        self._text = io.StringIO()

    def write(self, text: str) -> int:
        self._text.write(text[: max(_MOST_KEPT - self._text.tell(), 0)])
        return len(text)

    def __str__(self) -> str:
        return self._text.getvalue().rstrip() + " …" * (self._text.tell() == _MOST_KEPT)


@contextmanager
def captured() -> Iterator[Printed]:
    printed = Printed()

    def display(*values: Any, **_options: Any) -> None:
        printed.write("".join(f"{value!r}\n" for value in values))

    def warn(message: Any, category: type, *_place: Any, **_options: Any) -> None:
        printed.write(f"{category.__name__}: {message}\n")

    with ExitStack() as stack:
        # The streams themselves stay, since logging's handlers keep hold of them.
        for stream in {sys.stdout, sys.stderr} - {None}:
            stack.enter_context(replaced(stream, "write", printed.write))
        stack.enter_context(replaced(builtins, "display", display))
        stack.enter_context(warnings.catch_warnings(action="default"))
        warnings.showwarning = warn
        yield printed


@contextmanager
def unattended(empty_replies: int = 0) -> Iterator[None]:
    """Nobody is there to type, or to watch a pause."""

    replies = [""] * empty_replies

    def reply(*_prompt: Any) -> str:
        if not replies:
            raise EOFError("nobody is there to answer input()")
        return replies.pop()

    with (
        replaced(builtins, "input", reply),
        replaced(sys, "breakpointhook", lambda *_arguments, **_options: None),
        replaced(time, "sleep", lambda _seconds: None),
    ):
        yield


@contextmanager
def same_luck() -> Iterator[None]:
    """Unseeded random numbers are the same at every check, and the learner's own go on after it."""
    states = random.getstate(), np.random.get_state()
    random.seed(0)
    np.random.seed(0)
    try:
        # This is where default_rng() gets its seed when it is given none.
        with replaced(np.random.bit_generator, "randbits", random.getrandbits):
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
