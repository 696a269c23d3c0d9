"""How far a result may lie from the float64 formula: one rounding, and a little arithmetic."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bn_lab.core.contract import dtype_name
from bn_lab.core.formats import FORMATS, SATURATION, nearest

# What the arithmetic before the last rounding may lose. Float64's share allows for a mean a
# million times the deviation, which costs it six of its sixteen digits.
ARITHMETIC = 1e-5
FLOAT64_ARITHMETIC = 1e-9


def tolerance(exact: NDArray, dtype: str, scale: ArrayLike) -> NDArray:
    """The error allowed in each value. The arithmetic's share is relative to ``scale``."""
    arithmetic = np.multiply(scale, FLOAT64_ARITHMETIC if dtype == "float64" else ARITHMETIC)
    if dtype in ("float64", "float32"):
        return arithmetic + FORMATS[dtype].smallest
    return arithmetic + (0.5 if dtype == "int8" else FORMATS[dtype].spacing(exact) / 2)


@np.errstate(invalid="ignore", over="ignore")
def worst_place(values: NDArray, exact: NDArray, allowed: ArrayLike) -> tuple[int, ...] | None:
    """The index of the value that is farthest off, unless all are within what is allowed."""
    error = np.abs(values - exact)
    # Asking what is right, and not what is wrong, keeps a NaN from passing.
    right = (error <= allowed) | (values == exact) | (np.isnan(exact) & np.isnan(values))
    if right.all():
        return None
    worst = np.where(right, -1, np.nan_to_num(error, nan=np.inf)).argmax()
    return tuple(map(int, np.unravel_index(worst, exact.shape)))


@np.errstate(invalid="ignore", over="ignore")
def mismatch(name: str, actual: Any, exact: NDArray, least_scale: float = 0) -> str | None:
    """Describe the worst value that is out of tolerance, if there is one.

    ``y`` is judged relative to max(1, |y|), and everything else relative to its largest value,
    or to ``least_scale`` if that is more.
    """
    dtype, values = dtype_name(actual.dtype), np.asarray(actual, np.float64)
    if values.shape != exact.shape:
        return f"{name} has shape {values.shape}, expected {exact.shape}"
    if dtype in SATURATION:
        exact = np.clip(exact, *SATURATION[dtype])
    size = np.abs(np.where(np.isfinite(exact), exact, 0))
    scale = np.maximum(size, 1) if name == "y" else max(size.max(initial=0), least_scale)
    rounded = np.where(values == nearest(exact, dtype), exact, values)
    if (worst := worst_place(rounded, exact, tolerance(size, dtype, scale))) is None:
        return None
    index = ", ".join(map(str, worst))
    digits = 12 if dtype == "float64" else 7
    found, wanted = (f"{array[worst]:.{digits}g}" for array in (values, exact))
    return f"{name}[{index}] is {found}, expected {wanted}"
