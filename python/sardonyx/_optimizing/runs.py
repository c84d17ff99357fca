"""Running a model as it is written, for a comparison."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sardonyx import _progress
from sardonyx._session.options import GraphOptimizationLevel, SessionOptions
from sardonyx._session.session import InferenceSession
from sardonyx._tooling import internals

if TYPE_CHECKING:
    from sardonyx._core import SeenValue

Feeds: TypeAlias = Mapping[str, Any]
Reader: TypeAlias = Callable[[], NDArray[Any]]
#: Sees a value, and may give the one to go on with.
Visitor: TypeAlias = Callable[["SeenValue", Reader], NDArray[Any] | None]

#: These read no values, so giving both models the same numbers hides no difference.
NOISE_OPERATORS = frozenset({"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"})

# Elements, in one value and in all: a second or two of work.
_LARGEST_VALUE = 1 << 23
_MOST_ELEMENTS = 1 << 30


class TooMuchWork(Exception):
    pass


def work_limiter() -> Visitor:
    """Ends a run that grows large. Made-up values can ask a model for minutes of speech."""
    total = 0

    def visit(seen: "SeenValue", _: Reader) -> None:
        nonlocal total
        # What reads no other value is a weight, which is as large for any inputs.
        size = seen["size"] if seen["input_names"] else 0
        total += size
        if size > _LARGEST_VALUE or total > _MOST_ELEMENTS:
            raise TooMuchWork

    return visit


@dataclass
class Sample:
    feeds: Feeds
    outputs: list[Any] = field(default_factory=list)
    #: The random tensors of the first run, in order. None if the model draws none.
    noise: list[NDArray[Any]] | None = None


class Runner:
    """The runtime shares rules with the optimizer, and would make the same mistake on both sides. So no
    rule is applied here, though each node has its tuned kernel."""

    def __init__(
        self, path: str, initializers: Mapping[str, ArrayLike], input_names: list[str] | None
    ) -> None:
        """`input_names` are those of the original model, if this is another."""
        options = SessionOptions(graph_optimization_level=GraphOptimizationLevel.ORT_DISABLE_ALL)
        for name, value in initializers.items():
            options.add_initializer(name, value)
        with warnings.catch_warnings(), _progress.stage("Loading"):
            warnings.simplefilter("ignore")
            self.session = InferenceSession(path, options, [("CPUExecutionProvider", {"tune_each_node": 1})])
        self._input_names = input_names

    def run(self, sample: Sample, visitor: Visitor | None = None) -> list[Any]:
        feeds, noise = self._adapted(sample.feeds), sample.noise
        if visitor is None and noise is None:
            return self.session.run(None, feeds)
        draw_count = 0

        def visit(seen: "SeenValue", read: Reader) -> NDArray[Any] | None:
            nonlocal draw_count
            if noise is None or seen["op_type"] not in NOISE_OPERATORS or not seen["is_replaceable"]:
                return visitor(seen, read) if visitor else None
            if draw_count == len(noise):
                noise.append(read())
            draw_count += 1
            return noise[draw_count - 1]

        return internals.native(self.session).watch_values(feeds, visit)

    def _adapted(self, feeds: Feeds) -> Feeds:
        """Some passes rename the inputs or narrow their types."""
        if self._input_names is None:
            return feeds
        ports = dict(zip(self._input_names, internals.input_ports(self.session), strict=True))
        adapted = {name: value for name, value in feeds.items() if name not in ports}
        for name, port in ports.items():
            value = feeds[name]
            adapted[port["name"]] = np.asarray(value, np.int32) if port["dtype"] == "int32" else value
        return adapted
