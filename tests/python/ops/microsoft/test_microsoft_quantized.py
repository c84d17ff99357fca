"""The com.microsoft operators on 8-bit codes, against ONNX Runtime, which defines them."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

import sardonyx
from models import LEVELS, assert_same, node_model, normal, run
from peer import run_peer

SMALL, LARGE = np.float32(0.013), np.float32(0.031)


def codes(seed, dtype, *shape):
    """Signed ones have 7 bits, since ONNX Runtime's sums saturate on processors without VNNI."""
    limits = (-64, 64) if dtype == np.int8 else (0, 256)
    return np.random.default_rng(seed).integers(*limits, shape).astype(dtype)


def microsoft_model(op_type, inputs, fed=None, softmax_opset=None, **arguments):
    """With `fed`, the other inputs are constants."""
    model, feeds = node_model(op_type, inputs, domain="com.microsoft", opset=21, **arguments)
    if softmax_opset:
        model.graph.node[0].attribute.append(helper.make_attribute("opset", softmax_opset))
    if fed is None:
        return model, feeds
    for info in [info for info in model.graph.input if int(info.name[2:]) not in fed]:
        model.graph.input.remove(info)
        model.graph.initializer.append(numpy_helper.from_array(feeds.pop(info.name), info.name))
    return model, feeds


def check(op_type, inputs, fed=(0,), **arguments):
    """A code may be one off where a value lies almost between two."""
    expected = run_peer(*microsoft_model(op_type, inputs, **arguments))
    for model, feeds in (
        microsoft_model(op_type, inputs, fed, **arguments),
        microsoft_model(op_type, inputs, dynamic=True, **arguments),
    ):
        for level in LEVELS:
            for actual, wanted in zip(run(model, feeds, level), expected, strict=True):
                if wanted.dtype.itemsize > 1:
                    assert_same(actual, wanted, rtol=1e-4, atol=1e-4)
                    continue
                assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
                distance = np.abs(np.int32(actual) - wanted)
                assert distance.max() <= 1
                assert distance.mean() < 0.03
                assert len(np.unique(wanted)) > 3


each_sign = pytest.mark.parametrize("dtype", [np.uint8, np.int8])


@each_sign
@pytest.mark.parametrize("op_type", ["QLinearAdd", "QLinearMul"])
@pytest.mark.parametrize("other_shape", [(2, 5, 20), (5, 1)])
def test_binary(op_type, dtype, other_shape):
    zeros = [dtype(value) for value in (30, 7, 50)]
    a, b = codes(0, dtype, 2, 5, 20), codes(1, dtype, *other_shape)
    check(op_type, [a, SMALL, zeros[0], b, LARGE, zeros[1], np.float32(0.0473), zeros[2]], fed=(0, 3))


@each_sign
@pytest.mark.parametrize(
    ("op_type", "step", "attributes"),
    [
        ("QLinearSigmoid", 1 / 256, {}),
        ("QLinearLeakyRelu", 0.0171, {"alpha": 0.2}),
        ("QLinearSoftmax", 1 / 256, {"softmax_opset": 13, "axis": 1}),
        ("QLinearSoftmax", 1 / 256, {"softmax_opset": 11, "axis": 2}),
        ("QLinearGlobalAveragePool", 0.0171, {"channels_last": 0}),
        ("QLinearGlobalAveragePool", 0.0171, {"channels_last": 1}),
        ("QLinearAveragePool", 0.0171, {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1]}),
        ("QLinearAveragePool", 0.0171, {"kernel_shape": [3, 3], "pads": [1] * 4, "count_include_pad": 1}),
        ("QLinearAveragePool", 0.0171, {"kernel_shape": [2, 2], "channels_last": 1}),
    ],
)
def test_unary(op_type, dtype, step, attributes):
    lowest = np.iinfo(dtype).min if step < 0.01 else 9
    check(
        op_type,
        [codes(0, dtype, 2, 8, 5, 6), LARGE, dtype(40), np.float32(step), dtype(lowest)],
        **attributes,
    )


@each_sign
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((2, 7, 6, 20), {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}),
        ((1, 7, 6, 3), {"kernel_shape": [2, 2], "strides": [2, 3], "dilations": [1, 2], "ceil_mode": 1}),
        ((2, 9, 5), {"kernel_shape": [2], "auto_pad": "SAME_UPPER"}),
    ],
)
def test_max_pool(dtype, shape, attributes):
    check("NhwcMaxPool", [codes(0, dtype, *shape)], **attributes)


@each_sign
def test_an_omitted_zero_point_is_zero(dtype):
    def add(zero):
        a, b = codes(0, dtype, 40), codes(1, dtype, 40)
        return run(*microsoft_model("QLinearAdd", [a, SMALL, zero, b, LARGE, zero, LARGE, zero], fed=(0, 3)))

    assert_same(add(None), add(dtype(0)))


@each_sign
def test_concat_and_where(dtype):
    a = [codes(0, dtype, 2, 17, 3), SMALL, dtype(9)]
    b = [codes(1, dtype, 2, 17, 3), LARGE, dtype(20)]
    check("QLinearConcat", [LARGE, dtype(20), *a, *b], fed=(2, 5), axis=1)
    check("QLinearWhere", [normal(0, 2, 17, 3) > 0, *a, *b, np.float32(0.0271), dtype(5)], fed=(0, 1, 4))


