"""SmolLM2 with its pretrained weights, in 4 bits."""

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from generate_text import answer, generate
from llama_from_safetensors import SMOLLM2, download_llama, quantize_weights
from models import assert_same, load
from peer import load_peer

pytestmark = pytest.mark.slow


def test_example_answers_a_question():
    assert "Paris" in answer("What is the capital of France?")


def test_logits_and_tokens_are_those_of_the_peer():
    tokenizer = Tokenizer.from_file(hf_hub_download(SMOLLM2, "tokenizer.json")).compile()
    prompt = tokenizer.encode("The days of the week are Monday, Tuesday,").ids
    model = download_llama()
    quantize_weights(model, accuracy_level=0)
    session, peer = load(model, threads=2), load_peer(model)
    feeds = {value.name: np.zeros((1, 3, 0, 64), np.float32) for value in session.get_inputs()}
    feeds |= {"input_ids": np.int64([prompt]), "attention_mask": np.ones((1, len(prompt)), np.int64)}
    assert_same(session.run(None, feeds), peer.run(None, feeds), atol=1e-3)
    tokens = list(generate(session, prompt, 12))
    assert tokens == list(generate(peer, prompt, 12))
    assert tokenizer.decode(tokens).startswith(" Wednesday, Thursday")
