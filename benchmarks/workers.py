"""Measures what the cache of prepared weights does for memory, for cold starts and for runs."""

import argparse
import importlib
import multiprocessing
import os
import re
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

TOKENS = 128
WORKERS = 8


def load(runtime: Any, model: Path, threads: int, cache: str) -> Any:
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    if cache:
        options.add_session_config_entry("sardonyx.cache_dir", cache)
    return runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def feeds_for(session: Any) -> dict[str, np.ndarray]:
    """One text, or one image."""
    return {
        port.name: np.ones(
            [1, *(length if isinstance(length, int) else TOKENS for length in port.shape[1:])],
            np.int64 if "int64" in port.type else np.float32,
        )
        for port in session.get_inputs()
    }


def serve(parent: Connection, package: str, model: Path, threads: int, cache: str) -> None:
    """Sends the milliseconds until it had loaded and answered, and then waits to be dismissed."""
    runtime = importlib.import_module(package)
    start = time.perf_counter()
    session = load(runtime, model, threads, cache)
    loaded = time.perf_counter()
    session.run(None, feeds_for(session))
    parent.send((1000 * (loaded - start), 1000 * (time.perf_counter() - start)))
    parent.recv()


@contextmanager
def workers(count: int, *job: object) -> Iterator[tuple[list[tuple[float, float]], float]]:
    """Starts them all at once. Gives their times, and the sum of their shares of memory in MB."""
    context = multiprocessing.get_context("spawn")
    pipes = [context.Pipe() for _ in range(count)]
    processes = [context.Process(target=serve, args=(child, *job), daemon=True) for _, child in pipes]
    for process, (_, child) in zip(processes, pipes, strict=True):
        process.start()
        child.close()
    times = [parent.recv() for parent, _ in pipes]
    rollups = "".join(Path(f"/proc/{process.pid}/smaps_rollup").read_text() for process in processes)
    yield times, sum(map(int, re.findall(r"^Pss:\s*(\d+) kB", rollups, re.MULTILINE))) * 1024 / 1e6
    for process, (parent, _) in zip(processes, pipes, strict=True):
        parent.send(None)
        process.join()


def report_memory(model: Path, threads: int, setups: dict[str, tuple[str, str]]) -> None:
    print(f"| Memory, MB | 1 worker | {WORKERS} workers | Ratio |\n|---|--:|--:|--:|")
    for name, (package, cache) in setups.items():
        sizes = []
        for count in (1, WORKERS):
            with workers(count, package, model, threads, cache) as (_, megabytes):
                sizes.append(megabytes)
        print(f"| {name} | {sizes[0]:.0f} | {sizes[1]:.0f} | {sizes[1] / sizes[0]:.2f} |", flush=True)


def report_starts(model: Path, threads: int, setups: dict[str, tuple[str, str]], rounds: int) -> None:
    samples: dict[str, list[tuple[float, float]]] = {name: [] for name in setups}
    for _ in range(rounds):
        for name, (package, cache) in setups.items():
            with workers(1, package, model, threads, cache) as (times, _):
                samples[name] += times
    medians = {name: np.median(times, axis=0) for name, times in samples.items()}
    print("| Fresh process, ms | Load | Load and first answer | Against ONNX Runtime |\n|---|--:|--:|--:|")
    for name, (loaded, answered) in medians.items():
        print(f"| {name} | {loaded:.0f} | {answered:.0f} | {answered / medians['ONNX Runtime'][1]:.2f} |")


def report_runs(model: Path, threads: int, cache: str, rounds: int) -> None:
    runtime = importlib.import_module("sardonyx")
    sessions = [load(runtime, model, threads, folder) for folder in (cache, "")]
    feeds = feeds_for(sessions[0])

    def seconds(session: Any) -> float:
        start = time.perf_counter()
        session.run(None, feeds)
        return time.perf_counter() - start

    ratios = [seconds(sessions[0]) / seconds(sessions[1]) for _ in range(5 * rounds)]
    print(f"A run on cached weights takes {statistics.median(ratios):.3f} of the usual time.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=["memory", "starts", "runs"])
    arguments = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.environ.pop("SARDONYX_CACHE_DIR", None)
    job = (arguments.model, arguments.threads)
    with tempfile.TemporaryDirectory() as cache:
        with workers(1, "sardonyx", *job, cache) as ([(loaded, _)], _):
            print(f"The load that fills the cache takes {loaded:.0f} ms.")
        os.sync()
        setups = {
            "Cached": ("sardonyx", cache),
            "Not cached": ("sardonyx", ""),
            "ONNX Runtime": ("onnxruntime", ""),
        }
        if arguments.only in (None, "memory"):
            report_memory(*job, setups)
        if arguments.only in (None, "starts"):
            report_starts(*job, setups, arguments.rounds)
        if arguments.only in (None, "runs"):
            report_runs(*job, cache, arguments.rounds)


if __name__ == "__main__":
    main()
