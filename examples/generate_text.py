"""Answers a question with SmolLM2 in 4 bits: python examples/generate_text.py "Why is the sky blue?" """

import sys
from collections.abc import Iterator
from itertools import takewhile

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import sardonyx
from llama_from_safetensors import SMOLLM2, download_llama, quantize_weights


def generate(session: sardonyx.InferenceSession, prompt: list[int], count: int) -> Iterator[int]:
    """Yields the likeliest token, again and again. Each run gets the cache that the one before gave."""
    inputs = [value for value in session.get_inputs() if value.name.startswith("past")]
    cache = [np.zeros((1, int(value.shape[1]), 0, int(value.shape[3])), np.float32) for value in inputs]
    tokens = prompt
    for total in range(len(prompt), len(prompt) + count):
        feeds = {"input_ids": np.array([tokens], np.int64), "attention_mask": np.ones((1, total), np.int64)}
        past = {value.name: array for value, array in zip(inputs, cache, strict=True)}
        logits, *cache = session.run(None, feeds | past)
        tokens = [int(logits[0, -1].argmax())]
        yield tokens[0]


def answer(question: str, most_tokens: int = 100) -> str:
    tokenizer = Tokenizer.from_file(hf_hub_download(SMOLLM2, "tokenizer.json")).compile()
    model = download_llama()
    quantize_weights(model)
    session = sardonyx.InferenceSession(model.SerializeToString())
    prompt = tokenizer.encode(f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n").ids
    end = tokenizer.token_to_id("<|im_end|>")
    return str(
        tokenizer.decode(list(takewhile(lambda token: token != end, generate(session, prompt, most_tokens))))
    )


if __name__ == "__main__":
    print(answer(" ".join(sys.argv[1:]) or "What is the capital of France?"))
