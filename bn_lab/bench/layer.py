"""One layer, through the public interface with autograd, beside PyTorch and the memory floor."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from bn_lab.bench.cases import Case
from bn_lab.bench.timing import time_in_turns
from bn_lab.nn.functional import batch_norm

Row = dict[str, Any]
Step = Callable[[], Any]


def measure(case: Case, seconds: float, with_compile: bool) -> Row:
    torch.compiler.reset()
    groups = contenders(case, ["training"] if with_compile else [])
    for name, group in groups.items():
        validate(f"{name} on {case}", group)

    x, dy = case.random(), case.random()
    y, dx = torch.empty_like(x), torch.empty_like(x)
    groups["training"]["floor"] = lambda: (y.copy_(x), torch.add(x, dy, out=dx))
    return case.describe() | {name: time_in_turns(each, seconds) for name, each in groups.items()}


def contenders(case: Case, compiled: Collection[str]) -> dict[str, dict[str, Step]]:
    """For each use of the layer, everyone's step, on one new set of inputs.

    ``compiled`` names the uses in which ``torch.compile`` takes part.
    """
    x, dy, residual = case.random().requires_grad_(), case.random(), case.random().requires_grad_()
    weight, bias, mean, var = (v + 0.5 for v in torch.rand(4, case.shape[1], device=case.device))
    leaves = [x, weight.requires_grad_(), bias.requires_grad_()]

    def train(layer: Callable[..., Tensor], **more: Tensor) -> Step:
        def step() -> list[Tensor]:
            y = layer(x, mean, var, weight, bias, True, **more)
            return [y, *torch.autograd.grad(y, [*leaves, *more.values()], dy)]

        return step

    def infer(layer: Callable[..., Tensor]) -> Step:
        return torch.no_grad()(lambda: [layer(x, mean, var, weight, bias, False)])

    fused = partial(batch_norm, activation="relu")
    uses: dict[str, tuple[Callable[..., Step], Callable[..., Tensor], Callable[..., Tensor]]] = {
        "training": (train, batch_norm, functional.batch_norm),
        "relu": (train, fused, _then_relu),
        "residual": (partial(train, residual=residual), fused, _then_add_and_relu),
        "inference": (infer, batch_norm, functional.batch_norm),
    }
    groups = {}
    for name, (step_of, ours, theirs) in uses.items():
        groups[name] = {"bn_lab": step_of(ours), "eager": step_of(theirs)}
        if name in compiled:
            groups[name]["compiled"] = step_of(torch.compile(theirs, dynamic=False))
    return groups


def _then_relu(*arguments: Any) -> Tensor:
    return functional.batch_norm(*arguments).relu_()


def _then_add_and_relu(*arguments: Any, residual: Tensor) -> Tensor:
    return functional.batch_norm(*arguments).add_(residual).relu_()


def validate(what: str, steps: dict[str, Step]) -> None:
    """Check that all compute the same thing. `bn_lab.checks` judges how accurately."""
    (_, first), *others = steps.items()
    ours = first()
    for name, run in others:
        for mine, other in zip(ours, run(), strict=True):
            error = (
                mine.detach().float() - other.detach()
            ).abs().mean() / mine.detach().float().abs().mean()
            if not error < 0.05:
                raise RuntimeError(f"{what}: bn_lab and {name} differ by {error:.2g}")
