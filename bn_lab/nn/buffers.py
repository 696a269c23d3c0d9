"""When a call may change the running statistics and the batch counter, and how."""

import torch
from torch import Tensor

from bn_lab.kernels import plain
from bn_lab.kernels.interface import Call


def is_replay() -> bool:
    """Whether this forward pass runs inside a backward pass, as activation checkpointing's does."""
    return not torch.compiler.is_compiling() and torch._C._current_graph_task_id() != -1


def cumulative_momentum(batches_tracked: Tensor) -> Tensor:
    """The momentum that makes the running statistics a plain average, without a host sync."""
    return 1 / (batches_tracked.to(plain.wide_dtype(batches_tracked.device)) + 1)


def finish(
    call: Call,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    batches_tracked: Tensor | None,
) -> None:
    """After an update, fill the buffers that the kernel got copies of."""
    if call.running_mean is not running_mean or call.running_var is not running_var:
        for buffer, copy in ((running_mean, call.running_mean), (running_var, call.running_var)):
            if buffer is not None and copy is not None and not buffer.is_contiguous():
                plain.overwrite(buffer, copy.view_as(buffer))
    if call.batches_tracked is not batches_tracked:
        assert batches_tracked is not None and call.batches_tracked is not None
        plain.overwrite(batches_tracked, call.batches_tracked)
