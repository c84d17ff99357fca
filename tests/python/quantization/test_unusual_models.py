"""Graphs in which rounding the wrong value, or converting to a newer opset, would change the answer."""

import numpy as np
import onnx
import pytest
from onnx import parser
from quantizing import Reader, build, checked, constants, convolutions, images, operators, rows

from models import normal
from sardonyx import quantizer
from sardonyx.quantization import (
    QuantFormat,
    QuantType,
    get_qdq_config,
    quantize,
    quantize_dynamic,
    quantize_static,
)

ROWS = "(float[N, 32] x) => (float[N, 32] y)"
IMAGES = "(float[N, 3, H, W] x) => (float[?, ?, ?, ?] y)"
FILTERS = (4, 3, 3, 3)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.onnx"


def round_everything(model, out, samples):
    """In 16 bits, which need opset 21."""
    config = get_qdq_config(model, Reader(samples), activation_type=QuantType.QUInt16, per_channel=True)
    quantize(model, out, config)


OLD_OPERATORS = [
    (7, "y = Upsample<scales = [1.0, 1.0, 2.0, 2.0]>(a)"),
    (9, "y = Upsample(a, up)"),
    (9, 'y = Upsample<mode = "linear">(a, up)'),
    (9, "y = Scatter<axis = 3>(a, places, updates)"),
    (10, "y = Resize(a, up)"),
    (10, "y = Resize(a, down)"),
    (10, 'y = Resize<mode = "linear">(a, down)'),
    (10, "y = RoiAlign<output_height = 2, output_width = 3>(a, boxes, owners)"),
    (16, "y = GridSample(a, grid)"),
    (16, 'y = GridSample<mode = "bicubic">(a, grid)'),
    (17, "b = ReduceMean<axes = [3]>(a) y = DFT<axis = 2>(b)"),
]


@pytest.mark.parametrize(("opset", "body"), OLD_OPERATORS)
def test_an_old_operator_keeps_its_meaning(out, opset, body):
    arguments = {
        "up": np.float32([1, 1, 2, 1.5]),
        "down": np.float32([1, 1, 0.6, 0.7]),
        "places": np.int64([[[[1, 4]]]]),
        "updates": np.float32([[[[2, -2]]]]),
        "boxes": np.float32([[1, 1, 4, 5], [0, 2, 5, 4]]),
        "owners": np.int64([0, 1]),
        "grid": np.tanh(normal(0, 2, 3, 4, 2)),
    }
    used = {name: value for name, value in arguments.items() if f" {name}" in body}
    model = build(IMAGES, f"a = Conv(x, w) {body}", opset, w=FILTERS, **used)
    round_everything(model, out, images())
    checked(model, out, images(), 0.02)


def test_arithmetic_on_shapes_holds_for_larger_inputs(out):
    body = """a = Conv<pads = [1, 1, 1, 1]>(x, w)
              lengths = Shape(a) reals = Cast<to = 1>(lengths) scaled = Mul(reals, factors)
              whole = Floor(scaled) sizes = Cast<to = 7>(whole) y = Resize(a, , , sizes)"""
    model = build(IMAGES, body, w=FILTERS, factors=np.float32([1, 1, 2, 2]))
    quantize_static(model, out, Reader(images()), reduce_range=True)
    checked(model, out, [{"x": normal(0, 3, 3, 13, 21)}], 0.05)


def test_an_exponent_stays_whole(out):
    model = build(ROWS, "a = MatMul(x, w) y = Pow(a, three)", w=(32, 32), three=np.float32(3))
    round_everything(model, out, rows())
    assert constants(checked(model, out, rows(), 0.03))["three"] == 3


@pytest.mark.parametrize("first_rows", [0, 2])
def test_a_state_that_starts_as_nothing_stays_in_floats(out, first_rows):
    signature = "(float[N, 32] x, float[P, 32] past) => (float[?, 32] y)"
    model = build(signature, "all = Concat<axis = 0>(past, x) y = MatMul(all, w)", w=(32, 32))
    first = [{**feeds, "past": np.zeros((first_rows, 32), np.float32)} for feeds in rows()]
    quantize_static(model, out, Reader(first), reduce_range=True)
    checked(model, out, [{**feeds, "past": normal(50, 9, 32)} for feeds in rows()], 0.05)


def test_a_bias_that_masks_a_class_leaves_the_weights_their_codes(out):
    bias = np.float32([np.finfo(np.float32).min] + [0] * 31)
    model = build(ROWS, "a = Gemm(x, w, b) y = Softmax(a)", w=normal(0, 32, 32) / 4, b=bias)
    quantize_static(model, out, Reader(rows()), reduce_range=True)
    checked(model, out, rows(), 0.08)


def test_a_float16_bias_is_coded(out):
    """ONNX Runtime would otherwise do that when loading, and overflow."""
    body = "c = Cast<to = 10>(x) a = Gemm(c, w, b) y = Cast<to = 1>(a)"
    model = build(ROWS, body, w=np.float16(normal(0, 32, 32) / 6), b=np.float16(normal(1, 32)))
    round_everything(model, out, rows())
    assert constants(checked(model, out, rows(), 0.02))["b_quantized"].dtype == np.int32


@pytest.mark.parametrize("form", QuantFormat)
@pytest.mark.parametrize("step", [1, 2])
def test_a_pool_may_state_dilations(out, form, step):
    body = f"a = Conv(x, w) y = AveragePool<kernel_shape = [2, 2], dilations = [{step}, {step}]>(a)"
    model = build(IMAGES, body, 19, w=FILTERS)
    quantize_static(model, out, Reader(images()), form, reduce_range=True, activation_type=QuantType.QUInt8)
    checked(model, out, images(), 0.05)


def test_where_chooses_between_codes(out):
    body = "a = MatMul(x, w) b = MatMul(x, v) c = Greater(x, zero) y = Where(c, a, b)"
    model = build(ROWS, body, w=(32, 32), v=(32, 32), zero=np.float32(0))
    quantize_static(model, out, Reader(rows()), QuantFormat.QOperator, reduce_range=True)
    assert operators(checked(model, out, rows(), 0.05))["QLinearWhere"] == 1


def test_a_model_with_functions_is_measured(tmp_path, out):
    model = build(ROWS, "y = local.Layer(x, w)", w=(32, 32))
    model.opset_import.add(domain="local", version=1)
    text = '<domain: "local", opset_import: ["" : 17]> Layer (a, w) => (c) { b = MatMul(a, w) c = Relu(b) }'
    model.functions.append(parser.parse_function(text))
    onnx.save(model, tmp_path / "in.onnx")
    quantizer.quantize(tmp_path / "in.onnx", out, data=rows(), check_speed=False)
    assert operators(checked(model, out, rows(), 0.05))["MatMulInteger"] == 1


def test_one_name_may_stand_for_a_list(out):
    quantize_dynamic(convolutions(), out, nodes_to_exclude="stem")
    found = operators(onnx.load(out))
    assert (found["Conv"], found["ConvInteger"]) == (1, 1)


def test_choosing_nothing_warns(out):
    with pytest.warns(UserWarning, match="nothing is quantised"):
        quantize_dynamic(convolutions(), out, op_types_to_quantize=["Matmul"])


def test_a_reader_must_give_feeds(out):
    with pytest.raises(TypeError, match="a dict of feeds or None, not ndarray"):
        quantize_static(convolutions(), out, Reader([images()[0]["x"]]))
