"""Calling an answer, and recording what it did. This knows no right answers."""

import linecache
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

import numpy as np

Case = dict[str, Any]  # arguments by name, in order
BLANK = "NotImplementedError"
_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"
# The parts of bn_lab that could do an exercise. Others serve it, as by catching what it prints.
_SOLVERS = (
    "bn_lab.reference", "bn_lab.nn", "bn_lab.kernels", "bn_lab.numerics", "bn_lab.bugs",
    "bn_lab.ladder", "bn_lab.tools", "bn_lab.core.formats", "bn_lab.core.moments",
    "bn_lab.grading.specs",
)  # fmt: skip
_TORCH_NORMS = ("batch_norm", "layer_norm", "group_norm", "instance_norm", "rms_norm", "fuse_")


@dataclass(frozen=True)
class Subject:
    """An argument that stands for a layer from `bn_lab.bugs`, which the answer is to test."""

    bug: str | None  # None for the healthy layer


@dataclass
class Attempt:
    value: Any = None
    error: str | None = None
    changed: list[str] = field(default_factory=list)  # arguments that it wrote to
    used: list[str] = field(default_factory=list)  # of "bn_lab", "torch", "numba" and "triton"


def attempt_all(function: Callable[..., Any], cases: Sequence[Case]) -> list[Attempt]:
    # The first call is not watched: it may import or compile, which watching slows badly.
    return [attempt(function, case, watch=index > 0) for index, case in enumerate(cases)]


def attempt(function: Callable[..., Any], case: Case, watch: bool = False) -> Attempt:
    given, outcome = deepcopy(case), Attempt()
    subject = next((value for value in case.values() if isinstance(value, Subject)), None)
    used = {"numba"} if type(function).__module__.startswith("numba") else set()
    try:
        with np.errstate(all="ignore"):
            if subject is not None:
                outcome.value = _rejects(function, subject)
            else:
                with _watching(used if watch else None):
                    outcome.value = function(*given.values())
    except (Exception, SystemExit) as error:
        outcome.error = describe_error(error)
    outcome.changed = [name for name in case if not _unchanged(given[name], case[name])]
    outcome.used = sorted(used)
    return outcome


def load_source(source: str, filename: str = "<answer>") -> dict[str, Any]:
    """Run code as a module whose source Numba, Triton and tracebacks can read."""
    linecache.cache[filename] = len(source), None, source.splitlines(keepends=True), filename
    module = sys.modules[filename] = ModuleType(filename)
    exec(compile(source, filename, "exec"), vars(module))
    return vars(module)


def describe_error(error: BaseException) -> str:
    text = f"{type(error).__name__}: {str(error)[:600]}".removesuffix(": ")
    if isinstance(error, MemoryError):
        text = "MemoryError: it asked for more memory than it may have"
    own = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.line
        and not frame.filename.startswith(_PACKAGE)
        and "-packages" not in frame.filename
    ]
    return f"{text}\nat line {own[-1].lineno}:  {own[-1].line}" if own else text


def _rejects(test: Callable[..., Any], subject: Subject) -> bool:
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


@contextmanager
def _watching(used: set[str] | None) -> Iterator[None]:
    """Note the libraries that the answer hands work to."""

    def note(frame: FrameType, event: str, called: Any) -> None:
        assert used is not None
        home, name = str(frame.f_globals.get("__name__")), frame.f_code.co_name
        if event == "c_call":
            home, name = getattr(called, "__module__", None) or "", called.__name__
        elif event != "call" or home == __name__:
            return
        elif home.startswith(_SOLVERS) and not _is_importing(frame):
            used.add("bn_lab")
        elif home == "torch._ops":
            name = getattr(frame.f_locals.get("self"), "_qualified_op_name", "")
        library = home.partition(".")[0]
        if library == "triton" or (library == "torch" and any(n in name for n in _TORCH_NORMS)):
            used.add(library)

    before = sys.getprofile()
    if used is not None and before is None:  # a profiler that is running stays in charge
        sys.setprofile(note)
    try:
        yield
    finally:
        if before is None:
            sys.setprofile(None)


def _is_importing(frame: FrameType) -> bool:
    """Whether a frame runs on behalf of an import inside the answer."""
    for caller, _ in traceback.walk_stack(frame):
        if caller.f_code is attempt.__code__:
            break
        if caller.f_code.co_name == "<module>":
            return True
    return False


def _unchanged(now: Any, before: Any) -> bool:
    if isinstance(before, np.ndarray):
        return now.shape == before.shape and now.tobytes() == before.tobytes()
    if isinstance(before, list | tuple):
        return len(now) == len(before) and all(map(_unchanged, now, before))
    return True
