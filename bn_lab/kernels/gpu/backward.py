# mypy: ignore-errors
# ruff: noqa: ANN001, ANN201, ANN202 - to Triton, an annotation is an instruction
"""The backward kernel: sum, meet, write. A group that needs float64 then starts again.

g is dy behind the ReLU and the mask.
"""

import triton
import triton.language as tl

from bn_lab.kernels.gpu import team
from bn_lab.kernels.gpu.channels import (
    affine,
    affine_fits,
    double,
    everywhere,
    fits,
    much_remains,
    read,
    read_pair,
    spread,
    write,
    write_pair,
)
from bn_lab.kernels.gpu.plan import BACKWARD_SUMS, UNSPECIALIZED
from bn_lab.kernels.gpu.tiles import fetch, last_step, locate, next_round, share_of, store, widen

SUMS = tl.constexpr(BACKWARD_SUMS)
# These are read one value at a time, so one kernel serves them wherever they start.
_NEVER_VECTORS = ["mask", "weight", "bias", "dweight", "dbias", "statistics", "given", "sums"]
_NEVER_VECTORS += ["partials", "counters"]


@triton.jit(do_not_specialize=UNSPECIALIZED, do_not_specialize_on_alignment=_NEVER_VECTORS)
def backward_kernel(
    x,  # (outer, channels, inner), dense
    dy,  # like x
    y,  # like x: the output, if there were both a residual and a ReLU; else None
    dx,  # like x, or None
    dresidual,  # like x: receives g; or None
    mask,  # (outer, inner), or None
    weight,  # (channels,), or None
    bias,  # (channels,), or None
    dweight,  # (channels,), or None
    dbias,  # (channels,), or None
    statistics,  # (2, channels): the mean and inv_std of the forward pass
    given,  # (2, channels): the means of g and of g·x̂ to use, or None
    sums,  # (2, channels): receives Σg and Σg·x̂, or None
    partials,  # see `team.add_up`
    counters,  # see `team.meet`
    eps: tl.float64,
    count: tl.float64,  # values per channel, padding excluded
    delay,  # this and the next five: see `plan.Sizes`
    phases,
    lines,
    channels,
    inner,
    run,
    TRAINING: tl.constexpr,
    RELU: tl.constexpr,
    STAGES: tl.constexpr,
    TILE: tl.constexpr,
    SMALL_TILE: tl.constexpr,
):
    """The grid is (teams, members)."""
    # A ReLU alone is replayed from x. Behind a residual it cannot be, and y tells instead.
    REPLAY: tl.constexpr = RELU and y is None
    # With given means there is no Σg² to judge float32 by.
    TRIES_FLOAT32: tl.constexpr = given is None and not TILE.long_sums
    eps, count = double(eps), double(count)
    team.stagger(counters, delay, phases)
    group, per_value = tl.program_id(0), 1 / count
    while next_round(group < tl.cdiv(channels, TILE.channels), disable_licm=True):
        share = share_of(group, lines, channels, inner, run, TILE)
        # The first tiles are on their way while the channels' own numbers are worked out.
        tiles = _fetch_step(x, dy, y, share, 0, TILE) if TRIES_FLOAT32 and STAGES.sums else ()
        gamma, beta = read(weight, share, TILE, 1.0), read(bias, share, TILE)
        mean, inv_std = read_pair(statistics, share, TILE)
        layer = (mean, inv_std, gamma, beta, eps)

        in_float32 = tl.full((), False, tl.int1)
        if TRIES_FLOAT32:
            narrow = _coefficients(layer, tl.float32, share, TILE)
            own = _sum(x, dy, y, tiles, dresidual, mask, narrow, REPLAY, share, TILE)
            found = team.add_up(own, partials, counters, 0, tl.float32, SUMS, share, TILE)
            totals = _gradient_sums(found, mean, inv_std, tl.float32)
            sound = _float32_suffices(totals, found[2], layer, count, per_value, TRAINING)
            in_float32 = everywhere(sound, share, TILE)
            if STAGES.writes and in_float32:
                _write_sums(totals, dweight, dbias, sums, share, TILE)
                _write_dx(
                    x, dy, y, dx, dresidual, mask, layer, narrow,
                    totals[0] * per_value, totals[1] * per_value, TRAINING, REPLAY, share, TILE,
                )  # fmt: skip

        if (STAGES.repairs or STAGES.writes) and not in_float32:
            wide = _coefficients(layer, tl.float64, share, TILE)
            if given is None:
                small = _fetch_step(x, dy, y, share, 0, SMALL_TILE) if STAGES.repairs else ()
                again = _sum(x, dy, y, small, dresidual, mask, wide, REPLAY, share, SMALL_TILE)
                found = team.add_up(again, partials, counters, 1, tl.float64, SUMS, share, TILE)
                totals = _gradient_sums(found, mean, inv_std, tl.float64)
                mean_g, mean_g_x_hat = totals[0] * per_value, totals[1] * per_value
                if STAGES.writes:
                    _write_sums(totals, dweight, dbias, sums, share, TILE)
            else:
                mean_g, mean_g_x_hat = read_pair(given, share, TILE)
            if STAGES.writes:
                _write_dx(
                    x, dy, y, dx, dresidual, mask, layer, wide,
                    mean_g, mean_g_x_hat, TRAINING, REPLAY, share, SMALL_TILE,
                )  # fmt: skip
        group += tl.num_programs(0)


@triton.jit
def _coefficients(layer, WORK: tl.constexpr, share, TILE: tl.constexpr):
    """The mean rounded to WORK, and the coefficients of y."""
    mean, inv_std, gamma, beta, eps = layer
    center, scale, rest = affine(mean, inv_std, gamma, beta, eps, WORK, share, TILE)
    return spread(mean.to(WORK), share, TILE), center, scale, rest


