"""The file that names performance counters, and a profiler that counts those that it can."""

import json
import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path

from sardonyx import _core

CONFIG_KEY = "session.profiler.perf_config_file_name"
#: ONNX Runtime stops at the same number. With no counters they take 32 MB.
MOST_EVENTS = 1_000_000

# What a trace says of a node besides its counts.
_TAKEN_LABELS = {
    *("op_name", "provider", "node_index", "activation_size", "parameter_size", "output_size"),
    *("input_type_shape", "output_type_shape", "thread_scheduling_stats", "kernel", "origins"),
}


def read_counters(path: str | os.PathLike[str]) -> dict[str, str]:
    """Labels by event. A file that cannot be used gives a warning, and no counters."""
    try:
        counters = json.loads(Path(path).read_bytes())
        if not (isinstance(counters, dict) and all(isinstance(label, str) for label in counters.values())):
            raise ValueError(
                'it must be one object like {"perf::PERF_COUNT_HW_INSTRUCTIONS": "instructions"}'
            )
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        warnings.warn(
            f"Profiling goes on without counters, since '{path}' cannot be read: {reason}.", stacklevel=2
        )
        return {}
    return counters


class CountingProfiler:
    def __init__(self, counters: Mapping[str, str]) -> None:
        self._events: list[str] = []
        #: One for each of a profile's counters.
        self.labels: list[str] = []
        problems = {}
        for event, label in counters.items():
            if label in _TAKEN_LABELS or label in self.labels:
                problems[event] = f"its label '{label}' is in use"
            else:
                self._events.append(event)
                self.labels.append(label)
        self.core = _core.Profiler(self._events, MOST_EVENTS)
        self._warn([*problems.items(), *zip(self._events, self.core.take()["counter_problems"], strict=True)])

    def take(self) -> "_core.Profile":
        profile = self.core.take()
        self._warn(zip(self._events, profile["counter_problems"], strict=True))
        if dropped := profile["dropped_events"]:
            warnings.warn(f"The profile was full, so its last {dropped:,} events are missing.", stacklevel=2)
        return profile

    @staticmethod
    def _warn(problems: Iterable[tuple[str, str]]) -> None:
        if listed := [f"'{event}': {problem}" for event, problem in problems if problem]:
            warnings.warn(f"Profiling goes on without counting {'; and '.join(listed)}.", stacklevel=3)
