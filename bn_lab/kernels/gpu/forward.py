# mypy: ignore-errors
# ruff: noqa: ANN001, ANN201, ANN202 - to Triton, an annotation is an instruction
"""The forward kernel: sum, finish, write. A span for which float32 is too coarse uses float64."""

import triton
import triton.language as tl

from bn_lab.core.formats import FORMATS
from bn_lab.kernels import precision
from bn_lab.kernels.gpu import relay
from bn_lab.kernels.gpu.channels import (
    CENTER,
    REST,
    ROUNDED_MEAN,
    SCALE,
    affine,
    affine_fits,
    blend,
    coefficients_of,
    everywhere,
    fits,
    leave_partials,
    narrow_row,
    read,
    read_partials,
    unbiased_variance,
)
from bn_lab.kernels.gpu.plan import UNSPECIALIZED
from bn_lab.kernels.gpu.tiles import (
    fetch,
    last_step,
    locate,
    span_of,
    store,
    total,
    values_in,
    widen,
)

COUNT, MEAN, M2 = (tl.constexpr(row) for row in range(3))  # what a span leaves for the finishers
_FLOAT32_GAP_SQUARED = tl.constexpr(precision.GPU.float32_gap_squared)
_FLOAT64_GAP_SQUARED = tl.constexpr(precision.GPU.float64_gap_squared)
_LARGEST_GAMMA = tl.constexpr(precision.GPU.largest_gamma)
_LARGEST_BETA = tl.constexpr(precision.GPU.largest_beta)
_USABLE_MEAN = tl.constexpr(1e38)  # a mean beyond this came from sums that overflowed
_LARGEST_FLOAT16 = tl.constexpr(FORMATS["float16"].largest)
_LARGEST_BFLOAT16 = tl.constexpr(FORMATS["bfloat16"].largest)
_LARGEST_FLOAT32 = tl.constexpr(FORMATS["float32"].largest)
_LARGEST_FLOAT64 = tl.constexpr(FORMATS["float64"].largest)
# These are the caller's, and one kernel serves them wherever they start.
_UNALIGNED = ["mask", "weight", "bias", "running_mean", "running_var", "momentum_tensor"]


@triton.jit(do_not_specialize=UNSPECIALIZED, do_not_specialize_on_alignment=_UNALIGNED)
def forward_kernel(
    x,  # (outer, channels, inner), dense
    residual,  # like x, or None
    y,  # like x, or None for the statistics alone
    mask,  # (outer, inner), or None
    weight,  # (channels,), or None
    bias,  # (channels,), or None
    running_mean,  # (channels,), or None
    running_var,  # (channels,), or None
    statistics,  # a table: the mean, inv_std, and the rows that `channels` names
    m2_out,  # (channels,): receives the sums of squared deviations, or None
    partials,  # (spans, 3, channels) of scratch, or None
    momentum_tensor,  # (), or None; it stands in for `momentum`
    counters,  # see `relay`
    momentum: tl.float64,
    eps: tl.float64,
    channels,  # this and the next four: see `plan.Sizes`
    lines,
    run,
    span_lines,
    spans,
    summers,  # this and the next three: see `relay.part`
    finishers,
    writers,
    lag,
    RELU: tl.constexpr,
    ALONE: tl.constexpr,  # one program plays all three parts for its group
    TILE: tl.constexpr,
    SMALL_TILE: tl.constexpr,
):
    """The statistics are the batch's if there are partials, else the running ones if those are
    given, else the ones that ``statistics`` already holds."""
    crew = relay.Crew(summers, finishers, writers)
    group, number, sums, finishes, writes = relay.part(crew, lag, ALONE)
    if (group < 0) | (group >= tl.cdiv(channels, TILE.channels)):
        return

    if partials is not None and sums:
        span = span_of(group, number, channels, lines, run, span_lines, TILE)
        _sum_span(x, mask, weight, bias, partials, number, span, TILE, SMALL_TILE)
        relay.count_in(counters, group, crew, True)

    if finishes:
        first = group * TILE.channels + number * TILE.merge_channels
        c = first + tl.arange(0, TILE.merge_channels)[None, :]
        gamma, beta = read(weight, c, channels, 1.0), read(bias, c, channels, 0.0)
        relay.wait(counters, group, summers)
        if partials is not None:
            count, mean, m2 = merged_moments(partials, spans, c, channels, TILE.merge_spans)
            inv_std = 1 / tl.sqrt(m2 / count + eps)
        elif running_mean is not None:
            mean = read(running_mean, c, channels, 0.0)
            inv_std = 1 / tl.sqrt(read(running_var, c, channels, 1.0) + eps)
        else:
            mean = read(statistics, c, channels, 0.0)
            inv_std = read(statistics + channels, c, channels, 1.0)
        _store_statistics(statistics, mean, inv_std, gamma, beta, eps, c, channels)
        relay.count_in(counters, group, crew, True)  # the writers need nothing of what follows
        if m2_out is not None:
            tl.store(m2_out + c, m2, c < channels)
        if partials is not None and running_mean is not None:
            step = momentum if momentum_tensor is None else tl.load(momentum_tensor).to(tl.float64)
            var = unbiased_variance(m2, count)
            _update_running(running_mean, running_var, mean, var, step, c, channels)

    if y is not None and writes:
        own = span_of(group, number, channels, lines, run, span_lines, TILE)
        relay.wait(counters, group, summers + finishers)
        narrow = coefficients_of(statistics, weight, bias, eps, own, tl.float32)
        center, _, _ = narrow
        if everywhere(center == center, own.c, channels):  # not NaN
            _normalize(x, residual, y, mask, own, narrow, RELU, TILE)
        else:
            wide = coefficients_of(statistics, weight, bias, eps, own, tl.float64)
            _normalize(x, residual, y, mask, own, wide, RELU, SMALL_TILE)
        relay.count_in(counters, group, crew, False)


