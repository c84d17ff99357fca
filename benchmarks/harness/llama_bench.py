"""llama.cpp's own benchmark, stopped after each test so that it can take turns with other engines."""

import json
import signal
import subprocess
from collections.abc import Sequence

from .worker import EngineError


class LlamaBench:
    def __init__(self, program: str, model: str, threads: int, options: Sequence[object]):
        """`options` give a list of tests. The first runs at once, as the warm-up."""
        command = [program, "-m", model, "-t", threads, "-r", 1, "--no-warmup", "-o", "jsonl", *options]
        self.process = subprocess.Popen(
            list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        self.weight_bytes = self._next_test()["model_size"]

    def __enter__(self) -> "LlamaBench":
        return self

    def __exit__(self, *_) -> None:
        self.process.kill()
        self.process.communicate()

    def seconds_per_token(self) -> float:
        """Runs the next test."""
        return 1 / self._next_test()["avg_ts"]

    def _next_test(self) -> dict:
        self.process.send_signal(signal.SIGCONT)
        line = self.process.stdout.readline()
        # Each test first makes a context, which is not timed, and so is where this stops it.
        self.process.send_signal(signal.SIGSTOP)
        if not line:
            raise EngineError("llama-bench ended early")
        return json.loads(line)
