"""The GPU's suites: single layers, a whole ResNet-50 step, and the teaching ladder."""

from functools import partial

import torch

from bn_lab.bench import cases
from bn_lab.bench.gpu import layers, models
from bn_lab.bench.gpu.processes import Task, side_by_side

__all__ = ["SUITES", "side_by_side", "tasks"]
SUITES = ("layer", "models", "ladder")


def tasks(suite: str, quick: bool, with_compile: bool) -> list[Task]:
    if suite not in SUITES:
        raise ValueError(f"the {suite} suite runs on the CPU only")
    if not torch.cuda.is_available():
        raise ValueError("torch finds no GPU")
    every = 7 if quick else 1
    if suite == "layer":
        chosen = [*cases.spread("cuda"), *cases.HELD_OUT][::every]
        return [(suite, partial(layers.prepare, case, with_compile)) for case in chosen]
    if suite == "models":
        settings = models.SETTINGS[: 2 if quick else None]
        return [(suite, partial(models.prepare, setting, with_compile)) for setting in settings]
    from bn_lab.bench.gpu import ladder  # it needs Triton

    rungs = [(suite, partial(ladder.prepare, case, with_compile)) for case in ladder.CASES[::every]]
    return [*rungs, ("chip", ladder.prepare_chip)]
