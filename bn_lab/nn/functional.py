"""``batch_norm``: the function behind the modules, and a drop-in for torch's."""

from collections.abc import Callable
from operator import is_
from typing import Any

import torch
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function_variadic

from bn_lab.kernels import plain
from bn_lab.kernels.interface import Call
from bn_lab.kernels.selection import forced_backend, transform_is_active
from bn_lab.nn import autograd, buffers
from bn_lab.nn.arguments import KERNEL_DTYPES, check_count, make_call
from bn_lab.nn.casting import cast, working_dtype
from bn_lab.nn.jagged import JaggedBatch
from bn_lab.nn.repeats import Repeats

_routes: Repeats[autograd.Route] = Repeats()


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    activation: str | None = None,
    residual: Tensor | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """Normalize each channel of ``input``, as ``torch.nn.functional.batch_norm`` does.

    Args:
        input: (N, C, ...) with any strides, or a jagged nested tensor (B, C, L*).
        running_mean: Updated in training, if given. Used in eval mode.
        running_var: Likewise, with Bessel's correction.
        weight: γ, one value per channel.
        bias: β, one value per channel.
        training: Whether to normalize with the batch's own statistics.
        momentum: The weight of this batch in the running statistics.
        eps: Added to the variance, inside the root.
        activation: ``"relu"`` applies a ReLU in the same pass.
        residual: Added before the activation. It has the input's shape.
        mask: Bool or integer, (N, ...) or (N, 1, ...), true at real data. Padding affects nothing,
            and its output and gradient are zero.

    Returns:
        A new tensor with the input's shape and dtype, and its layout if it is dense.

    >>> import bn_lab, torch
    >>> mean, var = torch.zeros(1), torch.ones(1)
    >>> x = torch.tensor([[0.0], [4.0]])
    >>> bn_lab.batch_norm(x, mean, var, training=True, momentum=1.0, activation="relu").round()
    tensor([[0.],
            [1.]])
    >>> mean, var
    (tensor([2.]), tensor([8.]))
    """
    return tracked_batch_norm(
        input, running_mean, running_var, weight, bias, training, momentum, eps,
        activation, residual, mask,
    )  # fmt: skip


def tracked_batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float | Tensor | None,
    eps: float,
    activation: str | None,
    residual: Tensor | None,
    mask: Tensor | None,
    batches_tracked: Tensor | None = None,
    ranks: tuple[int, ...] | None = None,
    runner: Callable[[Tensor, Tensor | None, Call], tuple[Tensor, Call]] | None = None,
) -> Tensor:
    """`batch_norm` with what a module adds: its batch counter and the ranks that it takes.

    A ``runner`` serves a batch that is more than ``input``. It returns the output, and the call
    with the whole count.
    """
    if has_torch_function_variadic(input, weight, residual) and not (
        isinstance(input, Tensor) and (input.is_nested or torch.compiler.is_compiling())
    ):
        # This is how torch.fx records the whole layer as one node.
        return handle_torch_function(
            tracked_batch_norm, (input, weight, residual),
            input, running_mean, running_var, weight, bias, training, momentum, eps,
            activation, residual, mask, batches_tracked, ranks, runner,
        )  # fmt: skip
    if momentum is None and batches_tracked is not None:
        momentum = buffers.cumulative_momentum(batches_tracked)

    # A call like an earlier one has passed the checks below, and its route is known.
    tensors = input, weight, bias, running_mean, running_var, batches_tracked, residual
    settings: tuple[Any, ...] | None = None
    if runner is None and mask is None and type(eps) is float and not _is_watched():
        settings = not training, type(momentum), eps, repr(activation), ranks, forced_backend()
        if (route := _routes.find(settings, tensors)) is not None:
            return route.run(input, residual, Call(
                weight, bias, running_mean, running_var, training, momentum, eps,  # type: ignore[arg-type]
                activation is not None, None, route.count, batches_tracked,
            ))  # fmt: skip

    jagged = None
    if isinstance(input, Tensor):
        rank = input.dim()
        if ranks is not None and rank not in ranks:
            expected = " or ".join(f"{each}D" for each in ranks)
            raise ValueError(f"expected {expected} input (got {rank}D input)")
        # torch takes this, though it has no channels. But other processes would wait for it.
        if rank == 1 and not input.numel() and runner is None:
            return input.clone()
        if input.is_nested:
            jagged = JaggedBatch(input)
            input, residual, mask = jagged.packed(residual, mask)
    call = make_call(
        input, running_mean, running_var, weight, bias, training,
        momentum, eps, activation, residual, mask, batches_tracked,  # type: ignore[arg-type]
    )  # fmt: skip
    empty = False
    if runner is None:
        check_count(call, input)
        empty = not isinstance(call.count, Tensor) and call.count == 0

    repeatable = settings and jagged is None and not empty and _is_as_given(call, tensors, momentum)
    if repeatable and (route := autograd.route_for(input, residual, call)) is not None:
        _routes.keep(settings, tensors, route)
        return route.run(input, residual, call)

    updates = training and running_mean is not None
    if updates and (empty or buffers.is_replay()):
        call, updates = call.without_buffers(), False
    if runner is None:
        y = in_working_dtype(without_values if empty else autograd.run, input, residual, call)
    else:
        y, call = runner(input, residual, call)
    if updates:
        buffers.finish(call, running_mean, running_var, batches_tracked)
    return y if jagged is None else jagged.unpacked(y)


def _is_watched() -> bool:
    """Whether torch is tracing this call, or replaying it, so that it is like no other."""
    return torch.compiler.is_compiling() or transform_is_active() or buffers.is_replay()


def _is_as_given(call: Call, tensors: tuple[Any, ...], momentum: object) -> bool:
    """Whether the checks let every argument through as it is, in any mode of autograd."""
    input, *vectors, residual = tensors
    checked = call.weight, call.bias, call.running_mean, call.running_var, call.batches_tracked
    return (
        all(map(is_, checked, vectors))
        and call.momentum is momentum
        and input.dtype in KERNEL_DTYPES
        and (residual is None or residual.dtype == input.dtype)
        and not any(buffer is not None and buffer.requires_grad for buffer in vectors[2:])
    )


def in_working_dtype(
    run: Callable[[Tensor, Tensor | None, Call], Tensor],
    x: Tensor,
    residual: Tensor | None,
    call: Call,
) -> Tensor:
    """Call ``run`` with both tensors in one dtype of the kernels', and return that of ``x``."""
    dtype = x.dtype
    if dtype in KERNEL_DTYPES and (residual is None or residual.dtype == dtype):
        return run(x, residual, call)
    if residual is None:
        return cast(run(cast(x, working_dtype(dtype)), None, call), dtype)
    working = working_dtype(dtype, residual.dtype)
    return cast(run(cast(x, working), cast(residual, working), call), dtype)


def without_values(x: Tensor, residual: Tensor | None, call: Call) -> Tensor:
    """The output of an empty or wholly masked batch, which gives every input a zero gradient."""
    statistics = x.new_zeros((2, x.shape[1]), dtype=plain.wide_dtype(x.device))
    return plain.normalize(x, residual, statistics, call)