@triton.jit
def _sum_span(
    x, mask, weight, bias, partials, number, span, TILE: tl.constexpr, SMALL_TILE: tl.constexpr
):
    """Leave a span's count, mean and m2. Sums that are in doubt still make a better guess."""
    c, channels = span.c, span.channels
    guess = _first_values(x, mask, span, TILE)
    if x.dtype.element_ty == tl.float32:
        # Float32 sums would give float32 data a variance no better than the data itself.
        count, gap, m2 = shifted_moments(x, mask, span, guess.to(tl.float64), TILE)
        sound = gap * gap * count <= _FLOAT64_GAP_SQUARED * m2
    else:
        count, gap, m2 = shifted_moments(x, mask, span, guess, TILE)
        sound = (gap * gap * count <= _FLOAT32_GAP_SQUARED * m2) & fits(m2)
        sound &= _within(weight, _LARGEST_GAMMA, span) & _within(bias, _LARGEST_BETA, span)
    mean = guess.to(tl.float64) + gap.to(tl.float64)
    if everywhere(sound, c, channels):
        leave_partials(partials, number, c, channels, count, mean, m2)
    else:
        better = tl.where(tl.abs(mean) < _USABLE_MEAN, mean, guess.to(tl.float64))
        wide_count, wide_gap, wide_m2 = shifted_moments(x, mask, span, better, SMALL_TILE)
        leave_partials(partials, number, c, channels, wide_count, better + wide_gap, wide_m2)


@triton.jit
def _first_values(x, mask, span, TILE: tl.constexpr):
    """Each channel's first value in the span, or 0 if that is padding."""
    real = span.c < span.channels
    if mask is not None:
        position = span.start if TILE.rows else span.start * TILE.width
        real = span.c < tl.where(tl.load(mask + position) != 0, span.channels, 0)
    place = x + (span.origin + span.phase) * TILE.width + (span.c if TILE.rows else 0)
    return widen(tl.load(place, real, other=0.0), tl.float32)


@triton.jit
def _within(parameter, limit: tl.constexpr, span):
    if parameter is None:
        within = span.c == span.c
    else:
        values = tl.load(parameter + span.c, span.c < span.channels, other=0.0)
        within = tl.abs(values.to(tl.float32)) <= limit
    return within


@triton.jit
def shifted_moments(x, mask, span, guess, TILE: tl.constexpr):
    """A span's count, its mean's distance from a guess, and its m2, in the guess's format."""
    # Each position of the tile keeps sums of its own, so threads meet only once, after the loop.
    distances = tl.full((TILE.lines, TILE.columns), 0, guess.dtype)
    squares, seen = tl.zeros_like(distances), tl.zeros(distances.shape, tl.int32)
    done = tl.zeros((), tl.int32)
    while done < span.length:
        xs = fetch(x, span, done, False, TILE)
        for t in tl.static_range(len(xs)):
            _, _, real = locate(span, done + t * TILE.lines, mask, TILE)
            distance = tl.where(real, widen(xs[t], guess.dtype) - guess, 0.0)
            distances += distance
            squares += distance * distance
            if mask is not None:
                seen += real.to(tl.int32)
        done += TILE.step
    count = (values_in(span, TILE) if mask is None else total(seen, TILE.rows)).to(guess.dtype)
    distance_sum = total(distances, TILE.rows)
    gap = distance_sum * (1 / tl.maximum(count, 1))
    m2 = total(squares, TILE.rows) - gap * distance_sum
    return count, gap, tl.where(m2 < 0, 0.0, m2)


