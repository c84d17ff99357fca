"""What optimize_file accepts and refuses, with and without float16."""

import numpy as np
import onnx
import pytest

import sardonyx
from models import Level, assert_same, normal, run
from sardonyx import optimizer
from text_models import feeds_for, operators, parse

LOWEST = np.finfo(np.float32).min
FP16 = optimizer.Options(fp16=True)


@pytest.fixture
def optimize(tmp_path):
    def through_files(model, options=None, **arguments):
        onnx.save(model, tmp_path / "in.onnx")
        result = optimizer.optimize_file(tmp_path / "in.onnx", tmp_path / "out.onnx", options, **arguments)
        return result, onnx.load(tmp_path / "out.onnx")

    return through_files


def assert_near(converted, model, feeds):
    for level in (Level.ORT_DISABLE_ALL, Level.ORT_ENABLE_ALL):
        assert_same(run(converted, feeds, level), run(model, feeds), 0.02, 0.02)


def is_float16(model, shape):
    return [tensor.data_type for tensor in model.graph.initializer if tensor.dims == shape] == [10]


@pytest.mark.parametrize(
    ("steps", "a", "b", "row"),
    [
        ("c = Sub(x, a) s = Mul(c, b)", [5e4, 30], [1e-4, 0.1], [7e4, 40]),
        ("c = Sub(x, a) s = Div(c, b)", [1.7e9, 30], [1e6, 10], [1.701e9, 40]),
        ("c = Mul(b, x) s = Add(c, a)", [-5, 0], [1e-4, 1], [7e4, 1]),
        ("c = Sub(x, a) s = Div(c, b)", [1, 1], [1e-3, 1], [1.0004, 1]),
        ("r = Abs(x) c = Sub(r, a) s = Mul(c, b)", [2020, 0], [0.5, 1], [-2020.4, 1]),
        ("s = BatchNormalization(x, ones, ones, a, b)", [5e3, 0], [4, 1], [5001, 1]),
        (
            "i = ai.onnx.ml.Imputer<imputed_value_floats=[0.0]>(x) c = Sub(i, a) s = Div(c, b)",
            [5e4, 0],
            [1e4, 1],
            [7e4, 1],
        ),
        ("m = Mul(x, a) s = ai.onnx.ml.Scaler<offset=[5e4], scale=[1e-4]>(m)", [1, 2], [0, 0], [7e4, 4e4]),
        ("s = LayerNormalization(x, a, b)", [1, 1], [0, 0], [7e4, 9e4]),
    ],
)
def test_raw_features_stay_float32_until_they_are_standardised(optimize, steps, a, b, row):
    text = f"(float[N,2] x) => (float[N,3] y) <w: 2x3> {{ {steps} y = MatMul(s, w) }}"
    model = parse(text, a=np.float32(a), b=np.float32(b), ones=np.float32([1, 1]))
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    feeds = {"x": np.float32([row])}
    _, converted = optimize(model, FP16, compare=optimizer.Comparison(inputs=feeds))
    assert_near(converted, model, feeds)
    assert is_float16(converted, [2, 3])


def test_a_layer_whose_weights_hold_the_scale_stays_float32(optimize):
    text = "(float[N,2] x) => (float[N,3] y) <v: 2x3> { h = MatMul(x, w) y = MatMul(h, v) }"
    model = parse(text, w=np.float32([[1e-5, -2e-5], [1, 1]]))
    _, converted = optimize(model, FP16)
    assert_near(converted, model, {"x": np.float32([[2e5, 1]])})
    assert is_float16(converted, [2, 3])


@pytest.mark.parametrize("factor", [-1e4, -1e9, LOWEST])
@pytest.mark.parametrize("masking", ["s = Add(p, m)", "n = Add(m, causal) s = Add(p, n)"])
def test_masks_that_hide_a_whole_row(optimize, masking, factor):
    text = f"""(float[N,4] x, int64[N,4] keep) => (float[N,3] y) <w: 4x4, v: 4x3, float one = {{1}}> {{
        p = MatMul(x, w) k = Cast<to=1>(keep) h = Sub(one, k) m = Mul(h, factor) {masking}
        a = Softmax(s) y = MatMul(a, v) }}"""
    model = parse(text, factor=np.float32(factor), causal=np.float32([0, 0, factor, factor]))
    result, converted = optimize(model, FP16)
    assert result.sample_count == 4
    assert_near(converted, model, {"x": normal(0, 2, 4), "keep": np.array([[0, 0, 0, 0], [0, 0, 1, 1]])})
    assert is_float16(converted, [4, 4])


def test_the_comparison_hides_whole_rows(optimize):
    text = """(float[N,32] x, bool[N,32] keep) => (float[N,1] y) <float small = {0.001}, float big = {300}> {
        k = Cast<to=1>(keep) m = ReduceMax<axes=[1]>(k) d = Add(m, small) [divide] y = Div(big, d) }"""
    with pytest.raises(optimizer.Mismatch, match="the node 'divide' overflows"):
        optimize(parse(text), FP16)


