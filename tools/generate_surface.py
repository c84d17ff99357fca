"""Lists the public Python, C++ and command-line surface, so that a change to it shows in a test."""

import argparse
import dataclasses
import enum
import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sardonyx import cli

ROOT = Path(__file__).resolve().parents[1]
OUTPUT = ROOT / "tests/surface.txt"
HEADLINE = (
    "# From tools/generate_surface.py. Programs rely on every line: add and extend, but take nothing away.\n"
)
MODULES = [
    "",
    ".backend",
    ".capi.onnxruntime_pybind11_state",
    ".cli",
    ".compat",
    ".datasets",
    ".debug",
    ".optimizer",
    ".quantization",
    ".quantization.calibrate",
    ".quantization.float16",
    ".quantization.matmul_nbits_quantizer",
    ".quantization.onnx_model",
    ".quantization.onnx_quantizer",
    ".quantization.registry",
    ".quantizer",
]


def parameters(function: Any) -> str:
    bare = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
    ]
    return str(inspect.Signature(bare))


def is_python_routine(value: object) -> bool:
    return inspect.isfunction(value) or inspect.ismethod(value)


def members(kind: type) -> Iterator[str]:
    if issubclass(kind, enum.Enum):
        yield from (f".{member.name} = {member.value}" for member in kind)
        return
    fields = {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    own = {name for base in kind.__mro__ if base.__module__.startswith("sardonyx") for name in vars(base)}
    for name in sorted(own | fields):
        value = getattr(kind, name, None)
        if not name.startswith("_") or (name == "__init__" and inspect.isfunction(value)):
            yield f".{name}{parameters(value) if is_python_routine(value) else ''}"


def python_lines() -> Iterator[str]:
    seen: dict[int, str] = {}
    for module in (importlib.import_module(f"sardonyx{suffix}") for suffix in MODULES):
        for name in sorted(module.__all__):
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if seen.setdefault(id(value), path) != path:
                yield f"{path} is {seen[id(value)]}"
            elif inspect.isclass(value):
                yield path
                yield from (path + member for member in members(value))
            else:
                yield path + (parameters(value) if is_python_routine(value) else "")


def command_lines() -> Iterator[str]:
    for name in sorted(cli._COMMANDS):
        parser = argparse.ArgumentParser(add_help=False)
        cli._import_command(name).add_arguments(parser)
        for action in parser._actions:
            flags = "|".join(action.option_strings) or action.dest.upper()
            count = "" if action.nargs is None else f" nargs={action.nargs}"
            choices = f" {{{','.join(map(str, action.choices))}}}" if action.choices else ""
            yield f"sardonyx {name} {flags}{count}{choices}"


def header_lines() -> Iterator[str]:
    for path in sorted((ROOT / "include/sardonyx").glob("*.h")):
        text = re.sub(r"//.*|^#.*", "", path.read_text(), flags=re.MULTILINE)
        text = re.sub(r"^ private:.*?^};", "", text, flags=re.MULTILINE | re.DOTALL)
        # The bodies of inline functions are not part of it.
        text = re.sub(r"(\)(?: const)?(?: noexcept)?) \{(?:[^{}]|\{[^{}]*\})*\}", r"\1;", text)
        for statement in re.split(r";|\{\n", text):
            if (line := " ".join(statement.split())).strip("} "):
                yield f"{path.name}: {line}"


def render() -> str:
    return HEADLINE + "".join(f"{line}\n" for line in (*python_lines(), *command_lines(), *header_lines()))


if __name__ == "__main__":
    OUTPUT.write_text(render())
