"""The formats that are a plain table of named arrays."""

from functools import partial
from pathlib import Path

import numpy as np
from safetensors import safe_open
from torch import Tensor

from bn_lab.tools.stored.lazy import LazyTensors, from_numpy


def read_safetensors(path: Path) -> LazyTensors:
    file = safe_open(path, "pt")
    return {name: partial(file.get_tensor, name) for name in file.keys()}  # noqa: SIM118


def read_npz(path: Path) -> LazyTensors:
    file = np.load(path, allow_pickle=False)

    def load(name: str) -> Tensor:
        return from_numpy(file[name])

    return {name: partial(load, name) for name in file.files}
