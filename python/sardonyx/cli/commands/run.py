"""The command `sardonyx run`."""

import argparse
from pathlib import Path

import numpy as np

from sardonyx import _progress, debug
from sardonyx.cli._shared.command import Report, add_model_argument, add_session_arguments, open_session
from sardonyx.cli._shared.display import print_line, print_table, shape_text
from sardonyx.cli._shared.sources import find_model
from sardonyx.cli._shared.tensor_files import add_input_arguments, read_feeds, write_outputs

_VALUES_SHOWN = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    add_input_arguments(parser)
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="PATH",
        help="an .npz file, a folder for output_K.pb, or a .npy or .pb file for one output",
    )
    parser.add_argument(
        "--select", action="append", metavar="NAME", help="only this output or inner value; may be repeated"
    )
    parser.add_argument("--dump", type=Path, metavar="DIR", help="write every tensor there as a .tensorproto")
    add_session_arguments(parser)


def execute(arguments: argparse.Namespace) -> Report:
    model = find_model(arguments.model)
    session = open_session(model, arguments)
    types = {value.name: value.type for value in session.get_outputs()}
    names = arguments.select or list(types)
    feeds = read_feeds(session, arguments.inputs)
    get = session.run if types.keys() >= set(names) else session.fetch
    with _progress.stage("Running"):
        outputs = dict(zip(names, get(names, feeds), strict=True))
    reports = [
        {"name": name, **_summarize(value, types.get(name, type(value).__name__))}
        for name, value in outputs.items()
    ]
    if arguments.output:
        with _progress.stage(f"Writing {arguments.output}"):
            places = write_outputs(outputs, arguments.output)
        for report, place in zip(reports, places, strict=True):
            report["written_to"] = place
    dumped = {"dumped": len(debug.dump(session, feeds, arguments.dump))} if arguments.dump else {}
    return {"model": str(model), "outputs": reports, **dumped}


def _summarize(value: object, declared_type: str) -> Report:
    if not isinstance(value, np.ndarray):
        items = value if isinstance(value, list) else [] if value is None else [value]
        return {"type": declared_type, "shape": [len(items)], "first_values": _plain(items)}
    type_name = "string" if value.dtype == object else value.dtype.name
    return {"type": type_name, "shape": list(value.shape), "first_values": _plain(value)}


def _plain(value: object) -> object:
    """The start of a value, in types that JSON has."""
    if isinstance(value, np.ndarray):
        value = value.flat[:_VALUES_SHOWN].tolist()
    if isinstance(value, list):
        return [_plain(item) for item in value[:_VALUES_SHOWN]]
    return str(value) if isinstance(value, complex) else value


def show(report: Report) -> None:
    rows = []
    for output in report["outputs"]:
        values = [
            f"{value:.6g}" if isinstance(value, float) else repr(value) for value in output["first_values"]
        ]
        more = ["..."] * bool(np.prod(output["shape"]) > len(values))
        row = [output["name"], output["type"], shape_text(output["shape"]), " ".join(values + more)]
        rows.append([*row, output.get("written_to", "")])
    print_table(["Output", "Type", "Shape", "Values", "Written to" * any(row[-1] for row in rows)], rows)
    if "dumped" in report:
        print_line(f"Dumped {report['dumped']:,} tensors.")
