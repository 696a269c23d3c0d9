"""A GPU has two times: what the device needs, and what the caller waits, with Python included."""

from collections.abc import Mapping, Sequence
from functools import partial
from math import ceil

import torch

from bn_lab.bench.layer import Step
from bn_lab.bench.timing import time_in_turns

# For each contender, the same step on several sets of inputs.
Rotations = Mapping[str, Sequence[Step]]
_COLD_BYTES = 100e6  # twice the largest cache


def sets_for(size: int) -> int:
    """How many inputs of a size to cycle through, so that a step finds its own out of the cache."""
    return min(max(ceil(_COLD_BYTES / size), 2), 8)


def wall_times(rotations: Rotations) -> dict[str, float]:
    runs = {name: partial(_run_all, steps) for name, steps in rotations.items()}
    return _per_step(time_in_turns(runs, 0, device="cuda"), rotations)


def device_times(rotations: Rotations) -> dict[str, float]:
    """A CUDA graph replays the steps' launches with no Python between them."""
    graphs = {name: torch.cuda.CUDAGraph() for name in rotations}
    for name, steps in rotations.items():
        steps[0]()  # whatever is set up only once must stay out of the graph
        torch.cuda.synchronize()
        graphs[name].capture_begin()
        _run_all(steps)
        graphs[name].capture_end()
    replays = {name: graph.replay for name, graph in graphs.items()}
    return _per_step(time_in_turns(replays, 0, device="cuda"), rotations)


def _run_all(steps: Sequence[Step]) -> None:
    for step in steps:
        step()


def _per_step(times: dict[str, float], rotations: Rotations) -> dict[str, float]:
    return {name: time / len(rotations[name]) for name, time in times.items()}
