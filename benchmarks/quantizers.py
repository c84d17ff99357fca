"""Runs sardonyx.quantization and ONNX Runtime's quantiser with the same arguments, and compares them."""

import argparse
import importlib
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
from onnxruntime.quantization import quant_pre_process
from PIL import Image, ImageDraw, ImageFont

import sardonyx
from harness.engines import Feeds
from harness.models import make_feeds
from harness.report import table
from harness.samples import bert_tokens, photos, sentences

TOOLS = ["sardonyx", "onnxruntime"]
UNSIGNED = {"per_channel": True, "activation_type": "QUInt8"}
#: The function, and its arguments.
WAYS = {
    "dynamic": ("quantize_dynamic", {"extra_options": {"EnableSubgraph": True}}),
    "dynamic_channels": ("quantize_dynamic", {"per_channel": True}),
    "qdq": ("quantize_static", {}),
    "qdq_channels": ("quantize_static", UNSIGNED),
    "operators": ("quantize_static", {**UNSIGNED, "quant_format": "QOperator"}),
    "percentile": ("quantize_static", {**UNSIGNED, "calibrate_method": "Percentile"}),
    "entropy": ("quantize_static", {**UNSIGNED, "calibrate_method": "Entropy"}),
    "int4": ("MatMulNBitsQuantizer", {"block_size": 32}),
    "int4_k_quant": (
        "MatMulNBitsQuantizer",
        {"block_size": 32, "algo_config": "KQuantWeightOnlyQuantConfig"},
    ),
}
#: Each is ONNX Runtime's figure divided by ours.
RATIOS = ["Error", "Error on ORT", "Time to quantise", "Time to run", "Size"]
ENUMS = {
    "activation_type": "QuantType",
    "quant_format": "QuantFormat",
    "calibrate_method": "CalibrationMethod",
}


def texts(example: Feeds, count: int) -> list[Feeds]:
    """Of one length, since ONNX Runtime's histograms take no others."""
    stream = np.array([token for text in sentences(4 * count) for token in bert_tokens(text)])
    return [
        {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        for ids in stream[: 48 * count].reshape(count, 1, 48)
    ]


def pictures(example: Feeds, count: int) -> list[Feeds]:
    return [dict.fromkeys(example, photo) for photo in photos(count, seed=0)]


def print_on_paper(example: Feeds, count: int) -> list[Feeds]:
    _, _, height, width = example["x"].shape
    random, samples = np.random.default_rng(0), []
    for text in sentences(count):
        page = Image.new("RGB", (width, height), tuple(random.integers(190, 256, 3).tolist()))
        font = ImageFont.load_default(int(random.integers(22, 34)))
        for top in range(6, height - 30, 64):
            ImageDraw.Draw(page).text(
                (4, top), text[top // 16 :], tuple(random.integers(90, size=3).tolist()), font
            )
        samples.append({"x": np.float32(np.array(page).transpose(2, 0, 1)[None] / 127.5 - 1).copy()})
    return samples


def noise(example: Feeds, count: int) -> list[Feeds]:
    """As strong as each float input of the example."""
    random = np.random.default_rng(0)

    def like(array: np.ndarray) -> np.ndarray:
        return np.float32(random.normal(0, array.std(), array.shape)) if array.dtype == np.float32 else array

    return [{name: like(array) for name, array in example.items()} for _ in range(count)]


MODELS: dict[str, Callable[[Feeds, int], list[Feeds]]] = {
    "minilm": texts,
    "resnet50": pictures,
    "mobilenet_v2": pictures,
    "lstm": noise,
    "silero_vad_opset15": noise,
    "rapidocr_detect": print_on_paper,
    "rapidocr_orient": print_on_paper,
    "rapidocr_read": print_on_paper,
}


def time_job(tool: str, way: str, source: str, target: str, samples: list[Feeds]) -> float:
    """From file to file, without the imports."""
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    onnxruntime.disable_telemetry_events()
    function, arguments = WAYS[way]
    module = importlib.import_module(
        f"{tool}.quantization" + ".matmul_nbits_quantizer" * way.startswith("int4")
    )
    arguments = {
        key: getattr(module, ENUMS[key])[value] if key in ENUMS else value for key, value in arguments.items()
    }
    if "algo_config" in arguments:
        arguments["algo_config"] = getattr(module, arguments["algo_config"])()
    if function == "quantize_static":
        arguments["calibration_data_reader"] = SimpleNamespace(get_next=partial(next, iter(samples), None))
    start = time.perf_counter()
    if function == "MatMulNBitsQuantizer":
        quantizer = module.MatMulNBitsQuantizer(source, **arguments)
        quantizer.process()
        quantizer.model.save_model_to_file(target)
    else:
        getattr(module, function)(source, target, **arguments)
    return time.perf_counter() - start


def measure(
    session: object, samples: list[Feeds], expected: np.ndarray | None
) -> tuple[np.ndarray, float, float]:
    """The first outputs, the relative root mean square of their error, and the quickest run's seconds."""
    outputs, times = [], []
    for feeds in samples:
        start = time.perf_counter()
        outputs.append(session.run(None, feeds)[0].ravel())
        times.append(time.perf_counter() - start)
    joined = np.concatenate(outputs, dtype=np.float64)
    error = 0 if expected is None else np.linalg.norm(joined - expected) / np.linalg.norm(expected)
    return joined, float(error), min(times)


def on_one_thread(runtime: object, path: Path) -> object:
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def compare(
    source: Path, way: str, calibration: list[Feeds], held_out: list[Feeds], expected: np.ndarray
) -> list[str]:
    results = {}
    for tool in TOOLS:
        target = source.with_name(f"{tool}.onnx")
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
            try:
                seconds = pool.submit(time_job, tool, way, str(source), str(target), calibration).result()
                _, error, run_seconds = measure(on_one_thread(sardonyx, target), held_out, expected)
                _, error_there, _ = measure(on_one_thread(onnxruntime, target), held_out, expected)
                results[tool] = np.array([error, error_there, seconds, run_seconds, target.stat().st_size])
            except Exception:
                if tool == "sardonyx":
                    raise
    onnx.checker.check_model(source.with_name("sardonyx.onnx"))
    ours = results["sardonyx"]
    if "onnxruntime" not in results:
        return [f"{ours[0]:.4f}", f"{ours[2]:.2f}", *["fails"] * len(RATIOS)]
    # Errors below this are those of float32.
    ratios = results["onnxruntime"].clip(1e-5) / ours.clip(1e-5)
    return [f"{ours[0]:.4f}", f"{ours[2]:.2f}", *(f"{ratio:.2f}" for ratio in ratios)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path, help=f"ONNX files, named as in: {', '.join(MODELS)}")
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    parser.add_argument(
        "--samples", type=int, default=16, help="to calibrate on, and as many again to judge on"
    )
    arguments = parser.parse_args()
    onnxruntime.disable_telemetry_events()
    multiprocessing.set_forkserver_preload([f"{tool}.quantization" for tool in TOOLS])
    print(table(["Model", "Way", "Our error", "Our seconds", *RATIOS], []))
    for path in arguments.paths:
        samples = MODELS.get(path.stem, noise)(make_feeds(path, length=32), 2 * arguments.samples)
        calibration, held_out = samples[: arguments.samples], samples[arguments.samples :]
        expected, _, _ = measure(on_one_thread(sardonyx, path), held_out, None)
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "float.onnx")
            quant_pre_process(path, source, skip_symbolic_shape=True)
            for way in arguments.ways:
                cells = [path.stem, way, *compare(source, way, calibration, held_out, expected)]
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
