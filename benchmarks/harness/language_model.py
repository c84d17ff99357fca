"""SmolLM2 for low_precision.py, built and quantised as in the example."""

import sys
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from . import samples
from .engines import Run
from .models import make_feeds
from .workloads import Repeat, Workload

sys.path.append(str(Path(__file__).parents[2] / "examples"))

from llama_from_safetensors import SMOLLM2, download_llama, quantize_weights


def smollm2(folder: Path) -> Path:
    """A file that exists is kept."""
    path = folder / "low_precision" / "smollm2.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".partial.onnx")
        onnx.save(download_llama(), unfinished)
        unfinished.rename(path)
    return path


def int4(source: Path, target: Path, accuracy_level: int) -> None:
    model = onnx.load(source)
    quantize_weights(model, accuracy_level)
    onnx.save(model, target)


def prompt(path: Path) -> Workload:
    return Repeat(make_feeds(path, past=0))


def predict_tokens(run: Run, path: Path, prompt_length: int) -> np.ndarray:
    """The logits after each of the first 128 tokens of 8 texts. Those after the prompt go one at a time."""
    tokenizer = Tokenizer.from_file(hf_hub_download(SMOLLM2, "tokenizer.json")).compile()
    texts = np.int64(tokenizer.encode(" ".join(samples.sentences(128))).ids[: 8 * 128]).reshape(8, 1, 128)
    empty = {name: array for name, array in make_feeds(path, past=0).items() if name.startswith("past")}
    rows = []
    for text in texts:
        cache, done = list(empty.values()), 0
        for total in range(prompt_length, 129):
            feeds = {"input_ids": text[:, done:total], "attention_mask": np.ones((1, total), np.int64)}
            logits, *cache = run(feeds | dict(zip(empty, cache, strict=True)))
            rows.append(logits[0])
            done = total
    return np.concatenate(rows)
