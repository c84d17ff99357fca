"""Scales, biases and padding folded into convolutions and products."""

import numpy as np
import pytest

from formulas import formula_model, operators
from models import LEVELS, assert_at_every_level, assert_same, load, normal, reference
from sardonyx import optimizer

# Every length is 4, so a constant that is matched with the wrong axis still fits.
IMAGE = {"x": normal(0, 2, 4, 4, 4)}
CONSTANTS = {
    "w": normal(1, 4, 4, 3, 3) / 6,
    "m": normal(2, 4, 4),
    "b": normal(3, 4),
    "c": normal(4, 4),
    "variance": normal(5, 4) ** 2 + 0.5,
    "by_channel": normal(6, 4, 1, 1),
    "by_row": normal(7, 4, 1),
    "deeper": normal(8, 1, 1, 1, 1, 1),
    "half": 0.5,
    "restored": [2, 4, 4, 4],
    "regrouped": [4, 2, 4, 4],
    "around": [0, 0, 1, 2, 0, 0, 0, 1],
    "channels": [0, 1, 0, 0, 0, -1, 0, 0],
    "samples": [1, 0, 0, 0, 0, 0, 0, 0],
    "crop": [0, 0, -1, 0, 0, 0, 0, 0],
}
CONV = "p = Conv<pads=[1, 1, 1, 1]>(x, w, b)"


def steps(text, feeds=IMAGE, **options):
    """Without the transpositions around a convolution."""
    found = operators(text, feeds, CONSTANTS, **options)
    del found["Transpose"]
    return found


@pytest.mark.parametrize("conv", [CONV, "p = Conv(x, w)"])
@pytest.mark.parametrize(
    "text",
    [
        "y = BatchNormalization(p, c, b, c, variance)",
        "y = Mul(by_channel, p)",
        "y = Add(p, by_channel)",
        "q = Add(p, half)  y = Mul(q, half)",
    ],
)
def test_folded_into_a_convolution(conv, text):
    assert steps(f"{conv}  {text}") == {"ConvChannelsLast": 1}


@pytest.mark.parametrize("operator", ["Mul", "Add"])
@pytest.mark.parametrize("operand", ["c", "by_row", "deeper"])
def test_a_constant_along_another_axis_is_not_folded(operator, operand):
    assert steps(f"{CONV}  y = {operator}(p, {operand})") == {"ConvChannelsLast": 1, operator: 1}


def test_a_convolution_that_is_also_an_output_keeps_its_values():
    assert steps(f"{CONV}  y = Mul(p, by_channel)", outputs="yp") == {"ConvChannelsLast": 1, "Mul": 1}


def test_a_shared_weight_is_scaled_for_one_reader_alone():
    text = f"{CONV}  y = Mul(p, by_channel)  z = Conv(x, w, b)  v = Identity(w)"
    assert steps(text, outputs="yzv") == {"ConvChannelsLast": 2}
    text = "p = MatMul(x, m)  q = Mul(p, c)  y = MatMul(q, m)  v = Identity(m)"
    assert steps(text, outputs="yv") == {"MatMul": 2}


def test_a_fed_bias_cannot_be_scaled():
    feeds = IMAGE | {"bias": normal(9, 4)}
    assert steps("p = Conv(x, w, bias)  y = Mul(p, by_channel)", feeds) == {"ConvChannelsLast": 1, "Mul": 1}


def test_a_factor_that_would_overflow_the_weights_is_not_folded():
    feeds, constants = {"x": np.float32([[1e-30]])}, {"m": np.float32([[1e20]]), "huge": 1e30}
    model = formula_model("p = MatMul(x, m)  y = Mul(p, huge)", feeds, constants)
    assert_at_every_level(model, feeds, [np.float32([[1e20]])])


def assert_kept(text, feeds, constants):
    """To the last digits of each result, at every level and in the optimizer's file."""
    model = formula_model(text, feeds, constants)
    expected = reference(model, feeds)
    simplified = optimizer.optimize(model, optimizer.get_simplification_passes(), fixed_point=True)
    for session in [*(load(model, level) for level in LEVELS), load(simplified, LEVELS[0])]:
        assert_same(session.run(None, feeds), expected, rtol=1e-6, atol=0)


LAYERS = {
    "MatMul": ("t = MatMul(x, w)  p = Add(t, b)", ()),
    "Gemm": ("p = Gemm(x, w, b)", ()),
    "Conv": ("p = Conv(x, w, b)", (1, 1)),
    "ConvTranspose": ("p = ConvTranspose(x, w, b)", (1, 1)),
}


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("after", ["y = Mul(p, k)", "y = Add(p, k)", "q = Mul(p, k)  y = Add(q, k)"])
@pytest.mark.parametrize(
    ("x", "w", "b"),
    [
        ([1.7e9 + 128, 101326], [[1, 0], [0, 1]], [-1.7e9, -101325]),
        ([1 + 2**-23, 3 + 2**-22], [[1, 0], [0, 1]], [-1, -3]),
        ([1.7e9 + 128, 1.7e9], [[1, -1], [-1, 1]], [0, 0]),
    ],
)
def test_nothing_is_rounded_before_it_cancels(layer, after, x, w, b):
    text, unit_axes = LAYERS[layer]
    constants = {
        "w": np.float32(w).reshape(2, 2, *unit_axes),
        "b": np.float32(b),
        "k": np.float32([1 / 300, 1e-8]).reshape(2, *unit_axes),
    }
    assert_kept(f"{text}  {after}", {"x": np.float32(x).reshape(1, 2, *unit_axes)}, constants)


