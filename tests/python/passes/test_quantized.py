"""Quantised layers, in each form that tools write, become integer steps with codes between them."""

import os
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

from formulas import VIEWS, formula_model
from models import LEVELS, Level, assert_same, load, normal, reference, run
from on_gpu import load_on_gpu, step_types
from peer import run_peer

IMAGE = {"x": normal(0, 1, 3, 16, 16)}
WEIGHTS = {
    "stem": normal(1, 16, 3, 3, 3) / 4,
    "depthwise": normal(2, 16, 1, 3, 3) / 3,
    "w1": normal(3, 16, 16, 1, 1) / 4,
    "w3": normal(4, 16, 16, 3, 3) / 12,
    "head": normal(5, 80, 32) / 5,
    "head_bias": normal(6, 80),
    **{f"b{i}": normal(10 + i, 16) / 3 for i in range(3)},
}
NETWORK = """
    a = Conv<pads=[1, 1, 1, 1]>(x, stem, b0)  b = Relu(a)  c = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(b)
    d = Conv<group=16, pads=[1, 1, 1, 1]>(c, depthwise, b1)  e = Relu(d)  f = Conv(e, w1, b2)  g = Add(f, c)
    h = Conv<pads=[1, 1, 1, 1]>(g, w3)  i = Sigmoid(h)  j = Mul(h, i)  k = Concat<axis=1>(j, g)
    l = GlobalAveragePool(k)  m = Flatten(l)  y = Gemm<transB=1>(m, head, head_bias)
"""
TYPES = quantization.QuantType


def steps_of(model, feeds, level=Level.ORT_ENABLE_ALL):
    steps = load(model, level)._profile_steps(feeds)
    return [step for step in steps if step["op_type"] not in VIEWS and step["kernel"] != "view"]


def distance(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = iter([IMAGE])

    def get_next(self):
        return next(self.feeds, None)


def check_network(quantize, folder):
    """Returns the steps."""
    source = formula_model(NETWORK, IMAGE, WEIGHTS, opset=17)
    source.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [1, 80]))
    onnx.save(source, folder / "float.onnx")
    quantize(folder / "float.onnx", folder / "int8.onnx")
    model = onnx.load(folder / "int8.onnx")
    (exact,), (peers,) = run(source, IMAGE), run_peer(model, IMAGE)
    (plain,) = run(model, IMAGE, Level.ORT_DISABLE_ALL)
    for level in LEVELS:
        (ours,) = run(model, IMAGE, level)
        assert distance(ours, plain) < 0.006
        assert distance(ours, exact) < min(1.2 * distance(peers, exact), 0.03)
    steps = steps_of(model, IMAGE)
    kernels = Counter(step["kernel"].removesuffix(" in pairs") for step in steps)
    assert [kernels[f"int8 {name}"] for name in ("direct", "depthwise", "pointwise")] == [2, 1, 1]
    assert kernels["int8 gemm"] == 1
    return steps


@pytest.mark.parametrize("form", [quantization.QuantFormat.QDQ, quantization.QuantFormat.QOperator])
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    ("activations", "weights"),
    [(TYPES.QUInt8, TYPES.QInt8), (TYPES.QInt8, TYPES.QInt8), (TYPES.QUInt8, TYPES.QUInt8)],
)
def test_static_quantisation(tmp_path, form, per_channel, activations, weights):
    def quantize(source, target):
        options = {"per_channel": per_channel, "activation_type": activations, "weight_type": weights}
        quantization.quantize_static(source, target, Calibration(), quant_format=form, **options)

    steps = check_network(quantize, tmp_path)
    operators = Counter(step["op_type"] for step in steps)
    assert "portable" not in [step["kernel"] for step in steps]
    assert not {"Add", "Mul", "Sigmoid", "Relu"} & set(operators)
    # Values are floats only in the average, and at the two ends.
    assert operators["Transpose"] == 1
    assert operators["DequantizeLinear"] <= 1


