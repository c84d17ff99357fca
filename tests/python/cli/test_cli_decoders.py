"""The commands make inputs for a language model by themselves."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import sardonyx
from cli_models import save_arithmetic
from decoders import FAMILIES, FEATURES, KEY_HEADS, POSITIONS, WINDOW, make_decoder
from sardonyx._tooling.decoders import Decoder

ONCE = ["--runs", 1, "--warmup", 0]


def save_decoder(family):
    onnx.save(make_decoder(family), "decoder.onnx")
    return "decoder.onnx"


@pytest.mark.parametrize("family", FAMILIES)
def test_each_command_runs_without_warnings(cli, family):
    model = save_decoder(family)
    for arguments in [
        ["bench", model, *ONCE, "--provider", "CPUExecutionProvider"],
        ["bench", model, *ONCE, "--provider", "CPUExecutionProvider", "--context", 0, "--dim", "length=20"],
        ["optimize", model, "out.onnx", "--context", 100],
        ["diff", model, "--levels", "none", "all", "--context", 20],
    ]:
        outcome = cli(*arguments)
        assert (outcome.status, outcome.err) == (0, ""), outcome
    assert cli.json("optimize", model, "out.onnx")["sample_count"] == 2


def test_the_context_sets_the_mask_and_the_caches_that_grow(cli):
    report = cli.json("profile", save_decoder("gemma"), *ONCE, "--context", 90, "--dim", "batch=2")
    assert report["inputs"] == {
        "input_ids": [2, 1],
        "attention_mask": [2, 91],
        "past_key_values.0.key": [2, KEY_HEADS, WINDOW, FEATURES],
        "past_key_values.1.value": [2, KEY_HEADS, WINDOW, FEATURES],
        "past_key_values.2.key": [2, KEY_HEADS, 90, FEATURES],
        "past_key_values.3.value": [2, KEY_HEADS, 90, FEATURES],
    }


def test_the_peer_accepts_the_same_inputs(cli):
    report = cli.json("diff", save_decoder("qwen3.5"), "--against", "onnxruntime", "--context", 9)
    assert report["seeded_inputs"]["attention_mask"] == [1, 10]


@pytest.mark.parametrize(
    ("flags", "past", "total"),
    [
        ([], 32, 33),
        (["--dim", "past=5"], 5, 6),
        (["--dim", "total=9", "--dim", "length=2"], 7, 9),
        (["ids.npy"], 32, 35),
    ],
)
def test_the_other_lengths_follow_those_that_are_given(cli, flags, past, total):
    np.save("ids.npy", np.int64([[1, 2, 3]]))
    inputs = cli.json("bench", save_decoder("plain"), *flags, *ONCE)["inputs"]
    assert (inputs["past_key_values.0.key"][2], inputs["attention_mask"][1]) == (past, total)


def test_a_joined_cache_has_the_features_of_its_new_rows(cli):
    inputs = [
        helper.make_tensor_value_info("inputs_embeds", TensorProto.FLOAT, ["batch", "length", 6]),
        helper.make_tensor_value_info("past.key", TensorProto.FLOAT, ["batch", 1, "past", "features"]),
    ]
    nodes = [
        helper.make_node("Unsqueeze", ["inputs_embeds"], ["key"], axes=[1]),
        helper.make_node("Concat", ["past.key", "key"], ["present.key"], axis=2),
    ]
    output = helper.make_tensor_value_info("present.key", TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "joined", inputs, [output])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)]), "joined.onnx")
    assert cli.json("bench", "joined.onnx", *ONCE, "--context", 5)["inputs"]["past.key"] == [1, 1, 5, 6]


def test_a_step_of_a_merged_decoder_with_an_encoder():
    ports = {
        "input_ids": (TensorProto.INT64, ["batch", "length"]),
        "cache_position": (TensorProto.INT32, ["length"]),
        "use_cache_branch": (TensorProto.BOOL, [1]),
        "encoder_attention_mask": (TensorProto.INT64, ["batch", "source"]),
        "encoder_hidden_states": (TensorProto.FLOAT, ["batch", "source", 8]),
        "past_key_values.0.decoder.key": (TensorProto.FLOAT, ["batch", 2, "past", 4]),
        "past_key_values.0.encoder.key": (TensorProto.FLOAT, ["batch", 2, "source_out", 4]),
    }
    inputs = [helper.make_tensor_value_info(name, *port) for name, port in ports.items()]
    graph = helper.make_graph([], "merged", inputs, inputs[:1])
    session = sardonyx.InferenceSession(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    )
    decoder = Decoder.find(session, {"source": 6}, {}, None)
    step = decoder.step(np.random.default_rng(0), 10, 2)
    assert step.shapes["past_key_values.0.decoder.key"] == [1, 2, 10, 4]
    assert step.shapes["past_key_values.0.encoder.key"] == [1, 2, 6, 4]
    assert step.values["encoder_attention_mask"].tolist() == [[1] * 6]
    assert step.values["cache_position"].tolist() == [10, 11]
    assert step.values["use_cache_branch"].tolist() == [True]
    assert decoder.step(np.random.default_rng(0), 0).values["use_cache_branch"].tolist() == [False]


def test_a_context_that_cannot_be_had_is_an_error(cli):
    assert "only for a decoder" in cli.error("bench", save_arithmetic(), "--context", 4)
    model = save_decoder("lfm2")
    for command in [["bench", model], ["optimize", model, "out.onnx"], ["diff", model, model]]:
        assert f"position {POSITIONS} is out of range" in cli.error(*command, "--context", POSITIONS)
