"""One engine's side of the benchmark of padding: real passages of mixed lengths, in batches."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

from .worker import serve

PASSAGES = 256
BATCH = 32
MOST_TOKENS = 512
QUESTION = "How does Python find the value of a name?"
Work = Callable[[], np.ndarray]


def passages() -> list[str]:
    """Paragraphs of prose from the Python language reference, in an order that ignores their lengths."""
    found = [" ".join(text.split()) for name in sorted(topics) for text in topics[name].split("\n\n")]
    prose = list(dict.fromkeys(text for text in found if text[:1].isupper() and text.endswith((".", ":"))))
    return [prose[index] for index in np.random.default_rng(0).permutation(len(prose))[:PASSAGES]]


def padded_batches(tokenizer_file: Path, texts: list) -> list[dict[str, np.ndarray]]:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(tokenizer_file))
    tokenizer.enable_truncation(MOST_TOKENS)
    tokenizer.enable_padding()
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    batches = [tokenizer.encode_batch(texts[first : first + BATCH]) for first in range(0, len(texts), BATCH)]
    return [
        {name: np.array([getattr(row, field) for row in batch]) for name, field in fields.items()}
        for batch in batches
    ]


def through_chromadb(folder: Path, scratch: Path) -> Work:
    """It pads every batch to 256 tokens, and chooses its own threads."""
    os.environ.update(SARDONYX_SKIP_PADDING="1", ANONYMIZED_TELEMETRY="False")
    from chromadb.utils.embedding_functions.onnx_mini_lm_l6_v2 import ONNXMiniLM_L6_V2

    # With all these in place it downloads nothing. It reads only the first two.
    (scratch / "onnx").mkdir()
    (scratch / "onnx/model.onnx").symlink_to((folder / "onnx/model.onnx").resolve())
    (scratch / "onnx/tokenizer.json").symlink_to((folder / "tokenizer.json").resolve())
    for name in ["config.json", "special_tokens_map.json", "tokenizer_config.json", "vocab.txt"]:
        (scratch / "onnx" / name).touch()
    ONNXMiniLM_L6_V2.DOWNLOAD_PATH = scratch
    embed, texts = ONNXMiniLM_L6_V2(), passages()
    return lambda: np.array(embed(texts))


def through_fastembed(folder: Path, threads: int) -> Work:
    """It sorts the passages by length, which leaves little padding."""
    os.environ["SARDONYX_SKIP_PADDING"] = "1"
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "local/model"
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), 384)
    model, texts = TextEmbedding(name, specific_model_path=str(folder), threads=threads), passages()
    return lambda: np.array(list(model.embed(texts, batch_size=BATCH)))


def ranking(folder: Path, threads: int) -> Work:
    """With default options, and each batch padded to its longest pair."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(str(folder / "onnx/model.onnx"), options)
    batches = padded_batches(folder / "tokenizer.json", [(QUESTION, text) for text in passages()])
    return lambda: np.concatenate([session.run(None, batch)[0] for batch in batches])


class Bench:
    def start(self, engine: str, job: str, folder: Path, threads: int, scratch: Path) -> np.ndarray:
        """`folder` has onnx/model.onnx and the tokenizer's files."""
        os.environ["TOKENIZERS_PARALLELISM"] = "false"
        if engine == "sardonyx":
            from sardonyx import compat

            compat.install()
        if job == "chromadb":
            self.work = through_chromadb(folder, scratch)
        else:
            self.work = (through_fastembed if job == "fastembed" else ranking)(folder, threads)
        return self.work()

    def seconds(self) -> float:
        begin = time.perf_counter()
        self.work()
        return time.perf_counter() - begin


if __name__ == "__main__":
    serve(Bench())
