"""Includes and imports point one way, and no folder grows into a heap."""

import graphlib
import re
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
# Each includes only those before it. docs/architecture.md lists them in this order.
LAYERS = "base graph onnx ops passes optimizer runtime observers cpu gpu cuda providers session tools".split()  # noqa: SIM905
MOST_UNITS = 22
SOURCES = {".cc", ".cu", ".h", ".py"}


def includes(folder):
    """Each file below a folder, with each header of ours that it includes."""
    for path in sorted((ROOT / folder).rglob("*")):
        if path.suffix in SOURCES:
            for header in re.findall(r'#include "([^"]+)"', path.read_text()):
                yield path.relative_to(ROOT), header


def test_every_folder_of_the_engine_is_a_layer():
    assert {path.parts[1] for path, _ in includes("src")} == set(LAYERS)


def test_a_layer_includes_only_those_before_it():
    ranks = {name: rank for rank, name in enumerate(["sardonyx", *LAYERS])}
    upward = [
        f"{path} includes {header}"
        for path, header in includes("src")
        if ranks[header.partition("/")[0]] > ranks[path.parts[1]]
    ]
    assert upward == []


def test_public_headers_include_only_each_other():
    assert {header.partition("/")[0] for _, header in includes("include")} == {"sardonyx"}


def test_headers_form_no_cycle():
    needs = defaultdict(set)
    for path, header in includes("src"):
        needs[path.relative_to("src").as_posix()].add(header)
    assert len(list(graphlib.TopologicalSorter(needs).static_order())) >= len(needs)


def test_no_folder_is_a_heap():
    units = defaultdict(set)
    for top in ("src", "include", "python/binding", "python/sardonyx/cli", "tests"):
        for path in (ROOT / top).rglob("*"):
            if path.suffix in SOURCES:
                units[path.parent.relative_to(ROOT)].add(path.stem)
    assert {folder: len(names) for folder, names in units.items() if len(names) > MOST_UNITS} == {}
