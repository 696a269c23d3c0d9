"""How the GPU backend divides a batch among programs. Needs no Triton.

A *group* is the channels that are worked on together, and a *line* is a piece of it that is
contiguous in memory. In rows, a group is some neighbouring channels, and a line is their part of
one row. In planes, a group is one channel, and a line is one *vector* of it: the values that a
thread loads with a single instruction. A *span* is a stretch of a group's lines, for one program.
"""

from dataclasses import dataclass, replace
from math import gcd, inf
from typing import NamedTuple

VECTOR_BYTES = 16
COUNTER_SPACING = 32  # int32 values: a cache line for each group's counter
MOST_STEPS = 1024  # of a span: float32 sums must stay short
_WARP = 32  # threads
_KB = 2**10
_FEW_SPANS = 64  # up to here a finisher merges 8 channels, and past it 2, to keep its loop short


class Work(NamedTuple):
    """One direction of a call on a dense (outer, channels, inner) tensor."""

    outer: int
    channels: int
    inner: int
    item_bytes: int
    backward: bool


class Tuning(NamedTuple):
    warps: int  # in a program
    unroll: int  # vectors that a thread requests from each tensor before it uses the first
    line_bytes: int  # in rows: how much of a row one program takes
    span_bytes: int  # the least that repays a program's reduction
    most_spans: int  # in a group: more would keep the writers waiting for the merge
    alone_bytes: int  # a group up to this size is one program's, if there are enough groups
    lead: float  # programs for each processor by which the summers run ahead of the writers
    registers: int  # for each thread


# Measured on an H100: for each layout, the forward pass's and the backward pass's.
TUNINGS = {
    "rows": (
        Tuning(8, 4, 128, 128 * _KB, 528, 0, inf, 64),
        Tuning(4, 4, 128, 32 * _KB, 264, 0, inf, 128),
    ),
    "planes": (
        Tuning(8, 4, 0, 32 * _KB, 2048, 128 * _KB, 8, 64),
        Tuning(8, 4, 0, 32 * _KB, 2048, 128 * _KB, 4, 128),
    ),
}
# To the interpreter all tiles cost about the same, so it gets few and large ones.
_INTERPRETER_WARPS = 64


@dataclass(frozen=True)
class Tile:
    """What a kernel is compiled for. A tile is (lines, columns): one load by every thread."""

    rows: bool
    lines: int
    columns: int
    channels: int  # in a group
    width: int  # values in a vector
    unroll: int  # tiles in a step of a loop
    step: int  # lines in a step
    merge_spans: int  # a finisher's tile is (merge_spans, merge_channels)
    merge_channels: int


class Sizes(NamedTuple):
    """The kernels' integer arguments, but for those that `relay.Crew` holds."""

    channels: int
    lines: int  # in a group
    run: int  # the vectors in one row, or in one plane
    span_lines: int
    spans: int  # in a group


# One kernel serves all values of these.
UNSPECIALIZED = [*Sizes._fields, "summers", "finishers", "writers", "lag"]


class Plan(NamedTuple):
    groups: int
    finishers: int  # in a group
    lag: int  # the groups by which the writers follow the summers
    sizes: Sizes
    tile: Tile
    small_tile: Tile  # for float64 arithmetic
    tuning: Tuning


def make_plan(work: Work, processors: int, interpreted: bool = False) -> Plan:
    rows = work.inner == 1
    tuning = TUNINGS["rows" if rows else "planes"][work.backward]
    if interpreted:
        tuning = tuning._replace(warps=_INTERPRETER_WARPS, unroll=1, span_bytes=0)
    contiguous, threads = work.channels if rows else work.inner, _WARP * tuning.warps
    width = gcd(contiguous, VECTOR_BYTES // work.item_bytes)
    if rows:
        group = min(_power_of_2(work.channels), tuning.line_bytes // work.item_bytes)
        lines, columns = work.outer, group
    else:
        group, lines, columns = 1, work.outer * work.inner // width, width
    groups, tile_lines = _ceil_div(work.channels, group), max(threads * width // columns, 1)

    step = tile_lines * tuning.unroll
    steps, step_bytes = _ceil_div(lines, step), step * columns * work.item_bytes
    per_span = max(tuning.span_bytes // step_bytes, _ceil_div(steps, tuning.most_spans))
    per_span = min(per_span, _ceil_div(steps * groups, 2 * processors))  # fill the chip first
    if groups >= processors and steps * step_bytes <= tuning.alone_bytes:
        per_span = steps
    spans = _ceil_div(steps, min(per_span, MOST_STEPS))
    sizes = Sizes(work.channels, lines, contiguous // width, _ceil_div(steps, spans) * step, spans)

    merge_channels = group if spans == 1 else min(group, 8 if spans <= _FEW_SPANS else 2)
    merge_spans = 1 if spans == 1 else threads * (4 if rows else 1) // merge_channels
    finishers = group // merge_channels
    lag = int(min(groups, _ceil_div(min(tuning.lead, 2**30) * processors, 2 * spans + finishers)))

    tile = Tile(
        rows, tile_lines, columns, group, width, tuning.unroll, step, merge_spans, merge_channels
    )
    # In float64 a thread takes single values, so that the rare path costs the other no registers.
    small_lines = tile_lines if interpreted else _ceil_div(tile_lines, width)
    small_unroll = 1 if interpreted else 2
    small = replace(tile, lines=small_lines, unroll=small_unroll, step=small_lines * small_unroll)
    return Plan(groups, finishers, lag, sizes, tile, small, tuning)


def _ceil_div(a: float, b: int) -> int:
    return int(-(-a // b))


def _power_of_2(value: int) -> int:
    return 1 << (value - 1).bit_length()
