"""Exports the benchmark's models from PyTorch, with seeded random weights. A file that exists is kept."""

import argparse
import itertools
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch

from zoo import pretrained, sequence, vision
from zoo.recipe import Recipe
from zoo.weights import randomize

EXPORTERS = ["torchscript", "dynamo"]
ATTENTIONS = ["eager", "sdpa"]


def export(recipe: Recipe, exporter: str, path: Path) -> None:
    input_axes = {name: axes for name, (_, axes) in recipe.inputs.items()}
    if exporter == "dynamo":
        shapes = torch.export.ShapesCollection()
        for tensor, axes in recipe.inputs.values():
            shapes[tensor] = axes
        options = {
            "dynamic_shapes": shapes.dynamic_shapes(recipe.module, recipe.example),
            "external_data": False,
        }
    else:
        options = {"dynamic_axes": input_axes | recipe.outputs, "opset_version": 17}
    torch.onnx.export(
        recipe.module,
        recipe.example,
        path,
        input_names=list(recipe.inputs),
        output_names=list(recipe.outputs),
        dynamo=exporter == "dynamo",
        verbose=False,
        **options,
    )


def jobs(arguments: argparse.Namespace) -> Iterator[tuple[str, Callable[[], Recipe], str]]:
    """Yields the name, the recipe's maker and the exporter of each model."""
    if arguments.pretrained:
        for name, exporter in itertools.product(pretrained.RECIPES, EXPORTERS):
            yield f"{name}-{exporter}", pretrained.RECIPES[name], exporter
        return
    if arguments.variants:
        for name, exporter, attention in itertools.product(sequence.SMALL_RECIPES, EXPORTERS, ATTENTIONS):
            yield f"{name}-{exporter}-{attention}", partial(sequence.SMALL_RECIPES[name], attention), exporter
        return
    if arguments.long:
        for name, make in sequence.LONG_RECIPES.items():
            yield name, partial(make, arguments.attention), arguments.exporter
        return
    for name, make in vision.RECIPES.items():
        yield name, make, arguments.exporter
    for name, make in sequence.RECIPES.items():
        yield name, partial(make, arguments.attention), arguments.exporter


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path("models"))
    parser.add_argument(
        "--only", nargs="+", default=[""], metavar="TEXT", help="models whose name has this text"
    )
    parser.add_argument("--exporter", choices=EXPORTERS, default=EXPORTERS[0])
    parser.add_argument("--attention", choices=ATTENTIONS, default=ATTENTIONS[0])
    parser.add_argument(
        "--variants",
        action="store_true",
        help="export small transformers instead, with every exporter and attention",
    )
    parser.add_argument("--long", action="store_true", help="export the models for long inputs instead")
    parser.add_argument(
        "--pretrained",
        action="store_true",
        help="export published models with their trained weights instead, with every exporter",
    )
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")

    failed = False
    for name, make, exporter in jobs(arguments):
        path = arguments.folder / f"{name}.onnx"
        if path.exists() or not any(text in name for text in arguments.only):
            continue
        torch.manual_seed(0)
        recipe = make()
        if not arguments.pretrained:
            randomize(recipe)
        try:
            export(recipe, exporter, path.with_suffix(".partial"))
        except Exception as error:  # One model that an exporter refuses should not cost the others.
            print(f"{name} did not export: {error!r}", file=sys.stderr)
            failed = True
        else:
            print(path.with_suffix(".partial").rename(path), flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
