"""Measures the time and the working memory of a transformer on one long text, beside ONNX Runtime."""

import argparse
import importlib
import json
import multiprocessing
import os
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from loaded_memory import megabytes


class Result(NamedTuple):
    milliseconds: float
    working_megabytes: float
    # Of each attention, in Sardonyx only.
    attention_milliseconds: list[float]
    output: np.ndarray

    def cells(self) -> str:
        return f"{self.milliseconds:.0f} | {self.working_megabytes:.0f}"


def text_of(session: Any, tokens: int, padding: int) -> dict[str, np.ndarray]:
    """The padding is on the left, and a decoder's cache is empty."""
    feeds = {
        "input_ids": np.random.default_rng(0).integers(1, 1000, (1, tokens)),
        "attention_mask": (np.arange(tokens) >= padding).astype(np.int64)[None],
        "position_ids": np.arange(tokens)[None],
    }
    return {
        port.name: feeds[port.name]
        if port.name in feeds
        else np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32)
        for port in session.get_inputs()
    }


def measure(package: str, tokens: int, arguments: argparse.Namespace, folder: str) -> Result:
    runtime = importlib.import_module(package)
    options = runtime.SessionOptions()
    options.intra_op_num_threads = arguments.threads
    options.enable_profiling = package == "sardonyx"
    options.profile_file_prefix = f"{folder}/trace"
    session = runtime.InferenceSession(arguments.model, options, providers=["CPUExecutionProvider"])
    feeds = text_of(session, tokens, round(tokens * arguments.padding))
    before = megabytes("VmRSS")
    # Forgets the peak of loading.
    Path("/proc/self/clear_refs").write_text("5")
    output = session.run(None, feeds)[0]
    working = megabytes("VmHWM") - before
    start = time.perf_counter()
    session.run(None, feeds)
    milliseconds = 1000 * (time.perf_counter() - start)
    events = json.loads(Path(session.end_profiling()).read_text()) if options.enable_profiling else []
    attentions = [
        event["dur"] / 1000
        for event in events
        if event.get("args", {}).get("op_name", "").endswith("Attention")
    ]
    return Result(milliseconds, working, attentions[len(attentions) // 2 :], output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--tokens", type=int, nargs="+", default=[1024, 2048, 4096, 8192])
    parser.add_argument("--padding", type=float, default=0, help="the share of the tokens that is padding")
    parser.add_argument("--peer-tokens", type=int, default=4096, help="the most that ONNX Runtime is given")
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    print("| Tokens | ms | MB | Each attention, ms | ONNX Runtime: ms | MB |\n|--:|--:|--:|--:|--:|--:|")
    with (
        multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool,
        tempfile.TemporaryDirectory() as folder,
    ):
        for tokens in arguments.tokens:
            ours = pool.apply(measure, ("sardonyx", tokens, arguments, folder))
            attentions = ", ".join(f"{figure:.0f}" for figure in ours.attention_milliseconds)
            peer_cells = "- | -"
            if tokens <= arguments.peer_tokens:
                peer = pool.apply(measure, ("onnxruntime", tokens, arguments, folder))
                np.testing.assert_allclose(ours.output, peer.output, atol=1e-4 * np.abs(peer.output).max())
                peer_cells = peer.cells()
            print(f"| {tokens} | {ours.cells()} | {attentions} | {peer_cells} |", flush=True)


if __name__ == "__main__":
    main()
