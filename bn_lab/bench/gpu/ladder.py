"""The GPU ladder's forward passes, and the facts about the chip that explain them."""

from collections.abc import Callable
from functools import partial
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional

from bn_lab.bench.cases import Case
from bn_lab.bench.gpu.clocks import Rotations, device_times, sets_for, wall_times
from bn_lab.bench.gpu.processes import Measure
from bn_lab.bench.layer import Row, Step, validate
from bn_lab.ladder import gpu_rungs
from bn_lab.nn.functional import batch_norm

CASES = [
    Case((128, channels, side, side), True, "float16", "cuda")
    for channels, side in ((64, 56), (256, 56), (1024, 14))
]
_PROGRAMS_PER_PROCESSOR, _TILE_ROWS = (1, 2, 4, 8, 16), (16, 32, 64)
_MEGABYTES = (1, 2, 4, 8, 16, 24, 32, 48, 64, 128, 256, 1024)
_STRIDES = (1, 2, 4, 8, 16, 32, 64)
_FLOATS_PER_MEGABYTE = 2**18


def prepare(case: Case, with_compile: bool) -> Measure:
    steps = _steps(case, with_compile)
    validate(f"the ladder on {case}", {k: step for k, step in steps.items() if k != "copy"})
    return partial(_measure, case, with_compile)


def prepare_chip() -> Measure:
    return _measure_chip


def _measure(case: Case, with_compile: bool) -> Row:
    sets = [_steps(case, with_compile) for _ in range(sets_for(case.bytes))]
    rotations = {name: [steps[name] for steps in sets] for name in sets[0]}
    return case.describe() | {"device": device_times(rotations)}


def _steps(case: Case, with_compile: bool) -> dict[str, Step]:
    images, (gamma, beta) = case.random() + 3, torch.rand(2, case.shape[1], device=case.device)
    processors = gpu_rungs.processors(images.device)

    def as_matrix(tensor: Tensor) -> Tensor:
        return tensor.movedim(1, -1).flatten(0, -2)

    def rung(function: Callable[..., Tensor], *settings: int) -> Step:
        return lambda: [function(as_matrix(images), gamma, beta, *settings)]

    def layer(function: Callable[..., Tensor]) -> Step:
        return lambda: [as_matrix(function(images, None, None, gamma, beta, True))]

    steps = {function.__name__: rung(function) for function in gpu_rungs.RUNGS}
    steps |= {"bn_lab": layer(batch_norm), "eager": layer(functional.batch_norm)}
    if with_compile:
        steps["compiled"] = layer(torch.compile(functional.batch_norm, dynamic=False))
    for each, rows in product(_PROGRAMS_PER_PROCESSOR, _TILE_ROWS):
        name = f"split, {each} per processor, {rows} rows"
        steps[name] = rung(gpu_rungs.split, each * processors, rows)
    return steps | {"copy": lambda: [images * 1]}


def _measure_chip() -> Row:
    """Seconds to read an array again and again, to read one with gaps, and to launch nothing."""
    data = torch.randn(max(_MEGABYTES) * _FLOATS_PER_MEGABYTE, device="cuda")

    def reads(values: Tensor) -> list[Step]:
        return [partial(gpu_rungs.read, values)] * 10

    by_size = {str(size): reads(data[: size * _FLOATS_PER_MEGABYTE]) for size in _MEGABYTES}
    by_stride = {str(stride): reads(data[::stride]) for stride in _STRIDES}
    tiny = data[:32]
    launches: Rotations = {"torch": [partial(tiny.add_, 0)] * 50, "triton": 5 * reads(tiny)}
    return {
        "read, by MB": device_times(by_size),
        f"read within {max(_MEGABYTES)} MB, by stride in float32 values": device_times(by_stride),
        "launch, device": device_times(launches),
        "launch, wall": wall_times(launches),
    }
