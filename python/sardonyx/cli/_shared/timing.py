"""What the commands that time a model share: how often it runs, and on what."""

import argparse
import warnings

import numpy as np

import sardonyx
from sardonyx._tooling.decoders import Decoder
from sardonyx.cli._shared.command import (
    Array,
    CommandError,
    add_context_argument,
    dimension_type,
    input_dtype,
    number_type,
    shape_type,
)
from sardonyx.cli._shared.display import shape_text
from sardonyx.cli._shared.tensor_files import read_feeds


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--warmup",
        type=number_type(int, 0),
        default=5,
        metavar="N",
        help="runs not timed, after the first (default: %(default)s)",
    )
    parser.add_argument(
        "--runs", type=number_type(int, 1), default=50, metavar="N", help="default: %(default)s"
    )


def add_length_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dim",
        type=dimension_type,
        action="append",
        default=[],
        metavar="NAME=N",
        help="the length of a named dimension (default: 1)",
    )
    parser.add_argument(
        "--shape",
        type=shape_type,
        action="append",
        default=[],
        metavar="INPUT=1x3x224x224",
        help="the whole shape of an input",
    )
    add_context_argument(parser)


def make_feeds(session: sardonyx.InferenceSession, arguments: argparse.Namespace) -> dict[str, Array]:
    """Makes up the inputs that no file gave: a decoder's step, floats from a normal distribution, or ones."""
    feeds = read_feeds(session, arguments.inputs)
    missing = [value for value in session.get_inputs() if value.name not in feeds]
    dims, shapes = dict(arguments.dim), dict(arguments.shape)
    _check_names(
        "--dim", list(dims), [dim for value in missing for dim in value.shape if isinstance(dim, str)]
    )
    _check_names("--shape", list(shapes), [value.name for value in missing])
    random = np.random.default_rng(0)
    given_shapes = {name: array.shape for name, array in feeds.items()}
    if missing and (decoder := Decoder.find(session, dims, shapes | given_shapes, arguments.context)):
        step = decoder.step(random, arguments.context)
        shapes, feeds = shapes | step.shapes, step.values | feeds
        missing = [value for value in missing if value.name not in feeds]
    for value in missing:
        stated = [dims.get(dim, dim) for dim in shapes.get(value.name, value.shape)]
        shape = [dim if isinstance(dim, int) else 1 for dim in stated]
        if shape[1:] != stated[1:]:
            message = f"input '{value.name}' is {shape_text(stated)}, taken as {shape_text(shape)}"
            warnings.warn(f"{message}; set it with --dim or --shape", stacklevel=1)
        dtype = input_dtype(session, value.name)
        if "float" in dtype.name:
            feeds[value.name] = random.standard_normal(shape).astype(dtype)
        else:
            feeds[value.name] = np.ones(shape, dtype)
    return feeds


def _check_names(option: str, given: list[str], known: list[str]) -> None:
    for name in given:
        if name not in known:
            raise CommandError(f"{option} names '{name}', and the choices are {sorted(set(known))}")
