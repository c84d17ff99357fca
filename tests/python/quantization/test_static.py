"""quantize_static, and the classes behind it."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization as peer
from quantizing import (
    Reader,
    branches,
    build,
    checked,
    constants,
    convolutions,
    error_of,
    images,
    operators,
    rows,
    tokens,
    transformer,
)

from models import load, normal, run
from sardonyx import quantization
from sardonyx.quantization import (
    CalibrationMethod,
    QDQQuantizer,
    QuantFormat,
    QuantizationMode,
    QuantType,
    create_calibrator,
    get_qdq_config,
    quant_pre_process,
    quantize,
)
from sardonyx.quantization.float16 import convert_float_to_float16
from sardonyx.quantization.onnx_quantizer import ONNXQuantizer

MODELS = {"convolutions": (convolutions, images), "transformer": (transformer, tokens)}


@pytest.fixture
def quantized(tmp_path):
    """With a reduced range, so that ONNX Runtime's sums cannot saturate."""

    def quantize_and_check(model, samples, bound=0.08, **options):
        quantization.quantize_static(
            model, tmp_path / "out.onnx", Reader(samples), **{"reduce_range": True, **options}
        )
        return checked(model, tmp_path / "out.onnx", samples, bound)

    return quantize_and_check


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize(
    ("activations", "weights"), [("QInt8", "QInt8"), ("QUInt8", "QInt8"), ("QUInt8", "QUInt8")]
)
@pytest.mark.parametrize("per_channel", [False, True])
def test_it_is_as_accurate_as_onnx_runtimes(
    tmp_path, quantized, name, form, activations, weights, per_channel
):
    model, samples = MODELS[name][0](), MODELS[name][1](24)

    def options(module):
        types = {"activation_type": module.QuantType[activations], "weight_type": module.QuantType[weights]}
        return {
            "quant_format": module.QuantFormat[form],
            "per_channel": per_channel,
            "reduce_range": True,
            **types,
        }

    ours = quantized(model, samples, **options(quantization))
    theirs = options(peer)
    if (form, weights, per_channel) == ("QOperator", "QUInt8", True):
        # In this form it gives convolutions signed weights, whatever it is asked for.
        theirs["quant_format"] = peer.QuantFormat.QDQ
    peer.quantize_static(MODELS[name][0](), tmp_path / "peer.onnx", Reader(samples), **theirs)
    assert error_of(model, ours, samples) < 1.1 * error_of(model, onnx.load(tmp_path / "peer.onnx"), samples)


def test_the_qdq_form_runs_on_integer_kernels(quantized):
    model = quantized(convolutions(), images(), per_channel=True)
    assert operators(model)["Relu"] == 0
    assert constants(model)["b1_quantized"].dtype == np.int32
    steps = "\n".join(load(model)._session.graph_text())
    assert (steps.count("IntegerConv"), steps.count("IntegerMatMul")) == (2, 1)


def test_the_operator_form_stays_in_codes_throughout(quantized):
    found = operators(quantized(convolutions(), images(), quant_format=QuantFormat.QOperator))
    merged = "Add AveragePool Concat Conv GlobalAveragePool LeakyRelu Mul Sigmoid"
    assert found.keys() == {"QuantizeLinear", "DequantizeLinear", "QGemm", "MaxPool", "Flatten"} | {
        f"QLinear{name}" for name in merged.split()
    }
    assert found["QuantizeLinear"] == found["DequantizeLinear"] == 1


@pytest.mark.parametrize(
    ("extra", "expected"),
    [
        ({}, (13, 18, 0)),
        ({"ActivationSymmetric": True}, (14, 19, 1)),
        ({"QDQKeepRemovableActivations": True}, (14, 19, 1)),
        ({"AddQDQPairToWeight": True}, (16, 18, 0)),
        ({"DedicatedQDQPair": True}, (16, 21, 0)),
        ({"QuantizeBias": False}, (13, 16, 0)),
        ({"OpTypesToExcludeOutputQuantization": ["Gemm"]}, (12, 17, 0)),
        ({"UseQDQContribOps": True}, (13, 18, 0)),
    ],
)
def test_extra_options_shape_the_graph(quantized, extra, expected):
    found = operators(quantized(convolutions(), images(), extra_options=extra))
    assert (found["QuantizeLinear"], found["DequantizeLinear"], found["Relu"]) == expected


def test_a_float_node_reads_what_was_not_rounded(quantized):
    model = build(
        "(float[N, 32] x) => (float[N, 32] y, float[N, 32] z)", "y = MatMul(x, w) z = Neg(x)", w=(32, 32)
    )
    feeds = rows()[0]
    np.testing.assert_array_equal(run(quantized(model, rows()), feeds)[1], -feeds["x"])


