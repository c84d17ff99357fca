"""The command `sardonyx check`."""

import argparse
import warnings

from sardonyx import _core
from sardonyx.cli._shared.command import Report, add_model_argument
from sardonyx.cli._shared.display import print_line
from sardonyx.cli._shared.sources import find_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)


def execute(arguments: argparse.Namespace) -> Report:
    model = find_model(arguments.model)
    check = _core.check_model(model)
    for warning in check["warnings"]:
        warnings.warn(warning, stacklevel=1)
    faults = [fault[0].upper() + fault[1:] for fault in check["faults"]]
    return {"model": str(model), "passed": not faults, "faults": faults, "unchecked": check["unchecked"]}


def show(report: Report) -> None:
    for fault in report["faults"]:
        print_line(fault)
    if report["unchecked"]:
        print_line(f"Unknown operators, which are not checked: {', '.join(report['unchecked'])}")
    count = len(report["faults"])
    print_line(
        f"{report['model']}: {count or 'no'} fault{'' if count == 1 else 's'}", "red" if count else "green"
    )
