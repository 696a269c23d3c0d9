"""Telling a learner's own code from that of libraries, in stacks and in tracebacks."""

import os
import re
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FrameType

_LIBRARIES = (f"{Path(__file__).parents[2]}{os.sep}", f"{Path(os.__file__).parent}{os.sep}")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")  # Numba writes for a terminal
_MOST_MESSAGE = 600  # characters


def is_own(filename: str) -> bool:
    return not (filename.startswith((*_LIBRARIES, "<frozen")) or "-packages" in filename)


def is_loading(frame: FrameType | None) -> bool:
    """Whether a frame works at importing a library, or at Numba's compiling."""
    return any(
        code.co_filename.startswith("<frozen importlib") or code.co_name == "_compile_for_args"
        for code in _library_calls(frame)
    )


def is_drawing(frame: FrameType | None) -> bool:
    return any("matplotlib" in code.co_filename for code in _library_calls(frame))


def _library_calls(frame: FrameType | None) -> Iterator[CodeType]:
    """From a frame up to the learner's nearest one."""
    while frame is not None and not is_own(frame.f_code.co_filename):
        yield frame.f_code
        frame = frame.f_back


def own_line(error: BaseException | None) -> str:
    """The learner's last line on the way to an error, or "" if there is none."""
    if error is None:
        return ""
    if isinstance(error, SyntaxError) and error.text:
        return f"line {error.lineno}:  {error.text.strip()}"
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.line and is_own(frame.filename)]
    # Triton wraps what a kernel raises.
    return own_line(error.__cause__) or (f"line {own[-1].lineno}:  {own[-1].line}" if own else "")


def describe_error(error: BaseException) -> str:
    message = error.msg if isinstance(error, SyntaxError) else str(error)
    if isinstance(error, MemoryError):
        message = "it asked for more memory than it may have"
    message = _COLOUR.sub("", str(message))
    text = f"{type(error).__name__}: {message[:_MOST_MESSAGE].strip()}".removesuffix(": ")
    return f"{text}\nat {line}" if (line := own_line(error)) else text
