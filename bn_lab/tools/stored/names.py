"""Telling a batch norm's tensors by their names."""

import re
from typing import NamedTuple

from torch import Tensor

from bn_lab.tools.stored.keras_files import name_numbered_variables
from bn_lab.tools.stored.lazy import LazyTensors

_COUNTER = "num_batches_tracked"
_STATISTICS = ("running_mean", "running_var")
ROLES = (*_STATISTICS, "weight", "bias")
# A name that only a batch norm's tensor has, and what that framework calls the four ROLES.
# `mean` and `var` could be anything, so they count only in Flax's `batch_stats`.
_FRAMEWORKS = (
    (rf"(.*)(?:running_mean|running_var|{_COUNTER})", ROLES),
    (r"(.*)(?:moving_mean|moving_variance)", ("moving_mean", "moving_variance", "gamma", "beta")),
    (r"(.*\bbatch_stats\b.*)\b(?:mean|var)", ("mean", "var", "scale", "bias")),
)


class StoredLayer(NamedTuple):
    state: dict[str, Tensor]  # by role
    missing: list[str]


def load_layers(stored: LazyTensors) -> dict[str, StoredLayer]:
    """Each batch norm by its name. No other tensor is loaded."""
    stored = name_numbered_variables(stored)
    stored = {name.removesuffix(":0"): load for name, load in stored.items()}  # TensorFlow's
    layers = {}
    for pattern, endings in _FRAMEWORKS:
        for prefix in dict.fromkeys(m[1] for name in stored if (m := re.fullmatch(pattern, name))):
            layers[prefix.rstrip("./_")] = _load_layer(stored, prefix, endings)
    return layers


def _load_layer(stored: LazyTensors, prefix: str, endings: tuple[str, ...]) -> StoredLayer:
    flax_prefix = prefix.replace("batch_stats", "params")
    state = {
        role: load()
        for role, ending in zip(ROLES, endings, strict=True)
        if (load := stored.get(prefix + ending) or stored.get(flax_prefix + ending))
    }
    missing = [role for role in _STATISTICS if role not in state]
    # Relatives keep one statistic by design. Other tensors give them away, such as EvoNorm's `v`.
    members = (name.removeprefix(prefix) for name in stored if name.startswith(prefix))
    if missing and any(m.isidentifier() and m not in (*endings, _COUNTER) for m in members):
        missing = []
    return StoredLayer(state, missing)
