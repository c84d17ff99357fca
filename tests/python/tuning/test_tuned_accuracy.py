"""Each way of lowering the error, on a model that needs it. Errors are measured on new data."""

import numpy as np
import pytest
from onnx import numpy_helper

from models import normal, run
from text_models import operators, parse
from tuning import error_on, quantized, samples, stored, two_products, weights, worst_error


def outliers(count):
    return np.float32(np.where(np.arange(count) % 16 == 3, 100, 1))


def test_outliers_of_an_input_move_into_the_weights(tmp_path):
    gains = outliers(64)
    model = two_products(a=weights(0, 64, 96, depth=64) / gains[:, None])
    report, result = quantized(tmp_path, model, samples(16, 32, 64, gains=gains))
    assert not report.spared and operators(result.graph).count("MatMulInteger") == 2
    # With one step for all channels, it would be above 0.5.
    assert worst_error(samples(4, 7, 64, seed=0, gains=gains), result, model) < 0.04


def test_outliers_of_a_norm_need_no_further_node(tmp_path):
    gains = outliers(64)
    text = "(float[n, 64] x) => (float[n, 32] y) { h = LayerNormalization(x, g, b) y = MatMul(h, w) }"
    model = parse(text, g=gains, b=gains / 4, w=weights(0, 64, 32, depth=64) / gains[:, None])
    _, result = quantized(tmp_path, model, samples(16, 32, 64))
    (norm,) = (node for node in result.graph.node if node.op_type == "LayerNormalization")
    assert [node.op_type for node in result.graph.node if norm.output[0] in node.input] == [
        "DynamicQuantizeLinear"
    ]
    assert worst_error(samples(4, 7, 64, seed=0), result, model) < 0.03


def test_outliers_along_a_residual_path(tmp_path):
    gains = outliers(16)
    grow, shrink = gains[:, None, None, None], 1 / gains[:, None, None]
    model = parse(
        """(float[n, 4, h, w] x) => (float[n, 8, p, q] y) {
            c = Conv<pads = [1, 1, 1, 1]>(x, stem, bias) r = Relu(c)
            p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)
            d = Conv<pads = [1, 1, 1, 1], group = 16>(p, depthwise)
            e = Conv(d, branch) s = Add(e, p) t = Relu(s) y = Conv(t, head) }""",
        stem=weights(0, 16, 4, 3, 3, depth=36) * grow,
        bias=normal(1, 16) * gains / 4,
        depthwise=weights(2, 16, 1, 3, 3, depth=9),
        branch=weights(3, 16, 16, 1, 1, depth=16) * grow * shrink,
        head=weights(4, 8, 16, 1, 1, depth=16) * shrink,
    )
    report, result = quantized(tmp_path, model, samples(16, 1, 4, 16, 16))
    assert not report.spared and "Mul" not in operators(result.graph)
    assert worst_error(samples(4, 2, 4, 10, 12, seed=0), result, model) < 0.05


def test_products_of_bytes_cannot_saturate(tmp_path):
    """ONNX Runtime's would, without VNNI, where large inputs meet adjacent large weights."""
    model = two_products(a=np.abs(weights(0, 64, 96, depth=64)) + 1)
    data = [{"x": np.abs(feeds["x"]) + 8} for feeds in samples(16, 8, 64)]
    _, result = quantized(tmp_path, model, data, max_error=1)
    codes = [array for array in stored(result) if array.dtype == np.int8 and array.ndim == 2]
    assert [np.abs(array).max() for array in codes] == [64, 64]
    assert worst_error(data, result, model) < 1.01 * error_on(data, result, model)


