import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import bn_lab
from bn_lab import experiments

DATA = experiments.fashion_mnist(14)
BATCHES = DATA.test[:256].batches(64)


@pytest.fixture(scope="module")
def healthy():
    return experiments.train(
        lambda: experiments.cnn(nn.BatchNorm2d), DATA, steps=150, anneal=True
    ).model


@pytest.fixture
def model(healthy):
    return copy.deepcopy(healthy)


def found(model, batches=BATCHES):
    return [(each.layer, each.kind) for each in bn_lab.diagnose(model, batches).findings]


def test_a_healthy_model_is_left_as_it_was(model):
    before, calls, generator = copy.deepcopy(model.state_dict()), [], torch.get_rng_state()
    model.norm2.eval()
    model.register_forward_pre_hook(lambda *_: calls.append(1))
    diagnosis = bn_lab.diagnose(model, iter(BATCHES))
    assert not diagnosis.findings and len(calls) == 2 * len(BATCHES)
    assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model.norm1.training and not model.norm2.training
    assert torch.equal(torch.get_rng_state(), generator)
    assert len(diagnosis.plot().axes[0].lines[0].get_xdata()) == 3


@pytest.mark.parametrize(
    ("kind", "damage"),
    [
        ("non_finite", lambda m: m.norm2.running_mean[3].fill_(torch.nan)),
        ("negative_variance", lambda m: m.norm2.running_var[3].fill_(-1)),
        ("reset", lambda m: m.norm2.reset_running_stats()),
        ("stale", lambda m: m.conv2.weight.mul_(3)),
        ("stale", lambda m: m.norm2.running_mean.add_(m.norm2.running_var.sqrt())),
        (
            "fp16_range",
            lambda m: bn_lab.recalibrate(m, [m.conv2.weight.mul_(1e3) is None or BATCHES[0]]),
        ),
        ("momentum", lambda m: setattr(m.norm2, "momentum", 0.99)),
        ("not_frozen", lambda m: m.norm2.requires_grad_(False)),
        ("dropout_before", lambda m: setattr(m, "act1", nn.Sequential(nn.ReLU(), nn.Dropout()))),
        ("redundant_bias", lambda m: setattr(m.conv2, "bias", nn.Parameter(torch.zeros(32)))),
    ],
)
def test_names_the_root_and_nothing_else(model, kind, damage):
    with torch.no_grad():
        damage(model)
    assert found(model) == [("norm2", kind)]


def test_shifted_data(model):
    assert found(model, [x * 255 for x, _ in BATCHES])[0] == ("norm1", "shifted")


def test_few_values(model):
    assert found(model, DATA.test[:64].batches(2)) == [("norm3", "few_values")]


def test_bad_data(model):
    assert found(model, [torch.full((8, 1, 14, 14), torch.nan)]) == [("norm1", "non_finite")]


def test_layer_names_stay_text():
    model = nn.Sequential()
    model.add_module("<b>$\\x$", nn.BatchNorm1d(2))
    diagnosis = bn_lab.diagnose(model, [torch.randn(32, 2)])
    assert "&lt;b&gt;" in diagnosis._repr_html_()
    assert bn_lab.viz.pictures.render(diagnosis.plot()).url
