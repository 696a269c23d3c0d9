"""The one timing harness."""

import gc
from collections.abc import Callable, Mapping
from random import shuffle
from statistics import median
from time import perf_counter

import torch

Contenders = Mapping[str, Callable[[], object]]
_TURN_SECONDS = {"cpu": 0.002, "cuda": 0.003}


def time_in_turns(
    contenders: Contenders, seconds: float, *, device: str = "cpu", fewest_rounds: int = 5
) -> dict[str, float]:
    """The median seconds per call of each contender, after about ``seconds`` of timing each.

    Taking turns spreads the machine's noise over all of them. What one leaves in the caches and
    the heap helps or hurts the next by several percent. So every turn starts with as many untimed
    calls as timed ones, the order is shuffled, and nobody gets two turns in a row.
    """
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None

    def turn(run: Callable[[], object], calls: int) -> float:
        for _ in range(calls):
            run()
        wait()
        start = perf_counter()
        for _ in range(calls):
            run()
        wait()
        return (perf_counter() - start) / calls

    calls = {
        name: int(_TURN_SECONDS[device] / turn(run, 1)) + 1 for name, run in contenders.items()
    }
    times: dict[str, list[float]] = {name: [] for name in contenders}
    names = list(contenders)
    rounds, deadline = 0, perf_counter() + seconds * len(contenders)
    gc.disable()
    try:
        while rounds < fewest_rounds or perf_counter() < deadline:
            last = names[-1]
            shuffle(names)
            if names[0] == last:
                names.reverse()
            for name in names:
                times[name].append(turn(contenders[name], calls[name]))
            rounds += 1
    finally:
        gc.enable()
    return {name: median(values) for name, values in times.items()}
