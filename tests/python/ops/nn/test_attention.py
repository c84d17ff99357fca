"""Attention, FlexAttention, LinearAttention and RotaryEmbedding, against onnx.reference."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from models import assert_at_every_level, assert_same, ints, make_model, node_model, normal, run, run_node

Q, K, V = normal(0, 2, 4, 3, 8), normal(1, 2, 2, 5, 8), normal(2, 2, 2, 5, 6)
PAST = [normal(3, 2, 2, 2, 8), normal(4, 2, 2, 2, 6)]


def flat(heads):
    return heads.swapaxes(1, 2).reshape(heads.shape[0], heads.shape[2], heads.shape[1] * heads.shape[3])


@pytest.mark.parametrize("mode", range(4))
@pytest.mark.parametrize(
    ("extra", "attributes"),
    [
        ([], {"scale": 0.3}),
        ([normal(5, 4, 3, 5)], {"left_window_size": 1, "right_window_size": 1}),
        ([normal(5, 2, 1, 3, 4) > 0.3], {"is_causal": 1}),
        ([normal(5, 3, 7), *PAST], {"is_causal": 1, "left_window_size": 2}),
        ([normal(5, 3, 4), None, None, ints(2, 4)], {"is_causal": 1}),
        ([None, None, None, ints(0, 5)], {}),
    ],
)
def test_attention_with_its_scores(extra, attributes, mode):
    for dynamic in (False, True):
        assert_at_every_level(
            *node_model(
                "Attention",
                [Q, K, V, *extra],
                outputs=4,
                dynamic=dynamic,
                qk_matmul_output_mode=mode,
                **attributes,
            )
        )


def test_softcap_comes_after_the_raw_scores():
    assert_at_every_level(
        *node_model("Attention", [Q, K, V], outputs=4, softcap=1.5, qk_matmul_output_mode=1)
    )
    # The specification says that mode 0 is the raw product; onnx.reference caps it.
    raw = run_node("Attention", [Q, K, V], outputs=4, softcap=1.5, scale=1.0)[3]
    assert_same(raw, Q @ K.repeat(2, axis=1).swapaxes(2, 3))


@pytest.mark.parametrize("dynamic", [False, True])
def test_attention_of_rank_3(dynamic):
    inputs = [flat(Q), flat(K), flat(V), None, *PAST]
    assert_at_every_level(
        *node_model("Attention", inputs, outputs=3, dynamic=dynamic, q_num_heads=4, kv_num_heads=2)
    )


def test_attention_with_empty_sequences():
    heads = {"q_num_heads": 4, "kv_num_heads": 2}
    assert run_node("Attention", [flat(Q[:, :, :0]), flat(K), flat(V)], **heads)[0].shape == (2, 0, 24)
    assert_same(run_node("Attention", [Q, K[:, :, :0], V[:, :, :0]]), [np.zeros((2, 4, 3, 6), np.float32)])


def test_attention_with_extreme_windows_and_lengths():
    most = np.iinfo(np.int64).max
    plain = run_node("Attention", [Q, K, V])
    assert_same(run_node("Attention", [Q, K, V], left_window_size=most, right_window_size=most), plain)
    output = run_node("Attention", [Q, K, V, None, None, None, ints(most, -most)], is_causal=1)[0]
    assert_same([output[0], output[1]], [plain[0][0], np.zeros_like(output[1])])


def test_nan_in_a_query_reaches_only_its_row():
    query = Q.copy()
    query[0, 1, 2, 3] = np.nan
    np.testing.assert_array_equal(
        np.argwhere(np.isnan(run_node("Attention", [query, K, V])[0]).any(-1)), [[0, 1, 2]]
    )


def test_attention_mixes_float_types():
    output, _, present = run_node(
        "Attention", [Q, K, np.float64(V)], outputs=3, softmax_precision=TensorProto.DOUBLE
    )
    assert_same([output, present], [run_node("Attention", [Q, K, V])[0], np.float64(V)])


def test_flex_attention_modifier_reads_an_outer_value():
    add_bias = helper.make_graph(
        [helper.make_node("Add", ["scores", "bias"], ["biased"])],
        "add_bias",
        [helper.make_tensor_value_info("scores", TensorProto.FLOAT, None)],
        [helper.make_tensor_value_info("biased", TensorProto.FLOAT, None)],
    )
    feeds = {"q": Q, "k": K, "v": V, "bias": normal(5, 3, 5)}
    node = helper.make_node(
        "FlexAttention", ["q", "k", "v"], ["y"], domain="ai.onnx.preview", score_mod=add_bias
    )
    assert_at_every_level(
        make_model([node], feeds, ["y"], dynamic=True), feeds, run_node("Attention", [*feeds.values()])
    )


@pytest.mark.parametrize("length", [0, 3])
@pytest.mark.parametrize(
    ("rule", "heads", "decay", "beta"),
    [
        ("linear", (4, 2, 0), None, None),
        ("gated", (2, 2, 0), 2 * 5, None),
        ("delta", (2, 1, 0), None, 1),
        ("gated_delta", (2, 2, 6), 6, 6),
    ],
)
def test_linear_attention(rule, heads, decay, beta, length):
    states = max(heads[1:])
    widths = [heads[0] * 5, heads[1] * 5, states * 3, None, decay, beta]
    inputs = [width and normal(seed, 2, length, width) / 2 for seed, width in enumerate(widths)]
    inputs[3] = normal(9, 2, states, 5, 3)
    names = dict(zip(["q_num_heads", "kv_num_heads", "v_num_heads"], heads, strict=True))
    model, feeds = node_model("LinearAttention", inputs, outputs=3, dynamic=True, update_rule=rule, **names)
    assert_at_every_level(model, feeds)
    assert_same(run(model, feeds, threads=2), run(model, feeds), rtol=0, atol=0)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("input", [Q, flat(Q)])
def test_partial_rotary_embedding(input, interleaved):
    attributes = {"num_heads": 4, "rotary_embedding_dim": 6, "interleaved": interleaved, "dynamic": True}
    assert_at_every_level(
        *node_model(
            "RotaryEmbedding", [input, normal(1, 9, 3), normal(2, 9, 3), ints([8, 0, 2])], **attributes
        )
    )
    assert_at_every_level(
        *node_model("RotaryEmbedding", [input, normal(1, 2, 3, 3), normal(2, 2, 3, 3)], **attributes)
    )


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "message"),
    [
        ("Attention", [flat(Q), flat(K), flat(V)], {}, "need the attributes 'q_num_heads'"),
        ("Attention", [Q[:, :3], K, V], {}, "3 heads of the query cannot share 2"),
        ("Attention", [Q, V, V], {}, "size 8, but the key's have size 6"),
        ("Attention", [Q, K, V[:, :, :4]], {}, "5 keys, but 4 values"),
        ("Attention", [Q, K, V, normal(0, 3, 6)], {}, "cannot be broadcast"),
        ("Attention", [Q, K, V, None, PAST[0]], {}, "given together"),
        ("Attention", [Q, K, V, None, None, None, ints(1, 2, 3)], {}, "3 sequence lengths for a batch of 2"),
        (
            "RotaryEmbedding",
            [Q, normal(0, 3, 4), normal(0, 3, 4), ints([0, 1, 3])],
            {},
            "position 3 is out of range",
        ),
        ("RotaryEmbedding", [Q, normal(0, 2, 3, 5), normal(0, 2, 3, 5)], {}, "8 features takes half"),
        (
            "LinearAttention",
            [flat(Q)] * 3,
            {"q_num_heads": 4, "kv_num_heads": 4, "outputs": 2},
            "needs a decay input",
        ),
        (
            "LinearAttention",
            [flat(Q), flat(K), flat(V)],
            {"q_num_heads": 4, "kv_num_heads": 2, "update_rule": "linear", "outputs": 2},
            r"key has the shape \[2, 5, 16\]",
        ),
    ],
)
def test_errors_name_the_cause(op_type, inputs, attributes, message, dynamic):
    with pytest.raises(Exception, match=message):
        run_node(op_type, inputs, dynamic=dynamic, **attributes)
