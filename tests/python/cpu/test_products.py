"""Tuned products of every type, Einsum's layouts, int8 LSTMs, and scikit-learn's vector models."""

import numpy as np
import pytest
from onnx.helper import make_node

from models import Level, assert_same, load, make_model, node_model, normal, run
from sardonyx import _core

ML = {"domain": "ai.onnx.ml", "opset": 17}


@pytest.fixture(autouse=True, params=_core.summarize_cpu()["available_isas"])
def isa(request, monkeypatch):
    monkeypatch.setenv("SARDONYX_ISA", request.param)


def steps_of(model, feeds, key="kernel"):
    return [step[key] for step in load(model)._profile_steps(feeds)]


def any_numbers(seed, dtype, *shape):
    if dtype == np.float64:
        return normal(seed, *shape, dtype=dtype)
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max, shape, dtype, endpoint=True)


@pytest.mark.parametrize("dtype", [np.float64, np.int32, np.uint32, np.int64, np.uint64])
@pytest.mark.parametrize(
    ("left", "right", "is_constant", "kernel"),
    [
        ((31, 900), (900, 21), True, "gemm"),
        ((300, 20), (20, 33), False, "gemm with packing"),
        ((2, 13, 300), (2, 300, 150), False, "gemm with packing"),
        ((2, 801), (801, 1100), False, "gemm in place"),
        ((5, 1, 3, 3), (700, 3, 3), False, "gemm in place"),
        ((1001, 35), (35,), True, "matrix-vector"),
    ],
)
def test_products_keep_every_digit(dtype, left, right, is_constant, kernel):
    feeds = {"a": any_numbers(0, dtype, *left), "b": any_numbers(1, dtype, *right)}
    expected = feeds["a"] @ feeds["b"]
    constants = {"b": feeds.pop("b")} if is_constant else {}
    model = make_model([make_node("MatMul", ["a", "b"], ["y"])], feeds, ["y"], constants)
    assert steps_of(model, feeds) == [kernel]
    assert_same(run(model, feeds), [expected], rtol=0, atol=1e-11)
    assert_same(run(model, feeds, threads=3), run(model, feeds), rtol=0, atol=0)


def test_a_batch_that_becomes_the_columns_keeps_its_bits():
    x = normal(0, 20, 100)
    nodes = [make_node("Gemm", ["w", "x"], ["y"], transB=1)]
    session = load(make_model(nodes, {"x": x}, ["y"], {"w": normal(1, 9, 100)}, dynamic=True))
    assert_same(session.run(None, {"x": x[:1]}), [session.run(None, {"x": x})[0][:, :1]], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("oi,bit->bot", [(40, 24), (3, 24, 50)]),
        ("bit,oi->bot", [(3, 24, 50), (40, 24)]),
        ("jk,ij->ik", [(24, 40), (30, 24)]),
        ("bj,bij->bi", [(3, 64), (3, 50, 64)]),
        ("bij,bi->bj", [(3, 50, 64), (3, 50)]),
    ],
)
def test_einsum_transposes_nothing_if_it_need_not(equation, shapes):
    inputs = [normal(seed, *shape) for seed, shape in enumerate(shapes)]
    model, feeds = node_model("Einsum", inputs, equation=equation)
    assert_same(run(model, feeds), [np.einsum(equation, *inputs)], atol=1e-4)
    assert "Transpose" not in steps_of(model, feeds, "op_type")


def test_random_einsums():
    rng = np.random.default_rng(0)
    for seed in range(40):
        lengths = {letter: rng.choice([1, 2, 17]) for letter in "abcde"}
        terms = ["".join(rng.permutation(list(lengths))[: rng.integers(1, 5)]) for _ in range(2 + seed % 2)]
        result = "".join(rng.permutation(sorted(set("".join(terms))))[: rng.integers(0, 5)])
        equation = f"{','.join(terms)}->{result}"
        inputs = [normal(i, *map(lengths.get, term), dtype=np.float64) for i, term in enumerate(terms)]
        model, feeds = node_model("Einsum", inputs, equation=equation, dynamic=seed % 3 == 0)
        assert_same(run(model, feeds), [np.einsum(equation, *inputs)], atol=1e-9)


