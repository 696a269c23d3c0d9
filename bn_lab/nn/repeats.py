"""Knowing a call again. A model makes the same calls at every step, so each is checked only once.

Two calls are alike if their settings are equal, and their tensors agree in all but their values and
addresses: in class, dtype, device, shape, strides, and whether they need a gradient.
"""

from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

Decision = TypeVar("Decision")
Tensors = tuple[Tensor | None, ...]

_ORDINARY = {Tensor, torch.nn.Parameter, type(None)}
_MOST_SHAPES = 1024  # past either limit, the oldest are forgotten
_MOST_FOR_ONE_SHAPE = 8
_STRIDED = torch.strided
# What torch.compile recognizes its own inputs with. It compares all of the above at once, in C++.
_Guards: Any = torch._C._dynamo.guards.TensorGuards  # type: ignore[attr-defined]


class Repeats(Generic[Decision]):
    """What was decided for earlier calls."""

    def __init__(self) -> None:
        self._known: dict[Hashable, list[tuple[Callable[..., bool], Decision]]] = {}

    def find(self, settings: object, tensors: Tensors) -> Decision | None:
        key, present = _described(settings, tensors)
        for alike, decision in self._known.get(key, ()):
            if alike(*present):
                return decision
        return None

    def keep(self, settings: object, tensors: Tensors, decision: Decision) -> None:
        key, present = _described(settings, tensors)
        if key is None:
            return
        alike = _Guards(*present, dynamic_dims_sizes=None, dynamic_dims_strides=None).check
        if not alike(*present):
            return  # the guards refuse a call in which one tensor has two roles
        # The containers are replaced and not changed, as other threads may be reading them.
        if len(self._known) >= _MOST_SHAPES:
            self._known = dict(list(self._known.copy().items())[_MOST_SHAPES // 2 :])
        self._known[key] = [(alike, decision), *self._known.get(key, ())][:_MOST_FOR_ONE_SHAPE]


def _described(settings: object, tensors: Tensors) -> tuple[Hashable, list[Tensor]]:
    """A key, or None if these are not ordinary tensors; and the tensors that are not None."""
    classes, present = tuple(map(type, tensors)), []
    if tensors[0] is None or not _ORDINARY.issuperset(classes):
        return None, []
    for tensor in tensors:
        if tensor is not None:
            if tensor.is_nested or tensor.layout is not _STRIDED:
                return None, []  # it has no strides, and the guards would end the process
            present.append(tensor)
    return (settings, classes, present[0].shape), present
