# mypy: ignore-errors
# ruff: noqa: ANN001, ANN201, ANN202 - to Triton, an annotation is an instruction
"""The forward kernel: sum, meet, write. A group that needs float64 then starts again.

d is a value's distance from a guess at the mean.
"""

import triton
import triton.language as tl

from bn_lab.core.formats import FORMATS
from bn_lab.kernels.gpu import team
from bn_lab.kernels.gpu.channels import (
    affine,
    affine_fits,
    blend,
    channels_of,
    double,
    everywhere,
    fits,
    float32_sums_suffice,
    float64_sums_suffice,
    read,
    read_pair,
    spread,
    unbiased_variance,
    write,
    write_pair,
)
from bn_lab.kernels.gpu.plan import FORWARD_SUMS, UNSPECIALIZED
from bn_lab.kernels.gpu.tiles import (
    fetch,
    last_step,
    line_start,
    locate,
    next_round,
    share_of,
    store,
    widen,
)

SUMS = tl.constexpr(FORWARD_SUMS)
_LARGEST_FLOAT16 = tl.constexpr(FORMATS["float16"].largest)
_LARGEST_BFLOAT16 = tl.constexpr(FORMATS["bfloat16"].largest)
_LARGEST_FLOAT32 = tl.constexpr(FORMATS["float32"].largest)
_LARGEST_FLOAT64 = tl.constexpr(FORMATS["float64"].largest)
# These are read one value at a time, so one kernel serves them wherever they start.
_NEVER_VECTORS = ["mask", "weight", "bias", "running_mean", "running_var", "batches_tracked"]
_NEVER_VECTORS += ["momentum_tensor", "given", "statistics", "m2", "partials", "counters"]