@pytest.mark.parametrize(("left", "right"), [(np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8)])
@pytest.mark.parametrize("per_column", [False, True])
class TestProducts:
    @staticmethod
    def weights(dtype, per_column, *shape):
        each = (24,) if per_column else ()
        return codes(1, dtype, *shape), np.float32((1 + abs(normal(2, *each))) / 500), codes(3, dtype, *each)

    @pytest.mark.parametrize("gives_codes", [False, True])
    def test_gemm(self, left, right, per_column, gives_codes):
        bias = np.int32(normal(4, 24) * 999)
        result = [LARGE, left(60)] if gives_codes else []
        a, b = codes(0, left, 5, 13), self.weights(right, per_column, 24, 13)
        check("QGemm", [a, SMALL, left(9), *b, bias, *result], transB=1, alpha=0.5)
        b = self.weights(right, per_column, 13, 24)
        check("QGemm", [a.T.copy(), SMALL, left(9), *b, None, *result], transA=1)

    def test_matmul_to_float(self, left, right, per_column):
        b, scale, zero = self.weights(right, per_column, 13, 24)
        check(
            "MatMulIntegerToFloat",
            [codes(0, left, 2, 5, 13), b, SMALL, scale, left(9), zero, normal(4, 24)],
            fed=(0, 2, 4),
        )
        check("DynamicQuantizeMatMul", [normal(0, 2, 5, 13), b, scale, zero, normal(4, 24)])
        check("DynamicQuantizeMatMul", [normal(0, 13), b, scale])

    def test_channels_last_convolution(self, left, right, per_column):
        w, scale, _ = self.weights(right, per_column, 24, 5, 3, 3)
        zero = np.zeros_like(scale, right)
        inputs = [codes(0, left, 2, 6, 7, 5), SMALL, left(9), w, scale, zero, LARGE, left(60)]
        check("QLinearConv", inputs, channels_last=1, pads=[1] * 4)


@each_sign
@pytest.mark.parametrize("has_past", [False, True])
def test_attention(dtype, has_past):
    mask = np.int32([[1] * 6, [1] * 5 + [0]])[:, : 6 if has_past else 4]
    inputs = [
        codes(0, np.uint8, 2, 4, 8),
        codes(1, dtype, 8, 24),
        normal(2, 24),
        SMALL,
        np.float32(0.004),
        mask,
    ]
    inputs += [np.uint8(120), dtype(60), *([normal(3, 2, 2, 2, 2, 4)] if has_past else [])]
    check(
        "QAttention",
        inputs,
        fed=(0, 3, 5, 6, 8),
        num_heads=2,
        unidirectional=int(has_past),
        outputs=1 + has_past,
    )


@each_sign
@pytest.mark.parametrize("each", [(2,), (2, 20)])
def test_lstm(dtype, each):
    """ONNX Runtime also rounds the inputs and the states to 8 bits."""
    weights = [codes(0, dtype, 2, 6, 20), codes(1, dtype, 2, 5, 20)]
    scales = [np.float32((1 + abs(normal(seed, *each))) / 500) for seed in (2, 3)]
    zero = np.full(each, 128 if dtype == np.uint8 else 0, dtype)
    inputs = [normal(4, 7, 3, 6), *weights, normal(5, 2, 40), *[None] * 4, scales[0], zero, scales[1], zero]
    arguments = {"fed": (0,), "outputs": 3, "hidden_size": 5, "direction": "bidirectional"}
    model, feeds = microsoft_model("DynamicQuantizeLSTM", inputs, **arguments)
    assert_same(run(model, feeds), run_peer(model, feeds), atol=0.02)


def test_embedding():
    ids, segments = np.int32([[3, 1, 4], [1, 5, 9]]), np.int32([[0, 0, 1], [0, 1, 1]])
    tables = [
        codes(seed, np.uint8, *shape) for seed, shape in enumerate([(10, 8), (5, 8), (2, 8), (8,), (8,)])
    ]
    scales = [np.float32(0.01 + i / 300) for i in range(5)]
    zeros = [np.uint8(100 + 9 * i) for i in range(5)]
    mask = np.int32([[1, 1, 0], [1, 1, 1]])
    check(
        "QEmbedLayerNormalization", [ids, segments, *tables, mask, *scales, *zeros], fed=(0, 1, 7), outputs=2
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
def test_quantize_and_dequantize(dtype):
    scales, zeros = np.float32([0.1, 0.02, 0.03]), dtype([1, 90, 40])
    check("QuantizeLinear", [normal(0, 3, 20), scales, zeros], axis=0)
    check("DequantizeLinear", [codes(0, dtype, 20, 3), scales, zeros], axis=1)


BYTES = codes(0, np.uint8, 2, 3)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "message"),
    [
        (
            "QLinearSigmoid",
            [normal(0, 3), SMALL, None, SMALL],
            {},
            "input 0 must be int8 or uint8, not float32",
        ),
        ("QLinearSigmoid", [BYTES, normal(0, 3), None, SMALL], {}, "must be a single value"),
        ("QLinearAdd", [BYTES, SMALL, None, BYTES, SMALL], {}, "input 6 is required"),
        ("QLinearConcat", [SMALL, np.uint8(0), BYTES, SMALL], {"axis": 0}, "three for each part"),
        ("QGemm", [BYTES[None], SMALL, np.uint8(0), BYTES, SMALL, np.uint8(0)], {}, "A must be a matrix"),
        ("DynamicQuantizeMatMul", [normal(0, 2, 2), BYTES, normal(1, 5)], {}, "broadcast"),
    ],
)
def test_bad_input_is_named(op_type, inputs, attributes, message):
    with pytest.raises(sardonyx.Error, match=message):
        run(*microsoft_model(op_type, inputs, **attributes))
