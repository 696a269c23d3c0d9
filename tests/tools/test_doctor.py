"""``bn-lab doctor`` on files that the real libraries wrote."""

import argparse
import collections
import json
import os
import pickle
import sys
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from bn_lab.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
NAN = float("nan")


@pytest.fixture
def doctor(capsys):
    def run(path):
        capsys.readouterr()
        return main(["doctor", str(path)]), "".join(capsys.readouterr())

    return run


@pytest.fixture
def model():
    layers = {"conv": nn.Conv2d(3, 4, 1), "act": nn.ReLU(), "norm": nn.BatchNorm2d(4)}
    model = nn.Sequential(collections.OrderedDict(layers))
    model(torch.randn(8, 3, 2, 2))
    return model.eval()


def among_objects(model):
    settings = argparse.Namespace(out=Path("runs"), kinds={1, 2}, dtype=torch.half, f=np.mean)
    settings.itself = settings
    others = [np.float64(0.5), np.arange(3), np.random.default_rng(0), collections.deque([1, 2])]
    others += [torch.eye(2).to_sparse(), torch.optim.Adam(model.parameters()), range(3), b"\xff"]
    return {"settings": settings, "others": others, "model": model.state_dict()}


def arrays(model):
    return {name: tensor.numpy() for name, tensor in model.state_dict().items()}


def dump(value, path, protocol):
    path.write_bytes(pickle.dumps(value, protocol))


def save_npz(named, path, save=np.savez):
    with path.open("wb") as file:
        save(file, **named)


def save_onnx(model, path, external=False):
    torch.onnx.export(model, (torch.ones(1, 3, 2, 2),), path, dynamo=False)
    if external:
        onnx.save(onnx.load(path), path, save_as_external_data=True, size_threshold=0)


def save_without_checksums(model, path):
    with torch.utils.serialization.config.patch({"save.compute_crc32": False}):
        torch.save(model.state_dict(), path)


def save_recompressed(model, path):
    torch.save(model.state_dict(), first := path.with_name("first"))
    with zipfile.ZipFile(first) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name))


def save_as_views(model, path):
    names = ("running_mean", "running_var")
    both = torch.stack([getattr(model.norm, name) for name in names], dim=1)
    torch.save({f"norm.{name}": both[:, i] for i, name in enumerate(names)}, path)


def save_cast(dtype, model, path):
    torch.save({name: tensor.to(dtype) for name, tensor in model.state_dict().items()}, path)


SAVERS = {
    "safetensors": lambda model, path: save_file(model.state_dict(), path),
    "script": lambda model, path: torch.jit.script(model).save(path),
    "trace": lambda model, path: torch.jit.trace(model, torch.ones(1, 3, 2, 2)).save(path),
    "fx": lambda model, path: torch.save(torch.fx.symbolic_trace(model), path),
    "no checksums": save_without_checksums,
    "recompressed": save_recompressed,
    "views": save_as_views,
    "bfloat16": partial(save_cast, torch.bfloat16),
    "float8": partial(save_cast, torch.float8_e5m2),
    "pickled model": lambda model, path: dump(model, path, 4),
    "pickled arrays 2": lambda model, path: dump(arrays(model), path, 2),
    "pickled arrays 5": lambda model, path: dump(arrays(model), path, 5),
    "npz": lambda model, path: save_npz(arrays(model), path),
    "compressed npz": lambda model, path: save_npz(arrays(model), path, np.savez_compressed),
    "onnx": save_onnx,
    "external onnx": partial(save_onnx, external=True),
}


def assert_tells_healthy_from_broken(doctor, model, save, path):
    save(model, path)
    assert doctor(path) == (0, "No findings in 1 batch norm layer.\n")
    model.norm.running_var[2] = -1
    save(model, path)
    code, text = doctor(path)
    assert code == 1 and "norm': negative_variance" in text and "1 of 4 channels (first: 2)" in text


