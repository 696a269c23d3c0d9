"""How a tensor lies in memory, as the kernels see it."""

from functools import lru_cache

import torch
from torch import Tensor


def dense(x: Tensor) -> tuple[Tensor, int]:
    """Return ``x``, or a copy if it has gaps or overlaps, and the ``inner`` of its layout."""
    inner = inner_of(x.shape, x.stride())
    return (x, inner) if inner else dense(x.clone())


@lru_cache(maxsize=1024)
def inner_of(shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    """A layout's ``inner``, or 0 if it is not dense.

    Whatever the order of its dimensions, a dense tensor is (outer, C, inner) in memory. The
    kernels call that *rows* if inner is 1, as in channels-last, and *planes* otherwise.
    """
    expected = 1
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size == 1:
            continue  # its stride is never used, and may be anything
        if stride != expected:
            return 0
        expected *= size
    return strides[1] if shape[1] > 1 else expected


def laid_out_like(tensor: Tensor, x: Tensor) -> Tensor:
    """Return ``tensor``, or a copy, whose elements lie in the same order as those of ``x``."""
    return tensor if has_strides(tensor, x.stride()) else torch.empty_like(x).copy_(tensor)


def has_strides(tensor: Tensor, strides: tuple[int, ...]) -> bool:
    """Dimensions of size 1 do not count, since their strides are never used."""
    return tensor.stride() == strides or all(
        size == 1 or ours == theirs
        for size, ours, theirs in zip(tensor.shape, tensor.stride(), strides, strict=True)
    )


def in_memory_order(mask: Tensor, x: Tensor) -> Tensor:
    """A mask (N, ...), flattened in the order in which one channel of a dense ``x`` lies."""
    order = sorted([0, *range(2, x.dim())], key=x.stride, reverse=True)
    return mask.permute([max(dim - 1, 0) for dim in order]).reshape(-1)
