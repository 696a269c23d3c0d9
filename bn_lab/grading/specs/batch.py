"""Set 11: what is the batch?"""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from bn_lab.grading.feedback.errors import BROADCASTING
from bn_lab.grading.feedback.slips import Slip
from bn_lab.grading.running.attempts import Arguments
from bn_lab.grading.specs.family import normalized
from bn_lab.grading.specs.inputs import numbers, positive
from bn_lab.grading.specs.spec import cause, exercise

# The number of ghost batches, their size and the channels.
_GHOSTS = [
    (2, 3, 2), (3, 4, 2), (2, 4, 3), (4, 2, 3), (1, 5, 3), (3, 2, 4),
    (2, 5, 4), (5, 3, 2), (4, 3, 5), (5, 1, 3), (3, 6, 2), (6, 4, 3),
]  # fmt: skip
_PADDED_SHAPES = [(2, 3, 4), (3, 2, 4), (3, 2, 5), (4, 3, 5), (2, 4, 6), (5, 3, 4)]
_PADDING = (9.0, np.nan, 0.0, np.nan, -50.0, np.inf)
# Values of r and d before clipping: within, above and below the limits that come after them.
_CORRECTIONS = [(1.2, 0.25), (5.0, -4.0), (0.2, -0.25), (0.8, 4.0), (0.15, 3.5)]
_LIMITS = [(2.0, 1.0), (20.0, 50.0), (1.5, 0.5), (3.0, 2.0), (10.0, 0.75), (2.5, 30.0)]


def _ghosts(rng: Generator, number: int) -> Arguments:
    ghosts, size, channels = _GHOSTS[number]
    eps = (0.1, 0.5, 1e-5)[number % 3] if size > 2 else 0.25  # tiny batches may have no variance
    return {"x": numbers(rng, (ghosts * size, channels), 1), "size": size, "eps": eps}


