"""The command `sardonyx classify`."""

import argparse
import itertools
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from sardonyx import _progress
from sardonyx.cli._shared.command import (
    Array,
    CommandError,
    Report,
    add_model_argument,
    add_session_arguments,
    concerning,
    number_type,
    open_session,
    timed,
)
from sardonyx.cli._shared.display import print_line, print_table
from sardonyx.cli._shared.images import add_preprocessing_arguments, describe_input, preprocess
from sardonyx.cli._shared.labels import add_labels_argument, find_labels, fit_labels, names_for, read_labels
from sardonyx.cli._shared.scores import (
    Label,
    best_classes,
    find_ranked_answers,
    find_scores,
    find_top_k,
    not_a_classifier,
)
from sardonyx.cli._shared.sources import find_model

#: Classes with their probabilities, the best first.
_Ranked = Iterable[tuple[Label, float | None]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    parser.add_argument("images", nargs="+", type=Path, metavar="IMAGE")
    add_labels_argument(parser)
    parser.add_argument(
        "--top", type=number_type(int, 1), default=5, metavar="N", help="default: %(default)s"
    )
    add_session_arguments(parser)
    add_preprocessing_arguments(parser)


def execute(arguments: argparse.Namespace) -> Report:
    model = find_model(arguments.model)
    label_file = find_labels(model, arguments)
    labels = read_labels(label_file) if label_file else None
    session = open_session(model, arguments)
    target = describe_input(session, arguments)
    output_names = [value.name for value in session.get_outputs()]

    results: list[Report] = []
    with _progress.stage("Classifying", total=len(arguments.images)) as advance:
        for image in arguments.images:
            feeds = {target.name: preprocess(image, target, arguments)}
            if not results:
                # The first run also plans, which is no part of the latency.
                example = dict(zip(output_names, session.run(None, feeds), strict=True))
                top_k = find_top_k(example, target.batch, model)
                others = [name for name in output_names if name not in top_k]
                is_ranked = (
                    bool(top_k) and find_scores([example[name] for name in others], target.batch) is None
                )
            outputs, latency = timed(session.run, top_k if is_ranked else others, feeds)
            classes, best = (_best_of_ranking if is_ranked else _best_of_scores)(outputs, target.batch)
            with concerning(label_file):
                names = fit_labels(names_for(labels, classes), classes) if labels else None
                top = [_entry(*pair, names) for pair in itertools.islice(best, arguments.top)]
            results.append({"image": str(image), "latency_ms": latency, "top": top})
            advance()
    return {"model": str(model), "images": results}


def _best_of_scores(outputs: list[object], batch: int) -> tuple[int | None, _Ranked]:
    """The number of classes, and the classes from the best."""
    scores = find_scores(outputs, batch)
    if scores is None:
        raise not_a_classifier(outputs)
    probabilities = _probabilities(scores[0])
    order = best_classes(probabilities, len(probabilities))
    return len(order), zip(order.tolist(), probabilities[order].tolist(), strict=True)


def _best_of_ranking(outputs: list[object], batch: int) -> tuple[int | None, _Ranked]:
    """A softmax needs every class's score, so only probabilities that the model gives itself are known."""
    answers = find_ranked_answers(outputs, batch)
    classes = (answers.ranking or [])[0]
    scores = None if answers.ranked_scores is None else answers.ranked_scores[0]
    if scores is not None and not np.isfinite(scores.max()):
        raise CommandError("the model's scores are not finite")
    if scores is not None and scores.min() >= 0 and scores.sum() < 1.01:
        return None, zip(classes, scores.tolist(), strict=True)
    return None, ((label, None) for label in classes)


def _entry(label: Label, probability: float | None, names: list[str] | None) -> Report:
    if isinstance(label, str):
        return {"class": None, "label": label, "probability": probability}
    if names is not None and not 0 <= label < len(names):
        raise CommandError(f"there are {len(names)} labels, and the model gives the class {label}")
    return {"class": label, "label": names[label] if names else None, "probability": probability}


def _probabilities(scores: Array) -> Array:
    if not np.isfinite(scores.max()):
        raise CommandError("the model's scores are not finite")
    # The margin allows for a softmax in float16.
    if scores.min() >= 0 and abs(scores.sum() - 1) < 0.01:
        return scores
    weights: Array = np.exp(scores - scores.max())
    weights /= weights.sum()
    return weights


def show(report: Report) -> None:
    for index, result in enumerate(report["images"]):
        if index:
            print_line()
        print_line(f"{result['image']} ({result['latency_ms']:.1f} ms)", "bold")
        rows = [
            [
                "-" if entry["probability"] is None else f"{entry['probability']:.2%}",
                "-" if entry["class"] is None else entry["class"],
                entry["label"] or "",
            ]
            for entry in result["top"]
        ]
        print_table(["Probability", "Class", "Label"], rows, numeric=[0, 1])
