"""Set 9: a GPU kernel."""

from math import ceil
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from bn_lab.grading.feedback.errors import BROADCASTING
from bn_lab.grading.feedback.slips import Slip
from bn_lab.grading.running.attempts import Arguments
from bn_lab.grading.specs.inputs import numbers
from bn_lab.grading.specs.spec import exercise

_WARP, _SECTOR_BYTES = 32, 32
# (first, stride, item_bytes). Reads start all over a sector, and wide strides skip sectors.
_READS = [
    (3, 1, 4), (0, 1, 4), (7, 2, 4), (1, 1, 2), (15, 3, 2), (4, 2, 4), (9, 64, 4), (5, 40, 2),
    (3, 1, 8), (1, 5, 8), (5, 5, 4), (17, 1, 1), (6, 6, 4), (9, 9, 2), (3, 3, 8), (4, 50, 1),
]  # fmt: skip


def _read(rng: Generator, number: int) -> Arguments:
    first, stride, item_bytes = _READS[number]
    first += _SECTOR_BYTES * int(rng.integers(0, 1 + number))  # the same place in a later sector
    return {"first": first, "stride": stride, "item_bytes": item_bytes}


@exercise(
    _read,
    "sectors",
    count=len(_READS),
    on_error={
        r"name 't' is not defined": "t is no argument. It runs over the threads, from 0 to 31.",
        r"'dict' object has no attribute": "Empty braces make a dict. An empty set is set().",
        r"'set' object has no attribute": "A set takes a new item with add, and len counts them.",
        r"'list' object has no attribute 'add'": "A list has append. It is a set that has add.",
        r"unsupported operand.*'range'": "A range takes no arithmetic. np.arange gives an array.",
    },
)
def sectors_touched(first: int, stride: int, item_bytes: int, slip: Slip) -> Any:
    threads = np.array(slip.pick(range(_WARP), {
        "The last thread is left out. range(32) runs from 0 to 31.": range(_WARP - 1),
        "The threads are numbered from 1 to 32. They run from 0 to 31.": range(1, _WARP + 1),
        "Thread 0 is left out. It reads the element first.": range(1, _WARP),
        "There is one thread too many. The last is number 31.": range(_WARP + 1),
        "The count is always 1. Is the return inside the loop, or does a misplaced bracket give "
        "every thread the same sector?": range(1),
    }))  # fmt: skip
    elements = slip.pick(first + threads * stride, {
        "The reads stop 32 elements after first. There are 32 threads, however far apart they "
        "read.": np.arange(first, first + _WARP, stride),
    })  # fmt: skip
    addresses = slip.pick(elements * item_bytes, {
        "Indices count elements, and sectors count bytes. Multiply by item_bytes.": elements,
        "Every element counts as 4 bytes, whatever item_bytes says.": elements * 4,
        "The index is divided by item_bytes. An address is the index times that.":
            elements // item_bytes,
        "first has no effect on your count, but where a read starts in its sector matters too.":
            threads * stride * item_bytes,
        "first is taken as bytes, but it counts elements too. Put the whole index in brackets "
        "before you multiply.": first + threads * stride * item_bytes,
        "The stride is taken as bytes, but it counts elements, as first does.":
            first * item_bytes + threads * stride,
        "The stride is left out. Neighbouring threads are that many elements apart.":
            (first + threads) * item_bytes,
        "The stride is added to the thread's number. It must multiply it.":
            (first + threads + stride) * item_bytes,
        "item_bytes is added to the index. It must multiply it.": elements + item_bytes,
        "The addresses are in bits, but a sector has 32 bytes.": elements * item_bytes * 8,
        "first is multiplied by the stride too. Only the thread's number is.":
            (first + threads) * stride * item_bytes,
    })  # fmt: skip
    sectors = slip.pick(addresses // _SECTOR_BYTES, {
        "Every thread counts as a sector of its own. Round each address down to its sector with "
        "//, and count a shared sector once.": addresses,
        "% gives the place within a sector. The sector's number comes from //.":
            addresses % _SECTOR_BYTES,
        "The sector's number is rounded up. Bytes 0 to 31 are all in sector 0, so round down.":
            np.ceil(addresses / _SECTOR_BYTES),
        "The sector's number is rounded to the nearest. Bytes 0 to 31 are all in sector 0, so "
        "round down.": np.rint(addresses / _SECTOR_BYTES),
        "A sector has 32 bytes, not 64.": addresses // 64,
        "A sector has 32 bytes. It is a cache line that has 128.": addresses // 128,
        "An element is taken to reach into the byte after its end. Its last byte is item_bytes − 1 "
        "after its first.": np.append(addresses, addresses + item_bytes) // _SECTOR_BYTES,
    })  # fmt: skip
    different = sorted(set(sectors.tolist()))
    span = int(addresses[-1] - addresses[0]) + item_bytes
    return slip.pick(len(different), {
        "Every sector from the first to the last is counted, but a wide stride skips some. Count "
        "the different ones.": different[-1] - different[0] + 1,
        "That is the distance from the first sector to the last. Count the different sectors, "
        "with both ends and without those that are skipped.": different[-1] - different[0],
        "That is the last sector's number. Count the different ones.": different[-1],
        "All sectors from the array's start are counted. Only those that a thread reads are "
        "fetched.": different[-1] + 1,
        "That is how many sectors the wanted bytes would fill. A sector is fetched whole even for "
        "one element, so find each thread's sector.": item_bytes,
        "32 strides are divided by the sector's size. That misses where the read starts, and the "
        "sectors that a wide stride skips. Find each thread's sector.": stride * item_bytes,
        "The bytes from the first element to the last are divided by 32. That misses where the "
        "read starts, and the sectors that a wide stride skips.": ceil(span / _SECTOR_BYTES),
        "That is the number of bytes fetched. Return the number of sectors.":
            len(different) * _SECTOR_BYTES,
        "That is one too few, as when the changes of sector are counted. The first sector is "
        "fetched too.": len(different) - 1,
        "Those are the sectors' numbers. Return how many there are.": different,
        "The sectors' numbers are added up. Return how many there are.": sum(different),
    })  # fmt: skip


