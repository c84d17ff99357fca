"""Labelled data as the arrays of an .npz file."""

import argparse
import contextlib
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import sardonyx
from sardonyx.cli._evaluation.conversion import choose_conversion
from sardonyx.cli._evaluation.dataset import Batch, Part, Reader
from sardonyx.cli._evaluation.npz_rows import Rows, list_keys, open_rows
from sardonyx.cli._shared.command import Array, CommandError, concerning
from sardonyx.cli._shared.display import shape_text

# A test set comes first, since Keras and MedMNIST keep the training set in the same file.
_TEST_SETS = {"y_test": "x_test", "test_labels": "test_images"}
INPUT_KEYS = ("x", "images", "inputs", "data", "features", "arr_0")
_LABEL_KEYS = (*_TEST_SETS, "y", "labels", "label", "targets", "target", "arr_1")
_LABELS_AT_ONCE = 1 << 14


class Archive:
    def __init__(self, path: Path, input_key: str | None, label_key: str | None) -> None:
        self._path = path.absolute()
        with concerning(path):
            self._keys = list_keys(path)
            self._input_key = input_key and self._choose_key("--input-key", input_key, ())
            self._label_key = self._choose_key("--label-key", label_key, _LABEL_KEYS)
            with open_rows(path, self._label_key) as labels:
                self.count = labels.shape[0]
                parts = self.parts(math.ceil(_LABELS_AT_ONCE / math.prod(labels.shape[1:])))
                self.class_names = sorted({name for part in parts for name in _read_classes(labels, part)})

    def parts(self, size: int) -> Iterator[Part]:
        return (range(first, min(first + size, self.count)) for first in range(0, self.count, size))

    @contextlib.contextmanager
    def reader(self, session: sardonyx.InferenceSession, options: argparse.Namespace) -> Iterator[Reader]:
        def read(part: Part) -> Batch:
            with concerning(self._path):
                arrays = {name: rows.read(part[0], len(part)) for name, rows in inputs.items()}
                classes = _read_classes(labels, part)
            return Batch({name: conversions[name](array) for name, array in arrays.items()}, classes)

        with contextlib.ExitStack() as files:
            with concerning(self._path):
                labels = files.enter_context(open_rows(self._path, self._label_key))
                inputs = {
                    name: files.enter_context(open_rows(self._path, key))
                    for name, key in self._keys_by_input(session).items()
                }
                for rows in inputs.values():
                    if rows.shape[0] != self.count:
                        raise CommandError(
                            f"'{rows.key}' has {rows.shape[0]} samples, and '{labels.key}' has {self.count}"
                        )
            conversions = {
                name: choose_conversion(rows, session, name, options) for name, rows in inputs.items()
            }
            yield read

    def _keys_by_input(self, session: sardonyx.InferenceSession) -> dict[str, str]:
        names = [value.name for value in session.get_inputs()]
        others = [key for key in self._keys if key != self._label_key]
        if len(names) == 1:
            test_set = _TEST_SETS.get(self._label_key.lower())
            usual = [test_set] if test_set else [*names, *INPUT_KEYS]
            key = self._input_key or (others[0] if len(others) == 1 else None)
            return {names[0]: self._choose_key("--input-key", key, usual)}
        if self._input_key or not names or not set(names) <= set(others):
            raise CommandError(
                f"the model needs an array named after each of {names}, and there are {others}"
            )
        return {name: name for name in names}

    def _choose_key(self, option: str, given: str | None, usual: Sequence[str]) -> str:
        if given:
            if given not in self._keys:
                raise CommandError(f"{option} names '{given}', and the arrays are {self._keys}")
            return given
        by_lower_case = {key.lower(): key for key in self._keys}
        for key in usual:
            if found := (key if key in self._keys else by_lower_case.get(key)):
                return found
        raise CommandError(f"choose one of the arrays {self._keys} with {option}")


def _read_classes(labels: Rows, part: Part) -> list[str]:
    values: Array = labels.read(part[0], len(part)).reshape(len(part), -1)
    if values.shape[1] > 1:
        if values.dtype.kind not in "biuf" or np.any(np.count_nonzero(values, axis=1) != 1):
            raise CommandError(
                f"'{labels.key}' is {shape_text(labels.shape)}, and should have a label or a one-hot row "
                "for each sample"
            )
        values = values.argmax(axis=1)
    values = values.ravel()
    if values.dtype.kind in "SU":
        return [name.decode() if isinstance(name, bytes) else name for name in values.tolist()]
    for value in values.tolist():
        if not float(value).is_integer():
            raise CommandError(f"'{labels.key}' has the label {value}, which is not a whole number")
    return [str(int(value)) for value in values.tolist()]
