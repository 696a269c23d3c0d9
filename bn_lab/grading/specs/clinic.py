"""Set 14: the clinic."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from bn_lab.grading.feedback.errors import BROADCASTING
from bn_lab.grading.feedback.slips import Slip
from bn_lab.grading.running.attempts import Arguments
from bn_lab.grading.specs import steps
from bn_lab.grading.specs.inputs import batch, numbers, positive
from bn_lab.grading.specs.spec import exercise

# A kind of layer is its means and its variances. Each is a pair: the value in one channel, and that
# in all the others. None leaves the ordinary values that were drawn.
_ORDINARY, _ZEROS, _ONES = (None, None), (0, 0), (1, 1)
_LAYERS = {
    # Broken
    "NaN mean": ((np.nan, None), _ORDINARY),
    "inf mean": ((np.inf, None), _ORDINARY),
    "-inf mean": ((-np.inf, None), _ORDINARY),
    "NaN var": (_ORDINARY, (np.nan, None)),
    "inf var": (_ORDINARY, (np.inf, None)),
    "NaN channel": ((np.nan, None), (np.nan, None)),
    "all NaN": ((np.nan, np.nan), (np.nan, np.nan)),
    "negative": ((0.5, 2), (-0.5, None)),
    "barely negative": (_ORDINARY, (-0.00001, None)),
    "untouched": (_ZEROS, _ONES),
    # Healthy, though most do not look it
    "ordinary": ((-1.5, None), (0.5, None)),
    "dead channel": ((0, None), (0, None)),
    "all dead": (_ZEROS, _ZEROS),
    "large": ((-70000, None), (70000, None)),
    "zero means": (_ZEROS, _ORDINARY),
    "unit vars": (_ORDINARY, _ONES),
    "one untouched": ((0, None), (1, None)),
    "half untouched": ((0, None), (None, 1)),
    "mean rose": ((0.01, 0), _ONES),
    "mean fell": ((-0.0002, 0), _ONES),
    "var rose": (_ZEROS, (1.01, 1)),
    "var fell": (_ZEROS, (0.9998, 1)),
    "reversed": (_ONES, _ZEROS),
}
# Each has broken and healthy layers, and no kind is in half of them: one slip costs some marks.
_CHECKPOINTS = [
    ("NaN mean", "ordinary", "untouched"),
    ("dead channel", "negative", "zero means"),
    ("unit vars", "one untouched", "inf var", "ordinary"),
    ("untouched", "mean rose", "large", "NaN var"),
    ("var fell", "-inf mean", "ordinary", "dead channel"),
    ("barely negative", "untouched", "mean fell", "ordinary", "reversed"),
    ("ordinary", "all NaN", "var rose", "unit vars", "negative"),
    ("zero means", "inf mean", "all dead", "NaN var", "one untouched", "NaN channel"),
    ("ordinary", "untouched", "var rose", "untouched", "mean rose", "large"),
    ("negative", "mean fell", "ordinary", "dead channel", "barely negative", "zero means"),
    ("inf var", "var fell", "NaN mean", "half untouched", "unit vars", "ordinary"),
    ("one untouched", "ordinary", "reversed", "negative", "ordinary", "large", "untouched"),
]
_PRIORS = (5, 16, 1, 10, 32, 8, 100, 0, 12, 7, 64, 20)
_BATCH_LENGTHS = [
    (3, 4, 5), (4, 2, 5, 6), (5, 3, 7), (6,), (7, 2), (3, 9, 4, 5),
    (8, 5, 2, 6, 4), (12, 3, 6), (4, 10), (2, 3, 6, 7, 8, 9), (9, 2, 7, 4),
    # So many rows that an array or a list of all of them stands out.
    tuple(range(150, 230)),
]  # fmt: skip
_BATCH_CHANNELS = (2, 3, 2, 2, 3, 2, 3, 4, 5, 4, 5, 3)
_MOMENTUM = 0.1


def _checkpoint(rng: Generator, number: int) -> Arguments:
    kinds = _CHECKPOINTS[number]
    shape = len(kinds), 2 if len(kinds) == 3 else 3
    means, variances = numbers(rng, shape), positive(rng, shape)
    for layer, kind in enumerate(kinds):
        chosen = np.arange(shape[1]) == (number + layer) % shape[1]
        for table, (one, others) in zip((means, variances), _LAYERS[kind], strict=True):
            if one is not None:
                table[layer, chosen] = one
            if others is not None:
                table[layer, ~chosen] = others
    return {"means": means, "variances": variances}


@exercise(
    _checkpoint,
    "broken",
    on_error={
        "truth value of an array": (
            "if, and, or and not need one value, and got a whole array. Reduce each test over a "
            "layer's channels with any or all first, and join arrays of verdicts with | and &."
        ),
        BROADCASTING: (
            "Tests of different shapes are joined. Reduce each over the channels, on axis 1, so "
            "that it has one Boolean for each layer."
        ),
        r"bool_?' object is not iterable": (
            "Python's any and all need several values, and got one. Compare a whole row inside "
            "their brackets."
        ),
        "numpy boolean (?:negative|subtract)": "A minus does not negate Booleans. ~ does.",
    },
)
def broken_layers(means: NDArray, variances: NDArray, slip: Slip) -> NDArray:
    axis = slip.pick(1, {
        "Axis 0 is reduced, which gives a verdict for each channel. A layer is a row, so reduce "
        "axis 1.": 0,
        "One verdict covers the whole checkpoint. Each layer needs its own, so reduce only "
        "axis 1.": None,
        "The channels are not reduced, so each gets a verdict. A layer needs one for its whole "
        "row.": (),
    })  # fmt: skip

    used = slip.pick(slice(None), {
        "Only a layer's first channel decides. All of them count.": slice(1),
        "Only a layer's last channel decides. Each turn of the loop overwrites the verdict of the "
        "one before.": slice(-1, None),
    })  # fmt: skip
    means, variances = means[:, used], variances[:, used]

    def some(test: NDArray) -> Any:
        return test.any(axis)

    def every(test: NDArray) -> Any:
        return test.all(axis)

    is_bad = slip.pick(lambda values: ~np.isfinite(values), {
        "Only NaN is found. Infinity is not finite either.": np.isnan,
        "Only infinity is found. NaN is not finite either, and == never finds it.": np.isinf,
        "Minus infinity is missed. It is not finite either.": lambda values: ~(values < np.inf),
        "Only plus infinity is found. NaN and minus infinity are not finite either, and == never "
        "finds a NaN.": np.isposinf,
    })  # fmt: skip
    bad_mean, bad_var = is_bad(means), is_bad(variances)
    not_finite = slip.pick(some(bad_mean | bad_var), {
        "Statistics that are not finite go unnoticed. np.isfinite tells them, whereas == never "
        "finds a NaN.": False,
        "Finite statistics count as broken. It is those that are not finite that "
        "do.": ~some(bad_mean | bad_var),
        "A single finite channel makes a layer count as broken. It is one that is not finite that "
        "does.": ~every(bad_mean | bad_var),
        "Only the means are tested for being finite. The variances must be too.": some(bad_mean),
        "Only the variances are tested for being finite. The means must be too.": some(bad_var),
        "A layer counts as not finite only if all its channels are. One such value is "
        "enough.": every(bad_mean | bad_var),
        "A layer counts as not finite only if both a mean and a variance are. Either is "
        "enough.": some(bad_mean) & some(bad_var),
        "One value that is not finite marks every layer. That test needs "
        "axis=1.": np.any(bad_mean | bad_var),
    })  # fmt: skip
    negative = slip.pick(some(variances < 0), {
        "A negative variance goes unnoticed. One in any channel, not only in all of them, breaks "
        "a layer.": False,
        "A variance of exactly 0 counts as broken. That is only a dead channel, and not "
        "negative.": some(variances <= 0),
        "A negative mean counts as broken. Only a variance cannot be "
        "negative.": some((means < 0) | (variances < 0)),
        "The means are tested for being negative. It is the variances that cannot "
        "be.": some(means < 0),
        "A positive variance counts as broken. It is a negative one that is.": some(variances > 0),
        "A variance below 1 counts as broken. Only one below 0 is.": some(variances < 1),
        "One negative variance marks every layer. That test needs axis=1.": np.any(variances < 0),
    })  # fmt: skip
    first_mean, first_var = slip.pick((0, 1), {
        "The initial variance is taken to be 0. A new layer has mean 0 and variance 1.": (0, 0),
        "The initial values have changed places. A new layer has mean 0 and variance 1.": (1, 0),
    })  # fmt: skip
    new_mean, new_var = means == first_mean, variances == first_var
    untouched = slip.pick(every(new_mean & new_var), {
        "A layer that was never updated goes unnoticed. It has mean 0 and variance 1 in every "
        "channel.": False,
        "A layer counts as never updated if its means are 0. Its variances must all be 1 as "
        "well.": every(new_mean),
        "A layer counts as never updated if its variances are 1. Its means must all be 0 as "
        "well.": every(new_var),
        "A layer counts as never updated if either its means or its variances have their initial "
        "values. It takes both.": every(new_mean) | every(new_var),
        "A layer counts as never updated if each channel has mean 0 or variance 1. It takes "
        "both.": every(new_mean | new_var),
        "One channel with its initial values makes a layer count as never updated. It takes all "
        "of them.": some(new_mean & new_var),
        "A single initial value makes a layer count as never updated. It takes all the means and "
        "all the variances.": some(new_mean | new_var),
        "Only the first channel is compared with the initial values. All of them must be.":
            every(new_mean[:, :1] & new_var[:, :1]),
        "Any variance that is not 0 passes for 1. Compare with 1 first, and call all on the "
        "result.": every(new_mean) & every(variances != 0),
        "all is called on the statistics themselves, where it only asks whether none is 0. Compare "
        "first, and call all on the result.": some(new_mean) & every(variances != 0),
        "Statistics that are merely near 0 and 1 count as never updated. They must be equal to "
        "them.": every((abs(means) < 0.05) & (abs(variances - 1) < 0.05)),
    })  # fmt: skip
    broken = slip.pick(not_finite | negative | untouched, {
        "No layer ever counts as broken. Any one of the three faults is enough, so join them with "
        "or, not with and.": not_finite & negative & untouched,
        "A layer must be both not finite and negative to count as broken. Either is "
        "enough.": not_finite & negative | untouched,
        "A layer must be both negative and never updated to count as broken. Either is "
        "enough.": not_finite | negative & untouched,
        "any and all have changed places. One bad value breaks a layer, but it takes all the "
        "initial values to show that it was never updated.":
            every(bad_mean | bad_var) | every(variances < 0) | some(new_mean & new_var),
        "The variances are ignored. They can be negative or not finite, and they are 1 in a layer "
        "that was never updated.": some(bad_mean) | every(new_mean),
        "The means are ignored. They must be finite too, and they are 0 in a layer that was never "
        "updated.": some(bad_var) | negative | every(new_var),
        "Every test must hold in all of a layer's channels. For a value that is negative or not "
        "finite, one is enough.": every(bad_mean | bad_var | (variances < 0) | new_mean & new_var),
    })  # fmt: skip
    if slip("A layer can get several entries, one from each if. Join the tests, or use elif."):
        tests = zip(not_finite, negative, untouched, strict=True)
        return np.hstack([[True] * sum(early) + [last] for *early, last in tests]).astype(bool)
    return slip.pick(broken, {
        "Every layer counts as broken, even one with ordinary statistics. Is a test the wrong way "
        "round, or always true?": np.ones_like(broken),
        "Every layer after a broken one counts as broken too. Start each layer's verdict "
        "afresh.": np.logical_or.accumulate(np.ravel(broken)),
        "The verdicts are the wrong way round. True means broken.": np.logical_not(broken),
        "The layers' verdicts are merged into one. Each layer needs its own.": np.any(broken),
        "You return the numbers of the broken layers. Return one Boolean for each "
        "layer.": np.flatnonzero(broken),
        "Only the broken layers get an entry. Each healthy one needs a False.":
            np.full(np.sum(broken), True),
    })  # fmt: skip


@exercise(
    lambda rng, number: batch(rng, number) | {"prior": _PRIORS[number]},
    "mean, var",
    only_when=steps.ANY_RANK["only_when"],
    on_error=steps.ANY_RANK["on_error"]
    | {
        BROADCASTING: (
            "The batch's statistics do not have the running ones' shape, (C,). Reduce every axis "
            "but axis 1, without keepdims."
        ),
        "^ZeroDivisionError": "prior may be 0, so do not divide by it alone. Divide by prior + n.",
    },
)
def adapt_statistics(
    running_mean: NDArray, running_var: NDArray, x: NDArray, prior: int, slip: Slip
) -> tuple[NDArray, NDArray]:
    n = slip.pick(len(x), {
        "n counts all the values in a channel. Here it is the number of samples, as prior "
        "is.": x[:, 0].size,
        "n is x.size. It must be the number of samples, which are on axis 0.": x.size,
        "n is the number of channels. The samples are on axis 0.": x.shape[1],
        "The batch counts as one sample. It stands for n of them.": 1,
    })  # fmt: skip
    p: Any = np.float64(prior)  # so that a slip's division by a prior of 0 does not raise
    total = p + n
    old, new = slip.pick((p / total, n / total), {
        "The two weights have changed places. The running statistics weigh prior, and the "
        "batch's weigh n.": (n / total, p / total),
        "The weighted sum is never divided by prior + n.": (p, n),
        "The weighted sum is divided by n alone. Divide by prior + n.": (p / n, 1),
        "The weighted sum is divided by prior alone. Divide by prior + n.": (1, n / p),
        "The weighted sum is divided by 2. Divide by the sum of its weights.": (p / 2, n / 2),
        "The weighted sum is divided by prior + n − 1. Divide by prior + n.":
            (p / (total - 1), n / (total - 1)),
        "Only the batch's term is divided by prior + n. Put the whole sum in "
        "brackets.": (p, n / total),
        "The batch's share is n / prior. It must be n out of prior + n.": (1 - n / p, n / p),
        "The running statistics' share is prior / n. It must be prior out of "
        "prior + n.": (p / n, 1 - p / n),
        "The batch's share lacks its brackets: n / n + prior divides first.": (-p, 1 + p),
        "The running statistics' share lacks its brackets: prior / prior + n divides "
        "first.": (1 + n, -n),
        "prior is used as a fraction, but it is a number of samples. Its share is prior out of "
        "prior + n.": (p, 1 - p),
        "prior is used as a momentum, but it is a number of samples. The batch's share is n out "
        "of prior + n.": (1 - p, p),
        "The two are averaged equally. Their weights are prior and n.": (0.5, 0.5),
        "A momentum of 0.1 is used. Here the weights are prior and n.": (1 - _MOMENTUM, _MOMENTUM),
        "The running statistics are kept whole. They need a weight too, so that the two add up "
        "to 1.": (1, n / total),
        "Both parts have the batch's share. The running statistics' is prior out of "
        "prior + n.": (n / total, n / total),
        "The running statistics are returned as they were. Is the batch's share cut to 0 by //, "
        "or is the blend not returned?": (1, 0),
        "The running statistics are not multiplied by prior.": (1 / total, n / total),
        "The batch's statistics are not multiplied by n.": (p / total, 1 / total),
        "Neither statistic is multiplied by its number of samples.": (1 / total, 1 / total),
        "The batch's statistics replace the running ones. The two must be blended.": (0, 1),
        "The batch's part is subtracted. The two parts must be added.": (p / total, -n / total),
        "The step leads away from the batch's statistics. The difference is new − old.":
            (1 + n / total, -n / total),
    })  # fmt: skip
    old, new, extra = slip.pick((old, new, 0), {
        "The divisor lacks its brackets: only prior divides, and n is added afterwards.":
            (1, n / p, n),
        "The divisor lacks its brackets: only n divides, and prior is added afterwards.":
            (p / n, 1, p),
        "1 minus the batch's share lacks its brackets, so the running statistics are multiplied "
        "by the share alone.": (-new, new, 1),
    })  # fmt: skip
    reduce = steps.reducer(x, slip)
    batch_mean, batch_var = steps.mean_of(x, reduce, slip), steps.variance_of(x, reduce, slip)
    keeps_axes = slip(
        "The batch's statistics keep their axes of length 1, so they broadcast against the running "
        "ones. Reduce without keepdims, to the shape (C,)."
    )
    if not keeps_axes:
        running_mean, running_var = (steps.per_channel(v, x) for v in (running_mean, running_var))
    mean, var = old * running_mean + new * batch_mean, old * running_var + new * batch_var
    var = slip.pick(var, {
        "The variance has a term for the distance between the two means. Here the two variances "
        "are simply blended.": var + old * new * (batch_mean - running_mean) ** 2,
        "The standard deviations are blended. Blend the variances themselves.":
            (old * np.sqrt(running_var) + new * np.sqrt(batch_var)) ** 2,
        "running_var is squared, but it is a variance already.":
            old * running_var**2 + new * batch_var,
        "The batch's variance is weighted by n − 1. Its weight is n, as for the "
        "mean.": var - new * batch_var / n,
        "The variances' weights are squared. They are the same as for the "
        "means.": old**2 * running_var + new**2 * batch_var,
        "The new variance is blended from running_mean. It needs "
        "running_var.": old * running_mean + new * batch_var,
        "The new variance is blended from the batch's mean. It needs the batch's "
        "variance.": old * running_var + new * batch_mean,
        "The batch's variance is measured from the blended mean. It must be from the batch's "
        "own.": var + new * (batch_mean - mean) ** 2,
        "The batch's variance is measured from the running mean. It must be from the batch's "
        "own.": var + new * (batch_mean - running_mean) ** 2,
    })  # fmt: skip
    return np.squeeze(mean + extra), np.squeeze(var + extra)


def _batches(rng: Generator, number: int) -> Arguments:
    """The batches' means drift, so the spread between them matters."""
    channels = _BATCH_CHANNELS[number]
    lengths = enumerate(_BATCH_LENGTHS[number])
    return {"batches": [numbers(rng, (rows, channels), 3 * (at % 4)) for at, rows in lengths]}


