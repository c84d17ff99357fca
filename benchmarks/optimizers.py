"""Runs the optimizer beside onnxoptimizer, onnxsim and onnxslim, and prints node counts and times."""

import argparse
import importlib
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx

from harness.engines import Feeds, OnnxRuntime
from harness.models import make_feeds

TOOLS = ["sardonyx", "onnxoptimizer", "onnxsim", "onnxslim"]
LARGEST_ERROR = 1e-4


def make_job(tool: str, source: str, destination: str) -> Callable[[], object]:
    """From file to file, with the tool's defaults and without its comparison."""
    module = importlib.import_module("sardonyx.optimizer" if tool == "sardonyx" else tool)
    return {
        "sardonyx": lambda: module.optimize_file(source, destination, compare=False),
        "onnxoptimizer": lambda: onnx.save(module.optimize(onnx.load(source), fixed_point=True), destination),
        "onnxsim": lambda: onnx.save(module.simplify(source, check_n=0)[0], destination),
        "onnxslim": lambda: onnx.save(module.slim(source), destination),
    }[tool]


def time_job(tool: str, source: str, destination: str) -> float:
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    # Two of the tools fold constants with it.
    importlib.import_module("onnxruntime").disable_telemetry_events()
    job = make_job(tool, source, destination)
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def in_fresh_process(tool: str, source: Path, destination: Path) -> float | None:
    """None if the tool fails."""
    destination.unlink(missing_ok=True)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(time_job, tool, str(source), str(destination)).result()
        except Exception:
            if tool == "sardonyx":
                raise
            return None


def count_nodes(path: Path) -> int:
    def count(nodes: list[onnx.NodeProto]) -> int:
        return sum(1 + sum(count(attribute.g.node) for attribute in node.attribute) for node in nodes)

    model = onnx.load(path, load_external_data=False)
    return count(model.graph.node) + sum(count(function.node) for function in model.functions)


def samples_of(path: Path) -> list[Feeds]:
    other = path.with_suffix(".other.npz")
    return [make_feeds(path), dict(np.load(other)) if other.exists() else make_feeds(path, 3, 37, 5)]


def run_unoptimised(path: Path, samples: list[Feeds]) -> list[object]:
    runtime = OnnxRuntime(path).runtime
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    session = runtime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    return [session.run(None, feeds) for feeds in samples]


def agrees(got: object, wanted: object) -> bool:
    if isinstance(wanted, dict):
        return agrees(np.array([got[key] for key in wanted]), np.array(list(wanted.values())))
    if isinstance(wanted, list):
        return len(got) == len(wanted) and all(map(agrees, got, wanted))
    if got.shape != wanted.shape or wanted.dtype.kind != "f":
        return np.array_equal(got, wanted)
    return bool(np.linalg.norm(got - wanted) <= LARGEST_ERROR * np.linalg.norm(wanted))


def is_right(path: Path, samples: list[Feeds], expected: list[object]) -> bool:
    try:
        onnx.checker.check_model(path)
        return agrees(run_unoptimised(path, samples), expected)
    except Exception:
        return False


def measure(path: Path, tools: list[str], rounds: int, scratch: Path) -> list[str]:
    samples = samples_of(path)
    expected = run_unoptimised(path, samples)
    output = scratch / "model.onnx"
    nodes, times = {}, {tool: [] for tool in tools}
    for index in range(rounds):
        for tool in tools:
            seconds = in_fresh_process(tool, path, output)
            if seconds is None:
                nodes[tool] = "fails"
                continue
            times[tool].append(seconds)
            if index == 0:
                nodes[tool] = (
                    f"{count_nodes(output)}{'' if is_right(output, samples, expected) else ' (wrong)'}"
                )
    ours = statistics.median(times["sardonyx"])
    ratios = [f"{statistics.median(times[tool]) / ours:.1f}" if times[tool] else "" for tool in tools[1:]]
    return [path.stem, str(count_nodes(path)), *nodes.values(), f"{ours * 1e3:.0f}", *ratios]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, default=Path("models"), help="default: %(default)s")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="default: every model in the folder")
    parser.add_argument("--peers", nargs="*", choices=TOOLS[1:], default=TOOLS[1:])
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    arguments = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    tools = ["sardonyx", *arguments.peers]
    headers = ["Model", "Nodes", *tools, "Our time, ms", *(f"{tool} / ours" for tool in tools[1:])]
    print(f"| {' | '.join(headers)} |\n|---{'|--:' * (len(headers) - 1)}|")
    with tempfile.TemporaryDirectory() as scratch:
        for path in sorted(arguments.models.glob("*.onnx")):
            if not arguments.only or path.stem in arguments.only:
                print(f"| {' | '.join(measure(path, tools, arguments.rounds, Path(scratch)))} |", flush=True)


if __name__ == "__main__":
    main()
