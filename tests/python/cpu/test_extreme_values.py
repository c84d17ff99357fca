"""Tuned kernels sum in float32 and in another order, which must not show where the answer is plain."""

import numpy as np
import pytest

from formulas import formula_model
from models import LEVELS, assert_at_every_level, normal, run

ONES = {"one": np.ones(16, np.float32), "zero": np.zeros(16, np.float32)}
IDENTITY = np.eye(16, dtype=np.float32)[:, :, None, None]


@pytest.mark.parametrize("no_data", [np.finfo(np.float32).min, -1e30, -1e21])
@pytest.mark.parametrize("place", [0, 5])
@pytest.mark.parametrize("source", ["Identity(x)", "Conv(x, w)"])
@pytest.mark.parametrize(
    ("norm", "groups"),
    [
        ("LayerNormalization", (-1, 16)),
        ("InstanceNormalization", (16, -1)),
        ("GroupNormalization<num_groups = 2>", (2, -1)),
    ],
)
def test_a_norm_of_values_whose_squares_overflow(no_data, place, source, norm, groups):
    x = normal(0, 1, 16, 16, 16)
    x[0, 0, place, place] = no_data
    rows = x.astype(np.float64).reshape(groups)
    expected = (rows - rows.mean(1, keepdims=True)) / np.sqrt(rows.var(1, keepdims=True) + 1e-5)
    text = f"t = {source}  y = {norm}(t, one, zero)"
    model = formula_model(text, {"x": x}, ONES | {"w": IDENTITY}, opset=21)
    assert_at_every_level(model, {"x": x}, [np.float32(expected).reshape(x.shape)])


@pytest.mark.parametrize("side", [11, 41, 47, 55, 61])
@pytest.mark.parametrize(
    "mean",
    [
        "GlobalAveragePool(x)",
        "AveragePool<kernel_shape = [11, 11]>(x)",
        "ReduceMean(x, last)",
        "ReduceMean(x, rows)",
    ],
)
def test_a_mean_of_ones_is_one(side, mean):
    feeds = {"x": np.ones((1, 3, side, side), np.float32)}
    model = formula_model(f"y = {mean}", feeds, {"last": [3], "rows": [2]})
    for level in LEVELS:
        assert (run(model, feeds, level)[0] == 1).all()


@pytest.mark.parametrize("layer", ["Conv", "ConvTranspose"])
def test_a_residual_is_added_after_the_bias_has_cancelled(layer):
    feeds = {"x": normal(0, 1, 16, 6, 6) + np.float32(1e6), "r": normal(1, 1, 16, 6, 6) / 100}
    model = formula_model(
        f"p = {layer}(x, w)  q = Add(p, b)  y = Add(q, r)", feeds, {"w": IDENTITY, "b": -1e6}
    )
    assert_at_every_level(model, feeds, [feeds["x"] - np.float32(1e6) + feeds["r"]], atol=1e-7)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    ("operator", "row", "result"),
    [
        ("ReduceSum", [3e38] * 32 + [-3e38] * 32, 0),
        ("ReduceMean", [3e38] * 64, 3e38),
        ("ReduceL2", [1e20] * 64, 8e20),
        ("ReduceLogSum", [3e38] * 64, np.log(64 * 3e38)),
    ],
)
def test_a_reduction_whose_sum_overflows_on_the_way(operator, row, result, axis):
    rows = np.float32([row, [np.nan] * 64, row])
    feeds = {"x": rows if axis == 1 else rows.T.copy()}
    model = formula_model(f"y = {operator}<keepdims = 0>(x, axes)", feeds, {"axes": [axis]})
    assert_at_every_level(model, feeds, [np.float32([result, np.nan, result])])


@pytest.mark.parametrize("outputs", [["y", "mean", "factor"], ["factor"], ["y", "mean"]])
def test_the_statistics_of_a_layer_norm_with_an_offset_and_an_overflow(outputs):
    x = normal(0, 5, 16) + 100
    x[3, 2] = -1e30
    mean = x.astype(np.float64).mean(1, keepdims=True)
    factor = 1 / np.sqrt(x.astype(np.float64).var(1, keepdims=True) + 1e-5)
    expected = {"y": (x - mean) * factor, "mean": mean, "factor": factor}
    model = formula_model(
        "y, mean, factor = LayerNormalization(x, one, zero)", {"x": x}, ONES, outputs, opset=21
    )
    for level in LEVELS:
        for name, result in zip(outputs, run(model, {"x": x}, level), strict=True):
            np.testing.assert_allclose(result, expected[name], rtol=1e-5, atol=2e-5 if name == "y" else 0)
