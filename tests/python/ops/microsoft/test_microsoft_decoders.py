"""The com.microsoft operators of language models: mixtures of experts, recurrent layers and 4-bit floats."""

import numpy as np
import pytest
from onnx import numpy_helper

from microsoft import MICROSOFT, assert_as_peer, run_microsoft
from models import assert_same, load, node_model, normal, run
from peer import run_peer

EXPERTS, HIDDEN, INNER = 4, 32, 96
TOKENS = normal(0, 2, 3, HIDDEN)
SCORES = normal(1, 6, EXPERTS)
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}
ACTIVATIONS = [
    *({"activation_type": name} for name in ("relu", "gelu", "silu", "identity")),
    SWIGLU,
    SWIGLU | {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 0.5},
]


def codes(seed, *shape):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def float_layers(width=INNER):
    first = [normal(2, EXPERTS, width, HIDDEN) / 6, normal(3, EXPERTS, width)]
    return [*first, normal(4, EXPERTS, HIDDEN, INNER) / 9, normal(5, EXPERTS, HIDDEN)]


def quantized_layers(bits, block_size=None, has_zero_points=False, width=INNER, hidden=HIDDEN, inner=INNER):
    """Inputs 2 to 13 of QMoE."""
    layers, zero_points = [], []
    for outputs, inputs in ((width, hidden), (hidden, inner)):
        shape = (EXPERTS, outputs, inputs // block_size) if block_size else (EXPERTS, outputs)
        scales = normal(inputs, *shape) / 2 ** (bits + 2)
        layers += [codes(inputs, EXPERTS, outputs, inputs * bits // 8), scales, normal(3, EXPERTS, outputs)]
        zero_points.append(codes(1, *shape[:-1], -(-shape[-1] * bits // 8)) if has_zero_points else None)
    return [*layers, None, None, None, *zero_points, None]


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=str)
@pytest.mark.parametrize(("k", "normalizes"), [(1, 0), (2, 1), (4, 0)])
def test_experts(activation, k, normalizes):
    width = INNER * (2 if "swiglu_fusion" in activation else 1)
    arguments = activation | {"k": k, "normalize_routing_weights": normalizes}
    assert_as_peer("MoE", [TOKENS, SCORES, *float_layers(width)], **arguments)
    assert_as_peer("QMoE", [TOKENS, SCORES, *quantized_layers(4, width=width)], **arguments)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("block_size", [None, 16, 32])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_quantized_experts(bits, block_size, has_zero_points):
    inputs = [TOKENS, SCORES, *quantized_layers(bits, block_size, has_zero_points)]
    assert_as_peer("QMoE", inputs, k=2, expert_weight_bits=bits, block_size=block_size)


def constant_experts(inputs, **arguments):
    """A QMoE whose layers are initializers, with its feeds."""
    model, feeds = node_model("QMoE", inputs, dynamic=True, **MICROSOFT, **arguments)
    for value in list(model.graph.input)[2:]:
        model.graph.initializer.append(numpy_helper.from_array(feeds.pop(value.name), value.name))
        model.graph.input.remove(value)
    return model, feeds


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("block_size", [None, 16, 64])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_packed_experts(bits, block_size, has_zero_points):
    layers = quantized_layers(bits, block_size, has_zero_points, width=384, hidden=128, inner=192)
    inputs = [normal(0, 40, 128), normal(1, 40, EXPERTS), *layers]
    arguments = SWIGLU | {"k": 2, "expert_weight_bits": bits, "block_size": block_size}
    model, feeds = constant_experts(inputs, **arguments)
    assert [step["kernel"] for step in load(model)._profile_steps(feeds)] == ["blocked experts"]
    [together] = run(model, feeds, threads=2)
    assert_same(run(model, {name: array[-1:] for name, array in feeds.items()}), [together[-1:]], 0, 0)
    if bits == 8 and block_size:
        # A float's last bit may change a byte, and with it the rest of that token.
        errors = np.abs(together - run_peer(model, feeds)[0]).max(axis=1)
        assert np.mean(errors < 2e-4) >= 0.8
        assert errors.max() < 0.05
    elif (bits, block_size) == (2, 64):
        # ONNX Runtime rounds more coarsely here, so our unpacked form is the reference.
        assert_same([together], run_microsoft("QMoE", inputs, **arguments), 1e-4, 1e-3)
    else:
        assert_same([together], run_peer(model, feeds), 1e-4, 2e-4)


@pytest.mark.parametrize(
    ("bits", "block_size", "level", "hidden", "least", "most"),
    [
        (8, 32, 0, 128, 1e-3, 3e-2),
        (8, 256, 1, 256, 1e-3, 3e-2),
        (8, 512, 4, 512, 0, 2e-6),
        (8, None, 4, 128, 0, 2e-6),
        (4, 32, 0, 128, 0, 2e-6),
        (4, 32, 4, 128, 1e-3, 3e-2),
        (4, 512, 4, 512, 0, 2e-6),
        (2, 32, 0, 128, 2e-6, 1e-4),
        (2, 512, 4, 512, 2e-6, 1e-4),
        (2, 16, 4, 128, 0, 2e-6),
        (2, 32, 4, 96, 0, 2e-6),
    ],
)
def test_experts_round_their_rows_only_where_the_peer_does(bits, block_size, level, hidden, least, most):
    layers = quantized_layers(bits, block_size, width=hidden, hidden=hidden, inner=hidden)
    inputs = [normal(0, 6, hidden), SCORES, *layers]
    arguments = {"k": 2, "expert_weight_bits": bits, "block_size": block_size, "accuracy_level": level}
    [exact] = run_microsoft("QMoE", inputs, **arguments)
    ours, peers = (
        np.linalg.norm(runner(*constant_experts(inputs, **arguments))[0] - exact) / np.linalg.norm(exact)
        for runner in (run, run_peer)
    )
    assert least <= ours < most
    # The peer has tables for 2 bits only on some processors.
    assert ours < 1.05 * peers + (most if bits == 2 else 2e-6)


@pytest.mark.parametrize("bits", [2, 8])
@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_rounded_tokens_do_not_affect_one_another(bits, special):
    tokens, scores = normal(0, 150, 128), normal(1, 150, EXPERTS)
    tokens[1] = 0
    tokens[2, 5] = special
    layers = quantized_layers(bits, 32, True, width=128, hidden=128, inner=128)
    model, feeds = constant_experts([tokens, scores, *layers], k=4, expert_weight_bits=bits, block_size=32)
    [together] = run(model, feeds, threads=3)
    assert np.isnan(together[2]).all()
    assert np.isfinite(np.delete(together, 2, axis=0)).all()
    for part in (slice(1), slice(1, 4), slice(64, 69), slice(140, 150)):
        assert_same(run(model, {name: array[part] for name, array in feeds.items()}), [together[part]], 0, 0)


@pytest.mark.parametrize("index", [2, 3, 4, 5, 6, 7, 11, 12])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_constant_experts_with_a_wrong_shape_are_refused(index, axis):
    inputs = [TOKENS, SCORES, *quantized_layers(4, 16, True)]
    inputs[index] = inputs[index].repeat(5, axis)
    with pytest.raises(Exception, match=r"must have the shape|blocks"):
        run(*constant_experts(inputs))


@pytest.mark.parametrize("normalizes", [0, 1])
@pytest.mark.parametrize("weights", [abs(normal(6, 6, EXPERTS)), normal(6, 6, EXPERTS), 0 * SCORES])
def test_experts_with_weights_apart_from_their_scores(normalizes, weights):
    inputs = [TOKENS, SCORES, *quantized_layers(4), weights]
    assert_as_peer("QMoE", inputs, k=2, normalize_routing_weights=normalizes)


def test_experts_with_tied_scores_older_shapes_and_no_bias():
    first, _, second, _ = float_layers()
    layers = [first.reshape(EXPERTS, HIDDEN, INNER), None, second.reshape(EXPERTS, INNER, HIDDEN)]
    assert_as_peer("MoE", [TOKENS.reshape(6, HIDDEN), np.round(SCORES), *layers], k=2)


@pytest.mark.parametrize("op_type", ["MoE", "QMoE"])
def test_a_token_has_the_same_bits_alone_and_among_many(op_type):
    tokens, scores = normal(0, 150, HIDDEN), normal(1, 150, EXPERTS)
    layers = float_layers() if op_type == "MoE" else quantized_layers(4)
    assert_as_peer(op_type, [tokens, scores, *layers], k=2)
    [together] = run_microsoft(op_type, [tokens, scores, *layers], k=2)
    assert_same(run_microsoft(op_type, [tokens[-1:], scores[-1:], *layers], k=2), [together[-1:]], 0, 0)


def test_experts_that_are_not_chosen_are_not_read():
    scores = SCORES - np.float32([0, 0, 0, 99])
    layers = float_layers()
    expected = run_microsoft("MoE", [TOKENS, scores, *layers], k=3)
    for layer in layers:
        layer[3] = np.nan
    scores[0, 0] = np.nan
    expected[0][0, 0] = np.nan
    assert_same(run_microsoft("MoE", [TOKENS, scores, *layers], k=3), expected, 0, 0)


@pytest.mark.parametrize("index", [1, 2, 3, 4, 5, 6, 7, 11, 12])
@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("block_size", [None, 16])
def test_experts_with_a_wrong_shape_are_refused(index, axis, block_size):
    inputs = [TOKENS, SCORES, *quantized_layers(4, block_size, True)]
    inputs[index] = inputs[index].repeat(5, axis)
    with pytest.raises(Exception, match=r"must have the shape|blocks"):
        run_microsoft("QMoE", inputs)


@pytest.mark.parametrize("quant_type", [0, 1])
@pytest.mark.parametrize(("depth", "columns", "block_size"), [(64, 5, 32), (19, 7, 16), (45, 37, 16)])
def test_bnb4(quant_type, depth, columns, block_size):
    weights = [codes(0, (depth * columns + 1) // 2), normal(1, -(-depth * columns // block_size))]
    arguments = {"K": depth, "N": columns, "block_size": block_size, "quant_type": quant_type}
    assert_as_peer("MatMulBnb4", [normal(2, 2, 3, depth), *weights], **arguments)

    # ONNX Runtime reads memory that it has not set for this form.
    [matrix] = run_microsoft("MatMulBnb4", [np.eye(depth, dtype=np.float32), *weights], **arguments)
    x = normal(3, 2, columns)
    assert_same(run_microsoft("MatMulBnb4", [x, *weights], transB=0, **arguments), [x @ matrix.T])
    with pytest.raises(Exception, match="absmax must have"):
        run_microsoft("MatMulBnb4", [normal(2, depth), weights[0], weights[1][1:]], **arguments)


@pytest.mark.parametrize(
    ("op_type", "inputs", "arguments"),
    [
        ("CausalConvWithState", [normal(0, 2, 6, 5), normal(1, 6, 1, 3)], {"outputs": 2}),
        (
            "CausalConvWithState",
            [normal(0, 2, 5, 2, 3), normal(1, 6, 1, 3), normal(2, 6), normal(3, 2, 4, 2, 3)],
            {"outputs": 2, "channels_last": 1, "dilation": 2, "activation": "silu"},
        ),
        ("LinearAttentionGate", [TOKENS * 30, normal(1, HIDDEN), normal(2, HIDDEN), TOKENS], {"outputs": 2}),
        ("LinearAttentionGate", [TOKENS, normal(1, HIDDEN), normal(2, HIDDEN)], {}),
        ("GatedRMSNorm", [TOKENS, normal(1, 8), -TOKENS], {"epsilon": 0.1}),
        ("GatedRMSNorm", [TOKENS, normal(1, HIDDEN), -TOKENS], {"activation": "sigmoid"}),
        (
            "MatMulNBits",
            [normal(0, 3, 0), codes(0, 2, 0, 8), normal(0, 2, 0)],
            {"K": 0, "N": 2, "block_size": 16},
        ),
        (
            "MatMulNBits",
            [TOKENS, codes(0, 0, 2, 8), normal(0, 0, 2)],
            {"K": HIDDEN, "N": 0, "block_size": 16},
        ),
        ("MatMulNBits", [TOKENS, codes(0, 5, 0, 0), normal(0, 0)], {"K": HIDDEN, "N": 5, "block_size": 16}),
        ("RotaryEmbedding", [TOKENS, np.int64([1]), normal(1, 9, 8), normal(2, 9, 8)], {"scale": 3.0}),
        ("GatedAdd", [TOKENS, TOKENS**2, normal(1, 2, 3, 1)], {}),
        ("ScaledSiLU", [TOKENS], {"alpha": 0.3}),
        ("ScaledSiLU", [TOKENS, np.float16(2)], {"alpha": 0.3}),
    ],
    ids=lambda value: "" if isinstance(value, list) else str(value),
)
def test_layers(op_type, inputs, arguments):
    assert_as_peer(op_type, inputs, **arguments)


def test_a_product_whose_weights_are_left_out_is_its_bias():
    inputs = [TOKENS, codes(0, 0, 2, 8), normal(0, 0), None, None, normal(1, 5)]
    results = run_microsoft("MatMulNBits", inputs, K=HIDDEN, N=5, block_size=16)
    assert_same(results, [np.tile(inputs[-1], (2, 3, 1))], 0, 0)


@pytest.mark.parametrize("rule", ["linear", "gated", "delta", "gated_delta"])
@pytest.mark.parametrize(("queries", "keys", "states"), [(2, 2, 2), (2, 2, 4), (4, 1, 2), (2, 4, 4)])
def test_linear_attention(rule, queries, keys, states):
    inputs = [normal(0, 2, 3, queries * 4), normal(1, 2, 3, keys * 4) / 2, normal(2, 2, 3, states * 5)]
    inputs += [normal(3, 2, states, 4, 5), -abs(normal(4, 2, 3, states)), abs(normal(5, 2, 3, states))]
    assert_as_peer(
        "LinearAttention", inputs, outputs=2, update_rule=rule, q_num_heads=queries, kv_num_heads=states
    )


@pytest.mark.parametrize("layout", [0, 1])
@pytest.mark.parametrize(
    ("x", "arguments"),
    [
        (TOKENS, {"num_heads": 2}),
        (normal(0, 2, 2, 3, 16), {"interleaved": 1, "scale": 1.5}),
        (normal(0, 2, 3, 40), {"num_heads": 2, "rotary_embedding_dim": 16}),
    ],
)
def test_rotation_by_three_positions(layout, x, arguments):
    inputs = [x, np.int64(codes(0, 3, 2, 3) % 9), normal(1, 9, 8), normal(2, 9, 8)]
    assert_as_peer("MRotaryEmbedding", inputs, mrope_section=[4, 3, 1], mrope_layout=layout, **arguments)
