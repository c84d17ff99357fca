"""Which of a model's class numbers each class of the data stands for."""

import re
from dataclasses import dataclass
from pathlib import Path

from sardonyx.cli._command import CommandError, concerning
from sardonyx.cli._labels import fit_labels


@dataclass
class LabelFile:
    path: Path
    labels: list[str]
    #: False for a config.json that only lay beside the model.
    was_asked_for: bool


def are_numbers(names: list[str]) -> bool:
    return all(re.fullmatch(r"-?[0-9]+", name) for name in names)


def number_classes(names: list[str], file: LabelFile | None, classes: int | None) -> tuple[str, list[int]]:
    """The rule that applies, and a number for each name. A model without scores has unknown `classes`."""
    if file:
        matches = _match(names, file.labels)
        is_meant = file.was_asked_for or any(matches)
        if set(names) <= set(file.labels) or (is_meant and not are_numbers(names)):
            with concerning(file.path):
                shift = _shift(file.labels, classes)
                for name, found in zip(names, matches, strict=True):
                    if len(found) != 1:
                        raise CommandError(f"the class '{name}' matches {len(found) or 'none'} of the labels")
            return "labels", [found[0] + shift for found in matches]
    if are_numbers(names):
        numbers = [int(name) for name in names]
        lacks_background = classes == 1001 and sorted(numbers) == list(range(1000))
        return "numbers", [number + lacks_background for number in numbers]
    try:
        shift = _shift(names, classes)
    except CommandError:
        listed = ", ".join(names[:5]) + (", ..." if len(names) > 5 else "")
        raise CommandError(
            f"the data has {len(names)} classes ({listed}) and the model has {classes}, so their order "
            "does not tell which is which: list the model's classes with --labels"
        ) from None
    return "sorted names", [index + shift for index in range(len(names))]


def _shift(labels: list[str], classes: int | None) -> int:
    """How far a background class moves the others."""
    return len(fit_labels(labels, classes)) - len(labels) if classes else 0


def _match(names: list[str], labels: list[str]) -> list[list[int]]:
    """For each name the labels that equal it, or else those that have it as their WordNet id or a synonym."""
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    for index, label in enumerate(labels):
        exact.setdefault(label, []).append(index)
        for synonym in set(map(_simplify, [label, *re.split(r",|(?<=^n\d{8}) ", label)])):
            loose.setdefault(synonym, []).append(index)
    return [exact.get(name) or loose.get(_simplify(name), []) for name in names]


def _simplify(name: str) -> str:
    return name.replace("_", " ").strip().casefold()
