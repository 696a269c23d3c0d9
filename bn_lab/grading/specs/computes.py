"""Set 1: what the layer computes."""

from math import prod

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from bn_lab.grading.feedback.slips import Slip
from bn_lab.grading.running.attempts import Arguments
from bn_lab.grading.specs import steps
from bn_lab.grading.specs.inputs import batch, numbers
from bn_lab.grading.specs.spec import exercise


@exercise(batch, "means", **steps.ANY_RANK)
def channel_means(x: NDArray, slip: Slip) -> NDArray:
    reduce = steps.reducer(x, slip)
    means = steps.mean_of(x, reduce, slip).squeeze()
    return slip.pick(means, {
        "That is the median. The mean is the sum over the count.": reduce(np.median, x).squeeze(),
        "Only the first position is used. A channel spans all of them.":
            x.reshape(*x.shape[:2], -1)[..., 0].mean(0),
        "A channel's total includes the channels before it. Start it at 0 for each "
        "channel.": np.cumsum(means),
        "Only the last sample reaches the total, as with = in the place of +=.":
            x[-1].reshape(x.shape[1], -1).mean(1) / len(x),
        "Only each channel's last value reaches the total, as with = in the place of +=.":
            x[-1].reshape(x.shape[1], -1)[:, -1] / x[:, 0].size,
        "Axis 0 and the last axis are reduced, whatever the rank. Reduce every axis but 1.":
            x.mean(0).mean(-1),
        "x.T reverses all the axes, which puts the channels first only on (N, C) input. Swap "
        "axes 0 and 1 instead.": x.T.reshape(x.shape[1], -1).mean(1),
        "The mean is taken across the channels, after they are gathered. Reduce the other axis.":
            x.swapaxes(0, 1).reshape(x.shape[1], -1).mean(0),
        "The first sample is left out of the total. Indices begin at 0.":
            x[1:].reshape(len(x) - 1, x.shape[1], -1).sum((0, 2)) / x[:, 0].size,
        "That is the mean of channel 0 alone. Return one for each channel.": x[:, 0].mean(),
        "That is the mean of channel 1 alone. Return one for each index on axis 1.": x[:, 1].mean(),
        "x[1] is sample 1, not axis 1. Return a mean for each index on axis 1.": x[1].mean(),
    })  # fmt: skip


@exercise(batch, "y", **steps.ANY_RANK)
def forward(x: NDArray, weight: NDArray, bias: NDArray, eps: float, slip: Slip) -> NDArray:
    reduce = steps.reducer(x, slip)
    mean, var = steps.mean_of(x, reduce, slip), steps.variance_of(x, reduce, slip)
    if slip("The mean is taken over the whole array, not over each channel."):
        mean = x.mean(keepdims=True)
    weight, bias = steps.lined_up(weight, x, slip), steps.lined_up(bias, x, slip)
    return steps.output(x, mean, var, weight, bias, eps, slip)