@pytest.mark.parametrize("kind", SAVERS)
def test_formats(kind, doctor, model, tmp_path):
    assert_tells_healthy_from_broken(doctor, model, SAVERS[kind], tmp_path / "Modèle 1")


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("pack", [among_objects, lambda model: model])
def test_torch_files(protocol, zipped, pack, doctor, model, tmp_path):
    def save(model, path):
        options = {"pickle_protocol": protocol, "_use_new_zipfile_serialization": zipped}
        torch.save(pack(model), path, **options)

    assert_tells_healthy_from_broken(doctor, model, save, tmp_path / "file")


@pytest.mark.parametrize(
    "save",
    [
        torch.save,
        partial(torch.save, _use_new_zipfile_serialization=False),
        partial(dump, protocol=4),
    ],
)
def test_no_code_is_run(save, doctor, model, tmp_path):
    class Call:
        def __init__(self, function, *arguments):
            self.reduced = function, arguments

        def __reduce__(self):
            return self.reduced

    trace = str(tmp_path / "ran")
    calls = [Call(os.mkdir, trace), Call(exec, f"open({trace!r}, 'w')")]
    calls += [Call(torch.storage._load_from_bytes, pickle.dumps(calls[0]))]
    save({"calls": calls, "model": model}, tmp_path / "file")
    assert doctor(tmp_path / "file")[0] == 0
    assert not Path(trace).exists()


@pytest.mark.parametrize("zipped", [True, False])
def test_large_tensors_are_not_read(zipped, doctor, tmp_path):
    flat = torch.rand(2**23)
    state = {"fc.weight": flat, "norm.running_mean": flat[:4], "norm.running_var": flat[-4:]}
    torch.save(state, tmp_path / "file", _use_new_zipfile_serialization=zipped)
    doctor(tmp_path / "file")  # imports
    process = psutil.Process()
    before = process.io_counters().read_chars
    assert doctor(tmp_path / "file")[0] == 0
    assert process.io_counters().read_chars - before < flat.nbytes / 20


def test_a_layer_split_over_shards(doctor, model, tmp_path):
    model.norm.running_mean[0] = NAN
    first = model.state_dict()
    second = {"norm.running_var": first.pop("norm.running_var")}
    shards = {"m-00001-of-00002.safetensors": first, "m-00002-of-00002.safetensors": second}
    for name, state in shards.items():
        save_file(state, tmp_path / name)
        code, text = doctor(tmp_path / name)
        assert code == 1 and "incomplete" in text
    without_index = doctor(tmp_path)
    index = tmp_path / "m.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {k: n for n, s in shards.items() for k in s}}))
    code, text = doctor(index)
    assert code == 1 and "1 finding in 1 batch" in text and "running_mean is NaN" in text
    assert doctor(tmp_path) == without_index == (code, text)
    (tmp_path / name).unlink()
    code, text = doctor(tmp_path)
    assert code == 2 and "No such file" in text and name in text


@pytest.mark.parametrize("save", [save_file, torch.save])
def test_statistics_of_any_shape(save, doctor, tmp_path):
    state = {"n.running_mean": torch.rand(1, 4, 1, 1), "n.running_var": torch.rand(1, 4, 1, 1)}
    state |= {"m.running_mean": torch.rand(4), "m.running_var": torch.rand(4)}
    state["n.running_var"][0, 1] = NAN
    save(state, tmp_path / "file")
    code, text = doctor(tmp_path / "file")
    assert code == 1 and "'n': non_finite" in text


def test_a_relative_with_other_statistics_is_whole(doctor, tmp_path):
    save_npz({"renorm.running_mean": [0.5], "renorm.running_std": [2.0]}, tmp_path / "file")
    assert doctor(tmp_path / "file")[0] == 0


