"""Convolutional networks."""

from collections.abc import Callable
from functools import partial

import torch
import torchvision
from torch import nn
from torch.nn import functional

from .recipe import Recipe


class PreActivationBottleneck(nn.Module):
    def __init__(self, channels: int, width: int, stride: int):
        super().__init__()
        self.activate = nn.Sequential(nn.BatchNorm2d(channels), nn.ReLU())
        self.branch = nn.Sequential(
            conv_norm_relu(channels, width, 1),
            conv_norm_relu(width, width, 3, stride),
            nn.Conv2d(width, 4 * width, 1, bias=False),
        )
        self.project = (
            None if channels == 4 * width else nn.Conv2d(channels, 4 * width, 1, stride, bias=False)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        activated = self.activate(x)
        return self.branch(activated) + (x if self.project is None else self.project(activated))


class UNet(nn.Module):
    """Goes up once by interpolation of each kind and once by a transposed convolution."""

    def __init__(self) -> None:
        super().__init__()

        def block(channels: int, width: int) -> nn.Module:
            return nn.Sequential(conv_norm_relu(channels, width, 3), conv_norm_relu(width, width, 3))

        self.down = nn.ModuleList([block(3, 16), block(16, 32), block(32, 64), block(64, 128)])
        self.enlarge = nn.ModuleList(
            [
                nn.ConvTranspose2d(128, 64, 2, 2),
                nn.Upsample(scale_factor=2, mode="bilinear"),
                nn.Upsample(scale_factor=2, mode="nearest"),
            ]
        )
        self.up = nn.ModuleList([block(64 + 64, 64), block(64 + 32, 32), block(32 + 16, 16)])
        self.head = nn.Conv2d(16, 2, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips = []
        for block in self.down[:-1]:
            skips.append(block(x))
            x = functional.max_pool2d(skips[-1], 2)
        x = self.down[-1](x)
        for enlarge, block in zip(self.enlarge, self.up, strict=True):
            x = block(torch.cat([enlarge(x), skips.pop()], 1))
        return self.head(x)


def conv_norm_relu(channels: int, width: int, kernel: int, stride: int = 1) -> nn.Module:
    return torchvision.ops.Conv2dNormActivation(channels, width, kernel, stride)


def resnet50_v2() -> nn.Module:
    layers = [nn.BatchNorm2d(3), conv_norm_relu(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1)]
    channels = 64
    for width, depth, stride in [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]:
        for index in range(depth):
            layers.append(PreActivationBottleneck(channels, width, stride if index == 0 else 1))
            channels = 4 * width
    head = [
        nn.BatchNorm2d(channels),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(channels, 1000),
    ]
    return nn.Sequential(*layers, *head)


def vgg11_cifar() -> nn.Module:
    features = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["A"], batch_norm=True)
    return nn.Sequential(features, nn.Flatten(), nn.Linear(512, 10))


def image_recipe(build: Callable[[], nn.Module], size: int = 224) -> Recipe:
    batch = {0: "batch"}
    return Recipe(build(), {"image": (torch.randn(2, 3, size, size), batch)}, {"output": batch})


_FROM_TORCHVISION = [
    "resnet18",
    "resnet50",
    "vgg11",
    "mobilenet_v2",
    "efficientnet_b0",
    "convnext_tiny",
    "shufflenet_v2_x1_0",
    "squeezenet1_1",
    "densenet121",
    "regnet_y_800mf",
    "resnext50_32x4d",
    "mobilenet_v3_large",
]

RECIPES: dict[str, Callable[[], Recipe]] = {
    **{name: partial(image_recipe, torchvision.models.get_model_builder(name)) for name in _FROM_TORCHVISION},
    "resnet50_v2": partial(image_recipe, resnet50_v2),
    "vgg11_cifar": partial(image_recipe, vgg11_cifar, 32),
    "unet": partial(image_recipe, UNet, 128),
}