@exercise(
    _ghosts,
    "x_hat",
    on_error={
        "could not broadcast input array": (
            "The rows that you store do not fit the place that you store them in. Ghost batch i "
            "starts at row i × size and has size rows, both in x and in the result."
        ),
        BROADCASTING: (
            "The statistics do not line up with the values. Reduce the axis inside a ghost batch "
            "with keepdims=True, and subtract them from the ghost batches, not from the whole of x."
        ),
        "cannot reshape array": (
            "That reshape does not fit. There are N // size ghost batches, each with size rows and "
            "C columns, and the result has the shape of x again."
        ),
        "array split does not result": (
            "np.split takes the number of pieces and not their size. There are N // size of them."
        ),
    },
)
def ghost_forward(x: NDArray, size: int, eps: float, slip: Slip) -> NDArray:
    samples, channels = x.shape
    if slip("size is the number of samples in a ghost batch, not the number of ghost batches."):
        size = samples // size
    split = (-1, size, channels)
    shape, axes = slip.pick((split, (1,)), {
        "The whole batch shares its statistics. Each ghost batch needs its own.": (split, (0, 1)),
        "The axis that counts the ghost batches is reduced. It must stay, and the samples inside "
        "each are reduced.": (split, (0,)),
        "The channels are reduced, so each sample is normalized on its own. Reduce the samples of "
        "a ghost batch.": (split, (2,)),
        "A ghost batch's channels are mixed. Each channel has its own statistics.": (split, (1, 2)),
        "The whole array shares one mean and one variance. Each channel of each ghost batch has "
        "its own.": (split, (0, 1, 2)),
        "A ghost batch takes samples that lie apart. It must be a run of neighbours, so in the "
        "reshape the ghost batches come first and size second.": ((size, -1, channels), (0,)),
        "The reshape puts size last, which mixes the channels, since reshape keeps the values in "
        "order. The channels must stay last.": ((-1, size), (1,)),
    })  # fmt: skip
    x_hat = normalized(x, shape, axes, eps, "ghost batch", slip)
    row, first, last = np.arange(samples), x[:size], x[-size:]
    done = slip.pick(row >= 0, {
        "Only the first ghost batch is filled in. Is the return inside the loop, or does the "
        "slice end at size and not size rows after its start?": row < size,
        "Only the last ghost batch is filled in. Is the line that stores it outside the "
        "loop?": row >= samples - size,
        "The last ghost batch is never filled in. range stops before its end, so let it run to "
        "N.": row < samples - size,
        "The first ghost batch is never filled in. Indices begin at 0.": row >= size,
        "The loop runs size times, which leaves ghost batches out. There are N // size of "
        "them.": row < size * size,
    })  # fmt: skip
    undone = x if not done.all() and slip("The rows that are not filled in still hold x.") else 0
    ghosts = x.reshape(split)
    spread = np.sqrt(ghosts.var(1, keepdims=True) + eps)
    windows = [_standardized(x[start : start + size], eps) for start in range(len(ghosts))]
    overlaid, short = np.zeros_like(x), np.zeros_like(ghosts)
    for start, window in enumerate(windows):
        overlaid[start : start + size] = window
        short[start, :-1] = _standardized(ghosts[start, : max(size - 1, 1)], eps)
    return slip.pick(np.where(done[:, None], x_hat, undone), {
        "Only the first ghost batch is returned. Is the return inside the loop?": x_hat[:size],
        "Only the last ghost batch is returned. Each turn of the loop must keep its "
        "result.": x_hat[-size:],
        "The last ghost batch is missing. range stops before its end, so let it run to "
        "N.": x_hat[:-size],
        "The first ghost batch is missing. Indices begin at 0.": x_hat[size:],
        "The ghost batches are still apart. Join them to the shape of x.": x_hat.reshape(split),
        "The ghost batches are joined side by side. They belong below each other, along "
        "axis 0.": np.hstack(list(x_hat.reshape(split))),
        "The slices move on by one row, so they overlap. Ghost batch i starts at row "
        "i × size.": overlaid,
        "The ghost batches overlap, since each starts one row after the last. It must start size "
        "rows after it.": np.vstack(windows),
        "Each slice is one row short. A slice stops before its end, so it needs no − 1.":
            short.reshape(x.shape),
        "Every ghost batch's statistics meet all the rows of x. Subtract them from the reshaped "
        "array, and reshape back.": (x - ghosts.mean(1, keepdims=True)) / spread,
        "Every ghost batch is normalized with the first one's statistics. Each needs its "
        "own.": (x - first.mean(0)) / np.sqrt(first.var(0) + eps),
        "Every ghost batch is normalized with the last one's statistics. Is that line outside the "
        "loop?": (x - last.mean(0)) / np.sqrt(last.var(0) + eps),
    })  # fmt: skip


def _standardized(rows: NDArray, eps: float) -> NDArray:
    return (rows - rows.mean(0)) / np.sqrt(rows.var(0) + eps)