@triton.jit
def merged_moments(partials, spans, c, channels, SPANS: tl.constexpr):
    """Chan's merge for all spans at once: their mean, then each span's distance from it."""
    count, weighted = tl.zeros(c.shape, tl.float64), tl.zeros(c.shape, tl.float64)
    first = tl.zeros((), tl.int32)
    while first < spans:
        counts = read_partials(partials, COUNT, first, spans, c, channels, SPANS)
        count += total(counts)
        weighted += total(counts * read_partials(partials, MEAN, first, spans, c, channels, SPANS))
        first += SPANS
    mean, m2 = weighted / count, tl.zeros(c.shape, tl.float64)
    first = tl.zeros((), tl.int32)
    while first < spans:
        gaps = read_partials(partials, MEAN, first, spans, c, channels, SPANS) - mean
        between = read_partials(partials, COUNT, first, spans, c, channels, SPANS) * gaps * gaps
        m2 += total(read_partials(partials, M2, first, spans, c, channels, SPANS) + between)
        first += SPANS
    return count, mean, m2


@triton.jit
def _store_statistics(statistics, mean, inv_std, gamma, beta, eps, c, channels):
    """The mean and inv_std, and the float32 coefficients, so that no writer divides in float64."""
    exists = c < channels
    center, scale, rest = affine(mean, inv_std, inv_std * gamma, beta, eps, tl.float32)
    in_range = affine_fits(mean, inv_std * gamma, beta) & fits(inv_std)
    tl.store(statistics + c, mean, exists)
    tl.store(statistics + channels + c, inv_std, exists)
    center = tl.where(in_range, center, float("nan"))
    tl.store(narrow_row(statistics, CENTER, channels) + c, center, exists)
    tl.store(narrow_row(statistics, SCALE, channels) + c, scale, exists)
    tl.store(narrow_row(statistics, REST, channels) + c, rest, exists)
    tl.store(narrow_row(statistics, ROUNDED_MEAN, channels) + c, mean.to(tl.float32), exists)


@triton.jit
def _normalize(x, residual, y, mask, span, coefficients, RELU: tl.constexpr, TILE: tl.constexpr):
    center, scale, rest = coefficients
    done = last_step(span, TILE)
    while done >= 0:
        xs = fetch(x, span, done, True, TILE)
        if residual is not None:
            residuals = fetch(residual, span, done, True, TILE)
        for t in tl.static_range(len(xs)):
            offsets, exists, real = locate(span, done + t * TILE.lines, mask, TILE)
            out = (widen(xs[t], scale.dtype) - center) * scale + rest
            if residual is not None:
                out += widen(residuals[t], scale.dtype)
            if RELU:
                out = tl.where(out <= 0, 0.0, out)
            if mask is not None:
                out = tl.where(real, out, 0.0)
            store(y + offsets, out, exists)
        done -= TILE.step


@triton.jit
def _update_running(running_mean, running_var, mean, var, momentum, c, channels):
    """A channel keeps both old values if either new one would not be finite in its buffer."""
    mean = blend(read(running_mean, c, channels, 0.0), mean, momentum)
    var = blend(read(running_var, c, channels, 0.0), var, momentum)
    finite = _is_finite_in(running_mean, mean) & _is_finite_in(running_var, var) & (c < channels)
    tl.debug_barrier()  # every thread must have read the old values before one writes the new
    store(running_mean + c, mean, finite)
    store(running_var + c, var, finite)


@triton.jit
def _is_finite_in(buffer, values):
    FORMAT: tl.constexpr = buffer.dtype.element_ty
    if tl.float16 == FORMAT:
        largest = tl.full((), _LARGEST_FLOAT16, tl.float64)
    elif tl.bfloat16 == FORMAT:
        largest = tl.full((), _LARGEST_BFLOAT16, tl.float64)
    elif tl.float32 == FORMAT:
        largest = tl.full((), _LARGEST_FLOAT32, tl.float64)
    else:
        largest = tl.full((), _LARGEST_FLOAT64, tl.float64)
    return tl.abs(values) <= largest
