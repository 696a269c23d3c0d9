"""The steps of a batch norm that many exercises share, each with the slips that it invites."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bn_lab.grading.feedback.errors import BROADCASTING
from bn_lab.grading.feedback.slips import Slip
from bn_lab.grading.specs.spec import cause

# Called as reduce(np.mean, values). The result broadcasts against the values.
Reduce = Callable[[Callable[..., NDArray], NDArray], NDArray]

# The options of an exercise whose x has its channels on axis 1, at any rank.
ANY_RANK: dict[str, Any] = {
    "only_when": {
        "It is right on (N, C) input, and wrong once there are positions. Every axis but axis 1 "
        "belongs to a channel.": lambda given: given["x"].ndim > 2,
        "It is wrong on (N, C) input, which has no positions.": lambda given: given["x"].ndim == 2,
        "It is right on input with four axes, but x can have more or fewer. Build the axes and "
        "shapes from x.ndim.": lambda given: given["x"].ndim != 4,
    },
    "on_error": {
        BROADCASTING: (
            "A vector with one value for each channel meets the wrong axis. NumPy lines shapes up "
            "from the right, so (C,) meets the last axis, and the channels are on axis 1. Give "
            "each such vector the shape (1, C, 1, ...), with as many axes as x: by keepdims=True "
            "where you reduce every axis but 1, and by reshape for the arguments. reshape returns "
            "a new array, so keep its result."
        ),
        r"AxisError|values to unpack|too many indices|axes don't match|tuple index out of": (
            "Your code counts on an axis that is not there. x has from 2 to 5, so build the axes "
            "and shapes from x.ndim. And each reduction renumbers the axes after its own."
        ),
        r"name '(mean|var|std)' is not defined": (
            "{0} is neither an argument nor defined before this line. Check the names in the def "
            "line. NumPy's function is np.{0}."
        ),
        r"view\(\) takes|'ellipsis' object": (
            "Shapes and axes are tuples of numbers, built from x.ndim. NumPy takes no ... in them, "
            "and its word for PyTorch's view is reshape."
        ),
    },
}


def per_channel(vector: NDArray, x: NDArray) -> NDArray:
    return np.reshape(vector, (1, -1, *[1] * (x.ndim - 2)))


def lined_up(vector: NDArray, x: NDArray, slip: Slip) -> NDArray:
    """`per_channel`, where the learner has to do it."""
    return slip.pick(per_channel(vector, x), {
        "The vectors are shaped for an x with four axes, whatever it has. Build their shape from "
        "x.ndim.": np.reshape(vector, (1, -1, 1, 1)),
        "The vectors get two axes too many. Their shape needs one axis for each of x's, with C on "
        "axis 1.": np.reshape(vector, (-1, *[1] * x.ndim)),
    })  # fmt: skip


def reducer(x: NDArray, slip: Slip) -> Reduce:
    """The reduction over a channel's values."""
    channels, every = x.shape[1], tuple(range(x.ndim))
    regroup = slip.pick(None, {
        "reshape(C, -1) does not gather a channel's values, since reshape keeps them in order. "
        "Move the channel axis to the front first.": lambda values: values.reshape(channels, -1),
        "reshape(-1, C) does not gather a channel's values, since reshape keeps them in order. "
        "Move the channel axis to the end first.": lambda values: values.reshape(-1, channels).T,
        "x[c] is sample c. Channel c is x[:, c].": lambda values: values[np.arange(channels)],
        "Only the first sample is used. A channel spans all of them.": lambda values: values[0],
        "Only the last sample is used. A channel spans all of them.": lambda values: values[-1],
    })  # fmt: skip
    if regroup is not None:
        return lambda how, values: per_channel(how(regroup(values).reshape(channels, -1), 1), x)
    axes = slip.pick((0, *every[2:]), {
        "The statistics are taken over axis 0 alone, not over every axis but the channels.": (0,),
        "Only the positions are reduced, so each sample gets statistics of its own. Axis 0 must "
        "be reduced too.": every[2:],
        "Every axis is reduced, so the channels are mixed. Axis 1 must stay.": every,
        "Axis 1 is reduced. But axis= names the axes that disappear, and the channels must stay: "
        "name all the others.": (1,),
        "Every axis but 0 is reduced, which gives one value for each sample. It is axis 1 that "
        "must stay.": every[1:],
        "Only the last axis is reduced. Reduce every axis but 1.": (-1,),
        "The last axis is kept, but the channels are on axis 1.": every[:-1],
        "Axes 0 and 1 are reduced, but axis 1 holds the channels and must stay.": (0, 1),
        "Only one axis of positions is reduced, and there can be more. Build the axes from "
        "x.ndim.": (0, *every[2:3]),
        "Only two axes of positions are reduced, and there can be more. Build the axes from "
        "x.ndim.": (0, *every[2:4]),
        "The last axis is left out of the reduction. range stops before its end, so write "
        "range(2, x.ndim).": (0, *every[2:-1]),
        "Axis 2 is left out of the reduction. The positions start there.": (0, *every[3:]),
        "Of the positions, only the last axis is reduced.": (0, *every[2:][-1:]),
    })  # fmt: skip
    return lambda how, values: how(values, axes, keepdims=True)


