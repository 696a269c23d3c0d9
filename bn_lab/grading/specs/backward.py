"""Set 3: the backward pass."""

import numpy as np
from numpy.typing import NDArray

from bn_lab.grading.feedback.slips import Slip
from bn_lab.grading.specs import steps
from bn_lab.grading.specs.inputs import batch
from bn_lab.grading.specs.spec import cause, exercise


def _columns(values: NDArray) -> NDArray:
    """A column for each channel."""
    return np.moveaxis(values, 1, -1).reshape(-1, values.shape[1])


def _statistics(x: NDArray, reduce: steps.Reduce, slip: Slip) -> tuple[NDArray, NDArray]:
    """The mean and the variance, which a learner may take over other axes than the sums."""
    axes = slip.pick(None, {
        "x̂ is made with statistics over axis 0 alone. They span the positions too.": (0,),
        "x̂ is made with statistics across the channels, over axis 1. Reduce every other axis.":
            (1,),
        "x̂ is made with the statistics of the whole array. Each channel has its own.":
            tuple(range(x.ndim)),
    })  # fmt: skip
    if axes is not None:
        return x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
    return reduce(np.mean, x), steps.variance_of(x, reduce, slip)


def _parameter_sums(
    dy: NDArray, x: NDArray, x_hat: NDArray, reduce: steps.Reduce, slip: Slip
) -> tuple[NDArray, NDArray]:
    """dweight and dbias."""
    total = slip.pick(lambda terms: reduce(np.sum, terms), {
        "A parameter's gradient is the sum over all its uses, not their mean.":
            lambda terms: reduce(np.mean, terms),
        "A parameter's gradient is divided by the number of samples. It is a plain sum.":
            lambda terms: reduce(np.sum, terms) / len(x),
        "A parameter's gradient is summed over axis 0 alone. The positions share the parameter "
        "too.": lambda terms: terms.sum(0),
        "A parameter's gradient is summed over all channels. Each channel has its own.": np.sum,
        "A parameter's gradient is summed across the channels. They must stay, and all other axes "
        "go.": lambda terms: terms.sum(1),
        "The terms are gathered in a column for each channel, but each row is summed. Sum the "
        "columns.": lambda terms: terms.sum(1).ravel(),
        "A parameter's gradient is not summed. It collects a term from every value in its "
        "channel.": lambda terms: terms,
    })  # fmt: skip
    dweight = slip.pick(total(dy * x_hat), {
        cause("weight_gradient_from_x"): total(dy * x),
        "dweight sums dy alone. Each term needs the x̂ that the weight multiplied.": total(dy),
        "dy and x̂ are summed apart, or dy is missing, and x̂ sums to 0. Multiply the two first, "
        "and then sum.": total(x_hat),
        "dweight is x̂, the derivative of one output. The chain rule multiplies that by dy, and "
        "sums.": x_hat,
        "A matrix product pairs each channel's dy with every channel's x̂. Multiply entry by entry, "
        "and sum.": _columns(dy).T @ _columns(x_hat),
        "dweight's terms are gathered, but not summed.": _columns(dy * x_hat),
        "dy is divided by x̂. The chain rule multiplies them.": total(dy / x_hat),
        "dweight sums dy times x̂². It needs x̂ only once.": total(dy * x_hat**2),
    })  # fmt: skip
    dbias = slip.pick(total(dy), {
        "dbias counts the values. Each one's derivative, 1, must be multiplied by its dy.":
            total(np.ones_like(dy)),
        "dbias is 1, the derivative of one output. The chain rule multiplies that by dy, and "
        "sums.": np.ones_like(total(dy)),
        "dbias is the number 1. The chain rule multiplies that derivative by dy, and sums over "
        "each channel.": np.ones(1),
        "dbias sums x̂, which gives 0. It should sum dy.": total(x_hat),
        "dbias sums x, where it should sum dy.": total(x),
        "dbias sums dy times x̂, as dweight does. The bias multiplies nothing.": total(dy * x_hat),
    })  # fmt: skip
    if slip("dweight and dbias have changed places. dweight comes first, and is the one with x̂."):
        dweight, dbias = dbias, dweight
    return dweight.squeeze(), dbias.squeeze()