@pytest.mark.parametrize(("to", "bound"), [("int4", 0.035), ("int8", 0.02)])
@pytest.mark.parametrize("layer", ["MatMul(x, w)", "Gemm<transB = 1>(x, w)"])
def test_errors_are_made_up_for_where_inputs_are_correlated(tmp_path, to, bound, layer):
    """Rounding to the nearest would leave 0.08 in int4. The lengths fill no block, band or strip."""
    matrix = weights(0, 150, 203, depth=150)
    model = parse(
        f"(float[n, 150] x) => (float[n, 203] y) {{ y = {layer} }}", w=matrix.T if "Gemm" in layer else matrix
    )
    mixing = normal(1, 8, 150)
    data = [{"x": normal(10 + i, 256, 8) @ mixing + normal(50 + i, 256, 150) / 10} for i in range(20)]
    report, result = quantized(tmp_path, model, data[:16], to=to)
    assert not report.spared
    assert worst_error(data[16:], result, model) < bound


@pytest.mark.parametrize(
    ("attributes", "spatial"),
    [
        ("<strides = [2], pads = [2, 1]>", (40,)),
        ("<strides = [2, 1], dilations = [1, 2], pads = [1, 0, 0, 2]>", (9, 12)),
        ('<auto_pad = "SAME_LOWER">', (4, 5, 6)),
        ("<group = 2>", (9, 12)),
    ],
)
def test_a_convolution_keeps_the_mean_of_each_channel(tmp_path, attributes, spatial):
    kernel = (8, 3 if "group" in attributes else 6, *[3] * len(spatial))
    axes = ", ".join("abc"[: len(spatial)])
    text = f"(float[n, 6, {axes}] x) => (float[n, 8, {axes.upper()}] y) {{ y = Conv{attributes}(x, w) }}"
    model = parse(text, w=weights(0, *kernel, depth=np.prod(kernel[1:])))
    data = [{"x": feeds["x"] + 4} for feeds in samples(32, 8, 6, *spatial)]
    _, result = quantized(tmp_path, model, data[:24])
    errors = np.concatenate([run(result, feeds)[0] - run(model, feeds)[0] for feeds in data[24:]])
    # The codes alone would shift it by about 0.04.
    assert np.abs(errors.swapaxes(0, 1).reshape(8, -1).mean(axis=1)).max() < 0.004
    assert worst_error(data[24:], result, model) < 0.02


def test_a_channel_with_only_a_bias_keeps_it(tmp_path):
    filters = weights(0, 4, 3, 1, 1, depth=3) * np.float32([1, 1e-20, 0, 1])[:, None, None, None]
    model = parse(
        "(float[1, 3, 6, 6] x) => (float[1, 4, 6, 6] y) { y = Conv(x, w, b) }",
        w=filters,
        b=np.float32([0, 2, -2, 1]),
    )
    _, result = quantized(tmp_path, model, samples(16, 1, 3, 6, 6))
    assert any(array.dtype == np.int32 for array in stored(result))
    assert worst_error(samples(4, 1, 3, 6, 6, seed=0), result, model) < 0.02


@pytest.mark.parametrize("magnitude", [1e-8, 1, 1e6])
def test_the_error_does_not_depend_on_the_units(tmp_path, magnitude):
    model = two_products(a=weights(0, 64, 96, depth=64) * np.float32(magnitude))
    for to, bound in [("int8", 0.03), ("int4", 0.13)]:
        _, result = quantized(tmp_path, model, samples(8, 32, 64), to=to)
        assert worst_error(samples(4, 32, 64, seed=0), result, model) < bound


def test_scales_of_blocks_fit_16_bits(tmp_path):
    _, result = quantized(tmp_path, two_products(), samples(8, 32, 64), to="int4")
    scales = [numpy_helper.to_array(each) for each in result.graph.initializer if "scale" in each.name]
    assert len(scales) == 2 and all(np.array_equal(each, each.astype(np.float16)) for each in scales)


@pytest.mark.parametrize("to", ["int8", "int4"])
def test_the_file_does_not_depend_on_the_threads(tmp_path, to):
    model = two_products(a=weights(0, 64, 500, depth=64), b=weights(1, 500, 32, depth=500))
    one, three = (quantized(tmp_path, model, samples(8, 64, 64), to=to, threads=n)[1] for n in (1, 3))
    assert one == three
