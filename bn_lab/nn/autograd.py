"""A checked call, run on its backend and recorded for the backward pass."""

from typing import Any

import torch
from torch import Tensor

from bn_lab.kernels import plain
from bn_lab.kernels.interface import Backend, Call, Passes
from bn_lab.kernels.selection import PLAIN, backend_for, holds_its_values, transform_is_active
from bn_lab.nn.repeats import Repeats


class Route:
    """A backend, prepared for calls like one."""

    def __init__(self, backend: Backend, x: Tensor, count: int | Tensor) -> None:
        self.backend, self.count, self.passes = backend, count, backend.prepare(x)
        self.backward_passes: Repeats[Passes] = Repeats()

    def run(self, x: Tensor, residual: Tensor | None, call: Call) -> Tensor:
        if torch.is_grad_enabled():
            return _apply(x, call.weight, call.bias, residual, call, self)
        return self.passes.forward(x, residual, call)[0]


def run(x: Tensor, residual: Tensor | None, call: Call) -> Tensor:
    route = route_for(x, residual, call)
    return plain.forward(x, residual, call)[0] if route is None else route.run(x, residual, call)


def route_for(x: Tensor, residual: Tensor | None, call: Call) -> Route | None:
    """None if torch must see each operation of the plain formula."""
    if torch.compiler.is_compiling() or transform_is_active():
        return None
    vectors = call.weight, call.bias, call.running_mean, call.running_var, call.batches_tracked
    if not _all_hold_their_values(x, residual, *vectors):
        return None
    backend = backend_for(x)
    if backend is PLAIN and call.training and plain.wide_dtype(x.device) != torch.float64:
        return None  # saved statistics would lose the mean's tail
    return Route(backend, x, call.count)


class _BatchNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        residual: Tensor | None,
        call: Call,
        route: Route,
    ) -> Tensor:
        y, statistics = route.passes.forward(x, residual, call)
        ctx.rest = statistics, call, route
        # A ReLU alone is replayed from x. Behind a residual it cannot be, and y tells instead.
        gate = y if call.relu and residual is not None else None
        ctx.save_for_backward(x, weight, bias, gate, call.mask)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, bias, y, _ = ctx.saved_tensors
        (statistics, call, route), needs = ctx.rest, ctx.needs_input_grad
        if weight is not call.weight or bias is not call.bias:  # a saved-tensor hook replaced them
            call = call._replace(weight=weight, bias=bias)
        passes = _passes_for_backward(route, needs[0], (dy, x, weight, bias, y))
        dx, dweight, dbias, dresidual = passes.backward(dy, x, y, statistics, call, needs[0])
        if needs[3] and dresidual is None:
            dresidual = plain.residual_gradient(dy, None, call)
        return dx, dweight, dbias, dresidual if needs[3] else None, None, None


def _passes_for_backward(route: Route, needs_dx: bool, tensors: tuple[Any, ...]) -> Passes:
    """The forward pass's backend, unless this pass is itself being differentiated or traced."""
    if torch.is_grad_enabled() or transform_is_active():
        return PLAIN
    if (passes := route.backward_passes.find(needs_dx, tensors)) is None:
        # The saved tensors passed the forward pass's checks, but a hook may have replaced them.
        dy, x, weight, bias, _ = tensors
        readable = _all_hold_their_values(*tensors) and (x.shape, x.dtype) == (dy.shape, dy.dtype)
        readable &= all(
            vector.shape == x.shape[1:2] and vector.device == x.device and vector.is_contiguous()
            for vector in (weight, bias)
            if vector is not None
        )
        passes = route.backend.prepare(x) if readable else PLAIN
        route.backward_passes.keep(needs_dx, tensors, passes)
    return passes


def _all_hold_their_values(*tensors: Tensor | None) -> bool:
    return all(holds_its_values(tensor) for tensor in tensors if tensor is not None)


# Function.apply's Python wrapper serves only torch.func, which never gets here, and costs as much
# as a small layer's arithmetic.
_apply = super(torch.autograd.Function, _BatchNorm).apply  # type: ignore[misc]
