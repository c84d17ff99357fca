"""The com.microsoft operators, against ONNX Runtime, which defines them."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

from models import LEVELS, assert_at_every_level, assert_same, ints, load, node_model, normal, run, run_node
from peer import run_peer

onnxruntime.disable_telemetry_events()

MICROSOFT = {"domain": "com.microsoft", "opset": 21}


def peer(op_type, inputs, **arguments):
    model, feeds = node_model(op_type, inputs, **MICROSOFT, **arguments)
    if op_type == "MultiHeadAttention":
        # It cannot infer the type of the scores.
        for output in model.graph.output:
            output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def check(op_type, inputs, view=lambda outputs: outputs, **arguments):
    expected = view(peer(op_type, inputs, **arguments))
    for dynamic in (False, True):
        model, feeds = node_model(op_type, inputs, dynamic=dynamic, **MICROSOFT, **arguments)
        for level in (LEVELS[0], LEVELS[-1]):
            assert_same(view(run(model, feeds, level)), expected, rtol=1e-4, atol=2e-5)


X = normal(0, 2, 3, 8)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("Gelu", [X], {}),
        ("BiasGelu", [X, normal(1, 8)], {}),
        ("FastGelu", [X], {}),
        ("FastGelu", [X, normal(1, 8)], {}),
        ("QuickGelu", [X], {}),
        ("QuickGelu", [X], {"alpha": -0.5}),
        ("FusedMatMul", [X, normal(1, 5, 8)], {"transB": 1, "alpha": 0.5}),
        ("FusedMatMul", [normal(1, 3), X], {"transA": 1}),
        (
            "FusedMatMul",
            [normal(1, 5, 2, 3, 4), normal(2, 5, 2, 3, 6)],
            {"transA": 1, "transBatchA": 1, "transBatchB": 1},
        ),
        (
            "FusedGemm",
            [X[0], X[1], normal(1, 3)],
            {"transB": 1, "activation": "LeakyRelu", "activation_alpha": 0.2},
        ),
    ],
)
def test_activations_and_products(op_type, inputs, attributes):
    check(op_type, inputs, **attributes)


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        ("Relu", None),
        ("Tanh", None),
        ("LeakyRelu", [0.1]),
        ("Clip", [-1.0, 2.0]),
        ("HardSigmoid", [0.3, 0.4]),
    ],
)
def test_fused_conv(activation, parameters):
    inputs = [normal(0, 1, 4, 6, 6), normal(1, 6, 2, 3, 3), normal(2, 6), normal(3, 1, 6, 3, 3)]
    check(
        "FusedConv",
        inputs,
        group=2,
        strides=[2, 2],
        pads=[1] * 4,
        activation=activation,
        activation_params=parameters,
    )


@pytest.mark.parametrize("skip", [(2, 3, 8), (3, 8)])
def test_skip_norms(skip):
    inputs = [X, normal(1, *skip), normal(2, 8), normal(3, 8), normal(4, 8)]
    check("SkipLayerNormalization", inputs[:3])
    check("SkipLayerNormalization", inputs, outputs=4, epsilon=0.1)
    check("SkipSimplifiedLayerNormalization", inputs[:4], outputs=4, epsilon=0.1)


def test_embed_layer_normalization():
    words, segments = np.int32([[1, 6, 0], [2, 2, 5]]), np.int32([[0, 0, 1], [0, 1, 1]])
    tables, norm = [normal(0, 7, 8), normal(1, 5, 8)], [normal(3, 8), normal(4, 8)]
    check("EmbedLayerNormalization", [words, None, *tables, None, *norm], outputs=2)
    inputs = [words, segments, *tables, normal(2, 2, 8), *norm, 1 - segments, np.int32([[4, 2, 3]])]
    check("EmbedLayerNormalization", inputs, outputs=3, epsilon=0.01)


KEY_MASKS = [None, np.int32([2, 3]), np.int32([[1, 0, 1], [0, 1, 1]]), np.int32(normal(0, 2, 3, 3) > -1)]


@pytest.mark.parametrize("mask", [*KEY_MASKS, np.int32([3, 2, 1, 0])])
def test_attention_masks(mask):
    inputs = [X, normal(1, 8, 12), normal(2, 12), mask, None, normal(3, 1, 2, 3, 3)]
    check("Attention", inputs, num_heads=2, mask_filter_value=-3.0, scale=0.1)


def test_attention_with_narrower_values():
    check("Attention", [X, normal(1, 8, 14), normal(2, 14)], num_heads=2, qkv_hidden_sizes=[6, 6, 2])


def test_causal_attention_with_a_past():
    mask = np.int32([[1, 0, 1, 1, 1], [1, 1, 1, 1, 0]])
    inputs = [X, normal(1, 8, 12), normal(2, 12), mask, normal(3, 2, 2, 2, 2, 2)]
    check("Attention", inputs, outputs=2, num_heads=2, unidirectional=1)


@pytest.mark.parametrize("mask", KEY_MASKS)
def test_multi_head_attention_masks(mask):
    inputs = [normal(1, 2, 3, 8), X, normal(2, 2, 3, 4), normal(3, 20), mask, normal(4, 2, 1, 3, 3)]
    check("MultiHeadAttention", inputs, num_heads=2)


def test_multi_head_attention_with_caches():
    past = [normal(3, 2, 2, 4, 4), normal(4, 2, 2, 4, 4)]
    inputs = [X, normal(1, 2, 3, 8), normal(2, 2, 3, 8), normal(5, 24), None, None, *past]
    check("MultiHeadAttention", inputs, outputs=3, num_heads=2, unidirectional=1)
    check("MultiHeadAttention", inputs, outputs=4, num_heads=2)
    check("MultiHeadAttention", [X, *past, normal(5, 24)], num_heads=2)


@pytest.mark.parametrize("queries", [1, 3])
def test_causal_multi_head_attention_without_a_past(queries):
    check(
        "MultiHeadAttention", [normal(1, 2, queries, 8), X, normal(2, 2, 3, 8)], num_heads=2, unidirectional=1
    )


def test_multi_head_attention_unpacks_its_inputs():
    parts = [normal(seed, 2, 3, 8) for seed in range(3)]
    packed = np.stack([part.reshape(2, 3, 2, 4) for part in parts], axis=3)
    for inputs in ([packed], [parts[0], packed[:, :, :, 1:]]):
        assert_same(
            run_node("MultiHeadAttention", inputs, num_heads=2, **MICROSOFT),
            peer("MultiHeadAttention", parts, num_heads=2),
        )


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("positions", [ints(4), ints([0, 5, 2], [1, 1, 8])])
@pytest.mark.parametrize(
    ("input", "angles", "attributes"),
    [(X, 2, {}), (normal(0, 2, 2, 3, 4), 2, {}), (X, 1, {"num_heads": 2, "rotary_embedding_dim": 2})],
)
def test_rotary_embedding(input, angles, attributes, positions, interleaved):
    inputs = [input, positions, normal(1, 9, angles), normal(2, 9, angles)]
    check("RotaryEmbedding", inputs, interleaved=interleaved, **attributes)


def grouped_inputs(queries, past, totals):
    batch = len(totals)
    operands = [normal(seed, batch, queries, heads * 32) for seed, heads in enumerate([4, 2, 2])]
    caches = [None if past is None else normal(seed, batch, 2, past, 32) for seed in (3, 4)]
    return [*operands, *caches, np.int32(totals) - 1, np.int32(max(totals))]


def check_grouped(inputs, **attributes):
    def specified(outputs):
        """Only the rows up to each sample's length are specified."""
        return [part[sample, ..., : last + 1, :] for part in outputs for sample, last in enumerate(inputs[5])]

    check("GroupQueryAttention", inputs, specified, outputs=3, num_heads=4, kv_num_heads=2, **attributes)


