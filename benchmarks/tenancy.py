"""Measures Sardonyx in a long-lived process: idle threads, several models, memory and stopping."""

import argparse
import os
import signal
import statistics
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

import sardonyx
from harness.models import make_feeds

CORES = len(os.sched_getaffinity(0))
Call = Callable[[], object]


def load(path: Path, threads: int = 0) -> sardonyx.InferenceSession:
    return sardonyx.InferenceSession(path, sardonyx.SessionOptions(intra_op_num_threads=threads))


def runner(path: Path, threads: int = 0) -> Call:
    return partial(load(path, threads).run, None, make_feeds(path))


def seconds(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def ratio(measured: Callable[[], float], baseline: Callable[[], float], rounds: int = 15) -> float:
    return statistics.median(measured() / baseline() for _ in range(rounds))


def warm_seconds(call: Call) -> float:
    call()
    return seconds(call)


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def idle(models: Path) -> str:
    run = runner(models / "mobilenet_v2.onnx")
    run()
    time.sleep(0.005)
    start = time.process_time()
    time.sleep(0.2)
    return f"{(time.process_time() - start) / 0.2:.2%} of a core from 5 ms after a run (at most 1%)"


def in_turn(models: Path) -> str:
    runs = [runner(models / f"{name}.onnx") for name in ("mobilenet_v2", "resnet18", "minilm_l6")]
    cost = ratio(lambda: warm_seconds(lambda: [run() for run in runs]), lambda: sum(map(warm_seconds, runs)))
    return f"three models in turn take {cost:.2f} times their solo times (at most 1.1)"


def crowded(models: Path) -> str:
    fitting, many = (runner(models / "resnet18.onnx", threads) for threads in (CORES, 4 * CORES))
    cost = ratio(partial(warm_seconds, many), partial(warm_seconds, fitting))
    return f"four threads for each core take {cost:.2f} times as long as one"


def denormals(models: Path) -> str:
    session, feeds = load(models / "resnet18.onnx", 1), make_feeds(models / "resnet18.onnx")
    tiny = {name: array * np.float32(1e-39) for name, array in feeds.items()}
    cost = ratio(*(partial(seconds, partial(session.run, None, each)) for each in (tiny, feeds)))
    return f"denormal inputs take {cost:.2f} times as long"


def shapes(models: Path) -> str:
    session, levels = load(models / "rapidocr_orient.onnx"), []
    sizes = np.random.default_rng(0).permutation([(h, w) for h in range(33, 133) for w in range(33, 133)])
    for part in np.split(sizes, 4):
        for size in part:
            session.run(None, {"x": np.zeros((1, 3, *size), np.float32)})
        levels.append(f"{resident_megabytes():.0f}")
    return f"{', '.join(levels)} MB after each quarter of 10,000 different shapes"


def loads(models: Path) -> str:
    path, levels = models / "silero_vad.onnx", []
    for _ in range(4):
        for _ in range(250):
            runner(path)()
        levels.append(f"{resident_megabytes():.0f}")
    return f"{', '.join(levels)} MB after each quarter of 1,000 loads"


def spike(models: Path) -> str:
    path = models / "minilm_l6.onnx"
    session, levels = load(path), []
    for batch in (1, 64, 1):
        session.run(None, make_feeds(path, batch, 256))
        levels.append(resident_megabytes())
        if batch > 1:
            session.release_memory()
    return "{:.0f} MB, {:.0f} in a spike, and {:.0f} after release_memory() and a run".format(*levels)


def stopping(models: Path) -> str:
    path = models / "vgg11.onnx"
    session, feeds = load(path), make_feeds(path, 128)

    signal.signal(signal.SIGINT, signal.default_int_handler)

    def interrupted() -> None:
        threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
        with suppress(KeyboardInterrupt):
            session.run(None, feeds)

    return f"Ctrl-C stops a run within {max(seconds(interrupted) for _ in range(3)) - 0.3:.2f} s (at most 1)"


CHECKS = {
    check.__name__: check for check in (idle, in_turn, crowded, denormals, shapes, loads, spike, stopping)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, default=Path("models"))
    parser.add_argument("--only", nargs="+", choices=CHECKS, default=list(CHECKS))
    arguments = parser.parse_args()
    for name in arguments.only:
        print(f"{name}: {CHECKS[name](arguments.models)}", flush=True)


if __name__ == "__main__":
    main()
