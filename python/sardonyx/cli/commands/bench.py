"""The command `sardonyx bench`."""

import argparse
import warnings

import numpy as np

import sardonyx
from sardonyx import _core, _progress
from sardonyx.cli._shared.command import (
    CPU,
    Report,
    add_model_argument,
    add_session_arguments,
    open_session,
    timed,
)
from sardonyx.cli._shared.display import inputs_text, print_line, print_table
from sardonyx.cli._shared.sources import find_model
from sardonyx.cli._shared.tensor_files import add_input_arguments
from sardonyx.cli._shared.timing import add_length_arguments, add_run_arguments, make_feeds

_TIMES = {"load_ms": "Load", "first_run_ms": "First run", "median_ms": "Median", "p95_ms": "p95"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    add_input_arguments(parser)
    add_run_arguments(parser)
    add_length_arguments(parser)
    add_session_arguments(parser, default_provider="each available one")


def execute(arguments: argparse.Namespace) -> Report:
    model = find_model(arguments.model)
    rows: list[Report] = []
    for provider in [arguments.provider] if arguments.provider else sardonyx.get_available_providers():
        try:
            session, load = timed(open_session, model, arguments, provider)
            feeds = make_feeds(session, arguments)
            runs, times = 1 + arguments.warmup + arguments.runs, []
            with _progress.stage(f"Timing on {provider}", total=runs) as advance:
                for _ in range(runs):
                    times.append(timed(session.run, None, feeds)[1])
                    advance()
        except sardonyx.EPFail as error:
            # The CPU comes last.
            if arguments.provider or (provider == CPU and not rows):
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


def show(report: Report) -> None:
    inputs = inputs_text(report["inputs"])
    print_line(f"Inputs: {inputs}; threads: {report['threads']}; runs: {report['runs']}")
    rows = [[row["provider"], *(f"{row[key]:.3f}" for key in _TIMES)] for row in report["providers"]]
    print_table(["Provider", *(f"{title}, ms" for title in _TIMES.values())], rows, numeric=[1, 2, 3, 4])
