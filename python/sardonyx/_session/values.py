"""Getting at the values inside a run."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, cast

from numpy.typing import NDArray

from sardonyx import _core
from sardonyx._session.loading import Choices, Source
from sardonyx._session.options import GraphOptimizationLevel as _Level

if TYPE_CHECKING:
    from sardonyx._core import SeenValue

Feeds: TypeAlias = Mapping[str, Any]

#: The random operators that read no values, so that replacing their results hides no earlier error.
PURE_DRAWS = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}


@dataclass
class Seen:
    value: Any
    #: The step that made it, and the nodes of the file that the step stands for. Empty if unknown.
    node: str = ""
    origins: list[str] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    #: All the names that the run has for these elements.
    aliases: list[str] = field(default_factory=list)
    #: For random numbers: whether this run drew them or was given them.
    draw: Literal["own", "given"] | None = None


def watch(
    session: _core.Session,
    feeds: Feeds,
    names: Collection[str] | None = None,
    *,
    keeps_first: bool = False,
    draws: Mapping[str, Seen] | None = None,
) -> dict[str, Seen]:
    """The named values, or all, that this run stores, in that order. A loop leaves its last, or its first.

    The run goes on with the value in `draws` where one of the PURE_DRAWS makes a tensor of that name.
    """
    values: dict[str, Seen] = {}

    def visit(seen: "SeenValue", read: Callable[[], NDArray[Any]]) -> NDArray[Any] | None:
        name = seen["name"]
        if (names is not None and name not in names) or (keeps_first and name in values):
            return None
        entry = Seen(read(), seen["label"], seen["origins"], seen["input_names"], seen["aliases"])
        entry.draw = "own" if seen["is_random"] else None
        if draws and seen["op_type"] in PURE_DRAWS and seen["is_replaceable"]:
            if name in draws and draws[name].value.shape == entry.value.shape:
                values[name] = replace(entry, value=draws[name].value.astype(entry.value.dtype), draw="given")
                return cast("NDArray[Any]", values[name].value)
            if name not in draws and any(alias in draws for alias in seen["aliases"]):
                # What has been read is replaced under another name.
                return None
        values.setdefault(name, entry).value = entry.value
        return None

    for port, value in zip(session.outputs(), session.watch_values(feeds, visit), strict=True):
        if names is None or port["name"] in names:
            values.setdefault(port["name"], Seen(None)).value = value
    return values


def as_arrays(session: _core.Session, feeds: Feeds) -> dict[str, Any]:
    """With an array for each list, number or OrtValue that stands for a tensor."""
    return {**feeds, **_core.check_run(session, None, feeds, None)[0]}


def collect(
    session: _core.Session, source: Source, choices: Choices, feeds: Feeds, names: set[str] | None
) -> dict[str, Seen]:
    """The named values, or else the feeds and all that is computed, even inside fused steps."""
    values = {name: Seen(value) for name, value in as_arrays(session, feeds).items()}
    stored = watch(session, feeds, names)
    # The lowest level is slow, but it alone keeps every node, and so can tell their order.
    for level in (
        [_Level.ORT_DISABLE_ALL] if names is None else [_Level.ORT_ENABLE_BASIC, _Level.ORT_DISABLE_ALL]
    ):
        missing = None if names is None else names - values.keys() - stored.keys()
        if missing != set():
            unfused = replace(
                source, optimization=level.value, exposed=None if missing is None else list(missing)
            )
            values |= watch(unfused.load(choices, True), feeds, missing)
    for name, seen in stored.items():
        values.setdefault(name, seen).value = seen.value
    return values
