"""A profile as a file in ONNX Runtime's format, which chrome://tracing and Perfetto show."""

import datetime
import json
import os
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sardonyx._files.writing import writing
from sardonyx._profiling.counters import CountingProfiler

if TYPE_CHECKING:
    from sardonyx._core import Profile, Step


class Trace:
    """Its clock starts when it is made. Its file is empty from create_file() until write()."""

    def __init__(self, counters: Mapping[str, str]) -> None:
        self.profiler = CountingProfiler(counters)
        self.start_time_ns = time.time_ns()
        self._start = time.monotonic_ns()
        self._process = os.getpid()
        self._loading: list[dict[str, Any]] = []

    def create_file(self, prefix: str) -> None:
        moment = datetime.datetime.now()
        while True:
            self._name = f"{prefix}_{moment:%Y-%m-%d_%H-%M-%S}_{moment.microsecond // 1000:03}.json"
            # The working directory may change before the trace is written.
            self._path = Path(self._name).absolute()
            try:
                return self._path.touch(exist_ok=False)
            except FileExistsError:
                moment += datetime.timedelta(milliseconds=1)

    def note_loading(self, *, is_file: bool, preparation_ns: int) -> None:
        """Call when the model has just been loaded."""
        reading = time.monotonic_ns() - self._start - preparation_ns
        thread = threading.get_native_id()
        self._loading = [
            self._event("Session", f"model_loading_{'uri' if is_file else 'array'}", thread, 0, reading),
            self._event("Session", "session_initialization", thread, reading, preparation_ns),
        ]

    def write(self) -> str:
        """Returns the file's name. A forked child leaves the file to its parent."""
        if os.getpid() != self._process:
            return ""
        with writing(self._path) as file:
            file.write(b"[")
            for index, event in enumerate(self._events(self.profiler.take())):
                file.write((b",\n" if index else b"\n") + json.dumps(event).encode())
            file.write(b"\n]\n")
        return self._name

    def _events(self, profile: "Profile") -> Iterator[dict[str, Any]]:
        yield from self._loading
        descriptions = [_describe(step) for step in profile["steps"]]
        for row in profile["events"]:
            step, thread, start, duration, *counts = row.tolist()
            if step < 0:
                yield self._event("Session", "SequentialExecutor::Execute", thread, start, duration)
                yield self._event("Session", "model_run", thread, start, duration)
                continue
            known = {label: str(n) for label, n in zip(self.profiler.labels, counts, strict=True) if n >= 0}
            event = self._event(
                "Node", f"{profile['steps'][step]['name']}_kernel_time", thread, start, duration
            )
            yield event | {"args": descriptions[step] | known}

    def _event(self, category: str, name: str, thread: int, start: int, duration: int) -> dict[str, Any]:
        # Rounding both ends keeps an event inside the one around it.
        times = {"dur": (start + duration) // 1000 - start // 1000, "ts": start // 1000}
        return {
            "cat": category,
            "pid": self._process,
            "tid": thread,
            **times,
            "ph": "X",
            "name": name,
            "args": {},
        }


def _describe(step: "Step") -> dict[str, Any]:
    return {
        "op_name": step["op_type"],
        "provider": "CUDAExecutionProvider" if step["kernel"] == "device" else "CPUExecutionProvider",
        "node_index": str(step["index"]),
        "activation_size": str(step["activation_bytes"]),
        "parameter_size": str(step["parameter_bytes"]),
        "output_size": str(step["output_bytes"]),
        "input_type_shape": [dict([tensor]) for tensor in step["inputs"] if tensor],
        "output_type_shape": [dict([tensor]) for tensor in step["outputs"] if tensor],
        "thread_scheduling_stats": "",
        "kernel": step["kernel"],
        "origins": step["origins"],
    }
