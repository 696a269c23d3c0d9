"""Set 8: a fast CPU kernel."""

from math import prod

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from bn_lab.grading.feedback.slips import Slip
from bn_lab.grading.running.attempts import Arguments
from bn_lab.grading.specs.inputs import numbers
from bn_lab.grading.specs.spec import exercise

_TRANSFERS = ("read x", "write y", "read x", "read dy", "write dx")
_GIGABYTE = 1e9


def _traffic(rng: Generator, number: int) -> Arguments:
    """Few enough bytes for 32-bit integers, which are NumPy's default in the browser."""
    rank = (2, 4, 3, 4, 5, 4)[number % 6]
    sizes = rng.permutation(np.arange(3, 10))[:rank] * (100, 10, 4, 2)[rank - 2]
    return {
        "shape": tuple(sizes.tolist()),
        "item_bytes": (4, 2, 8, 4)[number % 4],
        "gigabytes_per_second": (10.0, 25.6, 50.0, 200.0, 900.0)[number % 5],
    }


@exercise(
    _traffic,
    "seconds",
    only_when={
        "It is right only where an element has 4 bytes. Use item_bytes.": lambda given: (
            given["item_bytes"] != 4
        ),
    },
    on_error={
        r"values to unpack|tuple index out of": (
            "The shape has from 2 to 5 sizes. The number of elements is the product of them all."
        ),
        r"'tuple'|can't multiply sequence": (
            "shape is a tuple of sizes, and no array or number. The number of elements is the "
            "product of its items."
        ),
    },
)
def floor_seconds(
    shape: tuple[int, ...], item_bytes: int, gigabytes_per_second: float, slip: Slip
) -> float:
    transfers = slip.pick(len(_TRANSFERS), {
        "The tensor is counted once. List every full-size tensor that each pass must read or "
        "write.": 1,
        "You count 2 transfers, which the forward pass needs alone: it reads x and writes y. The "
        "backward pass has its own.": 2,
        "You count 3 transfers, which the backward pass needs alone. The forward pass reads and "
        "writes too.": 3,
        "You count 4 transfers. The backward pass reads x again as well as dy, since nothing "
        "stays in the cache.": 4,
        **{
            f"You count {count} transfers, which is too many. At the least, each pass reads each "
            "of its inputs once and writes its result once, and saves nothing full-size.": count
            for count in (6, 7, 8, 9, 10)
        },
    })  # fmt: skip
    elements = slip.pick(prod(shape), {
        "The sizes are added. The number of elements is their product.": sum(shape),
        "The sizes are added to the count. They must multiply it.": 1 + sum(shape),
        "The length of the shape is the number of axes. The number of elements is the product of "
        "the sizes.": len(shape),
        "Only the first size is used. Multiply all of them.": shape[0],
        "Only the last size is used. Multiply all of them.": shape[-1],
        "Only the first two sizes are multiplied, and there can be more.": prod(shape[:2]),
        "Only the first three sizes are multiplied, and there can be more.": prod(shape[:3]),
        "Only the first four sizes are multiplied, and there can be more.": prod(shape[:4]),
        "The first size is left out. The whole batch passes through memory.": prod(shape[1:]),
        "The channels are left out. Every channel passes through memory.": prod(shape) // shape[1],
    })  # fmt: skip
    moved = transfers * elements * slip.pick(float(item_bytes), {
        "item_bytes is left out. The bandwidth counts bytes, not elements.": 1,
        "item_bytes is multiplied by 8, but the bandwidth is in bytes too.": item_bytes * 8,
        "item_bytes is divided by 8, but it is in bytes already.": item_bytes / 8,
        "You divide by item_bytes. Each element takes that many, so multiply.": 1 / item_bytes,
    })  # fmt: skip
    rate = gigabytes_per_second * slip.pick(_GIGABYTE, {
        "The bandwidth is in gigabytes per second, and the tensor's size in bytes. Convert one.": 1,
        "A gigabyte is 10⁹ bytes here, not 2³⁰ or 1024³.": 2**30,
        "A gigabyte is 10⁹ bytes, not 2²⁰ or 1024².": 2**20,
        "The time is 1000 times too long. A gigabyte is 10⁹ bytes, and the result is in "
        "seconds.": 1e6,
        "The time is 1000 times too short. A gigabyte is 10⁹ bytes, to be converted once.": 1e12,
        "The time is 10 times too short. 10⁹ is written 1e9, and 10e9 is ten times that.": 1e10,
        "In Python 10 ^ 9 is 3, since ^ is no power. Write ** instead.": 3,
        "The time is multiplied by 10⁹, where it should be divided. a / b * c multiplies by c, so "
        "put the whole bandwidth in brackets.": 1 / _GIGABYTE,
    })  # fmt: skip
    return slip.pick(moved / rate, {
        "The bandwidth is divided by the bytes. A time is bytes over bytes per second.":
            rate / moved,
        "You multiply by the bandwidth. Faster memory takes less time, so divide.":
            moved / rate * gigabytes_per_second**2,
        "The bytes are multiplied by the bytes per second. A time is their quotient.": moved * rate,
        "Only the backward pass's bytes are divided. Put the sum of both passes in brackets.":
            (2 + 3 / rate) * moved / transfers,
        "The bandwidth is left out. Divide by it to get a time.":
            moved / rate * gigabytes_per_second,
        "The time comes out as 0. A product must start from 1, and //, int() or round() cut off a "
        "fraction of a second.": 0.0,
        "You return a time for each pass. Return their sum.":
            np.array([2, 3]) / transfers * moved / rate,
    })  # fmt: skip


