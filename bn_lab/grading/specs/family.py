"""Set 12: the family. Its members differ in which values share their statistics."""

from math import prod

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from bn_lab.grading.feedback.errors import BROADCASTING
from bn_lab.grading.feedback.slips import Slip
from bn_lab.grading.running.attempts import Arguments
from bn_lab.grading.specs import steps
from bn_lab.grading.specs.inputs import numbers, positive
from bn_lab.grading.specs.spec import cause, exercise

Axes = tuple[int, ...]

_TOKEN_SHAPES = [
    (2, 3), (2, 3, 4), (3, 2, 5), (2, 3, 4, 5), (7,), (4, 2, 3),
    (5, 4), (1, 5, 4), (3, 2, 4, 6), (5, 3, 4), (3, 8), (2, 4, 5, 3),
]  # fmt: skip
# The shape and the number of groups. One group is layer norm, and C groups are instance norm.
_GROUPINGS = [
    ((1, 6, 2), 2), ((2, 6), 2), ((4, 6, 5), 3), ((3, 8, 2, 5), 2),
    ((2, 6, 4, 5), 3), ((3, 8, 5), 4), ((2, 4, 3, 5), 1), ((2, 3, 5, 4), 3),
    ((3, 6, 4, 1, 5), 2), ((2, 8, 3, 5, 6), 4), ((5, 12), 3), ((4, 10, 3, 7), 5),
]  # fmt: skip
_ANY_LEADING_AXES = {
    "only_when": {
        "It is right on (N, C) input, and wrong at other ranks. The features are always on the "
        "last axis, which is axis -1.": lambda given: given["x"].ndim != 2,
        "It is right on (N, L, C) input, and wrong at other ranks. The features are always on the "
        "last axis, which is axis -1.": lambda given: given["x"].ndim != 3,
    },
    "on_error": {
        BROADCASTING: (
            "Two shapes do not line up. A token's statistics come from the last axis, and need "
            "keepdims=True to fit x again. Vectors of length C, such as the weight, fit as they "
            "are."
        ),
        r"(?s)out of bounds for axis.*(?:weight|bias)\[": (
            "The weight has one value for each feature, not for each token. Every token is "
            "multiplied by the whole vector."
        ),
        r"AxisError|values to unpack|too many indices|axes don't match|tuple index out of"
        r"|index to scalar|has no len|not iterable": (
            "Your code expects a fixed number of axes, but x has from 1 to 4. The features are "
            "always on the last one, which is axis -1."
        ),
    },
}


