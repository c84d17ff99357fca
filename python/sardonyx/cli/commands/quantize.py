"""The command `sardonyx quantize`."""

import argparse
import dataclasses
from pathlib import Path

import sardonyx
from sardonyx import _progress, quantizer
from sardonyx._files.staged_model import check_destination
from sardonyx.cli._evaluation.unlabelled import read_samples
from sardonyx.cli._shared.command import Array, Report, add_model_argument, number_type
from sardonyx.cli._shared.display import print_line, print_table
from sardonyx.cli._shared.images import add_preprocessing_arguments
from sardonyx.cli._shared.sources import find_model

_SPARED_SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    parser.add_argument("output", type=Path, metavar="OUTPUT", help="the .onnx file to write")
    parser.add_argument(
        "--to",
        choices=["int8", "int4"],
        default="int8",
        help="int8 weights and activations, or int4 weights for a language model (default: %(default)s)",
    )
    parser.add_argument(
        "--data",
        type=Path,
        metavar="DATA",
        help="real inputs: a folder of images or of tensor files, or a tensor file with a sample in each row",
    )
    parser.add_argument(
        "--max-error",
        type=number_type(float, 1e-9),
        metavar="E",
        help="the greatest relative error of an output (default: 0.1 for int8 and 0.3 for int4)",
    )
    parser.add_argument(
        "--max-samples",
        type=number_type(int, 2),
        default=128,
        metavar="N",
        help="how many to take from the data, of which a quarter is held out (default: %(default)s)",
    )
    parser.add_argument("--input-key", metavar="KEY", help="the samples in an .npz file (default: x, ...)")
    parser.add_argument(
        "--any-speed",
        action="store_true",
        help="time nothing, and write the result even if it is slower here",
    )
    parser.add_argument("--external-data", action="store_true", help="put the weights in a file of their own")
    parser.add_argument(
        "--threads",
        type=number_type(int, 1, 1024),
        metavar="N",
        help="default: one for each usable physical core",
    )
    add_preprocessing_arguments(parser)


def execute(arguments: argparse.Namespace) -> Report:
    check_destination(arguments.output)
    model = find_model(arguments.model)
    problem = None
    try:
        result = quantizer.quantize(
            model,
            arguments.output,
            to=arguments.to,
            data=_read_data(model, arguments) if arguments.data else None,
            max_error=arguments.max_error,
            max_samples=arguments.max_samples,
            check_speed=not arguments.any_speed,
            external_data=arguments.external_data,
            threads=arguments.threads or 0,
        )
    except quantizer.Refused as refusal:
        result, problem = refusal.report, str(refusal)
    return {
        "model": str(model),
        "output": str(arguments.output),
        "to": arguments.to,
        **dataclasses.asdict(result),
        "data_path": result.data_path and str(result.data_path),
        "problem": problem,
        "passed": problem is None,
    }


def _read_data(model: Path, arguments: argparse.Namespace) -> list[dict[str, Array]]:
    # Only its inputs are looked at.
    options = sardonyx.SessionOptions(
        graph_optimization_level=sardonyx.GraphOptimizationLevel.ORT_DISABLE_ALL
    )
    with _progress.stage(f"Reading {arguments.data}"):
        session = sardonyx.InferenceSession(model, options, ["CPUExecutionProvider"])
        return read_samples(arguments.data, session, arguments.max_samples, arguments)


def show(report: Report) -> None:
    before, after = report["bytes_before"], report["bytes_after"]
    rows = [["Size", _megabytes(before), _megabytes(after), f"{before / after:.2f} times as small"]]
    if report["seconds_after"] is not None:
        before, after = report["seconds_before"], report["seconds_after"]
        rows.append(
            ["Time", _milliseconds(before), _milliseconds(after), f"{before / after:.2f} times as fast"]
        )
    bound = f"in {report['worst_output']}, where the bound is {report['max_error']:g}"
    rows.append(["Error", "0", f"{report['error']:.3g}", bound])
    print_table(["", "float32", report["to"], ""], rows, numeric=[1, 2])
    print_line()
    _show_spared(report)
    if calibrating := report["calibration_samples"]:
        counted = "1 sample" if calibrating == 1 else f"{calibrating} samples"
        print_line(f"Calibrated on {counted}, and judged on {report['held_out_samples']} more.")
    else:
        print_line("Judged on made-up inputs. Give --data to calibrate and judge on real ones.")
    if report["passed"]:
        print_line("Wrote " + " and ".join(filter(None, [report["output"], report["data_path"]])), "bold")
    else:
        print_line(report["problem"], "bold red")


def _show_spared(report: Report) -> None:
    spared = report["spared"]
    count = sum(len(layers["names"]) for layers in spared)
    print_line(f"Layers left in higher precision: {count} of {report['layer_count']}")
    if not spared:
        return
    rows = [
        [
            ", ".join(layers["names"]),
            layers["precision"],
            f"{layers['error']:.3g}" if layers["error"] else "-",
            _megabytes(layers["added_bytes"]),
            "-" if layers["added_seconds"] is None else _milliseconds(layers["added_seconds"]),
            layers["reason"],
        ]
        for layers in spared[:_SPARED_SHOWN]
    ]
    print_table(
        ["Layers", "Left in", "Their error", "Size added", "Time added", "Why"], rows, numeric=[2, 3, 4]
    )
    if len(spared) > _SPARED_SHOWN:
        print_line(f"and {len(spared) - _SPARED_SHOWN} more rows, which --json lists")
    print_line()


def _megabytes(count: int) -> str:
    return f"{count / 1e6:,.2f} MB"


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.2f} ms"
