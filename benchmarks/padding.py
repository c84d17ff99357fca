"""Measures what skipping padding saves on real text, beside ONNX Runtime. The engines take turns."""

import argparse
import os
import statistics
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from harness.measure import relative_error
from harness.worker import Worker

ENGINES = ["onnxruntime", "sardonyx"]


def measure(job: str, folder: Path, threads: int, rounds: int) -> str:
    with ExitStack() as stack:
        workers = [stack.enter_context(Worker("harness.padded_text")) for _ in ENGINES]
        theirs, ours = (
            worker.call(
                "start", engine, job, folder, threads, Path(stack.enter_context(TemporaryDirectory()))
            )
            for worker, engine in zip(workers, ENGINES, strict=True)
        )
        times = [[worker.call("seconds") for worker in workers] for _ in range(rounds)]
    their_seconds, our_seconds = map(statistics.median, zip(*times, strict=True))
    ratio = statistics.median(their / our for their, our in times)
    error = relative_error([ours], [theirs])
    return f"| {job} | {threads} | {their_seconds:.2f} | {our_seconds:.2f} | {ratio:.2f} | {error:.0e} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["chromadb", "fastembed", "rank"], help="rank takes a cross-encoder")
    parser.add_argument("folder", type=Path, help="with onnx/model.onnx and the tokenizer's files")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print("| Job | Threads | ONNX Runtime (s) | Sardonyx (s) | Ratio | Relative error |")
    print("|---|---|---|---|---|---|")
    for threads in [len(os.sched_getaffinity(0))] if arguments.job == "chromadb" else arguments.threads:
        print(measure(arguments.job, arguments.folder, threads, arguments.rounds), flush=True)


if __name__ == "__main__":
    main()