@pytest.mark.parametrize(
    ("activations", "weights", "bound"),
    [("QUInt16", "QInt16", 3e-4), ("QInt16", "QInt8", 0.02), ("QUInt8", "QInt4", 0.3)],
)
def test_other_widths_raise_the_opset(quantized, activations, weights, bound):
    types = {
        "activation_type": QuantType[activations],
        "weight_type": QuantType[weights],
        "reduce_range": False,
    }
    model = quantized(convolutions(11), images(), bound, per_channel=True, **types)
    assert model.opset_import[0].version == 21


def test_old_operators_are_brought_to_the_new_opset(quantized):
    body = """
        a = Conv(x, w)
        b = Clip<min = -1.0, max = 2.0>(a)
        c = Pad<pads = [0, 0, 1, 0, 0, 0, 0, 1], value = 0.5>(b)
        d = Upsample<scales = [1.0, 1.0, 1.5, 2.0]>(c)
        e = Slice<starts = [1], ends = [7], axes = [2]>(d)
        f, g = Split<axis = 2>(e)
        h, i = Split<axis = 1, split = [1, 3]>(f)
        j = Softmax<axis = 2>(i)
        k = ReduceMax<axes = [1]>(g)
        l = Dropout<ratio = 0.3>(k)
        m = Squeeze<axes = [1]>(l)
        n = Unsqueeze<axes = [1]>(m)
        o = ReduceSum<axes = [1]>(j)
        y = Add(n, o)
        z, unused = TopK<k = 2>(h)"""
    model = build(
        "(float[N, 3, H, W] x) => (float[N, 1, A, B] y, float[N, 1, A, 2] z)", body, 8, w=(4, 3, 1, 1)
    )
    wide = {"activation_type": QuantType.QInt16, "weight_type": QuantType.QInt16}
    quantized(model, images(), 3e-4, op_types_to_quantize=["Conv"], **wide)


def test_float16_models(quantized):
    samples = [{"x": np.float16(feeds["x"])} for feeds in images()]
    model = quantized(convert_float_to_float16(convolutions()), samples)
    assert constants(model)["w1_scale"].dtype == np.float16


def test_branches_have_their_own_ranges(quantized):
    model = quantized(branches(), rows(), extra_options={"EnableSubgraph": True})
    assert [array.dtype for array in constants(model).values() if array.ndim == 2] == [np.int8] * 4


def test_a_branch_without_data_keeps_its_values_in_floats(quantized):
    positive = [feeds for feeds in rows() if feeds["x"].sum() > 0]
    model = quantized(branches(), positive, extra_options={"EnableSubgraph": True})
    assert error_of(branches(), model, [{"x": -feeds["x"] / 2} for feeds in positive]) < 0.08


def test_a_mask_stays_in_floats(quantized):
    mask = np.float32([0] * 16 + [np.finfo(np.float32).min] * 16)
    body = "s = MatMul(x, w) m = Add(s, mask) y = Softmax(m)"
    model = quantized(build("(float[N, 32] x) => (float[N, 32] y)", body, w=(32, 32), mask=mask), rows())
    assert constants(model)["mask"].dtype == np.float32


@pytest.mark.parametrize("form", QuantFormat)
def test_a_large_bias_beside_tiny_weights_fits(quantized, form):
    weights = normal(0, 4, 3, 1, 1) * np.float32([1, 1, 1e-12, 1]).reshape(4, 1, 1, 1)
    model = build(
        "(float[N, 3, H, W] x) => (float[N, 4, H, W] y)",
        "y = Conv(x, w, b)",
        w=weights,
        b=np.float32([0, 1, 5, 2]),
    )
    assert (
        constants(quantized(model, images(), per_channel=True, quant_format=form))["b_quantized"].dtype
        == np.int32
    )


def test_overrides(quantized):
    overrides = {
        "x": [{"scale": np.float32(0.03125), "zero_point": np.array(3, np.int8)}],
        "y": [{"quant_type": QuantType.QUInt16, "rmin": -8.0, "rmax": 8.0}],
        "w1": [{"axis": 0}],
    }
    found = constants(quantized(convolutions(), images(), extra_options={"TensorQuantOverrides": overrides}))
    assert (found["x_scale"], found["x_zero_point"], found["y_zero_point"]) == (0.03125, 3, 32768)
    assert (found["w1_scale"].shape, found["w2_scale"].shape) == ((8,), ())