@pytest.mark.parametrize(
    ("queries", "past", "totals"),
    [(4, None, [4, 2]), (4, 0, [4, 4]), (4, 7, [3, 4]), (1, 4, [5, 3]), (1, 9, [5, 3]), (3, 2, [5])],
    ids=[
        "padded prompt",
        "empty past",
        "prompt into a buffer",
        "token",
        "token into a buffer",
        "second prompt",
    ],
)
def test_group_query_attention(queries, past, totals):
    inputs = grouped_inputs(queries, past, totals)
    angles = [normal(5, 9, 8) / 2, normal(6, 9, 8) / 2]
    places = np.random.default_rng(0).integers(0, 5, (len(totals), queries))
    check_grouped(inputs, local_window_size=2, softcap=2.0, scale=0.2)
    check_grouped([np.concatenate(inputs[:3], axis=2), None, None, *inputs[3:], *angles], do_rotary=1)
    check_grouped(
        [*inputs, *angles, places, normal(7, 1, 4, queries, max(totals))], do_rotary=1, rotary_interleaved=1
    )


def test_group_query_attention_options():
    inputs = grouped_inputs(3, 2, [5])
    check_grouped(inputs, smooth_softmax=1)
    check_grouped(inputs, causal=0)
    check_grouped([*inputs, *[None] * 4, normal(5, 4)], local_window_size=3)
    inputs = grouped_inputs(1, 8, [5, 3])
    check_grouped([*inputs, *[None] * 9, np.int32([1, 1])])


