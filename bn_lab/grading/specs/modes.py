"""Set 2: the two modes."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from bn_lab.grading.feedback.errors import BROADCASTING
from bn_lab.grading.feedback.slips import Slip
from bn_lab.grading.running.attempts import Arguments
from bn_lab.grading.specs import steps
from bn_lab.grading.specs.inputs import batch
from bn_lab.grading.specs.spec import exercise


@exercise(batch, "y", **steps.ANY_RANK)
def inference(
    x: NDArray,
    running_mean: NDArray,
    running_var: NDArray,
    weight: NDArray,
    bias: NDArray,
    eps: float,
    slip: Slip,
) -> NDArray:
    mean, var, weight, bias = (
        steps.lined_up(vector, x, slip) for vector in (running_mean, running_var, weight, bias)
    )
    if slip("You normalize with the batch's statistics. Eval mode must use the running ones."):
        reduce = steps.reducer(x, slip)
        mean, var = reduce(np.mean, x), steps.variance_of(x, reduce, slip)
    else:
        axes, n = (0, *range(2, x.ndim)), x[:, 0].size
        own_mean, own_var = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
        mean, var = slip.pick((mean, var), {
            "The batch's own mean is subtracted. Eval mode uses the running one.": (own_mean, var),
            "The batch's own variance is used. Eval mode uses the running one.": (mean, own_var),
            "The running statistics are averaged over the channels. Each channel has its own.":
                (mean.mean(), var.mean()),
            "The running variance is squared, but it is the square already.": (mean, var**2),
            "The square root of the running variance is taken twice.": (mean, np.sqrt(var)),
            "Bessel's correction is applied to the running variance. Eval mode uses it as it "
            "is.": (mean, var * n / (n - 1)),
            "Bessel's correction is taken out of the running variance. Eval mode uses it as it "
            "is.": (mean, var * (n - 1) / n),
            "The running statistics are blended with the batch's first. Eval mode uses them as "
            "they are.": (0.9 * mean + 0.1 * own_mean, 0.9 * var + 0.1 * own_var),
        })  # fmt: skip
    return steps.output(x, mean, var, weight, bias, eps, slip)


@exercise(
    batch,
    "mean, var",
    only_when=steps.ANY_RANK["only_when"],
    on_error=steps.ANY_RANK["on_error"]
    | {
        BROADCASTING: (
            "Two shapes do not broadcast. The batch's mean and variance need the running ones' "
            "shape, (C,), so reduce every axis but 1. To subtract a mean from x on the way, give "
            "it the shape (1, C, 1, ...) with keepdims=True."
        )
    },
)
def running_update(
    running_mean: NDArray, running_var: NDArray, x: NDArray, momentum: float, slip: Slip
) -> tuple[NDArray, NDArray]:
    rate, reduce = steps.momentum_of(momentum, slip), steps.reducer(x, slip)
    var, mean = steps.running_variance(x, reduce, slip), steps.mean_of(x, reduce, slip)
    n = x[:, 0].size
    if slip("The variance is measured from the running mean. It needs the batch's own mean."):
        var = var + (mean - steps.per_channel(running_mean, x)) ** 2 * var / reduce(np.var, x)
    if slip("Bessel's correction is applied after the blend. Only the batch's variance gets it."):
        running_var = running_var * n / (n - 1)
    return steps.updated(running_mean, running_var, mean, var, rate, slip)


# (1 − momentum)² or its square is the share. A logarithm's rounding cannot tip these over, since
# doubling is exact in binary.
_EXACT_CASES = [(0.75, 0.0625), (0.5, 0.25), (0.5, 0.0625)]
_MOMENTA = (0.4, 0.3, 0.1, 0.8, 0.99, 0.2, 0.07, 0.013, 0.0007)
# None is a power of a momentum, where rounding would decide what a reversed momentum gives.
_SHARES = (0.02, 0.03, 0.05, 0.06, 0.08, 0.11, 0.12, 0.14, 0.15, 0.18, 0.21, 0.24, 0.25, 0.28, 0.33)
# How far past a whole number of batches the share is reached. Rounding goes down on the first.
_JUST_PAST, _WELL_PAST = (0.1, 0.4), (0.6, 0.9)


def _real_batches(momentum: float, share: float) -> float:
    return np.log(share) / np.log1p(-momentum)


def _forgetting(rng: Generator, number: int) -> Arguments:
    if number >= len(_MOMENTA):
        momentum, share = _EXACT_CASES[number - len(_MOMENTA)]
        return {"momentum": momentum, "share": share}
    momentum, (low, high) = _MOMENTA[number], _WELL_PAST if number % 3 == 2 else _JUST_PAST
    fitting = [share for share in _SHARES if low < _real_batches(momentum, share) % 1 < high]
    return {"momentum": momentum, "share": float(rng.choice(fitting))}


@exercise(
    _forgetting,
    "batches",
    only_when={
        "It is wrong only where the weight lands exactly on share. That is enough: the task says "
        "share or less.": lambda given: (given["momentum"], given["share"]) in _EXACT_CASES,
        "It is wrong only where one batch is enough.": lambda given: _real_batches(**given) <= 1,
        "It is wrong only where momentum is small. That can take thousands of batches, so a loop "
        "must not give up early.": lambda given: given["momentum"] < 0.1,
    },
    on_error={
        r"math domain error|expected a positive input|cannot convert float (?:NaN|infinity)": (
            "A logarithm gets a number that is not positive, or you divide by the logarithm of 1. "
            "The two that you need are those of share and of 1 − momentum."
        ),
        r"return arrays must be of ArrayType": (
            "np.log takes no base. Divide one logarithm by the other."
        ),
    },
)
def batches_to_forget(momentum: float, share: float, slip: Slip) -> int | float:
    momentum = steps.momentum_of(momentum, slip)
    share = slip.pick(share, {
        "share is what remains of the starting value, not what is forgotten.": 1 - share,
        "share is a fraction already, not a percentage.": share / 100,
        "The share argument is ignored, and 0.01 is used.": 0.01,
    })  # fmt: skip
    goal, step = np.log(share), np.log(1 - momentum)
    real = slip.pick(goal / step, {
        "The two logarithms have changed places. That of share goes on top.": step / goal,
        "The sign is wrong. Both logarithms are negative, so their ratio needs no "
        "minus.": -goal / step,
        "The logarithms are multiplied. They must be divided.": goal * step,
        "The logarithm of a ratio is not the ratio of two logarithms.": goal - step,
        "The logarithm of share has base 10, and the other base e. Use one base for both.":
            np.log10(share) / step,
        "The logarithm of share has base e, and the other base 10. Use one base for both.":
            goal / np.log10(1 - momentum),
        "The logarithm of share has base e, and the other base 2. Use one base for both.":
            goal / np.log2(1 - momentum),
        "The result is NaN, as from the logarithm of a negative number. The two that you need are "
        "those of share and of 1 − momentum.": np.nan,
        "The logarithm of 1 − momentum is missing below the line.": goal / (1 - momentum),
        "The logarithm of share is missing above the line.": share / step,
        "The logarithms are missing. The number of batches is an exponent.": share / (1 - momentum),
        "The weight is multiplied by 1 − momentum at each step, not divided by 1 + momentum.":
            -goal / np.log1p(momentum),
        "The logarithm is that of 1 + momentum. Each step multiplies the weight by 1 − momentum.":
            goal / np.log1p(momentum),
        "That follows the first batch's weight. The starting value's begins at 1, not at momentum.":
            max(0, (goal - np.log(momentum)) / step),
        "The weight starts at momentum. The starting value has all the weight at first, which is "
        "1.": max(1, (goal - np.log(momentum)) / step),
        "The logarithm of 1 − momentum is not 1 minus a logarithm.": goal / (1 - np.log(momentum)),
        "momentum stands for −log(1 − momentum). That is only an approximation, for a small "
        "momentum.": -goal / momentum,
        "1 / momentum is only a rule of thumb. The answer depends on share too.": 1 / momentum,
        "momentum is subtracted from the weight at each step. The weight is multiplied by "
        "1 − momentum instead.": (1 - share) / momentum,
    })  # fmt: skip
    batches = slip.pick(np.ceil(real), {
        "The number is rounded down, where the weight is still above share. Round up.":
            np.trunc(real),
        "The number is rounded to the nearest, where the weight can still be above share. Round "
        "up.": np.rint(real),
        "The number is not rounded. Batches are whole, so round up.": real,
        "The number is rounded to two decimals. Batches are whole, so round up.": np.round(real, 2),
        "It takes one batch too many where the weight lands exactly on share. The task says "
        "share or less.": np.floor(real) + 1,
        "The count is one too high. Before any batch, the count is 0 and the weight is "
        "1.": np.ceil(real) + 1,
        "The count is one too low. The batch that brings the weight to share or below counts "
        "too.": np.ceil(real) - 1,
        "1 is added after rounding to the nearest. Round up instead.": np.rint(real) + 1,
        "The logarithm is rounded before the division. Round the ratio.": np.ceil(goal) / step,
        "That is the weight that remains. Return the number of batches.":
            (1 - momentum) ** np.ceil(real),
        "The answer is always 0. If you loop, it never runs: the weight starts at 1, and the loop "
        "goes on while it is above share.": 0.0,
        "The answer is always 1. If you loop, it ends in its first turn: look at its condition, "
        "and at where the return stands.": 1.0,
    })  # fmt: skip
    return int(batches) if float(batches).is_integer() else batches
