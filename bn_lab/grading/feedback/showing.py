"""Values as a learner would write them."""

from typing import Any

import numpy as np

_MOST_CHARACTERS, _MOST_ITEMS, _MOST_VALUES, _LINE_WIDTH = 1500, 6, 48, 90


def show(value: Any, indent: int = 0, digits: int = 6) -> str:
    return _text(value, digits)[:_MOST_CHARACTERS].replace("\n", "\n" + " " * indent)


def _text(value: Any, digits: int) -> str:
    if isinstance(value, np.ndarray) and value.ndim:
        body = np.array2string(
            value.astype(np.float64) if value.dtype.kind == "f" else value,  # no needless exponents
            _LINE_WIDTH, digits - 1, suppress_small=True, separator=", ",
            formatter={}, threshold=_MOST_VALUES, edgeitems=2,
        )  # fmt: skip
        lines = "\n".join(filter(None, body.splitlines()))
        return f"{lines}  ({value.dtype}, shape {value.shape})"
    if isinstance(value, np.generic | np.ndarray):
        value = value.item()
    if isinstance(value, float):
        return repr(float(f"{value:.{max(digits, len(f'{value:.0f}') + 2)}g}"))
    if not isinstance(value, list | tuple):
        return repr(value)
    if any(isinstance(item, np.ndarray) and item.ndim for item in value):
        items = [_text(item, digits) for item in value[:_MOST_ITEMS]]
        return "\n".join(items + [f"… ({len(value)} in all)"] * (len(value) > _MOST_ITEMS))
    inner = ", ".join(_text(item, digits) for item in value[:_MOST_VALUES])
    return f"[{inner}]" if isinstance(value, list) else f"({inner}{',' * (len(value) == 1)})"
