"""The measurements. Each gives a cell for every engine: its figures, or the error that it met."""

import contextlib
import math
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .engines import REFERENCE
from .worker import EngineError, Worker
from .workloads import Workload

Cells = dict[str, dict]

TOLERANCE = 1e-4
ROUND_SECONDS = 0.2
FEWEST_ROUNDS = 3


def relative_error(outputs: Sequence[Any], expected: Sequence[Any]) -> float:
    """The largest relative L2 error among the outputs. Strings must be equal."""
    errors = [0.0]
    for actual, wanted in zip(map(_as_array, outputs), map(_as_array, expected), strict=True):
        if actual.shape != wanted.shape:
            return math.inf
        if wanted.dtype == object:
            errors.append(0 if np.array_equal(actual, wanted) else math.inf)
        else:
            norm = np.linalg.norm(wanted.astype(np.float64)) or 1
            errors.append(float(np.linalg.norm(actual.astype(np.float64) - wanted) / norm))
    return float(np.max(errors))


def _as_array(output: Any) -> np.ndarray:
    """A ZipMap's list of dicts counts as the table of their values."""
    return output if isinstance(output, np.ndarray) else np.array([list(row.values()) for row in output])


def steady_state(engines: list[str], path: Path, workload: Workload, threads: int, seconds: float) -> Cells:
    """Checks the engines' outputs, then times those that agree, in turns, for about `seconds` each."""
    cells, workers, expected = {}, {}, None
    with contextlib.ExitStack() as stack:
        for engine in sorted(engines, key=lambda engine: engine != REFERENCE):
            worker = stack.enter_context(Worker())
            try:
                outputs = worker.call("start", engine, path, threads, workload)["outputs"]
                expected = outputs if engine == REFERENCE else expected
                if expected is None:
                    raise EngineError("there are no reference outputs to check against")
                error = relative_error(outputs, expected)
                if not error <= TOLERANCE:
                    raise EngineError(f"wrong outputs, with a relative error of {error:.2g}")
                cells[engine] = {"relative_error": error, "rounds": []}
                workers[engine] = worker
            except EngineError as failure:
                cells[engine] = {"error": str(failure)}
        if workers:
            alternate(workers, cells, workload.calls, seconds)
    return {engine: cells[engine] for engine in engines}


def alternate(workers: dict[str, Worker], cells: Cells, calls: int, seconds: float) -> None:
    """Times started workers in turns. Each one's cell gets the median of its "rounds" as "seconds"."""

    def run_round(order: list[str], numbers: range) -> dict[str, float]:
        medians = {}
        for engine in order:
            if "error" not in cells[engine]:
                try:
                    medians[engine] = statistics.median(workers[engine].call("time_passes", numbers))
                except EngineError as failure:
                    cells[engine] = {"error": str(failure)}
        return medians

    order = list(workers)
    warm_up = run_round(order, range(1, 2))
    pass_seconds = calls * statistics.mean(warm_up.values() or [seconds])
    passes = math.ceil(ROUND_SECONDS / pass_seconds)
    for index in range(max(FEWEST_ROUNDS, round(seconds / (passes * pass_seconds)))):
        order = order[1:] + order[:1]
        first = 2 + index * passes
        for engine, median in run_round(order, range(first, first + passes)).items():
            cells[engine]["rounds"].append(median)
    for cell in cells.values():
        if "rounds" in cell:
            cell["seconds"] = statistics.median(cell["rounds"])


def cold_start(engines: list[str], path: Path, workload: Workload, threads: int, repeats: int) -> Cells:
    """Medians over fresh processes of the time to load and to run once, and of the peak resident memory."""
    starts, cells = {engine: [] for engine in engines}, {}
    for engine in engines * repeats:
        if engine not in cells:
            with Worker() as worker:
                try:
                    starts[engine].append(worker.call("start", engine, path, threads, workload))
                except EngineError as failure:
                    cells[engine] = {"error": str(failure)}
    return {engine: cells.get(engine) or _medians(starts[engine]) for engine in engines}


def _medians(starts: list[dict]) -> dict:
    return {
        "seconds": statistics.median(start["load_s"] + start["first_pass_s"] for start in starts),
        "load_seconds": statistics.median(start["load_s"] for start in starts),
        "peak_bytes": statistics.median(start["peak_bytes"] for start in starts),
    }
