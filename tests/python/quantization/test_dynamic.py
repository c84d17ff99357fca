"""quantize_dynamic, and what it has in common with the other functions."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization as peer
from quantizing import (
    branches,
    build,
    checked,
    constants,
    convolutions,
    images,
    operators,
    rows,
    tokens,
    transformer,
)

from models import normal
from sardonyx.quantization import DynamicQuantConfig, QuantType, quantize, quantize_dynamic

# Without VNNI, ONNX Runtime's sums of signed weights saturate unless their range is reduced.
SAFE = {"reduce_range": True}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.onnx"


@pytest.mark.parametrize("weight_type", ["QInt8", "QUInt8"])
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("reduce_range", [False, True])
def test_the_codes_are_those_of_onnx_runtime(out, weight_type, per_channel, reduce_range):
    options = {"per_channel": per_channel, "reduce_range": reduce_range}
    peer.quantize_dynamic(transformer(), out, weight_type=peer.QuantType[weight_type], **options)
    theirs = constants(onnx.load(out))
    quantize_dynamic(transformer(), out, weight_type=QuantType[weight_type], **options)
    ours = constants(onnx.load(out))
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_array_equal(ours[name], theirs[name], err_msg=name, strict=True)


@pytest.mark.parametrize(
    "options", [SAFE, {**SAFE, "per_channel": True}, {"weight_type": QuantType.QUInt8, "per_channel": True}]
)
def test_layers_run_in_integers(out, options):
    quantize_dynamic(convolutions(), out, **options)
    found = operators(checked(convolutions(), out, images(), 0.04))
    assert (found["ConvInteger"], found["MatMulInteger"], found["Conv"], found["Gemm"]) == (2, 1, 0, 0)
    quantize_dynamic(transformer(), out, **options)
    found = operators(checked(transformer(), out, tokens(), 0.05))
    assert (found["DynamicQuantizeLinear"], found["MatMulInteger"], found["MatMul"]) == (2, 3, 2)


def test_a_gemm_keeps_its_attributes(out):
    body = "y = Gemm<transA = 1, transB = 1, alpha = 0.5, beta = 2.0>(x, w, c)"
    model = build("(float[4, 32] x) => (float[32, 6] y)", body, w=(6, 4), c=(32, 1))
    quantize_dynamic(model, out, **SAFE)
    assert operators(checked(model, out, rows(), 0.02))["Gemm"] == 0


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({"nodes_to_quantize": ["query"]}, 1),
        ({"nodes_to_exclude": ["query"]}, 2),
        ({"op_types_to_quantize": ["Gather"]}, 0),
        ({"extra_options": {"MatMulConstBOnly": False}}, 5),
    ],
)
def test_nodes_can_be_chosen(out, options, count):
    quantize(transformer(), out, DynamicQuantConfig(**options, **SAFE))
    assert operators(checked(transformer(), out, tokens(), 0.06))["MatMulInteger"] == count


@pytest.mark.parametrize("name", ["head", "head_MatMul"])
def test_a_gemm_goes_by_both_its_names(out, name):
    quantize_dynamic(convolutions(), out, nodes_to_exclude=[name])
    assert operators(onnx.load(out))["Gemm"] == 1


def test_branches_share_the_codes_of_an_outer_weight(out):
    with pytest.warns(UserWarning, match="EnableSubgraph"):
        quantize_dynamic(branches(), out)
    quantize_dynamic(branches(), out, extra_options={"EnableSubgraph": True}, **SAFE)
    model = checked(branches(), out, rows(), 0.04)
    assert operators(model)["MatMulInteger"] == 4
    assert [array.dtype for array in constants(model).values() if array.ndim == 2] == [np.int8] * 2


@pytest.mark.parametrize("per_channel", [False, True])
def test_lstm(out, per_channel):
    body = 'y = LSTM<hidden_size = 8, direction = "bidirectional">(x, w, r, b)'
    model = build("(float[T, N, 6] x) => (float[T, 2, N, 8] y)", body, w=(2, 32, 6), r=(2, 32, 8), b=(2, 64))
    quantize_dynamic(model, out, per_channel=per_channel, **SAFE)
    assert operators(checked(model, out, [{"x": normal(0, 5, 3, 6)}], 0.03)) == {"DynamicQuantizeLSTM": 1}


@pytest.mark.parametrize("per_channel", [False, True])
def test_the_fused_operators_of_bert(out, per_channel):
    body = """e, mask = com.microsoft.EmbedLayerNormalization(ids, , words, places, , gain, shift)
              y = com.microsoft.Attention<num_heads = 2>(e, w, b)"""
    weights = {
        "words": (50, 16),
        "places": (20, 16),
        "gain": (16,),
        "shift": (16,),
        "w": (16, 48),
        "b": (48,),
    }
    model = build("(int32[N, T] ids) => (float[N, T, 16] y)", body, **weights)
    quantize_dynamic(model, out, per_channel=per_channel, **SAFE)
    found = operators(checked(model, out, [{"ids": np.int32(tokens()[0]["ids"])}], 0.05))
    assert (found["QEmbedLayerNormalization"], found["QAttention"]) == (1, 1)


def test_a_table_that_must_stay_is_not_stored_twice(out):
    body = "e = Gather(table, ids) h = MatMul(e, w) t = Transpose(table) y = MatMul(h, t)"
    model = build("(int64[N, T] ids) => (float[N, T, 50] y)", body, table=(50, 16), w=(16, 16))
    quantize_dynamic(model, out, **SAFE)
    assert "table_quantized" not in constants(checked(model, out, tokens(), 0.03))


def test_weights_in_constant_nodes_and_overridable_ones(out):
    body = """w = Constant<value = float[2, 2] {1, 2, 3, 4.1}>() u = Identity(v)
              h = MatMul(x, w) y = MatMul(h, v) z = MatMul(h, u)"""
    model = build("(float[N, 2] x, float[2, 2] v) => (float[N, 2] y, float[N, 2] z)", body, v=(2, 2))
    quantize_dynamic(model, out, **SAFE)
    result = checked(model, out, rows(width=2), 0.03)
    assert (operators(result)["MatMulInteger"], [value.name for value in result.graph.input]) == (3, ["x"])


def test_external_data_and_large_initializers(tmp_path, out):
    model = build("(float[N, 128] x) => (float[N, 128] y)", "y = MatMul(x, w)", w=(128, 128))
    quantize_dynamic(model, out, **SAFE)
    from_proto = checked(model, out, rows(width=128), 0.03)
    onnx.save(model, tmp_path / "in.onnx", save_as_external_data=True, location="in.data")
    quantize_dynamic(tmp_path / "in.onnx", out, use_external_data_format=True, **SAFE)
    assert (tmp_path / "out.onnx.data").stat().st_size == 128 * 128
    np.testing.assert_equal(constants(onnx.load(out)), constants(from_proto))


def test_a_quantised_model_is_refused_unless_layers_are_picked(tmp_path, out):
    quantize_dynamic(convolutions(), out, op_types_to_quantize=["MatMul"])
    for options in ({}, {"op_types_to_quantize": ["MatMul"]}):
        with pytest.raises(ValueError, match="quantised already: it has the DynamicQuantizeLinear"):
            quantize_dynamic(out, tmp_path / "again.onnx", **options)
    assert list(tmp_path.iterdir()) == [out]
    quantize_dynamic(out, out, op_types_to_quantize=["Conv"])
    assert operators(onnx.load(out))["ConvInteger"] == 2


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("place", [0, 5, 34])
def test_weights_that_are_not_numbers_are_named_and_the_old_file_stays(out, bad, per_channel, place):
    weights = normal(0, 5, 7)
    weights.flat[place] = bad
    out.write_text("old")
    with pytest.raises(ValueError, match="weights 'w': NaN and infinities"):
        quantize_dynamic(
            build("(float[N, 5] x) => (float[N, 7] y)", "y = MatMul(x, w)", w=weights),
            out,
            per_channel=per_channel,
        )
    assert out.read_text() == "old"


def test_options_are_refused_by_name(out):
    with pytest.raises(ValueError, match="weight_type=QInt4 needs static"):
        quantize_dynamic(transformer(), out, weight_type=QuantType.QInt4)
    with pytest.raises(TypeError, match="weight_type must be a QuantType"):
        quantize_dynamic(transformer(), out, weight_type="int8")
    with pytest.warns(UserWarning, match="no extra option named Typo"):
        quantize_dynamic(transformer(), out, extra_options={"Typo": True})
