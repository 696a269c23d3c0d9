"""Set 10: folding, fusing and shipping."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from bn_lab.grading.feedback.errors import BROADCASTING
from bn_lab.grading.feedback.slips import Slip
from bn_lab.grading.running.attempts import Arguments
from bn_lab.grading.specs import steps
from bn_lab.grading.specs.inputs import numbers, positive
from bn_lab.grading.specs.spec import Draw, exercise

_OUTPUTS, _INPUTS = 0, 1  # the axes of a linear layer's weight
_WEIGHTS = [(2, 3), (3, 2), (2, 4), (4, 3), (3, 5), (5, 2)]
_NO_X = {
    r"name 'x' is not defined": (
        "There is no x here. Return a weight and a bias that are right for every x."
    ),
}


def _signed(rng: Generator, count: int) -> NDArray:
    return positive(rng, count) * (-1) ** np.arange(count)


def _layers(normalized_axis: int) -> Draw:
    """A linear layer, and a batch norm on its outputs or its inputs."""

    def draw(rng: Generator, number: int) -> Arguments:
        shape = _WEIGHTS[number % len(_WEIGHTS)]
        channels = shape[normalized_axis]
        return {
            "weight": numbers(rng, shape),
            "bias": numbers(rng, shape[_OUTPUTS]),
            "mean": numbers(rng, channels),
            "var": positive(rng, channels),
            "gamma": _signed(rng, channels),
            "beta": numbers(rng, channels),
            "eps": (0.1, 0.5, 1e-5, 0.25)[number % 4],
        }

    return draw


def _scale_of(gamma: NDArray, divisor: NDArray, var: NDArray, eps: float, slip: Slip) -> NDArray:
    return slip.pick(gamma / divisor, {
        "gamma is left out of the scale.": 1 / divisor,
        "The scale is gamma alone. The batch norm also divides by √(var + eps).": gamma,
        "eps is added after the division. It belongs under the root, with the variance.":
            gamma / np.sqrt(var) + eps,
        "The scale is upside down. It is gamma over the deviation.": divisor / gamma,
        "The scale divides by gamma. The batch norm multiplies by it.": 1 / (divisor * gamma),
    })  # fmt: skip


def _scaled(weight: NDArray, scale: NDArray, gamma: NDArray, axis: int, slip: Slip) -> NDArray:
    """The folded weight. The batch norm's channels lie along ``axis``."""
    factor = slip.pick(scale, {
        "The weight is returned unchanged. It must take over the batch norm's scale.":
            np.ones_like(scale),
        "The weight is divided by the scale. It must be multiplied.": 1 / scale,
        "The weight is multiplied by gamma alone. It needs the division by the deviation "
        "too.": gamma,
        "The weight is only divided by the deviation. It needs gamma too.": scale / gamma,
        "The weight is multiplied by gamma twice.": scale * gamma,
    })  # fmt: skip
    factor = np.expand_dims(factor, 1 - axis)
    return slip.pick(weight * factor, {
        "The weight is transposed. The new layer computes x @ weight.T too, so its weight has the "
        "old shape.": (weight * factor).T,
        "The scale is added to the weight. It must multiply it.": weight + factor,
        "A matrix product with the scale sums an axis of the weight away. Multiply entry by entry, "
        "with *.": (weight * factor).sum(axis),
    })  # fmt: skip