@triton.jit(do_not_specialize=UNSPECIALIZED, do_not_specialize_on_alignment=_NEVER_VECTORS)
def forward_kernel(
    x,  # (outer, channels, inner), dense
    residual,  # like x, or None
    y,  # like x, or None for the statistics alone
    mask,  # (outer, inner), or None
    weight,  # (channels,), or None
    bias,  # (channels,), or None
    running_mean,  # (channels,), or None
    running_var,  # (channels,), or None
    batches_tracked,  # (), or None
    momentum_tensor,  # (), or None; it stands in for `momentum`
    given,  # (2, channels): a mean and inv_std to use, or None
    statistics,  # (2, channels): receives the mean and inv_std that were used
    m2,  # (channels,): receives the sums of squared deviations, or None
    partials,  # see `team.add_up`
    counters,  # see `team.meet`
    momentum: tl.float64,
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
    # Float32 sums would give float32 data a variance no better than the data itself.
    WIDE: tl.constexpr = x.dtype.element_ty == tl.float32 or TILE.long_sums
    WORK: tl.constexpr = tl.float64 if WIDE else tl.float32
    momentum, eps, count = double(momentum), double(eps), double(count)
    team.stagger(counters, delay, phases)
    group, per_value = tl.program_id(0), 1 / count
    while next_round(group < tl.cdiv(channels, TILE.channels), disable_licm=True):
        share = share_of(group, lines, channels, inner, run, TILE)
        # The first tiles are on their way while the channels' own numbers are read.
        tiles = fetch(x if TRAINING and STAGES.sums else None, share, 0, False, TILE)
        gamma, beta = read(weight, share, TILE, 1.0), read(bias, share, TILE)
        old_mean, old_var = read(running_mean, share, TILE), read(running_var, share, TILE)

        if TRAINING:
            guess = _guess_mean(x, mask, share, TILE)
            own = _sum(x, tiles, mask, guess.to(WORK), share, TILE)
            sums = team.add_up(own, partials, counters, 0, WORK, SUMS, share, TILE)
            gap, var = _gap_and_variance(sums, per_value)
            mean, inv_std = guess + gap, 1 / tl.sqrt(var + eps)
            if WIDE:
                sound = float64_sums_suffice(gap, var)
            else:
                sound = float32_sums_suffice(gap, var, gamma, beta) & fits(var + eps)
            sound &= affine_fits(mean, inv_std, gamma, beta)
        else:
            if given is None:
                mean, inv_std = old_mean, 1 / tl.sqrt(old_var + eps)
            else:
                mean, inv_std = read_pair(given, share, TILE)
            sound = affine_fits(mean, inv_std, gamma, beta)
        in_float32 = everywhere(sound, share, TILE)

        if TRAINING and (STAGES.repairs or STAGES.writes) and not in_float32:
            better = tl.where(tl.abs(mean) <= _LARGEST_FLOAT32, mean, guess)
            small_tiles = fetch(x if STAGES.repairs else None, share, 0, False, SMALL_TILE)
            again = _sum(x, small_tiles, mask, better, share, SMALL_TILE)
            sums = team.add_up(again, partials, counters, 1, tl.float64, SUMS, share, TILE)
            gap, var = _gap_and_variance(sums, per_value)
            mean, inv_std = better + gap, 1 / tl.sqrt(var + eps)

        if STAGES.writes and share.member == 0:  # every member knows these, and one stores them
            write_pair(statistics, mean, inv_std, share, TILE)
            if m2 is not None:
                write(m2, var * count, share, TILE)
            if TRAINING and running_mean is not None:
                step = momentum if momentum_tensor is None else tl.load(momentum_tensor)
                new_mean = blend(old_mean, mean, step)
                new_var = blend(old_var, unbiased_variance(var * count, count), step)
                _update_running(running_mean, running_var, new_mean, new_var, share, TILE)

        if STAGES.writes and y is not None:
            if in_float32:
                narrow = affine(mean, inv_std, gamma, beta, eps, tl.float32, share, TILE)
                _normalize(x, residual, y, mask, narrow, RELU, share, TILE)
            else:
                wide = affine(mean, inv_std, gamma, beta, eps, tl.float64, share, TILE)
                _normalize(x, residual, y, mask, wide, RELU, share, SMALL_TILE)
        group += tl.num_programs(0)

    if STAGES.writes and batches_tracked is not None and tl.program_id(0) + tl.program_id(1) == 0:
        tl.atomic_add(batches_tracked, 1, sem="relaxed")


@triton.jit
def _guess_mean(x, mask, share, TILE: tl.constexpr):
    """The median of three values: one outlier cannot move it, and a constant channel's is exact."""
    # Few sizes are multiples of 11, so these seldom fall on an image's corner, which is untypical.
    eleventh = share.lines // 11
    a = _sample(x, mask, 2 * eleventh, share, TILE)
    b = _sample(x, mask, 5 * eleventh, share, TILE)
    c = _sample(x, mask, 9 * eleventh, share, TILE)
    return tl.maximum(tl.minimum(a, b), tl.minimum(tl.maximum(a, b), c))


@triton.jit
def _sample(x, mask, line, share, TILE: tl.constexpr):
    c, exists = channels_of(share, TILE)
    column = c * share.inner + share.inner // 2 if TILE.rows else 0
    values = widen(tl.load(x + line_start(share, line, TILE) + column, exists, 0.0), tl.float32)
    if mask is not None:
        real = tl.load(mask + (line if TILE.rows else line * TILE.width)) != 0
        values = tl.where(real, values, 0.0)
    return values


@triton.jit
def _sum(x, first_tiles, mask, guess, share, TILE: tl.constexpr):
    """Tiles that add up to the share's Σd and Σd², in the format of the guess; or () for no tiles.

    Each position of a tile keeps sums of its own, so threads need not talk inside the loop.
    """
    sums = ()
    if len(first_tiles) > 0:
        guess = spread(guess, share, TILE)
        sums = _sum_step(first_tiles, mask, guess, share, 0, TILE)
        done = tl.zeros_like(share.length) + TILE.step
        while done < share.length:
            more = _sum_step(fetch(x, share, done, False, TILE), mask, guess, share, done, TILE)
            sums = sums[0] + more[0], sums[1] + more[1]
            done += TILE.step
    return sums


@triton.jit
def _sum_step(tiles, mask, guess, share, done, TILE: tl.constexpr):
    for t in tl.static_range(len(tiles)):
        _, _, real = locate(share, done + t * TILE.lines, mask, TILE)
        distance = tl.where(real, widen(tiles[t], guess.dtype) - guess, 0.0)
        if t == 0:
            distances, squares = distance, distance * distance
        else:
            distances, squares = distances + distance, squares + distance * distance
    return distances, squares


@triton.jit
def _gap_and_variance(sums, per_value):
    """How far the mean lies from the guess, and the variance."""
    distances, squares = sums
    gap = distances * per_value
    var = squares * per_value - gap * gap
    return gap, tl.where(var < 0, 0.0, var)


@triton.jit
def _normalize(x, residual, y, mask, coefficients, RELU: tl.constexpr, share, TILE: tl.constexpr):
    center, scale, rest = coefficients
    done = last_step(share, TILE)
    while done >= 0:
        xs, residuals = fetch(x, share, done, True, TILE), fetch(residual, share, done, True, TILE)
        for t in tl.static_range(len(xs)):
            offsets, exists, real = locate(share, done + t * TILE.lines, mask, TILE)
            out = (widen(xs[t], scale.dtype) - center) * scale + rest
            if residual is not None:
                out += widen(residuals[t], scale.dtype)
            if RELU:
                out = tl.where(out <= 0, 0.0, out)
            if mask is not None:
                out = tl.where(real, out, 0.0)
            store(y + offsets, out, exists, TILE.streams)
        done -= TILE.step


@triton.jit
def _update_running(running_mean, running_var, mean, var, share, TILE: tl.constexpr):
    """A channel keeps both old values if either new one would not be finite in its buffer."""
    c, exists = channels_of(share, TILE)
    finite = exists & _is_finite_in(running_mean, mean) & _is_finite_in(running_var, var)
    store(running_mean + c, mean, finite)
    store(running_var + c, var, finite)


@triton.jit
def _is_finite_in(buffer, values):
    FORMAT: tl.constexpr = buffer.dtype.element_ty
    if tl.float16 == FORMAT:
        finite = tl.abs(values) <= _LARGEST_FLOAT16
    elif tl.bfloat16 == FORMAT:
        finite = tl.abs(values) <= _LARGEST_BFLOAT16
    elif tl.float32 == FORMAT:
        finite = tl.abs(values) <= _LARGEST_FLOAT32
    else:
        finite = tl.abs(values) <= _LARGEST_FLOAT64
    return finite
