"""Measures the resident memory that loading each model adds to a fresh process, beside ONNX Runtime."""

import argparse
import importlib
import multiprocessing
import os
import re
from pathlib import Path

PACKAGES = ["sardonyx", "onnxruntime"]


def megabytes(field: str) -> float:
    [kibibytes] = re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024 / 1e6


def measure(package: str, model: Path) -> tuple[float, float]:
    """What the session holds, and the most that loading took."""
    runtime = importlib.import_module(package)
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    before = megabytes("VmRSS")
    session = runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    held = megabytes("VmRSS") - before
    del session
    return held, megabytes("VmHWM") - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    models = parser.parse_args().models
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    print("| Model | File, MB | Held | Peak | ONNX Runtime: held | Peak |\n|---|--:|--:|--:|--:|--:|")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for model in models:
            figures = [figure for package in PACKAGES for figure in pool.apply(measure, (package, model))]
            cells = " | ".join(f"{figure:.0f}" for figure in [model.stat().st_size / 1e6, *figures])
            print(f"| {model} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
