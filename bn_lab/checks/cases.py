"""The checks: each is a few trials, aimed at one kind of fault."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from inspect import getdoc
from typing import Any

import numpy as np

from bn_lab.core.trial import GRADIENTS, VECTORS, Trial

Trials = Callable[[str], Iterator[Trial]]
RUNNING = VECTORS[:2]
EVERYTHING = ("y", *RUNNING, *GRADIENTS)


@dataclass(frozen=True)
class Check:
    name: str
    hint: str  # what a failure usually means
    trials: Trials  # from a dtype's name
    compares: tuple[str, ...]  # empty if it asks only which trials are refused


CHECKS: dict[str, Check] = {}


def _check(*compares: str) -> Callable[[Trials], Trials]:
    def enter(trials: Trials) -> Trials:
        name = trials.__name__.replace("_", " ")
        CHECKS[name] = Check(name, getdoc(trials) or "", trials, compares)
        return trials

    return enter


def random_trial(
    shape: tuple[int, ...], dtype: str, *, offset: float = 0.5, std: float = 2, **given: Any
) -> Trial:
    """Seeded values, with no parameter at a default that would hide a mistake."""
    rng, channels = np.random.default_rng(shape), shape[1]
    drawn = {
        "weight": rng.uniform(0.5, 2, channels) * rng.choice([-1, 1], channels),
        "bias": rng.normal(size=channels),
        "running_mean": offset + rng.normal(size=channels),
        "running_var": rng.uniform(2, 4, channels),
        "dy": rng.normal(0.5, 1, shape),
    }
    return Trial.of(rng.normal(offset, std, shape), dtype, **(drawn | given))


@_check("y")
def worked_example(dtype: str) -> Iterator[Trial]:
    """The formula itself is wrong."""
    yield Trial.of([1, 2, 3, 4], dtype, weight=2, bias=0.5)


@_check("y")
def ranks(dtype: str) -> Iterator[Trial]:
    """The statistics must cover every axis but axis 1."""
    for shape in [(4, 3, 5), (6, 3), (3, 2, 4, 8), (2, 3, 2, 3, 4), (1, 1, 7)]:
        yield random_trial(shape, dtype)


@_check("y", *RUNNING, *GRADIENTS)
def eval_mode(dtype: str) -> Iterator[Trial]:
    """Eval mode uses the running statistics as constants, and leaves them alone."""
    for shape in [(5, 3), (1, 3), (2, 4, 4, 8)]:
        yield random_trial(shape, dtype, training=False)


@_check(*RUNNING)
def running_statistics(dtype: str) -> Iterator[Trial]:
    """Momentum weighs the new batch, and the running variance has Bessel's correction."""
    yield Trial.of([0, 4], dtype, momentum=1.0)
    yield random_trial((3, 2, 4), dtype, momentum=0.25)


@_check(*GRADIENTS)
def gradients(dtype: str) -> Iterator[Trial]:
    """The gradient flows through the mean and the variance too."""
    for shape in [(7, 3), (3, 2, 4, 8)]:
        yield random_trial(shape, dtype)


@_check("x")
def input_unchanged(dtype: str) -> Iterator[Trial]:
    """The input belongs to the caller."""
    for training in (True, False):
        yield random_trial((4, 3, 2), dtype, training=training)


@_check("y")
def large_eps(dtype: str) -> Iterator[Trial]:
    """eps is added to the variance, under the root."""
    for training in (True, False):
        yield random_trial((64, 3), dtype, eps=0.5, training=training)


@_check("y")
def tiny_eps(dtype: str) -> Iterator[Trial]:
    """eps must not be rounded to the input's format."""
    yield Trial.of([0, 2**-14], dtype, running_var=0, eps=1e-8, training=False)


@_check("y")
def constant_channel(dtype: str) -> Iterator[Trial]:
    """A channel without variance must give exactly the bias."""
    yield Trial.of(np.full((2, 2, 3, 3), 12345.678), dtype, bias=[0.5, -1])


