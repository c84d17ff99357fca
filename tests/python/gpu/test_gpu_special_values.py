"""NaN, infinities, denormals and the ends of the range give on the GPU what they give on the CPU."""

import ml_dtypes
import numpy as np
import pytest

from formulas import formula_model
from models import Level, assert_same, ints, load, normal
from on_gpu import TOLERANCES, check, every_float, load_on_gpu, step_types

wide_floats = pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16], ids=["float32", "bfloat16"])


@every_float
@pytest.mark.parametrize(
    "layer",
    [
        "s = Conv<pads = [1, 1, 1, 1]>(x, w, b)",
        "c = Conv<pads = [1, 1, 1, 1]>(x, w, b)  s = Add(c, x)",
        "s = Conv(x, pointwise)",
        "s = Conv<group = 8>(x, depthwise, b)",
        "s = ConvTranspose(x, w, b)",
        "s = MatMul(x, m)",
        "p = MatMul(x, m)  s = Add(p, b)",
    ],
)
def test_a_relu_after_a_sum_keeps_nan(layer, dtype):
    x = normal(0, 1, 8, 6, 8)
    x[0, 1, 2, 3] = np.nan
    weights = {"w": normal(1, 8, 8, 3, 3), "pointwise": normal(2, 8, 8, 1, 1), "m": normal(3, 8, 8)}
    weights |= {"depthwise": normal(4, 8, 1, 3, 3), "b": normal(5, 8)}
    (y,) = check(f"{layer}  y = Relu(s)", {"x": x}, weights, dtype)
    assert 0 < np.isnan(y).mean() < 0.5


@every_float
@pytest.mark.parametrize("hostile", [np.nan, np.inf])
@pytest.mark.parametrize(("features", "values"), [(8, 5), (40, 72)])
@pytest.mark.parametrize(
    ("attributes", "mask", "last_to_see"),
    [
        ("is_causal = 1", "", 99),
        ("is_causal = 1, softcap = 1.5", ", bias", 99),
        ("is_causal = 1", ", keep", 99),
        ("is_causal = 1, left_window_size = 40", "", 70),
    ],
)
def test_a_value_reaches_only_the_queries_that_see_it(
    attributes, mask, last_to_see, features, values, hostile, dtype
):
    feeds = {"q": normal(0, 1, 2, 100, features), "k": normal(1, 1, 1, 100, features)}
    feeds |= {
        "v": normal(2, 1, 1, 100, values),
        "bias": normal(3, 100, 100),
        "keep": normal(4, 100, 100) > -1,
    }
    feeds["keep"][:, [0, 30]] = True
    text = f"y = Attention<{attributes}>(q, k, v{mask})"
    (expected,) = check(text, feeds, dtype=dtype, opset=25)
    feeds["v"][:, :, 30, 1:] = hostile
    expected[:, :, 30 : last_to_see + 1, 1:] = hostile
    feeds = {name: value if name == "keep" else value.astype(dtype) for name, value in feeds.items()}
    (y,) = load_on_gpu(formula_model(text, feeds, {}, opset=25)).run(None, feeds)
    assert_same(y.astype(np.float32), expected, rtol=0, atol=TOLERANCES[dtype] * 4)


@every_float
@pytest.mark.parametrize("hostile", [np.nan, np.inf])
@pytest.mark.parametrize(
    ("call", "spoilt"),
    [
        ("Attention(q, k, v, keep)", "k"),
        ('Attention(q, k, v, "", "", "", counts)', "kv"),
        ("Attention<is_causal = 1>(q, k, v)", "kv"),
    ],
)
def test_keys_that_no_query_sees_may_hold_anything(call, spoilt, hostile, dtype):
    feeds = {"q": normal(0, 1, 2, 20, 8), "k": normal(1, 1, 2, 70, 8), "v": normal(2, 1, 2, 70, 8)}
    feeds |= {"keep": np.arange(70) < 20, "counts": ints(20)}
    for name in spoilt:
        feeds[name][:, :, 20:] = hostile
    (y,) = check(f"y = {call}", feeds, dtype=dtype)
    assert np.isfinite(y).all()


@every_float
def test_a_wholly_masked_query_passes_on_a_value_that_is_not_a_number(dtype):
    feeds = {"q": normal(0, 1, 1, 3, 8), "k": normal(1, 1, 1, 70, 8), "v": normal(2, 1, 1, 70, 8)}
    feeds["v"][:, :, 30, 1] = np.nan
    (y,) = check("y = Attention(q, k, v, keep)", feeds | {"keep": np.zeros(70, bool)}, dtype=dtype)
    np.testing.assert_array_equal(y[0, 0, 0].astype(np.float32), [0, np.nan, 0, 0, 0, 0, 0, 0])