# Most are not their own inverse, so that an axis and its place in the order cannot be confused.
_ORDERS = [
    (1, 2, 0), (2, 0, 1), (0, 2, 1), (0, 2, 3, 1), (0, 1, 2, 3), (3, 0, 1, 2),
    (1, 3, 0, 2), (2, 3, 1, 0), (0, 3, 1, 2), (0, 2, 3, 4, 1), (4, 2, 0, 1, 3), (3, 0, 4, 2, 1),
]  # fmt: skip


def _layout(rng: Generator, number: int) -> Arguments:
    order = _ORDERS[number % len(_ORDERS)]
    return {"shape": tuple((2 + rng.permutation(len(order) + 1)[1:]).tolist()), "order": order}


@exercise(
    _layout,
    "strides",
    on_error={
        r"values to unpack|axes don't match": (
            "Your code expects a fixed number of axes. Work from the length of the shape."
        ),
        r"list assignment index out of range": (
            "A list must have a place before you can assign to it. Start with one entry for each "
            "axis."
        ),
        r"index out of range|out of bounds": (
            "An index runs past the end. The entries of order are axes, those of shape are sizes, "
            "and the last axis in the order has no faster one after it."
        ),
        r"tuple indices must be integers or slices, not (?:tuple|list)": (
            "A tuple takes one index at a time. Pick the sizes in a loop over the order."
        ),
        r"'tuple' object has no attribute '(?:reverse|sort)'": (
            "A tuple cannot be changed. reversed(order) walks through it backwards."
        ),
        r"'reversed' object|type 'reversed'": "reversed() only serves a loop. Use [::-1].",
    },
)
def strides_of(shape: tuple[int, ...], order: tuple[int, ...], slip: Slip) -> tuple[int, ...]:
    axes = list(range(len(shape)))
    slowest_first = slip.pick(list(order), {
        "The order is ignored. Those are the strides of a plain contiguous tensor.": axes,
        "The order is read fastest first. It is the last axis in it that has stride 1.":
            list(order[::-1]),
        "The order is ignored, and axis 0 is taken as the fastest. The fastest is the last one in "
        "the order.": axes[::-1],
        "order[k] is read as the place of axis k. It is the axis that lies in place k.":
            [order.index(axis) for axis in axes],
        "The order is always taken as channels-last. Use the one that is given.": [0, *axes[2:], 1],
    })  # fmt: skip
    sizes = slip.pick([shape[axis] for axis in slowest_first], {
        "The sizes are looked up by the place in the order. Look them up by the axis that stands "
        "in that place.": list(shape),
        "The sizes are looked up by a counter that starts at the fastest axis. Look them up by "
        "the axis itself.": list(shape[::-1]),
        "The order is applied twice to look up a size. Its entries are axes already.":
            [shape[order[axis]] for axis in slowest_first],
        "Entries of the order stand where the sizes belong. The sizes are in shape.":
            [order[axis] for axis in slowest_first],
        "The axes' numbers are multiplied. A stride is a product of their sizes.": slowest_first,
    })  # fmt: skip
    in_memory = [_stride_at(place, sizes, slip) for place in axes]
    strides = slip.pick([in_memory[slowest_first.index(axis)] for axis in axes], {
        "The strides are listed in memory order, slowest first. Return that of axis 0, then that "
        "of axis 1, and so on.": in_memory,
        "The strides are listed fastest first. Return that of axis 0, then that of axis 1, and so "
        "on.": in_memory[::-1],
        "The strides are permuted by the order a second time, where it must be undone. The one in "
        "place k belongs to axis order[k].": [in_memory[axis] for axis in slowest_first],
        "The strides are found fastest first, and then matched with the order, which lists the "
        "slowest first.": [in_memory[::-1][slowest_first.index(axis)] for axis in axes],
        "Those are a plain contiguous tensor's strides, rearranged as a transpose does. Rearrange "
        "the sizes first, and find the strides from them.":
            [prod(shape[axis + 1 :]) for axis in order],
        "The slowest axis does not get its stride. A range that counts down to 0 must stop at "
        "−1.": [1 if axis == order[0] else in_memory[order.index(axis)] for axis in axes],
        "The slowest axis keeps a stride of 0. A range that counts down to 0 must stop at −1.":
            [0 if axis == order[0] else in_memory[order.index(axis)] for axis in axes],
        "Only the fastest axis gets its stride. Is the return inside the loop?":
            [int(axis == order[-1]) for axis in axes],
    })  # fmt: skip
    unit = slip.pick(1, {
        "Those strides are in bytes, 8 to an element. Return them in elements.": 8,
        "Those strides are in bytes, 4 to an element. Return them in elements.": 4,
        "Every stride is 0. A product must start from 1, the stride of the fastest axis.": 0,
    })  # fmt: skip
    return tuple(stride * unit for stride in strides)


