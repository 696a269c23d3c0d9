"""How the GPU backend divides a batch among programs. Needs no Triton.

A *group* is the channels that are worked on together, and a *line* is a piece of it that is
contiguous in memory:

- In **rows**, a group is some neighbouring channels, and a line is their part of one row. Planes
  too short to fill a warp's load are read this way too: a row is then one sample, and each channel
  has `inner` columns of it.
- In **planes**, a group is one channel, and a line is one *vector* of it: the values that a thread
  loads with a single instruction.

A *team* of programs takes a group. Its lines are cut into *chunks*, which are dealt to the members
like cards. There may be fewer teams than groups, so that what all of them have just read fits in
the cache. They then take the groups in several *rounds*.
"""

from dataclasses import dataclass, replace
from math import gcd
from typing import NamedTuple

# The forward pass adds up d and d², where d is a value's distance from a guess at the mean.
FORWARD_SUMS = 2
# The backward pass adds up g and g·(x − mean), and g² to judge their precision by.
BACKWARD_SUMS = 3

VECTOR_BYTES = 16
COUNTER_SPACING = 8  # int32 values: a 32-byte sector for each team's counter
CACHE_BYTES = 32 * 2**20  # what an H100's 50 MB keep, for data that is read again and again
SHORT_PLANE_BYTES = 256  # half of what a warp loads at once
MOST_STEPS = 256  # that a thread adds up in float32, each with a rounding of its own
_WARP = 32  # threads
_REGISTERS, _MOST_PER_THREAD = 2**16, 255  # on one processor
_MOST_COLUMNS = 512
_PART_UNROLL = 8
_HUGE = 2**30  # values; below it, offsets fit 32 bits with room to overshoot
_BYTES_PER_NANOSECOND = 2800  # between an H100 and its memory
_INTERPRETER_TILE = 2**14  # values


class Work(NamedTuple):
    """One launch on a dense (outer, channels, inner) tensor."""

    outer: int
    channels: int
    inner: int
    item_bytes: int
    sums: int  # `FORWARD_SUMS`, `BACKWARD_SUMS`, or 0 if it only writes
    masked: bool = False

    @property
    def bytes(self) -> int:
        return self.outer * self.channels * self.inner * self.item_bytes

    @property
    def rereads(self) -> int:
        """The tensors that both passes read: x, and going backward dy too."""
        return 2 if self.sums == BACKWARD_SUMS else 1


class Tuning(NamedTuple):
    warps: int  # in a program
    residents: int  # programs on one processor
    unroll: int  # vectors that a thread requests from each tensor before it uses the first
    line_bytes: int  # the least in a line of rows; 0 in planes
    round_mb: float  # what the teams may read before they write; 0 for all in one round
    phases: int = 1  # teams start at this many different times,
    stagger: float = 0  # spread over this share of a round


# Measured on an H100: for each kind of work, the forward pass's and the backward pass's.
TUNINGS = {
    "small rows": (Tuning(8, 1, 8, 128, 0, 1, 0), Tuning(8, 1, 4, 128, 0, 1, 0)),
    "large rows": (Tuning(16, 1, 8, 256, 0, 1, 0), Tuning(8, 2, 4, 256, 0, 1, 0)),
    "short planes": (Tuning(4, 4, 4, 128, 26, 1, 0), Tuning(8, 1, 8, 128, 0, 1, 0)),
    "narrow planes": (Tuning(8, 4, 4, 0, 0, 1, 0), Tuning(8, 2, 4, 0, 0, 1, 0)),
    "planes": (Tuning(8, 4, 2, 0, 26, 8, 0.5), Tuning(8, 2, 4, 0, 26, 2, 1)),
}


@dataclass(frozen=True)
class Tile:
    """What a kernel is compiled for. A tile is (lines, columns): one load by every thread."""

    rows: bool
    lines: int
    columns: int
    channels: int  # in a group
    width: int  # values in a vector
    chunk: int  # lines
    unroll: int  # tiles in a step of a loop
    step: int  # lines in a step
    parts: int  # members whose sums make one tile, when they are collected
    part_unroll: int  # such tiles in a step
    alone: bool  # one program has a whole channel, and keeps its sums in registers
    streams: bool  # outputs are too large to stay in the cache, and should not crowd it
    long_sums: bool  # too long for float32
    huge: bool  # offsets need 64 bits


@dataclass(frozen=True)
class Stages:
    """What one launch does. Between each two, the team must have met."""

    sums: bool  # for the first time
    repairs: bool  # sums again in float64, where the first sums were too coarse
    writes: bool


ALL_STAGES = Stages(sums=True, repairs=True, writes=True)
STAGES_APART = Stages(True, False, False), Stages(False, True, False), Stages(False, False, True)


class Sizes(NamedTuple):
    """The kernels' integer arguments."""

    delay: int  # nanoseconds between the starts of two phases
    phases: int
    lines: int  # in a group
    channels: int
    inner: int  # in rows, the columns of one channel; 1 in planes
    run: int  # the vectors in one row, or in one plane


