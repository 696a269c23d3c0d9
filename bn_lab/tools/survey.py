"""Measuring what a model's batch norms receive, without changing the model."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from inspect import signature
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from bn_lab.core.moments import Moments, merge
from bn_lab.kernels.selection import backend_for
from bn_lab.nn.arguments import make_call
from bn_lab.nn.jagged import JaggedBatch

Watcher = Callable[[str, Tensor, Moments], None]


class Totals(dict[str, Moments]):
    """Each layer's moments so far, in the order that the model first called them."""

    def add(self, name: str, batch: Moments) -> None:
        self[name] = merge(self[name], batch) if name in self else batch


@contextmanager
def borrowed(model: nn.Module, layers: Iterable[Any]) -> Iterator[None]:
    """Eval mode without gradients, with copies in place of these layers' running statistics."""
    modes = [(module, module.training) for module in model.modules()]
    buffers = [(layer, layer.running_mean, layer.running_var) for layer in layers]
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            for module, _ in modes:
                module.training = False
            for layer, mean, var in buffers:
                layer.running_mean, layer.running_var = mean.clone(), var.clone()
            yield
    finally:
        for module, training in modes:
            module.training = training
        for layer, mean, var in buffers:
            layer.running_mean, layer.running_var = mean, var


@contextmanager
def watching(layers: dict[str, Any], watcher: Watcher) -> Iterator[None]:
    """Call ``watcher(name, input, moments)`` before each call of each layer that gets data."""

    def hook_for(name: str) -> Callable[..., None]:
        def hook(layer: nn.Module, args: tuple, kwargs: dict) -> None:
            # In the order of the layer's own parameters, however the caller named them.
            given = signature(layer.forward).bind(*args, **kwargs).arguments
            x, mask = tree_leaves(list(given.values()))[0], given.get("mask")
            if x.is_nested:
                x, _, mask = JaggedBatch(x).packed(None, mask)
            call = make_call(x, None, None, None, None, True, 0.0, 1e-5, None, None, mask)
            if call.count:
                watcher(name, x, backend_for(x).moments(x, call))

        return hook

    with ExitStack() as stack:
        for name, layer in layers.items():
            stack.enter_context(layer.register_forward_pre_hook(hook_for(name), with_kwargs=True))
        yield


def normalize_with(layer: Any, moments: Moments) -> None:
    """Make a borrowed layer do in eval mode what it would do in training on these values."""
    layer.running_mean.copy_(moments.mean)
    layer.running_var.copy_(moments.m2 / moments.count)


def check_batches(batches: Any) -> None:
    if isinstance(batches, Tensor | dict):
        raise TypeError("batches must be an iterable of batches; for one batch, pass [batch]")
