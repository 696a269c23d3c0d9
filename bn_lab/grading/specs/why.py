"""Set 4: why it helps."""

import numpy as np
from numpy.linalg import norm
from numpy.random import Generator
from numpy.typing import NDArray

from bn_lab.grading.feedback.errors import BROADCASTING
from bn_lab.grading.feedback.slips import Slip
from bn_lab.grading.running.attempts import Arguments
from bn_lab.grading.specs import steps
from bn_lab.grading.specs.inputs import batch, numbers, positive
from bn_lab.grading.specs.spec import exercise


@exercise(batch, "weight, bias", **steps.ANY_RANK)
def undo(x: NDArray, eps: float, slip: Slip) -> tuple[NDArray, NDArray]:
    reduce = steps.reducer(x, slip)
    mean, var = steps.mean_of(x, reduce, slip), steps.variance_of(x, reduce, slip)
    divisor = steps.divisor_of(var, eps, slip)
    weight = slip.pick(divisor, {
        "A weight of 1 leaves x̂ as it is. It must undo the layer's division.": np.ones_like(var),
        "The weight has the wrong sign. A division is undone by multiplying by the same "
        "number.": -divisor,
        "eps is subtracted. The weight must be just what the layer divided by, which has eps "
        "added under the root.": np.sqrt(var) - eps,
        "The weight is 1 over the standard deviation. It must multiply by what the layer divided "
        "by, which includes eps.": var**-0.5,
        "The root is taken twice. It is the variance that goes under it, not the standard "
        "deviation.": np.sqrt(divisor),
    })  # fmt: skip
    bias = slip.pick(mean, {
        "A bias of 0 leaves the mean at 0. It must put back what the layer subtracted.": 0 * mean,
        "The layer subtracts the mean, so the bias must add it, not subtract it again.": -mean,
        "The bias is divided by the deviation. It is added last, when the weight has already "
        "undone that division.": mean / divisor,
        "The bias is the mean over the standard deviation. It is added last, and needs no "
        "scaling.": mean / np.sqrt(var),
        "The bias is the mean over the variance. It needs no scaling.": mean / var,
        "The bias is multiplied by the deviation. It is added after the weight, so it needs no "
        "scaling.": mean * divisor,
        "That bias normalizes x once more. It must put back the mean instead.": -mean / divisor,
        "eps is added to the mean. The layer adds it only to the variance.": mean + eps,
        "The bias is the mean of the whole array. Each channel has its own.": x.mean(),
    })  # fmt: skip
    if slip("With a weight of 1 and a bias of 0, the layer returns x̂. They must turn x̂ into x."):
        return np.array(1.0), np.array(0.0)
    if slip("The bias comes first in your result. The order is weight, bias."):
        weight, bias = bias, weight
    return weight.squeeze(), bias.squeeze()


