"""Runs a case on both runtimes in one process, compares the answers, and times them in turns."""

import dataclasses
import math
import os
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from operator_cases.case import Case, Feeds

Run = Callable[[], list[Any]]

ROUNDS = 3
# Idle workers spin for a while, and would take cores from the other runtime.
SECONDS_TO_SETTLE = 0.05
TOLERANCES = {"float16": 1e-2, "float32": 1e-3, "float64": 1e-6}


@dataclasses.dataclass
class Result:
    name: str
    seconds: float = 0
    peer_seconds: float = 0
    error: str = ""
    peer_error: str = ""

    @property
    def is_timed(self) -> bool:
        return not self.error and not self.peer_error

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.seconds


def load(package: str, model: bytes, feeds: Feeds, threads: int) -> Run:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    runtime = import_module(package)
    runtime.disable_telemetry_events()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    session = runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return partial(session.run, None, feeds)


def disagreement(actual: Any, expected: Any, tolerance: float | None) -> str:
    """How an output differs from the expected one, or nothing if they agree."""
    if not isinstance(expected, np.ndarray):
        return "" if actual == expected else "the values differ"
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"{actual.dtype}{list(actual.shape)} is not {expected.dtype}{list(expected.shape)}"
    if tolerance is None:
        tolerance = TOLERANCES.get(expected.dtype.name, 0)
    if tolerance == math.inf or np.array_equal(actual, expected):
        return ""
    if tolerance == 0:
        return f"{np.count_nonzero(actual != expected)} of {expected.size} elements differ"
    wanted = expected.astype(np.float64)
    bound = tolerance * np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    wrong = np.count_nonzero(~np.isclose(actual, wanted, rtol=0, atol=bound, equal_nan=True))
    return f"{wrong} of {expected.size} elements differ by more than {bound:.3g}" if wrong else ""


def least_time(run: Run, seconds: float, clock: Callable[[], float]) -> float:
    least = math.inf
    end = clock() + seconds
    while True:
        start = clock()
        run()
        now = clock()
        least = min(least, now - start)
        if now >= end:
            return least


def summary(error: Exception) -> str:
    return " ".join(str(error).split())[:200]


def measure(case: Case, threads: int, seconds: float) -> Result:
    model, feeds = case.build()
    # One thread's own clock leaves out the time that other processes take from it.
    clock = time.thread_time if threads == 1 else time.perf_counter
    try:
        ours = load("sardonyx", model, feeds, threads)
        actual = ours()
    except Exception as error:
        return Result(case.name, error=summary(error))
    try:
        peer = load("onnxruntime", model, feeds, threads)
        expected = peer()
    except Exception as error:
        return Result(case.name, least_time(ours, seconds, clock), peer_error=summary(error))
    for number, pair in enumerate(zip(actual, expected, strict=True)):
        if difference := disagreement(*pair, case.tolerance):
            return Result(case.name, error=f"output {number}: {difference}")
    del actual, expected
    times = {ours: math.inf, peer: math.inf}
    for _ in range(ROUNDS):
        for run in times:
            if threads > 1:
                time.sleep(SECONDS_TO_SETTLE)
            times[run] = min(times[run], least_time(run, seconds / ROUNDS, clock))
    return Result(case.name, times[ours], times[peer])
