"""Counting a model's right answers."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from sardonyx.cli._evaluation.class_numbers import (
    LabelFile,
    are_numbers,
    match_names,
    number_classes,
    simplify,
)
from sardonyx.cli._shared.command import Array, CommandError, concerning
from sardonyx.cli._shared.labels import fit_labels, names_for
from sardonyx.cli._shared.scores import Answers, Label, best_classes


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
    # The rest is evidence that the classes have been paired wrongly.
    pairing_doubts: list[str] = field(default_factory=list)
    rival: str = ""
    rival_top1: int = 0
    truths: set[Label] = field(default_factory=set)
    answers: set[Label] = field(default_factory=set)
    #: Whether the model has classes of its own, and does not list them.
    hides_classes: bool = False

    def add(self, other: "Tally") -> None:
        self.samples += other.samples
        self.top1 += other.top1
        self.top5 = None if self.top5 is None or other.top5 is None else self.top5 + other.top5
        self.not_finite += other.not_finite
        self.model_seconds += other.model_seconds
        self.batch_size = self.batch_size or other.batch_size
        self.classes_from = self.classes_from or other.classes_from
        self.unreadable |= other.unreadable
        self.pairing_doubts = self.pairing_doubts or other.pairing_doubts
        self.rival = self.rival or other.rival
        self.rival_top1 += other.rival_top1
        self.truths |= other.truths
        self.answers |= other.answers
        self.hides_classes |= other.hides_classes

    def doubts(self) -> list[str]:
        """Why the accuracy of a whole pass may not be what it seems."""
        doubts = list(self.pairing_doubts)
        if self.not_finite:
            doubts.append(f"the scores of {self.not_finite} samples are not finite, and count as wrong")
        if self.rival_top1 > max(self.top1, self.samples / 2):
            doubts.append(
                f"top-1 would be {self.rival_top1 / self.samples:.2%} with the classes {self.rival}. If that "
                "is the model's order, list it with --labels"
            )
        strangers, missed = self.answers - self.truths, self.truths - self.answers
        if len(self.answers) == 1 < len(self.truths):
            doubts.append(
                f"it answers {min(self.answers)!r} for every sample: check the output and the preprocessing"
            )
        elif self.hides_classes and strangers and missed:
            doubts.append(
                f"it answers {min(strangers)!r}, which the data lacks, and never {min(missed)!r}: check that "
                "the two call their classes the same"
            )
        return doubts


class Marker:
    """Needs an example of the answers, since a model need not state its classes or even their number."""

    def __init__(self, names: list[str], label_file: LabelFile | None, example: Answers) -> None:
        width = None if example.scores is None else example.scores.shape[1]
        own = example.columns or example.labels
        self._doubts: list[str] = []
        self._rival_name = ""
        self._rival: dict[str, int] = {}
        self._class_count: int | None = None
        self._expected: dict[str, Label]
        if own and isinstance(own[0], str):
            self._pair_with_strings(names, label_file, own[0], width)
            self._spell_as(example.columns or [])
        else:
            self._pair_with_numbers(names, label_file, example, width)

        self._columns = _composed(example.columns or list(range(width or 0)))
        if example.columns or not example.labels:
            known = set(self._columns)
            for name, label in self._expected.items():
                if label not in known:
                    raise CommandError(
                        f"the data has the class '{name}', and the model's {width} classes go from "
                        f"{self._columns[0]!r} to {self._columns[-1]!r}"
                    )
        elif len(expected := set(self._expected.values())) == width:
            # As scikit-learn orders them. `mark` checks this guess against the model's labels.
            self._columns = sorted(expected)
        self._positions = {label: index for index, label in enumerate(self._columns)}

    def _pair_with_strings(
        self, names: list[str], file: LabelFile | None, answer: str, width: int | None
    ) -> None:
        self._rule, self._expected = "model", {name: name for name in names}
        if are_numbers(names) and not are_numbers([answer]):
            if not (file and file.was_asked_for):
                raise CommandError(
                    f"the data's classes are numbers, and the model's are names like '{answer}': list those "
                    "in the order of the numbers with --labels"
                )
            with concerning(file.path):
                labels = dict(
                    enumerate(fit_labels(names_for(file.labels, width), width), file.labels.first_number)
                )
                if missing := [name for name in names if int(name) not in labels]:
                    raise CommandError(f"class {missing[0]} has no label")
            self._rule, self._expected = "labels", {name: labels[int(name)] for name in names}
        elif file and file.was_asked_for:
            self._doubts.append(f"{file.path} is not used, since the model names its classes itself")

    def _spell_as(self, columns: list[Label]) -> None:
        """Only where all the model's classes are known can "Cat" be told to mean its "cat"."""
        labels = list(map(str, self._expected.values()))
        matches = match_names(labels, list(map(str, columns)))
        spelt = [
            columns[found[0]] if len(found) == 1 else label
            for label, found in zip(labels, matches, strict=True)
        ]
        self._expected = dict(zip(self._expected, _composed(spelt), strict=True))

    def _pair_with_numbers(
        self, names: list[str], file: LabelFile | None, example: Answers, width: int | None
    ) -> None:
        if file and are_numbers(names) and not _answers_with_positions(example, file):
            if file.was_asked_for:
                self._doubts.append(f"{file.path} is not used, since the model numbers its classes itself")
            file = None
        numbering = number_classes(names, file, width)
        self._rule, self._class_count = numbering.rule, numbering.classes
        self._expected = dict(zip(names, numbering.numbers, strict=True))
        self._doubts += numbering.doubts
        if numbering.rival:
            self._rival_name, numbers = numbering.rival
            self._rival = dict(zip(names, numbers, strict=True))

    def mark(self, answers: Answers, classes: list[str]) -> Tally:
        """Ignores the answers beyond `classes`, which are those to padding."""
        count = len(classes)
        truths = [self._expected[name] for name in classes]
        tally = Tally(count, top5=None, classes_from=self._rule, pairing_doubts=self._doubts)
        scores = answers.ranked_scores if answers.ranking else answers.scores
        finite = np.ones(count, bool) if scores is None else np.isfinite(scores[:count].max(axis=1))
        firsts = _composed((answers.labels or [])[:count])
        best = [_composed(row[:5]) for row in (answers.ranking or [])[:count]]
        if answers.scores is not None:
            scores = answers.scores[:count]
            best = [[self._columns[index] for index in row] for row in best_classes(scores, 5).tolist()]
            firsts = firsts or [row[0] for row in best]
            if not (answers.columns or self._score_highest(firsts, scores, finite)):
                best = []
        self._check_range(firsts)
        if best and len(best[0]) == 5:
            tally.top5 = int(finite[[truth in row for truth, row in zip(truths, best, strict=True)]].sum())
        tally.top1 = int(finite[[truth == first for truth, first in zip(truths, firsts, strict=True)]].sum())
        tally.not_finite = count - int(finite.sum())
        tally.rival = self._rival_name
        tally.rival_top1 = sum(
            self._rival.get(name) == first for name, first in zip(classes, firsts, strict=True)
        )
        tally.truths, tally.answers = set(truths), set(firsts)
        tally.hides_classes = bool(answers.labels and not answers.columns)
        return tally

    def _check_range(self, labels: list[Label]) -> None:
        """A model without scores shows only in its answers that it has other classes than were supposed."""
        for label in labels:
            if self._class_count and label not in range(self._class_count):
                raise CommandError(
                    f"the model answers {label}, and the {self._rule} go from 0 to {self._class_count - 1}: "
                    "list all its classes with --labels, or name the data's classes by its numbers"
                )

    def _score_highest(self, labels: list[Label], scores: Array, finite: Array) -> bool:
        return all(
            label in self._positions and row[self._positions[label]] == row.max()
            for label, row, is_finite in zip(labels, scores, finite, strict=True)
            if is_finite
        )


def _composed(labels: Iterable[Label]) -> list[Label]:
    return [unicodedata.normalize("NFC", label) if isinstance(label, str) else label for label in labels]


def _answers_with_positions(example: Answers, file: LabelFile) -> bool:
    """A model's own numbers need not count from zero, and then a list of labels cannot renumber them."""
    if example.columns:
        return example.columns == list(range(len(example.columns)))
    if not example.labels or example.ranking:
        return True
    if example.scores is not None:
        return bool(example.scores.argmax(axis=1).tolist() == example.labels)
    # scikit-learn would have its numbers in rising order, and never answer with one that is not listed.
    listed = [simplify(name) for name in file.labels.names]
    if not are_numbers(listed):
        return False
    numbers = list(map(int, listed))
    return numbers != sorted(numbers) or not set(example.labels) <= set(numbers)
