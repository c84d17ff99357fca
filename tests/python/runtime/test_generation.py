"""Decoding with a cache that grows, and the plan that serves all its lengths."""

import numpy as np
import pytest
from onnx.helper import make_node

from generate_text import generate
from llama_from_safetensors import assemble_llama, quantize_weights
from models import assert_same, ints, load, make_model, normal, run
from peer import load_peer

CONFIG = {
    "hidden_size": 64,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_hidden_layers": 2,
    "vocab_size": 50,
    "max_position_embeddings": 16,
    "rope_theta": 1e4,
    "rms_norm_eps": 1e-5,
}
LAYER = {
    "input_layernorm": [64],
    "self_attn.q_proj": [64, 64],
    "self_attn.k_proj": [32, 64],
    "self_attn.v_proj": [32, 64],
    "self_attn.o_proj": [64, 64],
    "post_attention_layernorm": [64],
    "mlp.gate_proj": [96, 64],
    "mlp.up_proj": [96, 64],
    "mlp.down_proj": [64, 96],
}


def tiny_llama(accuracy_level):
    shapes = {f"model.layers.{index}.{name}": shape for index in (0, 1) for name, shape in LAYER.items()}
    shapes |= {"model.embed_tokens": [50, 64], "model.norm": [64], "lm_head": [50, 64]}
    weights = {
        f"{name}.weight": normal(seed, *shape) / (8 if len(shape) == 2 else 1)
        for seed, (name, shape) in enumerate(shapes.items())
    }
    model = assemble_llama(weights, CONFIG)
    quantize_weights(model, accuracy_level)
    return model


def decoding_steps(session, batch, count):
    """Yields the feeds and the outputs of a prompt of 3 tokens, and then of each further token."""
    names = [value.name for value in session.get_inputs()][2:]
    cache = [np.zeros((batch, 2, 0, 16), np.float32)] * len(names)
    tokens = np.random.default_rng(0).integers(50, size=(batch, 3 + count))
    for total in range(3, 3 + count):
        feeds = {
            "input_ids": tokens[:, cache[0].shape[2] : total],
            "attention_mask": np.ones((batch, total), np.int64),
        }
        feeds |= zip(names, cache, strict=True)
        outputs = session.run(None, feeds)
        cache = outputs[1:]
        yield feeds, outputs


@pytest.mark.parametrize("accuracy_level", [0, 4])
@pytest.mark.parametrize("batch", [1, 2])
def test_each_step_has_the_bits_of_a_first_run(accuracy_level, batch):
    model = tiny_llama(accuracy_level)
    session = load(model, threads=2)
    for _ in range(2):
        for feeds, outputs in decoding_steps(session, batch, 7):
            assert_same(outputs, run(model, feeds), rtol=0, atol=0)


def test_decoding_agrees_with_the_peer():
    model = tiny_llama(0)
    peer = load_peer(model)
    for feeds, outputs in decoding_steps(load(model), 2, 7):
        assert_same(outputs, peer.run(None, feeds), atol=1e-4)
    assert list(generate(load(model), [1, 2, 3], 8)) == list(generate(peer, [1, 2, 3], 8))


def test_faults_are_found_while_the_cache_grows():
    session = load(tiny_llama(0))
    with pytest.raises(Exception, match="position 16 is out of range"):
        list(decoding_steps(session, 1, 15))
    assert len(list(decoding_steps(session, 1, 14))) == 14


def growing_model(nodes, constants=None):
    """`nodes` make "y" from "x" and "z", which grow. Most of the graph depends on neither."""
    steady = [make_node("Softmax", [f"s{i}"], [f"s{i + 1}"]) for i in range(30)]
    feeds = {"x": normal(0, 1, 4), "z": normal(0, 1, 4), "s0": normal(0, 3)}
    return make_model(nodes + steady, feeds, ["y", "s30"], constants, dynamic=True)


def growing_feeds(x_rows, z_rows):
    return {"x": normal(1, x_rows, 4), "z": normal(2, z_rows, 4), "s0": normal(3, 3)}


def test_values_of_open_lengths_are_computed_in_each_run():
    nodes = [
        make_node("Shape", ["x"], ["rows"], end=1),
        make_node("Sub", ["rows", "two"], ["start"]),
        make_node("Slice", ["z", "start", "rows"], ["last"]),
        make_node("Cast", ["rows"], ["count"], to=1),
        make_node("Mul", ["last", "count"], ["y"]),
    ]
    session = load(growing_model(nodes, {"two": ints(2)}))
    for rows in range(2, 10):
        feeds = growing_feeds(rows, 7)
        assert_same(session.run(None, feeds)[0], feeds["z"][rows - 2 : rows] * np.float32(rows))


def test_open_lengths_that_come_to_differ_are_an_error():
    session = load(
        growing_model([make_node("Add", ["x", "z"], ["sum"]), make_node("ReduceSum", ["sum"], ["y"])])
    )
    for rows in range(2, 7):
        feeds = growing_feeds(rows, rows)
        assert_same(session.run(None, feeds)[0], (feeds["x"] + feeds["z"]).sum(keepdims=True))
    with pytest.raises(Exception, match="broadcast"):
        session.run(None, growing_feeds(7, 8))


def test_bound_outputs_of_a_growing_input():
    session = load(growing_model([make_node("Neg", ["x"], ["y"])]))
    for rows in range(1, 6):
        feeds, y, binding = growing_feeds(rows, 1), np.zeros((rows, 4), np.float32), session.io_binding()
        for name, array in feeds.items():
            binding.bind_cpu_input(name, array)
        binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
        session.run_with_iobinding(binding)
        assert_same(y, -feeds["x"])
