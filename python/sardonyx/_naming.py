"""The names that public classes go by."""

from collections.abc import Iterable, Mapping
from typing import Any


def publish_classes(namespace: Mapping[str, Any], names: Iterable[str]) -> None:
    """Makes a public module the home of the classes that it imports from private ones.

    Pickles and tracebacks then have the public name, which stays the same when private code moves.
    """
    for name in names:
        if isinstance(value := namespace[name], type):
            value.__module__ = namespace["__name__"]
