"""Values as JSON. Unlike a pickle, a message from student code cannot run anything when read."""

import json
from base64 import b64decode, b64encode
from typing import Any

import numpy as np

from bn_lab.grading.running.attempts import Subject
from bn_lab.grading.running.values import Opaque

PULSE = b'["pulse"]\n'  # the worker's clock has started anew, or stands still for a library


def dumps(message: Any) -> bytes:
    return json.dumps(_encoded(message)).encode() + b"\n"


def loads(line: bytes) -> Any:
    return json.loads(line, object_hook=_decoded)


def _encoded(value: Any) -> Any:
    match value:
        case np.ndarray() | np.generic():
            return {"array": [value.dtype.name, value.shape, _encoded(value.tobytes())]}
        case bytes():
            return {"bytes": b64encode(value).decode()}
        case list():
            return list(map(_encoded, value))
        case tuple():
            return {"tuple": list(map(_encoded, value))}
        case dict():
            return {"dict": [[key, _encoded(item)] for key, item in value.items()]}
        case Subject():
            return {"subject": value.bug}
        case Opaque():
            return {"opaque": str(value)}
    return value


def _decoded(tagged: dict[str, Any]) -> Any:
    ((tag, content),) = tagged.items()
    return _READERS[tag](content)


def _array(content: list[Any]) -> Any:
    dtype, shape, data = content
    if np.dtype(dtype).kind not in "fiub":
        raise ValueError(f"an array must hold numbers; got {dtype}")
    return np.frombuffer(data, dtype).reshape(shape).copy()[()]


_READERS: dict[str, Any] = {
    "array": _array, "bytes": b64decode, "tuple": tuple, "dict": dict, "subject": Subject,
    "opaque": Opaque,
}  # fmt: skip