def test_a_transformers_folder(doctor, tmp_path):
    from transformers import ResNetConfig, ResNetModel

    model = ResNetModel(ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1]))
    model(torch.randn(2, 3, 32, 32))
    model.save_pretrained(tmp_path, max_shard_size=300)
    torch.save(argparse.Namespace(rate=0.1), tmp_path / "training_args.bin")
    assert doctor(tmp_path) == (0, "No findings in 4 batch norm layers.\n")
    model.embedder.embedder.normalization.weight.data[0] = NAN
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    (tmp_path / "flax_model.msgpack").write_bytes(b"\x82\xa6params")
    code, text = doctor(tmp_path)
    assert code == 1 and "'pytorch_model.bin: embedder.embedder.normalization': non_finite" in text
    assert "'flax_model.msgpack': unread" in text


@pytest.mark.parametrize("name", ["m.keras", "m.weights.h5", "m.h5", "m.weights.json"])
@pytest.mark.parametrize("options", [{}, {"scale": False}, {"dtype": "bfloat16"}])
def test_keras(name, options, doctor, tmp_path):
    import keras

    if name == "m.h5" and "dtype" in options:
        pytest.skip("the old format cannot hold bfloat16")
    norm = keras.layers.BatchNormalization(name="mine", **options)
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(4), norm])
    sharding = {"max_shard_size": 50 / 2**30} if name.endswith("json") else {}
    save = partial(model.save_weights, **sharding) if "weights" in name else model.save
    norm.moving_mean.assign([-1, 0, 1, 2])
    save(tmp_path / name)
    assert doctor(tmp_path / name) == (0, "No findings in 1 batch norm layer.\n")
    norm.moving_variance.assign([1, 1, -1, 1])
    save(tmp_path / name)
    code, text = doctor(tmp_path / name)
    assert code == 1 and "negative_variance" in text


@pytest.mark.parametrize(
    "names",
    [
        ("bn/moving_mean:0", "bn/moving_variance:0", "bn/gamma:0"),
        ("batch_stats/bn/mean", "batch_stats/bn/var", "params/bn/scale"),
        ("params.bn.running_mean", "params.bn.running_var", "params.bn.bias"),
    ],
)
def test_other_frameworks_names(names, doctor, tmp_path):
    named = dict(zip(names, np.array([[0.5], [2], [NAN]]), strict=True))
    save_npz(named | {"scaler/mean": [NAN], "scaler/var": [-1]}, tmp_path / "file")
    code, text = doctor(tmp_path / "file")
    assert code == 1 and "1 finding in 1 batch" in text and "non_finite" in text


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda path: torch.save(nn.Linear(2, 2).state_dict(), path), "no batch norm"),
        (lambda path: torch.save(nn.BatchNorm1d(2, device="meta"), path), "no plain values"),
        (lambda path: torch.save(nn.LazyBatchNorm1d(), path), "no plain values"),
        (lambda path: path.write_text("some notes"), "format is unknown"),
        (lambda path: path.write_text('{"model_type": "resnet"}'), "format is unknown"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "LFS"),
        (lambda path: path.mkdir(), "no batch norm"),
        (lambda path: None, "No such file"),
    ],
)
def test_what_cannot_be_examined_is_not_called_damaged(write, words, doctor, tmp_path):
    write(tmp_path / "file")
    code, text = doctor(tmp_path / "file")
    assert code == 2 and words in text and "is damaged" not in text


@pytest.mark.parametrize(
    "save",
    [
        *(SAVERS[kind] for kind in ("safetensors", "script", "npz", "onnx")),
        partial(torch.save, _use_new_zipfile_serialization=False),
    ],
)
def test_a_truncated_file(save, doctor, model, tmp_path):
    save(model, path := tmp_path / "file")
    path.write_bytes(path.read_bytes()[:-31])
    code, text = doctor(path)
    assert code == 2 and "is damaged" in text


def test_a_missing_library_is_named(doctor, model, tmp_path, monkeypatch):
    save_onnx(model, tmp_path / "file")
    monkeypatch.setitem(sys.modules, "onnx", None)
    code, text = doctor(tmp_path / "file")
    assert code == 2 and "'formats' extra" in text