@exercise(
    _layers(_OUTPUTS),
    "weight, bias",
    on_error={
        **_NO_X,
        BROADCASTING + "|matmul|not aligned|out of bounds": (
            "The weight is (outputs, inputs), and the batch norm has one value for each output, so "
            "it scales the rows. A plain vector meets the last axis: give it the shape "
            "(outputs, 1) for the weight, and keep it flat for the bias."
        ),
    },
)
def fold_linear(
    weight: NDArray,
    bias: NDArray,
    mean: NDArray,
    var: NDArray,
    gamma: NDArray,
    beta: NDArray,
    eps: float,
    slip: Slip,
) -> tuple[NDArray, NDArray]:
    if slip("gamma and beta have changed places. gamma multiplies, and beta is added."):
        gamma, beta = beta, gamma
    divisor = steps.divisor_of(var, eps, slip)
    scale = _scale_of(gamma, divisor, var, eps, slip)
    from_bias = slip.pick(bias * scale, {
        "The linear layer's own bias is lost. It passes through the batch norm too.": 0,
        "The old bias is not scaled. It is added before the batch norm, which scales it.": bias,
    })  # fmt: skip
    from_mean = slip.pick(-mean * scale, {
        "The mean is not subtracted from the bias.": 0 * mean,
        "The mean is added to the bias. It must be subtracted.": mean * scale,
        "The mean is not scaled. The batch norm subtracts it first, and scales afterwards.": -mean,
    })  # fmt: skip
    normalized = slip.pick(from_bias + from_mean, {
        "The bias and the mean are not scaled. The batch norm scales their difference.":
            bias - mean,
        "The subtraction is the wrong way round. The mean is subtracted from the bias.":
            (mean - bias) * scale,
        "In the bias, gamma is left out of the scale.": (bias - mean) / divisor,
        "In the bias, the division by the deviation is left out.": (bias - mean) * gamma,
        "In the bias, you divide by the scale. It must multiply.": (bias - mean) / scale,
        "Only the mean is divided by the deviation. Put the difference in brackets.":
            gamma * bias - mean / divisor,
        "The scale is still a column when it meets the bias, which broadcasts to a matrix. The "
        "bias needs it flat.": (bias - mean) * scale[:, None],
    })  # fmt: skip
    folded_bias = slip.pick(normalized + beta, {
        "beta is left out of the bias.": normalized,
        "beta is subtracted. It must be added.": normalized - beta,
        "beta is scaled too. The batch norm adds it last.": normalized + beta * scale,
        "beta multiplies the bias. It must be added.": normalized * beta,
        "The bias is returned unchanged. It must pass through the batch norm.": bias,
    })  # fmt: skip
    if slip("The mean is subtracted from the weight. It belongs in the bias alone."):
        weight = weight - mean[:, None]
    folded_weight = _scaled(weight, scale, gamma, _OUTPUTS, slip)
    if slip("beta is added to the weight. What does not depend on x belongs in the bias."):
        folded_weight = folded_weight + beta[:, None]
    if slip("Only the first output is folded. Is the return inside the loop?"):
        folded_weight[1:], folded_bias[1:] = weight[1:], bias[1:]
    return folded_weight, folded_bias


