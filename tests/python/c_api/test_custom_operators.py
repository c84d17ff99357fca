"""Operators that are written in Python, for one session."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import parser

import sardonyx

X = np.float32([[1, -2], [3, 4]])


def model(body, outputs="float[n, 2] y", functions=""):
    header = '<ir_version: 10, opset_import: ["" : 21, "my" : 1, "local" : 1]>'
    text = f"{header} g (float[n, 2] x) => ({outputs}) {{ {body} }} {functions}"
    return parser.parse_model(text).SerializeToString()


def load(source, function, *types, name=("my", "Op"), **settings):
    options = sardonyx.SessionOptions(**settings)
    options.register_custom_op(*name, function, types)
    return sardonyx.InferenceSession(source, options)


def scale(x, factor=1):
    return x * np.float32(factor)


@pytest.mark.parametrize("level", list(sardonyx.GraphOptimizationLevel))
def test_it_runs_among_other_nodes(level):
    body = "a = Abs(x) b = my.Op<factor = -2.0>(a) c = MatMul(b, x) y = Add(c, b)"
    session = load(model(body), scale, graph_optimization_level=level)
    for x in (X, 2 * X):
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], -2 * abs(x) @ x - 2 * abs(x))


def test_fusions_go_on_around_it():
    body = """s = Sigmoid(x) a = Mul(x, s) o = my.Op(a) shape = Constant<value_ints = [-1, 2]>()
        b = Reshape(o, shape) t = Sigmoid(b) y = Mul(b, t)"""
    session = load(model(body), scale)
    steps = [step["op_type"] for step in session._profile_steps({"x": X})]
    assert steps == ["Swish", "Op", "Reshape", "Swish"]


def test_inputs_attributes_and_outputs():
    seen = {}

    def report(*inputs, **attributes):
        seen.update(attributes, inputs=inputs)
        return np.flatnonzero(inputs[0] > 0), np.array(["a", "bc"])

    body = """y, z = my.Op<i = 1, f = 0.5, s = "é", ints = [2], floats = [1.5], texts = ["t"],
        t = int8[1] {7}> (x, , x)"""
    y, z = load(model(body, "int64[k] y, string[2] z"), report, np.int64, 8).run(None, {"x": X})
    assert (y.tolist(), z.tolist()) == ([0, 2, 3], ["a", "bc"])
    assert [each is None or each.tolist() for each in seen.pop("inputs")] == [X.tolist(), True, X.tolist()]
    assert seen.pop("t").tolist() == [7]
    assert seen == {"i": 1, "f": 0.5, "s": "é", "ints": [2], "floats": [1.5], "texts": ["t"]}


def test_it_is_neither_folded_nor_merged():
    counter = iter(range(100))
    body = "c = Constant<value = float {0}>() a = my.Op(c) b = my.Op(c) y = Add(a, b)"
    session = load(model(body, "float y"), lambda _: np.float32(next(counter)))
    assert [session.run(None, {"x": X})[0] for _ in range(2)] == [0 + 1, 2 + 3]


def test_it_shares_no_memory_with_the_run():
    kept = np.zeros_like(X)

    def meddle(x):
        x[:] = 9
        return kept

    x = X.copy()
    y, z = load(model("y = my.Op(x) z = Neg(x)", "float[n, 2] y, float[n, 2] z"), meddle).run(None, {"x": x})
    kept[:] = 5
    assert (x.tolist(), z.tolist(), y.any()) == (X.tolist(), (-X).tolist(), False)


def test_it_may_run_another_session():
    inner = sardonyx.InferenceSession(
        model("k = NonZero(x) f = Cast<to = 1>(k) y = MatMul(x, f)", "float[2, m] y")
    )
    outer = load(model("a = my.Op(x) y = Neg(a)", "float[2, m] y"), lambda x: inner.run(None, {"x": x})[0])
    for x in (X, np.triu(X)):
        np.testing.assert_array_equal(outer.run(None, {"x": x})[0], -x @ np.nonzero(x))


def test_in_a_branch_and_a_function():
    function = """<domain: "local", opset_import: ["my" : 1]>
        Twice<by>(a) => (b) { b = my.Op<factor: float = @by>(a) }"""
    body = """s = ReduceSum<keepdims = 0>(x) c = Cast<to = 9>(s)
        y = If<then_branch = t () => (float[n, 2] p) { p = local.Twice<by = 3.0>(x) },
               else_branch = e () => (float[n, 2] q) { q = Neg(x) }>(c)"""
    np.testing.assert_array_equal(load(model(body, functions=function), scale).run(None, {"x": X})[0], 3 * X)


@pytest.mark.parametrize("operator", ["Identity", "Relu", "Transpose", "Cast", "Neg", "Shape", "Dropout"])
@pytest.mark.parametrize("domain", ["", "my"])
def test_it_may_have_the_name_of_a_standard_operator(domain, operator):
    call = f"{domain}.{operator}".lstrip(".")
    body = f"a = Exp(x) b = {call}(a) c = {call}(b) y = Abs(c)"
    session = load(model(body), lambda x: x + 1, name=(domain, operator))
    np.testing.assert_allclose(session.run(None, {"x": X})[0], np.exp(X) + 2, rtol=1e-6)


def test_it_belongs_to_one_session_and_its_pickles():
    source = model("y = my.Op<factor = 2.0>(x)")
    session = pickle.loads(pickle.dumps(load(source, scale)))
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda k: session.run(None, {"x": X * k})[0].tolist(), range(40))
        assert list(results) == [(2 * X * k).tolist() for k in range(40)]
    with pytest.raises(sardonyx.Fail, match=r"not supported:\n  my\.Op"):
        sardonyx.InferenceSession(source)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: x.astype(np.float64), sardonyx.Error, "gave float64 for output 0, which must be float32"),
        (lambda x: (x, x), sardonyx.Error, "gave 2 outputs, but the node has 1"),
        (lambda x: None, sardonyx.Error, "Abs"),
        (lambda x: 1 / 0, ZeroDivisionError, "division"),
    ],
)
def test_a_faulty_function_ends_the_run(function, error, message):
    session = load(model("a = my.Op(x) y = Abs(a)"), function)
    with pytest.raises(error, match=message):
        session.run(None, {"x": X})


def test_a_faulty_registration_is_refused():
    options = sardonyx.SessionOptions()
    with pytest.raises(TypeError, match="needs a function"):
        options.register_custom_op("my", "Op", 3)
    with pytest.raises(sardonyx.InvalidArgument, match="no element type number 99"):
        options.register_custom_op("my", "Op", scale, [99])
    with pytest.raises(sardonyx.InvalidGraph, match="has 2 outputs, but the node has 1"):
        load(model("y = my.Op(x)"), scale, np.float32, np.float32)
    for _ in range(2):
        options.register_custom_op("my", "Op", scale)
    with pytest.raises(sardonyx.InvalidArgument, match="cannot take another operator 'Op'"):
        sardonyx.InferenceSession(model("y = my.Op(x)"), options)
