"""Three networks of realistic size, for RGB images, to benchmark and to try the tools on.

``norm`` makes a layer from a channel count; ``nn.Identity`` gives the same network without it.
"""

from collections import OrderedDict

from torch import Tensor, nn

from bn_lab.experiments.models import Norm
from bn_lab.nn.modules import BatchNorm2d

# MobileNetV2's stages: expansion, output channels, blocks, stride of the first block.
_MOBILE_STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)


def resnet18(norm: Norm = BatchNorm2d, *, classes: int = 1000) -> nn.Sequential:
    """ResNet-18, named so that the checkpoints of timm and torchvision load into it."""
    layers = _resnet_stem(norm)
    for number, (before, after) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        layers[f"layer{number}"] = nn.Sequential(
            BasicBlock(before, after, norm), BasicBlock(after, after, norm)
        )
    return _classifier(layers, 512, classes)


def resnet50(norm: Norm = BatchNorm2d, *, classes: int = 1000) -> nn.Sequential:
    """ResNet-50, with the names of timm and torchvision too."""
    layers, channels = _resnet_stem(norm), 64
    for number, (width, count) in enumerate([(64, 3), (128, 4), (256, 6), (512, 3)], 1):
        layers[f"layer{number}"] = blocks = nn.Sequential()
        for index in range(count):
            blocks.append(Bottleneck(channels, width, 2 if number > 1 and not index else 1, norm))
            channels = 4 * width
    return _classifier(layers, channels, classes)


def mobilenet(norm: Norm = BatchNorm2d, *, classes: int = 1000) -> nn.Sequential:
    """MobileNetV2's layers: cheap convolutions, so batch norm is a large share of each step."""
    blocks, channels = nn.Sequential(), 32
    for expansion, width, count, stride in _MOBILE_STAGES:
        for index in range(count):
            blocks.append(InvertedBlock(channels, width, expansion, 1 if index else stride, norm))
            channels = width
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        stem=_activated(_conv(3, 32, 3, stride=2), norm),
        blocks=blocks,
        top=_activated(_conv(channels, 1280, 1), norm),
    )
    return _classifier(layers, 1280, classes)


class BasicBlock(nn.Module):
    """Two 3×3 convolutions and a shortcut. A block that widens also halves the image."""

    def __init__(self, before: int, after: int, norm: Norm) -> None:
        super().__init__()
        stride = 1 if before == after else 2
        self.conv1, self.bn1 = _conv(before, after, 3, stride), norm(after)
        self.act1 = nn.ReLU(inplace=True)
        self.conv2, self.bn2 = _conv(after, after, 3), norm(after)
        self.act2 = nn.ReLU(inplace=True)
        self.downsample = (
            None if stride == 1 else nn.Sequential(_conv(before, after, 1, stride), norm(after))
        )

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.act1(self.bn1(self.conv1(x)))))
        return self.act2(y + (x if self.downsample is None else self.downsample(x)))


class Bottleneck(nn.Module):
    """Narrow to ``width``, filter, and widen to four times that, with a shortcut."""

    def __init__(self, before: int, width: int, stride: int, norm: Norm) -> None:
        super().__init__()
        after = 4 * width
        self.conv1, self.bn1 = _conv(before, width, 1), norm(width)
        self.conv2, self.bn2 = _conv(width, width, 3, stride), norm(width)
        self.conv3, self.bn3 = _conv(width, after, 1), norm(after)
        self.act = nn.ReLU(inplace=True)
        self.downsample: nn.Module = nn.Identity()
        if before != after:
            self.downsample = nn.Sequential(_conv(before, after, 1, stride), norm(after))

    def forward(self, x: Tensor) -> Tensor:
        y = self.act(self.bn1(self.conv1(x)))
        y = self.act(self.bn2(self.conv2(y)))
        y = self.bn3(self.conv3(y))
        y += self.downsample(x)
        return self.act(y)


class InvertedBlock(nn.Module):
    """Widen, filter each channel alone, and narrow again, with a shortcut where shapes allow."""

    def __init__(self, before: int, after: int, expansion: int, stride: int, norm: Norm) -> None:
        super().__init__()
        wide = before * expansion
        self.expand = _activated(_conv(before, wide, 1), norm) if expansion > 1 else nn.Identity()
        self.depthwise = _activated(_conv(wide, wide, 3, stride, groups=wide), norm)
        self.project = nn.Sequential(_conv(wide, after, 1), norm(after))
        self.has_shortcut = stride == 1 and before == after

    def forward(self, x: Tensor) -> Tensor:
        y = self.project(self.depthwise(self.expand(x)))
        return x + y if self.has_shortcut else y


def _resnet_stem(norm: Norm) -> OrderedDict[str, nn.Module]:
    return OrderedDict(
        conv1=_conv(3, 64, 7, stride=2),
        bn1=norm(64),
        act1=nn.ReLU(inplace=True),
        maxpool=nn.MaxPool2d(3, stride=2, padding=1),
    )


def _conv(before: int, after: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    conv = nn.Conv2d(before, after, kernel, stride, kernel // 2, groups=groups, bias=False)
    # Without norm layers, torch's default would shrink the signal into slow subnormal numbers.
    nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
    return conv


def _activated(conv: nn.Conv2d, norm: Norm) -> nn.Sequential:
    return nn.Sequential(conv, norm(conv.out_channels), nn.ReLU6(inplace=True))


def _classifier(layers: OrderedDict[str, nn.Module], features: int, classes: int) -> nn.Sequential:
    layers.update(
        pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(features, classes)
    )
    return nn.Sequential(layers)
