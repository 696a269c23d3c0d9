"""Set 13: porting between frameworks."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from bn_lab.grading.feedback.errors import BROADCASTING
from bn_lab.grading.feedback.slips import Slip
from bn_lab.grading.running.attempts import Arguments
from bn_lab.grading.specs import steps
from bn_lab.grading.specs.inputs import batch, positive
from bn_lab.grading.specs.spec import exercise

Statistics = tuple[NDArray, NDArray]  # a mean and a variance for each channel


def _keras_batch(rng: Generator, number: int) -> Arguments:
    drawn = batch(rng, number)
    x = np.moveaxis(drawn["x"], 1, -1).copy()
    return drawn | {"x": x, "momentum": (0.9, 0.75, 0.99, 0.2)[number % 4]}


@exercise(
    _keras_batch,
    "mean, var",
    only_when={
        "It is right on (N, C) input, and wrong once there are positions. Keras keeps its channels "
        "on the last axis, and reduces all the others.": lambda given: given["x"].ndim > 2,
        "It is right on input with four axes, but x has from 2 to 5. Build the axes from "
        "x.ndim.": lambda given: given["x"].ndim != 4,
    },
    on_error=steps.ANY_RANK["on_error"]
    | {
        BROADCASTING: (
            "The batch's statistics do not have the running ones' shape, (C,). Keras keeps its "
            "channels on the last axis. But axis= names the axes that disappear, so name all the "
            "others."
        )
    },
)
def keras_update(
    running_mean: NDArray, running_var: NDArray, x: NDArray, momentum: float, slip: Slip
) -> Statistics:
    rate = slip.pick(1 - momentum, {
        "Momentum weighs the new batch, as in PyTorch. In Keras it weighs the old value.": momentum,
        "The batch's weight is 1 / momentum. It must be 1 − momentum.": 1 / momentum,
        "The momentum argument is ignored, and Keras's default of 0.99 is used.": 0.01,
    })  # fmt: skip
    every = tuple(range(x.ndim))
    axes = slip.pick(every[:-1], {
        "Axis 1 is kept, as in PyTorch. Keras keeps its channels on the last axis.":
            (0, *every[2:]),
        "Only axis 0 is reduced. The positions belong to a channel too.": (0,),
        "Every axis is reduced, so the channels are mixed. The last must stay.": every,
        "Only the positions are reduced. Axis 0 must be reduced too.": every[1:-1],
        "The axis before the last is left out of the reduction. range stops before its end.":
            every[:-2],
        "Only axes 0 and 1 are reduced, whatever the rank. Build the axes from x.ndim.": (0, 1),
        "Only axes 0, 1 and 2 are reduced, whatever the rank. Build the axes from x.ndim.":
            (0, 1, 2),
    })  # fmt: skip
    if slip(
        "reshape(C, -1) does not gather a channel's values, since reshape keeps them in order. "
        "With the channels last, each row of C values holds one of every channel."
    ):
        x, axes = x.reshape(x.shape[-1], -1).T, (0,)
    mean, var = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
    n, samples = np.float64(x.size // mean.size), np.float64(len(x))
    mean = slip.pick(mean, {
        "The mean is only a sum. Divide it by the number of values in a channel.": mean * n,
        "The mean's sum is divided by the number of samples. The positions count too.":
            mean * n / samples,
    })  # fmt: skip
    var = slip.pick(var, {
        "Bessel's correction is applied, as in PyTorch. Keras keeps the biased variance.":
            var * n / (n - 1),
        "Bessel's correction is applied, with the number of samples. Keras applies none.":
            var * samples / (samples - 1),
        "The variance is multiplied by (n − 1) / n, but np.var is the biased one already.":
            var * (n - 1) / n,
        "The standard deviation stands where the variance belongs.": np.sqrt(var),
        "The unbiased standard deviation stands where the biased variance belongs.":
            np.sqrt(var * n / (n - 1)),
        "The variance is squared, but np.var is the square already.": var**2,
        "The variance is the mean of x², with no mean subtracted first.": var + mean**2,
        "The variance is only a sum of squares. Divide it by the number of values.": var * n,
        "The variance is taken over the whole array, not over each channel.": var * 0 + x.var(),
        "The batch's mean stands where its variance belongs.": mean,
        "Keras's eps of 0.001 is added to the variance. It has no part in the update.": var + 1e-3,
    })  # fmt: skip
    return steps.updated(running_mean, running_var, mean, var, rate, slip)


_EPS_PAIRS = [(0.5, 0.1), (1e-3, 1e-5), (1e-5, 1e-3), (0.01, 0.25), (2e-5, 1e-4), (0.1, 1e-3)]


def _trained_layer(rng: Generator, number: int) -> Arguments:
    """eps matters most where the variance is small, and is all there is in a dead channel."""
    channels, (old_eps, new_eps) = 2 + number // 2, _EPS_PAIRS[number % len(_EPS_PAIRS)]
    var = positive(rng, channels) / (100 if number else 1)
    if number % 4 == 3:
        var[-1] = 0
    gamma = positive(rng, channels) * (-1) ** np.arange(channels)
    return {"gamma": gamma, "var": var, "old_eps": old_eps, "new_eps": new_eps}


@exercise(_trained_layer, "gamma")
def absorb_eps(gamma: NDArray, var: NDArray, old_eps: float, new_eps: float, slip: Slip) -> NDArray:
    var = slip.pick(var, {
        "The variance is left out. Each eps counts only as part of var + eps.": 0 * var,
        "The variance is squared, but it is the square already.": var**2,
        "The square root of the variance is taken twice.": np.sqrt(var),
        "The channels' variances are averaged. Each channel needs its own.": var.mean(),
    })  # fmt: skip
    deviation = slip.pick(lambda eps: np.sqrt(var + eps), {
        "The square roots are missing. The layer divides by the root of var + eps.":
            lambda eps: var + eps,
        "eps is added to the standard deviation, not to the variance under the root.":
            lambda eps: np.sqrt(var) + eps,
        "eps is subtracted from the variance. It must be added.": lambda eps: np.sqrt(var - eps),
        "eps is squared, but it is added to the variance as it is.":
            lambda eps: np.sqrt(var + eps**2),
        "var + eps is squared, where its square root belongs.": lambda eps: (var + eps) ** 2,
    })  # fmt: skip
    old, new = deviation(old_eps), deviation(new_eps)
    if slip("The ratio is upside down. A larger new_eps divides by more, so gamma must grow."):
        old, new = new, old
    factor = slip.pick(new / old, {
        "gamma is unchanged, or the same eps is used twice. One divisor has old_eps, and the other "
        "new_eps.": np.ones_like(gamma),
        "gamma is divided by the new deviation, which the new layer will do once more. Multiply "
        "by it, and divide by the old one.": 1 / new,
        "That is the old layer's slope. The new layer will divide by its own deviation, so "
        "multiply by that too.": 1 / old,
        "gamma is multiplied by the new deviation, but not divided by the old one.": new,
        "The two deviations are multiplied. gamma needs their ratio.": new * old,
        "gamma is divided by both deviations. The new one must multiply it.": 1 / (new * old),
        "The square root of var + old_eps is missing.": new / old**2,
        "The square root of var + new_eps is missing.": new**2 / old,
        "old_eps is left out of the old deviation.": new / np.sqrt(var),
        "new_eps is left out of the new deviation.": np.sqrt(var) / old,
        "The difference of the two eps is used under one root. Each deviation has its own eps.":
            np.sqrt((var + new_eps - old_eps) / var),
        "gamma is multiplied by one root that holds both eps. It needs the ratio of two "
        "deviations, each with its own.": np.sqrt(var + new_eps - old_eps),
        "The new deviation holds both eps, but new_eps replaces the old one.":
            np.sqrt(var + new_eps + old_eps) / old,
        "old_eps is taken off the new deviation, but the new layer adds new_eps alone.":
            np.sqrt(var + new_eps - old_eps) / old,
        "Only new_eps is divided, and only by var. Put each var + eps in brackets.":
            np.sqrt(var + new_eps / var + old_eps),
        "old_eps is added after the division. Put var + old_eps in brackets.":
            np.sqrt((var + new_eps) / var + old_eps),
        "Only new_eps is divided. Put var + new_eps in brackets.":
            np.sqrt(var + new_eps / (var + old_eps)),
        "The ratio is halved, not rooted: ** binds tighter than /, so write ** 0.5.":
            (new / old) ** 2 / 2,
        "Each var + eps is followed by a halving, not a root: ** binds tighter than /, so write "
        "** 0.5.": (new / old) ** 2 / 4,
        "The old eps is added to the standard deviation, not to the variance under the root.":
            new / (np.sqrt(var) + old_eps),
        "gamma is scaled by the change in eps. It needs the ratio of the two deviations, which "
        "depends on var too.": 1 + new_eps - old_eps,
    })  # fmt: skip
    return slip.pick(gamma * factor, {
        "That is only the factor. Multiply gamma by it.": factor,
        "The factor multiplies var. It is gamma that must be scaled.": var * factor,
        "The factor is added to gamma. It must multiply it.": gamma + factor,
        "gamma is under the square root too. Only the ratio belongs there.":
            np.sqrt(gamma * factor**2),
        "gamma is shifted by the change in eps. It must be scaled, by the ratio of the two "
        "deviations.": gamma + new_eps - old_eps,
        "gamma is shifted by old_eps − new_eps, which would suit the variance. gamma must be "
        "scaled, by the ratio of the two deviations.": gamma + old_eps - new_eps,
        "gamma is shifted by the change in the deviation. It must be scaled, by their ratio.":
            gamma + new - old,
        "The variance is returned too. It stays as it is, so return gamma alone.":
            (gamma * factor, var + 0 * gamma),
        "That is a changed variance. Here the variance stays, and gamma changes.":
            var + old_eps - new_eps,
    })  # fmt: skip


def _rows(x: NDArray) -> NDArray:
    """A row for each channel."""
    return x.swapaxes(0, 1).reshape(x.shape[1], -1)


def _observed_step(rng: Generator, number: int) -> Arguments:
    drawn = batch(rng, number)
    rows = _rows(drawn["x"])
    # Every rank comes with the correction and without, and with a momentum on each side of 1/2.
    bessel, is_fast = (number + number // 4) % 2, number % 3 == 2
    momentum = round(rng.uniform(0.1, 0.4) + 0.5 * is_fast, 2 if number < 4 else 4)
    fed = rows.mean(1), rows.var(1, ddof=bessel)
    # An old mean near the batch's would hide the momentum.
    gap = (1 + positive(rng, len(rows))) * (-1) ** (number // 2)
    before = (fed[0] + gap).round(2), drawn["running_var"]
    after = tuple(old + momentum * (new - old) for old, new in zip(before, fed, strict=True))
    return {"x": drawn["x"], "before": before, "after": after}


def _is_corrected(given: Arguments) -> bool:
    return find_convention(**given, slip=Slip())[1]


@exercise(
    _observed_step,
    "momentum, bessel",
    only_when={
        "It misses Bessel's correction on some inputs. Ask whether the variance that went in is "
        "closer to the biased or the unbiased one: == is too strict for floats, and a fixed "
        "tolerance can hide the difference.": _is_corrected,
        "It finds Bessel's correction on some inputs that lack it. Ask whether the variance that "
        "went in is closer to the biased or the unbiased one: != is too strict for floats, and a "
        "fixed tolerance can hide the difference.": lambda given: not _is_corrected(given),
        "It is right on (N, C) input, and wrong once there are positions. They count in a "
        "channel's statistics, and in Bessel's n.": lambda given: given["x"].ndim > 2,
    },
    on_error=steps.ANY_RANK["on_error"]
    | {
        BROADCASTING: (
            "Two shapes do not broadcast. before and after each hold two vectors of shape (C,). "
            "The batch's statistics get that shape if you reduce every axis but 1."
        ),
        r"unsupported operand.*'tuple'": (
            "before and after are pairs. Take the running mean and the running variance out of "
            "each first."
        ),
        r"truth value of an array|arrays? can be converted to Python scalars|define __round__": (
            "That is an array with a value for each channel, where one value is needed. All "
            "channels follow the same convention, so pick one, or combine them."
        ),
    },
)
def find_convention(
    x: NDArray, before: Statistics, after: Statistics, slip: Slip
) -> tuple[float, bool]:
    (old_mean, old_var), (new_mean, new_var) = before, after
    rows = slip.pick(_rows(x), {
        "The batch's statistics are taken over all of x. Each channel has its own.":
            x.reshape(1, -1),
        "x[c] is sample c. Channel c is x[:, c].": x[0].reshape(1, -1),
        "reshape(C, -1) does not gather a channel's values, since reshape keeps them in order.":
            x.reshape(x.shape[1], -1),
        "The channels are taken from the last axis, or by reshape(-1, C). They are on axis 1.":
            x.reshape(-1, x.shape[1]).T,
    })  # fmt: skip
    mean, biased, unbiased = rows.mean(1), _rows(x).var(1), _rows(x).var(1, ddof=1)
    if x.ndim > 2 and slip(
        "The batch's mean keeps its axes of length 1, so it meets every channel's running mean. "
        "It needs the shape (C,)."
    ):
        mean = mean[:, None]
    moved, gap = new_mean - old_mean, mean - old_mean
    momenta = slip.pick(moved / gap, {
        "That momentum is the weight of the old value. PyTorch's is the weight of the new batch.":
            1 - moved / gap,
        "The momentum has the wrong sign. Take both differences from the old mean.": -moved / gap,
        "The momentum is upside down. It is the step taken, over the whole way to the batch's "
        "mean.": gap / moved,
        "The mean's step is not divided by the distance from the old mean to the batch's.": moved,
        "The step is divided by the batch's mean. It needs that mean's distance from the old one.":
            moved / mean,
        "The step is divided by the old mean. It needs the distance from there to the batch's.":
            moved / old_mean,
        "The distance to the batch's mean is measured from the new running mean, not the old.":
            moved / (mean - new_mean),
        "The old mean is added to the batch's. Their difference is needed.":
            moved / (mean + old_mean),
        "The new running mean stands where its step belongs. Subtract the old one from it.":
            new_mean / gap,
        "The old running mean is taken to be 0, but it is given in before.": new_mean / mean,
        "The momentum is not the ratio of the new running mean to the old. The batch's mean "
        "counts too.": new_mean / old_mean,
        "The differences of the means lack their brackets.": new_mean - old_mean / mean - old_mean,
        "The distance to the batch's mean lacks its brackets.": moved / mean - old_mean,
        "The mean's step lacks its brackets.": new_mean - old_mean / gap,
        "before and after have changed places.": -moved / (mean - new_mean),
        "The momentum is solved from the variance, as if that were biased. Solve it from the "
        "mean, which no correction touches.": (new_var - old_var) / (biased - old_var),
        "The momentum is solved from the variance, as if that were unbiased. Solve it from the "
        "mean, which no correction touches.": (new_var - old_var) / (unbiased - old_var),
    })  # fmt: skip
    momentum = slip.pick(momenta[0], {
        "There is a momentum for each channel. They are all the same, so return one number.":
            momenta,
        "Every channel's running mean is set against channel 0's mean. Pick the same channel "
        "throughout: before[0] holds one mean for each.": moved / (x[:, 0].mean() - old_mean),
        "The momentum is always PyTorch's default of 0.1. Solve the mean's update for it.": 0.1,
        "The channels' momenta are added up. They are all the same, so take one.": momenta.sum(),
    })  # fmt: skip
    # Wrong momenta differ between the channels, and averaging them is as common as picking one.
    if not np.allclose(momenta, momenta[0]) and slip(
        "The channels' momenta differ, and their average hides that. Right ones are all the same."
    ):
        momentum = momenta.mean()
    right_momenta = moved / (_rows(x).mean(1) - old_mean)
    fed = old_var + (new_var - old_var) / right_momenta
    bessel = bool(np.all(abs(fed - unbiased) < abs(fed - biased)))
    return momentum, slip.pick(bessel, {
        "The answer on Bessel's correction is reversed. With it, the variance divides by n − 1, "
        "as ddof=1 does.": not bessel,
        "Bessel's correction is never found. With the right momentum, undo the variance's blend, "
        "which takes a division by the momentum. Then ask whether what went in is closer to the "
        "biased or the unbiased variance, and not whether it is equal.": False,
        "Bessel's correction is always found. With the right momentum, undo the variance's blend, "
        "and ask whether what went in is closer to the biased or the unbiased variance: != is too "
        "strict for floats.": True,
        "Bessel's correction is found only on (N, C) input. Its n counts all the values in a "
        "channel, not only the samples.": bessel and x.ndim == 2,
        "That is the variance that went in. Return whether it is the unbiased one.": fed[0],
        "The answer on Bessel's correction is a word. Return True or False.":
            "yes" if bessel else "no",
        "The answer on Bessel's correction is in quotes, which makes it a string. Return True or "
        "False without them.": str(bessel),
        "There is an answer on Bessel's correction for each channel. They are all the same, so "
        "return one.": np.full(x.shape[1], bessel),
    })  # fmt: skip
