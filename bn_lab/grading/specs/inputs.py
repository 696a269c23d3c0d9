"""The inputs that many exercises share.

No two axes of an input have the same length. So a wrong axis gives a shape error that says so, and
not numbers that are merely puzzling. And they are small, so that plain loops are fast enough.
"""

from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from bn_lab.grading.running.attempts import Arguments

_SHAPES = [
    (3, 2), (3, 2, 4), (3, 2, 4, 5), (3, 2, 4, 1, 5),
    (4, 3), (2, 4, 5), (2, 5, 3, 4), (2, 3, 1, 5, 4),
    (5, 7), (5, 3, 2), (4, 3, 5, 2), (3, 6, 2, 5, 4),
]  # fmt: skip


def numbers(rng: Generator, shape: Any, mean: float = 0, std: float = 2) -> NDArray:
    """Values with two decimals, which a learner can check by hand."""
    return rng.normal(mean, std, shape).round(2)


def positive(rng: Generator, shape: Any) -> NDArray:
    return rng.uniform(0.3, 3, shape).round(2)


def batch(rng: Generator, number: int) -> Arguments:
    """A layer's arguments, with channels on axis 1 and ranks from 2 to 5."""
    shape = _SHAPES[number % len(_SHAPES)]
    x, channels = numbers(rng, shape, 1), shape[1]
    x += np.arange(len(x)).reshape(-1, *[1] * (x.ndim - 1))  # so that no variance is zero by chance
    return {
        "x": x.round(2),
        "dy": numbers(rng, shape, 0.5, 1),
        "eps": (0.1, 1e-5, 0.5)[number % 3],
        "momentum": (0.1, 0.25, 0.8)[number % 3],
        "weight": positive(rng, channels) * (-1) ** np.arange(channels),
        "bias": numbers(rng, channels),
        "running_mean": numbers(rng, channels),
        "running_var": positive(rng, channels),
    }
