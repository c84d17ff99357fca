"""Class folders and a model for them, for the tests of `sardonyx evaluate`."""

from pathlib import Path

import numpy as np
from onnx import helper
from PIL import Image

from cli_models import save_model


def save_flatten(path="m.onnx", shape=("n", 1, 1, 7), **arguments):
    """Its scores are its input, so a picture's brightest pixel is its class."""
    return save_model(path, [helper.make_node("Flatten", ["x"], ["y"])], {"x": shape}, ["y"], **arguments)


def ranked(truths, ranks, classes=7):
    """Rows of distinct pixels, in which each true class has the given number of brighter ones."""
    falling = np.linspace(250, 10, classes).astype(np.uint8)
    return np.array([np.roll(falling, truth - rank) for truth, rank in zip(truths, ranks, strict=True)])


def save_folders(rows, names, root="data"):
    for index, (row, name) in enumerate(zip(rows, names, strict=True)):
        Path(root, str(name)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.atleast_2d(row)).save(Path(root, str(name), f"{index}.png"))
    return root


def counts(report):
    return [(row["evaluated"], row["top1_correct"], row["top5_correct"]) for row in report["models"]]
