"""One engine's side of the benchmark of padding: real passages of mixed lengths, in batches."""

import os
import time
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

from .worker import serve

PASSAGES = 256
BATCH = 32
MOST_TOKENS = 512
QUESTION = "How does Python find the value of a name?"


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


class Bench:
    def start(self, engine: str, job: str, folder: Path, threads: int) -> dict:
        """`folder` has onnx/model.onnx and its tokenizer's files."""
        os.environ["TOKENIZERS_PARALLELISM"] = "false"
        if engine == "sardonyx":
            from sardonyx import compat

            compat.install()
        texts = passages() if job == "embed" else [(QUESTION, text) for text in passages()]
        batches = padded_batches(folder / "tokenizer.json", texts)
        self.work = (
            self.embedder(folder, threads) if job == "embed" else self.ranker(folder, threads, batches)
        )
        masks = np.concatenate([batch["attention_mask"].ravel() for batch in batches])
        return {"results": self.work(), "padding": 1 - masks.mean()}

    def embedder(self, folder: Path, threads: int):
        os.environ["SARDONYX_SKIP_PADDING"] = "1"
        from fastembed import TextEmbedding
        from fastembed.common.model_description import ModelSource, PoolingType

        name = "local/model"
        TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), 384)
        model = TextEmbedding(name, specific_model_path=str(folder), threads=threads)
        texts = passages()
        return lambda: np.array(list(model.embed(texts, batch_size=BATCH)))

    def ranker(self, folder: Path, threads: int, batches: list[dict[str, np.ndarray]]):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(str(folder / "onnx/model.onnx"), options)
        names = [value.name for value in session.get_inputs()]
        return lambda: np.concatenate(
            [session.run(None, {n: batch[n] for n in names})[0] for batch in batches]
        )

    def seconds(self) -> float:
        begin = time.perf_counter()
        self.work()
        return time.perf_counter() - begin


if __name__ == "__main__":
    serve(Bench())
