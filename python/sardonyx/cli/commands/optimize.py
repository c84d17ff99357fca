"""The command `sardonyx optimize`."""

import argparse
import dataclasses
from pathlib import Path

from sardonyx._optimizing.comparison import CannotCompare, Comparison
from sardonyx._optimizing.files import Mismatch, optimize_file
from sardonyx._rewriting import (
    Options,
    check_pass_names,
    get_available_passes,
    get_fuse_and_elimination_passes,
    get_simplification_passes,
)
from sardonyx.cli._shared.command import (
    CommandError,
    Report,
    add_context_argument,
    dimension_type,
    number_type,
    shape_type,
)
from sardonyx.cli._shared.display import print_line, print_table
from sardonyx.cli._shared.sources import find_model
from sardonyx.cli._shared.tensor_files import read_checkpoint, read_feeds

_ADVICE = (
    "Give valid inputs with --inputs, or their lengths with --test-dim or --test-shape, "
    "or go without the comparison with --no-compare."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", nargs="?", metavar="IN", help="an .onnx file, or OWNER/NAME[/FILE] on Hugging Face"
    )
    parser.add_argument("output", nargs="?", metavar="OUT", help="the file to write, which may be IN")

    def flag(group: argparse._ActionsContainer, name: str, text: str) -> None:
        """onnxoptimizer writes its flags with underscores."""
        spellings = dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"])
        group.add_argument(*spellings, dest=name, action="store_true", help=text)

    passes = parser.add_argument_group("passes")
    passes.add_argument(
        "-p",
        "--passes",
        nargs="*",
        action="extend",
        metavar="PASS",
        help="default: all that simplify, to a fixed point",
    )
    passes.add_argument(
        "--skip", nargs="+", action="extend", default=[], metavar="PASS", help="passes to leave out"
    )
    flag(passes, "fixed_point", "repeat the given passes until none changes anything")
    flag(passes, "skip_infer_shapes", "do not store the inferred shapes")
    flag(passes, "print_all_passes", "list the passes, and do nothing else")
    flag(passes, "print_fuse_elimination_passes", "list onnxoptimizer's default passes, and do nothing else")
    passes.add_argument(
        "--max-growth",
        type=number_type(float, 0, 1e9),
        metavar="MB",
        help="what folding may add to the file (default: 1%% or 1 MB, whichever is more)",
    )

    changes = parser.add_argument_group("changes")
    _add_lengths(changes, "", "fix")
    changes.add_argument(
        "--checkpoint",
        nargs="+",
        action="extend",
        default=[],
        type=Path,
        metavar="FILE",
        help="replace initializers from .pb, .npz or .safetensors files, or folders of them",
    )
    for name, text in [
        ("--allow-unknown-tensors", "only warn of a checkpoint's tensors that the model lacks"),
        ("--fp16", "convert weights and arithmetic to float16; inputs and outputs stay float32"),
        ("--freeze-initializers", "make constants of the initializers that are also inputs"),
        ("--inline-functions", "replace each call of a model-local function with its body"),
        ("--external-data", "put large tensors in a second file, as is always done past 2 GiB"),
    ]:
        changes.add_argument(name, action="store_true", help=text)

    comparison = parser.add_argument_group("comparison")
    comparison.add_argument(
        "--inputs",
        nargs="+",
        action="extend",
        default=[],
        metavar="[NAME=]FILE",
        help=".pb, .npy or .npz files to compare on; other inputs are seeded",
    )
    _add_lengths(comparison, "test-", "for seeded inputs only,")
    add_context_argument(comparison)
    comparison.add_argument("--seed", type=number_type(int, 0), default=0, metavar="N", help="default: 0")
    comparison.add_argument(
        "--tolerance",
        type=number_type(float, 0),
        metavar="X",
        help="default: 1e-4, or 0.05 for 16-bit floats",
    )
    comparison.add_argument("--no-compare", action="store_true", help="write the result unchecked")


def _add_lengths(group: argparse._ActionsContainer, prefix: str, purpose: str) -> None:
    for name, kind, metavar, subject in [
        ("dim", dimension_type, "NAME=N", "the length of a named dimension"),
        ("shape", shape_type, "INPUT=1x3x224x224", "the whole shape of an input"),
    ]:
        group.add_argument(
            f"--{prefix}{name}",
            type=kind,
            action="append",
            default=[],
            metavar=metavar,
            help=f"{purpose} {subject}",
        )