def _stride_at(place: int, sizes: list[int], slip: Slip) -> int:
    faster = sizes[place + 1 :]
    return slip.pick(prod(faster), {
        "An axis's own size is part of its stride. Only the faster axes count, so store the stride "
        "before you multiply.": prod(sizes[place:]),
        "A stride is only the next faster axis's size. It must cover all the faster axes.":
            prod(faster[:1]),
        "The sizes are added to the stride. They must multiply it.": 1 + sum(faster),
        "A stride is the sum of the faster axes' sizes. It must be their product.": sum(faster),
        "The next faster stride is multiplied by the axis's own size. It needs the size of that "
        "faster axis.": prod(sizes[place:-1]),
        "The axis's own size is multiplied once for each faster axis. Use their sizes.":
            sizes[place] ** len(faster),
        "The fastest axis is left out of the product. It counts for every other axis.":
            prod(faster[:-1]),
        "The sizes stand where the strides belong. A stride is the product of all the faster "
        "axes' sizes.": sizes[place],
        "Every stride is 1. It must grow from each axis to the next slower one, inside the "
        "loop.": 1,
    })  # fmt: skip


_PLANES = [
    (2, 3, 5), (3, 2, 5), (3, 4, 7), (2, 5, 9), (5, 3, 2), (4, 2, 25),
    (7, 3, 11), (3, 4, 50), (2, 3, 64), (6, 5, 13), (3, 2, 131), (5, 4, 33),
]  # fmt: skip
_MILLION = 1e6


def _planes(rng: Generator, number: int) -> Arguments:
    """Quarters, whose sums are exact in any order, so a slip's rounding can be reproduced."""
    x = np.round(4 * numbers(rng, _PLANES[number % len(_PLANES)], 1)) / 4
    if number % 4 == 3:
        x[:, 1:] += _MILLION  # no one shift suits all these channels
    elif number % 2 == 1:
        x += _MILLION
    return {"x": x.astype(np.float32)}


