"""What every reader returns: tensors that are read only when asked for."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

Load = Callable[[], Tensor]
LazyTensors = dict[str, Load]


class UnknownFormatError(ValueError):
    """The file may well be healthy, but there is no reader for it."""


def from_numpy(array: np.ndarray) -> Tensor:
    if not np.can_cast(array.dtype, np.float64, "same_kind"):
        raise UnknownFormatError(f"a batch norm's values have the unknown type {array.dtype}")
    return torch.from_numpy(array.astype(np.float64))