_LEAVES = [
    (3, 2), (1, 7), (5, 8), (6, 9), (8, 7), (11, 6),
    (13, 6), (16, 6), (17, 6), (24, 6), (32, 6), (70, 6),
]  # fmt: skip


def _leaves(rng: Generator, number: int) -> Arguments:
    """Whole numbers, of which float16 holds only some beyond 2048. So the order of adding shows."""
    return {"x": rng.normal(0, 1500, _LEAVES[number]).round().astype(np.float16)}


def _is_power_of_two(count: int) -> bool:
    return count & (count - 1) == 0


@exercise(
    _leaves,
    "sums",
    tolerance=0,
    only_when={
        "It is wrong only on a single row, which is its own sum.": lambda given: (
            len(given["x"]) == 1
        ),
        "It is wrong only where the rows must be padded. Add rows of float16 zeros once, before "
        "the first level, up to the next power of two.": lambda given: (
            not _is_power_of_two(len(given["x"]))
        ),
        "It is wrong only where the number of rows is a power of two already, and no padding is "
        "needed.": lambda given: _is_power_of_two(len(given["x"])),
    },
    on_error={
        r"must match exactly|same number of dimensions": (
            "The padding must be whole rows: two axes, with as many columns as x, joined on axis 0."
        ),
        BROADCASTING: (
            "Two shapes do not match. The halves are equally long at every level only if the "
            "number of rows is first padded up to a power of two, and the half is found anew at "
            "each level."
        ),
        r"equal division": (
            "The halves are not equally long. Split axis 0, after padding it to a power of two."
        ),
        r"negative dimensions|can't contain negative": (
            "The padded size is smaller than the number of rows. It must be the next power of two "
            "upwards: 2 ** levels, where ^ is no power."
        ),
        r"no attribute 'bit_length'": "Only a Python int has bit_length. len(x) is one.",
        r"`pad_width` must be of integral": "The number of rows to add must be an int.",
        r"only integer scalar arrays|data type": (
            "Arrays that are joined go in one list, and a shape goes in brackets of its own."
        ),
    },
)
def tree_sum(x: NDArray, slip: Slip) -> NDArray:
    count, exact = len(x), x.sum(0, dtype=np.float64)
    missing = 2 ** (count - 1).bit_length() - count
    zeros = np.zeros((missing, x.shape[1]), x.dtype)
    rows = slip.pick(np.vstack([x, zeros]), {
        "The rows past the last power of two are dropped. Pad up to the next one instead.":
            x[: 2 ** (count.bit_length() - 1)],
        "The padding is ones. It must be zeros, which change no sum.": np.vstack([x, zeros + 1]),
        "The padding repeats the first rows. It must be zeros.": np.vstack([x, x[:missing]]),
        "The padding repeats the last row. It must be zeros.": np.vstack([x, zeros + x[-1]]),
        "The columns are padded as well as the rows. np.pad takes a pair of widths for each "
        "axis.": np.pad(x, (0, missing)),
        "The sums are computed in a wider format, and must round to float16 at every level. "
        "np.zeros makes float64 unless you give it a dtype.":
            np.vstack([x, zeros]).astype(np.float64),
        "The padding turns the rows into float64, since np.zeros makes that unless you give it a "
        "dtype. Every level must round to float16.":
            np.vstack([x, zeros.astype(np.float64)]) if missing else x,
        "The rows are not padded to a power of two, so a level with an odd number of them loses "
        "its last.": x,
    })  # fmt: skip
    sums = _halved_to_one_row(rows, slip)
    if slip("The whole padded array is returned. Only its first row holds the sums."):
        return _halved_in_place(rows)
    if sums.dtype != np.float16 and slip("Converting the result at the end rounds only once."):
        sums = sums.astype(np.float16)
    return slip.pick(sums, {
        "The rows are added one after another, as a loop or np.sum does. That rounds differently "
        "from the tree.": x.cumsum(0)[-1],
        "The rows are padded only to an even number at each level. Pad once, to a power of two, "
        "or other rows meet.": _padded_at_each_level(x),
        "The rows are split in two, and each half is summed by itself. This tree adds the second "
        "half to the first, row by row.": _split_in_two(x),
        "The values within each row are summed. Add the rows to each other, which leaves one sum "
        "for each column.": x.sum(1),
        "All values are summed to one number. The result is one row, with a sum for each "
        "column.": x.sum(),
        "The last row is summed once more, to one number. That row is the result.": sums.sum(),
        "That is the mean of the rows. Return their sum.": exact / count,
    })  # fmt: skip