_FLOAT32_SQUARES = (
    "The values are squared as they are, in float32. Near a million that rounds the variance away, "
    "so sum distances from one of the channel's values, in float64."
)
_NUMBA_ERRORS = {
    r"name '(float64|float32|zeros|empty)' is not defined": "{0} belongs to NumPy. Write np.{0}.",
    r"name '(\w+)' is not defined": (
        "{0} is not defined. The sizes come from x.shape, and a sum must be set before its loop."
    ),
    r"Untyped global name '(\w+)'": (
        "Numba cannot compile a call of {0}. A helper needs @numba.njit too, and many of Python's "
        "own functions are not available."
    ),
    r"(?s)(?:array_|function |array\.)(?:mean|var|std)\b|keyword argument '(?:axis|keepdims)'|"
    r"array\.sum": (
        "Numba's mean, var and sum do not take the axes that NumPy's do. Write the loops yourself."
    ),
    r"Cannot unify|Can't unify return type": (
        "In compiled code a name keeps one type. Here one is a number in one place and an array, "
        "or another kind of array, in another. Is an index missing?"
    ),
    r"function setitem": (
        "That assignment does not fit. Make each result an array with an entry for each channel, "
        "and put one number into each entry."
    ),
    r"function getitem|Unsupported array index": (
        "That index does not fit. x takes three whole numbers, the results take one, and a single "
        "number takes none."
    ),
    r"function (?:zeros|empty|ones|full)\b": (
        "Numba cannot make that array. Give the size as one whole number or a tuple, and the "
        "dtype as np.float64."
    ),
    r"function i?(?:add|sub)>.*\s+>{3} .*array\(": (
        "An array is added where one number belongs. One value of x needs all three indices."
    ),
    r"function i?xor": "In Python ^ is no power. Write ** instead.",
    r"Unknown attribute '(\w+)' of type (?:float|int)": (
        "A single number has no {0} in compiled code. np.float64(value) converts one."
    ),
    r"failed to unpack|incompatible tuple": "x has three axes, so its shape unpacks into N, C, L.",
    r"Invalid use of (?:Uni)?Tuple": "shape is a tuple, so it takes no round brackets.",
    r"Invalid use of getiter": "A loop needs range(n) to count up to a number.",
    r"class 'range'": "range needs whole numbers, such as the sizes in x.shape.",
    r"imprecise type|Cannot infer the type|list\(undefined\)": (
        "Numba cannot tell what an empty list will hold. Make the results with np.zeros."
    ),
    r"^ZeroDivisionError": (
        "You divide by zero. A running count must be raised before you divide by it, and an index "
        "starts at 0."
    ),
    r"^(?:TypingError|Unsupported\w*Error)": (
        "Numba cannot compile this. Keep to loops, numbers and NumPy arrays. To get Python's "
        "clearer error, try it once without @numba.njit."
    ),
}


