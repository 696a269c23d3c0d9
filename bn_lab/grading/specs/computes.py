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
    if slip("That is the median. The mean is the sum over the count."):
        return reduce(np.median, x).squeeze()
    return steps.mean_of(x, reduce, slip).squeeze()


@exercise(batch, "y", **steps.ANY_RANK)
def forward(x: NDArray, weight: NDArray, bias: NDArray, eps: float, slip: Slip) -> NDArray:
    reduce = steps.reducer(x, slip)
    mean, var = steps.mean_of(x, reduce, slip), steps.variance_of(x, reduce, slip)
    if slip("The mean is taken over the whole array, not over each channel."):
        mean = x.mean(keepdims=True)
    x_hat = steps.standardized(x, mean, var, eps, slip)
    if slip("The weight and the bias are applied to x. They belong to the normalized x̂."):
        x_hat = x
    return steps.affine(x_hat, steps.per_channel(weight, x), steps.per_channel(bias, x), slip)


def _memory(rng: Generator, number: int) -> Arguments:
    shape = batch(rng, number // 2 + 1)["x"].shape
    return {"memory": numbers(rng, prod(shape)), "shape": shape, "channels_last": number % 2 == 1}


@exercise(
    _memory,
    "sums",
    only_when={
        "It is wrong only in channels-last order, where the channel changes with every "
        "element.": lambda given: given["channels_last"],
        "It is wrong only in the plain order, where a channel lies in one run of positions for "
        "each sample.": lambda given: not given["channels_last"],
    },
    on_error=steps.ANY_RANK["on_error"],
)
def sums_in_memory(
    memory: NDArray, shape: tuple[int, ...], channels_last: bool, slip: Slip
) -> NDArray:
    channels, positions = shape[1], prod(shape[2:])
    channels_last = slip.pick(channels_last, {
        "channels_last is ignored. In that order, the channel changes with every element.": False,
        "All memory is read as channels-last, whatever the argument says.": True,
        "The two layouts are swapped.": not channels_last,
    })  # fmt: skip
    run = 1 if channels_last else slip.pick(positions, {
        "A channel is not one block of memory. Each sample has its own run of it.": len(memory) // channels,
        "A channel's run covers all the position axes, not only the first.": prod(shape[2:3]),
        "A channel's run covers all the position axes, not only the last.": prod(shape[2:][-1:]),
    })  # fmt: skip
    sums = np.bincount(np.arange(len(memory)) // run % channels, memory, channels)
    return sums / (len(memory) // channels) if slip("Those are means. Return the sums.") else sums
