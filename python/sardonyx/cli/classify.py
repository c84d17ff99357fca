"""Name what is in each photo, with an image classifier."""

import argparse
from pathlib import Path

import numpy as np

from sardonyx.cli._command import (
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
from sardonyx.cli._display import print_line, print_table
from sardonyx.cli._images import add_preprocessing_arguments, describe_input, preprocess
from sardonyx.cli._labels import add_labels_argument, find_labels, fit_labels, read_labels
from sardonyx.cli._scores import best_classes, find_scores, not_a_classifier
from sardonyx.cli._sources import find_model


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
    labels = read_labels(label_file) if label_file else []
    session = open_session(model, arguments)
    target = describe_input(session, arguments)

    results: list[Report] = []
    for image in arguments.images:
        feeds = {target.name: preprocess(image, target, arguments)}
        if not results:
            session.run(None, feeds)  # The first run also plans, which is no part of the latency.
        outputs, latency = timed(session.run, None, feeds)
        scores = find_scores(outputs, target.batch)
        if scores is None:
            raise not_a_classifier(outputs)
        probabilities = _probabilities(scores[0])
        with concerning(label_file):
            names = fit_labels(labels, len(probabilities)) if label_file else None
        top = [
            {
                "class": index,
                "label": names[index] if names else None,
                "probability": float(probabilities[index]),
            }
            for index in best_classes(probabilities, arguments.top).tolist()
        ]
        results.append({"image": str(image), "latency_ms": latency, "top": top})
    return {"model": str(model), "images": results}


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
            [f"{entry['probability']:.2%}", entry["class"], entry["label"] or ""] for entry in result["top"]
        ]
        print_table(["Probability", "Class", "Label"], rows, numeric=[0, 1])
