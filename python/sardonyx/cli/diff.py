"""Find the node at which two models, two dumps, or two ways of running one model part."""

import argparse
import dataclasses
from pathlib import Path

import sardonyx
from sardonyx import debug
from sardonyx.cli._command import CPU, CommandError, Report, dimension_type, number_type, shape_type
from sardonyx.cli._display import print_line, print_table
from sardonyx.cli._sources import find_model
from sardonyx.cli._tensor_files import read_feeds
from sardonyx.debug._dumps import is_dump

_Level = sardonyx.GraphOptimizationLevel
_LEVELS = {
    "none": _Level.ORT_DISABLE_ALL,
    "basic": _Level.ORT_ENABLE_BASIC,
    "extended": _Level.ORT_ENABLE_EXTENDED,
    "all": _Level.ORT_ENABLE_ALL,
}
_MOST_ROWS = 20
_MOST_NAMES = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help="a model, or a folder of .tensorproto files")
    parser.add_argument("b", metavar="B", nargs="?", help="likewise; default: A again")
    for name, choices in [
        ("--providers", sardonyx.get_all_providers()),
        ("--precisions", ["fp32", "fp16", "bf16"]),
        ("--levels", list(_LEVELS)),
    ]:
        parser.add_argument(
            name, nargs=2, choices=choices, metavar=("A", "B"), help=f"of: {', '.join(choices)}"
        )
    parser.add_argument(
        "--inputs",
        nargs="+",
        action="extend",
        default=[],
        metavar="[NAME=]FILE",
        help=".pb, .npy or .npz files; other inputs come from a dump, or are seeded",
    )
    parser.add_argument(
        "--dim", type=dimension_type, action="append", default=[], metavar="NAME=N", help="for seeded inputs"
    )
    parser.add_argument(
        "--shape", type=shape_type, action="append", default=[], metavar="INPUT=1x3x8x8", help="likewise"
    )
    for name in ["--rtol", "--atol"]:
        parser.add_argument(
            name,
            type=number_type(float, 0),
            metavar="X",
            help="default: 1e-4, or 0.05 with a 16-bit precision",
        )
    parser.add_argument(
        "--all", action="store_true", help=f"list every tensor, not only the worst {_MOST_ROWS}"
    )


def execute(arguments: argparse.Namespace) -> Report:
    ways = [arguments.providers, arguments.precisions, arguments.levels]
    if not (arguments.b or any(ways)):
        raise CommandError("give a second model or dump, or --providers, --precisions or --levels")
    providers, precisions, levels = (
        given or [usual] * 2 for given, usual in zip(ways, [CPU, "fp32", "all"], strict=True)
    )
    sources = [arguments.a, arguments.b or arguments.a]
    paths = [Path(source) if is_dump(Path(source)) else find_model(source) for source in sources]
    if any(ways) and all(map(is_dump, paths)):
        raise CommandError("--providers, --precisions and --levels need a model")
    a, b = (debug.Side(paths[i], providers[i], precisions[i], _LEVELS[levels[i]]) for i in (0, 1))
    report = debug.diff(
        a,
        b,
        (lambda session: read_feeds(session, arguments.inputs)) if arguments.inputs else None,
        dimensions=dict(arguments.dim),
        input_shapes=dict(arguments.shape),
        rtol=arguments.rtol,
        atol=arguments.atol,
    )
    shown = {} if arguments.json else {"most": None if arguments.all else _MOST_ROWS}
    return dataclasses.asdict(report) | shown


def show(report: Report) -> None:
    tensors, most = report["tensors"], report["most"]
    # A NaN that both sides have is close, and must still be seen.
    listed = [
        row
        for index, row in enumerate(tensors)
        if most is None or index < most or (row["note"] and row["close"])
    ]
    print_table(
        ["Node", "Diff", "Close", "Own", "Inherited", "Tensor", "Note" * any(row["note"] for row in listed)],
        [
            [
                row["node"],
                _number(row["diff"]),
                row["close"],
                _number(row["own"]),
                _number(row["inherited"]),
                row["tensor"],
                row["note"],
            ]
            for row in listed
        ],
        numeric=[1, 3, 4],
    )
    if len(listed) < len(tensors):
        print_line(f"and {len(tensors) - len(listed):,} more, which --all lists")
    print_line()
    for title, key in [
        ("Only in A", "only_in_a"),
        ("Only in B", "only_in_b"),
        ("Outputs on one side only", "missing_outputs"),
        ("On one side only, with NaN or infinity", "non_finite_alone"),
    ]:
        if names := report[key]:
            shown = names if most is None else names[:_MOST_NAMES]
            print_line(
                f"{title} ({len(names):,}): {', '.join(shown)}{', ...' if len(shown) < len(names) else ''}"
            )
    first, special = report["first_divergence"], report["first_non_finite"]
    if first:
        print_line(f"First to diverge: {_place(first)}. {_cause(first)}", "red")
    if special:
        print_line(f"First NaN or infinity on one side: {_place(special)}: {special['note']}", "red")
    close = sum(row["close"] for row in tensors)
    tolerances = f"rtol {report['rtol']:g} and atol {report['atol']:g}"
    summary = f"{close:,} of {len(tensors):,} tensors are close, at {tolerances}"
    print_line(summary, "green" if report["passed"] else "red")


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.2g}"


def _place(row: Report) -> str:
    fused = f", a step that stands for {', '.join(row['origins'])}" if row["origins"][1:] else ""
    return f"node '{row['node']}'{fused}"


def _cause(row: Report) -> str:
    if row["inherited"] is None:
        return ""
    if row["own"] is None:
        return f"Its inputs differ by {row['inherited']:.2g}, and its result by {row['diff']:.2g}."
    if row["own_close"]:
        return f"It inherits the error: from equal inputs it differs by only {row['own']:.2g}."
    return f"It makes the error itself: from equal inputs it differs by {row['own']:.2g}."