def test_the_config_for_devices_rounds_around_every_operator(tmp_path):
    model = build("(float[N, 32] x) => (float[N, 32] y)", "[a] h = Tanh(x) [b] t = Erf(h) [c] y = Neg(t)")
    config = get_qdq_config(model, Reader(rows()), nodes_to_exclude=lambda _, node: node.op_type == "Neg")
    quantize(model, tmp_path / "out.onnx", config)
    assert operators(checked(model, tmp_path / "out.onnx", rows(), 0.02))["QuantizeLinear"] == 3


def test_the_classes_give_what_the_function_does(tmp_path, quantized):
    calibrator = create_calibrator(convolutions(), ["Conv"])
    calibrator.collect_data(Reader(images()))
    types, choice = (QuantType.QInt8, QuantType.QInt8, calibrator.compute_data()), ([], [], ["Conv"])
    for quantizer, form in [
        (QDQQuantizer(convolutions(), False, True, *types, *choice), QuantFormat.QDQ),
        (
            ONNXQuantizer(convolutions(), False, True, QuantizationMode.QLinearOps, True, *types, *choice),
            QuantFormat.QOperator,
        ),
    ]:
        quantizer.quantize_model()
        quantizer.model.save_model_to_file(tmp_path / "class.onnx")
        expected = quantized(convolutions(), images(), op_types_to_quantize=["Conv"], quant_format=form)
        np.testing.assert_equal(constants(onnx.load(tmp_path / "class.onnx")), constants(expected))
    with pytest.raises(ValueError, match="no range for 'l'"):
        QDQQuantizer(convolutions(), False, False, *types, [], [], ["Gemm"]).quantize_model()


def test_a_cache_takes_the_place_of_the_data(tmp_path, quantized):
    cache, again = tmp_path / "ranges.json", tmp_path / "again.onnx"
    first = quantized(convolutions(), images(), calibration_cache_path=cache)
    quantization.quantize_static(convolutions(), again, calibration_cache_path=cache, reduce_range=True)
    assert onnx.load(again) == first
    assert (
        peer.load_tensors_data(cache)["x"].range_value
        == quantization.load_tensors_data(cache)["x"].range_value
    )
    with pytest.raises(ValueError, match=r"made by CalibrationMethod\.MinMax"):
        quantization.quantize_static(
            convolutions(), again, calibration_cache_path=cache, calibrate_method=CalibrationMethod.Entropy
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight_type": QuantType.QFLOAT8E4M3FN}, "weight_type=QFLOAT8E4M3FN"),
        ({"calibrate_method": CalibrationMethod.Distribution}, "CalibrationMethod.Distribution"),
        ({"extra_options": {"SmoothQuant": True}}, "SmoothQuant"),
        ({"extra_options": {"TensorQuantOverrides": {"x": [{"convert": {}}]}}}, "cannot have convert"),
    ],
)
def test_options_are_refused_by_name(quantized, options, message):
    with pytest.raises(NotImplementedError, match=message):
        quantized(convolutions(), images(), **options)


def test_bad_data_and_quantised_models_are_refused(tmp_path, quantized):
    spoilt = images()
    spoilt[3]["x"][1, 2, 3, 4] = np.nan
    with pytest.raises(ValueError, match="NaN in the input 'x' of sample 3"):
        quantized(convolutions(), spoilt)
    spoilt[3]["x"][1, 2, 3, 4] = np.inf
    with pytest.raises(ValueError, match=r"Sample 3 .* makes the model give NaN"):
        quantized(convolutions(), spoilt)
    with pytest.raises(ValueError, match="reader is empty"):
        quantized(convolutions(), [])
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(ValueError, match="quantised already"):
        quantized(quantized(convolutions(), images()), images())


def test_preparing_folds_batch_normalization(tmp_path):
    body = "a = Conv(x, w) y = BatchNormalization(a, gain, shift, mean, variance)"
    weights = {
        "w": (4, 3, 1, 1),
        "gain": (4,),
        "shift": (4,),
        "mean": (4,),
        "variance": np.float32([1, 2, 3, 4]),
    }
    model = build("(float[N, 3, H, W] x) => (float[N, 4, H, W] y)", body, **weights)
    quant_pre_process(model, tmp_path / "out.onnx")
    assert operators(checked(model, tmp_path / "out.onnx", images(), 1e-6)) == {"Conv": 1}
    external = {
        "save_as_external_data": True,
        "all_tensors_to_one_file": True,
        "external_data_size_threshold": 0,
    }
    quant_pre_process(
        model, tmp_path / "out.onnx", skip_optimization=True, external_data_location="weights", **external
    )
    assert (operators(onnx.load(tmp_path / "out.onnx")).total(), (tmp_path / "weights").exists()) == (2, True)
