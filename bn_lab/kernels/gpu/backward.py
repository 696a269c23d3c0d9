# mypy: ignore-errors
# ruff: noqa: ANN001, ANN201, ANN202 - to Triton, an annotation is an instruction
"""The backward kernel: sum, finish, write. A span for which float32 is too coarse uses float64.

g is dy behind the ReLU and the mask, and dx = g·scale + (x − mean)·slope + drift.
"""

import triton
import triton.language as tl

from bn_lab.kernels import precision
from bn_lab.kernels.gpu import relay
from bn_lab.kernels.gpu.channels import (
    CENTER,
    ROUNDED_MEAN,
    coefficients_of,
    everywhere,
    fits,
    leave_partials,
    narrow_row,
    read,
    read_narrow,
    read_partials,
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

# What a span leaves for the finishers. Σg² only serves to judge the precision of the other two.
SUM_G, SUM_G_X_HAT, SQUARES = (tl.constexpr(row) for row in range(3))
# The rows of ``table``, in float64 and again in float32. There, a NaN slope asks for float64.
SLOPE, DRIFT = tl.constexpr(0), tl.constexpr(1)
TABLE_ROWS = tl.constexpr(3)  # counted in float64
_MOST_REMOVED = tl.constexpr(precision.GPU.most_removed)
# These are the caller's, and one kernel serves them wherever they start.
_UNALIGNED = ["mask", "weight", "bias"]


@triton.jit(do_not_specialize=UNSPECIALIZED, do_not_specialize_on_alignment=_UNALIGNED)
def backward_kernel(
    dy,  # like x
    x,  # (outer, channels, inner), dense
    y,  # like x: the output, if there were both a residual and a ReLU; else None
    dx,  # like x, or None
    dresidual,  # like x: receives g; or None
    mask,  # (outer, inner), or None
    weight,  # (channels,), or None
    bias,  # (channels,), or None
    dweight,  # (channels,), or None
    dbias,  # (channels,), or None
    statistics,  # the table that the forward pass left
    table,  # (TABLE_ROWS + 3·spans, channels) of scratch: slope and drift, then the spans' sums
    sums_in,  # (3, channels): sums to use in place of this batch's, or None
    sums_out,  # (2, channels): receives Σg and Σg·x̂, or None
    counters,  # see `relay`
    eps: tl.float64,
    count: tl.float64,  # values per channel, padding excluded
    channels,  # this and the next four: see `plan.Sizes`
    lines,
    run,
    span_lines,
    spans,
    summers,  # this and the next three: see `relay.part`
    finishers,
    writers,
    lag,
    TRAINING: tl.constexpr,
    RELU: tl.constexpr,
    ALONE: tl.constexpr,  # one program plays all three parts for its group
    TILE: tl.constexpr,
    SMALL_TILE: tl.constexpr,
):
    crew = relay.Crew(summers, finishers, writers)
    group, number, sums, finishes, writes = relay.part(crew, lag, ALONE)
    if (group < 0) | (group >= tl.cdiv(channels, TILE.channels)):
        return
    partials = table + TABLE_ROWS * channels.to(tl.int64)
    # A ReLU alone is replayed from x. Behind a residual it cannot be, and y tells instead.
    REPLAY: tl.constexpr = RELU and y is None

    if sums_in is None and sums:
        span = span_of(group, number, channels, lines, run, span_lines, TILE)
        sum_g, sum_g_x_hat, squares = _span_sums(
            dy, x, y, dresidual, mask, statistics, weight, bias, eps, span, REPLAY, tl.float32, TILE
        )
        center = read_narrow(statistics, CENTER, span.c, channels)
        values = values_in(span, TILE)
        sound = (center == center) & _much_remains(sum_g, sum_g_x_hat, squares, values)
        if everywhere(sound, span.c, channels):
            leave_partials(partials, number, span.c, channels, sum_g, sum_g_x_hat, squares)
        else:
            wide_g, wide_g_x_hat, wide_squares = _span_sums(
                dy, x, y, dresidual, mask, statistics, weight, bias, eps, span,
                REPLAY, tl.float64, SMALL_TILE,
            )  # fmt: skip
            leave_partials(partials, number, span.c, channels, wide_g, wide_g_x_hat, wide_squares)
        relay.count_in(counters, group, crew, True)

    if finishes:
        first = group * TILE.channels + number * TILE.merge_channels
        c = first + tl.arange(0, TILE.merge_channels)[None, :]
        exists = c < channels
        mean = read(statistics, c, channels, 0.0)
        inv_std = read(statistics + channels, c, channels, 1.0)
        scale = inv_std * read(weight, c, channels, 1.0)
        forward_center = read_narrow(statistics, CENTER, c, channels)
        relay.wait(counters, group, summers)
        if sums_in is None:
            all_g, all_g_x_hat, all_squares = _merged(
                partials, spans, c, channels, TILE.merge_spans
            )
        else:
            all_g, all_g_x_hat, all_squares = _merged(sums_in, 1, c, channels, 1)
        slope, drift = -scale * inv_std * all_g_x_hat / count, -scale * all_g / count
        in_range = forward_center == forward_center  # not NaN
        if TRAINING:
            in_range &= _much_remains(all_g, all_g_x_hat, all_squares, count) & fits(slope)
        tl.store(table + c, slope, exists)
        tl.store(table + channels + c, drift, exists)
        # In float32, the drift also holds what rounding the mean lost.
        drift += (mean.to(tl.float32).to(tl.float64) - mean) * slope
        slope = tl.where(in_range, slope if TRAINING else 0.0, float("nan"))
        tl.store(narrow_row(table, SLOPE, channels) + c, slope.to(tl.float32), exists)
        tl.store(narrow_row(table, DRIFT, channels) + c, drift.to(tl.float32), exists)
        relay.count_in(counters, group, crew, True)  # the writers need nothing of what follows
        if sums_out is not None:
            tl.store(sums_out + c, all_g, exists)
            tl.store(sums_out + channels + c, all_g_x_hat, exists)
        if dweight is not None:
            store(dweight + c, all_g_x_hat, exists)
        if dbias is not None:
            store(dbias + c, all_g, exists)

    if dx is not None and writes:
        own = span_of(group, number, channels, lines, run, span_lines, TILE)
        relay.wait(counters, group, summers + finishers)
        # Where the summers have stored g, it stands for both dy and y.
        g, gate = (dy if dresidual is None else dresidual), (y if dresidual is None else None)
        narrow_slope = read_narrow(table, SLOPE, own.c, channels)
        if everywhere(narrow_slope == narrow_slope, own.c, channels):
            _write_dx(
                g, x, gate, dx, mask, statistics, weight, bias, eps, own,
                narrow_slope, read_narrow(table, DRIFT, own.c, channels), TRAINING, REPLAY, TILE,
            )  # fmt: skip
        else:
            _write_dx(
                g, x, gate, dx, mask, statistics, weight, bias, eps, own,
                read(table, own.c, channels, 0.0), read(table + channels, own.c, channels, 0.0),
                TRAINING, REPLAY, SMALL_TILE,
            )  # fmt: skip
        relay.count_in(counters, group, crew, False)


@triton.jit
def _much_remains(sum_g, sum_g_x_hat, squares, count):
    """dx is g without its mean and x̂ components. If that is little, float32 loses it."""
    removed = (sum_g * sum_g + sum_g_x_hat * sum_g_x_hat) * (1 / count)
    return (removed <= squares * _MOST_REMOVED) & fits(squares)


@triton.jit
def _mean_in(WORK: tl.constexpr, statistics, span):
    if tl.float32 == WORK:
        mean = read_narrow(statistics, ROUNDED_MEAN, span.c, span.channels)
    else:
        mean = read(statistics, span.c, span.channels, 0.0)
    return mean


@triton.jit
def _gated(g, values, output, coefficients, REPLAY: tl.constexpr):
    """A tile of dy behind the ReLU: told by the output, or replayed from x."""
    center, scale, rest = coefficients
    if output is not None:
        g = tl.where(widen(output, tl.float32) <= 0, 0.0, g)
    elif REPLAY:
        g = tl.where((values - center) * scale + rest <= 0, 0.0, g)
    return g


@triton.jit
def _span_sums(
    dy, x, y, dresidual, mask, statistics, weight, bias, eps, span,
    REPLAY: tl.constexpr, WORK: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    """A span's Σg, Σg·x̂ and Σg², in WORK. Stores g on the way, if the residual needs it."""
    coefficients = coefficients_of(statistics, weight, bias, eps, span, WORK)
    rounded_mean = _mean_in(WORK, statistics, span)
    gs = tl.full((TILE.lines, TILE.columns), 0, WORK)
    products, squares = tl.zeros_like(gs), tl.zeros_like(gs)
    done = tl.zeros((), tl.int32)
    while done < span.length:
        xs = fetch(x, span, done, False, TILE)
        dys = fetch(dy, span, done, dresidual is not None, TILE)
        if y is not None:
            ys = fetch(y, span, done, True, TILE)
        for t in tl.static_range(len(xs)):
            offsets, exists, real = locate(span, done + t * TILE.lines, mask, TILE)
            values, g = widen(xs[t], WORK), widen(dys[t], WORK)
            g = _gated(g, values, None if y is None else ys[t], coefficients, REPLAY)
            distance = values - rounded_mean
            if mask is not None:
                g, distance = tl.where(real, g, 0.0), tl.where(real, distance, 0.0)
            if dresidual is not None:
                store(dresidual + offsets, g, exists)
            gs += g
            products += g * distance
            squares += g * g
        done += TILE.step
    mean = read(statistics, span.c, span.channels, 0.0)
    dropped = (mean - rounded_mean.to(tl.float64)).to(WORK)
    inv_std = read(statistics + span.channels, span.c, span.channels, 1.0).to(WORK)
    sum_g = total(gs, TILE.rows)
    sum_g_x_hat = (total(products, TILE.rows) - dropped * sum_g) * inv_std
    return sum_g, sum_g_x_hat, total(squares, TILE.rows)


@triton.jit
def _merged(partials, spans, c, channels, SPANS: tl.constexpr):
    sum_g = tl.zeros(c.shape, tl.float64)
    sum_g_x_hat, squares = tl.zeros_like(sum_g), tl.zeros_like(sum_g)
    first = tl.zeros((), tl.int32)
    while first < spans:
        sum_g += total(read_partials(partials, SUM_G, first, spans, c, channels, SPANS))
        sum_g_x_hat += total(read_partials(partials, SUM_G_X_HAT, first, spans, c, channels, SPANS))
        squares += total(read_partials(partials, SQUARES, first, spans, c, channels, SPANS))
        first += SPANS
    return sum_g, sum_g_x_hat, squares


@triton.jit
def _write_dx(
    dy, x, y, dx, mask, statistics, weight, bias, eps, span, slope, drift,
    TRAINING: tl.constexpr, REPLAY: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    """The arithmetic is in the format of the slope."""
    coefficients = coefficients_of(statistics, weight, bias, eps, span, slope.dtype)
    _, scale, _ = coefficients
    rounded_mean = _mean_in(slope.dtype, statistics, span)
    done = last_step(span, TILE)
    while done >= 0:
        xs, dys = fetch(x, span, done, True, TILE), fetch(dy, span, done, True, TILE)
        if y is not None:
            ys = fetch(y, span, done, True, TILE)
        for t in tl.static_range(len(xs)):
            offsets, exists, real = locate(span, done + t * TILE.lines, mask, TILE)
            values, g = widen(xs[t], slope.dtype), widen(dys[t], slope.dtype)
            out = _gated(g, values, None if y is None else ys[t], coefficients, REPLAY) * scale
            if TRAINING:
                out += (values - rounded_mean) * slope + drift
            if mask is not None:
                out = tl.where(real, out, 0.0)
            store(dx + offsets, out, exists)
        done -= TILE.step