def _memory(rng: Generator, number: int) -> Arguments:
    shape = batch(rng, number // 2 + 1)["x"].shape
    return {"memory": numbers(rng, prod(shape)), "shape": shape, "channels_last": number % 2 == 1}


@exercise(
    _memory,
    "sums",
    only_when={
        "It is wrong only where the shape is (N, C), with no positions.": (
            lambda given: len(given["shape"]) == 2
        ),
        "It is wrong only in channels-last order, where the channel changes with every "
        "element. So the next position is C elements on, and the next sample C times the number of "
        "positions.": lambda given: given["channels_last"],
        "It is wrong only in the plain order, where a channel lies in one run of positions for "
        "each sample. So the next channel is one run on, and the next sample C "
        "runs.": lambda given: not given["channels_last"],
        "It is right where the shape has four axes, but it can have from 2 to 5.": (
            lambda given: len(given["shape"]) != 4
        ),
    },
    on_error={
        r"(?s)AxisError.*dimension 1\b.*memory|too many indices.*1-dimensional": (
            "memory is flat: it has one axis. Reshape it first, to the order in which it is stored."
        ),
        r"AxisError|values to unpack|too many indices|axes don't match|tuple index out of": (
            "Your code expects a fixed number of axes, but shape has from 2 to 5. Build the axes "
            "and shapes from len(shape)."
        ),
        r"float\d*' object cannot be interpreted|only integers|must be integers": (
            "A size or an index must be an int. / gives a float, and so does np.prod of the empty "
            "shape[2:] of an (N, C) tensor. Use // and int()."
        ),
    },
)
def sums_in_memory(
    memory: NDArray, shape: tuple[int, ...], channels_last: bool, slip: Slip
) -> NDArray:
    samples, channels, positions = shape[0], shape[1], prod(shape[2:])
    channels_last = slip.pick(channels_last, {
        "Channels-last memory is read as if it were in the plain order. In it, the channel "
        "changes with every element: it lies in the shape (N, ..., C).": False,
        "All memory is read as channels-last, whatever the argument says.": True,
        "The two layouts are swapped.": not channels_last,
    })  # fmt: skip
    plain_run = slip.pick(positions, {
        "In the plain order a channel is not one block of memory. Each sample has its own run of "
        "it.": samples * positions,
        "A channel's run covers all the position axes, not only the first.": prod(shape[2:3]),
        "A channel's run covers all the position axes, not only the last.": prod(shape[2:][-1:]),
        "A channel's run covers all the position axes, not only two.": prod(shape[2:4]),
        "The lengths of the position axes are added. A run's length is their "
        "product.": sum(shape[2:]),
        "A run is taken to be a whole sample. Its length is the product of the position axes "
        "alone.": channels * positions,
        "A run is taken to hold C values. It holds one for each position.": channels,
    })  # fmt: skip
    last_run = slip.pick(1, {
        "In channels-last order a channel is not one block of memory. It comes back every C "
        "elements.": samples * positions,
    })  # fmt: skip
    if channels_last:
        channels = slip.pick(channels, {
            "The number of channels is read from the end of shape. But shape is always "
            "(N, C, ...), however the memory is ordered.": shape[-1],
        })  # fmt: skip
    place = np.arange(len(memory))
    owner = place // (last_run if channels_last else plain_run) % channels
    sample = place // (len(memory) // samples)
    counted = slip.pick(place >= 0, {
        "Only the first sample is summed. A channel spans all of them.": sample == 0,
        "Only the last sample is summed. Each must add to the sums, as += does.":
            sample == samples - 1,
        "Only each channel's last value is kept. Each must add to its sum, as += does.":
            np.isin(place, [place[owner == c].max(initial=-1) for c in range(channels)]),
        "The last element of memory is left out. range stops before its end by "
        "itself.": place < place[-1],
        "The first element of memory is left out. Indices begin at 0.": place > 0,
    })  # fmt: skip
    sums = np.bincount(owner, memory * counted, channels)
    stored = memory.reshape((samples, *shape[2:], shape[1]) if channels_last else shape)
    by_sample = np.bincount(sample * channels + owner, memory, samples * channels)
    return slip.pick(sums, {
        "All of memory is added up. Each channel needs a sum of its own.": memory.sum(),
        "Those are means. Return the sums.": sums / (samples * positions),
        "The samples are not added up, so each has sums of its own.":
            by_sample.reshape(samples, channels),
        "In the plain order the samples are not added up, so each has sums of its own.":
            sums if channels_last else by_sample.reshape(samples, channels),
        "In the plain order only the samples are added up. The positions must be summed too.":
            sums if channels_last else memory.reshape(samples, shape[1], -1).sum(0),
        "In the plain order, axis 1 is summed. But axis= names the axes that disappear, and the "
        "channels must stay.": sums if channels_last else stored.sum(1),
        "Python's sum adds along the first axis only. An array's own sum method adds up all its "
        "values.": (np.moveaxis(stored, -1, 1) if channels_last else stored).sum(0),
        "In channels-last order each row of C values is summed. It is the rows that must be added "
        "up.": memory.reshape(-1, shape[1]).sum(1) if channels_last else sums,
        "Only the samples are added up. The positions must be summed too.": stored.sum(0),
        "In channels-last order, axis 1 of the reshaped memory is kept. The channels are on its "
        "last axis.": stored.sum((0, *range(2, stored.ndim))),
        "In the plain order, the last axis is kept. The channels are on axis 1.":
            stored.sum(tuple(range(stored.ndim - 1))),
        "The channel axis is summed. But axis= names the axes that disappear, and the channels "
        "must stay.": stored.sum(-1 if channels_last else 1),
    })  # fmt: skip
