"""Samples without their labels, from the files and folders that `evaluate` and `run` read."""

import argparse
import contextlib
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

import sardonyx
from sardonyx.cli._evaluation.archive import INPUT_KEYS
from sardonyx.cli._evaluation.conversion import choose_conversion
from sardonyx.cli._evaluation.folders import ClassFolders
from sardonyx.cli._evaluation.npz_rows import list_keys, open_rows
from sardonyx.cli._shared.command import Array, CommandError, concerning
from sardonyx.cli._shared.tensor_files import read_feeds

T = TypeVar("T")

_TENSOR_SUFFIXES = (".npz", ".npy", ".pb")


def read_samples(
    path: Path, session: sardonyx.InferenceSession, most: int, options: argparse.Namespace
) -> list[dict[str, Array]]:
    """At most `most`, spread evenly over the data and in its order."""
    if not path.exists():
        raise CommandError(f"{path}: no such file or folder")
    lengths = [value.shape[0] for value in session.get_inputs() if value.shape]
    batch = lengths[0] if lengths and isinstance(lengths[0], int) else 1
    if path.is_dir():
        if runs := _find_runs(path):
            return [read_feeds(session, files) for files in _spread(runs, most)]
        return list(_read_images(path, session, batch, most, options))
    if path.suffix.lower() == ".npz":
        with concerning(path):
            return list(_read_archive(path, session, batch, most, options))
    arrays = read_feeds(session, [path])
    count = min(len(array) if array.ndim else 0 for array in arrays.values())
    return [
        {name: array[first : first + batch] for name, array in arrays.items()}
        for first in _first_rows(count, batch, most)
    ]


def _spread(items: Sequence[T], most: int) -> list[T]:
    count = min(len(items), most)
    return [items[index * len(items) // count] for index in range(count)]


def _first_rows(count: int, batch: int, most: int) -> list[int]:
    return _spread(range(0, count - batch + 1, batch), most)


def _find_runs(folder: Path) -> list[list[Path]]:
    """A run's inputs are in one tensor file, or in a folder of input_K.pb as a test's are."""
    runs = []
    for entry in sorted(folder.glob("[!.]*")):
        if entry.is_dir():
            runs.append(sorted(entry.glob("input_*.pb"), key=lambda file: (len(file.name), file.name)))
        elif entry.suffix.lower() in _TENSOR_SUFFIXES:
            runs.append([entry])
    return [files for files in runs if files]


def _read_images(
    folder: Path, session: sardonyx.InferenceSession, batch: int, most: int, options: argparse.Namespace
) -> Iterator[dict[str, Array]]:
    images = ClassFolders(folder, has_classes=False)
    names = sorted(name for part in images.parts(images.count) for name in part)
    with images.reader(session, options) as read:
        for first in _first_rows(len(names), batch, most):
            found = read(names[first : first + batch])
            for name, reason in found.unreadable.items():
                warnings.warn(f"{folder / name} is left out: {reason}", stacklevel=1)
            if found.classes:
                yield {
                    name: np.resize(array, (batch, *array.shape[1:])) for name, array in found.feeds.items()
                }


def _read_archive(
    path: Path, session: sardonyx.InferenceSession, batch: int, most: int, options: argparse.Namespace
) -> Iterator[dict[str, Array]]:
    keys = _keys_by_input(list_keys(path), [value.name for value in session.get_inputs()], options.input_key)
    with contextlib.ExitStack() as files:
        inputs = {name: files.enter_context(open_rows(path, key)) for name, key in keys.items()}
        counts = {rows.key: rows.shape[0] for rows in inputs.values()}
        if len(set(counts.values())) > 1:
            raise CommandError(f"the arrays differ in their numbers of samples: {counts}")
        conversions = {name: choose_conversion(rows, session, name, options) for name, rows in inputs.items()}
        for first in _first_rows(min(counts.values()), batch, most):
            yield {name: conversions[name](rows.read(first, batch)) for name, rows in inputs.items()}


def _keys_by_input(keys: list[str], inputs: list[str], given: str | None) -> dict[str, str]:
    """A decoder needs only some of its inputs, so it is left to the run to miss any."""
    if given:
        if given not in keys or len(inputs) != 1:
            raise CommandError(f"--input-key needs a model with one input, and one of the arrays {keys}")
        return {inputs[0]: given}
    if named := {name: name for name in inputs if name in keys}:
        return named
    if len(inputs) != 1:
        raise CommandError(f"none of the arrays {keys} is named after an input of the model")
    usual = [key for key in keys if len(keys) == 1 or key.lower() in (*INPUT_KEYS, "x_train", "train_images")]
    if not usual:
        raise CommandError(f"choose one of the arrays {keys} with --input-key")
    return {inputs[0]: usual[0]}
