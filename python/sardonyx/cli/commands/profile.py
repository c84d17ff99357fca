"""The command `sardonyx profile`."""

import argparse
import json
from collections import Counter
from importlib import resources
from pathlib import Path

from sardonyx import _core, _progress
from sardonyx._files.writing import writing
from sardonyx._session.profiling import new_profiler
from sardonyx._tooling import internals
from sardonyx.cli._shared.command import (
    Report,
    add_model_argument,
    add_session_arguments,
    number_type,
    open_session,
)
from sardonyx.cli._shared.display import inputs_text, print_line, print_table
from sardonyx.cli._shared.sources import find_model
from sardonyx.cli._shared.tensor_files import add_input_arguments
from sardonyx.cli._shared.timing import add_length_arguments, add_run_arguments, make_feeds
from sardonyx.cli.commands._profile_report import summarize

_MOST_ORIGINS = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    add_input_arguments(parser)
    add_run_arguments(parser)
    parser.set_defaults(runs=20)
    add_length_arguments(parser)
    parser.add_argument(
        "--counters", type=Path, metavar="FILE", help="a JSON object of libpfm4 events and labels"
    )
    parser.add_argument(
        "--html", type=Path, metavar="FILE", help="also write a page with a timeline and a roofline"
    )
    parser.add_argument(
        "--top",
        type=number_type(int, 0),
        default=30,
        metavar="N",
        help="steps to list; 0 for all (default: 30)",
    )
    add_session_arguments(parser)


def execute(arguments: argparse.Namespace) -> Report:
    model = find_model(arguments.model)
    session = open_session(model, arguments)
    feeds = make_feeds(session, arguments)
    profiler = new_profiler(arguments.counters)
    with _progress.stage("Warming up", total=1 + arguments.warmup) as advance:
        for _ in range(1 + arguments.warmup):
            session.run(None, feeds)
            advance()
    profile = internals.profile(session, feeds, arguments.runs, profiler)
    cpu = _core.summarize_cpu()
    threads = arguments.threads or cpu["default_threads"]
    with _progress.stage("Measuring the processor"):
        flops, bandwidth = _core.measure_cpu_limits(threads)
    report = {
        "model": str(model),
        "inputs": {name: list(array.shape) for name, array in feeds.items()},
        "threads": threads,
        "isa": cpu["isa"],
        **summarize(profile, profiler.counter_labels(), {"gflops": flops / 1e9, "gbps": bandwidth / 1e9}),
    }
    if arguments.html:
        with writing(arguments.html) as file:
            file.write(_page(report).encode())
    return report if arguments.json else report | {"top": arguments.top or None}


def _page(report: Report) -> str:
    # Without this character, no name can end the script element or open a comment in it.
    data = json.dumps(report).replace("<", "\\u003c")
    return (
        resources.files(__package__)
        .joinpath("profile.html")
        .read_text("utf-8")
        .replace("REPORT_AS_JSON", data)
    )


def show(report: Report) -> None:
    steps, limits = report["steps"], report["limits"]
    inputs = inputs_text(report["inputs"])
    print_line(f"Inputs: {inputs}; threads: {report['threads']}; medians of {report['runs']} runs")
    print_line(f"A run takes {report['run_ms']:.3f} ms. Its arena has {report['arena_bytes'] / 1e6:.1f} MB.")
    print_line(
        f"Measured limits: {limits['gflops']:.0f} GFLOP/s ({report['isa']}) and {limits['gbps']:.1f} GB/s"
    )
    print_line()
    figures = ["ms", "Share", "GFLOP/s", "GB/s", "Weights, MB", "Output, MB", *report["counters"]]
    listed = steps[: report["top"]]
    print_table(
        [*figures, "Operator", "Kernel", "Nodes"],
        [_row(step, report["counters"]) for step in listed],
        range(len(figures)),
    )
    if rest := steps[len(listed) :]:
        print_line(f"and {len(rest):,} more steps, which take {sum(step['share'] for step in rest):.1%}")
    print_line()
    times: Counter[str] = Counter()
    for step in steps:
        times[step["op_type"]] += step["ms"]
    counts = Counter(step["op_type"] for step in steps)
    rows = [
        [f"{ms:.3f}", f"{ms / report['steps_ms']:.1%}", counts[name], name]
        for name, ms in times.most_common()
    ]
    print_table(["ms", "Share", "Steps", "Operator"], rows, numeric=[0, 1, 2])


def _row(step: Report, counters: list[str]) -> list[str]:
    def rate(value: float | None, share: float | None) -> str:
        return "" if value is None else f"{value:.1f} {f'({share:.0%})':>6}"

    origins = step["origins"]
    more = [f"and {len(origins) - _MOST_ORIGINS} more"] if len(origins) > _MOST_ORIGINS else []
    return [
        f"{step['ms']:.3f}",
        f"{step['share']:.1%}",
        rate(step["gflops"], step["compute_share"]),
        rate(step["gbps"], step["bandwidth_share"]),
        *(f"{step[key] / 1e6:.2f}" for key in ("parameter_bytes", "output_bytes")),
        *(f"{step['counters'][label]:,}" if label in step["counters"] else "" for label in counters),
        step["op_type"] + (f" x{step['calls']}" if step["calls"] > 1 else ""),
        step["kernel"],
        ", ".join(origins[:_MOST_ORIGINS] + more),
    ]
