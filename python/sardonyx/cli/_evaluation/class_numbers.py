"""Which of a model's class numbers each class of the data stands for."""

import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path

from sardonyx.cli._shared.command import CommandError, concerning
from sardonyx.cli._shared.label_text import Labels
from sardonyx.cli._shared.labels import fit_labels, names_for

_NAMES_OF_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation"}


@dataclass
class LabelFile:
    path: Path
    labels: Labels
    #: False for a config.json that only lay beside the model.
    was_asked_for: bool


@dataclass
class Numbering:
    rule: str
    #: For each name of the data.
    numbers: list[int]
    #: How many classes the rule takes the model to have, counted from 0. None if it makes no guess.
    classes: int | None = None
    #: Another numbering that the names allow, and what to call it.
    rival: tuple[str, list[int]] | None = None
    doubts: list[str] = field(default_factory=list)


def are_numbers(names: list[str]) -> bool:
    return all(re.fullmatch(r"\s*-?[0-9]+\s*", name) for name in names)


def number_classes(names: list[str], file: LabelFile | None, classes: int | None) -> Numbering:
    """A model without scores has unknown `classes`."""
    if not file:
        return _by_numbers(names, classes) if are_numbers(names) else _by_sorting(names, classes)
    labels = names_for(file.labels, classes)
    if set(map(simplify, names)) <= set(map(simplify, file.labels.whole_lines)):
        labels = file.labels.whole_lines
    matches = match_names(names, labels)
    with concerning(file.path):
        if all(matches) or (not are_numbers(names) and (file.was_asked_for or any(matches))):
            return _by_labels(names, labels, matches, classes)
        if are_numbers(names):
            return _by_numbers_beside_labels(names, file, matches, classes)
    numbering = _by_sorting(names, classes)
    # These are what transformers writes when it has been given no names.
    if not all(re.fullmatch(r"LABEL_\d+", label) for label in labels):
        numbering.doubts.append(
            f"{file.path} is not used, since none of the data's classes ({_listed(names)}) is among its "
            f"labels ({_listed(labels)}). The classes are taken in sorted order"
        )
    return numbering


def _by_labels(
    names: list[str], labels: list[str], matches: list[list[int]], classes: int | None
) -> Numbering:
    shift = _shift(labels, classes)
    for name, found in zip(names, matches, strict=True):
        if len(found) != 1:
            shown = _listed([labels[index] for index in found] or labels)
            raise CommandError(f"the class '{name}' matches {len(found) or 'none'} of the labels ({shown})")
    return Numbering("labels", [found[0] + shift for found in matches], classes or len(labels))


def _by_numbers(names: list[str], classes: int | None) -> Numbering:
    numbers = [int(name) for name in names]
    if classes == 1001:
        shifted = [number + 1 for number in numbers]
        if sorted(numbers) == list(range(1000)):
            return Numbering("numbers", shifted)
        return Numbering("numbers", numbers, rival=("one higher, after a background class", shifted))
    return Numbering("numbers", numbers, rival=("sorted as text, as torchvision sorts them", _places(names)))


def _by_numbers_beside_labels(
    names: list[str], file: LabelFile, matches: list[list[int]], classes: int | None
) -> Numbering:
    """For numbers that are not all labels."""
    numbering, count = _by_numbers(names, classes), len(file.labels.names)
    missing = next(name for name, found in zip(names, matches, strict=True) if not found)
    is_contradicted = any(
        found and number not in found for number, found in zip(numbering.numbers, matches, strict=True)
    )
    if is_contradicted and file.was_asked_for:
        raise CommandError(f"the class '{missing}' matches none of the labels, though other classes do")
    if file.labels.first_number == 1 and classes in (count, None) and 0 not in numbering.numbers:
        if count not in numbering.numbers:
            raise CommandError(
                "it counts from 1 and the model from 0, and the data could do either: number it from 0"
            )
        return Numbering("labels", [number - 1 for number in numbering.numbers], count)
    if is_contradicted or file.was_asked_for:
        numbering.doubts.append(
            f"{file.path} is not used, since the class '{missing}' is not among its labels. The data's "
            "classes are taken as the model's class numbers"
        )
    return numbering


def _by_sorting(names: list[str], classes: int | None) -> Numbering:
    if len(names) > 1 and set(map(simplify, names)) <= _NAMES_OF_SPLITS:
        raise CommandError(f"the data holds sets ({_listed(names)}) rather than classes, so name one of them")
    try:
        shift = _shift(names, classes)
    except CommandError:
        raise CommandError(
            f"the data has {len(names)} classes ({_listed(names)}) and the model has {classes}, so their "
            "order does not tell which is which: list the model's classes with --labels"
        ) from None
    # macOS may store an accent apart from its letter, which moves the name.
    composed = [unicodedata.normalize("NFC", name) for name in names]
    rival = "sorted with their accents apart" if composed != names else "sorted without regard to case"
    others = _places(names if composed != names else [name.casefold() for name in names])
    numbers = [place + shift for place in _places(composed)]
    return Numbering(
        "sorted names", numbers, classes or len(names), (rival, [place + shift for place in others])
    )


def _places(names: list[str]) -> list[int]:
    """Where each comes when they are sorted."""
    places = {name: place for place, name in enumerate(sorted(names))}
    return [places[name] for name in names]


def _listed(names: list[str]) -> str:
    return ", ".join(names[:5]) + (", ..." if len(names) > 5 else "")


def _shift(labels: list[str], classes: int | None) -> int:
    """How far a background class moves the others."""
    return len(fit_labels(labels, classes)) - len(labels)


def match_names(names: list[str], labels: list[str]) -> list[list[int]]:
    """For each name the labels that equal it, or else those that have it as their WordNet id or a synonym."""
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    for index, label in enumerate(labels):
        exact.setdefault(unicodedata.normalize("NFC", label), []).append(index)
        for synonym in set(map(simplify, [label, *re.split(r"[,;\t]|(?<=^n\d{8})\s", label)])):
            loose.setdefault(synonym, []).append(index)
    return [exact.get(unicodedata.normalize("NFC", name)) or loose.get(simplify(name), []) for name in names]


def simplify(name: str) -> str:
    """Without what differs between two ways of typing a name."""
    name = unicodedata.normalize("NFKC", name).replace("\u2019", "'")
    name = "".join(char for char in name if unicodedata.category(char) != "Cf").strip()
    if number := re.fullmatch(r"(-?[0-9]{1,18})(\.0+)?", name):
        return str(int(number[1]))
    return " ".join(re.sub(r"_|(?<=\w)-(?=\w)", " ", name).casefold().split())
