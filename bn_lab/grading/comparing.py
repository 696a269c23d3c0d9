"""Whether a returned value is the right one, and how it differs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bn_lab.checks.tolerances import worst_place
from bn_lab.grading.feedback.showing import show

_LEAST_SCALE = 1e-4  # a result that should be zero may be a rounding error of larger terms


class Difference(NamedTuple):
    kind: str  # a label for the class summary
    text: str


def split(value: Any, names: tuple[str, ...], right: Sequence[Any] = ()) -> list[Any] | Difference:
    """The separate outputs in what a function returned. They may be the rows of one array."""
    wanted = ", ".join(names)
    if value is None:
        return Difference(
            "missing return",
            f"It returned None. It needs a return statement for {wanted} that every input reaches. "
            "Printing a value does not return it.",
        )
    if len(names) == 1:
        return [value]
    has_rows = isinstance(value, np.ndarray) and value.ndim > 0
    has_rows = has_rows and all(np.shape(each) == value.shape[1:] for each in right)
    count = len(value) if has_rows or isinstance(value, tuple | list) else 1
    if count != len(names):
        found = "one value" if isinstance(value, np.ndarray) or count == 1 else f"{count} values"
        return Difference(
            "wrong number of results", f"It returned {found}, but should return {wanted}."
        )
    return list(value)


def numbers_in(value: Any) -> NDArray | None:
    try:
        array = np.asarray(value)
    except ValueError:  # its parts have different shapes
        return None
    return array if array.dtype.kind in "fiub" else None


def is_nan(value: Any) -> bool:
    return (array := numbers_in(value)) is not None and bool(np.isnan(array).all())


def agree(found: Any, right: Any, tolerance: float) -> bool:
    """Whether the values are the same, whatever their format and their axes of length 1."""
    ours, theirs = numbers_in(found), numbers_in(right)
    if ours is None or theirs is None:
        return ours is theirs and repr(found) == repr(right)
    ours, theirs = ours.squeeze(), theirs.squeeze()
    return ours.shape == theirs.shape and _worst(ours, theirs, tolerance) is None


def compare(name: str, actual: Any, expected: Any, tolerance: float) -> Difference | None:
    found, right = numbers_in(actual), numbers_in(expected)
    if found is None or right is None:
        if agree(actual, expected, tolerance):
            return None
        kind = "wrong values" if right is None or isinstance(actual, str) else "wrong type"
        return Difference(kind, f"{name} should be {_brief(expected)}, but is {_brief(actual)}.")
    if found.shape != right.shape:
        return Difference("wrong shape", f"{name} has shape {found.shape}, not {right.shape}.")
    if isinstance(expected, np.ndarray) and _has_wrong_format(found, right):
        return Difference("wrong dtype", f"{name} has dtype {found.dtype}, not {right.dtype}.")
    if (worst := _worst(found, right, tolerance)) is None:
        return None
    place = f"[{', '.join(map(str, worst))}]" if worst else ""
    kind = "wrong values" if np.isfinite(found[worst]) else "NaN or infinity"
    return Difference(
        kind,
        f"{name}{place} is {show(found[worst], digits=9)}, not {show(right[worst], digits=9)}.",
    )


def _has_wrong_format(found: NDArray, right: NDArray) -> bool:
    """More digits than were asked for do no harm, except where half precision is the task."""
    if right.dtype == np.float16:
        return found.dtype != np.float16
    return found.dtype.kind == right.dtype.kind == "f" and found.itemsize < right.itemsize


def _worst(found: NDArray, right: NDArray, tolerance: float) -> tuple[int, ...] | None:
    """``tolerance`` is relative to the largest right value. Whole numbers must be exact."""
    exact = right.astype(np.float64)
    scale = np.abs(exact[np.isfinite(exact)]).max(initial=0) + _LEAST_SCALE
    allowed = tolerance * scale if right.dtype.kind == "f" else min(tolerance * scale, 1e-6)
    return worst_place(found.astype(np.float64), exact, allowed)


def _brief(value: Any) -> str:
    if (array := numbers_in(value)) is not None and array.size > 8:
        return f"an array of shape {array.shape}"
    if isinstance(value, list | tuple) and numbers_in(value) is None:
        return f"a {type(value).__name__} of {len(value)} things that make no array"
    return show(value)[:100]
