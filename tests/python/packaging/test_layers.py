"""Includes and imports point one way, and no folder grows into a heap."""

import ast
import graphlib
import re
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
# Each includes only those before it. docs/architecture.md lists them in this order.
_ORDER = """
base graph onnx ops passes optimizer runtime observers cpu gpu cuda
providers session quantizer tools c_api
"""
LAYERS = _ORDER.split()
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


def test_the_binding_uses_public_headers_alone():
    assert {header.partition("/")[0] for _, header in includes("python/binding")} == {"binding", "sardonyx"}
    [folders] = re.findall(
        r"target_include_directories\(_core PRIVATE (.*)\)", (ROOT / "cmake/python.cmake").read_text()
    )
    assert "src" not in folders


def test_the_c_library_uses_public_headers_alone():
    assert {header.partition("/")[0] for _, header in includes("src/c_api")} == {"c_api", "sardonyx"}


def test_headers_form_no_cycle():
    needs = defaultdict(set)
    for path, header in includes("src"):
        needs[path.relative_to("src").as_posix()].add(header)
    assert len(list(graphlib.TopologicalSorter(needs).static_order())) >= len(needs)


def python_imports():
    """For each module of the package, those that it imports, even in a function or only for their types."""
    package = ROOT / "python"
    paths = {
        ".".join(path.relative_to(package).with_suffix("").parts).removesuffix(".__init__"): path
        for path in package.glob("sardonyx/**/*.py*")
        if path.suffix in (".py", ".pyi")
    }
    needs = {module: set() for module in paths}
    for module, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                needs[module].update(alias.name for alias in node.names if alias.name in paths)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{module} has a relative import"
                names = [f"{node.module}.{alias.name}" for alias in node.names]
                needs[module].update(paths.keys() & {n if n in paths else node.module for n in names})
    return needs


def find_cycle(needs):
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        return " <- ".join(error.args[1])
    return None


def test_python_modules_form_no_cycle():
    needs = python_imports()
    assert {"sardonyx._core", "sardonyx._session.session"} <= needs["sardonyx"]
    assert find_cycle(needs) is None


def test_python_folders_form_no_cycle():
    def folder(module):
        return ".".join(module.split(".")[:2])

    needs = defaultdict(set)
    for module, imported in python_imports().items():
        needs[folder(module)] |= set(map(folder, imported)) - {folder(module)}
    assert find_cycle(needs) is None


def test_the_tools_reach_into_a_session_through_one_module():
    package = ROOT / "python/sardonyx"
    reaching = {
        path.relative_to(package).as_posix()
        for path in package.rglob("*.py")
        if path.parent.name != "_session" and re.search(r"(?<!_)session\._[a-z]", path.read_text())
    }
    assert reaching == {"_tooling/internals.py"}


def test_no_folder_is_a_heap():
    units = defaultdict(set)
    for top in ("src", "include", "python", "tests"):
        for path in (ROOT / top).rglob("*"):
            if path.suffix in SOURCES:
                units[path.parent.relative_to(ROOT)].add(path.stem)
    assert {folder: len(names) for folder, names in units.items() if len(names) > MOST_UNITS} == {}


def test_the_families_of_operators_form_no_cycle():
    needs = defaultdict(set)
    for path, header in includes("src/ops"):
        layer, family, *_ = header.split("/")
        if layer == "ops" and family != path.parts[2]:
            needs[path.parts[2]].add(family)
    assert next(graphlib.TopologicalSorter(needs).static_order()) == "core"
