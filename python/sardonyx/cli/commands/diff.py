"""The command `sardonyx diff`."""

import argparse
import dataclasses
from pathlib import Path

import sardonyx
from sardonyx import debug
from sardonyx.cli._shared.command import (
    CPU,
    CommandError,
    Report,
    add_context_argument,
    dimension_type,
    number_type,
    shape_type,
)
from sardonyx.cli._shared.display import print_line, print_table, shape_text
from sardonyx.cli._shared.sources import find_model
from sardonyx.cli._shared.tensor_files import read_feeds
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
    parser.add_argument("--against", choices=["onnxruntime"], help="run side B on the installed ONNX Runtime")
    for name, choices in [
        ("--providers", sardonyx.get_all_providers()),
        ("--precisions", ["fp32", "fp16", "bf16"]),
        ("--levels", list(_LEVELS)),
    ]:
        parser.add_argument(
            name, nargs=2, choices=choices, metavar=("A", "B"), help=f"of: {', '.join(choices)}"
        )
    parser.add_argument(
        "--threads",
        type=number_type(int, 1, 1024),
        metavar="N",
        help="for each side; default: one for each usable physical core",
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
    add_context_argument(parser)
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
    if not (arguments.b or arguments.against or any(ways)):
        raise CommandError(
            "give a second model or dump, or --against onnxruntime, --providers, --precisions or --levels"
        )
    providers, precisions, levels = (
        given or [usual] * 2 for given, usual in zip(ways, [CPU, "fp32", "all"], strict=True)
    )
    sources = [arguments.a, arguments.b or arguments.a]
    paths = [Path(source) if is_dump(Path(source)) else find_model(source) for source in sources]
    if any(ways) and all(map(is_dump, paths)):
        raise CommandError("--providers, --precisions and --levels need a model")
    a, b = (
        debug.Side(paths[i], providers[i], precisions[i], _LEVELS[levels[i]], threads=arguments.threads or 0)
        for i in (0, 1)
    )
    report = debug.diff(
        a,
        b,
        (lambda session: read_feeds(session, arguments.inputs)) if arguments.inputs else None,
        against=arguments.against,
        dimensions=dict(arguments.dim),
        input_shapes=dict(arguments.shape),
        context=arguments.context,
        rtol=arguments.rtol,
        atol=arguments.atol,
    )
    shown = {} if arguments.json else {"most": None if arguments.all else _MOST_ROWS}
    return dataclasses.asdict(report) | shown


def show(report: Report) -> None:
    if report["against"]:
        print_line(f"A is Sardonyx {sardonyx.__version__}, and B is {report['against']}.")
        print_line()
    _show_tensors(report["tensors"], report["most"])
    print_line()
    if seeded := [f"{name} {shape_text(shape)}" for name, shape in report["seeded_inputs"].items()]:
        print_line(f"Made-up inputs, which --inputs replaces: {_some(seeded, report['most'])}")
    for title, key in [
        ("Only in A", "only_in_a"),
        ("Only in B", "only_in_b"),
        ("Outputs on one side only", "missing_outputs"),
        ("On one side only, with NaN or infinity", "non_finite_alone"),
        ("Random nodes that were given the same numbers", "shared_draws"),
        ("Random nodes that drew on each side, so that what follows them may differ", "separate_draws"),
    ]:
        if names := report[key]:
            print_line(f"{title} ({len(names):,}): {_some(names, report['most'])}")
    _show_verdict(report)


def _show_tensors(tensors: list[Report], most: int | None) -> None:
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


def _show_verdict(report: Report) -> None:
    first, special, most = report["first_divergence"], report["first_non_finite"], report["most"]
    warning, verdict = ("yellow", "green") if report["passed"] else ("red", "red")
    if first:
        print_line(f"First to diverge: {_place(first, most)}. {_cause(report)}".rstrip(), warning)
        print_line(f"In its result '{first['tensor']}', {first['note']}.", warning)
        if first["own_close"]:
            print_line(_own_errors(report), warning)
    if special:
        print_line(f"First NaN or infinity on one side: {_place(special, most)}: {special['note']}", warning)
    tolerances = f"at rtol {report['rtol']:g} and atol {report['atol']:g}"
    summary = f"{_close_count(report['tensors'])} tensors are close, {tolerances}"
    if not report["against"]:
        print_line(summary, verdict)
        return
    print_line(f"{summary}, but only the outputs decide" if first and report["passed"] else summary)
    print_line()
    outputs = report["outputs"]
    print_table(
        ["Output", "Diff", "Close", "Note" * any(row["note"] for row in outputs[:most])],
        [[row["tensor"], _number(row["diff"]), row["close"], row["note"]] for row in outputs[:most]],
        numeric=[1],
    )
    if not (first or all(row["close"] for row in outputs)):
        print_line(
            "No node parts once B's inner values are exposed, so the difference comes from B's own fusions.",
            warning,
        )
    print_line(f"{_close_count(outputs)} outputs are close to those of {report['against']}", verdict)


def _own_errors(report: Report) -> str:
    tried = [row for row in report["tensors"] if row["own"] is not None]
    if faulty := [row for row in tried if not row["own_close"]]:
        first = min(faulty, key=lambda row: row["order"])
        return f"First to make an error itself: {_place(first, report['most'])}, by {first['own']:.2g}."
    return (
        f"From equal inputs, all {len(tried):,} tensors that could be tried are close. That points to small "
        "differences that the model amplifies, rather than to a faulty node."
    )


def _close_count(rows: list[Report]) -> str:
    return f"{sum(row['close'] for row in rows):,} of {len(rows):,}"


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.2g}"


def _some(names: list[str], most_rows: int | None) -> str:
    shown = names if most_rows is None else names[:_MOST_NAMES]
    return ", ".join(shown) + (", ..." if len(shown) < len(names) else "")


def _place(row: Report, most_rows: int | None) -> str:
    fused = f", a step that stands for {_some(row['origins'], most_rows)}" if row["origins"][1:] else ""
    return f"node '{row['node']}'{fused}"


def _cause(report: Report) -> str:
    row = report["first_divergence"]
    if row["node"] in report["separate_draws"]:
        return "It draws other random numbers on each side."
    if unpaired := row["unpaired_inputs"]:
        return (
            f"Its input '{unpaired[0]}' has no partner on the other side, so the error may come from an "
            "earlier node."
        )
    if row["inherited"] is None:
        return ""
    if row["own"] is None:
        return f"Its inputs differ by {row['inherited']:.2g}, and its result by {row['diff']:.2g}."
    if row["own"] == 0:
        return "It inherits the error: from equal inputs it gives the same result."
    if row["own_close"]:
        return f"It inherits the error: from equal inputs it differs by only {row['own']:.2g}."
    return f"It makes the error itself: from equal inputs it differs by {row['own']:.2g}."
