"""Counting a model's right answers."""

from dataclasses import dataclass, field

import numpy as np

from sardonyx.cli._command import Array, CommandError
from sardonyx.cli._evaluation.class_numbers import LabelFile, are_numbers, number_classes
from sardonyx.cli._scores import Answers, Label, best_classes


@dataclass
class Tally:
    samples: int = 0
    top1: int = 0
    #: None once it is known that the model cannot name its five best classes.
    top5: int | None = 0
    not_finite: int = 0
    model_seconds: float = 0
    batch_size: int = 0
    classes_from: str = ""
    unreadable: dict[str, str] = field(default_factory=dict)

    def add(self, other: "Tally") -> None:
        self.samples += other.samples
        self.top1 += other.top1
        self.top5 = None if self.top5 is None or other.top5 is None else self.top5 + other.top5
        self.not_finite += other.not_finite
        self.model_seconds += other.model_seconds
        self.batch_size = self.batch_size or other.batch_size
        self.classes_from = self.classes_from or other.classes_from
        self.unreadable |= other.unreadable


class Marker:
    """Needs an example of the answers, since a model need not state its classes or even their number."""

    def __init__(self, names: list[str], label_file: LabelFile | None, example: Answers) -> None:
        width = None if example.scores is None else example.scores.shape[1]
        own = example.columns or example.labels
        expected: list[Label]
        if own and isinstance(own[0], str):
            if are_numbers(names) and not are_numbers([own[0]]):
                raise CommandError(
                    f"the data's classes are numbers, and the model's are names like '{own[0]}'"
                )
            self._rule, expected = "model", list(names)
        else:
            # A model's own labels need not count from zero, so a file of positions cannot renumber them.
            file = None if own and are_numbers(names) else label_file
            self._rule, numbers = number_classes(names, file, width)
            expected = list(numbers)
        self._expected = dict(zip(names, expected, strict=True))

        self._columns: list[Label] = example.columns or list(range(width or 0))
        if example.columns or not example.labels:
            known = set(self._columns)
            for name, label in self._expected.items():
                if label not in known:
                    raise CommandError(
                        f"the data has the class '{name}', and the model's {width} classes go from "
                        f"{self._columns[0]!r} to {self._columns[-1]!r}"
                    )
        elif len(set(expected)) == width:
            # As scikit-learn orders them. `mark` checks this guess against the model's labels.
            self._columns = sorted(set(expected))
        self._positions = {label: index for index, label in enumerate(self._columns)}

    def mark(self, answers: Answers, classes: list[str]) -> Tally:
        """Ignores the answers beyond `classes`, which are those to padding."""
        count = len(classes)
        truths = [self._expected[name] for name in classes]
        tally = Tally(count, top5=None, classes_from=self._rule)
        finite = np.ones(count, bool)
        firsts = (answers.labels or [])[:count]
        if answers.scores is not None:
            scores = answers.scores[:count]
            finite = np.isfinite(scores.max(axis=1))
            best = [[self._columns[index] for index in row] for row in best_classes(scores, 5).tolist()]
            firsts = firsts or [row[0] for row in best]
            are_columns_known = answers.columns or self._score_highest(firsts, scores, finite)
            if len(self._columns) >= 5 and are_columns_known:
                tally.top5 = int(
                    finite[[truth in row for truth, row in zip(truths, best, strict=True)]].sum()
                )
        tally.top1 = int(finite[[truth == first for truth, first in zip(truths, firsts, strict=True)]].sum())
        tally.not_finite = count - int(finite.sum())
        return tally

    def _score_highest(self, labels: list[Label], scores: Array, finite: Array) -> bool:
        return all(
            label in self._positions and row[self._positions[label]] == row.max()
            for label, row, is_finite in zip(labels, scores, finite, strict=True)
            if is_finite
        )
