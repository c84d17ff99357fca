"""Compares Sardonyx with ONNX Runtime on pretrained models as PyTorch exports them.

First, with PyTorch, transformers and timm: python benchmarks/export_models.py FOLDER --pretrained
The status is 1 if any model in the folder is refused or gives other answers.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from PIL import Image
from skimage import data

import sardonyx

Array = NDArray[Any]
Run = Callable[[dict[str, Array]], list[Any]]

TOLERANCE = 1e-4
"""Of the largest difference, as a share of an output's largest magnitude."""


def generate(run: Run) -> Iterator[list[Array]]:
    """Greedy decoding from an empty cache. The second prompt is padded on the left."""
    tokens = np.array([[464, 3139, 286, 4881, 318], [50256, 50256, 7454, 2402, 257]])
    mask = (tokens != 50256).astype(np.int64)
    names = [f"past_key_values.{layer}.{kind}" for layer in range(6) for kind in ("key", "value")]
    cache = [np.zeros((2, 12, 0, 64), np.float32)] * len(names)
    for _ in range(12):
        positions = np.maximum(mask.cumsum(1) - 1, 0)[:, -tokens.shape[1] :]
        step = {"input_ids": tokens, "attention_mask": mask, "position_ids": positions}
        logits, *cache = run(step | dict(zip(names, cache, strict=True)))
        tokens = logits[:, -1:].argmax(-1)
        mask = np.pad(mask, [(0, 0), (0, 1)], constant_values=1)
        yield [logits, *cache]


def transcribe(run: Run) -> Iterator[list[Array]]:
    """Two seconds of a noisy spectrogram, then silence."""
    features = np.full((1, 80, 3000), -0.6, np.float32)
    features[:, :, :200] = np.random.default_rng(0).normal(0.2, 0.4, (80, 200))
    for tokens in ([50258], [50258, 50259, 50359, 50363, 440, 32967]):
        ids = np.array([tokens])
        yield run(
            {
                "input_features": features,
                "decoder_input_ids": ids,
                "decoder_attention_mask": np.ones_like(ids),
            }
        )


def look(run: Run, *batches: tuple[int, int, int]) -> Iterator[list[Array]]:
    """Each batch is a number of photos, a height and a width."""
    files = [Path(data.data_dir, name) for name in ("astronaut.png", "chelsea.png")]
    for count, height, width in batches:
        photos = [Image.open(file).convert("RGB").resize((width, height)) for file in files[:count]]
        pixels = np.stack([np.asarray(photo, np.float32) for photo in photos]).transpose(0, 3, 1, 2)
        yield run({"pixel_values": np.ascontiguousarray(pixels / 127.5 - 1)})


USES: dict[str, Callable[[Run], Iterator[list[Array]]]] = {
    "distilgpt2": generate,
    "whisper_tiny": transcribe,
    "vit_base": lambda run: look(run, (1, 224, 224), (2, 224, 224)),
    "detr_resnet_50": lambda run: look(run, (1, 480, 480), (2, 225, 339)),
}


def outputs_of(runtime: Any, path: Path) -> list[Array]:
    session = runtime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    use = USES[path.stem.partition("-")[0]]
    return [output for outputs in use(lambda feeds: session.run(None, feeds)) for output in outputs]


def difference(actual: Array, expected: Array) -> float:
    if actual.shape != expected.shape:
        return np.inf
    return float(np.abs(actual - expected).max() / np.abs(expected).max())


def check(path: Path) -> bool:
    expected = outputs_of(onnxruntime, path)
    try:
        actual = outputs_of(sardonyx, path)
    except Exception as error:  # The other models are still worth checking.
        print(f"{path.stem}: FAILED: {error}")
        return False
    largest = np.max([difference(*pair) for pair in zip(actual, expected, strict=True)])
    matches = bool(largest <= TOLERANCE)
    print(f"{path.stem}: {'matches' if matches else 'DIFFERS'}, to {largest:.1e}", flush=True)
    return matches


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", metavar="TEXT", help="models whose name has this text")
    arguments = parser.parse_args()
    exports = [path for name in USES for path in sorted(arguments.folder.glob(f"{name}-*.onnx"))]
    paths = [path for path in exports if arguments.only in path.stem]
    if not paths:
        parser.error(f"there are no such exports in {arguments.folder}")
    onnxruntime.disable_telemetry_events()
    results = [check(path) for path in paths]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
