# mypy: ignore-errors
# ruff: noqa: ANN001, ANN201, ANN202 - to Triton, an annotation is an instruction
# ruff: noqa: RUF005 - and it cannot unpack a tuple with *
"""How the members of a team add up their sums.

Each leaves its *partial* sums in a place of its own. The team meets, and then every member adds all
of them, in the same order. So all reach the same bits and the same decisions, on every run.
"""

import triton
import triton.language as tl

from bn_lab.kernels.gpu import plan
from bn_lab.kernels.gpu.tiles import INTERPRETED

_COUNTER_SPACING = tl.constexpr(plan.COUNTER_SPACING)
_SIGN_BIT = tl.constexpr(-(2**31))


@triton.jit
def add_up(
    tiles,  # this member's running sums; () if an earlier launch has left them
    partials,  # (groups, 2 attempts, members, SUMS, a group's channels), with 8 bytes for each
    counters,
    ATTEMPT: tl.constexpr,
    WORK: tl.constexpr,
    SUMS: tl.constexpr,
    share,
    TILE: tl.constexpr,
):
    """Each channel's sums over the whole team, in float64."""
    if TILE.alone:
        totals = [total.to(tl.float64) for total in _by_channel(tiles, share, TILE)]
    else:
        size = share.members * (SUMS * TILE.channels)
        room = (partials + (2 * share.group + ATTEMPT) * size).to(tl.pointer_type(WORK))
        if len(tiles) > 0:
            sums = _by_channel(tiles, share, TILE)
            c = tl.arange(0, TILE.channels) if TILE.rows else 0
            for k in tl.static_range(SUMS):
                tl.store(room + (share.member * SUMS + k) * TILE.channels + c, sums[k])
        meet(counters)
        totals = _collect(room, SUMS, share, TILE)
    return totals


@triton.jit
def meet(counters):
    """Wait until every member has stored its sums.

    Without counters there is nobody to wait for: the team is one program, or an earlier launch
    stored the sums.
    """
    tl.debug_barrier()  # one thread will speak for what all of this program's have stored
    if counters is not None:
        team, member, members = tl.program_id(0), tl.program_id(1), tl.num_programs(1)
        counter = counters + team * _COUNTER_SPACING
        # The arrivals add up to the sign bit. So the last one flips the counter's sign, and leaves
        # its other bits zero for the next meeting.
        arrival = tl.where(member == 0, _SIGN_BIT - (members - 1), 1)
        before = tl.atomic_add(counter, arrival, sem="release")
        now = before + arrival
        while (now < 0) == (before < 0):
            # "acquire" would empty this processor's own cache, which holds the share that it will
            # read again. Instead `_collect` reads past that cache.
            now = tl.atomic_add(counter, 0, sem="relaxed")


@triton.jit
def stagger(counters, delay, phases):
    """Start some teams late, so that the memory has work while the others meet."""
    if counters is not None and delay > 0:
        start = tl.extra.cuda.globaltimer() + tl.program_id(0) % phases * delay
        while tl.extra.cuda.globaltimer() < start:
            pass


@triton.jit
def _by_channel(tiles, share, TILE: tl.constexpr):
    """Add up each channel's values in each of some tiles."""
    if TILE.rows:
        sums = _column_sums(tiles)
        if TILE.columns > TILE.channels:
            sums = _column_sums([_stacked(row, share, TILE) for row in sums])
    else:
        sums = _column_sums([tl.sum(tile, axis=1) for tile in tiles])
    return sums


@triton.jit
def _stacked(row, share, TILE: tl.constexpr):
    """In short planes a channel has `inner` columns. Set them under each other."""
    own = tl.arange(0, TILE.columns)
    position, c = own // TILE.channels, own % TILE.channels
    exists = position < share.inner
    values = tl.gather(row, tl.where(exists, c * share.inner + position, 0), axis=0)
    return tl.where(exists, values, 0.0).reshape(TILE.columns // TILE.channels, TILE.channels)


@triton.jit
def _collect(room, SUMS: tl.constexpr, share, TILE: tl.constexpr):
    member = tl.arange(0, TILE.parts)
    place = room + member * (SUMS * TILE.channels)
    if TILE.rows:
        member, place = member[:, None], place[:, None] + tl.arange(0, TILE.channels)[None, :]
    totals = ()
    for _ in tl.static_range(SUMS):
        totals = totals + (tl.zeros(place.shape, tl.float64),)
    done = tl.zeros_like(share.members)
    while done < share.members:
        added = ()
        for k in tl.static_range(SUMS):
            for t in tl.static_range(tl.constexpr(TILE.part_unroll)):
                first = done + t * TILE.parts
                at = place + (first * SUMS + k) * TILE.channels
                # ".cg" reads from the cache that all processors share.
                part = tl.load(at, member < share.members - first, 0.0, cache_modifier=".cg")
                if t == 0:
                    step = part
                else:
                    step += part
            added = added + (totals[k] + step,)
        totals = added
        done += TILE.parts * TILE.part_unroll
    return _column_sums(totals)


@triton.jit
def _column_sums(tiles):
    """``tl.sum(tile, axis=0)`` of two or three tiles. Done together, it needs fewer barriers."""
    if INTERPRETED:
        # It would add in a chain, which loses the digits that a GPU's tree keeps.
        sums = [tl.sum(tile.to(tl.float64), axis=0).to(tile.dtype) for tile in tiles]
    elif len(tiles) == 2:
        sums = tl.reduce(tiles, 0, _add_pairs)
    else:
        sums = tl.reduce(tiles, 0, _add_triples)
    return sums


@triton.jit
def _add_pairs(a0, a1, b0, b1):
    return a0 + b0, a1 + b1


@triton.jit
def _add_triples(a0, a1, a2, b0, b1, b2):
    return a0 + b0, a1 + b1, a2 + b2