@exercise(batch, "dweight, dbias", **steps.ANY_RANK)
def parameter_gradients(dy: NDArray, x: NDArray, eps: float, slip: Slip) -> tuple[NDArray, NDArray]:
    reduce = steps.reducer(x, slip)
    mean, var = _statistics(x, reduce, slip)
    if slip("x̂ is made from dy's mean and variance. It is x that the layer normalizes."):
        mean, var = reduce(np.mean, dy), reduce(np.var, dy)
    return _parameter_sums(dy, x, steps.standardized(x, mean, var, eps, slip), reduce, slip)


@exercise(batch, "dx", **steps.ANY_RANK)
def eval_backward(
    dy: NDArray, x: NDArray, weight: NDArray, running_var: NDArray, eps: float, slip: Slip
) -> NDArray:
    def average(values: NDArray) -> NDArray:
        return values.mean((0, *range(2, x.ndim)), keepdims=True)

    weight, var = steps.lined_up(weight, x, slip), steps.lined_up(running_var, x, slip)
    centered = x - average(x)
    var = slip.pick(var, {
        "The batch's own variance is used. Eval mode uses the running one.": average(centered**2),
        "The batch's own variance over axis 0 is used. Eval mode uses the running one.": x.var(0),
        "The variance of all of x is used. Eval mode uses each channel's running one.": x.var(),
        "The running variance is squared, but it is the square already.": var**2,
        "The square root of the running variance is taken twice.": np.sqrt(var),
    })  # fmt: skip
    divisor = steps.divisor_of(var, eps, slip)
    x_hat = centered / divisor
    through_mean, through_var = average(dy), x_hat * average(dy * x_hat)
    incoming = slip.pick(dy, {
        "That is the layer's slope alone. The chain rule multiplies it by dy.": np.ones_like(dy),
        "x stands where dy belongs. The gradient does not depend on the values of x.": x,
        "dy is multiplied by x. The layer is affine, so its slope does not depend on x.": dy * x,
        "dy is multiplied by x̂, as for dweight. The slope does not depend on x.": dy * x_hat,
        "The mean of dy is subtracted. In eval mode the mean is a constant, and no gradient flows "
        "through it.": dy - through_mean,
        "The mean of dy over the samples is subtracted. In eval mode the mean is a constant, and "
        "no gradient flows through it.": dy - dy.mean(0),
        "The mean of all of dy is subtracted. In eval mode the mean is a constant, and no gradient "
        "flows through it.": dy - dy.mean(),
        "That is the formula for training. In eval mode the statistics are constants, so only the "
        "direct path is left.": dy - through_mean - through_var,
        "dy is summed over each channel. dx has an entry for every value of x.":
            through_mean * x[:, 0].size,
        "Every value gets the sum of its channel's dy. Each needs its own dy.":
            through_mean * x[:, 0].size + 0 * dy,
        "Every value gets the mean of its channel's dy. Each needs its own dy.":
            through_mean + 0 * dy,
        "dx is divided by the number of values in a channel, but eval mode averages nothing.":
            dy / x[:, 0].size,
        "dy is multiplied by 1 − 1/n, as if the mean depended on x. In eval mode it is a "
        "constant.": dy * (1 - 1 / x[:, 0].size),
        "dx is divided by the number of samples, but eval mode averages nothing.": dy / len(x),
    })  # fmt: skip
    return slip.pick(incoming * weight / divisor, {
        cause("missing_gamma"): incoming / divisor,
        "dx is not divided by the standard deviation, which is part of the layer's slope.":
            incoming * weight,
        "dy is passed on as it is. It must be multiplied by the layer's slope.": incoming,
        "dx is divided by the weight. It must be multiplied.": incoming / weight / divisor,
        "dy is divided by the layer's slope. The chain rule multiplies by it, going backward too.":
            incoming * divisor / weight,
        "The layer's slope is added to dy. The chain rule multiplies them.":
            incoming + weight / divisor,
        "That is the layer's slope alone, one for each channel. The chain rule multiplies it by "
        "dy.": weight / divisor,
        "var + eps has the power −3/2, as in the derivative by the variance. The slope has −1/2.":
            incoming * weight / divisor**3,
        "eps is added after the division. It belongs under the root, with the variance.":
            incoming * weight / np.sqrt(var) + eps,
    })  # fmt: skip


