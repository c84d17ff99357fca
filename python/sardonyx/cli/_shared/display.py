"""Printing. Text from a model or a file never acts as markup or as a terminal escape.

rich is imported where it is used, since --help and --json need not wait for it.
"""

import json
import math
import sys
from collections.abc import Iterable, Mapping, Sequence

from sardonyx._text import as_text
from sardonyx.cli._shared.command import Array

_FEWEST_GROUPED_INPUTS = 3
_UNLIMITED_WIDTH = 1_000_000


def printable(text: str) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    return as_text(text).encode(encoding, "backslashreplace").decode(encoding)


def print_line(text: str = "", style: str = "") -> None:
    from rich.console import Console
    from rich.text import Text

    Console().print(Text(printable(text), style), soft_wrap=True)


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], numeric: Sequence[int] = ()
) -> None:
    """`numeric` has the indices of the columns to align on the right."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = [
        Column(header, justify="right" if index in numeric else "left", overflow="fold")
        for index, header in enumerate(headers)
    ]
    table = Table(*columns, box=None, pad_edge=False, show_header=any(headers))
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else _UNLIMITED_WIDTH)
    with console.capture() as capture:
        console.print(table)
    for line in capture.get().splitlines():
        print(line.rstrip())


def shape_text(shape: Sequence[int | str | None] | None) -> str:
    if shape is None:
        return "unknown"
    return "[" + ", ".join("?" if dim is None else str(dim) for dim in shape) + "]"


def inputs_text(shapes: Mapping[str, Sequence[int]]) -> str:
    """Many inputs of one shape, such as a decoder's caches, are named by the first."""
    groups: dict[str, list[str]] = {}
    for name, shape in shapes.items():
        groups.setdefault(shape_text(shape), []).append(name)
    parts = []
    for name, shape in shapes.items():
        first, *others = groups[shape_text(shape)]
        if len(others) < _FEWEST_GROUPED_INPUTS:
            parts.append(f"{name} {shape_text(shape)}")
        elif name == first:
            parts.append(f"{name} and {len(others)} more {shape_text(shape)}")
    return ", ".join(parts) or "none"


def array_text(array: Array) -> str:
    return f"{array.dtype} {shape_text(array.shape)}"


def print_json(report: object) -> None:
    print(json.dumps(_finite(report), indent=2))


def _finite(value: object) -> object:
    """JSON has no NaN or infinity, so they become the strings "nan", "inf" and "-inf"."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