@pytest.mark.parametrize("weights", [TYPES.QUInt8, TYPES.QInt8])
def test_dynamic_quantisation(tmp_path, weights):
    steps = check_network(lambda *paths: quantization.quantize_dynamic(*paths, weight_type=weights), tmp_path)
    operators = Counter(step["op_type"] for step in steps)
    assert (operators["Transpose"], operators["Cast"], operators["Mul"], operators["Add"]) == (1, 0, 0, 0)


def codes(seed, *shape):
    return np.random.default_rng(seed).integers(-127, 128, shape).astype(np.int8)


# Powers of two keep every form of a layer exact, so that the results can be compared bit for bit.
CONSTANTS = {
    "step": 2.0**-5,
    "coarse": 2.0**-2,
    "zero": np.uint8(101),
    "other_zero": np.uint8(90),
    "w": codes(1, 12, 12, 1, 1),
    "m": codes(2, 12, 12),
    "real_w": normal(3, 12, 12, 1, 1) / 2,
    "w_step": 2.0**-6,
    "w_steps": np.float32(2.0 ** -(6 + np.arange(12) % 3)),
    "w_zero": np.int8(3),
    "ints": np.int32(normal(4, 12) * 900),
    "sum_step": 2.0**-11,
    "bias": np.float32(np.round(normal(5, 12) * 64) / 64),
    "low": -1.0,
    "high": 6.0,
    "negative": -(2.0**-5),
    "rows": [-1, 12],
}
X = {"x": normal(0, 2, 12, 3, 12)}
INPUT = "q = QuantizeLinear(x, step, zero)  a = DequantizeLinear(q, step, zero)"
KERNEL = "k = DequantizeLinear(w, w_step)"
OUTPUT = "y = QuantizeLinear(p, coarse, zero)"
CONV, MATMUL = "IntegerConvChannelsLast", "IntegerMatMul"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"{KERNEL}  b = DequantizeLinear(ints, sum_step)  p = Conv(a, k, b)  {OUTPUT}", [CONV]),
        (f"{KERNEL}  b = DequantizeLinear(ints, w_step)  p = Conv(a, k, b)  {OUTPUT}", [CONV]),
        (f"{KERNEL}  c = Conv(a, k, bias)  p = Clip(c, low, high)  {OUTPUT}", [CONV]),
        (f"{KERNEL}  c = Conv(a, k)  p = Clip(c, high, low)  {OUTPUT}", [f"Fused{CONV}"]),
        (f"{KERNEL}  c = Conv(a, k)  s = Add(c, a)  p = Relu(s)  {OUTPUT}", [f"Fused{CONV}"]),
        (
            "v = QuantizeLinear(real_w, w_step, w_zero)  k = DequantizeLinear(v, w_step, w_zero)"
            "  y = Conv(a, k)",
            [CONV],
        ),
        ("k = DequantizeLinear<axis=0>(w, w_steps)  y = Conv(a, k)", [CONV]),
        ("k = DequantizeLinear<axis=1>(w, w_steps)  y = Conv(a, k)", ["ConvChannelsLast"]),
        (f"k = DequantizeLinear<axis=1>(m, w_steps)  c = MatMul(a, k)  p = Add(bias, c)  {OUTPUT}", [MATMUL]),
        ("k = DequantizeLinear<axis=0>(m, w_steps)  y = MatMul(a, k)", ["MatMul"]),
        (
            "k = DequantizeLinear<axis=0>(m, w_steps)  r = Reshape(a, rows)  y = Gemm<transB=1>(r, k, bias)",
            [MATMUL],
        ),
        ("p = MaxPool<kernel_shape=[2, 2]>(a)  y = QuantizeLinear(p, step, zero)", ["MaxPoolChannelsLast"]),
        (
            "n = DequantizeLinear(q, negative, zero)  y = MaxPool<kernel_shape=[2, 2]>(n)",
            ["DequantizeLinear", "MaxPoolChannelsLast"],
        ),
        ("p = Concat<axis=1>(a, a)  y = QuantizeLinear(p, step, zero)", ["Concat"]),
    ],
)
def test_layers_between_quantize_and_dequantize(text, expected):
    model = formula_model(f"{INPUT}  {text}", X, CONSTANTS)
    for level in LEVELS:
        assert_same(run(model, X, level), reference(model, X), rtol=0, atol=0)
    operators = [step["op_type"] for step in steps_of(model, X) if step["op_type"] != "Transpose"]
    # The first step quantises the input.
    assert operators[1:] == expected


