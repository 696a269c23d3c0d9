"""Which files make up a stored model, and which reader suits each."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import ZipFile

from bn_lab.tools.stored import torch_files
from bn_lab.tools.stored.archives import open_member
from bn_lab.tools.stored.array_files import read_npz, read_safetensors
from bn_lab.tools.stored.keras_files import read_hdf5
from bn_lab.tools.stored.lazy import LazyTensors, UnknownFormatError
from bn_lab.tools.stored.names import StoredLayer, load_layers
from bn_lab.tools.stored.onnx_files import read_onnx

_UNKNOWN = "its format is unknown; doctor reads torch, safetensors, ONNX, .npz and Keras files"
_KERAS_WEIGHTS = "model.weights.h5"
_HEAD_BYTES = 16
# These names matter only in a folder. A file's format is told from its first bytes.
_INDEX_NAME = re.compile(r".*\.(index(\.\w+)?|weights)\.json")
_WEIGHTS_NAME = re.compile(
    r".*\.(safetensors|bin|pth?|pt2|ckpt|tar|pkl|onnx|npz|keras|h5|hdf5|msgpack|gguf|tflite|pb)",
    re.IGNORECASE,
)
_SHARD_NUMBER = re.compile(r"-\d+-of-\d+")


def find_models(path: Path) -> dict[Path, list[Path]]:
    """The models in a file or a folder, each with the files that hold its tensors."""
    if not path.is_dir():
        return {path: _shards(path) or [path]}
    files = [
        file
        for file in sorted(path.rglob("*"))
        if not file.is_dir() and not any(p.startswith(".") for p in file.relative_to(path).parts)
    ]
    models = {f: shards for f in files if _INDEX_NAME.fullmatch(f.name) and (shards := _shards(f))}
    indexed = {shard for shards in models.values() for shard in shards}
    for file in files:
        if _WEIGHTS_NAME.fullmatch(file.name) and file not in indexed:
            models.setdefault(file.with_name(_SHARD_NUMBER.sub("", file.name)), []).append(file)
    return models


def read_layers(files: list[Path]) -> dict[str, StoredLayer]:
    """The batch norms of one model. A layer's tensors may lie in different files."""
    stored: LazyTensors = {}
    for file in files:
        with _reading(file):
            stored |= {name: _reading(file)(load) for name, load in _read(file).items()}
    return load_layers(stored)


def _shards(index: Path) -> list[Path]:
    """The files that a shard index lists, or none if this is no index."""
    if not re.match(rb'\s*{\s*"', _head(index)):
        return []
    try:
        places = json.loads(index.read_bytes())["weight_map"].values()
    except (ValueError, KeyError, AttributeError):
        return []
    # Keras lists several files for a layer.
    names = {name for place in places for name in (place if isinstance(place, list) else [place])}
    return sorted(index.parent / str(name) for name in names)


def _read(path: Path) -> LazyTensors:
    head = _head(path)
    if head[4:9] == b"\0\0\0\0{":  # JSON, after its length in 8 bytes
        return read_safetensors(path)
    if head.startswith(b"PK\x03\x04"):
        return _read_zip(path)
    if head.startswith(b"\x89HDF"):
        return read_hdf5(path)
    if re.match(rb"\x80[\x02-\x05]|L\d{15}", head):  # before protocol 2: torch's magic number
        return torch_files.read_pickle(path)
    if re.match(rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a]", head):  # a version, then a field
        return read_onnx(path)
    if head.startswith(b"version https://"):
        raise UnknownFormatError("it is only a Git LFS pointer; run git lfs pull")
    if not head:
        raise EOFError("it is empty")
    raise UnknownFormatError(_UNKNOWN)


def _read_zip(path: Path) -> LazyTensors:
    archive = ZipFile(path)
    members = archive.namelist()
    for folder, _, name in (member.partition("/") for member in members):
        if name == "data.pkl":
            return torch_files.read_zip(archive, folder)
    if _KERAS_WEIGHTS in members:
        return read_hdf5(open_member(archive, _KERAS_WEIGHTS))
    if all(member.endswith(".npy") for member in members):
        return read_npz(path)
    raise UnknownFormatError(_UNKNOWN)


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except UnknownFormatError as error:
        raise UnknownFormatError(f"cannot read {path}: {error}") from error
    except (FileNotFoundError, PermissionError, ImportError, MemoryError):
        raise  # these say nothing about the file's health
    except Exception as error:  # damaged input can raise nearly anything in a reader
        raise ValueError(f"cannot read {path}: it is damaged ({error})") from error