def normalized(x: NDArray, shape: Axes, axes: Axes, eps: float, unit: str, slip: Slip) -> NDArray:
    """x̂. With x in this ``shape``, values along ``axes`` share statistics, and form a ``unit``."""
    values = x.reshape(shape)
    count = prod(values.shape[axis] for axis in axes)

    def average(terms: NDArray) -> NDArray:
        return terms.mean(axes, keepdims=True)

    def across_batch(statistic: NDArray) -> NDArray:
        return np.broadcast_to(statistic, x.shape).reshape(shape)

    share = slip.pick(1.0, {
        f"The sums are divided by the length of axis 0. Divide by the number of values in a "
        f"{unit}.": count / len(x),
    })  # fmt: skip
    mean = average(values) * share
    distances = values - mean
    var = average(distances**2) * share
    mean = slip.pick(mean, {
        f"The mean is only a sum. Divide it by the number of values in a {unit}.": mean * count,
        f"The mean is taken over the whole array. Each {unit} has its own.": x.mean(),
        f"The mean is taken over the whole batch. Each {unit} has its own.":
            across_batch(x.mean(0)),
    })  # fmt: skip
    var = slip.pick(var, {
        "The variance divides by n − 1. Here it must be the biased one, which divides by n, as "
        "np.var does.": var * count / (count - 1),
        "The standard deviation stands where the variance belongs.": np.sqrt(var),
        "The standard deviation with n − 1 stands where the biased variance belongs.":
            np.sqrt(var * count / (count - 1)),
        "The variance is squared, but np.var is the square already.": var**2,
        "The variance is only a sum of squares. Divide it by the number of values in a "
        f"{unit}.": var * count,
        "The variance is the mean of x², with no mean subtracted first.": average(values**2),
        "The variance averages the distances from the mean without squaring them, which gives "
        "0.": var * 0,
        "The variance subtracts the mean itself from x². It is the distance from the mean that is "
        "squared.": average(values**2) - mean,
        f"The squared distances are never averaged. A {unit} has one variance.": distances**2,
        "The variance averages absolute distances, not squared ones.": average(abs(distances)),
        f"The variance is taken over the whole array. Each {unit} has its own.": x.var(),
        f"The variance is taken over the whole batch. Each {unit} has its own.":
            across_batch(x.var(0)),
    })  # fmt: skip
    x_hat = slip.pick(None, {
        "You divide by the variance and then add eps. Divide by the root of their sum.":
            (values - mean) / var + eps,
        "The eps argument is ignored, and 1e-5 is added to the standard deviation. Add eps to the "
        "variance, under the root.": (values - mean) / (np.sqrt(var) + 1e-5),
        "** 1/2 is no root: it takes the first power and then divides by 2. Write "
        "** 0.5.": (values - mean) / (var + eps) / 2,
    })  # fmt: skip
    if x_hat is None:
        x_hat = steps.standardized(values, mean, var, eps, slip)
    return x_hat.reshape(x.shape)


def _layer(rng: Generator, number: int, shape: Axes, features: int) -> Arguments:
    return {
        "x": numbers(rng, shape, 1),
        "weight": positive(rng, features) * (-1) ** np.arange(features),
        "bias": numbers(rng, features),
        "eps": (0.1, 0.5, 1e-5)[number % 3],
    }


def _tokens(rng: Generator, number: int) -> Arguments:
    shape = _TOKEN_SHAPES[number]
    return _layer(rng, number, shape, shape[-1])


def _feature_axes(x: NDArray, slip: Slip) -> Axes:
    every = tuple(range(x.ndim))
    return slip.pick((-1,), {
        "Axis 0 is reduced, across the samples, as in batch norm. A token's features are on the "
        "last axis.": (0,),
        "Axis 1 is reduced, which holds the features only in (N, C) input. They are always on "
        "the last axis, which is axis -1.": (1,),
        "Every axis but the last is reduced, as in batch norm. Here it is the reverse: only the "
        "last axis is reduced.": every[:-1],
        "Every axis but 0 is reduced, so a sample's tokens share their statistics. Each token has "
        "its own, from the last axis alone.": every[1:],
        "Every axis but 1 is reduced, as in batch norm. Here only the last axis is "
        "reduced.": (0, *every[2:]),
        "The whole array shares its statistics. Each token has its own, from the last axis "
        "alone.": every,
        "The last axis but one is reduced, which runs over the tokens. The features are on the "
        "last.": (-2,),
        "The last two axes are reduced, so tokens are mixed. Only the last holds a token's "
        "features.": every[-2:],
    })  # fmt: skip


def _reshaped_back(y: NDArray, slip: Slip) -> NDArray:
    if slip("The tokens are left as the rows of a table. Reshape the result to the shape of x."):
        return y.reshape(-1, y.shape[-1])
    return y