@pytest.mark.parametrize("before", ["p = Identity(x)", "p = Conv(x, w)"])
def test_a_large_mean_is_subtracted_before_the_scale(before):
    constants = {"w": np.ones((1, 1, 1), np.float32), "mean": np.float32([1.7e9]), "v": np.float32([9e4])}
    text = f"{before}  y = BatchNormalization(p, one, zero, mean, v)"
    feeds = {"x": np.float32([[[1.7e9 + 128]]])}
    assert_kept(text, feeds, constants | {"one": np.float32([1]), "zero": np.float32([0])})


@pytest.mark.parametrize("layer", ["MatMul", "Conv"])
@pytest.mark.parametrize(
    ("x", "w", "k"), [(1e30, 1e-33, 1e-10), (1e-30, 1e33, 1e10), (1e30, 1e-36, 2.0**-24)]
)
def test_no_weight_becomes_denormal_or_infinite(layer, x, w, k):
    shape = (1, 1) if layer == "MatMul" else (1, 1, 1)
    feeds, constants = {"x": np.full(shape, x, np.float32)}, {"w": np.full(shape, w, np.float32), "k": k}
    assert_kept(f"p = {layer}(x, w)  y = Mul(p, k)", feeds, constants)


def test_the_scale_of_an_input_is_applied_before_the_sum():
    constants = {"w": np.full((1, 1, 1), 1e-35, np.float32), "k": 1e-5}
    assert_kept("p = Mul(x, k)  y = Conv(p, w)", {"x": np.full((1, 1, 1), 1e30, np.float32)}, constants)


@pytest.mark.parametrize(
    ("text", "step"),
    [
        ("y = Mul(p, c)", "MatMul"),
        ("y = Mul(half, p)", "MatMul"),
        ("q = Add(p, b)  r = Mul(q, c)  y = Add(r, half)", "FusedMatMul"),
        ("y = Mul(p, by_row)", "FusedMatMul"),
        ("q = Add(p, by_row)  y = Mul(q, c)", "FusedMatMul"),
    ],
)
def test_after_a_product(text, step):
    assert steps(f"p = MatMul(x, m)  {text}") == {step: 1}


@pytest.mark.parametrize(("target", "count"), [("restored", 1), ("regrouped", 2)])
def test_a_product_reaches_its_activation_only_if_the_axes_are_restored(target, count):
    text = f"f = Flatten<axis=3>(x)  p = Gemm(f, m, b)  r = Reshape(p, {target})  y = Tanh(r)"
    assert steps(text).total() == count


def test_a_product_with_a_vector_has_no_columns_to_scale():
    assert steps("p = MatMul(x, b)  y = Mul(p, c)") == {"MatMul": 1, "Mul": 1}


@pytest.mark.parametrize("attributes", ["", "<pads=[1, 0, 2, 1], strides=[2, 1]>", '<auto_pad="VALID">'])
def test_zero_padding_is_folded_into_a_convolution(attributes):
    assert steps(f"p = Pad(x, around)  y = Conv{attributes}(p, w)") == {"ConvChannelsLast": 1}


@pytest.mark.parametrize(
    "text",
    [
        "p = Pad(x, around, half)  y = Conv(p, w)",
        'p = Pad<mode="reflect">(x, around)  y = Conv(p, w)',
        "p = Pad(x, samples)  y = Conv(p, w)",
        'p = Pad(x, around)  y = Conv<auto_pad="SAME_UPPER">(p, w)',
        "p = Pad(x, around)  y = ConvTranspose(p, w)",
        "p = Pad(x, around)  y = MaxPool<kernel_shape=[2, 2]>(p)",
        "p = Pad(x, around)  y = AveragePool<kernel_shape=[2, 2], pads=[1, 1, 1, 1]>(p)",
    ],
)
def test_other_padding_stays(text):
    assert steps(text, {"x": -np.abs(IMAGE["x"])})["Pad"] == 1


@pytest.mark.parametrize(
    ("pad", "padded"),
    [
        ("Pad(x, crop)", IMAGE["x"][:, :, 1:]),
        ("Pad(x, channels)", np.pad(IMAGE["x"], [(0, 0), (1, 0), (0, 0), (0, 0)])[:, :-1]),
    ],
)
def test_cropping_is_not_padding(pad, padded):
    expected = reference(formula_model(CONV, {"x": padded}, CONSTANTS, "p"), {"x": padded})
    text = f"t = {pad}  y = Conv<pads=[1, 1, 1, 1]>(t, w, b)"
    assert_at_every_level(formula_model(text, IMAGE, CONSTANTS), IMAGE, expected)


@pytest.mark.parametrize(("value", "pads"), [(0.0, 0), (2.0, 1)])
def test_the_value_of_an_old_pad_is_an_attribute(value, pads):
    text = f"p = Pad<pads=[0, 0, 1, 1, 0, 0, 1, 1], value={value}>(x)  y = Conv(p, w)"
    assert steps(text, opset=10)["Pad"] == pads
