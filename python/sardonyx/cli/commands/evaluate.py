"""The command `sardonyx evaluate`."""

import argparse
import importlib.util
import time
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from sardonyx import _progress
from sardonyx.cli._evaluation.archive import Archive
from sardonyx.cli._evaluation.class_numbers import LabelFile
from sardonyx.cli._evaluation.dataset import Dataset
from sardonyx.cli._evaluation.folders import ClassFolders
from sardonyx.cli._evaluation.marking import Tally
from sardonyx.cli._evaluation.runner import Job, run_here
from sardonyx.cli._shared.command import CommandError, Report, add_session_arguments, number_type
from sardonyx.cli._shared.display import print_line, print_table
from sardonyx.cli._shared.images import add_preprocessing_arguments
from sardonyx.cli._shared.labels import add_labels_argument, find_labels, read_labels
from sardonyx.cli._shared.sources import find_model

_UNREADABLE_SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "models", nargs="+", metavar="MODEL", help="an .onnx file, or OWNER/NAME[/FILE] on Hugging Face"
    )
    parser.add_argument("data", type=Path, metavar="DATA", help="a folder of class folders, or an .npz file")
    parser.add_argument(
        "--batch-size",
        type=number_type(int, 1),
        default=32,
        metavar="N",
        help="where the model leaves it open (default: %(default)s)",
    )
    add_labels_argument(parser)
    parser.add_argument(
        "--output",
        action="append",
        default=[],
        metavar="NAME",
        help="the scores, in each model that has this output",
    )
    parser.add_argument("--input-key", metavar="KEY", help="the samples in an .npz file (default: x, ...)")
    parser.add_argument("--label-key", metavar="KEY", help="the labels in an .npz file (default: y, ...)")
    parser.add_argument("--ray", metavar="ADDRESS", help="run on this Ray cluster: HOST:PORT, auto or local")
    add_session_arguments(parser)
    add_preprocessing_arguments(parser)


def execute(arguments: argparse.Namespace) -> Report:
    with _progress.stage(f"Listing {arguments.data}"):
        dataset = _open_dataset(arguments)
    jobs = [_make_job(find_model(source), dataset, arguments) for source in arguments.models]
    rows: list[Report] = []
    unreadable: dict[str, str] = {}
    with _start(jobs, arguments.ray) as passes:
        for job, tallies in zip(jobs, passes, strict=True):
            start = time.perf_counter()
            total = _add_up(tallies, job)
            seconds = time.perf_counter() - start
            if not total.samples:
                name, reason = min(total.unreadable.items())
                raise CommandError(f"no image can be read, starting with {arguments.data / name}: {reason}")
            for doubt in total.doubts():
                warnings.warn(f"{job.model}: {doubt}", stacklevel=1)
            rows.append(_row(job.model, total, seconds))
            unreadable |= total.unreadable
    return {
        "data": str(arguments.data),
        "samples": dataset.count,
        "classes": len(dataset.class_names),
        "models": rows,
        "unreadable": [
            {"image": str(arguments.data / name), "error": reason}
            for name, reason in sorted(unreadable.items())
        ],
    }


def _open_dataset(arguments: argparse.Namespace) -> Dataset:
    path: Path = arguments.data
    if not path.exists():
        raise CommandError(f"{path}: no such file or folder")
    if path.is_dir():
        if arguments.input_key or arguments.label_key:
            raise CommandError(f"--input-key and --label-key are for an .npz file, and {path} is a folder")
        return ClassFolders(path)
    if path.suffix.lower() != ".npz":
        raise CommandError(f"{path}: expected the data last, as a folder of class folders or an .npz file")
    # Otherwise the usual names could pair the samples of one set with the labels of another.
    if arguments.input_key and not arguments.label_key:
        raise CommandError("--input-key needs --label-key")
    return Archive(path, arguments.input_key, arguments.label_key)


def _make_job(model: Path, dataset: Dataset, arguments: argparse.Namespace) -> Job:
    path = find_labels(model, arguments)
    label_file = LabelFile(path, read_labels(path, with_ids=True), bool(arguments.labels)) if path else None
    return Job(model, dataset, label_file, arguments)


def _start(jobs: list[Job], ray_address: str | None) -> AbstractContextManager[list[Iterator[Tally]]]:
    if ray_address is None:
        return run_here(jobs)
    if not importlib.util.find_spec("ray"):
        raise CommandError("--ray needs Ray: pip install 'sardonyx[ray]'")
    from sardonyx.cli._evaluation.on_ray import run_on_ray

    return run_on_ray(jobs, ray_address)


def _add_up(tallies: Iterator[Tally], job: Job) -> Tally:
    total = Tally()
    with _progress.stage(f"Evaluating {job.model.name}", total=job.dataset.count) as advance:
        for tally in tallies:
            total.add(tally)
            advance(tally.samples + len(tally.unreadable))
    return total


def _row(model: Path, total: Tally, seconds: float) -> Report:
    return {
        "model": str(model),
        "batch_size": total.batch_size,
        "classes_from": total.classes_from,
        "evaluated": total.samples,
        "top1_correct": total.top1,
        "top5_correct": total.top5,
        "not_finite": total.not_finite,
        "top1": total.top1 / total.samples,
        "top5": None if total.top5 is None else total.top5 / total.samples,
        "samples_per_second": total.samples / seconds,
        "model_samples_per_second": total.samples / total.model_seconds,
    }


def show(report: Report) -> None:
    unreadable = report["unreadable"]
    print_line(f"{report['data']}: {report['samples']} samples in {report['classes']} classes", "bold")
    rows = [
        [
            row["model"],
            f"{row['top1']:.2%}",
            "-" if row["top5"] is None else f"{row['top5']:.2%}",
            f"{row['top1_correct']}/{row['evaluated']}",
            row["batch_size"],
            f"{row['samples_per_second']:.1f}",
            f"{row['model_samples_per_second']:.1f}",
            row["classes_from"],
        ]
        for row in report["models"]
    ]
    headers = ["Model", "Top-1", "Top-5", "Correct", "Batch", "Samples/s", "Model alone", "Classes from"]
    print_table(headers, rows, numeric=range(1, 7))
    if unreadable:
        print_line()
        print_line(f"Unreadable and left out: {len(unreadable)}", "bold")
        print_table(["", ""], [[entry["image"], entry["error"]] for entry in unreadable[:_UNREADABLE_SHOWN]])
        if len(unreadable) > _UNREADABLE_SHOWN:
            print_line(f"and {len(unreadable) - _UNREADABLE_SHOWN} more, which --json lists")