@exercise(
    _layers(_INPUTS),
    "weight, bias",
    on_error={
        **_NO_X,
        r"matmul|not aligned": (
            "The weight is (outputs, inputs), and the batch norm's vectors have one value for each "
            "input. In a matrix product, such a vector goes to the right of the weight, or to the "
            "left of its transpose."
        ),
        BROADCASTING: (
            "This time the batch norm has one value for each input, so it scales the weight's "
            "columns. The bias has one for each output, so the batch norm's shift reaches it only "
            "through a matrix product with the weight."
        ),
    },
)
def fold_into_next(
    weight: NDArray,
    bias: NDArray,
    mean: NDArray,
    var: NDArray,
    gamma: NDArray,
    beta: NDArray,
    eps: float,
    slip: Slip,
) -> tuple[NDArray, NDArray]:
    if slip("gamma and beta have changed places. gamma multiplies, and beta is added."):
        gamma, beta = beta, gamma
    divisor = steps.divisor_of(var, eps, slip)
    scale = _scale_of(gamma, divisor, var, eps, slip)
    from_mean = slip.pick(-mean * scale, {
        "The shift lacks the mean's part. It is what the batch norm makes of x = 0.": 0 * mean,
        "In the shift, the mean's part is added. It must be subtracted.": mean * scale,
        "In the shift, the mean is not scaled. The batch norm subtracts it first, and scales "
        "afterwards.": -mean,
        "In the shift, the mean is divided by the deviation but not multiplied by gamma.":
            -mean / divisor,
        "In the shift, the mean is multiplied by gamma but not divided by the deviation.":
            -mean * gamma,
        "In the shift, the mean is divided by the scale. It must be multiplied.": -mean / scale,
    })  # fmt: skip
    shift = slip.pick(from_mean + beta, {
        "beta is left out of the shift.": from_mean,
        "In the shift, beta is subtracted. It must be added.": from_mean - beta,
        "In the shift, beta is scaled too. The batch norm adds it last.": from_mean + beta * scale,
    })  # fmt: skip
    moved = slip.pick(np.sum(weight * shift, _INPUTS), {
        "The shift goes through the scaled weight. It is added after the scale, so it meets the "
        "original weight.": (weight * scale) @ shift,
        "The shift's part is subtracted from the bias. It must be added.": -weight @ shift,
        "The shift is added up without the weight. It passes through the linear layer as any "
        "input does.": shift.sum(),
        "The products of the weight and the shift are all added up together. Each output has its "
        "own sum, over its row.": np.sum(weight * shift),
        "The products of the weight and the shift are averaged. A linear layer sums them.":
            np.mean(weight * shift, _INPUTS),
    })  # fmt: skip
    folded_bias = slip.pick(bias + moved, {
        "The linear layer's own bias is lost. Add it to what the shift contributes.": moved,
        "The linear layer's own bias is subtracted. It must be added.": moved - bias,
        "The old bias multiplies the shift's part. The two must be added.": moved * bias,
        "The bias is returned unchanged. The batch norm's shift passes through the weight, and "
        "adds to it.": bias,
        "That is the batch norm's shift. It must still pass through the linear layer.": shift,
    })  # fmt: skip
    return _scaled(weight, scale, gamma, _INPUTS, slip), folded_bias


# (groups, inputs per group, outputs per group, kernel)
_CONVOLUTIONS = [
    (2, 2, 3, 1), (1, 2, 3, 4), (2, 1, 3, 4), (3, 2, 1, 4), (2, 3, 2, 4), (3, 2, 4, 5),
    (2, 2, 5, 3), (3, 1, 2, 5), (4, 3, 2, 3), (2, 4, 3, 2), (3, 3, 5, 2), (4, 2, 6, 3),
]  # fmt: skip


def _transposed(rng: Generator, number: int) -> Arguments:
    groups, inputs_each, outputs_each, kernel = _CONVOLUTIONS[number]
    return {
        "weight": numbers(rng, (groups * inputs_each, outputs_each, kernel)),
        "scale": _signed(rng, groups * outputs_each),
        "groups": groups,
    }