def _shares_of_paths(x: NDArray, slip: Slip) -> tuple[float, float, float]:
    """What multiplies dy, the sum that comes through the mean, and that through the variance."""
    n = x[:, 0].size
    count = slip.pick(n, {
        cause("gradient_over_batch_size"): len(x),
        "dx uses sums over the channel, where it needs means. Divide by the number of values.": 1,
        "dx divides its sums by x.size, not by the number of values in one channel.": x.size,
        "dx divides its sums by the number of channels, not of values in one.": x.shape[1],
        "dx divides its sums by the number of positions. The samples count too.": x[0, 0].size,
        "dx divides its sums by n − 1. They are plain means, which divide by n.": n - 1,
        "dx divides its sums by n twice. A mean has divided by it already.": n * n,
    })  # fmt: skip
    each = 1 / count
    direct, mean, var = slip.pick((1, -each, -each), {
        cause("constant_statistics"): (1, 0, 0),
        cause("missing_mean_term"): (1, 0, -each),
        cause("missing_variance_term"): (1, -each, 0),
        "dx lacks the direct path, the term with dy itself.": (0, -each, -each),
        "The terms through the mean and the variance are added to dy. Both must be subtracted.":
            (1, each, each),
        "The term through the mean has the wrong sign. It is subtracted.": (1, each, -each),
        "The term through the variance has the wrong sign. It is subtracted.": (1, -each, each),
        "The term through the mean is a sum. Divide it by the number of values.": (1, -1, -each),
        "The term through the variance is a sum. Divide it by the number of values.":
            (1, -each, -1),
        "The term through the variance is twice too large. The square's 2 cancels the root's 1/2.":
            (1, -each, -2 * each),
        "The term through the variance is half what it should be. The square's 2 cancels the "
        "root's 1/2.": (1, -each, -each / 2),
        "The term through the variance lacks the factor −1/2 that comes from the root.":
            (1, -each, 2 * each),
        "dy is divided by n along with the two sums. Only they are.": (each, -each, -each),
        "dx is divided by n once more, though its means have divided by it already.":
            (each, -each * each, -each * each),
        "dx is n times too large. With n·dy in the brackets, divide the whole by n.":
            (count, -1, -1),
    })  # fmt: skip
    return direct, mean, var


