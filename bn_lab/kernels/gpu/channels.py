# mypy: ignore-errors
# ruff: noqa: ANN001, ANN201, ANN202 - to Triton, an annotation is an instruction
"""The numbers kept for each channel of a group, and the coefficients of y.

They are float64 vectors in rows, and scalars in planes, where a group is one channel.
"""

from types import FunctionType

import triton
import triton.language as tl

from bn_lab.core import moments
from bn_lab.kernels import precision
from bn_lab.kernels.gpu.tiles import store, widen


@triton.jit
def _abs(values):
    return tl.abs(values)


def _shared(function):
    """Compile a function that the CPU uses too. Triton looks every name up among its globals."""
    names = {"tl": tl, "abs": _abs, "Any": tl.tensor, "__name__": function.__module__}
    for name, value in function.__globals__.items():
        if name.isupper():
            names[name] = tl.constexpr(value)
    return triton.jit(FunctionType(function.__code__, names))


blend = _shared(moments.blend)
unbiased_variance = _shared(moments.unbiased_variance)
much_remains = _shared(precision.much_remains)
float32_sums_suffice = _shared(precision.float32_sums_suffice)
float64_sums_suffice = _shared(precision.float64_sums_suffice)
_fits = _shared(precision.fits)
_has_usable_zero = _shared(precision.has_usable_zero)
_FLOAT32_RANGE = tl.constexpr(precision.FLOAT32_RANGE)


@triton.jit
def double(number):
    """A kernel's float64 argument. The interpreter would round it to float32 at its first use."""
    return tl.full((), number, tl.float64)


@triton.jit
def channels_of(share, TILE: tl.constexpr):
    """The group's channels, and which of them exist."""
    c = share.group * TILE.channels + tl.arange(0, TILE.channels) if TILE.rows else share.group
    return c, c < share.channels


@triton.jit
def read(vector, share, TILE: tl.constexpr, default: tl.constexpr = 0.0):
    c, exists = channels_of(share, TILE)
    if vector is None:
        values = tl.full(c.shape, default, tl.float64)
    else:
        values = widen(tl.load(vector + c, exists, other=default), tl.float64)
    return values


@triton.jit
def write(vector, values, share, TILE: tl.constexpr):
    if vector is not None:
        c, exists = channels_of(share, TILE)
        store(vector + c, values, exists)


@triton.jit
def read_pair(pair, share, TILE: tl.constexpr):
    """Both rows of a (2, channels) tensor."""
    return read(pair, share, TILE), read(pair + share.channels, share, TILE)


@triton.jit
def write_pair(pair, first, second, share, TILE: tl.constexpr):
    if pair is not None:
        write(pair, first, share, TILE)
        write(pair + share.channels, second, share, TILE)


@triton.jit
def spread(values, share, TILE: tl.constexpr):
    """Give each column of a tile its channel's value."""
    if TILE.rows:
        channel = tl.minimum(tl.arange(0, TILE.columns) // share.inner, TILE.channels - 1)
        values = tl.gather(values, channel, axis=0)[None, :]
    return values


@triton.jit
def everywhere(sound, share, TILE: tl.constexpr):
    if TILE.rows:
        _, exists = channels_of(share, TILE)
        sound = tl.max((exists & ~sound).to(tl.int32)) == 0
    return sound


@triton.jit
def fits(values):
    return _fits(values, _FLOAT32_RANGE)


@triton.jit
def affine_fits(mean, inv_std, gamma, beta):
    return fits(inv_std) & fits(inv_std * gamma) & fits(tl.abs(mean) + tl.abs(beta) + 1)


@triton.jit
def affine(mean, inv_std, gamma, beta, eps, WORK: tl.constexpr, share, TILE: tl.constexpr):
    """The coefficients of y = (x − center)·scale + rest, in WORK and spread over the columns."""
    center, scale, rest = mean, inv_std * gamma, beta
    if tl.float32 == WORK:
        # The center need not be exact, since the rest makes up for whatever it misses.
        zero = mean - beta.to(WORK) / scale.to(WORK)
        center = tl.where(_has_usable_zero(inv_std, scale, beta, eps), zero, mean).to(WORK)
        rest = beta + (center - mean) * scale
    return (
        spread(center, share, TILE),
        spread(scale.to(WORK), share, TILE),
        spread(rest.to(WORK), share, TILE),
    )
