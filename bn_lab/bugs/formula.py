"""Bugs in the mathematics of the forward pass and the running update."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from bn_lab.bugs.bug import Bug
from bn_lab.core.trial import Trial


class BatchAxisOnly(Bug):
    """The statistics are taken over axis 0 alone, not over every axis but the channels."""

    symptom = "Right on (N, C) input, and wrong on sequences and images."
    caught_by = "ranks"

    def axes(self, x: NDArray) -> tuple[int, ...]:
        return (0,)


class PerSample(Bug):
    """Each sample is normalized by its own statistics, which is instance norm."""

    symptom = "Outputs do not depend on the other samples, and (N, C) input gives the bias."
    caught_by = "ranks"

    def axes(self, x: NDArray) -> tuple[int, ...]:
        return tuple(range(2, x.ndim))


class ChannelsPooled(Bug):
    """All channels share one mean and one variance."""

    symptom = "Right with one channel. With more, none has mean 0 and variance 1."
    caught_by = "ranks"

    def axes(self, x: NDArray) -> tuple[int, ...]:
        return tuple(range(x.ndim))


class MissingRoot(Bug):
    """The values are divided by the variance, not by its square root."""

    symptom = "Right on data that already has variance 1."
    caught_by = "worked example"

    def inv_std(self, var: NDArray, eps: float) -> NDArray:
        return 1 / (var + eps)


class EpsOutsideRoot(Bug):
    """eps is added to the standard deviation, not to the variance under the root."""

    symptom = "Nearly right, until a channel's variance comes close to eps."
    caught_by = "large eps"

    def inv_std(self, var: NDArray, eps: float) -> NDArray:
        return 1 / (np.sqrt(var) + eps)


class FixedEps(Bug):
    """The eps argument is ignored, and 1e-5 is used."""

    symptom = "Weights ported from a framework with another eps give slightly different outputs."
    caught_by = "large eps"

    def eps(self, eps: float, dtype: np.dtype) -> float:
        return 1e-5


class MissingEps(Bug):
    """eps is never added to the variance."""

    symptom = "A constant channel gives NaN."
    caught_by = "constant channel"

    def eps(self, eps: float, dtype: np.dtype) -> float:
        return 0.0


class MisplacedBessel(Bug):
    """The batch is normalized with the unbiased variance: divide by n there, not by n − 1."""

    symptom = "Outputs are too small by √((n − 1)/n), which large test batches hide."
    caught_by = "worked example"

    def variance_for_y(self, var: NDArray, x: NDArray) -> NDArray:
        return var * self.count(x) / max(self.count(x) - 1, 1)


class IgnoredWeight(Bug):
    """The normalized values are never multiplied by the weight."""

    symptom = "Right on a new layer, whose weight is 1."
    caught_by = "worked example"

    def affine(
        self, values: NDArray, mean: NDArray, inv_std: NDArray, gamma: NDArray, beta: NDArray
    ) -> NDArray:
        return (values - mean) * inv_std + beta


class IgnoredBias(Bug):
    """The bias is never added to the output."""

    symptom = "Right on a new layer, whose bias is 0."
    caught_by = "worked example"

    def affine(
        self, values: NDArray, mean: NDArray, inv_std: NDArray, gamma: NDArray, beta: NDArray
    ) -> NDArray:
        return (values - mean) * inv_std * gamma


class MissingBessel(Bug):
    """The running variance lacks Bessel's correction, n / (n − 1)."""

    symptom = "Training matches PyTorch, and eval mode is slightly off."
    caught_by = "running statistics"
    link = "https://github.com/apache/mxnet/issues/18751"

    def variance_for_running(self, var: NDArray, x: NDArray) -> NDArray:
        return var


class BesselOnBatchSize(Bug):
    """Bessel's correction counts samples, not all the values in a channel."""

    symptom = "The running variance is too large on images, and right on (N, C) input."
    caught_by = "running statistics"

    def variance_for_running(self, var: NDArray, x: NDArray) -> NDArray:
        return var * len(x) / max(len(x) - 1, 1)


class RunningStd(Bug):
    """The running variance is fed the standard deviation."""

    symptom = "Eval mode is right only for channels whose variance is near 1."
    caught_by = "running statistics"

    def variance_for_running(self, var: NDArray, x: NDArray) -> NDArray:
        return np.sqrt(super().variance_for_running(var, x))


class ReversedMomentum(Bug):
    """Momentum weighs the old value, as in Keras. In PyTorch it weighs the new batch."""

    symptom = "The running statistics follow the last batch, so eval accuracy jumps about."
    caught_by = "running statistics"

    def blend(self, old: NDArray, batch: NDArray, momentum: float, dtype: np.dtype) -> NDArray:
        return momentum * old + (1 - momentum) * batch


class InvStdAsVariance(Bug):
    """Eval mode confuses a variance with a saved inverse standard deviation."""

    symptom = "Right on a new layer, whose variance and inverse deviation are both 1."
    caught_by = "eval mode"

    def eval_inv_std(self, running_var: NDArray, eps: float) -> NDArray:
        saved = 1 / np.sqrt(running_var + eps)
        return 1 / np.sqrt(saved + eps)

    def trigger(self) -> Trial:
        return Trial.of([2, 6], running_mean=4, running_var=4, training=False)


class BatchStatisticsInEval(Bug):
    """Eval mode normalizes with the batch's statistics, not with the running ones."""

    symptom = "A prediction changes with the other inputs in its batch."
    caught_by = "eval mode"

    def uses_batch(self, training: bool) -> bool:
        return True

    def trigger(self) -> Trial:
        return replace(super().trigger(), training=False)


class UpdatesInEval(Bug):
    """The running statistics are updated in eval mode too."""

    symptom = "Evaluating twice gives two results, and test data leaks into the model."
    caught_by = "eval mode"

    def updates(self, training: bool) -> bool:
        return True

    def trigger(self) -> Trial:
        return replace(super().trigger(), training=False)


class PoisonedRunning(Bug):
    """Statistics that are not finite are blended into the running ones."""

    symptom = "Mixed precision skips one bad step, yet eval mode gives NaN from then on."
    caught_by = "one bad value"
    link = "https://github.com/pytorch/pytorch/issues/88474"

    def is_sound(self, mean: NDArray, var: NDArray) -> NDArray:
        return np.ones(mean.shape, bool)

    def trigger(self) -> Trial:
        return Trial.of([1, np.inf])
