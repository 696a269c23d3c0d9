# mypy: ignore-errors
# ruff: noqa: ANN001, ANN201 - to Triton, an annotation is an instruction
"""The numbers kept for each channel, and the coefficients of y.

They are (1, channels) vectors in rows and scalars in planes, and float64 unless said otherwise. A
*table* has two float64 rows of `channels` values, and then some float32 ones.
"""

from types import FunctionType

import triton
import triton.language as tl

from bn_lab.core import moments
from bn_lab.kernels import precision

# The float32 rows of ``statistics``, after the mean and inv_std. A center that is NaN says that
# float32 will not do for that channel.
CENTER, SCALE, REST, ROUNDED_MEAN = (tl.constexpr(row) for row in range(4))
SUMS = tl.constexpr(3)  # that each span leaves for the finishers

_RANGE = tl.constexpr(precision.FLOAT32_RANGE)
_LEAST = tl.constexpr(precision.FLOAT32_LEAST)
_FARTHEST_ZERO = tl.constexpr(precision.FARTHEST_ZERO)
_CONSTANT_RATIO = tl.constexpr(1 / precision.CONSTANT_SHARE)

# The CPU uses these too. Triton looks up `tl` and the annotations among a function's globals.
blend, unbiased_variance = (
    triton.jit(FunctionType(function.__code__, globals() | {"Any": tl.tensor}))
    for function in (moments.blend, moments.unbiased_variance)
)


@triton.jit
def read(vector, c, channels, default: tl.constexpr):
    if vector is None:
        values = tl.full(c.shape, default, tl.float64)
    else:
        values = tl.load(vector + c, c < channels, other=default)
        if values.dtype != tl.float64:
            values = values.to(tl.float32).to(tl.float64)
    return values


@triton.jit
def narrow_row(table, row: tl.constexpr, channels):
    """The address of one of a table's float32 rows."""
    return (table + channels + channels).to(tl.pointer_type(tl.float32)) + row * channels


@triton.jit
def read_narrow(table, row: tl.constexpr, c, channels):
    return tl.load(narrow_row(table, row, channels) + c, c < channels, other=0.0)


@triton.jit
def leave_partials(partials, number, c, channels, first, second, third):
    """``partials`` is (spans, SUMS, channels), and ``number`` says which span this is."""
    place = partials + number.to(tl.int64) * SUMS * channels + c
    tl.store(place, first, c < channels)
    tl.store(place + channels, second, c < channels)
    tl.store(place + channels + channels, third, c < channels)


@triton.jit
def read_partials(partials, row: tl.constexpr, first, spans, c, channels, SPANS: tl.constexpr):
    """One of the sums, as a (SPANS, channels) tile from the ``first`` span on."""
    number = first + tl.arange(0, SPANS)[:, None]
    place = (number.to(tl.int64) * SUMS + row) * channels + c
    return tl.load(partials + place, (number < spans) & (c < channels), other=0.0)


@triton.jit
def fits(values):
    """Whether each value is zero, or far from both ends of float32's range."""
    return (values == 0) | ((tl.abs(values) > _LEAST) & (tl.abs(values) < _RANGE))


@triton.jit
def everywhere(sound, c, channels):
    if len(c.shape) > 0:
        sound = tl.min((sound | (c >= channels)).to(tl.int32)) == 1
    return sound


@triton.jit
def affine(mean, inv_std, scale, beta, eps, WORK: tl.constexpr):
    """The coefficients in WORK of y = (x − center)·scale + rest. See `precision` on the center."""
    center = mean
    if tl.float32 == WORK:
        varies = (1 - inv_std * inv_std * eps) * _CONSTANT_RATIO > 1
        usable = (tl.abs(beta) < tl.abs(scale) * _FARTHEST_ZERO) & varies
        center = tl.where(usable, mean - beta / scale, mean)
    rounded = center.to(WORK)
    moved = rounded.to(tl.float64) - mean
    return rounded, scale.to(WORK), tl.where(moved == 0, beta, beta + moved * scale).to(WORK)


@triton.jit
def affine_fits(mean, scale, beta):
    return fits(scale) & fits(tl.abs(mean) + tl.abs(beta) + 1)


@triton.jit
def coefficients_of(statistics, weight, bias, eps, span, WORK: tl.constexpr):
    """`affine`, as the forward pass left it in float32, or worked out again in float64."""
    c, channels = span.c, span.channels
    if tl.float32 == WORK:
        center = read_narrow(statistics, CENTER, c, channels)
        scale = read_narrow(statistics, SCALE, c, channels)
        rest = read_narrow(statistics, REST, c, channels)
    else:
        mean = read(statistics, c, channels, 0.0)
        inv_std = read(statistics + channels, c, channels, 1.0)
        scale, beta = inv_std * read(weight, c, channels, 1.0), read(bias, c, channels, 0.0)
        center, scale, rest = affine(mean, inv_std, scale, beta, eps, WORK)
    return center, scale, rest
