"""The names of a classifier's classes."""

import argparse
import ast
import contextlib
import json
import re
import warnings
from pathlib import Path
from typing import Any

from sardonyx.cli._shared.command import CommandError, concerning
from sardonyx.cli._shared.label_text import Labels, in_number_order, labels_from_text
from sardonyx.cli._shared.sources import fetch

_BACKGROUND_NAMES = ("background", "dummy")
#: Those of transformers and of timm.
_CONFIG_KEYS = ("id2label", "label2id", "label_names")
_OTHER_KEYS = ("labels", "classes", "class_names", "names")


def add_labels_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--labels",
        metavar="FILE",
        help="a JSON list, a config.json, or a text or CSV file (default: the model's config.json)",
    )


def find_labels(model: Path, arguments: argparse.Namespace) -> Path | None:
    if arguments.labels == "":
        raise CommandError("--labels is empty, and should name a file")
    return fetch(arguments.labels) if arguments.labels else find_config(model)


def read_labels(path: Path, with_ids: bool = False) -> Labels:
    """`with_ids` puts the id of an [id, name] pair before the name, as ImageNet's text files have it."""
    with concerning(path):
        try:
            if path.suffix.lower() == ".json":
                return _from_structure(json.loads(path.read_bytes()), with_ids)
            text = path.read_text(encoding="utf-8-sig")
        except json.JSONDecodeError as error:
            raise CommandError(f"not valid JSON: {error}") from error
        except UnicodeDecodeError as error:
            raise CommandError(f"byte {error.start} is not UTF-8, so save the file as UTF-8") from error
        if "\0" in text:
            raise CommandError("it holds null bytes, as UTF-16 does, so save the file as UTF-8")
        structure = _literal(text)
        return labels_from_text(text) if structure is None else _from_structure(structure, with_ids)


def find_config(model: Path) -> Path | None:
    """The config.json with labels beside a model, or above its onnx folder, as on Hugging Face."""
    folder = model.parent if model.parent.name else model.absolute().parent
    folders = [model.parent, folder.parent] if folder.name == "onnx" else [model.parent]
    configs = (folder / "config.json" for folder in folders)
    return next((config for config in configs if config.is_file() and _may_have_labels(config)), None)


def _may_have_labels(config: Path) -> bool:
    content = config.read_bytes()
    try:
        settings = json.loads(content)
    except ValueError as error:
        if any(key.encode() in content.replace(b"\0", b"") for key in _CONFIG_KEYS):
            # Reading it will fail, and say why.
            return True
        warnings.warn(f"{config} is not used, since it is not valid JSON: {error}", stacklevel=1)
        return False
    return isinstance(settings, dict) and any(settings.get(key) for key in _CONFIG_KEYS)


def names_for(labels: Labels, classes: int | None) -> list[str]:
    """The names without a heading. `classes` is None for a model that does not give a score for each."""
    return labels.names[1:] if labels.may_have_heading and len(labels.names) != classes else labels.names


def fit_labels(labels: list[str], classes: int | None) -> list[str]:
    """TensorFlow's ImageNet models and label files put a background class before the usual 1000."""
    if classes is None or len(labels) == classes:
        return labels
    if (len(labels), classes) == (1000, 1001):
        return ["background", *labels]
    if len(labels) == classes + 1 and any(name in labels[0].lower() for name in _BACKGROUND_NAMES):
        return labels[1:]
    raise CommandError(f"there are {len(labels)} labels, and the model has {classes} classes")


def _literal(text: str) -> object:
    """A list or a mapping as JSON or Python writes it, or None for other text."""
    if match := re.fullmatch(r"(?:\w+\s*=\s*)?([\[{].*[\]}])", text.strip(), re.DOTALL):
        for parse in (json.loads, ast.literal_eval):
            with contextlib.suppress(ValueError, SyntaxError):
                return parse(match[1])
        if match[1].startswith("{"):
            raise CommandError("it is in braces, but is neither valid JSON nor a valid dict of Python")
    return None


def _from_structure(content: Any, with_ids: bool, is_id2label: bool = False) -> Labels:
    if isinstance(content, dict):
        for key in (*_CONFIG_KEYS, *_OTHER_KEYS):
            if content.get(key) and isinstance(content[key], list | dict):
                if key == "label2id" and isinstance(content[key], dict):
                    return _from_numbers_by_name(content[key])
                return _from_structure(content[key], with_ids, is_id2label=key == "id2label")
    if isinstance(content, list):
        if content and all(map(_is_numbered_pair, content)):
            return in_number_order([(int(number), name) for number, name in content], may_start_at_one=True)
        return Labels([_label(index, entry, with_ids) for index, entry in enumerate(content)])
    if isinstance(content, dict) and content:
        others = [key for key in content if not str(key).isdecimal()]
        if not others:
            if not is_id2label:
                _refuse_two_readings(content)
            return _from_names_by_number(content, with_ids)
        if all(isinstance(value, int) for value in content.values()):
            return _from_numbers_by_name(content)
        if len(others) < len(content):
            raise CommandError(f"the key '{others[0]}' is not a class number")
    raise CommandError('expected a list of labels, an object from class numbers to labels, or "id2label"')


def _refuse_two_readings(content: dict[Any, Any]) -> None:
    """torchvision's class_to_idx of numbered folders maps names to classes, and looks like the reverse."""
    pairs = {(str(key), str(value)) for key, value in content.items()}
    are_classes = {value for _, value in pairs} == set(map(str, range(len(content))))
    are_numbers = all(isinstance(value, int) for value in content.values())
    if are_numbers and are_classes and pairs != {(value, key) for key, value in pairs}:
        raise CommandError(
            "its keys and its values could both be the class numbers, so put it under "
            '"label2id" if the keys are names, as in class_to_idx, or else under "id2label"'
        )


def _is_numbered_pair(entry: object) -> bool:
    match entry:
        case [number, str()]:
            # A WordNet id has eight digits, and may lack its letter.
            return bool(re.fullmatch(r"\d{1,7}", str(number)))
    return False


def _from_names_by_number(content: dict[Any, Any], with_ids: bool) -> Labels:
    return in_number_order([(int(key), _label(key, entry, with_ids)) for key, entry in content.items()])


def _from_numbers_by_name(content: dict[Any, Any]) -> Labels:
    for name, number in content.items():
        if not str(number).isdecimal():
            raise CommandError(f"the label '{name}' has {number!r}, which is not a class number")
    return in_number_order([(int(number), str(name)) for name, number in content.items()])


def _label(number: object, entry: object, with_id: bool) -> str:
    match entry:
        # Keras pairs each name with its WordNet id.
        case [str(identifier), str(name)] if with_id:
            return f"{identifier} {name}"
        case str(name) | [str(), str(name)]:
            return name
        case int():
            return str(entry)
    shown = json.dumps(entry, default=repr)[:80]
    raise CommandError(f"the label of class {number} is {shown}, and should be a string")
