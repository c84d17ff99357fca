"""What the two kinds of labelled data have in common."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

import sardonyx
from sardonyx.cli._shared.command import Array

#: Says which samples to read, without holding them: names of files, or numbers of rows.
Part = Sequence[Any]


@dataclass
class Batch:
    feeds: dict[str, Array]
    #: The name of each sample's true class.
    classes: list[str]
    #: The reason for each file that was left out.
    unreadable: dict[str, str] = field(default_factory=dict)


Reader = Callable[[Part], Batch]


class Dataset(Protocol):
    """It holds no samples and no open files, so it can be sent to another machine."""

    count: int
    #: Sorted.
    class_names: list[str]

    def parts(self, size: int) -> Iterator[Part]: ...

    def reader(
        self, session: sardonyx.InferenceSession, options: argparse.Namespace
    ) -> AbstractContextManager[Reader]:
        """Reads parts in the form that this model takes."""