@exercise(_tokens, "y", **_ANY_LEADING_AXES)
def layer_norm(x: NDArray, weight: NDArray, bias: NDArray, eps: float, slip: Slip) -> NDArray:
    axes = _feature_axes(x, slip)
    x_hat = normalized(x, x.shape, axes, eps, "token", slip)
    mean, std = x.mean(axes, keepdims=True), np.sqrt(x.var(axes, keepdims=True) + eps)
    y = slip.pick(steps.affine(x_hat, weight, bias, slip), {
        "The weight and the bias are applied to x, which is never normalized.": x * weight + bias,
        "The weight and the bias are applied before normalizing. They come last.":
            normalized(x * weight + bias, x.shape, axes, eps, "token", Slip()),
        "The weight multiplies only x, and only the mean is divided. Put x − mean in "
        "brackets.": weight * x - mean / std + bias,
        "eps stands outside the root and the division, so the weight multiplies only eps. It "
        "belongs under the root.": (x - mean) / x.std(axes, keepdims=True) + eps * weight + bias,
        "eps is added to the result. It belongs under the root, with the "
        "variance.": weight * (x - mean) / x.std(axes, keepdims=True) + eps + bias,
        "The bias is added to the divisor. It is added last.": weight * (x - mean) / (std + bias),
    })  # fmt: skip
    return _reshaped_back(y, slip)


@exercise(_tokens, "y", **_ANY_LEADING_AXES)
def rms_norm(x: NDArray, weight: NDArray, eps: float, slip: Slip) -> NDArray:
    axes = _feature_axes(x, slip)

    def average(values: NDArray) -> NDArray:
        return values.mean(axes, keepdims=True)

    count, centered = prod(x.shape[axis] for axis in axes), x - average(x)
    square = slip.pick(average(x * x), {
        "The variance stands where the mean of the squares belongs. RMS norm subtracts no mean "
        "before it squares.": average(centered**2),
        "The mean is squared. Square first, and then take the mean.": average(x) ** 2,
        "The values are summed and then squared. Square first, and then take the "
        "mean.": (average(x) * count) ** 2,
        "The values are averaged without being squared first.": average(x),
        "The values are doubled, not squared. A power is written **.": average(x * 2),
        "Absolute values are averaged, where the squares belong.": average(abs(x)),
        "Each value is rooted or made positive before the mean. The order is: square, mean, "
        "root.": average(abs(x)) ** 2,
        "The squares are never averaged, so each value is divided by its own size.": x * x,
        "The root is taken twice: once before eps is added, and once after.": average(x * x) ** 0.5,
        "The weight is applied before the root mean square is taken. It comes "
        "last.": average((x * weight) ** 2),
    })  # fmt: skip
    square = square * count / slip.pick(count, {
        "The squares are summed, and not averaged. Divide their sum by C.": 1,
        "The sum of squares is divided by C − 1. A mean divides by C.": count - 1,
        "The sum of squares is divided by the length of axis 0. A token has C values, on the last "
        "axis.": len(x),
        "The sum of squares is divided by x.size. A token has only C values.": x.size,
    })  # fmt: skip
    rms = slip.pick(np.sqrt(square + eps), {
        "eps is never added to the mean of the squares.": np.sqrt(square),
        cause("fixed_eps"): np.sqrt(square + 1e-5),
        "The eps argument is ignored, and 1e-6 is used.": np.sqrt(square + 1e-6),
        "The eps argument is ignored, and 1e-8 is used.": np.sqrt(square + 1e-8),
        "eps is added after the root is taken. It belongs under the root.": np.sqrt(square) + eps,
        "eps is added to the sum of squares. Add it to their mean.": np.sqrt(square + eps / count),
        "The division by C comes after the root. It belongs under it, before eps is "
        "added.": np.sqrt(square * count + eps) / count,
        "Both the division by C and eps come after the root. They belong under "
        "it.": np.sqrt(square / count) + eps,
        "eps is subtracted. It must be added.": np.sqrt(square - eps),
        "eps is squared, but it is added as it is.": np.sqrt(square + eps**2),
        "eps is added to x before squaring. Add it to the mean of the "
        "squares.": np.sqrt(average((x + eps) ** 2)),
        "The root is taken before the mean. The order is: square, mean, add eps, "
        "root.": average(np.sqrt(x * x + eps)),
        "The square root is missing.": square + eps,
        "The root covers only eps. Put the whole sum in brackets.": square + np.sqrt(eps),
        "Both eps and the square root are missing.": square,
        "You halve where you should take the root: ** binds tighter than /, so write "
        "** 0.5.": (square + eps) / 2,
        "** 1/2 is no root: it takes the first power and then divides by 2. Write "
        "** 0.5.": (square + eps) * 2,
        "x is divided by its length, the root of the sum of squares. It needs the mean of the "
        "squares, plus eps, under the root.": np.sqrt(square * count),
        "x is multiplied by its root mean square. It must be divided.": (square + eps) ** -0.5,
    })  # fmt: skip
    scaled = slip.pick(x / rms, {
        "The mean is subtracted from x. RMS norm only divides.": centered / rms,
        "x² is divided by the root mean square. It is x itself that must be.": x * x / rms,
        "x is never divided by its root mean square.": x,
        "The root mean square stands in the place of x divided by it.": rms,
        "The division is upside down: x goes on top.": rms / x,
        "eps is added after the division. It belongs under the root.": x / np.sqrt(square) + eps,
    })  # fmt: skip
    y = slip.pick(scaled * weight, {
        "eps is added to the result. It belongs under the root.":
            x / np.sqrt(square) * weight + eps,
        "The weight is ignored.": scaled,
        "The weight is added. It must multiply the result.": scaled + weight,
        "The result is divided by the weight. It must be multiplied.": scaled / weight,
        "The result is multiplied by 1 + weight, as some models do. Here it is by the weight "
        "alone.": scaled * (1 + weight),
    })  # fmt: skip
    return _reshaped_back(y, slip)


