"""What an answer returned, as plain data. Every route judges that, and so judges alike."""

from collections.abc import Iterator
from decimal import Decimal
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np

MOST_VALUES = 100_000  # in one result; the exercises' are a hundredth of this
_DEEPEST = 8


class Opaque(str):
    """Words that stand for a value which is no data, such as "a function"."""

    def __repr__(self) -> str:
        return str(self)


def plain(value: Any, depth: int = 0) -> Any:
    """A copy made of None, text, numbers, arrays of numbers, tuples and lists."""
    if value is None or type(value) in (bool, float, Opaque):
        return value
    if isinstance(value, str):
        return str(value)[:MOST_VALUES]
    if isinstance(value, Real | Decimal) and not isinstance(value, np.generic):
        return int(value) if isinstance(value, int) and abs(value) < 2**63 else float(value)
    if isinstance(value, Iterator):  # such as zip's, which a caller can unpack
        value = tuple(islice(value, MOST_VALUES + 1))
    if isinstance(value, tuple | list | range):
        if len(value) > MOST_VALUES or depth > _DEEPEST:
            return Opaque("a huge list")
        items = [plain(item, depth + 1) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if not hasattr(value, "__array__"):
        return Opaque(f"a {type(value).__name__}")
    array = np.asarray(value.detach() if hasattr(value, "detach") else value)
    if array.size > MOST_VALUES:
        return Opaque(f"a huge array of shape {array.shape}")
    if array.dtype.kind == "O":
        return plain(array.tolist(), depth + 1)
    if array.dtype.kind not in "fiub":
        return Opaque(f"an array of {array.dtype}")
    return array.astype(np.float64) if array.dtype == np.longdouble else array.copy()


def arrays_in(value: Any) -> Iterator[np.ndarray]:
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from arrays_in(item)
