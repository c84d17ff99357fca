"""Describe a model: its inputs, outputs, operators and size."""

import argparse
from typing import Literal

from sardonyx import _core
from sardonyx.cli._command import Report, add_model_argument
from sardonyx.cli._display import print_line, print_table, shape_text
from sardonyx.cli._sources import find_model

_LONGEST_TEXT = 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)


def execute(arguments: argparse.Namespace) -> Report:
    model = find_model(arguments.model)
    summary = _core.summarize_model(model)

    def values(key: Literal["inputs", "outputs"]) -> list[Report]:
        return [
            {"name": value["name"], "type": value["dtype"] or value["type"], "shape": value["shape"]}
            for value in summary[key]
        ]

    return {
        "model": str(model),
        "producer": f"{summary['producer_name']} {summary['producer_version']}".strip(),
        "description": summary["description"],
        "metadata": summary["custom_metadata_map"],
        "ir_version": summary["ir_version"],
        "opsets": summary["opsets"],
        "parameter_count": summary["parameter_count"],
        "parameter_bytes": summary["parameter_bytes"],
        "inputs": values("inputs"),
        "outputs": values("outputs"),
        "operators": dict(sorted(summary["operators"].items(), key=lambda entry: -entry[1])),
        "unsupported_operators": summary["unsupported_operators"],
    }


def show(report: Report) -> None:
    facts = [
        ("Model", report["model"]),
        ("Producer", report["producer"]),
        ("Description", _shorten(report["description"])),
        ("IR version", report["ir_version"]),
        ("Opsets", ", ".join(f"{domain} {version}" for domain, version in report["opsets"].items())),
        ("Nodes", f"{sum(report['operators'].values()):,}"),
        ("Parameters", f"{report['parameter_count']:,} ({report['parameter_bytes'] / 1e6:.1f} MB)"),
        ("Unsupported", ", ".join(report["unsupported_operators"])),
    ]
    print_table(["", ""], [fact for fact in facts if fact[1]])
    for title, key in [("Input", "inputs"), ("Output", "outputs")]:
        print_line()
        print_table(
            [title, "Type", "Shape"],
            [[value["name"], value["type"], shape_text(value["shape"])] for value in report[key]],
        )
    print_line()
    print_table(["Operator", "Nodes"], report["operators"].items(), numeric=[1])
    if report["metadata"]:
        print_line()
        print_table(
            ["Metadata", "Value"], [[key, _shorten(text)] for key, text in report["metadata"].items()]
        )


def _shorten(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "..."