@triton.jit
def _fetch_step(x, dy, y, share, done, TILE: tl.constexpr):
    return (
        fetch(x, share, done, False, TILE),
        fetch(dy, share, done, y is not None, TILE),
        fetch(y, share, done, True, TILE),
    )


@triton.jit
def _values_and_g(tiles, t: tl.constexpr, coefficients, REPLAY: tl.constexpr):
    """Tile number t of x, and of dy behind the ReLU."""
    xs, dys, ys = tiles
    _, center, scale, rest = coefficients
    values, g = widen(xs[t], scale.dtype), widen(dys[t], scale.dtype)
    if REPLAY:
        g = tl.where((values - center) * scale + rest <= 0, 0.0, g)
    elif len(ys) > 0:
        g = tl.where(widen(ys[t], tl.float32) <= 0, 0.0, g)
    return values, g


@triton.jit
def _sum(
    x, dy, y, first_tiles, dresidual, mask, coefficients,
    REPLAY: tl.constexpr, share, TILE: tl.constexpr,
):  # fmt: skip
    """Tiles that add up to the share's three sums, or () for no tiles. Stores g on the way."""
    sums = ()
    if len(first_tiles) > 0:
        sums = _sum_step(first_tiles, dresidual, mask, coefficients, REPLAY, share, 0, TILE)
        done = tl.zeros_like(share.length) + TILE.step
        while done < share.length:
            tiles = _fetch_step(x, dy, y, share, done, TILE)
            more = _sum_step(tiles, dresidual, mask, coefficients, REPLAY, share, done, TILE)
            sums = sums[0] + more[0], sums[1] + more[1], sums[2] + more[2]
            done += TILE.step
    return sums


@triton.jit
def _sum_step(
    tiles, dresidual, mask, coefficients, REPLAY: tl.constexpr, share, done, TILE: tl.constexpr
):
    rounded_mean = coefficients[0]
    for t in tl.static_range(len(tiles[0])):
        offsets, exists, real = locate(share, done + t * TILE.lines, mask, TILE)
        values, g = _values_and_g(tiles, t, coefficients, REPLAY)
        distance = values - rounded_mean
        if mask is not None:
            g, distance = tl.where(real, g, 0.0), tl.where(real, distance, 0.0)
        if dresidual is not None:
            store(dresidual + offsets, g, exists)
        if t == 0:
            gs, products, squares = g, g * distance, g * g
        else:
            gs, products, squares = gs + g, products + g * distance, squares + g * g
    return gs, products, squares


@triton.jit
def _gradient_sums(found, mean, inv_std, WORK: tl.constexpr):
    """Σg and Σg·x̂."""
    sum_g, products, _ = found
    dropped = mean - mean.to(WORK)  # the products were measured from the rounded mean
    return sum_g, (products - dropped * sum_g) * inv_std


@triton.jit
def _float32_suffices(totals, squares, layer, count, per_value, TRAINING: tl.constexpr):
    sum_g, sum_g_x_hat = totals
    mean, inv_std, gamma, beta, _ = layer
    sound = affine_fits(mean, inv_std, gamma, beta) & fits(sum_g_x_hat) & fits(squares)
    sound &= (squares > 0) | (sum_g == 0)  # or else the squares have underflowed
    if TRAINING:
        slope = inv_std * inv_std * gamma * sum_g_x_hat * per_value
        sound &= much_remains(sum_g, sum_g_x_hat, squares, count) & fits(slope)
    return sound


@triton.jit
def _write_sums(totals, dweight, dbias, sums, share, TILE: tl.constexpr):
    sum_g, sum_g_x_hat = totals
    if share.member == 0:  # every member knows these, and one stores them
        write(dweight, sum_g_x_hat, share, TILE)
        write(dbias, sum_g, share, TILE)
        write_pair(sums, sum_g, sum_g_x_hat, share, TILE)


@triton.jit
def _write_dx(
    x, dy, y, dx, dresidual, mask, layer, coefficients, mean_g, mean_g_x_hat,
    TRAINING: tl.constexpr, REPLAY: tl.constexpr, share, TILE: tl.constexpr,
):  # fmt: skip
    """dx = g·scale + (x − rounded mean)·slope + drift."""
    if dx is not None:
        mean, inv_std, gamma, _, _ = layer
        rounded_mean, _, scale, _ = coefficients
        slope = -inv_std * inv_std * gamma * mean_g_x_hat
        drift = (mean.to(scale.dtype) - mean) * slope - inv_std * gamma * mean_g
        slope = spread(slope.to(scale.dtype), share, TILE)
        drift = spread(drift.to(scale.dtype), share, TILE)

        done = last_step(share, TILE)
        while done >= 0:
            # Where the first pass has stored g, that stands for both dy and y.
            tiles = (
                fetch(x, share, done, True, TILE),
                fetch(dy if dresidual is None else dresidual, share, done, True, TILE),
                fetch(y if dresidual is None else None, share, done, True, TILE),
            )
            for t in tl.static_range(len(tiles[0])):
                offsets, exists, real = locate(share, done + t * TILE.lines, mask, TILE)
                values, g = _values_and_g(tiles, t, coefficients, REPLAY)
                out = g * scale
                if TRAINING:
                    out += (values - rounded_mean) * slope + drift
                if mask is not None:
                    out = tl.where(real, out, 0.0)
                store(dx + offsets, out, exists, TILE.streams)
            done -= TILE.step
