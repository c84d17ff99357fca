"""A classifier's answers, picked out of a model's outputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sardonyx import _core
from sardonyx.cli._shared.command import Array, CommandError
from sardonyx.cli._shared.display import array_text

Label = int | str


@dataclass
class Answers:
    """What a model says about a batch. It gives labels, scores or both."""

    labels: list[Label] | None
    #: A row for each sample.
    scores: Array | None
    #: The label of each column of the scores, where a ZipMap states them.
    columns: list[Label] | None = None
    #: Where it ends in a TopK: each sample's best classes, the best first, and their scores if it gives them.
    ranking: list[list[Label]] | None = None
    ranked_scores: Array | None = None


def _find_rows(arrays: Sequence[Array], batch: int) -> Array | None:
    """Of the first array that has a list for each sample. One without a batch axis has one row."""
    for array in arrays:
        rows = array if batch > 1 and array.shape[:1] == (batch,) else array[np.newaxis]
        if sum(length > 1 for length in rows.shape[1:]) == 1 and rows.size:
            return rows.reshape(len(rows), -1)
    return None


def find_scores(outputs: Sequence[object], batch: int) -> Array | None:
    """The rows of the first output that has a float for each class."""
    rows = _find_rows([array for array in _tensors(outputs) if "float" in array.dtype.name], batch)
    return None if rows is None else rows.astype(np.float64)


def _find_ranking(outputs: Sequence[object], batch: int) -> Array | None:
    rows = _find_rows([array for array in _tensors(outputs) if array.dtype.kind in "iuOU"], batch)
    return rows if rows is not None and len(rows) == batch else None


def find_top_k(outputs: dict[str, object], batch: int, model: Path) -> list[str]:
    """The output that lists the best classes, and any that have its shape and could be their scores."""
    for name, output in outputs.items():
        if (ranking := _find_ranking([output], batch)) is None:
            continue
        # By its values alone, a mask could pass for such a list.
        has_repeats = ranking.dtype.kind in "iu" and len(set(ranking[0].tolist())) < ranking.shape[1]
        if has_repeats or "TopK" not in _core.summarize_model(model)["operators"]:
            continue
        scores = {other: find_scores([value], batch) for other, value in outputs.items()}
        return [
            name,
            *(other for other, rows in scores.items() if rows is not None and rows.shape == ranking.shape),
        ]
    return []


def find_ranked_answers(outputs: Sequence[object], batch: int) -> Answers:
    """From the outputs that find_top_k names."""
    ranking = _find_ranking(outputs, batch)
    if ranking is None:
        raise not_a_classifier(outputs)
    return Answers(ranking[:, 0].tolist(), None, None, ranking.tolist(), find_scores(outputs, batch))


def choose_outputs(outputs: dict[str, object], batch: int, model: Path) -> tuple[list[str], bool]:
    """Those with the answers, and whether they are a TopK's. Features would pass for scores, so any doubt is
    an error."""
    top_k = find_top_k(outputs, batch, model)
    others = [name for name in outputs if name not in top_k]
    found = {name: rows for name in others if (rows := find_scores([outputs[name]], batch)) is not None}
    if top_k and not found:
        return top_k, True
    widths = {scores.shape for scores in found.values()}
    firsts = {name: scores.argmax(axis=1).tolist() for name, scores in found.items()}
    if top_k:
        firsts[top_k[0]] = find_ranked_answers([outputs[top_k[0]]], batch).labels
    if len(widths) > 1 or len(set(map(tuple, firsts.values()))) > 1:
        raise CommandError(f"the outputs {list(firsts)} could each be the scores, so name one with --output")
    return others, False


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
        # A quantised model may leave its scores as bytes.
        scores = _find_rows(
            [array for array in _tensors(outputs) if array.dtype in (np.int8, np.uint8)], batch
        )
        if scores is None:
            raise not_a_classifier(outputs)
        scores = scores.astype(np.float64)
    if scores is not None and len(scores) != batch:
        raise CommandError(f"the model gives one row of scores for {batch} samples: try --batch-size 1")
    return Answers(labels, scores)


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
