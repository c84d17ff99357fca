"""The names of a classifier's classes."""

import argparse
import json
from pathlib import Path

from sardonyx.cli._command import CommandError, concerning
from sardonyx.cli._sources import fetch

_BACKGROUND_NAMES = ("background", "dummy")


def add_labels_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--labels",
        metavar="FILE",
        help="a JSON list, a config.json or a text file (default: the model's config.json)",
    )


def find_labels(model: Path, arguments: argparse.Namespace) -> Path | None:
    return fetch(arguments.labels) if arguments.labels else find_config(model)


def read_labels(path: Path, with_ids: bool = False) -> list[str]:
    """`with_ids` puts the id of an [id, name] pair before the name, as ImageNet's text files have it."""
    with concerning(path):
        try:
            if path.suffix.lower() == ".json":
                return _from_json(json.loads(path.read_bytes()), with_ids)
            text = path.read_text(encoding="utf-8-sig")
        except json.JSONDecodeError as error:
            raise CommandError(f"not valid JSON: {error}") from error
        except UnicodeDecodeError as error:
            raise CommandError(f"byte {error.start} is not UTF-8, so save the file as UTF-8") from error
        return [line.strip() for line in text.split("\n") if line.strip()]


def find_config(model: Path) -> Path | None:
    """The config.json with labels beside a model, or above its onnx folder, as on Hugging Face."""
    folders = [model.parent, model.parent.parent] if model.parent.name == "onnx" else [model.parent]
    for config in (folder / "config.json" for folder in folders):
        if config.is_file() and b'"id2label"' in config.read_bytes():
            return config
    return None


def fit_labels(labels: list[str], classes: int) -> list[str]:
    """TensorFlow's ImageNet models and label files put a background class before the usual 1000."""
    if len(labels) == classes:
        return labels
    if (len(labels), classes) == (1000, 1001):
        return ["background", *labels]
    if len(labels) == classes + 1 and any(name in labels[0].lower() for name in _BACKGROUND_NAMES):
        return labels[1:]
    raise CommandError(f"there are {len(labels)} labels, and the model has {classes} classes")


def _from_json(content: object, with_ids: bool) -> list[str]:
    if isinstance(content, dict):
        content = content.get("id2label", content)
    if isinstance(content, dict) and any(key.isdecimal() for key in content):
        if others := [key for key in content if not key.isdecimal()]:
            raise CommandError(f"the key '{others[0]}' is not a class number")
        missing = [index for index in range(len(content)) if str(index) not in content]
        if missing:
            raise CommandError(f"class {missing[0]} has no label")
        content = [content[str(index)] for index in range(len(content))]
    if not isinstance(content, list):
        raise CommandError('expected a list of labels, an object from class numbers to labels, or "id2label"')
    return [_label(index, entry, with_ids) for index, entry in enumerate(content)]


def _label(index: int, entry: object, with_id: bool) -> str:
    match entry:
        # Keras pairs each name with its WordNet id.
        case [str(identifier), str(name)] if with_id:
            return f"{identifier} {name}"
        case str(name) | [str(), str(name)]:
            return name
        case int():
            return str(entry)
    raise CommandError(f"the label of class {index} is {json.dumps(entry)[:80]}, and should be a string")