def mean_of(x: NDArray, reduce: Reduce, slip: Slip) -> NDArray:
    total, count = reduce(np.sum, x), reduce(np.sum, np.ones_like(x))
    return total / slip.pick(count, {
        "The mean is only a sum. Divide it by the number of values in a channel.": 1,
        "The mean's sum is divided by the number of samples, but a channel holds that many times "
        "the number of positions.": len(x),
        "The mean's sum is divided by x.size, which counts all channels' values.": x.size,
        "The mean's sum is divided by the number of channels, not of values in one.": x.shape[1],
        "The mean's sum is divided by the number of positions. The samples count "
        "too.": x[0, 0].size,
        "The mean's sum is divided by x.size and then by C. Put the count, x.size / C, in "
        "brackets.": x.size * x.shape[1],
        "The mean's sum is divided by n − 1. A mean divides by n.": count - 1,
    })  # fmt: skip


def variance_of(x: NDArray, reduce: Reduce, slip: Slip) -> NDArray:
    """The biased variance."""
    distances, count = x - reduce(np.mean, x), reduce(np.sum, np.ones_like(x))
    var = reduce(np.var, x)
    squares = var * count
    return slip.pick(var, {
        "The variance divides by n − 1. Here it must be the biased one, which divides by n, as "
        "np.var does.": squares / (count - 1),
        "The standard deviation stands where the variance belongs.": np.sqrt(var),
        "The variance is squared, but np.var is the square already.": var**2,
        "The variance is only a sum of squares. Divide it by the number of values.": squares,
        "The variance divides by the number of samples, not of values in a "
        "channel.": squares / len(x),
        "The variance is the mean of x², with no mean subtracted first.": reduce(np.mean, x**2),
        "The variance averages the distances from the mean without squaring them, which gives "
        "0.": reduce(np.mean, distances),
        "The variance averages absolute distances, not squared "
        "ones.": reduce(np.mean, abs(distances)),
        "The variance is taken over the whole array, not over each channel.": var * 0 + x.var(),
        "The squared distances are not averaged, so each value has a variance of its own.":
            distances**2,
        "The variance squares only the mean. Put x − mean in brackets.":
            reduce(np.mean, x - reduce(np.mean, x) ** 2),
        "The variance is the mean of x² less the mean. It is the mean's square that is "
        "subtracted.": reduce(np.mean, x**2) - reduce(np.mean, x),
        "The variance is taken over axis 0 alone, unlike the mean.": x.var(0, keepdims=True),
    })  # fmt: skip


def divisor_of(var: NDArray, eps: float, slip: Slip) -> NDArray:
    """√(var + eps)."""
    return slip.pick(np.sqrt(var + eps), {
        cause("missing_eps"): np.sqrt(var),
        cause("fixed_eps"): np.sqrt(var + 1e-5),
        "The eps argument is ignored, and 1e-8 is used.": np.sqrt(var + 1e-8),
        cause("eps_outside_root"): np.sqrt(var) + eps,
        "The square root of var + eps is missing.": var + eps,
        "The variance is used as it is, with no eps and no square root.": var,
        "eps is subtracted from the variance. It must be added.": np.sqrt(var - eps),
        "The variance is multiplied by eps. It must be added.": np.sqrt(var * eps),
        "eps is squared, but it is added to the variance as it is.": np.sqrt(var + eps**2),
        "You multiply by var + eps, where you should divide by its square root.": 1 / (var + eps),
        "var + eps is squared, where its square root belongs.": (var + eps) ** 2,
        "var + eps is halved, not rooted: ** binds tighter than /, so write "
        "** 0.5.": (var + eps) / 2,
        "** binds tighter than /, so ** 1/2 takes no root and halves the whole result. Write "
        "** 0.5.": (var + eps) * 2,
        "The root covers only eps. Put var + eps in brackets.": var + np.sqrt(eps),
        "You multiply by √(var + eps) where you should divide, or the "
        "reverse.": (var + eps) ** -0.5,
    })  # fmt: skip