@pytest.mark.parametrize(("rows", "guilty"), [(3, 2), (50_000, 31_234)])
def test_an_overflow_on_one_row_of_a_table_names_its_node(optimize, rows, guilty):
    text = """(int32[N] ids) => (float[N,2] y) <v: 2x2> {
        i = Cast<to=7>(ids) e = Gather(table, i) [widen] h = MatMul(e, w) y = MatMul(h, v) }"""
    table, w = normal(0, rows, 2), np.float32([[50, 1], [50, 1]])
    optimize(parse(text, table=table, w=w), FP16)
    table[guilty] = 900
    with pytest.raises(
        optimizer.Mismatch, match=r"'widen' overflows: its result 'h' reaches 9e\+04"
    ) as caught:
        optimize(parse(text, table=table, w=w), FP16)
    assert caught.value.guilty_pass == "convert_to_float16"


def test_an_input_that_overflows_is_named(optimize):
    model = parse("(float[1,2] x) => (float[1,2] y) <w: 2x2> { y = MatMul(x, w) }")
    with pytest.raises(optimizer.Mismatch, match=r"the input 'x' overflows: it reaches 1e\+05"):
        optimize(model, FP16, compare=optimizer.Comparison(inputs={"x": np.float32([[1e5, 1]])}))


def test_float16_is_judged_by_rows(optimize):
    """Rounding takes one input to 2048, and so its result from 0.45 to 0."""
    text = """(float[N,K] x) => (float[N,K] y) <float half = {0.5}> {
        a = Mul(x, half) n = Neg(shift) y = Sum(a, n) }"""
    for length, passes in [(512, True), (32, False)]:
        x, shift = np.full((64, length), 1, np.float32), np.zeros((64, length), np.float32)
        x[5, 0], shift[5, 0] = 2048.9, 1024
        model = parse(text, shift=shift)
        comparison = optimizer.Comparison(inputs={"x": x})
        if passes:
            assert 0.03 < optimize(model, FP16, compare=comparison)[0].difference < 0.05
        else:
            with pytest.raises(optimizer.Mismatch, match=r"At \[5, 0\]"):
                optimize(model, FP16, compare=comparison)


def test_a_few_close_decisions_may_differ_in_float16(optimize):
    text = "(float[8000,16] x) => (int64[8000,1] y) <w: 16x16> { t = MatMul(x, w) y = ArgMax<axis=1>(t) }"
    assert 0 < optimize(parse(text), FP16)[0].difference < 0.01


QUANTISED = """(float[2000,8] x) => (int32[2000,4] y) <w: 8x64, c: 64> {
    t = MatMul(x, w) u = Mul(t, c) v = Mul(u, fine) s = Sin(v)
    q, scale, zero = DynamicQuantizeLinear(s) y = MatMulInteger(q, codes, zero) }"""


def test_a_model_that_amplifies_rounding_is_compared_by_steps(optimize):
    model = parse(QUANTISED, fine=np.float32(30), codes=np.ones((64, 4), np.uint8))
    result, optimized = optimize(model)
    assert result.compared_by_steps
    assert 0 < result.difference < 1e-5
    assert len(optimized.graph.node) < len(model.graph.node)
    with pytest.raises(optimizer.Mismatch):
        optimize(model, compare=optimizer.Comparison(tolerance=1e-4))


def test_both_models_get_the_same_noise(optimize):
    text = "(float[N] x) => (float[N] y) { a = Identity(x) r = RandomNormalLike(a) y = Add(a, r) }"
    result, optimized = optimize(parse(text))
    assert (result.difference, operators(optimized)) == (0, "RandomNormalLike Add")


@pytest.mark.parametrize(("length", "count"), [("N", 1), ("4", 2)])
def test_seeded_inputs_that_ask_for_much_work_come_last(optimize, length, count):
    """Each element becomes 3 million, so only the sample of one element is within the limit."""
    text = f"""(uint8[1,{length},1] x) => (uint8[1,1,1] y) <int64[1] s = {{3000000}}> {{
        e = Expand(x, s) y = ReduceMax(e) }}"""
    assert optimize(parse(text))[0].sample_count == count


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_tuned_kernels_for_unrewritten_nodes(dtype):
    text = """(float[1,8,6,6] x) => (float[1,8,6,6] y) {
        a = Identity(x) k = Neg(w) b = Conv<pads=[1,1,1,1]>(a, k) c = Relu(b) y = MatMul(c, v) }"""
    text = text if dtype == np.float32 else text.replace("float", "float16")
    model = parse(text, w=normal(0, 8, 8, 3, 3).astype(dtype), v=normal(1, 6, 6).astype(dtype))
    options = sardonyx.SessionOptions(graph_optimization_level=Level.ORT_DISABLE_ALL)
    session = sardonyx.InferenceSession(model, options, [("CPUExecutionProvider", {"tune_each_node": 1})])
    listing = " ".join(session._native_session().graph_text())
    assert all(name in listing for name in ["Identity", "Neg", "ConvChannelsLast", "Relu"])
    feeds, tolerance = feeds_for(model), 1e-4 if dtype == np.float32 else 2e-2
    assert_same(session.run(None, feeds), run(model, feeds, Level.ORT_DISABLE_ALL), tolerance, tolerance)
