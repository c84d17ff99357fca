"""What long work says about itself. Only the command line shows it, from a thread of its own."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(eq=False)
class Stage:
    """A part of the work. Calling it counts some of its `total` items as done."""

    title: str
    total: int | None = None
    done: int = 0

    def __call__(self, count: int = 1) -> None:
        self.done += count


_under_way: list[Stage] = []


@contextlib.contextmanager
def stage(title: str, total: int | None = None) -> Iterator[Stage]:
    """Used as `with stage("Comparing", total=n) as advance`, with `advance()` for each item. Stages nest."""
    started = Stage(title, total)
    _under_way.append(started)
    try:
        yield started
    finally:
        _under_way.remove(started)


def under_way() -> list[Stage]:
    """The outermost comes first."""
    return list(_under_way)
