"""An engine in a process of its own, which is stopped between requests.

So no engine's spinning threads take time from another, and one engine's crash or memory is its own.
"""

import os
import pickle
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from .engines import VARIANTS
from .workloads import Workload


class EngineError(Exception):
    pass


class Bench:
    """The side that lives in the worker's process."""

    def start(self, engine: str, path: Path, threads: int, workload: Workload) -> dict:
        self.engine, self.workload = VARIANTS[engine](path), workload
        begin = time.perf_counter()
        self.run = self.engine.load(threads, workload.shapes)
        loaded = time.perf_counter()
        outputs = workload.run_pass(self.run, 0)
        end = time.perf_counter()
        return {
            "load_s": loaded - begin,
            "first_pass_s": end - loaded,
            "peak_bytes": peak_resident_bytes(),
            "outputs": [output if isinstance(output, list) else np.array(output) for output in outputs],
        }

    def time_passes(self, numbers: range) -> list[float]:
        """Seconds per call in each pass."""
        times = []
        for number in numbers:
            begin = time.perf_counter()
            self.workload.run_pass(self.run, number)
            times.append((time.perf_counter() - begin) / self.workload.calls)
        return times


def peak_resident_bytes() -> int:
    # ru_maxrss would include the parent's peak, which survives exec.
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024


class Worker:
    def __init__(self, module: str = __name__) -> None:
        """`module` calls serve() when it is run."""
        search_path = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path[1:]])
        self.process = subprocess.Popen(
            [sys.executable, "-m", module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": search_path, "OPENBLAS_NUM_THREADS": "1"},
        )

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_) -> None:
        self.process.kill()
        self.process.communicate()

    def call(self, method: str, *arguments):
        """Calls a method of what the worker serves."""
        self.process.send_signal(signal.SIGCONT)
        try:
            pickle.dump((method, arguments), self.process.stdin)
            self.process.stdin.flush()
            result, error = pickle.load(self.process.stdout)
        except (EOFError, BrokenPipeError):
            raise EngineError(f"ended with status {self.process.wait()}") from None
        self.process.send_signal(signal.SIGSTOP)
        if error:
            raise EngineError(error)
        return result


def serve(bench: object) -> None:
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    # Some engines print banners, which must stay out of the replies.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    while sys.stdin.buffer.peek(1):
        method, arguments = pickle.load(sys.stdin.buffer)
        try:
            reply = getattr(bench, method)(*arguments), None
        except Exception as error:
            reply = None, " ".join(f"{type(error).__name__}: {error}".split())
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    serve(Bench())