def execute(arguments: argparse.Namespace) -> Report:
    if arguments.print_all_passes:
        return {"available_passes": get_available_passes()}
    if arguments.print_fuse_elimination_passes:
        return {"available_passes": get_fuse_and_elimination_passes()}
    if not arguments.output:
        raise CommandError("IN and OUT are required, and go before any list of passes or files")
    model = find_model(arguments.model)
    comparison = Comparison(
        inputs=lambda session: read_feeds(session, arguments.inputs),
        dimensions=dict(arguments.test_dim),
        input_shapes=dict(arguments.test_shape),
        context=arguments.context,
        seed=arguments.seed,
        tolerance=arguments.tolerance,
    )
    report = {"model": str(model), "output": arguments.output}
    try:
        result = optimize_file(
            model,
            arguments.output,
            _options(arguments),
            compare=not arguments.no_compare and comparison,
            external_data=arguments.external_data,
        )
    except CannotCompare as error:
        raise CommandError(
            f"nothing was written, since the models cannot be compared: {error} {_ADVICE}"
        ) from None
    except Mismatch as mismatch:
        return report | {"passed": False, "guilty_pass": mismatch.guilty_pass, "problem": str(mismatch)}
    data = result.external_data and str(result.external_data)
    return report | {"passed": True} | dataclasses.asdict(result) | {"external_data": data}


def _options(arguments: argparse.Namespace) -> Options:
    passes = get_simplification_passes() if arguments.passes is None else arguments.passes
    check_pass_names(arguments.skip)
    return Options(
        initializers=read_checkpoint(arguments.checkpoint),
        allow_unknown_initializers=arguments.allow_unknown_tensors,
        inline_functions=arguments.inline_functions,
        freeze_initializers=arguments.freeze_initializers,
        dimensions=dict(arguments.dim),
        input_shapes=dict(arguments.shape),
        passes=[name for name in passes if name not in arguments.skip],
        fixed_point=arguments.fixed_point or arguments.passes is None,
        max_growth=None if arguments.max_growth is None else round(arguments.max_growth * 1e6),
        fp16=arguments.fp16,
        infer_shapes=not arguments.skip_infer_shapes,
    )


def show(report: Report) -> None:
    if "available_passes" in report:
        print_line(" ".join(report["available_passes"]))
        return
    if not report["passed"]:
        print_line(report["problem"], "red")
        remedy = (
            "Go without --fp16" if report["guilty_pass"] == "convert_to_float16" else "Leave the pass out"
        )
        advice = f" {remedy}, or allow more with --tolerance." if report["guilty_pass"] else ""
        print_line(f"Nothing was written.{advice}")
        return
    before, after = report["operators_before"], report["operators_after"]
    names = sorted(before | after, key=lambda name: (-before.get(name, 0), name))
    rows: list[list[object]] = [
        [name, f"{before.get(name, 0):,}", f"{after.get(name, 0):,}"] for name in names
    ]
    rows.append(["All nodes", f"{sum(before.values()):,}", f"{sum(after.values()):,}"])
    rows.append(["Bytes", f"{report['bytes_before']:,}", f"{report['bytes_after']:,}"])
    print_table(["Operator", "Before", "After"], rows, numeric=[1, 2])
    print_line()
    if count := report["overridable_count"]:
        print_line(f"Initializers that are also inputs, and fold only with --freeze-initializers: {count:,}")
    if count := report["sample_count"]:
        samples = f"{count} set{'s' if count > 1 else ''} of inputs"
        subject = "The outputs"
        if report["compared_by_steps"]:
            print_line("This model amplifies rounding, so its outputs differ by more than its steps do.")
            subject = "The rewritten steps"
        print_line(f"{subject} agree on {samples}. Largest difference: {report['difference']:.2g}", "green")
    else:
        print_line("The outputs were not compared.", "yellow")
    data = f", with its weights in {report['external_data']}" if report["external_data"] else ""
    print_line(f"Wrote {report['output']}{data}")
