"""Measures the working memory and the time for each row of a text encoder, at several batch sizes."""

import argparse
import multiprocessing
import statistics
import time
from pathlib import Path

import numpy as np

import sardonyx
from loaded_memory import megabytes

SMALL_BATCH = 8


def full_rows(session: sardonyx.InferenceSession, batch: int, tokens: int) -> dict[str, np.ndarray]:
    """No row has padding, and none is like another."""
    feeds = {
        port.name: np.full((batch, tokens), "mask" in port.name, np.int64) for port in session.get_inputs()
    }
    return feeds | {"input_ids": np.random.default_rng(0).integers(1000, 20000, (batch, tokens))}


def measure(model: Path, batch: int, tokens: int, threads: int) -> tuple[float, float, float]:
    """The megabytes beside inputs and outputs, and the milliseconds for a row: here and in a small batch."""
    session = sardonyx.InferenceSession(model, sardonyx.SessionOptions(intra_op_num_threads=threads))
    feeds = full_rows(session, batch, tokens)
    few = {name: array[-SMALL_BATCH:] for name, array in feeds.items()}
    before = megabytes("VmRSS")
    # Forgets the peak of loading.
    Path("/proc/self/clear_refs").write_text("5")

    def timed(inputs: dict[str, np.ndarray]) -> tuple[float, list[np.ndarray]]:
        start = time.perf_counter()
        results = session.run(None, inputs)
        return 1000 * (time.perf_counter() - start) / len(inputs["input_ids"]), results

    small_times = [timed(few)[0] for _ in range(4)][1:]
    big_time, outputs = timed(feeds)
    working = megabytes("VmHWM") - before - sum(output.nbytes for output in outputs) / 1e6
    small_times += [timed(few)[0] for _ in range(2)]
    for whole, last in zip(outputs, timed(few)[1], strict=True):
        np.testing.assert_array_equal(whole[-SMALL_BATCH:], last)
    return working, big_time, statistics.median(small_times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--batches", type=int, nargs="+", default=[128, 509, 1024])
    parser.add_argument("--tokens", type=int, default=256)
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    print(f"| Batch | Working memory, MB | ms for a row | At batch {SMALL_BATCH} |\n|--:|--:|--:|--:|")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for batch in arguments.batches:
            job = (arguments.model, batch, arguments.tokens, arguments.threads)
            working, big_time, small_time = pool.apply(measure, job)
            print(f"| {batch} | {working:.0f} | {big_time:.1f} | {small_time:.1f} |", flush=True)


if __name__ == "__main__":
    main()