def standardized(x: NDArray, mean: NDArray, var: NDArray, eps: float, slip: Slip) -> NDArray:
    """x̂."""
    divisor = divisor_of(var, eps, slip)
    return slip.pick((x - mean) / divisor, {
        "The mean is not subtracted.": x / divisor,
        "The mean is added. It must be subtracted.": (x + mean) / divisor,
        "The subtraction is the wrong way round: it is x − mean.": (mean - x) / divisor,
        "Only the mean is divided by the deviation. Put x − mean in brackets.": x - mean / divisor,
        "The mean is subtracted after dividing. Subtract it first.": x / divisor - mean,
        "x − mean is not divided by the standard deviation.": x - mean,
        "eps is added after the division. It belongs under the root, with the "
        "variance.": (x - mean) / np.sqrt(var) + eps,
        "The mean and the variance have changed places.": (x - var) / np.sqrt(mean + eps),
    })  # fmt: skip


def affine(x_hat: NDArray, weight: NDArray, bias: NDArray, slip: Slip) -> NDArray:
    """The vectors must broadcast against x̂ already."""
    return slip.pick(x_hat * weight + bias, {
        "The weight and the bias are ignored.": x_hat,
        "The weight is ignored.": x_hat + bias,
        "The bias is ignored.": x_hat * weight,
        "The bias is scaled by the weight. Multiply first, and add the bias "
        "last.": (x_hat + bias) * weight,
        "The weight and the bias have changed places.": x_hat * bias + weight,
        "The bias is subtracted. It must be added.": x_hat * weight - bias,
        "x̂ is divided by the weight. It must be multiplied.": x_hat / weight + bias,
        "The weight is added. It must multiply x̂.": x_hat + weight + bias,
        "The bias multiplies the result. It must be added.": x_hat * weight * bias,
        "The weight is used in the bias's place too.": x_hat * weight + weight,
    })  # fmt: skip


def output(
    x: NDArray, mean: NDArray, var: NDArray, weight: NDArray, bias: NDArray, eps: float, slip: Slip
) -> NDArray:
    """`standardized` and then `affine`, with the slips that mix the two."""
    y = affine(standardized(x, mean, var, eps, slip), weight, bias, slip)
    divisor = divisor_of(var, eps, slip)
    return slip.pick(y, {
        "The result is reshaped with its channels still last. Move them back to axis 1.":
            np.moveaxis(y, 1, -1).reshape(y.shape),
        "The result is reshaped with two axes still swapped. Swap them back.":
            y.swapaxes(1, -1).reshape(y.shape),
        "The weight and the bias are applied to x. They belong to the normalized "
        "x̂.": weight * x + bias,
        "The weight multiplies x alone. It must scale all of x − mean.":
            (weight * x - mean) / divisor + bias,
        "The bias is divided by the deviation too. Add it last.":
            (weight * (x - mean) + bias) / divisor,
        "The bias is added to the divisor. Close its brackets first, and add the bias "
        "last.": weight * (x - mean) / (divisor + bias),
        "eps is added to the result. It belongs under the root, with the variance.":
            weight * (x - mean) / np.sqrt(var) + eps + bias,
        "The weight and the bias are added up, and multiply x̂ together. Add the bias last.":
            (x - mean) / divisor * (weight + bias),
        "Every channel gets the first channel's weight and bias.":
            (x - mean) / divisor * np.ravel(weight)[0] + np.ravel(bias)[0],
        "The bias is scaled along with x − mean. Add it last.":
            weight * (x - mean + bias) / divisor,
        "The mean is subtracted from the scaled x. Subtract it first, or scale it too.":
            weight * x / divisor - mean + bias,
        "The mean is divided by the deviation in place of x − mean, and the weight multiplies x "
        "alone. Put x − mean in brackets.": weight * x - mean / divisor + bias,
    })  # fmt: skip


def running_variance(x: NDArray, reduce: Reduce, slip: Slip) -> NDArray:
    """What PyTorch feeds the running variance: the batch's, with Bessel's correction."""
    var, n = reduce(np.var, x), reduce(np.sum, np.ones_like(x))
    var = slip.pick(var, {
        "The variance is taken over the whole array, not over each channel.": var * 0 + x.var(),
        "The variance is the mean of x², with no mean subtracted first.": reduce(np.mean, x**2),
        "The variance is only a sum of squares. Divide it by the number of values.": var * n,
        "The variance is squared, but np.var is the square already.": var**2,
        "The standard deviation stands where the variance belongs.": np.sqrt(var),
        "The batch's variance comes out as 0, as when the distances from the mean are not "
        "squared, or n / (n − 1) lacks its brackets.": var * 0,
        "The batch's mean stands where its variance belongs.": reduce(np.mean, x),
    })  # fmt: skip
    n = slip.pick(n, {
        cause("bessel_on_batch_size"): np.float64(len(x)),
        "Bessel's correction counts all of x. Its n is the number of values in one "
        "channel.": x.size,
        "Bessel's correction counts the channels. Its n is the number of values in one "
        "channel.": np.float64(x.shape[1]),
        "Bessel's correction counts only the positions. Its n includes the samples "
        "too.": np.float64(x[0, 0].size),
    })  # fmt: skip
    return slip.pick(var * n / (n - 1), {
        cause("missing_bessel"): var,
        "Bessel's correction is upside down. It makes the variance larger, by "
        "n / (n − 1).": var * (n - 1) / n,
        "Bessel's correction is applied twice. ddof=1 includes it.": var * (n / (n - 1)) ** 2,
        "Bessel's correction is n / (n − 1), and you use (n + 1) / n.": var * (n + 1) / n,
        "Bessel's correction is n / (n − 1), and you use n / (n + 1).": var * n / (n + 1),
        "Bessel's correction lacks its brackets: n / n − 1 divides first.": var - 1,
        "The variance is divided by n − 1, but not multiplied by n first. np.var has divided by "
        "n already.": var / (n - 1),
        "The sum of squares is divided by the number of samples less 1. Count all the values in a "
        "channel.": var * n / (len(x) - 1),
        "The sum of squares is divided by x.size − 1. Count only the values in one channel.":
            var * n / (x.size - 1),
        "The unbiased standard deviation stands where the variance "
        "belongs.": np.sqrt(var * n / (n - 1)),
    })  # fmt: skip