@exercise(
    _transposed,
    "weight",
    only_when={
        "It is wrong only where there are several groups. Each run of inputs takes its own run of "
        "the scales.": lambda given: given["groups"] > 1,
    },
    on_error={
        BROADCASTING: (
            "The scale does not line up with the weight. It has groups times outputs per group "
            "values, but axis 1 holds only one group's outputs, and axis 0 holds inputs. Match "
            "each group's inputs with that group's scales, and leave an axis for the kernel."
        ),
        r"cannot reshape|equal division": (
            "That split does not fit. Axis 0 is groups times inputs per group. Axis 1 is already "
            "one group's outputs, so only axis 0 and the scale are divided by groups."
        ),
        r"out of bounds for axis": (
            "An index runs past the end. Axis 0 counts all inputs, axis 1 only one group's "
            "outputs, and the scale all outputs. An input's group is its index over the inputs "
            "per group, rounded down."
        ),
        r"values to unpack|too many indices|tuple index out of": (
            "The weight has three axes, (inputs, outputs per group, kernel), and the scale has one."
        ),
        r"^ZeroDivisionError": "Axis 1 is one group's outputs already. Do not divide it again.",
    },
)
def fold_transposed(weight: NDArray, scale: NDArray, groups: int, slip: Slip) -> NDArray:
    inputs, outputs_each, _ = weight.shape
    inputs_each = inputs // groups
    source, target = np.indices((inputs, outputs_each))
    group = slip.pick(source // inputs_each, {
        "Every group gets the first group's scales. Axis 1 counts the outputs within a group, so "
        "add where that group's outputs start.": 0 * source,
        "Every group gets the last group's scales. Each has its own run of them.":
            np.full_like(source, groups - 1),
        "The inputs are dealt out to the groups in turn, as % or tile does. A group's inputs are "
        "neighbours.": source % groups,
        "An input's index is divided by the number of groups. Its group comes from dividing by the "
        "inputs per group.": source // groups,
        "An input's index is divided by the outputs per group. Its group comes from dividing by "
        "the inputs per group.": source // outputs_each,
        "% gives an input's place within its group. The group comes from //.": source % inputs_each,
    })  # fmt: skip
    output = slip.pick(group * outputs_each + target, {
        "The scales are dealt out to the groups in turn. A group's outputs are neighbours, so "
        "split the scale with the groups first.": target * groups + group,
        "The scale is indexed by axis 0, as for a plain convolution. Here that axis holds the "
        "inputs.": source,
        "The weight is cut into one run for each output. But within a group, the outputs take "
        "turns along axis 1.": (source * outputs_each + target) // inputs_each,
        "A whole group gets the scale with the group's number. Each of its outputs has its "
        "own.": group,
        "A whole group gets its first output's scale. Each output has its own.":
            group * outputs_each,
        "Group k's scales are taken to start at k. They start at k times the outputs per group.":
            group + target,
        "Group k's scales are taken to start at k times the inputs per group. It is the outputs "
        "per group that count.": group * inputs_each + target,
        "Group k's scales are taken to start at k times the number of groups. It is the outputs "
        "per group that count.": group * groups + target,
        "The group's number is multiplied by the output's. The output's is added to where the "
        "group's outputs start.": group * target,
    })  # fmt: skip
    factor = scale[output]
    factor = slip.pick(factor, {
        "The weight is divided by the scale. It must be multiplied.": 1 / factor,
        "Only the first group is scaled. Is the return inside the loop?":
            np.where(group == 0, factor, 1),
        "The first group is not scaled. The groups are numbered from 0.":
            np.where(group > 0, factor, 1),
        "The last group is not scaled. range(groups) already stops at the last one.":
            np.where(group < groups - 1, factor, 1),
        "Only the first input is scaled. Is the return inside the loop?":
            np.where(source == 0, factor, 1),
        "Axis 1 is divided by the groups, so some outputs are not scaled. It holds only one "
        "group's outputs already.": np.where(target < outputs_each // groups, factor, 1),
        "Only the last group is scaled. Each turn of the loop must keep its result.":
            np.where(group == groups - 1, factor, 1),
        "Only each group's first input is scaled. All its inputs feed its outputs.":
            np.where(source % inputs_each == 0, factor, 1),
        "Group k's scales go to input k alone. They belong to the whole k-th run of inputs.":
            np.where(source < groups, scale[source % groups * outputs_each + target], 1),
        "The runs of inputs are cut as long as the runs of outputs. A group's number of inputs is "
        "the length of axis 0 over the groups.":
            np.append(scale, np.ones(weight.size))[source - source % outputs_each + target],
        "Every input is multiplied by the scales of all the groups. It feeds only its own "
        "group.": scale.reshape(groups, -1).prod(0)[target],
    })[:, :, None]  # fmt: skip
    folded = slip.pick(weight * factor, {
        "The scale is added to the weight. It must multiply it.": weight + factor,
        "The scale replaces the weight. It must multiply it.": np.ones_like(weight) * factor,
    })  # fmt: skip
    if slip("The weight is still split into groups. Give it back its own shape."):
        return folded.reshape(groups, inputs_each, outputs_each, -1)
    return folded
