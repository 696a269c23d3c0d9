"""convert, freeze and recalibrate."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import bn_lab
from bn_lab import experiments


class Tagged(nn.BatchNorm1d):
    tag = "kept"


class Doubling(nn.BatchNorm1d):
    def forward(self, x):
        return 2 * super().forward(x)


def test_convert():
    model = nn.Sequential(
        nn.BatchNorm1d(3).eval(), Tagged(3), Doubling(3), nn.SyncBatchNorm(3), nn.LazyBatchNorm1d()
    )
    x = torch.randn(5, 3)
    wanted, parameters = copy.deepcopy(model[:4])(x), list(model.parameters())
    assert bn_lab.convert(model) is model
    assert all(a is b for a, b in zip(parameters, model.parameters(), strict=True))
    assert_close(model[:4](x), wanted)
    model(x)
    model = pickle.loads(pickle.dumps(model))
    assert [isinstance(layer, bn_lab.BatchNorm1d) for layer in model] == [1, 1, 0, 0, 1]
    assert isinstance(model[3], bn_lab.SyncBatchNorm)
    assert model[1].tag == "kept" and not model[0].training
    assert "_BatchNormBackward" in model[1](x).grad_fn.name()


def test_freeze_survives_train_and_copies():
    frozen = bn_lab.freeze(experiments.mlp(nn.BatchNorm1d, size=2))
    for model in (frozen, copy.deepcopy(frozen), pickle.loads(pickle.dumps(frozen))):
        before = copy.deepcopy(model.state_dict())
        model.train()(torch.randn(8, 4)).sum().backward()
        assert_close(model.state_dict(), before)
        assert model.norm1.weight.grad is None and model.linear1.weight.grad is not None


def test_freeze_needs_statistics():
    model = nn.Sequential(nn.BatchNorm1d(3), nn.BatchNorm1d(3, track_running_stats=False))
    with pytest.raises(ValueError, match="'1' has no running statistics"):
        bn_lab.freeze(model)
    assert model[0].training


@pytest.mark.parametrize("norm", [nn.BatchNorm2d, bn_lab.BatchNorm2d])
def test_recalibrate_equals_one_batch_of_everything(norm):
    model = experiments.cnn(lambda channels: norm(channels, momentum=1.0))
    x = torch.randn(40, 1, 8, 8) + torch.linspace(0, 3, 40).view(-1, 1, 1, 1)
    wanted = copy.deepcopy(model)
    wanted(x)
    bn_lab.recalibrate(model, ((part, "label") for part in x.split([1, 30, 0, 9])))
    for name in ("norm1", "norm2", "norm3"):
        ours, theirs = getattr(model, name), getattr(wanted, name)
        assert_close(
            [ours.running_mean, ours.running_var], [theirs.running_mean, theirs.running_var]
        )
    assert model.norm1.training


def test_one_pass_recalibration_reads_the_data_once():
    model, calls = experiments.mlp(size=2), []
    model.register_forward_pre_hook(lambda *_: calls.append(1))
    x = torch.randn(30, 4)
    bn_lab.recalibrate(model, iter(x.split(20)), exact=False)
    assert len(calls) == 2
    assert_close(model.norm1.running_var, model.linear1(x).var(0))


@pytest.mark.parametrize(
    ("batches", "words"),
    [
        ([], "empty"),
        ([torch.full((4, 3), torch.nan)], "not finite"),
        ([torch.ones(4, 3), "x"], "str"),
    ],
)
def test_a_failed_recalibration_changes_nothing(batches, words):
    layer = nn.BatchNorm1d(3)
    with pytest.raises((ValueError, TypeError), match=words):
        bn_lab.recalibrate(layer, batches)
    assert_close(layer.state_dict(), nn.BatchNorm1d(3).state_dict())
    assert layer.training and not layer._forward_pre_hooks


@pytest.mark.parametrize("form", ["residual first", "jagged with holes", "integer mask"])
def test_recalibrate_measures_what_the_layer_normalizes(form):
    values = torch.tensor([1.0, 1000.0, 3.0])
    x, holes = values.view(1, 1, 3), (torch.tensor([0, 2, 3]), torch.tensor([1, 1]))
    batch = {
        "residual first": {"residual": x[..., :2], "input": x[..., ::2]},
        "jagged with holes": torch.nested.nested_tensor_from_jagged(x[0], *holes, jagged_dim=2),
        "integer mask": {"input": x, "mask": torch.tensor([[1, 0, 1]])},
    }[form]
    assert bn_lab.recalibrate(bn_lab.BatchNorm1d(1), [batch]).running_mean.item() == 2