def _grouped(rng: Generator, number: int) -> Arguments:
    shape, groups = _GROUPINGS[number]
    return _layer(rng, number, shape, shape[1]) | {"groups": groups}


@exercise(
    _grouped,
    "y",
    on_error={
        rf"(?:{BROADCASTING}).*\n(?!.*mean).*\b(?:weight|bias)\b": (
            "The weight and the bias have one value for each channel, and NumPy lines shapes up "
            "from the right. Bring x̂ back to the shape of x first, and give them the shape "
            "(1, C, 1, ...), with as many axes as x."
        ),
        BROADCASTING: (
            "Two shapes do not line up. A group's statistics need keepdims=True, and fit only the "
            "grouped array. The weight and the bias fit only the shape of x, once they have the "
            "shape (1, C, 1, ...)."
        ),
        "array split does not result": (
            "np.split cuts along axis 0 unless it is told otherwise, and takes the number of "
            "pieces. It is the channels that are split into groups."
        ),
        "cannot reshape array": (
            "That reshape loses or invents values. Each of the N samples has its groups, and each "
            "group has C // groups channels with all their positions. The weight and the bias "
            "have C values each."
        ),
        r"AxisError|values to unpack|too many indices|axes don't match|tuple index out of": (
            "Your code expects a fixed number of axes, but x has from 2 to 5. A reshape with -1 "
            "gathers the positions, however many axes they have."
        ),
    },
)
def group_norm(
    x: NDArray, groups: int, weight: NDArray, bias: NDArray, eps: float, slip: Slip
) -> NDArray:
    samples, channels, positions = len(x), x.shape[1], prod(x.shape[2:])
    if slip("groups is the number of groups, not the number of channels in one."):
        groups = channels // groups
    run = channels // groups
    split = (samples, groups, run, positions)
    shape, axes = slip.pick((split, (2, 3)), {
        "A group's statistics are shared by all samples. Each sample has its own.":
            (split, (0, 2, 3)),
        "Each channel is normalized on its own, which is instance norm. A group's channels share "
        "their statistics.": (split, (3,)),
        "Each position is normalized on its own. A group's statistics cover all its channels and "
        "all their positions.": (split, (2,)),
        "All of a sample's channels share their statistics, which is layer norm. Each group has "
        "its own.": (split, (1, 2, 3)),
        "The axis that counts the groups is reduced. It must stay, and what lies inside a group "
        "is reduced.": (split, (1,)),
        "All channels are reduced at each position. A group's statistics cover its own channels "
        "and all their positions.": (split, (1, 2)),
        "The statistics are taken across the samples, over axis 0. They belong to one group of "
        "one sample.": (split, (0,)),
        "Each channel is normalized across the samples, which is batch norm. Here the statistics "
        "belong to one group of one sample.": (split, (0, 3)),
        "The whole array shares its statistics. Each group of each sample has its own.":
            (split, (0, 1, 2, 3)),
        "A group takes channels that lie apart. It must be a run of neighbours, so in the reshape "
        "the groups come before the channels in a group.":
            ((samples, run, groups, positions), (1, 3)),
        "The groups are the last axis of the reshape, so each takes values that lie apart. They "
        "must come right after the samples.": ((samples, -1, groups), (1,)),
        "The reshape has no axis for the samples before the groups, so it cuts up the batch and "
        "not each sample's channels.": ((groups, -1), (1,)),
        "Only the last axis is reduced. A group's statistics cover all its channels and all their "
        "positions.": ((-1, x.shape[-1] if x.ndim > 2 else run), (1,)),
        "The last axis is left out of the reduction. The grouped array has one axis more than "
        "x.": ((samples, groups, -1, x.shape[-1] if x.ndim > 2 else run), (2,)),
        "Only the first axis of positions is reduced with a group's channels, and there can be "
        "more.": ((samples, groups, -1, prod(x.shape[3:])), (2,)),
        "Only two axes of positions are reduced with a group's channels, and there can be more.":
            ((samples, groups, -1, prod(x.shape[4:])), (2,)),
    })  # fmt: skip
    x_hat = normalized(x, shape, axes, eps, "group", slip)
    if slip("The slices move on by one channel. Group g starts at g times a group's length."):
        x_hat = np.zeros_like(x)
        for start in range(groups):
            part = x[:, start : start + run]
            x_hat[:, start : start + run] = normalized(
                part, (samples, -1), (1,), eps, "group", Slip()
            )
    channel = np.arange(channels)
    if slip("Channel c takes the statistics of group c % groups. Its own is c // (C // groups)."):
        others = x.reshape(samples, groups, -1)[:, channel % groups]
        distances = x.reshape(samples, channels, -1) - others.mean(2, keepdims=True)
        x_hat = np.reshape(distances / np.sqrt(others.var(2, keepdims=True) + eps), x.shape)
    if slip("The weight and the bias are applied to x. They belong to the normalized x̂."):
        x_hat = x
    entry = slip.pick(channel, {
        "The weight and the bias are indexed by the group. Each channel has its own.":
            channel // run,
        "The weight and the bias are indexed by a channel's place in its group. Use its place "
        "among all C channels.": channel % run,
    })  # fmt: skip
    weight, bias = (steps.per_channel(vector[entry], x) for vector in (weight, bias))
    y = steps.affine(x_hat, weight, bias, slip)
    if slip("The weight and the bias are applied before normalizing. They come last."):
        y = normalized(x * weight + bias, shape, axes, eps, "group", slip)
    done = slip.pick(channel >= 0, {
        "Only the first group is filled in. Is the return inside the loop?": channel < run,
        "Only the last group is filled in. Is the line that stores it outside the "
        "loop?": channel >= channels - run,
        "The last group is never filled in. The loop stops one short.": channel < channels - run,
    })  # fmt: skip
    return slip.pick(np.where(steps.per_channel(done, x), y, 0), {
        "The result is left in groups. Reshape it to the shape of x.":
            y.reshape(samples, groups, -1),
        "The normalized groups are returned as they are. Reshape them to the shape of x, and apply "
        "the weight and the bias.": x_hat.reshape(samples, groups, -1),
        "The positions are left on one axis. Reshape the result to the shape of x.":
            y.reshape(samples, channels, -1),
        "Only the first sample is filled in. Is the return inside the loop?":
            np.concatenate([y[:1], 0 * y[1:]]),
    })  # fmt: skip
