"""The command `sardonyx inspect`."""

import argparse
from collections import Counter
from pathlib import Path
from typing import Literal

from sardonyx import _core, _progress
from sardonyx._tooling import internals
from sardonyx.cli._shared.command import (
    CPU,
    CommandError,
    Report,
    add_model_argument,
    add_provider_arguments,
    open_session,
)
from sardonyx.cli._shared.display import print_line, print_table, printable, shape_text
from sardonyx.cli._shared.sources import find_model

_LONGEST_TEXT = 200
_MOST_NODES_LISTED = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    add_provider_arguments(parser, "load the model for this provider, and show where its nodes run")
    parser.add_argument(
        "--nodes",
        action="store_true",
        help=f"list each node's place even if there are over {_MOST_NODES_LISTED}",
    )
    parser.add_argument(
        "--graph", action="store_true", help="print the graph, with inferred types and shapes"
    )
    parser.add_argument(
        "--as-run", action="store_true", help="print that graph as it runs, and why fusions were declined"
    )
    parser.set_defaults(threads=1)


def execute(arguments: argparse.Namespace) -> Report:
    if (arguments.nodes or arguments.provider_option) and not arguments.provider:
        raise CommandError("--nodes and --provider-option need --provider")
    if arguments.precision and not (arguments.provider or arguments.as_run):
        raise CommandError("--precision needs --provider or --as-run")
    model = find_model(arguments.model)
    if arguments.graph or arguments.as_run:
        return {"model": str(model), **_describe_graph(model, arguments)}
    with _progress.stage(f"Reading {model.name}"):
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
        **({"placement": _place_nodes(model, arguments)} if arguments.provider else {}),
    }


def _describe_graph(model: Path, arguments: argparse.Namespace) -> Report:
    if not arguments.as_run:
        if arguments.provider:
            raise CommandError("--graph takes a --provider only with --as-run")
        return {"graph": _core.stored_graph_text(model)}
    session = open_session(model, arguments)
    if not internals.is_native(session):
        raise CommandError("TensorRT rewrites the graph itself, and does not show the result")
    native = internals.native(session)
    return {"graph": native.graph_text(), "declined": native.declined_rewrites()}


def _place_nodes(model: Path, arguments: argparse.Namespace) -> Report:
    session = open_session(model, arguments)
    provider = session.get_providers()[0]
    # Only CUDA divides a model. Any other provider runs all of it, which leaves nothing to list.
    nodes = internals.node_places(session) if provider == "CUDAExecutionProvider" else []
    counts = Counter((node["provider"], node["op_type"], node["reason"]) for node in nodes)
    placement = {
        "provider": provider,
        "options": session.get_provider_options()[provider],
        "groups": [
            {"provider": place, "op_type": op_type, "reason": reason, "count": count}
            for (place, op_type, reason), count in sorted(
                counts.most_common(), key=lambda group: group[0][0] == CPU
            )
        ],
    }
    if arguments.json or arguments.nodes or len(nodes) <= _MOST_NODES_LISTED:
        return placement | {"nodes": nodes}
    return placement


def show(report: Report) -> None:
    if "graph" in report:
        print("\n".join(map(printable, report["graph"])))
        if report.get("declined"):
            print_line()
            print_table(
                ["Rule that declined", "Node", "Operator", "Why"],
                [
                    [entry["rule"], entry["node"], entry["op_type"], entry["reason"]]
                    for entry in report["declined"]
                ],
            )
        return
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
    if "placement" in report:
        print_line()
        _show_placement(report["placement"])


def _show_placement(placement: Report) -> None:
    totals: Counter[str] = Counter()
    for group in placement["groups"]:
        totals[group["provider"]] += group["count"]
    if not totals:
        print_line(f"Every node runs on {placement['provider']}.")
        return
    shares = ", ".join(f"{count:,} on {provider}" for provider, count in totals.items())
    print_line(f"Nodes after rewriting: {shares}")
    if "nodes" in placement:
        rows = [
            [node["label"], node["op_type"], _place_name(node["provider"]), node["reason"]]
            for node in placement["nodes"]
        ]
        print_table(["Node", "Operator", "Place", "Why"], rows)
    else:
        rows = [
            [group["op_type"], group["count"], _place_name(group["provider"]), group["reason"]]
            for group in placement["groups"]
        ]
        print_table(["Operator", "Nodes", "Place", "Why"], rows, numeric=[1])


def _place_name(provider: str) -> str:
    return provider.removesuffix("ExecutionProvider")


def _shorten(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "..."
