"""Time a model on each available provider."""

import argparse
import warnings

import numpy as np

import sardonyx
from sardonyx import _core
from sardonyx.cli._command import (
    Array,
    CommandError,
    Report,
    add_model_argument,
    add_session_arguments,
    dimension_type,
    input_dtype,
    number_type,
    open_session,
    shape_type,
    timed,
)
from sardonyx.cli._display import print_line, print_table, shape_text
from sardonyx.cli._sources import find_model
from sardonyx.cli._tensor_files import add_input_arguments, read_feeds

_TIMES = {"load_ms": "Load", "first_run_ms": "First run", "median_ms": "Median", "p95_ms": "p95"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    add_input_arguments(parser)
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
    add_session_arguments(parser, default_provider="each available one")


def execute(arguments: argparse.Namespace) -> Report:
    model = find_model(arguments.model)
    rows: list[Report] = []
    for provider in [arguments.provider] if arguments.provider else sardonyx.get_available_providers():
        try:
            session, load = timed(open_session, model, arguments, provider)
            feeds = _make_feeds(session, arguments)
            runs = range(1 + arguments.warmup + arguments.runs)
            times = [timed(session.run, None, feeds)[1] for _ in runs]
        except sardonyx.EPFail as error:
            if arguments.provider:
                raise
            warnings.warn(f"{provider} is left out: {error.message}", stacklevel=1)
            continue
        median, p95 = np.percentile(times[-arguments.runs :], [50, 95]).tolist()
        rows.append(
            {
                "provider": provider,
                "load_ms": load,
                "first_run_ms": times[0],
                "median_ms": median,
                "p95_ms": p95,
            }
        )
    return {
        "model": str(model),
        "inputs": {name: list(array.shape) for name, array in feeds.items()},
        "threads": arguments.threads or _core.summarize_cpu()["default_threads"],
        "warmup": arguments.warmup,
        "runs": arguments.runs,
        "providers": rows,
    }


def _make_feeds(session: sardonyx.InferenceSession, arguments: argparse.Namespace) -> dict[str, Array]:
    """Makes up the inputs that no file gave: floats from a normal distribution, and ones for other types."""
    feeds = read_feeds(session, arguments.inputs)
    missing = [value for value in session.get_inputs() if value.name not in feeds]
    dims, shapes = dict(arguments.dim), dict(arguments.shape)
    _check_names(
        "--dim", list(dims), [dim for value in missing for dim in value.shape if isinstance(dim, str)]
    )
    _check_names("--shape", list(shapes), [value.name for value in missing])
    random = np.random.default_rng(0)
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


def show(report: Report) -> None:
    inputs = ", ".join(f"{name} {shape_text(shape)}" for name, shape in report["inputs"].items())
    print_line(f"Inputs: {inputs or 'none'}; threads: {report['threads']}; runs: {report['runs']}")
    rows = [[row["provider"], *(f"{row[key]:.3f}" for key in _TIMES)] for row in report["providers"]]
    print_table(["Provider", *(f"{title}, ms" for title in _TIMES.values())], rows, numeric=[1, 2, 3, 4])
