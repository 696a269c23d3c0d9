"""Noting which libraries an answer really calls, and how much data it gathers."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

from bn_lab.grading.running.frames import is_loading, is_own
from bn_lab.grading.running.surroundings import replaced

KERNEL_LIBRARIES = ("numba", "triton")
# The parts of bn_lab that could do an exercise.
_SOLVERS = (
    "bn_lab.reference", "bn_lab.nn", "bn_lab.kernels", "bn_lab.numerics", "bn_lab.bugs",
    "bn_lab.ladder", "bn_lab.tools", "bn_lab.core.moments", "bn_lab.grading.specs",
)  # fmt: skip
_TORCH_NORMS = ("batch_norm", "layer_norm", "group_norm", "instance_norm", "rms_norm", "fuse_")


@contextmanager
def watching(called: list[str]) -> Iterator[None]:
    """Add to ``called`` each of `KERNEL_LIBRARIES` that runs, and the first ready-made layer."""
    found: dict[str, str] = {}

    def note(frame: FrameType, event: str, builtin: Any) -> None:
        if event == "c_call":
            home, name = getattr(builtin, "__module__", None) or "", builtin.__name__
        elif event == "call":
            home, name = str(frame.f_globals.get("__name__")), frame.f_code.co_name
        else:
            return
        if home == "torch._ops" and event == "call":
            name = getattr(frame.f_locals.get("self"), "_qualified_op_name", "")
        library = home.partition(".")[0]
        if library in KERNEL_LIBRARIES:
            found[library] = library
        elif _is_ready_made(home, name) and not is_loading(frame):
            found.setdefault("layer", f"{home}.{name}")

    with ExitStack() as stack:
        if registry := sys.modules.get("numba.core.registry"):
            # A compiled function is called from C, where no profiler sees it.
            def call(kernel: Any, *arguments: Any, **named: Any) -> Any:
                found["numba"] = "numba"
                return unwatched(kernel, *arguments, **named)

            unwatched = registry.CPUDispatcher.__call__
            stack.enter_context(replaced(registry.CPUDispatcher, "__call__", call))
        stack.callback(lambda: called.extend(found.values()))
        with _profiled(note):
            yield


@contextmanager
def measuring(lengths: set[int]) -> Iterator[None]:
    """Add the lengths of the arrays and lists that the answer keeps in variables or passes on.

    Its memory as a whole would also count what printing and plotting take.
    """

    def note(frame: FrameType, event: str, builtin: Any) -> None:
        if event == "c_call" and is_own(frame.f_code.co_filename):
            lengths.add(_length(getattr(builtin, "__self__", None)))
        holder = {"call": frame.f_back, "return": frame}.get(event)
        if holder is not None and is_own(holder.f_code.co_filename):
            lengths.update(map(_length, frame.f_locals.values()))

    with _profiled(note):
        yield


@contextmanager
def _profiled(note: Callable[[FrameType, str, Any], None]) -> Iterator[None]:
    if sys.getprofile() is not None:  # a profiler that is running stays in charge
        yield
        return
    sys.setprofile(note)
    try:
        yield
    finally:
        sys.setprofile(None)


def _length(value: Any) -> int:
    if isinstance(value, list | tuple):
        return len(value)
    is_array = type(value).__name__ in ("ndarray", "Tensor")
    return max(value.shape, default=0) if is_array else 0


def _is_ready_made(module: str, function: str) -> bool:
    if module.partition(".")[0] == "torch":
        return any(norm in function for norm in _TORCH_NORMS)
    return module.startswith(_SOLVERS) and not function.startswith("_")