def _padded(rng: Generator, number: int) -> Arguments:
    samples, _, length = shape = _PADDED_SHAPES[number // 2]
    lengths = length - 2 * np.arange(samples) % length
    if number == 3:
        lengths[:] = length  # no padding at all
    if number == 10:
        lengths[1] = 0  # a sample of nothing but padding
    mask = np.arange(length) < lengths[:, None]
    if number % 5 == 4 or number == 6:
        mask = np.roll(mask, 1, axis=1)  # padding at the start too
    x = numbers(rng, shape, 2)
    if number % 4 == 2:
        x[0, 0, 0] = 0  # real data may look like padding
    padding = _PADDING[number % len(_PADDING)] * (1 + np.arange(length) % 2)
    return {"x": np.where(mask[:, None], x, padding), "mask": mask}


@exercise(
    _padded,
    "mean, var",
    only_when={
        "It is wrong only where a whole sample is padding. Such a sample has no mean of its own, "
        "and must add nothing.": lambda given: not given["mask"].any(1).all(),
        "It is wrong only where the padding is infinite. Select the real data by the mask, "
        "whatever the padding holds.": lambda given: np.isinf(given["x"]).any(),
        "It is wrong only where the padding is NaN or infinite. These spoil any sum, even when "
        "they are multiplied by 0, so select the real data.": lambda given: (
            not np.isfinite(given["x"]).all()
        ),
    },
    on_error={
        "boolean index did not match": (
            "The mask has the shape (N, L), and x has the channels between those two axes. Apply "
            "the mask to one channel at a time, or move the channels to the end first."
        ),
        rf"(?s)(?:{BROADCASTING}).*\nat .*- *(?:mean|mu|m)": (
            "The mean has one value for each channel, and NumPy lines it up with the last axis. "
            "To meet axis 1 of x, it needs the shape (C, 1)."
        ),
        rf"{BROADCASTING}|Mask and data not compatible|Inconsistent shape": (
            "Two shapes do not line up. The mask is (N, L), so it needs an axis in the middle to "
            "meet x. A mean for each channel needs the shape (C, 1), and the sums run over axes 0 "
            "and 2. The count is one number for the whole mask."
        ),
        r"too many indices": (
            "An array has fewer axes than you index. The mask is (N, L) and has no channel axis, "
            "and what a mask selects is flat."
        ),
    },
)
def masked_moments(x: NDArray, mask: NDArray, slip: Slip) -> tuple[NDArray, NDArray]:
    samples, channels, length = x.shape
    x = slip.pick(x, {
        "reshape(C, -1) does not gather a channel's values, since reshape keeps them in order. "
        "Move the channel axis to the front first.":
            x.reshape(channels, samples, length).swapaxes(0, 1),
        "reshape(-1, C) does not gather a channel's values, since reshape keeps them in order. "
        "Move the channel axis to the end first.":
            x.reshape(samples, length, channels).swapaxes(1, 2),
    })  # fmt: skip
    marked, sample = mask[:, None], np.arange(samples)[:, None, None]
    real = np.broadcast_to(slip.pick(marked, {
        "The mask is ignored, so the padding counts as data.": True,
        "The mask is read the wrong way round. It is true at the real data.": ~marked,
        "Only NaN is left out. The padding may hold any value, and only the mask tells where it "
        "is.": ~np.isnan(x),
        "Only NaN and infinity are left out. The padding may hold any value, and only the mask "
        "tells where it is.": np.isfinite(x),
        "Zeros are taken for the padding. Only the mask tells where it is.": x != 0,
        "Real values that are 0 are left out too. Only the mask tells what is "
        "padding.": marked & (x != 0),
        "The padding is taken to be at the end of each sample. It may lie anywhere, so select by "
        "the mask itself.": np.arange(length) < marked.sum(2, keepdims=True),
        "Only the first sample is used. A channel spans all of them.": marked & (sample == 0),
        "Only the last sample is used. A channel spans all of them.":
            marked & (sample == samples - 1),
    }), x.shape)  # fmt: skip
    axes = slip.pick((0, 2), {
        "Only the samples are reduced. A channel spans the positions on axis 2 as well.": (0,),
        "Only the positions are reduced. A channel spans the samples on axis 0 as well.": (2,),
        "All channels are mixed into one number. Each needs its own statistics.": (0, 1, 2),
        "Axis 1 is reduced, but it holds the channels and must stay. Reduce the other two.": (1,),
        "Axes 0 and 1 are reduced, but axis 1 holds the channels and must stay.": (0, 1),
        "Axes 1 and 2 are reduced, but axis 1 holds the channels and must stay.": (1, 2),
        "Each sample gets statistics of its own, which are then averaged. All of a channel's real "
        "values must be taken together.": (-1,),
    })  # fmt: skip
    left_out = slip.pick(lambda values: 0, {
        "Multiplying by the mask does not remove NaN or infinity, since 0 times either is NaN. "
        "Select the real values, as np.where does.": lambda values: 0 * values,
    })  # fmt: skip
    chosen = slip.pick(real, {
        "The padding is kept, and the real data is set to 0. The mask is true at the real "
        "data.": ~real,
    })  # fmt: skip

    def total(values: NDArray) -> NDArray:
        return np.sum(values, axes, keepdims=True)

    def kept(values: NDArray) -> NDArray:
        return np.where(chosen, values, left_out(values))

    count = slip.pick(total(real), {
        "The count takes in the padding. Divide by the number of real values.": mask.size,
        "The count takes in the real values of all channels. One channel has as many as the mask "
        "has true entries.": real.sum(),
        "The count is x.size. Divide by the number of real values in one channel.": x.size,
        "The count is the number of samples. Divide by the number of real values.": samples,
        "The count is the length L. Divide by the number of real values in all samples.": length,
        "The count is that of the padding. The mask is true at the real values.": np.sum(~mask),
        "The sums are never divided by the number of real values.": 1,
    })  # fmt: skip
    mean = slip.pick(total(kept(x)) / count, {
        "The mean's sum takes in the padding. Leave it out first.": total(x) / count,
    })  # fmt: skip
    squares = slip.pick(kept((x - mean) ** 2), {
        "Padding that was set to 0 still lies a distance from the mean, and adds to the variance. "
        "Leave it out again after you subtract the mean.": (kept(x) - mean) ** 2,
        "The variance takes in the padding. It must be left out there too.": (x - mean) ** 2,
        "The squared distances are multiplied by the mask, which does not remove NaN or infinity. "
        "Select the real ones, as np.where does.": (x - mean) ** 2 * real,
        "The variance is the mean of x², with no mean subtracted first.": kept(x**2),
        "The variance averages the distances from the mean without squaring them.": kept(x - mean),
        "The variance averages absolute distances, not squared ones.": kept(abs(x - mean)),
        "The variance subtracts the mean itself from x². It is the distance from the mean that is "
        "squared.": kept(x**2 - mean),
        "The variance adds the mean to x. It must be subtracted.": kept((x + mean) ** 2),
    })  # fmt: skip
    var = slip.pick(total(squares) / count, {
        "The variance divides by n − 1. Here it must be the biased one, which divides by "
        "n.": total(squares) / (count - 1),
        "The variance is only a sum of squares. Divide it by the number of real "
        "values.": total(squares),
        "The variance's count takes in the padding. Divide by the number of real "
        "values.": total(squares) / mask.size,
        "The standard deviation stands where the variance belongs.":
            np.sqrt(total(squares) / count),
        "The variance is taken with the padding set to 0, but those zeros still count as data. "
        "Leave them out.": kept(x).var(axes, keepdims=True),
    })  # fmt: skip
    if axes == (-1,):  # the slip of averaging the samples' statistics
        mean, var = mean.mean(0), var.mean(0)
    rows = x.swapaxes(1, 2)[mask]  # one for each real position
    scrambled = x[np.broadcast_to(marked, x.shape)]
    so_far = [rows[:, : channel + 1] for channel in range(channels)]
    hidden = np.ma.array(x, mask=real)
    return slip.pick((mean.squeeze(), var.squeeze()), {
        "The padding is set to NaN, but mean and var do not skip NaN. np.nanmean and np.nanvar "
        "do.": _moments(np.where(real, x, np.nan), (0, 2)),
        "A masked array hides what its mask marks, and this mask marks the real data. Invert "
        "it.": _moments(hidden, (0, 2)),
        "The real values are selected, but then reduced over the channels. Reduce the other "
        "axis.": _moments(rows, 1),
        "A mask with the shape of x selects a flat array, and reshape(C, -1) does not sort that "
        "by channel. Select within each channel.": _moments(scrambled.reshape(channels, -1), 1),
        "A mask with the shape of x selects a flat array, and reshape(-1, C) does not sort that "
        "by channel. Select within each channel.": _moments(scrambled.reshape(-1, channels), 0),
        "Each channel's values are added to those of the channels before it. Start afresh for "
        "each.": np.transpose([_moments(values, None) for values in so_far]),
    })  # fmt: skip


def _moments(values: NDArray, axes: int | tuple[int, ...] | None) -> tuple[NDArray, NDArray]:
    return np.asarray(values.mean(axes)), np.asarray(values.var(axes))


def _renorm(rng: Generator, number: int) -> Arguments:
    """The running statistics are made to fit, so that every limit is met on every seed."""
    channels, eps = 2 + number // 3, (0.1, 0.01, 0.05)[number % 3]
    samples = channels + 1 + number % 3
    x = numbers(rng, (samples, channels), 1, 1) + 4 * np.arange(samples)[:, None]
    r, d = np.roll(_CORRECTIONS, -number, axis=0)[:channels].T
    running_var = (x.var(0) / r**2 + positive(rng, channels) / 10).round(2)
    running_mean = (x.mean(0) - d * np.sqrt(running_var)).round(2)
    r_max, d_max = (1.0, 0.0) if number == 10 else _LIMITS[number % len(_LIMITS)]  # no correction
    stored = {"running_mean": running_mean, "running_var": running_var}
    return {"x": x.round(2), **stored, "r_max": r_max, "d_max": d_max, "eps": eps}


@exercise(
    _renorm,
    "r, d",
    on_error={
        BROADCASTING: (
            "Two shapes do not line up. r and d have one value for each channel, so the batch's "
            "mean and variance are taken over axis 0."
        ),
        "truth value of an array": (
            "if, min and max need one value, and r and d have one for each channel. np.clip limits "
            "each entry of an array."
        ),
        r"clip\(\) (?:missing|takes)": "np.clip takes the values, then the two limits.",
        "^ZeroDivisionError": "d_max may be 0, so do not divide by it. d's lower limit is −d_max.",
    },
)
def renorm_corrections(
    x: NDArray,
    running_mean: NDArray,
    running_var: NDArray,
    r_max: float,
    d_max: float,
    eps: float,
    slip: Slip,
) -> tuple[NDArray, NDArray]:
    axis = slip.pick(0, {
        "The batch's statistics are taken over the whole array. Each channel has its own.": None,
    })  # fmt: skip
    mean, var = x.mean(axis), x.var(axis)
    var = slip.pick(var, {
        "The batch's variance divides by n − 1. x̂ is made with the biased one, which divides by "
        "n.": x.var(axis, ddof=1),
        "The batch's standard deviation stands where its variance belongs.": np.sqrt(var),
    })  # fmt: skip
    std, running_std = np.sqrt(var + eps), np.sqrt(running_var + eps)
    std, running_std = slip.pick((std, running_std), {
        cause("missing_eps"): (np.sqrt(var), np.sqrt(running_var)),
        cause("fixed_eps"): (np.sqrt(var + 1e-5), np.sqrt(running_var + 1e-5)),
        cause("eps_outside_root"): (np.sqrt(var) + eps, np.sqrt(running_var) + eps),
        "The square roots of both variances plus eps are missing.": (std**2, running_std**2),
        "You halve where you should take the root: ** binds tighter than /, so write "
        "** 0.5.": (std**2 / 2, running_std**2 / 2),
        "Both variances are used as they are, with no eps and no square root.": (var, running_var),
        "The batch's variance gets no eps. Both modes add it.": (np.sqrt(var), running_std),
        "The running variance gets no eps. Both modes add it.": (std, np.sqrt(running_var)),
        "running_var is used as a deviation, but it is a variance. Add eps and take the "
        "root.": (std, running_var),
        "The root of running_var + eps is missing.": (std, running_var + eps),
        "eps is added to the batch's deviation. It belongs under the root, with the "
        "variance.": (np.sqrt(var) + eps, running_std),
    })  # fmt: skip
    r = slip.pick(std / running_std, {
        "r is upside down. It undoes the division by the batch's deviation, so that goes on "
        "top.": running_std / std,
        "r is a ratio of variances. It must be one of deviations.": (std / running_std) ** 2,
        "r is a product of the two deviations. It must be their ratio.": std * running_std,
        "r is a difference of the two deviations. It must be their ratio.": std - running_std,
        "r lacks the batch's deviation, by which x̂ was divided.": 1 / running_std,
        "r is never divided by the running deviation.": std,
        "In r, eps is not added to each of the two variances.": np.sqrt(var / running_var),
        "In r, eps is added to the ratio of the variances. Add it to each of them "
        "first.": np.sqrt(var / running_var + eps),
        "In r, brackets are missing: eps must be added to each variance before you "
        "divide.": np.sqrt(var + eps / running_var + eps),
    })  # fmt: skip
    clipped_r = slip.pick(np.clip(r, 1 / r_max, r_max), {
        "r is not clipped.": r,
        "r is clipped from above only. Its lower limit is 1 / r_max.": np.minimum(r, r_max),
        "r is clipped from below only. Its upper limit is r_max.": np.maximum(r, 1 / r_max),
        "r always ends at its lower limit. Are the two limits, or minimum and maximum, the wrong "
        "way round?": r * 0 + 1 / r_max,
        "r always ends at its upper limit. Are minimum and maximum the wrong way "
        "round?": r * 0 + r_max,
        "r is clipped at 1 from below. Its lower limit is 1 / r_max.": np.clip(r, 1, r_max),
    })  # fmt: skip
    shift = slip.pick(mean - running_mean, {
        "d has the wrong sign. It starts from the batch's mean minus the running "
        "one.": running_mean - mean,
        "In d the two means are added. It needs their difference.": mean + running_mean,
        "d lacks the running mean.": mean,
        "d lacks the batch's mean.": -running_mean,
        "d is computed from x and not from its mean, so it has a row for each sample. It must be "
        "one vector.": x - running_mean,
        "The batch's mean is only a sum. Divide it by N.": x.sum(0) - running_mean,
        "The batch's mean is taken over the whole array. Each channel has its "
        "own.": x.mean() - running_mean,
    })  # fmt: skip
    d = slip.pick(shift / running_std, {
        "d is divided by the batch's deviation. Eval mode divides by the running one.": shift / std,
        "d is never divided by the running deviation.": shift,
        "d is divided by the running variance. It needs the root of that plus "
        "eps.": shift / running_var,
        "d is divided by running_var + eps, without the root.": shift / running_std**2,
        "d's running deviation has no eps under its root.": shift / np.sqrt(running_var),
        "d is multiplied by the running deviation. It must be divided.": shift * running_std,
        "In d, only the running mean is divided. Put the difference in "
        "brackets.": mean - running_mean / running_std,
        "d is computed from the clipped r. Find both first, and clip them "
        "last.": clipped_r * shift / std,
        "d is the running mean minus r times the batch's. But x̂ is centred already, so d is the "
        "difference of the means in running deviations.": running_mean - r * mean,
        "r stands in the place of d.": r,
    })  # fmt: skip
    clipped_d = slip.pick(np.clip(d, -d_max, d_max), {
        "d is not clipped.": d,
        "d is clipped from above only. Its lower limit is −d_max.": np.minimum(d, d_max),
        "d is clipped from below only. Its upper limit is d_max.": np.maximum(d, -d_max),
        "d is clipped at 0 from below. Its lower limit is −d_max.": np.clip(d, 0, d_max),
        "d is clipped at 1 / d_max from below. Its lower limit is "
        "−d_max.": np.clip(d, 1 / d_max if d_max else np.inf, d_max),
        "d is clipped at r_max. Its limits are −d_max and d_max.": np.clip(d, -r_max, r_max),
        "d always ends at its lower limit. Are the two limits, or minimum and maximum, the wrong "
        "way round?": d * 0 - d_max,
        "d always ends at its upper limit. Is a minus missing, or are minimum and maximum the "
        "wrong way round?": d * 0 + d_max,
    })  # fmt: skip
    return slip.pick((clipped_r, clipped_d), {
        "Neither r nor d is clipped. If you call np.clip, keep what it returns.": (r, d),
        "You return d and then r. The order is r, d.": (clipped_d, clipped_r),
    })  # fmt: skip