def _halved_to_one_row(rows: NDArray, slip: Slip) -> NDArray:
    rows_left = slip.pick(1, {
        "The last level is missing, so only one of the last two rows is returned. Go on until one "
        "row is left.": 2,
        "Only the first level is added. Repeat it until one row is left, and return after the "
        "loop.": max(len(rows) // 2, 1),
    })  # fmt: skip
    while len(rows) > rows_left:
        half = len(rows) // 2
        first, second = rows[:half], rows[half : 2 * half]
        rows = slip.pick(first + second, {
            "Neighbouring rows are added. This tree adds the second half to the first, which "
            "rounds differently.": rows[: 2 * half : 2] + rows[1::2],
            "The second half is added in reverse. Its first row belongs to the first half's first "
            "row.": first + second[::-1],
            "The first half is added to itself. Add the second half to it.": first + first,
            "You return the first row of x. Keep each level's sums, and return what is left of "
        "them.": first,
        "You return the last of the padded rows. The halves must be added, and the sums collect "
        "in the first row.": second,
        "One row is added to the whole first half. The second half is a slice too.":
            first + second[0],
        })  # fmt: skip
    if rows_left > 1 and slip("Several rows are returned, where the result is one."):
        return rows
    return rows[0]


def _halved_in_place(rows: NDArray) -> NDArray:
    rows, half = rows.copy(), len(rows)
    while half := half // 2:
        rows[:half] += rows[half : 2 * half]
    return rows


def _padded_at_each_level(rows: NDArray) -> NDArray:
    while len(rows) > 1:
        first, second = np.split(np.pad(rows, ((0, len(rows) % 2), (0, 0))), 2)
        rows = first + second
    return rows[0]


def _split_in_two(rows: NDArray) -> NDArray:
    half = len(rows) // 2
    return _split_in_two(rows[:half]) + _split_in_two(rows[half:]) if half else rows[0]


_BLOCK = 64  # as the exercise launches its kernel
# Planes of less than a block, of whole blocks, and of blocks with a tail.
_PLANES = [
    (2, 3, 4), (3, 2, 50), (1, 3, 64), (3, 2, 64),
    (2, 4, 65), (1, 2, 100), (2, 3, 128), (3, 2, 131),
]  # fmt: skip


def _planes(rng: Generator, number: int) -> Arguments:
    """Quarters, whose sums are exact in float32 in any order."""
    return {"x": (np.round(4 * numbers(rng, _PLANES[number], 1)) / 4).astype(np.float32)}


def _has_tail(given: Arguments) -> bool:
    return given["x"].shape[2] % _BLOCK != 0


_TRITON_ERRORS = {
    r"name \W+(\w+)\W+ is not defined": (
        "{0} is not defined. The kernel has only its arguments and what it computes, and its "
        "channel comes from tl.program_id(0)."
    ),
    r"arange's|arange\(\) missing": (
        "tl.arange needs two constant bounds whose distance is a power of two. Take it from 0 "
        "to BLOCK, add the block's start afterwards, and mask what lies beyond L."
    ),
    r"power of 2": "A block's length must be a power of two. Use BLOCK, and mask the rest.",
    r"cannot be provided without": "other says what a masked lane reads, so it needs a mask too.",
    r"Value argument cannot be block type|Mask argument cannot be block type": (
        "One address goes with one value, and a block of addresses with a block of values. Load "
        "from a block of addresses, and reduce the totals with tl.sum before you store."
    ),
    r"Unsupported ptr type": (
        "tl.load and tl.store take an address first: a pointer such as x or sums, plus an offset."
    ),
    r"unsupported tensor index|item assignment|at line \d+: .*\b(?:x|sums)\[": (
        "x and sums are pointers, which take no index. Add an offset to them, and use tl.load and "
        "tl.store."
    ),
    r"(zeros)\(\) missing": "tl.{0} needs a shape and a dtype, such as tl.float32.",
    r"(program_id)\(\) missing": "tl.{0} needs the axis of the grid, which is 0 here.",
    r"(?s)(?:not iterable|has no len).*tl\.(?:zeros|full)": (
        "A shape is a tuple, also with one axis: (BLOCK,)."
    ),
    r"at line \d+: .*[ (]sum\(": "Python's sum does not work on a block. Use tl.sum.",
    r"at line \d+: .*\bx\.(?:shape|size|stride)": (
        "In the kernel x is only a pointer. The sizes are the arguments N, C and L."
    ),
    r"module \W+triton.language\W+ has no attribute \W+(\w+)": (
        "Triton has no tl.{0}. This kernel needs only program_id, zeros, arange, load, sum and "
        "store."
    ),
    r"has no attribute \W+(?:is_\w+|scalar|to_ir)\W+at line \d+: .*tl\.zeros": (
        "tl.zeros needs one of Triton's own dtypes, such as tl.float32."
    ),
    r"axis -?\d+ (?:is )?out of bounds": "A block of totals has one axis, which is axis 0.",
    r"and \W+function": "A function is used without its brackets, as in tl.program_id(0).",
    r"(?s)not iterable.*\w\[\w+\]": "A block takes no index. tl.sum reduces it to one number.",
    r"Cannot make_shape_compatible|Cannot broadcast": (
        "Two blocks have different lengths. The totals, the offsets and the mask all have BLOCK "
        "lanes."
    ),
    r"truth value|converted to Python scalars|Boolean value|size 1 to a Python scalar": (
        "A block stands where one number belongs. A mask, not an if, turns single lanes off."
    ),
    r"pointer<|IncompatibleType": (
        "A pointer is an address, not a value. Add whole numbers to it, and read with tl.load."
    ),
    r"numpy\.|at line \d+: .*\b(?:np|torch)\.": (
        "NumPy and PyTorch do not work in a kernel. Use the functions of tl."
    ),
}


@exercise(
    _planes,
    "sums",
    count=len(_PLANES),
    # A read past the tensor's end finds whatever lies there, which no slip can reproduce.
    only_when={
        "It is wrong only where a plane has several blocks and the last is not full. The mask must "
        "compare the position in the plane, with the block's start, to L.": lambda given: (
            _has_tail(given) and given["x"].shape[2] > _BLOCK
        ),
        "It is wrong only where L is no multiple of BLOCK. Read the last block too, and mask its "
        "lanes from L on, which lie in the next plane.": _has_tail,
        "It is wrong only where a plane is longer than BLOCK. Loop over its blocks, and move the "
        "offsets on by BLOCK each time.": lambda given: given["x"].shape[2] > _BLOCK,
        "It is right only where a plane is exactly one block. Check the loop over the blocks, and "
        "that the mask compares the position with L.": lambda given: given["x"].shape[2] != _BLOCK,
        "It is wrong only where there are several samples. A channel has one plane in each, and "
        "they lie C times L apart.": lambda given: len(given["x"]) > 1,
    },
    on_error=_TRITON_ERRORS,
)
def triton_sums(x: NDArray, slip: Slip) -> NDArray:
    samples, channels, length = x.shape
    loaded = _loaded(x, slip)
    sums = slip.pick(loaded, {
        "Only the first sample is summed. Loop over all N, and store after that loop.":
            loaded[:, :1],
        "Only the last sample is summed. Set the totals to 0 once, before both loops.":
            loaded[:, -1:],
        "The first sample is skipped. Indices start at 0.": loaded[:, 1:],
        "The last sample is skipped. range(N) already stops at N − 1.": loaded[:, :-1],
        "Each block replaces the totals. It must be added to them.": loaded[:, -1:, -1:],
        "Only each plane's last block is summed. Is the addition outside the inner loop?":
            loaded[:, :, -1:],
    }).sum((1, 2, 3))  # fmt: skip
    sums = slip.pick(sums, {
        "Those are means. Store the sums.": sums / (samples * length),
        "Each block's sum is added to every lane of the totals, so it counts BLOCK times. Call "
        "tl.sum only once.": sums * _BLOCK,
        "Every program stores to the first entry of sums. Add the channel to that pointer.":
            np.pad(sums[-1:], (0, channels - 1)),
        "Only channel 0 is summed. The programs are numbered along axis 0 of the grid, which "
        "tl.program_id(0) reads.": np.pad(sums[:1], (0, channels - 1)),
        "Nothing reaches sums. A kernel returns nothing, and hands over its totals with "
        "tl.store.": np.zeros(channels),
    })  # fmt: skip
    return sums.astype(np.float32)


def _loaded(x: NDArray, slip: Slip) -> NDArray:
    """What the kernel's loads give, as (channel, sample, block, lane)."""
    samples, channels, length = x.shape
    starts = slip.pick(range(0, length, _BLOCK), {
        "Only a plane's first block is read, but L can be more than BLOCK. Loop over the blocks, "
        "with starts that are BLOCK apart.": [0],
        "The last block is left out when it is not full. Round the number of blocks up, and mask "
        "it.": range(0, length - _BLOCK + 1, _BLOCK),
        "A block starts at every position, so most values count many times. Step by BLOCK.":
            range(length),
        "A block's number is used as its start. Multiply it by BLOCK.":
            range(ceil(length / _BLOCK)),
        "Every turn of the loop reads the first block. Add the block's start to the offsets.":
            [0] * ceil(length / _BLOCK),
    })  # fmt: skip
    c, n, start, lane = np.ix_(range(channels), range(samples), starts, range(_BLOCK))
    position = start + lane
    plane = slip.pick((n * channels + c) * length, {
        "A channel is read as one run of memory. Each sample has its own plane of it, C times L "
        "after the last.": (c * samples + n) * length,
        "The sample is missing from the address, so sample 0 is read N times.": c * length + 0 * n,
        "The channel is missing from the address, so every program sums channel 0.":
            n * channels * length + 0 * c,
        "The samples are taken to lie L apart. A sample holds C planes, so it is C times L.":
            (n + c) * length,
        "The samples are taken to lie C apart. Put n * C + c in brackets before you multiply by "
        "L.": n * channels + c * length,
        "The channels are taken to lie 1 apart. A plane holds L values.": n * channels * length + c,
        "The plane's number is used as its address. Multiply it by L.": n * channels + c,
        "The sample's number is multiplied by N. A sample holds C planes.":
            (n * samples + c) * length,
    })  # fmt: skip
    address = plane + slip.pick(position, {
        "The block's start is in the mask but not in the address, so the first block is read "
        "again.": lane + 0 * start,
    })  # fmt: skip
    mask = slip.pick(position < length, {
        "The last block runs on into the next plane. Mask the lanes whose position in the plane is "
        "L or more.": True,
        "The mask lets position L through, which is the next plane's first. Compare with < L.":
            position <= length,
        "The mask cuts off a plane's last value. Position L − 1 belongs to it.":
            position < length - 1,
        "The mask compares the lane with L. It must compare the position, which includes the "
        "block's start.": lane < length,
        "The mask compares the whole offset with L, so only the very first plane is read. Compare "
        "the position within the plane.": address < length,
    })  # fmt: skip
    other = slip.pick(0, {"Masked lanes read as 1. They must read as 0, which changes no sum.": 1})
    return np.where(mask & (address < x.size), x.take(address, mode="clip"), other)
