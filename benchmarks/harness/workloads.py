"""Ways of calling a model. Work comes in numbered passes, and every engine gets the same ones."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .engines import Feeds, Run


@dataclass
class Repeat:
    """The same inputs on every call."""

    feeds: Feeds
    calls: int = 1

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: array.shape for name, array in self.feeds.items()}

    def run_pass(self, run: Run, _number: int) -> Sequence[np.ndarray]:
        feeds = self.feeds
        for _ in range(self.calls):
            outputs = run(feeds)
        return outputs


@dataclass
class NewLengths:
    """Lengths from 8 to 263. None comes back within 256 calls, and every pass has the same total."""

    feeds: Feeds
    shapes = None
    calls = 8
    shortest = 8
    period = 32
    longest = shortest + calls * period - 1

    def run_pass(self, run: Run, number: int) -> Sequence[np.ndarray]:
        offsets = [number % self.period, -(number + 1) % self.period]
        outputs = []
        for call in range(self.calls):
            length = self.shortest + call * self.period + offsets[call % 2]
            outputs += run({name: array[:, :length].copy() for name, array in self.feeds.items()})
        return outputs


@dataclass
class Decode:
    """One token a call, each with the cache from the call before, which grows from 16 to 144 tokens.

    The tokens are fixed in advance, so that a near tie cannot send two engines different ways.
    """

    feeds: Feeds
    shapes = None
    calls = 16
    period = 8
    longest = calls * (period + 1)

    def run_pass(self, run: Run, number: int) -> Sequence[np.ndarray]:
        start = self.calls * (1 + number % self.period)
        names = [name for name in self.feeds if name.startswith("past")]
        cache = [self.feeds[name][:, :, :start].copy() for name in names]
        for position in range(start, start + self.calls):
            step = {
                "input_ids": self.feeds["input_ids"][:, position : position + 1],
                "attention_mask": np.ones((1, position + 1), np.int64),
                "position_ids": np.array([[position]], np.int64),
            }
            step = {name: array for name, array in step.items() if name in self.feeds}
            logits, *cache = run(step | dict(zip(names, cache, strict=True)))
        return [logits, *cache]


Workload = Repeat | NewLengths | Decode
