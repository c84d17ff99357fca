"""Times optimum's generation with encoder-decoder models, on Sardonyx and on ONNX Runtime."""

import argparse
import contextlib
import os
import statistics
from pathlib import Path

os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}

from harness.worker import Worker

ENGINES = ("sardonyx", "onnxruntime")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="folders from `optimum-cli export onnx`")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=5)
    return parser.parse_args()


def measure(model: Path, threads: int, count: int, rounds: int) -> tuple[list[float], bool]:
    """Each engine's median seconds, and whether they gave the same tokens."""
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(Worker("harness.seq2seq")) for _ in ENGINES]
        for engine, worker in zip(ENGINES, workers, strict=True):
            worker.call("start", engine, model, threads)
        ours, theirs = (worker.call("generate", count)[1] for worker in workers)
        times = [[worker.call("generate", count)[0] for worker in workers] for _ in range(rounds)]
    return [statistics.median(seconds) for seconds in zip(*times, strict=True)], ours == theirs


def main() -> None:
    arguments = parse_arguments()
    print("| Model | Threads | Sardonyx, ms | ONNX Runtime, ms | Ratio | Same tokens |\n" + "|---" * 6 + "|")
    for model in arguments.models:
        for threads in arguments.threads:
            (ours, theirs), agree = measure(model, threads, arguments.tokens, arguments.rounds)
            figures = f"{ours * 1000:.0f} | {theirs * 1000:.0f} | {theirs / ours:.2f}"
            print(f"| {model.name} | {threads} | {figures} | {'yes' if agree else 'no'} |", flush=True)


if __name__ == "__main__":
    main()
