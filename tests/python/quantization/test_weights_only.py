"""MatMulNBitsQuantizer."""

import numpy as np
import onnx
import pytest
from quantizing import branches, build, checked, constants, operators, rows, tokens, transformer

from models import run
from sardonyx.quantization import QuantFormat, quantize
from sardonyx.quantization import matmul_nbits_quantizer as ours
from sardonyx.quantization.float16 import convert_float_to_float16


def product():
    return build("(float[N, 100] x) => (float[N, 171] y)", "[layer] y = MatMul(x, w)", w=(100, 171))


def processed(model, **options):
    quantizer = ours.MatMulNBitsQuantizer(model, **options)
    quantizer.process()
    return quantizer.model.model


def weights_of(model):
    return run(model, {"x": np.eye(100, dtype=np.float32)})[0]


def rounded(block, bits, is_symmetric):
    """What the nearest codes stand for."""
    last = 2**bits - 1
    if is_symmetric:
        zero = 2 ** (bits - 1)
        scale = np.take_along_axis(block, abs(block).argmax(0, keepdims=True), 0) / -zero
    else:
        least = np.minimum(block.min(0), 0)
        scale = (np.maximum(block.max(0), 0) - least) / last
        zero = np.round(-least / scale)
    return (np.clip(np.round(block / scale) + zero, 0, last) - zero) * scale


@pytest.mark.parametrize(("bits", "form"), [(2, "QOperator"), (4, "QOperator"), (8, "QOperator"), (4, "QDQ")])
@pytest.mark.parametrize("is_symmetric", [False, True])
@pytest.mark.parametrize("size", [16, 128])
def test_each_weight_gets_the_nearest_code(bits, form, is_symmetric, size):
    options = {"bits": bits, "is_symmetric": is_symmetric, "block_size": size}
    model = processed(product(), quant_format=QuantFormat[form], **options)
    checked(product(), model, rows(width=100), 3 / 2**bits)
    weights = constants(product())["w"]
    expected = [rounded(weights[first : first + size], bits, is_symmetric) for first in range(0, 100, size)]
    assert np.mean(abs(weights_of(model) - np.concatenate(expected)) > 1e-6) < 1e-3


@pytest.mark.parametrize(
    ("options", "node", "names"),
    [
        ({}, "layer_Q4", "w_Q4 w_scales w_zero_points"),
        ({"is_symmetric": True, "bits": 8}, "layer_Q8", "w_Q8 w_scales"),
        ({"is_symmetric": True, "quant_format": QuantFormat.QDQ}, "layer_matmul_Q4", "w_DQ_Q4 w_DQ_scales"),
        (
            {"algo_config": ours.RTNWeightOnlyQuantConfig(customized_weight_config={"layer": {"bits": 8}})},
            "layer_Q8",
            "w_Q8G128 w_scale w_zp",
        ),
    ],
)
def test_the_names_that_builders_rely_on(options, node, names):
    model = processed(product(), **options)
    assert (model.graph.node[-1].name, sorted(constants(model))) == (node, names.split())


def test_the_search_lowers_the_error():
    def error(config):
        model = processed(product(), block_size=32, algo_config=config)
        return np.linalg.norm(weights_of(model) - constants(product())["w"])

    assert error(ours.KQuantWeightOnlyQuantConfig()) < 0.96 * error(ours.RTNWeightOnlyQuantConfig())


@pytest.mark.parametrize("is_symmetric", [False, True])
def test_tables_and_chosen_nodes(is_symmetric):
    model = transformer()
    options = {
        "op_types_to_quantize": ["Gather"],
        "nodes_to_include": ["key", "out"],
        "nodes_to_exclude": ["key"],
    }
    assert processed(model, block_size=16, is_symmetric=is_symmetric, accuracy_level=4, **options) is model
    found = operators(checked(transformer(), model, tokens(), 0.2))
    assert (found["GatherBlockQuantized"], found["MatMulNBits"]) == (1, 1)


@pytest.mark.parametrize("is_symmetric", [False, True])
def test_a_tied_table_is_stored_once(is_symmetric):
    def tied():
        table = constants(transformer())["table"]
        body = "e = Gather(table, ids) y = MatMul(e, head)"
        return build("(int64[N, T] ids) => (float[N, T, 50] y)", body, table=table, head=table.T.copy())

    model = processed(
        tied(), block_size=16, is_symmetric=is_symmetric, op_types_to_quantize=["MatMul", "Gather"]
    )
    assert not any(
        name.startswith("table") and array.size > 2
        for name, array in constants(checked(tied(), model, tokens(), 0.15)).items()
    )


def test_a_model_may_read_codes_before_they_exist():
    body = """flat = Reshape(head_Q4, shape)
              e = com.microsoft.GatherBlockQuantized<bits = 4, block_size = 16>(flat, ids, head_scales)
              y = MatMul(e, head)"""
    signature, head = "(int64[N, T] ids) => (float[N, T, 50] y)", constants(transformer())["table"].T.copy()
    model = processed(
        build(signature, body, head=head, shape=np.int64([50, 24])), block_size=16, is_symmetric=True
    )
    checked(
        build(signature, "t = Transpose(head) e = Gather(t, ids) y = MatMul(e, head)", head=head),
        model,
        tokens(),
        0.15,
    )


def test_large_weights_that_are_not_chosen_stay_in_the_model():
    def two_layers():
        body = "[first] h = MatMul(x, v) [second] y = MatMul(h, w)"
        return build("(float[N, 128] x) => (float[N, 128] y)", body, v=(128, 128), w=(128, 128))

    model = checked(two_layers(), processed(two_layers(), nodes_to_exclude=["first"]), rows(width=128), 0.15)
    assert (sorted(constants(model)), len(model.graph.input), len(model.opset_import)) == (
        ["v", "w_Q4", "w_scales", "w_zero_points"],
        1,
        2,
    )
    assert operators(checked(two_layers(), processed(model, bits=8), rows(width=128), 0.15)) == {
        "MatMulNBits": 2
    }


def test_subgraphs_and_files(tmp_path):
    onnx.save(branches(), tmp_path / "in.onnx")
    quantize(tmp_path / "in.onnx", tmp_path / "out.onnx", ours.DefaultWeightOnlyQuantConfig(16, bits=8))
    assert operators(checked(branches(), tmp_path / "out.onnx", rows(), 0.02))["MatMulNBits"] == 4
    with pytest.warns(UserWarning, match="Nothing is left to quantise"):
        processed(str(tmp_path / "out.onnx"))


def test_one_scale_for_each_column():
    model = processed(product(), quant_format=QuantFormat.QDQ, channel_wised_quantize=True)
    assert constants(checked(product(), model, rows(width=100), 0.15))["w_DQ_scales"].shape == (1, 171)


def test_float16_weights_get_float16_scales():
    model = processed(convert_float_to_float16(product(), keep_io_types=True), block_size=32, bits=8)
    assert constants(checked(product(), model, rows(width=100), 0.01))["w_scales"].dtype == np.float16


def test_options_are_refused_by_name():
    with pytest.raises(NotImplementedError, match="HQQWeightOnlyQuantConfig"):
        ours.HQQWeightOnlyQuantConfig(block_size=32)
    with pytest.raises(ValueError, match=r"block_size must be .* not 48"):
        processed(product(), block_size=48)
    with pytest.raises(ValueError, match="2, 4 or 8 bits, not 3"):
        processed(product(), bits=3)