def momentum_of(momentum: float, slip: Slip) -> float:
    """The weight of the new batch, by PyTorch's convention."""
    return slip.pick(momentum, {
        cause("reversed_momentum"): 1 - momentum,
        "The momentum argument is ignored, and the new batch always weighs 0.1.": 0.1,
    })  # fmt: skip


def blended(old: NDArray, new: NDArray, rate: float, slip: Slip) -> NDArray:
    """A running statistic after one step, in which the batch's has the weight ``rate``."""
    kept, added = (1 - rate) * old, rate * new
    return slip.pick(kept + added, {
        "The old running value is kept whole. Its weight and the batch's must add up to "
        "1.": old + added,
        "The batch's statistic is added whole. Its weight and the old value's must add up to "
        "1.": kept + new,
        "The batch's statistic replaces the running one. The two must be blended.": new,
        "The old running value is left out of the blend.": added,
        "The batch's statistic is left out of the blend.": kept,
        "The batch's part is subtracted. The two weighted parts must be added.": kept - added,
        "The old value and the batch's are averaged equally, whatever the "
        "momentum.": (old + new) / 2,
        "The old value has the same weight as the batch's. One takes momentum, and the other "
        "1 − momentum.": rate * (old + new),
        "The batch's statistic has the same weight as the old value. One takes momentum, and "
        "the other 1 − momentum.": (1 - rate) * (old + new),
        "The step leads away from the batch's statistic. The difference is new − old.":
            old + rate * (old - new),
        "The old value's weight has the wrong sign: it is 1 − momentum, not momentum − 1.":
            added - kept,
        "The old value's weight is 1 + momentum. The two weights must add up to 1.":
            (1 + rate) * old + added,
        "1 − momentum lacks its brackets, so the batch's statistic is multiplied by momentum "
        "alone.": kept + 1 - (1 - rate) * new,
        "1 − momentum lacks its brackets, so momentum is subtracted from the old value.":
            old - rate + added,
        "1 − momentum lacks its brackets, so momentum is subtracted from the batch's statistic.":
            kept + new - (1 - rate),
        "The batch's weight is 1 + momentum. The two weights must add up to 1.":
            kept + (2 - rate) * new,
        "1 − momentum lacks its brackets, so the old value is multiplied by momentum "
        "alone.": 1 - rate * old + added,
    })  # fmt: skip


def updated(
    old_mean: NDArray, old_var: NDArray, mean: NDArray, var: NDArray, rate: float, slip: Slip
) -> tuple[NDArray, NDArray]:
    """Both running statistics, `blended` with the batch's, whose reduced axes are still there."""
    if not slip(
        "The batch's statistics keep their axes of length 1, as keepdims=True leaves them, and "
        "pass them on to the result. They need the shape (C,)."
    ):
        mean, var = mean.squeeze(), var.squeeze()
    new_mean = blended(old_mean, mean, rate, slip)
    start = slip.pick(old_var, {
        "The new variance starts from the running mean, not from the running variance.": old_mean,
    })  # fmt: skip
    new_var = blended(start, var, rate, slip)
    channel = np.arange(len(old_mean))
    is_updated = slip.pick(True, {
        "The old running values are returned, not the updated ones.": False,
        "Only the first channel is updated. Is the return inside the loop?": channel == 0,
        "Only the last channel is updated. Is the update outside the loop?": channel == channel[-1],
    })  # fmt: skip
    mean, var = np.where(is_updated, new_mean, old_mean), np.where(is_updated, new_var, old_var)
    swapped = slip("The two results have changed places. The mean comes first.")
    return (var, mean) if swapped else (mean, var)
