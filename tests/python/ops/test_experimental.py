"""The experimental operators that files below opset 10 use."""

import numpy as np
import pytest

import sardonyx
from models import assert_at_every_level, assert_same, ints, node_model, normal, run_node
from peer import run_peer

X = normal(0, 2, 3, 5, 6)
BIAS = [1.0, -2.0, 3.0]
CASES = [
    ("Affine", [X], {"alpha": 2.0, "beta": -1.0}, 2 * X - 1),
    ("Affine", [X], {}, X),
    ("Scale", [X], {"scale": 0.5}, X / 2),
    ("ScaledTanh", [X], {"alpha": 2.0, "beta": 3.0}, 2 * np.tanh(3 * X)),
    ("ParametricSoftplus", [X], {"alpha": 2.0, "beta": 3.0}, 2 * np.log1p(np.exp(3 * X))),
    ("ImageScaler", [X], {"scale": 0.5, "bias": BIAS}, X / 2 + np.float32(BIAS)[:, None, None]),
    ("Crop", [X], {"border": [1, 2, 3, 0]}, X[:, :, 2:, 1:3]),
    ("Crop", [X], {"border": [1, 2, 0, 0], "scale": [2, 4]}, X[:, :, 2:4, 1:5]),
    ("DynamicSlice", [X, ints(1), ints(-1), ints(2)], {}, X[:, :, 1:-1]),
    ("DynamicSlice", [X, np.int32([1, 0]), np.int32([9, 2])], {}, X[1:, :2]),
]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("op_type", "inputs", "attributes", "expected"), CASES)
def test_values(op_type, inputs, attributes, expected, dynamic):
    model, feeds = node_model(op_type, inputs, opset=8, dynamic=dynamic, **attributes)
    assert_at_every_level(model, feeds, [expected])
    assert_same(run_peer(model, feeds), [expected])


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_other_floats_and_an_empty_batch(dtype):
    ones = np.ones((1, 3, 1, 1), dtype)
    [y] = run_node("ImageScaler", [ones], opset=7, scale=2.0, bias=BIAS)
    assert_same(y.ravel(), np.array([3, 0, 5], dtype))
    assert_same(run_node("ImageScaler", [ones[:0]], opset=7, bias=BIAS), [ones[:0]])


@pytest.mark.parametrize(
    ("inputs", "attributes", "expected"),
    [
        ([], {"shape": [2, 3]}, np.zeros((2, 3), np.float32)),
        ([ints(2, 0)], {"input_as_shape": 1}, np.zeros((2, 0), np.float32)),
        ([np.int32([2])], {"input_as_shape": 1, "extra_shape": [3], "value": 1.5}, np.full((2, 3), 1.5, "f")),
        ([X], {"dtype": 7, "value": 4.0}, np.full(X.shape, 4, np.int64)),
    ],
)
def test_constant_fill(inputs, attributes, expected):
    assert_at_every_level(*node_model("ConstantFill", inputs, opset=7, **attributes), [expected])


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "message"),
    [
        ("Scale", [X], {"opset": 10}, "dropped at opset 10"),
        ("Scale", [X, X], {}, "2 inputs, but takes at most 1"),
        ("Scale", [ints(1)], {"scale": 0.5}, "must hold floats"),
        ("ImageScaler", [X], {"bias": [1.0]}, "3 channels, but 1 biases"),
        ("Crop", [X[0]], {"border": [0, 0, 0, 0]}, "batch of images"),
        ("Crop", [X], {"border": [0, -1, 0, 0]}, "four lengths"),
        ("Crop", [X], {"border": [3, 0, 0, 0], "scale": [1, 4]}, "needs 7 elements of axis 3"),
        ("ConstantFill", [X], {"shape": [1]}, "cannot be combined"),
    ],
)
def test_errors(op_type, inputs, attributes, message):
    with pytest.raises(sardonyx.InvalidGraph, match=message):
        run_node(op_type, inputs, **({"opset": 9} | attributes))
