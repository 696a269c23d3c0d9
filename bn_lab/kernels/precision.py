"""When float32 arithmetic is enough. The kernels of both devices ask, and else use float64.

The promise is an error below 10⁻⁵, which is about 170 of float32's roundings (2⁻²⁴ each). A
kernel's own sums and products use up a few of them. Each limit here bounds something that would
magnify those few. The functions have no branches, so that Numba and Triton can both compile them.
"""

from typing import Any

# Sums are of distances from a guess at the mean, and the variance is their mean square less gap².
# That subtraction magnifies the sums' errors by 1 + gap²/variance, which these limits bound.
FLOAT32_GAP_SQUARED = 16.0
FLOAT64_GAP_SQUARED = 256.0

# An output near 0 carries the variance's error times β/2, and the mean's times γ. This bounds
# (|β| + |γ|/4)·(1 + gap²/variance). Trained networks have a few channels with β above 30.
MOST_MAGNIFICATION = 64.0
# A CPU adds in chains, which round several times as much as a GPU's trees. So it has these too.
LARGEST_BETA_FOR_CHAINS = 8.0
LARGEST_GAMMA_FOR_CHAINS = 32.0

# Squares below this underflow float32. No output depends on so small a variance: see `fits`.
NEGLIGIBLE_VARIANCE = 1e-32

# dx is what remains of the gradient without its mean and x̂ components. If 1/64 of its square
# remains, that is 1/8 of its size, and the subtraction magnifies errors 8 times.
MOST_REMOVED = 63 / 64

# Far enough inside each format's range (10^±38 and 10^±308) to leave room for a long sum.
FLOAT32_RANGE = 1e25
FLOAT64_RANGE = 1e150

# y is measured from the x at which it is 0, unless that lies farther than this from the mean,
FARTHEST_ZERO = 1e20
# or the channel is constant: its variance is less than this share of variance + eps.
CONSTANT_SHARE = 1e-12


def fits(values: Any, limit: Any) -> Any:
    """Whether each value is zero, or between 1/limit and limit in size."""
    return (values == 0) | (abs(values) < limit) & (1 / limit < abs(values))


def float32_sums_suffice(gap: Any, var: Any, gamma: Any, beta: Any) -> Any:
    """Whether a channel's statistics may stand. ``gap`` is the mean's distance from the guess."""
    room = var + NEGLIGIBLE_VARIANCE
    magnified = (abs(beta) + abs(gamma) * 0.25) * (var + gap * gap)
    return (gap * gap <= room * FLOAT32_GAP_SQUARED) & (magnified <= room * MOST_MAGNIFICATION)


def float32_chains_suffice(gamma: Any, beta: Any) -> Any:
    return (abs(gamma) <= LARGEST_GAMMA_FOR_CHAINS) & (abs(beta) <= LARGEST_BETA_FOR_CHAINS)


def float64_sums_suffice(gap: Any, var: Any) -> Any:
    return gap * gap <= var * FLOAT64_GAP_SQUARED


def much_remains(sum_g: Any, sum_g_x_hat: Any, sum_g_squared: Any, count: Any) -> Any:
    """Whether dx is large enough, beside the gradient g, to be found by subtracting in float32."""
    return sum_g * sum_g + sum_g_x_hat * sum_g_x_hat <= sum_g_squared * (count * MOST_REMOVED)


def has_usable_zero(inv_std: Any, scale: Any, beta: Any, eps: Any) -> Any:
    """Whether to measure y from the x at which it is 0, and not from the mean.

    From there nothing cancels, so small outputs keep all their digits and a ReLU sees their true
    sign. A constant channel is measured from its mean, which gives exactly β.
    """
    # Not against 1 − CONSTANT_SHARE, which Triton would round to 1.
    varies = inv_std * inv_std * eps - 1 < -CONSTANT_SHARE
    return varies & (abs(beta) < abs(scale) * FARTHEST_ZERO)
