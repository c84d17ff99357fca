"""A fusion whose pattern is there, but which does not happen, has a reason."""

import numpy as np
import pytest

from formulas import formula_model
from models import Level, load, normal

X = {"x": normal(0, 2, 4, 8)}
IMAGE = {"x": normal(0, 1, 2, 4, 4)}
HEADS = {"q": normal(0, 1, 2, 4, 8), "k": normal(1, 1, 2, 8, 4), "v": normal(2, 1, 2, 4, 8)}
CONSTANTS = {
    "last": [-1],
    "middle": [1],
    "epsilon": 0.25,
    "tenth": 0.1,
    "gain": normal(1, 8),
    "w": normal(2, 2, 2, 1, 1),
    "far_bias": np.float32([1e9, 1e9]),
    "along_width": normal(3, 4),
    "matrix": np.arange(64, dtype=np.int8).reshape(8, 8),
    "zero": np.int8(0),
    "row_scales": np.linspace(1, 2, 8, dtype=np.float32),
}
SWISH = "s = Sigmoid(x) y = Mul(x, s)"
RMS_NORM = "p = Mul(x, x) m = ReduceMean(p, {}) s = Add(m, epsilon) r = Sqrt(s) y = Div(x, r)"
ATTENTION = "s = MatMul(q, k) t = Mul(s, tenth) p = Softmax<axis = {}>(t) y = MatMul(p, v)"
QUANTIZED = """c = QuantizeLinear(x, tenth, zero) d = DequantizeLinear(c, tenth, zero)
    e = DequantizeLinear<axis = {}>(matrix, row_scales) y = MatMul(d, e)"""


def declined(text, feeds, **options):
    session = load(formula_model(text, feeds, CONSTANTS, **options), Level.ORT_ENABLE_ALL)
    return session._native_session().declined_rewrites()


@pytest.mark.parametrize(
    ("text", "feeds"),
    [
        (SWISH, X),
        ("s = Tanh(x) y = Mul(x, s)", X),
        (RMS_NORM.format("last"), X),
        (ATTENTION.format(-1), HEADS),
        (QUANTIZED.format(1), X),
        ("p = Softmax(q) y = MatMul(p, k)", HEADS),
        ("c = Conv(x, w) y = Mul(c, tenth)", IMAGE),
    ],
)
def test_a_fusion_that_happens_or_is_not_there_is_silent(text, feeds):
    assert declined(text, feeds) == []


@pytest.mark.parametrize(
    ("text", "feeds", "rule", "reason"),
    [
        ("s = Sigmoid(x) u = Mul(x, s) y = Sub(u, s)", X, "fuse_swish", "'s' has another reader"),
        (SWISH, {"x": np.ones(3)}, "fuse_swish", "the type is float64"),
        ("s = HardSigmoid(x) y = Mul(x, s)", X, "fuse_hard_swish", "not x / 6 + 0.5"),
        (RMS_NORM.format("middle"), X, "fuse_rms_norm", "not over the last axes"),
        (ATTENTION.format(2), HEADS, "fuse_attention", "not over the last axis"),
        (
            "s = MatMul(q, k) p = Softmax(s) u = MatMul(p, v) n = MatMul(s, v) y = Sub(u, n)",
            HEADS,
            "fuse_attention",
            "'s' has another reader",
        ),
        ("c = Conv(x, w, far_bias) y = Mul(c, tenth)", IMAGE, "fold_into_conv", "would cost accuracy"),
        ("c = Conv(x, w) y = Add(c, along_width)", IMAGE, "fold_into_conv", "one for each output channel"),
        (QUANTIZED.format(0), X, "start_from_floats", "not one for each output channel"),
    ],
)
def test_a_failed_condition_is_named_once(text, feeds, rule, reason):
    [entry] = declined(text, feeds)
    assert entry["rule"] == rule
    assert reason in entry["reason"]


def test_an_intermediate_value_that_is_an_output():
    assert declined(SWISH, X, outputs=("y", "s")) == [
        {
            "rule": "fuse_swish",
            "node": "y",
            "op_type": "Mul",
            "reason": "the intermediate value 's' is also an output of the graph",
        }
    ]


def test_a_length_that_is_not_known():
    [entry] = declined(RMS_NORM.format("last"), X, symbols={8: "features"})
    assert entry["rule"] == "fuse_rms_norm"
    assert "not known on loading" in entry["reason"]


def test_a_reason_outlives_the_lesser_fusion_that_takes_the_node():
    text = """a = ReduceMean(x, last) d = Sub(x, a) p = Mul(d, d) m = ReduceMean(p, last)
        s = Add(m, epsilon) r = Sqrt(s) y = Div(d, r)"""
    [entry] = declined(text, X, outputs=("y", "a"))
    assert entry["rule"] == "fuse_layer_norm"


def test_in_a_subgraph():
    text = """y = If(c) <then_branch = a () => (float[2, 4, 8] u) { s = HardSigmoid(x) u = Mul(x, s) },
        else_branch = b () => (float[2, 4, 8] n) { n = Neg(x) }>"""
    [entry] = declined(text, X | {"c": np.array(True)})
    assert (entry["rule"], entry["node"]) == ("fuse_hard_swish", "u")