@exercise(
    _batches,
    "mean, var",
    on_gathering=(
        "It holds all the rows at once, as stacking the batches or listing their rows does. That "
        "earns nothing here: take one batch at a time, and keep only its count, mean and variance. "
        "To compare with the stacked rows, do that outside your function."
    ),
    only_when={
        "It is right on a single batch, so the mistake is in how batches are combined. Each "
        "weighs as much as it has rows, and the spread between their means adds to the "
        "variance.": lambda given: len(given["batches"]) > 1,
    },
    on_error={
        "inhomogeneous shape": (
            "The batches have different lengths, so they make no single array. Take each batch's "
            "count, mean and variance over axis 0, and combine those."
        ),
        r"'list' object has no attribute '(?:shape|mean|var|sum|size|ndim)'": (
            "That is a plain list and not an array. Loop over the batches, and turn your lists of "
            "statistics into arrays with np.array."
        ),
        "Axis must be specified|Length of weights|Shape of weights": (
            "np.average needs to know which axis the weights belong to. The batches are on axis 0."
        ),
        BROADCASTING: (
            "Two shapes do not line up. A batch's statistics are taken over axis 0, and have C "
            "values. To weigh a table of them, the counts must be a column and not a row."
        ),
    },
)
def exact_statistics(batches: list[NDArray], slip: Slip) -> tuple[NDArray, NDArray]:
    batches = slip.pick(batches, {
        "Only the first batch counts. Is the return inside the loop?": batches[:1],
        "Only the last batch counts. Each turn of the loop must add to the totals.": batches[-1:],
        "The first batch is left out. Indices begin at 0.": batches[1:],
        "The last batch is left out. The loop stops one short.": batches[:-1],
    })  # fmt: skip
    axis = slip.pick(0, {
        "A batch's statistics are taken over all its values. Each channel needs its own, over "
        "axis 0.": None,
    })  # fmt: skip

    def table(statistic: Callable[..., NDArray]) -> NDArray:
        return np.array([statistic(each, axis) for each in batches]).reshape(len(batches), -1)

    means, variances = table(np.mean), table(np.var)
    rows = np.array([[len(each)] for each in batches])
    counts = slip.pick(rows, {
        "A batch's count is its size, which takes in all channels. Count its "
        "rows.": rows * batches[0].shape[1],
        "The batches count equally. Each must be weighted by its number of rows.":
            np.full(rows.shape, rows.mean()),
    })  # fmt: skip
    n, number = counts.sum(), np.float64(len(batches))
    mean = slip.pick(np.sum(counts * means, 0) / n, {
        "In the mean, the batches count equally. Each must be weighted by its number of "
        "rows.": means.mean(0),
        "The weighted sum of the means is never divided by the number of rows.":
            np.sum(counts * means, 0),
        "The weighted sum of the means is divided by the number of batches, not of "
        "rows.": np.sum(counts * means, 0) / number,
        "The batches' means are not multiplied by their counts before the division by all "
        "rows.": means.sum(0) / n,
        "The mean is divided by n − 1. A mean divides by n.": np.sum(counts * means, 0) / (n - 1),
    })  # fmt: skip
    variances = slip.pick(variances, {
        "Each batch's variance has Bessel's correction already. Combine the biased ones, and "
        "correct once at the end.": variances * rows / (rows - 1),
        "A batch's standard deviation stands where its variance belongs.": np.sqrt(variances),
        "A batch's variance is squared, but np.var is the square already.": variances**2,
    })  # fmt: skip
    # Sums of squared distances: from each batch's own mean, and from there to the whole mean.
    within = slip.pick(np.sum(counts * variances, 0), {
        "The batches' variances count equally. Each must be weighted by its number of "
        "rows.": variances.mean(0) * n,
        "The batches' variances are added without being multiplied by their "
        "counts.": variances.sum(0),
        "A batch's biased variance is multiplied by its count minus 1. np.var divided by the "
        "count itself.": np.sum((counts - 1) * variances, 0),
        "The spread within each batch is missing. Their own variances count too.": 0,
    })  # fmt: skip
    distances = means - mean
    between = np.sum(counts * distances**2, 0)
    so_far = (counts * means).cumsum(0) / counts.cumsum(0)
    between = slip.pick(between, {
        "The spread between the batches' means is missing. Their squared distances from the "
        "whole mean add to the variance.": 0,
        "The spread between the means is subtracted. It must be added.": -between,
        "In the spread between the means, the batches count equally. Each must be weighted by its "
        "number of rows.": means.var(0) * n,
        "The squared distances between the means are averaged equally. Each must be weighted by "
        "its batch's number of rows.": np.mean(distances**2, 0) * n,
        "The squared distances between the means are not multiplied by their batches' "
        "counts.": np.sum(distances**2, 0),
        "The squared distances between the means are weighted by the counts minus 1. They need "
        "the counts themselves.": np.sum((counts - 1) * distances**2, 0),
        "Each batch is measured from the mean of the batches so far. It must be from the mean of "
        "them all, so find that first.": np.sum(counts * (means - so_far) ** 2, 0),
        "The distances between the means are not squared.": np.sum(counts * abs(distances), 0),
        "The counts are squared together with the distances between the means. Square only the "
        "distances.": np.sum((counts * distances) ** 2, 0),
        "The batches' means are squared without the whole mean being subtracted "
        "first.": np.sum(counts * means**2, 0),
        "The whole mean is subtracted from the mean of the squares without being "
        "squared.": np.sum(counts * (means**2 - mean), 0),
    })  # fmt: skip
    between = _merged_wrongly(counts, means, slip, between)
    squares = within + between
    var = slip.pick(squares / (n - 1), {
        "The variance lacks Bessel's correction. It must be the unbiased one, which divides by "
        "the number of all rows minus 1.": squares / n,
        "That is only the average of the batches' variances. It lacks the spread between their "
        "means, and counts all batches equally.": variances.mean(0),
        "That is only the batches' variances, averaged by their counts. It lacks the spread "
        "between their means, and one Bessel's correction at the end.": within / n,
        "The variance of the batches' means is taken with ddof=1, and with equal weights. Weigh "
        "them by their counts, and apply Bessel's correction once at the "
        "end.": variances.mean(0) + means.var(0) * number / (number - 1),
        "Bessel's correction counts the batches. Its n is the number of all "
        "rows.": squares / n * number / (number - 1),
        "Bessel's correction is upside down. It makes the variance larger, by "
        "n / (n − 1).": squares * (n - 1) / n**2,
        "Bessel's correction is applied twice.": squares * n / (n - 1) ** 2,
        "Bessel's correction covers only the spread within the batches. It applies to the whole "
        "variance.": within / (n - 1) + between / n,
        "Bessel's correction covers only the spread between the means. It applies to the whole "
        "variance.": within / n + between / (n - 1),
        "Bessel's correction covers only the mean of the squares. It applies after the squared "
        "mean is subtracted.": (squares + mean**2) / (n - 1),
        "n − 1 lacks its brackets, so 1 is subtracted after the division.": squares / n - 1,
        "The variance divides by the rows minus the number of batches, as a pooled variance does. "
        "Here it is the rows minus 1.": squares / (n - number),
        "The variance divides by the number of batches, not by the number of rows "
        "minus 1.": squares / number,
        "The variance is only a sum of squares. Divide it by the number of rows minus 1.": squares,
        "The biased variance is divided by n − 1, but not multiplied by n "
        "first.": squares / n / (n - 1),
    })  # fmt: skip
    if slip(
        "That is a moving average, in which late batches count most. Here every row counts the "
        "same, so weigh each batch by its number of rows."
    ):
        fading = (1 - _MOMENTUM) ** np.arange(len(batches))[::-1]
        mean = _MOMENTUM * fading @ means
        var = _MOMENTUM * fading @ variances + (1 - _MOMENTUM) ** number
    return mean, var


