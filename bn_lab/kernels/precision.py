"""When float32 arithmetic is enough. The kernels of both devices ask, and else use float64.

The promise is an error below 10⁻⁵, which is about 170 of float32's roundings (2⁻²⁴ each). A
kernel's own sums and products use up a few of them. Each limit here bounds something that would
magnify those few.
"""

from typing import NamedTuple


class Limits(NamedTuple):
    # Sums are of distances from a guess at the mean, and the variance is their mean square less
    # gap². That subtraction magnifies the sums' errors by 1 + gap²/variance. The most for that
    # ratio, in each format:
    float32_gap_squared: int
    float64_gap_squared: int
    # An output near 0 carries the error of inv_std times β, and that of the mean times γ.
    largest_beta: int
    largest_gamma: int
    # dx is what remains of the gradient without its mean and x̂ components. If 1/64 of its square
    # remains, that is 1/8 of its size, and the subtraction magnifies errors 8 times.
    most_removed: float


# A CPU adds in chains, which round more than a GPU's trees. But its guess is a median of four
# values and not the first one, and it takes most of the gradient's mean away before it sums.
CPU = Limits(16, 256, largest_beta=8, largest_gamma=32, most_removed=63 / 64)
GPU = Limits(64, 65536, largest_beta=32, largest_gamma=32, most_removed=15 / 16)

# Far enough inside each format's range (10^±38 and 10^±308) to leave room for a long sum.
FLOAT32_LEAST, FLOAT32_RANGE = 1e-25, 1e25
FLOAT64_RANGE = 1e150

# y is measured from the x at which it is 0. From there nothing cancels, so small outputs keep all
# their digits and a ReLU sees their true sign. But not if that x lies this far from the mean,
FARTHEST_ZERO = 1e20
# or if the variance is less than this share of variance + eps: a constant channel gives exactly β.
CONSTANT_SHARE = 1e-12
