import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

import sardonyx
from models import assert_at_every_level, assert_same, node_model, normal, reference, run, run_node

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

#: The elements and the bytes of a block.
GGUF_FORMATS = {
    **{"q1_0": (128, 18), "q2_0": (64, 18), "q4_0": (32, 18), "q4_1": (32, 20), "q5_0": (32, 22)},
    **{"q5_1": (32, 24), "q8_0": (32, 34), "q8_1": (32, 36), "q2_k": (256, 84), "q3_k": (256, 110)},
    **{"q4_k": (256, 144), "q5_k": (256, 176), "q6_k": (256, 210), "q8_k": (256, 292), "iq4_nl": (32, 18)},
    **{"iq4_xs": (256, 136), "tq1_0": (256, 54), "tq2_0": (256, 66), "mxfp4": (32, 17), "nvfp4": (64, 36)},
}


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16, np.uint16, ml_dtypes.int4, ml_dtypes.uint2])
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((), {}),
        ((2,), {"axis": 0}),
        ((5,), {}),
        ((37,), {"axis": -1}),
        ((2, 3, 37), {"block_size": 2}),
        ((2, 5, 3), {"axis": 2, "block_size": 16}),
    ],
)
def test_every_granularity(dtype, shape, attributes):
    x, scale = 10 * normal(0, 2, 5, 37), np.asarray(0.05 + abs(normal(1, *shape)))
    zero_point = np.asarray(np.random.default_rng(2).integers(0, 4, shape)).astype(dtype)
    model, feeds = node_model("QuantizeLinear", [x, scale, zero_point], dynamic=True, **attributes)
    assert_at_every_level(model, feeds)
    [codes] = reference(model, feeds)
    assert_at_every_level(*node_model("DequantizeLinear", [codes, scale, zero_point], **attributes))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
def test_ties_go_to_even_before_the_zero_point_is_added(dtype):
    x = np.float32([-2.5, -0.5, 0.5, 1.5, 2.5, 5e6, -5e6, -1.3e7, 1e30, np.inf, -np.inf] * 3)
    expected = np.clip(np.rint(x) + 3, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
    assert_at_every_level(*node_model("QuantizeLinear", [x, np.float32(1), dtype(3)]), [expected])


def test_the_precision_of_the_division():
    inputs = [np.float32([2049]), np.float32(1), np.int16(0)]
    assert_same(run_node("QuantizeLinear", inputs), [np.int16([2049])])
    assert_same(run_node("QuantizeLinear", inputs, precision=TensorProto.FLOAT16), [np.int16([2048])])


@pytest.mark.parametrize(
    "x", [normal(0, 3, 37), 1 + abs(normal(0, 40)), -abs(normal(0, 5)), np.zeros(3, np.float32)]
)
def test_dynamic_quantisation(x):
    assert_at_every_level(*node_model("DynamicQuantizeLinear", [x], outputs=3), rtol=0, atol=0)


def test_dynamic_quantisation_of_nothing():
    expected = [np.uint8([]), np.float32(1), np.uint8(0)]
    assert_same(run_node("DynamicQuantizeLinear", [np.float32([])], outputs=3), expected)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("word", [TensorProto.UINT8, TensorProto.UINT32])
@pytest.mark.parametrize(
    "grouping",
    [{"bits": 1}, {"bits": 5}, {"bits": 8}, {"radix": 3, "group_size": 5}, {"radix": 7, "group_size": 22}],
)
def test_packing(grouping, word, axis):
    codes = np.random.default_rng(0).integers(
        0, grouping.get("radix") or 2 ** grouping["bits"], (2, 47, 3), np.uint8
    )
    model, feeds = node_model("Pack", [codes], axis=axis, output_type=word, dynamic=True, **grouping)
    [words] = run(model, feeds)
    assert_same([words], reference(model, feeds))
    assert_same(run_node("Unpack", [words, np.int64(codes.shape[axis])], axis=axis, **grouping), [codes])


@pytest.mark.parametrize("name", GGUF_FORMATS)
def test_gguf_formats(name):
    elements, size = GGUF_FORMATS[name]
    blocks = 16384 // elements
    payload = np.frombuffer(np.random.default_rng(0).bytes(blocks * size), np.uint8)
    model, feeds = node_model("DequantizePacked", [payload], format=f"gguf:{name}", shape=[blocks, elements])
    assert_same(run(model, feeds), reference(model, feeds), rtol=0, atol=0)


X = normal(0, 2, 6)
BYTES = np.uint8([1, 2, 9])


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "message"),
    [
        ("QuantizeLinear", [X, normal(0, 5)], {}, r"have the shape \[6\], but it has \[5\]"),
        ("QuantizeLinear", [X, normal(0, 2, 3)], {"block_size": 4}, r"have the shape \[2, 2\]"),
        ("QuantizeLinear", [X, normal(0, 6), np.uint8(0)], {}, "must have one shape"),
        ("QuantizeLinear", [X, np.float32(1), np.uint8(0)], {"output_dtype": 3}, "the zero point is uint8"),
        ("Pack", [BYTES], {"bits": 3}, "the code 9 is too large"),
        ("Pack", [BYTES], {"bits": 4, "radix": 3}, "either 'bits' must be given"),
        ("Pack", [BYTES], {"radix": 2, "group_size": 63}, "does not fit in int64"),
        ("Unpack", [BYTES, np.int64(7)], {"bits": 4}, "7 codes take 4 words"),
        ("Unpack", [BYTES, np.int64(2**63 - 1)], {"bits": 8}, "too large"),
        ("DequantizePacked", [BYTES], {"format": "gguf:q4_0", "shape": [32]}, "takes 18 bytes"),
        ("DequantizePacked", [BYTES], {"format": "gguf:q4_0", "shape": [33]}, "a multiple of 32"),
        (
            "DequantizePacked",
            [BYTES],
            {"format": "gguf:iq1_s", "shape": [256]},
            "'gguf:iq1_s' is not supported",
        ),
    ],
)
def test_bad_arguments(op_type, inputs, attributes, message):
    with pytest.raises(sardonyx.Error, match=message):
        run_node(op_type, inputs, **attributes)


@pytest.mark.parametrize("scale", [0.03, 1, 6e-5, 700])
def test_every_float16_is_divided_in_float16(scale):
    x, step = np.arange(2**16, dtype=np.uint16).view(np.float16), np.float16(scale)
    expected = np.nan_to_num(np.rint(np.float64(x / step)) + 3, nan=-128).clip(-128, 127)
    assert_same(run_node("QuantizeLinear", [x, step, np.int8(3)]), [np.int8(expected)])
