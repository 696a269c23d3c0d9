import pytest
import torch
from torch import nn

from bn_lab.experiments import cnn, mlp, mobilenet, resnet18, resnet50


@pytest.mark.parametrize("build", [mlp, cnn])
def test_the_norm_does_not_change_the_initial_weights(build):
    torch.manual_seed(0)
    normalized = build().state_dict()
    torch.manual_seed(0)
    plain = build(None).state_dict()
    shared = normalized.keys() & plain.keys()
    assert len(shared) == 5
    assert all(torch.equal(normalized[name], plain[name]) for name in shared)
    assert len(plain.keys() - shared) == 3  # the biases that stand in for β


@pytest.mark.parametrize(
    "model",
    [lambda: mlp(size=14, depth=1), lambda: cnn(lambda c: nn.GroupNorm(2, c), widths=(4,), grid=2)],
)
def test_small_models_give_ten_scores(model):
    assert model()(torch.rand(3, 1, 14, 14)).shape == (3, 10)


@pytest.mark.parametrize(
    ("build", "parameters", "norms"),
    [(resnet18, 11_689_512, 20), (resnet50, 25_557_032, 53), (mobilenet, 3_504_872, 52)],
)
def test_imagenet_models_have_the_published_size(build, parameters, norms):
    model = build(nn.BatchNorm2d)
    assert sum(parameter.numel() for parameter in model.parameters()) == parameters
    assert sum(isinstance(module, nn.BatchNorm2d) for module in model.modules()) == norms
    assert model(torch.rand(2, 3, 32, 32)).shape == (2, 1000)


def test_resnet_uses_the_names_of_published_checkpoints():
    with torch.device("meta"):
        keys = resnet18().state_dict().keys()
    assert len(keys) == 122
    assert {"bn1.running_var", "layer2.0.downsample.1.weight", "fc.bias"} <= keys
