"""Getting at the values inside a run."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeAlias

from numpy.typing import NDArray

from sardonyx import _core
from sardonyx._loading import Choices, Source
from sardonyx._options import GraphOptimizationLevel

if TYPE_CHECKING:
    from sardonyx._core import SeenValue

Feeds: TypeAlias = Mapping[str, Any]


@dataclass
class Seen:
    value: Any
    #: The step that made it, and the nodes of the file that the step stands for. Empty if unknown.
    node: str = ""
    origins: list[str] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)


def watch(session: _core.Session, feeds: Feeds, names: Collection[str] | None = None) -> dict[str, Seen]:
    """The named values, or all, that this run stores, in that order. A loop leaves its last."""
    values: dict[str, Seen] = {}

    def visit(seen: "SeenValue", read: Callable[[], NDArray[Any]]) -> None:
        if names is None or seen["name"] in names:
            entry = Seen(None, seen["label"], seen["origins"], seen["input_names"])
            values.setdefault(seen["name"], entry).value = read()

    for port, value in zip(session.outputs(), session.watch_values(feeds, visit), strict=True):
        if names is None or port["name"] in names:
            values.setdefault(port["name"], Seen(None)).value = value
    return values


def collect(
    session: _core.Session, source: Source, choices: Choices, feeds: Feeds, names: set[str] | None
) -> dict[str, Seen]:
    """The named values, or else the feeds and all that is computed, even inside fused steps."""
    given = {name: Seen(value) for name, value in feeds.items() if names is None or name in names}
    stored = watch(session, feeds, names)
    missing = None if names is None else names - given.keys() - stored.keys()
    if missing == set():
        return given | stored
    level = min(source.optimization, GraphOptimizationLevel.ORT_ENABLE_BASIC.value)
    unfused = replace(source, optimization=level, exposed=None if missing is None else list(missing))
    # This run tells the order and the nodes, but a value of the real run has precedence.
    values = given | watch(unfused.load(choices, True), feeds, missing)
    for name, seen in stored.items():
        values.setdefault(name, seen).value = seen.value
    return values
