"""Times models of low precision beside ONNX Runtime and beside our float32, and gives their accuracy.

The status is 1 if Sardonyx failed on any row.
"""

import argparse
import contextlib
import fnmatch
import functools
import os
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np

from harness import measure, report
from harness.engines import REFERENCE, SUBJECT, VARIANTS
from harness.precision_rows import ROWS, Row, Task
from harness.worker import EngineError, Worker

FLOAT32 = "our float32"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--models", type=Path, default=Path("models"), help="the folder from export_models.py"
    )
    parser.add_argument(
        "--only",
        nargs="+",
        default=["*"],
        metavar="PATTERN",
        help="row names, with shell wildcards: '*int8*'",
    )
    parser.add_argument("--threads", nargs="*", type=int, default=[1, 2], help="none, for accuracy alone")
    parser.add_argument("--seconds", type=float, default=1, help="timing budget for each engine on each row")
    parser.add_argument("--no-accuracy", action="store_true", help="only time")
    return parser.parse_args()


def narrow_file(row: Row, original: Path, folder: Path) -> Path:
    """A file that exists is kept."""
    if not row.narrow:
        return original
    path = folder / "low_precision" / f"{row.name.replace(' ', '_')}.onnx"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        unfinished = path.with_suffix(".partial.onnx")
        row.narrow(original, unfinished)
        unfinished.rename(path)
    return path


def answers(engine: str, path: Path, task: Task) -> np.ndarray:
    run = VARIANTS[engine](path).load(len(os.sched_getaffinity(0)), None)
    return task.answers(run, path).astype(np.float32, copy=False)


# A language model's logits take 200 MB.
@functools.lru_cache(maxsize=2)
def expected_answers(original: Path, task: Task) -> np.ndarray:
    return answers(REFERENCE, original, task)


def accuracy(engine: str, path: Path, original: Path, task: Task) -> str:
    """The mean cosine similarity with ONNX Runtime in float32, and the share with the same top 1."""
    actual, expected = answers(engine, path, task), expected_answers(original, task)
    dot = functools.partial(np.einsum, "ij,ij->i", dtype=np.float64)
    cosines = dot(actual, expected) / np.sqrt(dot(actual, actual) * dot(expected, expected))
    agreement = np.mean(actual.argmax(1) == expected.argmax(1))
    return f"{cosines.mean():.6f}" + (f", {agreement:.0%}" if task.has_classes else "")


def time_in_turns(row: Row, path: Path, original: Path, threads: int, seconds: float) -> measure.Cells:
    contenders = {SUBJECT: (row.engine, path), REFERENCE: (REFERENCE, path), FLOAT32: (SUBJECT, original)}
    cells, workers = {}, {}
    with contextlib.ExitStack() as stack:
        for name, (engine, file) in contenders.items():
            worker, workload = stack.enter_context(Worker()), row.source.task.make_workload(file)
            try:
                worker.call("start", engine, file, threads, workload)
                cells[name], workers[name] = {"rounds": []}, worker
            except EngineError as failure:
                cells[name] = {"error": str(failure)}
        measure.alternate(workers, cells, workload.calls, seconds)
    return cells


def measure_row(row: Row, arguments: argparse.Namespace, failures: dict[tuple[str, str], str]) -> list[str]:
    original = row.source.find(arguments.models)
    path = narrow_file(row, original, arguments.models)
    line = [row.name]
    for threads in arguments.threads:
        cells = time_in_turns(row, path, original, threads, arguments.seconds)
        failures |= {(name, row.name): cell["error"] for name, cell in cells.items() if "error" in cell}
        line.append(report.number(cells[SUBJECT].get("seconds"), 1e3))
        line += [report.number(report.ratio(cells, other, SUBJECT)) for other in (REFERENCE, FLOAT32)]
    for name, engine in [(SUBJECT, row.engine), (REFERENCE, REFERENCE)]:
        line.append("-")
        if not arguments.no_accuracy and (row.narrow or name == SUBJECT):
            try:
                line[-1] = accuracy(engine, path, original, row.source.task)
            except Exception as error:  # ONNX Runtime has no kernels for some types.
                failures[name, row.name] = " ".join(str(error).split())
    return line


def main() -> int:
    arguments = parse_arguments()
    rows = [row for row in ROWS if any(fnmatch.fnmatch(row.name, pattern) for pattern in arguments.only)]
    if not rows:
        sys.exit(f"no row has such a name; there are: {', '.join(row.name for row in ROWS)}")
    lines, failures = [], {}
    for row in rows:
        try:
            lines.append(measure_row(row, arguments, failures))
        except FileNotFoundError as error:
            failures[SUBJECT, row.name] = str(error)
        else:
            print(" | ".join(lines[-1]), file=sys.stderr)
    header = ["Model"]
    for threads in arguments.threads:
        header += [f"{threads} thread{'s' * (threads > 1)}: ms", "ORT", "Our fp32"]
    print(report.table([*header, "Our accuracy", "ORT's accuracy"], lines))
    for (name, row_name), error in failures.items():
        print(f"- {name} on {row_name}: {error[:200]}")
    return int(any(name != REFERENCE for name, _ in failures))


if __name__ == "__main__":
    sys.exit(main())