def _merged_wrongly(counts: NDArray, means: NDArray, slip: Slip, between: NDArray) -> NDArray:
    """The slips of merging one batch after another into a total. Without one, ``between`` stays."""
    after = counts.cumsum(0)
    before = after - counts
    jumps = means - ((counts * means).cumsum(0) - counts * means) / np.maximum(before, 1)
    weights = before * counts / after
    terms = slip.pick(None, {
        "In a merge, the squared distance between the two means has no weight. It needs the "
        "product of the two counts over their sum.": jumps**2,
        "In a merge, the squared distance between the two means is weighted by the new batch's "
        "count. It needs the product of the two counts over their sum.": jumps**2 * counts,
        "In a merge, the product of the two counts is not divided by their "
        "sum.": jumps**2 * before * counts,
        "In a merge, the distance between the two means is not squared.": jumps * weights,
        "In a merge, the mean is updated before its distance from the new batch's is "
        "taken.": (jumps * before / after) ** 2 * weights,
        "In a merge, the total count is updated too early. The weight of the squared distance "
        "needs the count from before.": jumps**2 * after * counts / (after + counts),
    })  # fmt: skip
    if terms is None:
        return between
    from_zero = slip("The first batch's distance from a starting mean of 0 is counted too.")
    return np.sum(terms if from_zero else terms[1:], 0)
