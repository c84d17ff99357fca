"""A classifier's answers, picked out of a model's outputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sardonyx.cli._command import Array, CommandError
from sardonyx.cli._display import array_text

Label = int | str


@dataclass
class Answers:
    """What a model says about a batch. It gives labels, scores or both."""

    labels: list[Label] | None
    #: A row for each sample.
    scores: Array | None
    #: The label of each column of the scores, where a ZipMap states them.
    columns: list[Label] | None = None


def find_scores(outputs: Sequence[object], batch: int) -> Array | None:
    """The rows of the first output that has a float for each class. One without a batch axis has one row."""
    for array in _tensors(outputs):
        rows = array if batch > 1 and array.shape[:1] == (batch,) else array[np.newaxis]
        if "float" in array.dtype.name and rows[0].size > 1 and rows[0].squeeze().ndim == 1:
            return rows.reshape(len(rows), -1).astype(np.float64)
    return None


def find_answers(outputs: Sequence[object], batch: int) -> Answers:
    labels = next(
        (
            array.ravel().tolist()
            for array in _tensors(outputs)
            if array.dtype.kind in "iuOU" and array.size == batch
        ),
        None,
    )
    for output in outputs:
        if isinstance(output, list) and len(output) == batch and isinstance(output[0], dict):
            columns = list(output[0])
            return Answers(labels, np.array([[row[key] for key in columns] for row in output]), columns)
    scores = find_scores(outputs, batch)
    if scores is None and labels is None:
        raise not_a_classifier(outputs)
    if scores is not None and len(scores) != batch:
        raise CommandError(f"the model gives one row of scores for {batch} samples: try --batch-size 1")
    return Answers(labels, scores)


def check_unambiguous(outputs: dict[str, object], batch: int) -> None:
    """Features or the values of a TopK would pass for scores, and give a wrong accuracy."""
    found = {
        name: scores
        for name, output in outputs.items()
        if (scores := find_scores([output], batch)) is not None
    }
    if len({(scores.shape, scores.argmax(axis=1).tobytes()) for scores in found.values()}) > 1:
        raise CommandError(f"the outputs {list(found)} could each be the scores, so name one with --output")
    shapes = [array.shape for array in _tensors([outputs[name] for name in found])]
    if any(array.dtype.kind in "iu" and array.shape in shapes for array in _tensors(list(outputs.values()))):
        raise CommandError(
            "the model seems to give only its best scores and their classes, which is not supported"
        )


def best_classes(scores: Array, count: int) -> Array:
    """The best columns of each row, best first. A tie goes to the earlier column, as in ArgMax."""
    return np.argsort(-scores, kind="stable")[..., :count]


def not_a_classifier(outputs: Sequence[object]) -> CommandError:
    listed = ", ".join(map(array_text, _tensors(outputs))) or "no tensor"
    return CommandError(
        f"expected a classifier, which gives a float score for each class, and this model gives {listed}"
    )


def _tensors(outputs: Sequence[object]) -> list[Array]:
    return [output for output in outputs if isinstance(output, np.ndarray)]