@exercise(
    _planes,
    "mean, var",
    only_when={
        "It is wrong only near a million, where rounding swallows a small variance. Sum distances "
        "from a value of the same channel, and do so in float64.": lambda given: (
            given["x"].max() > _MILLION / 2
        ),
        "It is right only where all values lie near a million. No fixed shift suits every input, "
        "so take one from the channel itself.": lambda given: given["x"].min() < _MILLION / 2,
    },
    on_error=_NUMBA_ERRORS,
)
def numba_moments(x: NDArray, slip: Slip) -> tuple[NDArray, NDArray]:
    samples, channels, length = x.shape
    planes = x.swapaxes(0, 1).astype(np.float64)
    values = _values_summed(planes, slip)
    shift = slip.pick(planes[:, 0, 0], {
        "The values are squared as they are. Near a million, the mean square and the squared mean "
        "then cancel, so sum distances from one of the channel's values.": np.zeros(channels),
        _FLOAT32_SQUARES: np.zeros(channels),
        "All channels are shifted by channel 0's first value, but they can lie far apart. Each "
        "needs its own.": np.full(channels, planes[0, 0, 0]),
    })  # fmt: skip
    distances = values - shift[:, None]
    squares = distances**2
    if slip(_FLOAT32_SQUARES):
        squares = np.square(distances.astype(np.float32)).astype(np.float64)
    squares = slip.pick(squares, {
        "The distances are not squared. A square is ** 2 or a product of two.": distances,
        "The distances are doubled, not squared. A square is ** 2.": 2 * distances,
        "The sum is of distances from the shift, but the squares are of the values themselves. "
        "Shift both.": values**2,
    })  # fmt: skip
    total, total_square = distances.sum(1), squares.sum(1)
    if slip("The sums run on from one channel into the next. Set them to 0 for each channel."):
        total, total_square = total.cumsum(), total_square.cumsum()
    count = slip.pick(samples * length, {
        "The count is N, but a channel holds N times L values.": samples,
        "The count is L, but a channel holds N times L values.": length,
        "The count takes in all the channels. One of them holds N times L values.": x.size,
        "The count is N + L, but a channel holds N times L values.": samples + length,
        "The count is C times L, but a channel holds N times L values.": channels * length,
        "The count is N times C, but a channel holds N times L values.": samples * channels,
        "The count is one too small. Both results divide by N times L.": samples * length - 1,
        "The count is one too large. Start it at 0.": samples * length + 1,
        "The sums are divided by N and then multiplied by L. Put N * L in brackets.":
            samples / length,
        "The sums are not divided by the number of values.": 1,
    })  # fmt: skip
    gap, mean_square = total / count, total_square / count
    mean = slip.pick(shift + gap, {
        "That is the mean of the distances. Add the shift back to get the mean of x.": gap,
        "The shift is subtracted from the mean again. It must be added back.": gap - shift,
        "The mean distance is subtracted from the shift. It must be added.": shift - gap,
        "The shift is added before dividing by the count. Add it afterwards.": gap + shift / count,
        "The mean is the channel's first value. Add the mean distance from it.": shift,
        "The mean and its count run on from one channel into the next. Start them anew for each "
        "channel.": values.mean(1).cumsum() / np.arange(1, channels + 1),
        "The mean is only a sum. Divide it by the number of values.": values.sum(1),
        "The mean's sum is divided by N, but it has N times L terms.": values.sum(1) / samples,
        "The mean's sum is divided by L, but it has N times L terms.": values.sum(1) / length,
        "The mean's sum is divided by x.size, but it has N times L terms.": values.sum(1) / x.size,
    })  # fmt: skip
    var = mean_square - gap * gap
    running_mean = values.cumsum(1) / np.arange(1, values.shape[1] + 1)
    var = slip.pick(var, {
        "The variance divides by n − 1. The biased one divides by n.": var * count / (count - 1),
        "The squares are divided by n − 1. The biased variance divides by n.":
            total_square / (count - 1) - gap * gap,
        "The distances are taken from the sum so far, which is no mean yet. Take them from a "
        "fixed value of the channel.": np.sum((values - values.cumsum(1)) ** 2, 1) / count,
        "That is the standard deviation. Return the variance, with no root.": np.sqrt(var),
        "The variance is only a sum of squared distances. Divide it by the count.": var * count,
        "The variance's sum is divided by N, but it has N times L terms.": var * length,
        "The variance's sum is divided by L, but it has N times L terms.": var * samples,
        "The variance is only the mean square. Subtract the square of the mean of what you "
        "summed.": mean_square,
        "The mean is subtracted from the mean square without being squared.": mean_square - gap,
        "The squared mean is added to the mean square. Subtract it.": mean_square + gap * gap,
        "The variance's two terms are the wrong way round, so it is negative.": -var,
        "The squares are of distances from the shift, so subtract the squared mean of those "
        "distances, not that of x.": mean_square - (shift + gap) ** 2,
        "The squared sum is divided by the count only once. The squared mean has it "
        "twice.": mean_square - gap * total,
        "The squared sum is subtracted, where the squared mean belongs.": mean_square - total**2,
        "The squared mean is subtracted before dividing by the count. Divide the sum of squares "
        "first.": mean_square - gap * gap / count,
        "Only the last square counts. Add each one to their sum with +=.":
            squares[:, -1] / count - gap * gap,
        "The shift is added to the variance, which a shift does not change.": var + shift,
        "The variance is taken within each sample and then averaged, which misses how the "
        "samples' means differ.": planes.var(2).mean(1),
        "Welford's update squares the distance from the new mean. It needs that distance times "
        "the one from the old mean.": np.sum((values - running_mean) ** 2, 1) / count,
        "Welford's update squares the distance from the old mean. It needs that distance times "
        "the one from the new mean.":
            (values[:, 0] ** 2 + np.sum((values[:, 1:] - running_mean[:, :-1]) ** 2, 1)) / count,
    })  # fmt: skip
    # Without a shift, this textbook form rounds differently from the like slip above.
    if not shift.any() and slip("That is the textbook's unbiased variance. Divide by n instead."):
        var = (total_square - total**2 / count) / (count - 1)
    return mean, var


def _values_summed(planes: NDArray, slip: Slip) -> NDArray:
    """What the loops add up, as a row for each channel. ``planes`` is (C, N, L)."""
    return slip.pick(planes, {
        "Only the first sample is summed. Loop over all N, and finish after that loop.":
            planes[:, :1],
        "Only the last sample is summed. Set the sums to 0 once for each channel, outside the loop "
        "over the samples.": planes[:, -1:],
        "The first sample is skipped. Indices start at 0.": planes[:, 1:],
        "The last sample is skipped. range(N) already stops at N − 1.": planes[:, :-1],
        "Each sample's first position is skipped. Indices start at 0.": planes[:, :, 1:],
        "Each sample's last position is skipped. range(L) already stops at L − 1.":
            planes[:, :, :-1],
        "Only each sample's last position is summed. Is the addition outside the innermost "
        "loop?": planes[:, :, -1:],
        "Only a channel's last value counts. Add each one to the sums with +=, inside both "
        "loops.": planes[:, -1:, -1:],
    }).reshape(len(planes), -1)  # fmt: skip