# One kernel serves all their values. But it is simpler where inner is 1, so Triton may notice that.
UNSPECIALIZED = [name for name in Sizes._fields if name != "inner"]


class Plan(NamedTuple):
    teams: int
    members: int
    sizes: Sizes
    tile: Tile
    small_tile: Tile  # for float64 arithmetic, whose values take twice the registers
    warps: int
    registers: int  # for each thread, so that all programs fit on the chip at once
    partials: int  # the room for the teams' sums, in float64 values: see `team.add_up`


def kind_of(work: Work) -> str:
    plane_bytes = work.inner * work.item_bytes
    if work.inner == 1:
        return "small rows" if work.bytes <= CACHE_BYTES else "large rows"
    # A mask has a value for each position, which a row of several planes would have to repeat.
    if plane_bytes <= SHORT_PLANE_BYTES and not work.masked and _columns(work) <= _MOST_COLUMNS:
        return "short planes"
    return "narrow planes" if plane_bytes % VECTOR_BYTES else "planes"


def make_plan(
    work: Work, processors: int, tuning: Tuning | None = None, interpreted: bool = False
) -> Plan:
    tuning = tuning or TUNINGS[kind_of(work)][work.sums == BACKWARD_SUMS]
    threads, rows = _WARP * tuning.warps, tuning.line_bytes > 0
    if rows:
        width, group = _row_width(work), _row_group(work, tuning.line_bytes)
        columns, lines, inner = _power_of_2(group * work.inner), work.outer, work.inner
        run = work.channels * inner // width
    else:
        width = columns = gcd(work.inner, VECTOR_BYTES // work.item_bytes)
        group, inner, run = 1, 1, work.inner // width
        lines = work.outer * run

    # A tile is one vector for each thread. To the interpreter all tiles cost about the same.
    chunk = max((_INTERPRETER_TILE if interpreted else threads * width) // columns, 1)
    unroll = 1 if interpreted else tuning.unroll
    groups, steps = _ceil_div(work.channels, group), _ceil_div(lines, chunk * unroll)
    group_bytes = work.outer * min(group, work.channels) * work.inner * work.item_bytes
    at_once = int(tuning.round_mb * 2**20 / (group_bytes * work.rereads)) if work.sums else 0
    teams, members = _teams(groups, at_once or groups, processors * tuning.residents, steps)

    alone = members == 1 and not rows
    partials = 0 if alone else groups * 2 * members * work.sums * group
    tile = Tile(
        rows, chunk, columns, group, width, chunk, unroll, chunk * unroll,
        parts=max(threads // group, 1) if rows else _WARP,
        part_unroll=_PART_UNROLL if rows and not interpreted else 1,
        alone=alone,
        streams=work.bytes > CACHE_BYTES,
        long_sums=steps > MOST_STEPS * members,
        huge=max(work.bytes // work.item_bytes, partials) >= _HUGE,
    )  # fmt: skip
    # In float64 a thread takes two values of a tile. The chunks stay, and so does each one's owner.
    small_lines = max(chunk // (2 if interpreted else max(width // 2, 1)), 1)
    small_unroll = 2 if interpreted else 4
    small = replace(tile, lines=small_lines, unroll=small_unroll, step=small_lines * small_unroll)

    round_time = teams * group_bytes * (work.rereads + 1) / _BYTES_PER_NANOSECOND
    delay = int(round_time * tuning.stagger / tuning.phases) if teams < groups else 0
    sizes = Sizes(delay, tuning.phases, lines, work.channels, inner, run)
    registers = min(_REGISTERS // (threads * tuning.residents), _MOST_PER_THREAD)
    return Plan(teams, members, sizes, tile, small, tuning.warps, registers, partials)


def _teams(groups: int, at_once: int, programs: int, steps: int) -> tuple[int, int]:
    """The number of teams, to take about ``at_once`` groups in a round, and their size."""
    members = max(round(programs / min(at_once, groups)), 1)
    rounds = _ceil_div(groups, programs // members) if at_once < groups else 1
    teams = _ceil_div(groups, rounds)
    members = min(programs // teams, steps)
    # Programs that wait for nobody need not all run at once. The chip starts each as it has room.
    return (teams, members) if members > 1 else (groups, 1)


def _row_width(work: Work) -> int:
    return gcd(work.channels * work.inner, VECTOR_BYTES // work.item_bytes)


def _row_group(work: Work, line_bytes: int) -> int:
    """Enough channels for a line of that size, and for one of whole vectors."""
    wanted = min(work.channels, _ceil_div(line_bytes, work.inner * work.item_bytes))
    width = _row_width(work)
    return max(_power_of_2(wanted), width // gcd(width, work.inner))


def _columns(work: Work) -> int:
    return _row_group(work, 1) * work.inner


def _ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def _power_of_2(value: int) -> int:
    return 1 << (value - 1).bit_length()
