"""The `sardonyx` command. Only `main` is public.

A command is a module with three functions: `add_arguments`, `execute`, which returns the report that --json
prints, and `show`, which prints that report for people. A report whose "passed" is false is a mismatch.
"""

import argparse
import importlib
import os
import sys
import warnings
from collections.abc import Sequence
from types import ModuleType
from typing import NoReturn

import sardonyx
from sardonyx.cli._shared import progress_line
from sardonyx.cli._shared.command import CommandError, describe_error
from sardonyx.cli._shared.display import print_json, printable

__all__ = ["main"]

#: Each is a module in commands/, which is imported only when it is chosen.
_COMMANDS = {
    "classify": "Name what is in each photo, with an image classifier.",
    "evaluate": "Measure the accuracy and the throughput of classifiers on labelled data.",
    "verify": "Check a model against the test data that comes with it.",
    "run": "Run a model on tensors from files.",
    "inspect": "Describe a model: its inputs, outputs, operators and size, and where its nodes run.",
    "bench": "Time a model on each available provider.",
    "profile": "Show where a model's time goes, step by step.",
    "diff": "Find the node at which a model parts from ONNX Runtime, from another model, or from a dump.",
    "optimize": "Simplify a model, check that its results stay the same, and save it.",
    "quantize": "Make a model smaller and faster in int8 or int4, measure the result, and save it.",
    "check": "List every fault in a model's structure, types and shapes.",
    "exec": "Run a program that was made for ONNX Runtime on Sardonyx.",
    "stand-in": "Write a wheel that takes the place of the package onnxruntime, and forwards to Sardonyx.",
}
_FINE, _MISMATCH, _ERROR, _INTERRUPTED = 0, 1, 2, 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise CommandError(f"{message} (see '{self.prog} --help')")


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = _Parser(prog="sardonyx", description="Run ONNX models.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"sardonyx {sardonyx.__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in _COMMANDS.items():
        commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
    chosen = next((word for word in argv if word in _COMMANDS), None)
    if chosen is None:
        # This prints the help or the version, or raises.
        return parser.parse_args(argv)
    command, options = _import_command(chosen), commands.choices[chosen]
    command.add_arguments(options)
    options.set_defaults(command=command)
    if chosen == "exec":
        # It has no report, and leaves the options to its program.
        return parser.parse_args(argv)
    options.add_argument("--json", action="store_true", help="print the report as JSON")
    # Only a parser without subcommands lets options stand between its positional arguments.
    return options.parse_intermixed_args(argv[1:]) if argv[0] == chosen else parser.parse_args(argv)


def _import_command(name: str) -> ModuleType:
    return importlib.import_module(f"sardonyx.cli.commands.{name.replace('-', '_')}")


def _tell(kind: str, message: object) -> None:
    with progress_line.hidden():
        print(f"sardonyx: {kind}: {printable(str(message))}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status: 0 if all is well, 1 for a mismatch and 2 for an error."""
    argv = list(sys.argv[1:] if argv is None else argv)
    try:
        arguments = _parse(argv)
        with warnings.catch_warnings(), progress_line.shown():
            warnings.showwarning = lambda message, *_, **__: _tell("warning", message)
            report = arguments.command.execute(arguments)
        (print_json if arguments.json else arguments.command.show)(report)
        sys.stdout.flush()
        return _FINE if report.get("passed", True) else _MISMATCH
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # Otherwise Python complains when it flushes the stream at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _ERROR
    except Exception as error:
        _tell("error", describe_error(error))
        if "--json" in argv:
            print_json({"error": describe_error(error)})
        return _ERROR