@exercise(batch, "dx, dweight, dbias", **steps.ANY_RANK)
def backward(
    dy: NDArray, x: NDArray, weight: NDArray, eps: float, slip: Slip
) -> tuple[NDArray, NDArray, NDArray]:
    dx_is_last = slip("dx is returned last. The order is dx, dweight, dbias.")
    direct_share, mean_share, var_share = _shares_of_paths(x, slip)
    weight = steps.lined_up(weight, x, slip)
    gain = slip.pick(weight, {
        cause("missing_gamma"): 1,
        "dx is multiplied by the weight twice.": weight**2,
        "dx is divided by the weight. It must be multiplied.": 1 / weight,
    })  # fmt: skip
    power = slip.pick(-1, {
        "dx is not divided by the standard deviation.": 0,
        "dx is divided by var + eps, where its square root belongs.": -2,
        "dx is multiplied by the standard deviation. It must be divided.": 1,
    })  # fmt: skip
    reduce = steps.reducer(x, slip)
    mean, var = _statistics(x, reduce, slip)
    x_hat, divisor = steps.standardized(x, mean, var, eps, slip), steps.divisor_of(var, eps, slip)

    sum_of_dy, sum_with_x_hat = reduce(np.sum, dy), reduce(np.sum, dy * x_hat)
    mean_path, var_path = slip.pick((sum_of_dy, x_hat * sum_with_x_hat), {
        "The term through the variance lacks its factor x̂, outside the mean.":
            (sum_of_dy, sum_with_x_hat),
        "The term through the variance averages dy alone. It needs the mean of dy times x̂.":
            (sum_of_dy, x_hat * sum_of_dy),
        "The term through the variance uses each value's own dy times x̂. It needs their mean.":
            (sum_of_dy, x_hat**2 * dy * x[:, 0].size),
        "The term through the variance has both its x̂ inside the mean. One stays outside.":
            (sum_of_dy, reduce(np.sum, dy * x_hat**2)),
        "The term through the variance lacks one division by the standard deviation, as when "
        "x − mean stands for x̂.": (sum_of_dy, x_hat * sum_with_x_hat * divisor),
        "The term through the variance lacks a division by var + eps. The derivative of a power "
        "−1/2 has the power −3/2.": (sum_of_dy, x_hat * sum_with_x_hat * divisor**2),
        "The term through the variance has var + eps to the power 3/2. It must be −3/2.":
            (sum_of_dy, x_hat * sum_with_x_hat * divisor**6),
        "The term through the variance is not multiplied by the weight.":
            (sum_of_dy, x_hat * sum_with_x_hat / weight),
        "The term through the mean is not multiplied by the weight.":
            (sum_of_dy / weight, x_hat * sum_with_x_hat),
        "The term through the variance sums dy times x, where x − mean belongs.":
            (sum_of_dy, x_hat * reduce(np.sum, dy * x) / divisor),
        "The term through the variance averages dy times x, where x̂ belongs.":
            (sum_of_dy, x_hat * reduce(np.sum, dy * x)),
        "The term through the variance is divided by the standard deviation once too often.":
            (sum_of_dy, x_hat * sum_with_x_hat / divisor),
        "The term through the variance has x as its factor, where x̂ belongs.":
            (sum_of_dy, x * sum_with_x_hat),
        "The term through the variance has x as its factor, where x − mean belongs.":
            (sum_of_dy, x / divisor * sum_with_x_hat),
        "The term through the variance uses x throughout, where x̂ belongs.":
            (sum_of_dy, x * reduce(np.sum, dy * x)),
        "The term through the mean is not divided by the standard deviation.":
            (sum_of_dy * divisor, x_hat * sum_with_x_hat),
        "The term through the mean averages x. It needs the mean of dy.":
            (reduce(np.sum, x) / weight, x_hat * sum_with_x_hat),
        "The means in dx, of dy times the weight, are taken over all channels. Each channel has "
        "its own.": (
            (weight * dy).sum() / weight / x.shape[1],
            x_hat * (weight * dy * x_hat).sum() / weight / x.shape[1],
        ),
        "The two sums have changed places in dx. It is that of dy times x̂ that x̂ multiplies.":
            (sum_with_x_hat, x_hat * sum_of_dy),
        "The means in dx are taken over all channels. Each channel has its own.":
            (dy.sum() / x.shape[1], x_hat * (dy * x_hat).sum() / x.shape[1]),
        "The means in dx are taken over axis 0 alone. They span the positions too.":
            (dy.sum(0) * x[0, 0].size, x_hat * (dy * x_hat).sum(0) * x[0, 0].size),
    })  # fmt: skip
    direct, indirect = direct_share * dy, mean_share * mean_path + var_share * var_path
    if slip("dx is divided by a deviation without eps. It needs the same one as x̂."):
        divisor = np.sqrt(var)
    scale = gain * divisor**power
    dx = slip.pick(scale * (direct + indirect), {
        "The weight and the deviation scale dy alone. Put all three terms in brackets.":
            scale * direct + indirect,
        "Only the last term is divided by the deviation. Put all three in brackets.":
            gain * (direct + mean_share * mean_path) + scale * var_share * var_path,
        "The weight multiplies dy, but not the two other terms of dx.":
            scale * (direct + indirect / weight),
    })  # fmt: skip
    if slip("The parameters' gradients use dy times the weight. They need dy itself."):
        dy = dy * weight
    dweight, dbias = _parameter_sums(dy, x, x_hat, reduce, slip)
    return (dweight, dbias, dx) if dx_is_last else (dx, dweight, dbias)