def integer_lstm(dtype, each, x, **attributes):
    """A bidirectional DynamicQuantizeLSTM of 21 cells. Its weights have `each` scale and zero point."""
    hidden, middle = 21, 128 if dtype == np.uint8 else 0
    rng = np.random.default_rng(0)
    constants = {"b": normal(1, 2, 8 * hidden), "p": normal(2, 2, 3 * hidden)}
    for name, depth in [("w", x.shape[2]), ("r", hidden)]:
        constants[name] = any_numbers(depth, dtype, 2, depth, 4 * hidden)
        constants[f"{name}_scale"] = np.float32(rng.uniform(0.5, 1, each) / 74 / depth**0.5)
        constants[f"{name}_zero"] = rng.integers(middle - 9, middle + 9, each).astype(dtype)
    feeds = {"x": x, "lengths": np.int32(len(x) - np.arange(x.shape[1]) % 3)}
    peepholes = "p" if attributes else ""
    inputs = ["x", "w", "r", "b", "lengths", "", "", peepholes, "w_scale", "w_zero", "r_scale", "r_zero"]
    attributes |= {"hidden_size": hidden, "direction": "bidirectional", "domain": "com.microsoft"}
    node = make_node("DynamicQuantizeLSTM", inputs, ["y", "h", "c"], **attributes)
    return make_model([node], feeds, ["y", "h", "c"], constants, opset=21), feeds


@pytest.mark.parametrize("attributes", [{}, {"clip": 1.5}], ids=str)
@pytest.mark.parametrize("each", [(2,), (2, 84)])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_integer_lstm(dtype, each, attributes):
    x = normal(0, 15, 9, 37)
    model, feeds = integer_lstm(dtype, each, x, **attributes)
    assert steps_of(model, feeds) == ["int8 recurrent"]
    outputs = run(model, feeds)
    for actual, expected in zip(outputs, run(model, feeds, Level.ORT_DISABLE_ALL), strict=True):
        assert np.linalg.norm(actual - expected) < 0.01 * np.linalg.norm(expected)
    assert_same(run(model, feeds, threads=3), outputs, rtol=0, atol=0)
    alone = run(*integer_lstm(dtype, each, x[:, :1], **attributes))
    assert_same(alone[0], outputs[0][:, :, :1], rtol=0, atol=0)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_integer_lstm_keeps_what_is_not_finite_to_its_sample(value):
    x = normal(0, 4, 2, 5)
    x[0, 0, 3], x[1, 1] = value, 0
    y = run(*integer_lstm(np.int8, (2,), x))[0]
    assert np.isnan(y[:, 0, 0]).all()
    assert np.isfinite(y[:, :, 1]).all()


def check_vector_model(op_type, x, outputs=2, **attributes):
    model, feeds = node_model(op_type, [x], outputs=outputs, dynamic=True, **ML, **attributes)
    assert steps_of(model, feeds) == ["vector model"]
    results = run(model, feeds)
    assert_same(results, run(model, feeds, Level.ORT_DISABLE_ALL), rtol=1e-4, atol=1e-4)
    assert_same(run(model, feeds, threads=3), results, rtol=0, atol=0)
    assert_same(run(model, {"in0": x[-1:]}), [result[-1:] for result in results], rtol=0, atol=0)


def features(dtype=np.float32):
    x = normal(0, 300, 19, dtype=dtype)
    x[3, 1], x[290, 2], x[7] = np.nan, np.inf, 3e38
    return x


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"])
@pytest.mark.parametrize(("classes", "margins"), [(2, 1), (2, 2), (5, 5), (40, 40)])
def test_linear_classifier(classes, margins, transform):
    check_vector_model(
        "LinearClassifier",
        features(),
        coefficients=normal(1, margins * 19).tolist(),
        intercepts=normal(2, margins).tolist(),
        classlabels_strings=[f"class {i}" for i in range(classes)],
        post_transform=transform,
    )


def test_linear_regressor_of_integers():
    x = np.int64(normal(0, 70, 5) * 9)
    check_vector_model("LinearRegressor", x, 1, coefficients=normal(1, 15).tolist(), targets=3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("kernel", "degree"), [("LINEAR", 0), ("POLY", 2), ("POLY", 3), ("POLY", 4), ("RBF", 0), ("SIGMOID", 0)]
)
def test_support_vectors(kernel, degree, dtype):
    x = features(dtype)
    # A sigmoid would hide that the products of this row overflow.
    x[7] = 0
    common = {
        "kernel_type": kernel,
        "kernel_params": [0.05, 0.5, float(degree)],
        "support_vectors": normal(1, 45 * 19).tolist(),
    }
    check_vector_model(
        "SVMClassifier",
        x,
        classlabels_ints=[7, 8, 9, 10],
        vectors_per_class=[20, 0, 3, 22],
        coefficients=normal(2, 3 * 45).tolist(),
        rho=normal(3, 6).tolist(),
        **common,
    )
    check_vector_model(
        "SVMRegressor", x, 1, n_supports=45, coefficients=normal(2, 45).tolist(), rho=[0.5], **common
    )