@_check(*EVERYTHING)
def large_offset(dtype: str) -> Iterator[Trial]:
    """Digits cancel when the mean is large. Subtract it first, and keep all of it."""
    offset = {"float16": 1000, "bfloat16": 50}.get(dtype, 1e6)
    yield Trial.of([4095, 4097], dtype)
    for training in (True, False):
        yield random_trial((8, 3, 16), dtype, offset=offset, std=1, training=training)
        yield random_trial((128, 3), dtype, offset=offset, std=1, training=training)


@_check(*EVERYTHING)
def outlier(dtype: str) -> Iterator[Trial]:
    """The first value is a poor guess at the mean."""
    trial = random_trial((2048, 2), dtype, offset=0, std=1)
    trial.x[0] = 10240
    yield trial


@_check("y", *RUNNING)
def large_values(dtype: str) -> Iterator[Trial]:
    """A sum of squares can overflow though the variance fits."""
    std = {"float16": 10, "float64": 1e153}.get(dtype, 1e18)
    yield random_trial((16, 2, 16, 16), dtype, std=std, vector_dtype=dtype)


@_check(*GRADIENTS)
def large_gradients(dtype: str) -> Iterator[Trial]:
    """The sum of dy can overflow the format that holds each dy."""
    shape = (16, 2, 8, 8)
    yield random_trial(shape, dtype, dy=np.random.default_rng(0).normal(200, 100, shape))


@_check(*GRADIENTS)
def narrow_parameters(dtype: str) -> Iterator[Trial]:
    """The saved mean needs more digits than the parameters have."""
    yield random_trial((16, 4, 8, 8), dtype, offset=50.1, std=1, vector_dtype=dtype)


@_check(*RUNNING)
def small_updates(dtype: str) -> Iterator[Trial]:
    """Running statistics need their own format's digits, not the input's."""
    yield Trial.of([101, 103], dtype, running_mean=100)


@_check("y", *RUNNING)
def long_sum(dtype: str) -> Iterator[Trial]:
    """Errors must not grow with the batch, and indices must reach its end."""
    yield random_trial((50000, 2), dtype, offset=100, std=1)


@_check(*EVERYTHING)
def odd_sizes(dtype: str) -> Iterator[Trial]:
    """The values left over after the last whole vector count too."""
    for shape in [(9, 17), (2, 3, 1025), (3, 5, 7, 7)]:
        yield random_trial(shape, dtype)


@_check(*EVERYTHING)
def strides(dtype: str) -> Iterator[Trial]:
    """Memory order is not index order, and x and dy can differ in it."""
    for shape, order, training in [
        ((4, 3, 2, 5), (0, 2, 3, 1), True),
        ((4, 3, 2, 5), (0, 2, 1, 3), False),
        ((4, 3, 2, 5), (3, 1, 0, 2), True),
        ((1, 3, 4, 5), (2, 3, 1, 0), True),
    ]:
        trial = random_trial(shape, dtype, training=training)
        yield replace(trial, x=trial.x.transpose(order).copy().transpose(np.argsort(order)))
    trial = random_trial((4, 3, 6), dtype)
    every_other: dict[str, Any] = {
        name: np.repeat(getattr(trial, name), 2, axis=-1)[..., ::2] for name in ("x", *VECTORS)
    }
    yield replace(trial, **every_other)


@_check("y", *RUNNING)
def one_bad_value(dtype: str) -> Iterator[Trial]:
    """A NaN or an infinity spoils its own channel's output, and must not reach the buffers."""
    for bad in (np.nan, np.inf):
        trial = random_trial((4, 3, 8), dtype)
        trial.x[2, 1, 3] = bad
        yield trial


@_check("y", *RUNNING)
def empty_batch(dtype: str) -> Iterator[Trial]:
    """An empty batch gives an empty output, and changes no buffer."""
    yield random_trial((0, 2, 3), dtype)


@_check()
def wrong_sizes(dtype: str) -> Iterator[Trial]:
    """Every vector's length must be checked against the number of channels."""
    trial = replace(random_trial((4, 3), dtype), dy=None)  # the forward pass must refuse
    yield trial  # refusing everything is no check
    for name in VECTORS:
        short: dict[str, Any] = {name: np.ones(2)}
        yield replace(trial, **short)