def test_codes_with_another_zero_point_are_not_taken_for_the_same():
    model = formula_model(f"{INPUT}  y = QuantizeLinear(a, step, other_zero)", X, CONSTANTS)
    assert_same(run(model, X), reference(model, X))


def test_a_layer_whose_floats_are_read_too_keeps_them():
    model = formula_model(f"{INPUT}  {KERNEL}  p = Conv(a, k)  {OUTPUT}", X, CONSTANTS, outputs=("y", "p"))
    assert_same(run(model, X), reference(model, X), rtol=0, atol=0)


def test_a_scale_for_each_row_is_not_taken_for_one_for_each_column():
    text = "s = MatMulInteger(q, m, zero)  c = Cast<to=1>(s)  y = Mul(c, by_row)"
    feeds = {"q": codes(0, 12, 12).view(np.uint8)}
    model = formula_model(text, feeds, CONSTANTS | {"by_row": normal(0, 12, 1)})
    assert_same(run(model, feeds), reference(model, feeds), rtol=0, atol=0)


def test_a_bias_at_the_end_of_its_range_does_not_wrap():
    text = f"{INPUT}  {KERNEL}  b = DequantizeLinear(ints, sum_step)  y = Conv(a, k, b)"
    model = formula_model(text, X, CONSTANTS | {"ints": np.int32([2**31 - 1, -(2**31), 5] * 4)})
    assert_same(run(model, X), reference(model, X), rtol=1e-6, atol=0)
    assert CONV in [step["op_type"] for step in steps_of(model, X)]


@pytest.mark.parametrize(("weight", "operator"), [(-1, MATMUL), (-128, "MatMul")])
def test_a_layer_whose_sums_could_wrap_stays_in_floats(weight, operator):
    feeds = {"q": np.full((1, 2**17), 192, np.uint8)}
    text = "a = DequantizeLinear(q, step)  k = DequantizeLinear(m, w_step)  y = MatMul(a, k)"
    model = formula_model(text, feeds, CONSTANTS | {"m": np.tile(np.int8([1, weight]), (2**17, 1))})
    assert run(model, feeds)[0].tolist() == [[192 * 64, 192 * 64 * weight]]
    assert steps_of(model, feeds)[-1]["op_type"] == operator


def test_the_basic_level_leaves_float_layers():
    model = formula_model(f"{INPUT}  {KERNEL}  y = Conv(a, k)", X, CONSTANTS)
    assert "ConvChannelsLast" in [step["op_type"] for step in steps_of(model, X, Level.ORT_ENABLE_BASIC)]


@pytest.mark.parametrize(
    ("text", "on_host"),
    [
        (f"{KERNEL}  y = Conv(a, k)", set()),
        (
            "c = QLinearConv(q, step, zero, w, w_step, w_zero, coarse, zero)  p = Cast<to=1>(c)  y = Neg(p)",
            {CONV},
        ),
    ],
)
def test_a_gpu_keeps_float_layers_and_leaves_integer_ones(monkeypatch, text, on_host):
    build = Path(__file__).parents[3] / os.environ.get("SARDONYX_BUILD_DIR", "build")
    monkeypatch.setenv("SARDONYX_CUDA_LIBRARY", str(build / "libsardonyx_emulator.so"))
    model = formula_model(f"{INPUT}  {text}", X, CONSTANTS)
    session = load_on_gpu(model)
    assert_same(session.run(None, X), run(model, X, Level.ORT_DISABLE_ALL))
    steps = step_types(session, X)
    assert "Region" in steps
    assert {step for step in steps if "Conv" in step} == on_host
