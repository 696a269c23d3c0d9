"""Set 5: sixteen bits and fewer."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from bn_lab.grading.feedback.errors import BROADCASTING
from bn_lab.grading.feedback.slips import Slip
from bn_lab.grading.running.attempts import Arguments
from bn_lab.grading.specs import steps
from bn_lab.grading.specs.spec import exercise

_LARGEST_HALF = 65504
# Each std is exact in binary, so that every right formula finds the same sum.
_CHOSEN_IMAGES = {
    0: (20.0, 5),  # easy by hand
    2: (0.5, 8),  # a batch's sum is exactly the limit, here and in the next two
    5: (4.0, 1),
    8: (0.25, 16),
    10: (0.5, 3),  # a batch's sum is only 0.25 above the limit
    11: (3.0, 224),  # one image is too much
}


def _images(rng: Generator, number: int) -> Arguments:
    drawn = int(rng.integers(5, 16)) / 4, int(rng.integers(5, 15))
    std, side = _CHOSEN_IMAGES.get(number, drawn)
    return {"std": std, "side": side}


def _one_image(given: Arguments) -> float:
    return (given["std"] * given["side"]) ** 2


@exercise(
    _images,
    "batch_size",
    only_when={
        "It is wrong only where one image is too much already. The answer is then "
        "1.": lambda given: _one_image(given) > _LARGEST_HALF,
        "It is wrong only where a batch's sum is exactly 65504. That still fits.": lambda given: (
            _LARGEST_HALF % _one_image(given) == 0
        ),
        "It is wrong only where the answer runs into thousands. Does a search stop too soon, or "
        "is the limit not exactly 65504?": lambda given: _LARGEST_HALF / _one_image(given) > 1000,
    },
)
def overflowing_batch(std: float, side: int, slip: Slip) -> float:
    pixels = slip.pick(side**2, {
        "An image has side × side values in a channel, not side.": side,
        "An image has side × side values in a channel, not 2 × side.": 2 * side,
        "The image's size is left out. Each of its side × side values adds to the sum.": 1,
        "The sum covers one channel, so the three colours do not count.": 3 * side**2,
        "side is squared twice. An image has side × side values in a channel.": side**4,
        "The sum grows with the image's size, so that divides the limit too. Put the whole "
        "product in brackets.": side**-2,
    })  # fmt: skip
    variance = slip.pick(std**2, {
        "Each value adds the variance to the sum, which is std², not std.": std,
        "The variance is std², not 2 × std.": 2 * std,
        "The variance is the square of std, not its root.": std**0.5,
        "std is left out. On average, each value adds std² to the sum.": 1,
        "std is squared twice. The variance is a squared distance already.": std**4,
        "The sum grows with the variance, so that divides the limit too. Put the whole product in "
        "brackets.": std**-2,
    })  # fmt: skip
    per_image = slip.pick(pixels * variance, {
        "The count and the variance are added. The sum is their product.": pixels + variance,
        "One image's sum is cut to a whole number. Round only the batch "
        "size.": max(int(pixels * variance), 1),
    })  # fmt: skip
    limit = slip.pick(_LARGEST_HALF, {
        "The limit is 65504, not 2¹⁶ = 65536.": 65536,
        "The limit is 65504, not 65500. NumPy only prints it with fewer digits.": 65500,
        "The limit is 65504. It is 16-bit integers that end at 65535.": 65535,
        "A sum like 65504.25 exceeds the limit too, but you wait for 65505.": 65505 - 1e-6,
    })  # fmt: skip
    room = slip.pick(limit / per_image, {
        "The division is upside down. Ask how many images' sums fit into 65504.": per_image / limit,
        "You round after dividing by the image's size, and then divide again. Round only once, at "
        "the end.": limit // pixels / variance,
        "The batch size is squared, but the sum grows in proportion to "
        "it.": (limit / per_image) ** 0.5,
    })  # fmt: skip
    fitting = int(room)
    return slip.pick(fitting + 1, {
        "That is the last batch size that fits. The next one overflows.": fitting,
        "A sum of exactly 65504 still fits. Rounding up, or stopping as soon as the sum reaches "
        "the limit, is one too few there.": np.ceil(room),
        "You round to the nearest. Round down to the last size that fits, and go one "
        "further.": round(room),
        "You round to the nearest before adding 1. Only rounding down gives the last size that "
        "fits.": round(room) + 1,
        "You round up and then add 1, which mostly goes one too far. Round down "
        "first.": np.ceil(room) + 1,
        "That is one too many: the batch before it overflows already.": fitting + 2,
        "That is one below the last size that fits. The answer is one above it.": fitting - 1,
        "That is one too few, except where the sum is exactly 65504, which it must exceed. Find "
        "the last size that fits, and go one further.": np.ceil(room) - 1,
        "A batch size is a whole number. Round down to the last that fits, and go one "
        "further.": room,
        "A batch size is a whole number. Round down before you add 1.": room + 1,
        "Only powers of two are tried. A batch can have any size.": 2 ** fitting.bit_length(),
        "You say whether one image overflows. Return the number of images that does.": room < 1,
        "You return the sum. Return the batch size at which it overflows.":
            (fitting + 1) * per_image,
        "That is the sum for one image. Return how many images take it past 65504.": per_image,
    })  # fmt: skip


# The shape, mean, std and eps. Only the first three are harmless to arithmetic in float16.
_HALVES = [
    ((3, 2), 1, 2, 0.5), ((4, 3), 0, 0.01, 1e-3), ((5, 2), 3, 2, 0.1),
    ((4, 2), 0, 400, 1e-5), ((5, 3), 2000, 3, 1e-5), ((7, 1), -1000, 1, 0.1),
    ((6, 4), 30000, 400, 1e-5), ((9, 2), 0, 8000, 1e-3), ((11, 3), 500, 0.5, 1e-5),
    ((13, 5), -30000, 40, 0.5), ((300, 2), 0, 30, 1e-5), ((200, 3), 2000, 3, 1e-3),
]  # fmt: skip
_FAR = 20  # standard deviations from zero


def _halves(rng: Generator, number: int) -> Arguments:
    shape, mean, std, eps = _HALVES[number]
    spread = rng.normal(size=shape).round(1)
    spread[0], spread[1] = 1.2 + abs(spread[0]) / 2, -1 - abs(spread[1]) / 2  # never all alike
    return {"x": (mean + std * spread).astype(np.float16), "eps": eps}


def _is_far(given: Arguments) -> bool:
    x = given["x"].astype(np.float64)
    return abs(x.mean()) > _FAR * x.std()


def _is_wide(given: Arguments) -> bool:
    x = given["x"].astype(np.float64)
    return len(x) * x.var(0).max() > _LARGEST_HALF


@exercise(
    _halves,
    "x_hat",
    tolerance=4e-3,  # a few steps of float16
    only_when={
        "It is wrong only where the squared distances add up to more than float16 holds. Widen x "
        "before you square or sum anything.": _is_wide,
        "It is wrong only on data far from zero, where digits are lost. Keep the mean in a wide "
        "format, and subtract it before you square.": _is_far,
        "It is wrong only on large values, so some step still runs in float16. Widen x first, and "
        "round only the result.": lambda given: _is_far(given) or _is_wide(given),
    },
    on_error={
        BROADCASTING: "x is (N, C), so a channel is a column. Statistics over axis 0 have shape "
        "(C,), which broadcasts against x as it is.",
        r"name '(float\d+|half)' is not defined": "{0} is NumPy's name. Write np.{0}.",
        r"no attribute '(?:float|half|double|to)'": "An array changes its format with astype, "
        "which takes np.float64 or np.float16 and returns a new array.",
        r"\nat .*\.dtype = |When changing to a larger dtype": "Setting dtype, or taking a view, "
        "reads the same bits in another way. astype converts the values.",
    },
)
def half_forward(x: NDArray, eps: float, slip: Slip) -> NDArray:
    axis = slip.pick(0, {
        "The statistics are taken along each row. A channel is a column, so reduce axis 0.": 1,
        "The statistics are taken over the whole array. Each column needs its own.": (0, 1),
    })  # fmt: skip

    def reduce(how: Callable[..., NDArray], values: NDArray) -> NDArray:
        return how(values, axis, keepdims=True)

    wide, single = np.array(x.tolist()), x.astype(np.float32)
    mean, var = steps.mean_of(wide, reduce, slip), steps.variance_of(wide, reduce, slip)
    half_mean, half_var = mean.astype(np.float16), reduce(np.var, x)
    if slip(
        "The statistics are computed in float16, where the mean loses digits and the variance "
        "overflows. Widen x first, and work on the new array that astype returns."
    ):
        mean, var = half_mean, half_var
    mean = slip.pick(mean, {
        "The mean is held in float16, whose steps are too coarse far from zero. Keep it "
        "wide.": half_mean,
        "The mean is taken over the whole array, not over each column.": wide.mean(),
    })  # fmt: skip
    var = slip.pick(var, {
        "The variance is computed in float16, where it loses digits and overflows above 65504. "
        "Take it from the widened values.": half_var,
        "The variance is rounded to float16, which ends at 65504. Round only the "
        "result.": var.astype(np.float16),
        "The distances are squared in float16, which overflows from a distance of 256. Widen "
        "them first.": reduce(np.mean, (x - half_mean) ** 2),
        "The variance is capped at 65504, which makes it wrong. Hold it in a wider "
        "format.": np.minimum(var, _LARGEST_HALF),
        "The mean of x² minus the squared mean cancels in float32, far from zero. Subtract the "
        "mean before you square.": reduce(np.mean, single**2) - reduce(np.mean, single) ** 2,
    })  # fmt: skip
    return steps.standardized(wide, mean, var.astype(np.float64), eps, slip).astype(np.float16)


_FRACTION_BITS = (2, 3, 7, 10, 1)
_A_HAIR = 2.0**-30  # float32 cannot see it


def _to_round(rng: Generator, number: int) -> Arguments:
    """The binary digits of the number say which kinds of value are there."""
    has_ties, has_negatives, has_small, has_edges = (number >> place & 1 for place in range(4))
    bits = _FRACTION_BITS[number % len(_FRACTION_BITS)]
    step = 2.0**-bits
    # An odd number of tenths, other than five, is never a tie.
    x = [1.3, 1.9, *(rng.integers(2, 12, 2 + number // 2) + rng.choice([0.1, 0.3, 0.7, 0.9]))]
    x += [4 * (1 + step / 2), 2 * (1 + 3 * step / 2)] * has_ties  # one goes down, and one up
    x += [0.3, 0.7, 0.043, 0.0061] * has_small
    x += [8.0, 16 - step, 100000.3] * has_edges  # exact; up to a power of two; beyond float16
    x += [1 + step / 2 + _A_HAIR] * (has_edges and has_ties)
    x += [-value for value in x[1:]] * has_negatives
    return {"x": np.array(x), "fraction_bits": bits}


def _has_tie(given: Arguments) -> bool:
    mantissas, _ = np.frexp(given["x"])
    return bool(np.any(mantissas * 2 ** (given["fraction_bits"] + 1) % 1 == 0.5))


@exercise(
    _to_round,
    "rounded",
    tolerance=1e-12,
    count=16,
    only_when={
        "It is wrong only where a value lies halfway between two neighbours. Such a tie goes to "
        "the one whose last bit is 0.": _has_tie,
        "It is wrong only where x has negative values. They round as their absolute values do, "
        "and keep their sign.": lambda given: given["x"].min() < 0,
        "It is wrong only where x has values between −1 and 1, whose exponents are "
        "negative.": lambda given: abs(given["x"]).min() < 1,
        "It is wrong only where x has values beyond float16's range, or at a power of "
        "two.": lambda given: given["x"].max() > _LARGEST_HALF,
    },
    on_error={
        "Integers to negative integer powers|negative shift count": "The power can be negative, "
        "and whole numbers do not allow that. Make the base a float: 2.0, not 2.",
        "math domain error|expected a positive input|cannot convert float NaN": "x can be "
        "negative, and a negative number has no logarithm. Take that of its absolute value.",
        "'tuple'|multiply sequence|concatenate tuple": "np.frexp returns "
        "two arrays, the mantissas and the exponents. Give each a name of its own.",
        r"ufunc '(?:left_shift|right_shift|bitwise_and)'|for (?:<<|>>)": "Shifts and masks need "
        "integers. On floats, multiply or divide by a power of two.",
        "ufunc 'ldexp'": "np.ldexp takes the mantissa first, and then an exponent of an integer "
        "type.",
    },
)
def round_to_bits(x: NDArray, fraction_bits: int, slip: Slip) -> NDArray:
    logarithm = np.log2(abs(x))
    if slip("A negative number has no logarithm, so it gives NaN. Take that of |x|."):
        logarithm = np.log2(x)
    exponent = slip.pick(np.floor(logarithm), {
        "The mantissa stands in for the exponent. np.frexp returns the mantissa first.":
            np.frexp(x)[0] - 1,
        "You keep one bit too few. The step is 2^e over 2^bits, where 2^e is the power of two "
        "below |x|. np.frexp, or a logarithm rounded up, gives e + 1.": np.floor(logarithm) + 1,
        "You keep one bit too many. From 2^e to 2^(e + 1) there are 2^bits "
        "steps.": np.floor(logarithm) - 1,
        "You keep two bits too few. np.frexp gives e + 1, so e is one less than that, not one "
        "more.": np.floor(logarithm) + 2,
        "The step is the same for every value, which is fixed point. It must double with each "
        "power of two.": 0,
        "The logarithm is cut towards zero, which is upwards for values below 1. Round it "
        "down.": np.trunc(logarithm),
        "The logarithm is rounded to the nearest. The exponent is it rounded down.":
            np.rint(logarithm),
        "The exponent comes from the natural logarithm. It needs base 2.": np.floor(np.log(abs(x))),
        "The exponent comes from the logarithm to base 10. It needs base 2.":
            np.floor(np.log10(abs(x))),
        "All values share the largest one's exponent. Each has its own.": np.floor(logarithm).max(),
        "The exponent has the wrong sign: larger values must get larger steps.":
            -np.floor(logarithm),
    })  # fmt: skip
    steps_between_powers = slip.pick(2.0**fraction_bits, {
        "There are 2^bits steps between two powers of two, not bits steps.": fraction_bits,
        "There are 2^bits steps between two powers of two, not 2 × bits.": 2 * fraction_bits,
        "There are 2^bits steps between two powers of two, not bits².": fraction_bits**2,
        "There are 2^bits steps between two powers of two, not one fewer.": 2**fraction_bits - 1,
        "Bits are binary digits, so they give 2^bits steps, not 10^bits.": 10.0**fraction_bits,
        "More bits must make the step smaller, and yours grows.": 2.0**-fraction_bits,
        "fraction_bits is ignored, and bfloat16's 7 is used.": 2.0**7,
        "fraction_bits is left out, so only powers of two remain.": 1,
    })  # fmt: skip
    step = 2.0**exponent / steps_between_powers
    if slip("The power covers only the exponent. Put all that belongs to it in brackets."):
        step = 2.0 ** (exponent + 1) - 1 - fraction_bits
    if slip("The values pass through float32, so some near a tie are rounded twice."):
        x = x.astype(np.float32).astype(np.float64)
    exact, sign = x / step, np.sign(x)
    whole = slip.pick(np.round(exact), {
        "The extra bits are cut off. Round to the nearest.": np.trunc(exact),
        "You always round down. Round to the nearest.": np.floor(exact),
        "You always round up. Round to the nearest.": np.ceil(exact),
        "Ties go upwards. They must go to the even neighbour.": np.floor(exact + 0.5),
        "Ties go away from zero. They must go to the even neighbour.":
            sign * np.floor(abs(exact) + 0.5),
        "Ties go downwards. They must go to the even neighbour.": np.ceil(exact - 0.5),
        "Adding 0.5 and cutting off sends ties upwards, and fails on negative values. Round to "
        "the nearest, with ties to even.": np.trunc(exact + 0.5),
    })  # fmt: skip
    return slip.pick(whole * step, {
        "Nothing is rounded. The exponent must be a whole number, and x must be rounded while it "
        "is counted in steps.": x,
        "That is the number of steps. Multiply it by the step again.": whole,
        "You divide by the step twice. After rounding, multiply by it.": whole / step,
        "That is only the mantissa. Scale it back by its power of two.":
            whole / steps_between_powers,
        "That is only np.frexp's mantissa. Scale it back by its power of "
        "two.": whole / steps_between_powers / 2,
        "The result is scaled back by one power of two too many.": whole * step * 2,
        "The result is scaled back by one power of two too few.": whole * step / 2,
        "The result is still 2^bits times too large. Divide by that after rounding.":
            whole * 2.0**exponent,
        "The result is 2^(bits + 1) times too large. Undo the scaling after rounding.":
            whole * 2.0 ** (exponent + 1),
        "The mantissa is multiplied by the exponent. It must be by 2 to that power.":
            whole / steps_between_powers / 2 * (exponent + 1),
        "The signs are lost. A negative value stays negative.": abs(whole * step),
        "You multiply by the step first and divide last. To count steps, divide "
        "first.": np.round(x * step) / step,
        "You round to whole numbers. Round while x is counted in steps, and scale back "
        "afterwards.": np.round(x),
        "You round to decimal places. Bits are binary, and count from the leading "
        "1.": np.round(x, fraction_bits),
        "You round the mantissa to decimal places. Bits are binary: scale it by a power of two, "
        "and round to a whole number.":
            np.ldexp(np.frexp(x)[0].round(fraction_bits), np.frexp(x)[1]),
        "You round x over its power of two to decimal places. Bits are binary: multiply by 2^bits, "
        "and round to a whole number.": np.round(x / 2.0**exponent, fraction_bits) * 2.0**exponent,
        "float16 has 10 fraction bits, whatever fraction_bits says.": x.astype(np.float16),
        "That is the step. Return the multiple of it that is nearest to x.": step + 0 * x,
    })  # fmt: skip