def _sgd_step(rng: Generator, number: int) -> Arguments:
    length = 2 + number // 2
    w = (1 + positive(rng, length)).round(1) * (-1) ** (np.arange(length) // 2)
    # Behind a batch norm the gradient is at right angles to w. An antisymmetric matrix makes it so.
    upper = np.diag(rng.integers(2, 4, length - 1), 1)
    return {
        "w": w,
        "gradient": ((upper - upper.T) @ w).round(1),
        "lr": (0.5, 0.1, 0.25)[number % 3],
        "scale": (2.0, 3.0, 0.5, 1.5)[number % 4],
    }


@exercise(
    _sgd_step,
    "angle",
    on_error={
        r"converted to Python scalars|truth value of an array": (
            "A whole vector stands where one number belongs. The sides of the triangle are the "
            "lengths of the vectors, which np.linalg.norm gives."
        ),
        r"has no attribute 'norm'|name 'norm' is not": "A vector's length is np.linalg.norm(v).",
        r"'math' has no attribute 'arc(\w+)'": "The math module calls it a{0}, and NumPy arc{0}.",
        r"math domain error|expected a number in range": (
            "That function has no value there. A root needs a sum of squares, and a sine or a "
            "cosine lies between −1 and 1. The ratio of the step to the weights is a tangent."
        ),
    },
)
def turning_angle(w: NDArray, gradient: NDArray, lr: float, scale: float, slip: Slip) -> NDArray:
    step, radius = slip.pick((norm(gradient), norm(w)), {
        "The vectors are divided entry by entry. The sides of the triangle are their "
        "lengths.": (gradient, w),
        "The absolute values are divided entry by entry. A vector's length is one number, the "
        "root of its sum of squares.": (abs(gradient), abs(w)),
        "The gradient is used entry by entry. The step's length is one number.":
            (gradient, norm(w)),
        "The weights are used entry by entry. Their length is one number.": (norm(gradient), w),
        "That is the step, entry by entry. Compare its length with that of the weights.":
            (gradient, 1),
        "w and the gradient are left out. The angle depends on both their lengths.": (1, 1),
        "The length of the weights multiplies the step, where it should divide it. a / b * c "
        "multiplies by c, so use brackets.": (norm(gradient), 1 / norm(w)),
        "Both lengths are squared. A length is the root of the sum of squares.":
            (gradient @ gradient, w @ w),
        "The length of the weights is squared. It enters the triangle only once.":
            (norm(gradient), w @ w),
        "The length of the gradient is squared. It enters the triangle only once.":
            (gradient @ gradient, norm(w)),
        "Absolute values are added up. A length is the root of the sum of squares.":
            (norm(gradient, 1), norm(w, 1)),
        "The entries are added up. A length is the root of the sum of their squares.":
            (gradient.sum(), w.sum()),
        "The length of the weights is left out. The same step turns a longer vector less.":
            (norm(gradient), 1),
        "len gives the number of entries. A vector's length is the root of its sum of squares.":
            (norm(gradient), len(w)),
        "The length of the gradient is left out. The step is lr times the gradient.": (1, norm(w)),
    })  # fmt: skip
    step = step * slip.pick(lr, {
        "The learning rate is left out. The step is lr times the gradient.": 1,
        "The gradient is divided by the learning rate. It must be multiplied.": 1 / lr,
        "The learning rate is squared. It enters the step only once.": lr**2,
    })  # fmt: skip
    radius = radius * scale ** slip.pick(2.0, {
        "The scale enters only once, but it acts twice: the weights grow by it, and the gradient "
        "at the scaled weights shrinks by it.": 1,
        "The scale cancels or is left out. The weights grow by it, but the gradient shrinks by it, "
        "since the loss stays the same.": 0,
        "The step is multiplied by the scale. Larger weights turn less: they grow by the scale, "
        "and their gradient shrinks by it.": -1,
        "The scale's square multiplies the step, where it should divide it. Is a bracket missing "
        "after a division?": -2,
        "The scale enters three times. It acts once on the weights and once on the gradient.": 3,
        "The scale enters four times. It acts once on the weights and once on the gradient.": 4,
    })  # fmt: skip
    if slip("The scale is doubled, not squared. A square is ** 2."):
        radius = radius * 2 / scale
    tangent = step / radius
    cosine = 1 / np.hypot(1, tangent)
    angle = slip.pick(np.arctan(tangent), {
        "The step over the weights is the tangent of the angle. That is close to the angle only "
        "for small steps, so take the inverse tangent.": tangent,
        "The angle is NaN, which arccos and arcsin give beyond 1. A dot product is a cosine only "
        "once it is divided by both lengths, with their product in brackets.": np.nan,
        "That is the triangle's other angle. The tangent is the step over the weights, not the "
        "weights over the step.": np.arctan(1 / tangent),
        "The step over the weights is no sine. They are the two sides at the right angle, so it "
        "is a tangent.": np.arcsin(tangent),
        "The step over the weights is no cosine. They are the two sides at the right angle, so it "
        "is a tangent.": np.arccos(tangent),
        "tan turns an angle into a ratio. Here you need its inverse.": np.tan(tangent),
        "cos turns an angle into a cosine. Here you need its inverse.": np.cos(cosine),
        "tanh is the hyperbolic tangent. The inverse tangent is arctan.": np.tanh(tangent),
        "The step's length is subtracted from that of the weights. It is at right angles to "
        "them, so their side of the triangle stays as it is.": np.arctan2(tangent, 1 - tangent),
        "That is the cosine of the angle. Take its inverse.": cosine,
        "The two vectors are multiplied entry by entry. A cosine needs their dot product, which "
        "is one number.": np.arccos(w * (w - lr * gradient / scale**2) / (w @ w) * cosine),
        "That is the sine of the angle. Take its inverse.": tangent * cosine,
        "That is the angle between the weights and the gradient, which is always a right one. "
        "Compare the weights before the step with those after it.": np.pi / 2,
        "The angle is always 0. The gradient is at right angles to w, so their dot product is 0, "
        "and scaling alone turns nothing. Compare the lengths of the step and the weights.": 0.0,
    })  # fmt: skip
    return slip.pick(angle, {
        "The angle is in degrees. Return it in radians.": np.degrees(angle),
        "The angle is converted to radians, but it is in radians already.": np.radians(angle),
        "The angle is negative. Only the step's length counts, not its sign.": -angle,
    })  # fmt: skip


def _one_channel(rng: Generator, number: int) -> Arguments:
    count = 4 + number
    x = (numbers(rng, count, 1, 1) + np.arange(count)).round(2)
    narrow = number % 4 == 3  # where an eps would show
    return {"g": (numbers(rng, count, 1, 1) + x / 2).round(2), "x": x / 100 if narrow else x}


@exercise(
    _one_channel,
    "share",
    on_error={
        r"AxisError|tuple index out of|too many indices|values to unpack|" + BROADCASTING: (
            "x and g are plain vectors of the same length: one channel's values. Reduce them "
            "whole, with no axis."
        ),
        r"name 'eps' is not defined": "Here ε is 0, so there is no eps.",
        r"name '(x_?hat)' is not defined": "{0} is no argument. Compute it by normalizing x.",
        r"has no attribute 'norm'|name 'norm' is not": "A vector's length is np.linalg.norm(v).",
    },
)
def surviving_share(g: NDArray, x: NDArray, slip: Slip) -> NDArray:
    centered = x - x.mean()
    x_hat = slip.pick(centered / x.std(), {
        "x stands where x̂ belongs. Subtract its mean and divide by its standard deviation.": x,
        "x̂ is not centered. Subtract the mean of x before dividing.": x / x.std(),
        "x̂ is only centered. Divide it by the standard deviation too.": centered,
        "x̂ is divided by the variance, not by its square root.": centered / x.var(),
        "The variance in x̂ divides by n − 1. It must divide by n.": centered / x.std(ddof=1),
        "x̂ has length 1. It must have mean square 1, so divide by the standard "
        "deviation.": centered / norm(centered),
        "Only the mean is divided by the deviation. Put x − mean in brackets.":
            x - x.mean() / x.std(),
        "An eps of 1e-5 is added to the variance, but here ε is 0.":
            centered / np.sqrt(x.var() + 1e-5),
    })  # fmt: skip
    if slip("The share is always 0. Is x̂ made from g in place of x, or is p summed unsquared?"):
        return np.array(0.0)
    along_ones, along_x_hat = g.mean(), np.mean(g * x_hat)
    if slip("The angle brackets stand for means, and you take sums."):
        along_ones, along_x_hat = g.sum(), g @ x_hat
    along_ones = slip.pick(along_ones, {
        "The mean of g is not removed. It is one of the two parts that the projection takes.": 0,
    })  # fmt: skip
    along_x_hat = slip.pick(along_x_hat, {
        "The part of g along x̂ is not removed. ⟨g x̂⟩ is the mean of the products, which is not 0 "
        "as the product of the means is.": 0,
        "⟨g x̂⟩ is a sum or a dot product. Divide it by the number of values.": g @ x_hat,
        "g is multiplied by x in ⟨g x̂⟩. It needs the normalized x̂.": np.mean(g * x),
        "The product of g and x̂ is not averaged. ⟨g x̂⟩ is one number.": g * x_hat,
    })  # fmt: skip
    kept = _mean_square_left(g, x, x_hat, along_ones, along_x_hat, slip)
    share = slip.pick(kept / np.mean(g**2), {
        "That is the mean square of p. Divide it by that of g.": kept,
        "That is ‖p‖². Divide it by ‖g‖².": kept * len(g),
        "A mean of squares is divided by a sum of squares. Use the same on both "
        "sides.": kept / (g @ g),
        "A sum of squares is divided by a mean of squares. Use the same on both "
        "sides.": kept * len(g) / np.mean(g**2),
        "You divide by the variance of g. ‖g‖² has no mean subtracted.": kept / g.var(),
        "The removed part is divided by the variance of g. ‖g‖² has no mean subtracted.":
            1 - (np.mean(g**2) - kept) / g.var(),
        "You divide by g² entry by entry. ‖g‖² is one number, their sum.": kept / g**2,
        "You divide by the square of g's mean. Square first, then average.": kept / g.mean() ** 2,
        "You divide by ‖g‖, not by its square.": kept * len(g) / norm(g),
        "Only the last term is divided. Put the whole difference in brackets.":
            g @ g - len(g) * along_ones**2 - along_x_hat**2 / np.mean(g**2),
        "‖g‖² is taken as the square of the sum. Square first, then add.":
            1 - (np.mean(g**2) - kept) * len(g) / g.sum() ** 2,
        "‖g‖ stands where its square belongs.": 1 - (np.mean(g**2) - kept) * len(g) / norm(g),
        "You divide by ‖x‖². The share is one of ‖g‖².": kept / np.mean(x**2),
    })  # fmt: skip
    return slip.pick(share, {
        "That is the ratio of the lengths. The task asks for that of their squares.": share**0.5,
        "That is the share that the projection removes. Return the one that is left.": 1 - share,
        "The ratio is squared once too often. Sums of squares are squared lengths.": share**2,
        "That is a percentage. Return a share between 0 and 1.": 100 * share,
    })  # fmt: skip


def _mean_square_left(
    g: NDArray, x: NDArray, x_hat: NDArray, along_ones: float, along_x_hat: float, slip: Slip
) -> NDArray:
    """⟨p²⟩. Learners reach it by forming p or by Pythagoras, and each way has its own slips."""
    centered, projected, whole = g - along_ones, x_hat * along_x_hat, np.mean(g**2)
    by_forming_p = np.mean((centered - projected) ** 2)
    by_pythagoras = whole - along_ones**2 - along_x_hat**2
    # The two ways differ only after an earlier slip.
    if not np.allclose(by_forming_p, by_pythagoras, rtol=1e-10, atol=0) and slip(
        "Subtracting squares, as you do, works only if x̂ and both means are right."
    ):
        return by_pythagoras
    return slip.pick(by_forming_p, {
        "In p, the mean of g is added. It must be subtracted.":
            np.mean((g + along_ones - projected) ** 2),
        "In p, the part along x̂ is added. It must be subtracted.":
            np.mean((centered + projected) ** 2),
        "In p, ⟨g x̂⟩ is multiplied by x. It needs the normalized x̂.":
            np.mean((centered - x * along_x_hat) ** 2),
        "The squares of p are not summed. A squared length is one number.":
            (centered - projected) ** 2,
        "The two means are subtracted without being squared. Pythagoras is about "
        "squares.": whole - along_ones - along_x_hat,
        "⟨g⟩ is subtracted without being squared.": whole - along_ones - along_x_hat**2,
        "⟨g x̂⟩ is subtracted without being squared.": whole - along_ones**2 - along_x_hat,
        "g x̂ is squared before it is averaged. Take the mean first, and square that.":
            whole - along_ones**2 - np.mean((g * x_hat) ** 2),
        "The square of ⟨g x̂⟩ adds to your result, where it should be taken away. Check its sign, "
        "or in p, that it is multiplied by x̂.": whole - along_ones**2 + along_x_hat**2,
        "The square of ⟨g⟩ is added. Both squares are subtracted.":
            whole + along_ones**2 - along_x_hat**2,
        "The two squares are added to ⟨g²⟩. They are parts of it, so subtract them.":
            whole + along_ones**2 + along_x_hat**2,
        "The two means are added and then squared. Square each by itself.":
            whole - (along_ones + along_x_hat) ** 2,
        "Squared means are set against ‖g‖², which is a sum. Use the mean of g², or multiply them "
        "by the number of values.": whole - (along_ones**2 + along_x_hat**2) / len(g),
        "⟨g²⟩ and ⟨g⟩² are taken for the same, so they cancel. One squares first, and the other "
        "averages first.": -(along_x_hat**2),
    })  # fmt: skip
