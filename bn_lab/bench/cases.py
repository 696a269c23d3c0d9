"""The inputs that the layer is timed on."""

from dataclasses import dataclass
from math import prod

import torch
from torch import Tensor

DTYPES = ("float32", "bfloat16", "float16")


@dataclass(frozen=True)
class Case:
    shape: tuple[int, ...]
    channels_last: bool
    dtype: str
    device: str = "cpu"

    @property
    def layout(self) -> str:
        return "rows" if self.channels_last or len(self.shape) == 2 else "planes"

    @property
    def bytes(self) -> int:
        return prod(self.shape) * getattr(torch, self.dtype).itemsize

    def describe(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in ("shape", "layout", "dtype", "bytes")}

    def random(self) -> Tensor:
        batch, channels, *positions = self.shape
        order = (batch, *positions, channels) if self.channels_last else self.shape
        values = torch.randn(order, dtype=getattr(torch, self.dtype), device=self.device)
        return values.movedim(-1, 1) if self.channels_last else values


_CPU_SHAPES = [
    (256, 512), (4096, 1024), (65536, 48),
    (32, 80, 500),
    (16, 3, 224, 224), (32, 64, 112, 112), (32, 64, 56, 56), (16, 96, 28, 28),
    (32, 256, 14, 14), (8, 512, 7, 7), (32, 2048, 7, 7),
    (2, 24, 16, 56, 56),
]  # fmt: skip
TINY = Case((32, 64), False, "float32")

_RESNET50_LAYERS = [
    (64, 112), (64, 56), (256, 56), (128, 28), (512, 28),
    (256, 14), (1024, 14), (512, 7), (2048, 7),
]  # fmt: skip
_GPU_KINDS = [(True, "float16"), (True, "bfloat16"), (False, "float32"), (False, "bfloat16")]
_GPU_CASES = [
    *(((128, c, side, side), *kind) for c, side in _RESNET50_LAYERS for kind in _GPU_KINDS),
    ((4096, 1024), False, "float32"),
    ((200000, 96), False, "float16"),
    ((64, 3, 224, 224), False, "float32"),
    ((2, 32, 128, 128, 128), False, "float16"),
    ((64, 144, 56, 56), True, "float16"),
    ((32, 256, 1000), False, "float32"),
]
# Sizes from detectors, Inception, EfficientNet, speech and point clouds. Never tune on these.
HELD_OUT = [
    Case(shape, rows, dtype, "cuda")
    for shape, rows, dtype in [
        ((16, 80, 160, 160), True, "float16"),
        ((16, 320, 40, 40), True, "bfloat16"),
        ((2, 256, 200, 304), False, "float16"),
        ((96, 192, 17, 17), False, "bfloat16"),
        ((48, 288, 35, 35), False, "float32"),
        ((256, 672, 14, 14), True, "bfloat16"),
        ((256, 40, 28, 28), True, "float32"),
        ((512, 256, 8, 8), False, "float16"),
        ((48, 512, 375), False, "bfloat16"),
        ((32, 1024, 1024), False, "float32"),
        ((256, 2048), False, "float32"),
        ((8, 128, 32, 32), True, "float16"),
    ]
]


def spread(device: str) -> list[Case]:
    """For a CPU, every shape in both layouts and every dtype. For a GPU, mostly ResNet-50's."""
    if device != "cpu":
        return [Case(shape, rows, dtype, device) for shape, rows, dtype in _GPU_CASES]
    return [
        Case(shape, channels_last, dtype)
        for shape in _CPU_SHAPES
        # torch has channels-last kernels for ranks 4 and 5 only.
        for channels_last in ((False, True) if len(shape) > 3 else (False,))
        for dtype in DTYPES
    ]