@pytest.mark.parametrize(("queries", "past"), [(1, 700), (60, 0), (30, 40)])
def test_constant_sinks_are_part_of_the_attention(queries, past):
    bias = normal(7, 1, 4, queries, past + queries)
    bias[0, 1, 0] = -np.inf
    inputs = grouped_inputs(queries, past, [past + queries])
    inputs += [None, None, None, bias, np.float32([5, 0, 200, -200])]
    model, feeds = node_model(
        "GroupQueryAttention", inputs, outputs=3, num_heads=4, kv_num_heads=2, **MICROSOFT
    )
    expected = run_peer(model, feeds)
    sinks = model.graph.input.pop()
    model.graph.initializer.append(numpy_helper.from_array(feeds.pop(sinks.name), sinks.name))
    assert_at_every_level(model, feeds, expected)
    assert "Softmax" not in [step["op_type"] for step in load(model)._profile_steps(feeds)]


GROUPED = grouped_inputs(1, 2, [3])


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "message"),
    [
        ("Attention", [X, normal(1, 8, 12)], {"num_heads": 0}, "no number of heads"),
        ("Attention", [X, normal(1, 8, 12)], {"num_heads": 2, "do_rotary": 1}, "do_rotary is not supported"),
        ("MultiHeadAttention", [X, X, X], {"num_heads": 3}, "8 cannot be divided among 3 heads"),
        ("MultiHeadAttention", [X, X], {"num_heads": 2}, "value is required"),
        ("FusedGemm", [X[0], X[1].T], {"activation": "Wave"}, "'Wave' is not supported"),
        (
            "GroupQueryAttention",
            grouped_inputs(1, 2, [3]),
            {"num_heads": 4, "kv_num_heads": 2, "sliding_window_cache": 1},
            "needs a 'local_window_size'",
        ),
        *(
            (
                "GroupQueryAttention",
                inputs,
                {"num_heads": 4, "kv_num_heads": 2, "do_rotary": len(inputs) > 7},
                text,
            )
            for inputs, text in [
                ([*GROUPED[:3], normal(0, 1, 3, 2, 32), *GROUPED[4:]], "a cache must have the shape"),
                ([GROUPED[0], normal(0, 1, 2, 64), *GROUPED[2:]], "another operand for 1 of 2"),
                ([*GROUPED[:2], np.float16(GROUPED[2]), *GROUPED[3:]], "another operand is float16"),
                ([*GROUPED[:5], np.int32([3]), GROUPED[6]], "do not fit in a cache of length 3"),
                ([*GROUPED[:5], np.int32([2, 2]), GROUPED[6]], "one sequence length for each sample"),
                ([*GROUPED, normal(0, 9, 17), normal(0, 9, 17)], "34 features cannot be rotated"),
                ([*GROUPED, normal(0, 9, 8), normal(0, 8, 8)], "differ in shape"),
                ([*GROUPED, normal(0, 2, 8), normal(0, 2, 8)], "position 2 is out of range"),
            ]
        ),
    ],
)
def test_errors_name_the_cause(op_type, inputs, attributes, message):
    with pytest.raises(Exception, match=message):
        run_node(op_type, inputs, **MICROSOFT, **attributes)