SCALED_QUERIES = """s = Mul(q, tiny)  t = Transpose<perm = [0, 1, 3, 2]>(k)  p = MatMul(s, t)  w = Softmax(p)
    y = MatMul(w, v)"""


@pytest.mark.parametrize("queries", [1, 70])
def test_attention_does_not_overflow_before_a_scale_that_the_file_gives_the_queries(queries):
    feeds = {"q": normal(0, 1, 2, queries, 8) * np.float32(1e28), "v": normal(2, 1, 2, 40, 8)}
    feeds["k"] = normal(1, 1, 2, 40, 8) * np.float32(1e10)
    (y,) = check(SCALED_QUERIES, feeds, {"tiny": 2e-38})
    assert np.isfinite(y).all()


@wide_floats
@pytest.mark.parametrize("softcap", [0.0, 5.0])
def test_attention_does_not_overflow_before_its_own_scale(softcap, dtype):
    feeds = {"q": normal(0, 1, 2, 20, 8) * np.float32(1e28), "v": normal(2, 1, 2, 40, 8)}
    feeds["k"] = normal(1, 1, 2, 40, 8) * np.float32(1e10)
    (y,) = check(f"y = Attention<scale = 2e-38, softcap = {softcap}>(q, k, v)", feeds, dtype=dtype)
    assert np.isfinite(y).all()


@wide_floats
def test_attention_averages_values_whose_sum_would_overflow(dtype):
    feeds = {"q": normal(0, 1, 2, 6, 8), "k": normal(1, 1, 2, 70, 8)}
    feeds["v"] = np.float32(-3e38) + np.abs(normal(2, 1, 2, 70, 8)) * np.float32(2e37)
    (y,) = check("y = Attention(q, k, v)", feeds, dtype=dtype)
    assert np.isfinite(y).all()


@pytest.mark.parametrize(
    ("call", "start", "stop"),
    [
        *[
            (call, 1e-41, 1e-38)
            for call in ["Add(x, x)", "Relu(x)", "Tanh(x)", "Sqrt(x)", "Log(x)", "Gelu(x)", "ReduceSum(x)"]
        ],
        ("Reciprocal(x)", 1e38, 3e38),
        *[(call, -86, -94) for call in ["Exp(x)", "Sigmoid(x)", "Swish(x)", "Softplus(x)"]],
    ],
)
def test_denormals_are_kept(call, start, stop):
    feeds = {"x": np.linspace(start, stop, 16).astype(np.float32)}
    model = formula_model(f"y = {call}", feeds, {}, opset=24)
    session = load_on_gpu(model)
    assert step_types(session, feeds) == ["Region"]
    (expected,) = load(model, Level.ORT_DISABLE_ALL).run(None, feeds)
    assert expected.all()
    np.testing.assert_allclose(session.run(None, feeds)[0], expected, rtol=1e-3)


@pytest.mark.parametrize("call", ["Clip(x)", "Clip(x, bound)", 'Clip(x, "", bound)'])
@every_float
def test_an_omitted_bound_clips_infinity(call, dtype):
    feeds = {"x": np.array([np.inf, -np.inf, np.nan, 0, 1, 2, 3, 4], dtype)}
    model = formula_model(f"y = {call}", feeds, {"bound": np.array(2, dtype)}, opset=24)
    session = load_on_gpu(model)
    assert step_types(session, feeds) == ["Region"]
    (y,) = session.run(None, feeds)
    assert np.isfinite(y[:2]).all()
    assert_same(y, load(model).run(None, feeds)[0], rtol=0, atol=0)


@pytest.mark.parametrize("opset", [18, 24])
@pytest.mark.parametrize(
    "text",
    [
        "y = Concat<axis = 1>(nothing, x, nothing, x)",
        "y = ReduceMean(nothing, second)",
        "y = ReduceSum(scalar, second)",
        "y = MaxPool<kernel_shape = [4, 5], strides = [2, 3]>(x)",
        "y = AveragePool<kernel_shape = [4, 5], strides = [2, 3]>(x)",
        "y = AveragePool<kernel_shape = [4, 5], strides = [2, 3], count_include_pad = 1>(x)",
        'y = MaxPool<kernel_shape = [2, 2], auto_pad = "SAME_UPPER", pads = [1, 1, 1, 1]>(x)',
        'y = ConvTranspose<strides = [3, 3], auto_pad = "SAME_UPPER">(x, w)',
        'y = Resize<mode = "linear">(x, "", scales)',
    ],
)
def test_forms_that_only_onnx_runtime_defines(text, opset):
    feeds = {"x": normal(0, 2, 4, 3, 4), "nothing": normal(1, 1, 0, 5, 2), "scalar": np.array(3, np.float32)}
    constants = {"second": ints(1), "w": normal(2, 4, 2, 2, 2), "scales": np.float32([1, 1, 1.1, 1.1])}
    check(text, feeds, constants, opset=opset)
