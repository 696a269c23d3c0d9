"""What ``torch.save``, ``torch.jit.save`` and ``pickle.dump`` write.

In torch's files, the pickle holds only each tensor's shape and the key of its storage. The
storages are members of a zip archive or, in the legacy format, follow the pickle.
"""

import ast
import io
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

import numpy as np
import torch
from torch import Tensor
from torch.serialization import MAGIC_NUMBER, StorageType

from bn_lab.tools.stored.archives import open_member
from bn_lab.tools.stored.lazy import LazyTensors, UnknownFormatError, from_numpy
from bn_lab.tools.stored.pickles import StandIn, called, leaves, stand_in_for, unpickle

_LENGTH_BYTES = 8  # before each storage of a legacy file
_OTHER_TENSOR_MAKERS = ("_reconstruct", "_frombuffer", "UninitializedBuffer")  # NumPy, lazy layers


@dataclass
class _Storage:
    dtype: torch.dtype
    length: int
    open: Callable[[], IO[bytes]] = io.BytesIO
    start: int = 0
    big_endian: bool = False


def read_zip(archive: ZipFile, folder: str) -> LazyTensors:
    root, storages = _unpickle_with_storages(open_member(archive, f"{folder}/data.pkl"))
    order = f"{folder}/byteorder"
    big_endian = order in archive.namelist() and open_member(archive, order).read() == b"big"
    for key, storage in storages.items():
        storage.open = partial(open_member, archive, f"{folder}/data/{key}")
        storage.big_endian = big_endian
    return _tensors(root)


def read_pickle(path: Path) -> LazyTensors:
    """A legacy torch file, or a plain pickle."""
    with path.open("rb") as file:
        try:
            root = unpickle(file)
        except Exception as error:  # joblib, for one, puts raw data in the midst of a pickle
            raise UnknownFormatError("it starts like a pickle, but is not a whole one") from error
    return _tensors(_unpickle_legacy(lambda: path.open("rb")) if root == MAGIC_NUMBER else root)


def _unpickle_legacy(open_file: Callable[[], IO[bytes]]) -> Any:
    with open_file() as file:
        _magic_number, _version, _system = (unpickle(file) for _ in range(3))
        root, storages = _unpickle_with_storages(file)
        keys, end = unpickle(file), file.tell()
        for storage in (storages[key] for key in keys):
            storage.open, storage.start = open_file, end + _LENGTH_BYTES
            end = storage.start + storage.length * storage.dtype.itemsize
        if end > file.seek(0, io.SEEK_END):
            raise EOFError("it ends before its last tensor does")
    return root


def _unpickle_with_storages(file: IO[bytes]) -> tuple[Any, dict[str, _Storage]]:
    storages: dict[str, _Storage] = {}

    def persistent_load(reference: Any) -> Any:
        if isinstance(reference, str):  # protocol 0 keeps only the tuple's repr
            kind, name, *rest = ast.literal_eval(re.sub(r"<class '.*?(\w+)'>", r"'\1'", reference))
            reference = kind, stand_in_for(name), *rest
        if reference[0] == "module":  # a legacy file has each class with its source
            return reference[1]
        _, storage_class, key, _device, length, *_ = reference
        name = storage_class.__name__
        dtype = torch.uint8 if name == "UntypedStorage" else StorageType(name).dtype
        return storages.setdefault(key, _Storage(dtype, length))

    return unpickle(file, persistent_load), storages


def _tensors(root: Any) -> LazyTensors:
    return {name: partial(_rebuild, value) for name, value in leaves(root, _is_tensor)}


def _is_tensor(value: Any) -> bool:
    name = called(value)
    return name.startswith("_rebuild_") or name in _OTHER_TENSOR_MAKERS


def _rebuild(tensor: StandIn) -> Tensor:
    """Do for one tensor or NumPy array what the function that the pickle names would have done."""
    match called(tensor), tensor.arguments:
        case "_rebuild_tensor" | "_rebuild_tensor_v2", (storage, offset, shape, strides, *_):
            return _read_view(storage, offset, shape, strides)
        case "_rebuild_tensor_v3", (storage, offset, shape, strides, _, _, dtype, *_):
            return _read_view(storage, offset, shape, strides, getattr(torch, dtype.__name__))
        case "_rebuild_from_type_v2", (function, _subclass, arguments, _):
            return _rebuild(function(*arguments))
        case _, (inner, *_) if _is_tensor(inner):  # a Parameter, or a tensor from another device
            return _rebuild(inner)
        case "_reconstruct", _:
            *_, dtype, _is_fortran, data = tensor.state
            return _read_array(data, dtype)
        case "_frombuffer", (data, dtype, *_):
            return _read_array(data, dtype)
    raise UnknownFormatError(f"a batch norm's tensor has no plain values ({called(tensor)})")


def _read_view(
    storage: Any,
    offset: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    dtype: torch.dtype | None = None,
) -> Tensor:
    """Read only what the tensor spans, since all of a model may share one storage."""
    if called(storage) == "_load_from_bytes":  # pickle.dump nests a legacy file for each storage
        storage = _unpickle_legacy(partial(io.BytesIO, _as_bytes(storage.arguments[0])))
    dtype = dtype or storage.dtype
    if 0 in shape:
        return torch.empty(0)
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    with storage.open() as file:
        file.seek(storage.start + offset * dtype.itemsize)
        data = bytearray(file.read(span * dtype.itemsize))
    elements = torch.frombuffer(data, dtype=torch.uint8).view(span, dtype.itemsize)
    elements = elements.flip(1) if storage.big_endian else elements
    return elements.view(dtype).as_strided(shape, strides)


def _read_array(data: Any, dtype: StandIn) -> Tensor:
    code, byte_order = dtype.arguments[0], dtype.state[1]
    if not isinstance(code, str):
        raise UnknownFormatError("a batch norm's values have a type that is not NumPy's own")
    return from_numpy(np.frombuffer(_as_bytes(data), byte_order + code))


def _as_bytes(data: Any) -> bytes:
    """Before protocol 3, bytes are pickled as text, or as a call that encodes text."""
    data = data.arguments[0] if isinstance(data, StandIn) else data
    return data.encode("latin1") if isinstance(data, str) else data
