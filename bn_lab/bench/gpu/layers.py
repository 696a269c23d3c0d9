"""One layer on a GPU, beside eager PyTorch and torch.compile."""

from functools import partial

from bn_lab.bench import layer
from bn_lab.bench.cases import HELD_OUT, Case
from bn_lab.bench.gpu.clocks import device_times, sets_for, wall_times
from bn_lab.bench.gpu.processes import Measure

_TRAINING_USES = ("training", "relu", "residual")


def prepare(case: Case, with_compile: bool) -> Measure:
    compiled = _TRAINING_USES if with_compile else ()
    for use, steps in layer.contenders(case, compiled).items():
        layer.validate(f"{use} on {case}", steps)
    return partial(_measure, case, compiled)


def _measure(case: Case, compiled: tuple[str, ...]) -> layer.Row:
    sets = [layer.contenders(case, compiled) for _ in range(sets_for(case.bytes))]
    wall, device = {}, {}
    for use, steps in sets[0].items():
        rotations = {name: [each[use][name] for each in sets] for name in steps}
        wall[use], device[use] = wall_times(rotations), device_times(rotations)
    return case.describe() | {"held_out": case in HELD_OUT, "device": device, "wall": wall}
