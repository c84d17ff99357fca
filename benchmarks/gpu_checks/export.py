"""Exports one model, as export_models.py does."""

import argparse
import warnings
from functools import partial
from pathlib import Path

import torch
from torch import nn
from torchvision.ops import SqueezeExcitation

from export_models import ATTENTIONS, EXPORTERS, export
from zoo import sequence, vision
from zoo.recipe import Recipe
from zoo.weights import randomize


def small_resnet() -> nn.Module:
    stem = [vision.conv_norm_relu(3, 8, 3, 2), nn.MaxPool2d(3, 2, 1)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10)]
    return nn.Sequential(*stem, vision.PreActivationBottleneck(8, 8, 1), *head)


def small_segmenter() -> nn.Module:
    """Has depthwise convolutions, and each way of enlarging an image, on odd lengths."""
    return nn.Sequential(
        vision.conv_norm_relu(3, 16, 3, 2),
        nn.Conv2d(16, 16, 3, padding=1, groups=16),
        nn.Hardswish(),
        nn.Conv2d(16, 16, 5, 2, 2, groups=16),
        SqueezeExcitation(16, 8),
        nn.Upsample(scale_factor=3, mode="bilinear"),
        nn.AvgPool2d(3, 2),
        nn.ConvTranspose2d(16, 8, 3, 2),
        nn.Upsample(scale_factor=2, mode="nearest"),
        nn.Conv2d(8, 3, 1),
    )


def make_recipe(name: str, attention: str) -> Recipe:
    """The weights are the same with every attention."""
    makers = {
        **vision.RECIPES,
        **{key: partial(make, attention) for key, make in sequence.RECIPES.items()},
        **{f"small_{key}": partial(make, attention) for key, make in sequence.SMALL_RECIPES.items()},
        "small_resnet": partial(vision.image_recipe, small_resnet, 16),
        "small_segmenter": partial(vision.image_recipe, small_segmenter, 17),
    }
    torch.manual_seed(0)
    recipe = makers[name]()
    randomize(recipe)
    return recipe


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="the file to write, whose stem names the model")
    path = parser.parse_args().model
    warnings.simplefilter("ignore")
    torch.set_num_threads(2)
    export(make_recipe(path.stem, ATTENTIONS[0]), EXPORTERS[0], path)


if __name__ == "__main__":
    main()
