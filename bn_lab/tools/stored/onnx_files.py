"""ONNX, where a node's inputs say which tensors are a batch norm's, whatever their names."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor

from bn_lab.core.resources import require
from bn_lab.tools.stored.lazy import LazyTensors, from_numpy

_INPUTS_AFTER_X = ("weight", "bias", "running_mean", "running_var")


def read_onnx(path: Path) -> LazyTensors:
    onnx = require("onnx", extra="formats")
    model = onnx.load(path, format="protobuf", load_external_data=False)
    if model.functions:
        model = require("onnx.inliner", extra="formats").inline_local_functions(model)

    def load(stored: Any) -> Tensor:
        for entry in stored.external_data:
            if entry.key == "location":
                (path.parent / entry.value).stat()  # a missing file is not a damaged one
        return from_numpy(onnx.numpy_helper.to_array(stored, str(path.parent)))

    tensors: LazyTensors = {}
    for node, constants in _batch_norms(model.graph, {}):
        layer = node.input[-1].removesuffix(".running_var")
        if layer == node.input[-1] or f"{layer}.running_var" in tensors:
            layer = node.output[0]  # unique, unlike the node's name
        for role, name in zip(_INPUTS_AFTER_X, node.input[1:], strict=True):
            if name in constants:
                tensors[f"{layer}.{role}"] = partial(load, constants[name])
    return tensors


def _batch_norms(graph: Any, outer: dict[str, Any]) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Each BatchNormalization node, with the stored tensors that it can see."""
    constants = outer | {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "BatchNormalization":
            yield node, constants
        elif node.op_type in ("Identity", "Cast") and node.input[0] in constants:
            constants[node.output[0]] = constants[node.input[0]]
        for attribute in node.attribute:
            if node.op_type == "Constant" and attribute.HasField("t"):
                constants[node.output[0]] = attribute.t
            elif attribute.HasField("g"):  # the body of an If or a Loop
                yield from _batch_norms(attribute.g, constants)
