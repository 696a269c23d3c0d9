"""The converter, judged by the real Keras and ONNX Runtime."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import bn_lab
from bn_lab.tools.porting import CONVENTIONS, port_settings, port_weights

rng = np.random.default_rng(0)
BATCHES = rng.normal(2, 3, (5, 4, 3, 2)).astype(np.float32)  # channels on axis 1
COUNT = 8


def start(framework):
    return dict(
        zip(CONVENTIONS[framework].names, rng.uniform(1, 2, (4, 3)).astype("f"), strict=True)
    )


def assert_same_training(source, weights, step):
    """``step(x, training)`` returns the framework's output, and its weights afterwards."""
    settings = port_settings(source, "torch")
    layer = bn_lab.BatchNorm1d(3, **settings).requires_grad_(False)

    def load(weights, **options):
        ported = port_weights(weights, source, "torch", **options)
        layer.load_state_dict({k: torch.tensor(v) for k, v in ported.items()}, strict=False)

    load(weights, count=COUNT)
    for x in BATCHES:
        y, weights = step(x, True)
        assert_allclose(layer(torch.tensor(x)), y, atol=1e-5)
        for name, values in port_weights(weights, source, "torch", count=COUNT).items():
            assert_allclose(getattr(layer, name), values, rtol=1e-5)
    load(weights)
    assert_allclose(layer.eval()(torch.tensor(x)), step(x, False)[0], atol=1e-5)


def test_keras():
    import keras

    layer, weights = keras.layers.BatchNormalization(), start("keras")
    layer.build((None, 2, 3))
    layer.set_weights(list(weights.values()))

    def step(x, training):
        y = keras.ops.convert_to_numpy(layer(x.swapaxes(1, 2), training=training))
        return y.swapaxes(1, 2), {each.name: each.numpy() for each in layer.weights}

    assert_same_training("keras", weights, step)


def test_onnx_runtime():
    import onnxruntime
    from onnx import TensorProto, helper

    weights = start("onnx")

    def step(x, training):
        inputs, outputs = ["x", *weights], ["y", "mean", "var"][: 1 + 2 * training]
        node = helper.make_node("BatchNormalization", inputs, outputs, training_mode=int(training))
        ends = (
            [helper.make_tensor_value_info(n, TensorProto.FLOAT, None) for n in names]
            for names in (inputs, outputs)
        )
        graph = helper.make_graph([node], "layer", *ends)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 15)], ir_version=8)
        feed = {name: array.copy() for name, array in weights.items()} | {"x": x}
        y, *running = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
        weights.update(zip(["input_mean", "input_var"], running, strict=False))
        return y, weights

    assert_same_training("onnx", dict(weights), step)


@pytest.mark.parametrize("target", CONVENTIONS)
def test_round_trip(target):
    weights = start("torch")
    ported = port_weights(weights, "torch", target, count=5)
    fix_gamma = port_settings("torch", target).get("fix_gamma")
    back = port_weights(ported, target, "torch", count=5, fix_gamma=fix_gamma)
    assert_allclose(list(back.values()), list(weights.values()), rtol=1e-6)
    there = port_settings("torch", target)
    assert port_settings(target, "torch", eps=1e-5, momentum=there["momentum"])["momentum"] == 0.1


def test_caffes_sums_are_divided():
    ported = port_weights({"mean": [4.0], "variance": [8.0], "factor": [2.0]}, "caffe", "torch")
    assert [values.item() for values in ported.values()] == [1, 0, 2, 4]


@pytest.mark.parametrize("source", ["mxnet", "mxnet-cudnn"])
def test_mxnets_gamma_is_never_guessed(source):
    weights = start(source)
    with pytest.raises(ValueError, match="fix_gamma"):
        port_weights(weights, source, "torch")
    for fix_gamma, gamma in [(True, 1), (False, weights["gamma"])]:
        assert_allclose(
            port_weights(weights, source, "torch", fix_gamma=fix_gamma)["weight"], gamma
        )
    assert_allclose(port_weights(weights | {"gamma": np.ones(3)}, source, "torch")["weight"], 1)
    del weights["gamma"]
    assert_allclose(port_weights(weights, source, "torch")["weight"], 1)
    assert port_settings("torch", source)["fix_gamma"] is False


@pytest.mark.parametrize("source", ["gluon", "gluon-cudnn"])
def test_gluon_has_its_own_names_and_defaults(source):
    weights = {"gamma": [2.0], "beta": [3.0], "running_mean": [4.0], "running_var": [5.0]}
    assert_allclose(list(port_weights(weights, source, "torch").values()), [[2], [3], [4], [5]])
    assert port_weights(weights, source, "torch", fix_gamma=True)["weight"] == 1
    assert port_settings(source, "torch") == {"eps": 1e-5, "momentum": 0.1}


def test_settings_are_the_targets_keywords():
    import keras
    from onnx import defs

    layer = torch.nn.BatchNorm1d(3, **port_settings("keras", "torch"))
    assert (layer.eps, layer.momentum) == (1e-3, 0.01)
    layer = keras.layers.BatchNormalization(**port_settings("torch", "keras"))
    assert (layer.epsilon, layer.momentum, layer.axis) == (1e-5, 0.9, -1)
    assert set(port_settings("torch", "onnx")) < set(
        defs.get_schema("BatchNormalization").attributes
    )


@pytest.mark.parametrize("target", CONVENTIONS)
def test_settings_answer_to_the_common_names(target):
    settings = port_settings("keras", target, momentum=0.5)
    for name, value in {"eps": 1e-3, "momentum": 0.5, "axis": CONVENTIONS[target].axis}.items():
        assert settings[name] == settings.get(name) == value


def test_bad_input():
    for source, fix_gamma in [("keras", True), ("mxnet", "False")]:  # symbol.json holds strings
        with pytest.raises(ValueError, match="True or False, for weights from MXNet"):
            port_weights(start(source), source, "torch", fix_gamma=fix_gamma)
    with pytest.raises(ValueError, match="names its arrays"):
        port_weights(start("torch"), "keras", "torch")
    with pytest.raises(ValueError, match="no defaults"):
        port_settings("cudnn", "torch")
