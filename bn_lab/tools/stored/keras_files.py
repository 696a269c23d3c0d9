"""Keras's HDF5 files. Keras 2 names a layer's variables, and Keras 3 numbers them."""

import re
from functools import partial
from pathlib import Path
from typing import IO, Any

import ml_dtypes
from torch import Tensor

from bn_lab.core.resources import require
from bn_lab.tools.stored.lazy import LazyTensors, from_numpy

_BATCH_NORM = re.compile(r"(sync_)?batch_normalization(_\d+)?")
_NUMBERED = "/batch norm variable "
_RENORM_VARIABLES = 3  # these follow the usual two to four


def read_hdf5(source: Path | IO[bytes]) -> LazyTensors:
    h5py = require("h5py", extra="formats")
    tensors: LazyTensors = {}

    def visit(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset):
            layer, is_numbered, number = name.rpartition("/vars/")
            # A layer's group is named after its class, or else after the attribute that holds it.
            labels = layer.rpartition("/")[2], str(item.parent.attrs.get("name"))
            if is_numbered and any(map(_BATCH_NORM.fullmatch, labels)):
                name = layer + _NUMBERED + number
            tensors[name] = partial(_load, item)

    h5py.File(source, "r").visititems(visit)
    return tensors


def name_numbered_variables(tensors: LazyTensors) -> LazyTensors:
    """Name them by position. That needs all of a model's shards, as a layer may span two."""
    named: LazyTensors = {}
    for layer in (n.removesuffix(f"{_NUMBERED}0") for n in tensors if n.endswith(f"{_NUMBERED}0")):
        loads = [tensors[name] for name in sorted(tensors) if name.startswith(layer + _NUMBERED)]
        loads = loads[:-_RENORM_VARIABLES] if len(loads) > 4 else loads
        # With one of gamma and beta, the file does not say which. Both get the same checks.
        names = [*("gamma", "beta")[: max(len(loads) - 2, 0)], "moving_mean", "moving_variance"]
        named |= {f"{layer}/{name}": load for name, load in zip(names, loads, strict=False)}
    return tensors | named


def _load(dataset: Any) -> Tensor:
    values = dataset[()]
    is_bfloat16 = dataset.attrs.get("dtype") == "bfloat16"  # which HDF5 stores as opaque bytes
    return from_numpy(values.view(ml_dtypes.bfloat16) if is_bfloat16 else values)
