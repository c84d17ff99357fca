"""Operators that are written in Python, for one session."""

import gc
import pickle
import weakref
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


def load(source, function, *types, name=("my", "Op"), shapes=None, **settings):
    options = sardonyx.SessionOptions(**settings)
    options.register_custom_op(*name, function, types, shapes)
    return sardonyx.InferenceSession(source, options)


def scale(x, factor=1):
    return x * np.float32(factor)


@pytest.mark.parametrize("level", list(sardonyx.GraphOptimizationLevel))
@pytest.mark.parametrize("shapes", [None, lambda x, factor: [x]])
def test_it_runs_among_other_nodes(level, shapes):
    body = "a = Abs(x) b = my.Op<factor = -2.0>(a) c = MatMul(b, x) y = Add(c, b)"
    session = load(model(body), scale, shapes=shapes, graph_optimization_level=level)
    for x in (X, 2 * X):
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], -2 * abs(x) @ x - 2 * abs(x))


def test_a_session_is_freed_though_its_operator_refers_to_it():
    class Owner:
        def __init__(self):
            self.session = load(model("y = my.Op(x)"), self.negate, shapes=self.shapes)

        def negate(self, x):
            return -x

        def shapes(self, x):
            return [x]

    session = Owner().session
    gc.collect()
    np.testing.assert_array_equal(session.run(None, {"x": X})[0], -X)
    watched = weakref.ref(session)
    del session
    gc.collect()
    assert watched() is None


def test_fusions_go_on_around_it():
    body = """s = Sigmoid(x) a = Mul(x, s) o = my.Op(a) shape = Constant<value_ints = [-1, 2]>()
        b = Reshape(o, shape) t = Sigmoid(b) y = Mul(b, t)"""
    session = load(model(body), scale)
    steps = [step["op_type"] for step in session._profile_steps({"x": X})]
    assert steps == ["Swish", "Op", "Reshape", "Swish"]


def same_shape(x, **attributes):
    return [x]


@pytest.mark.parametrize(("rule", "stated"), [(same_shape, ""), (None, ", float[a, b, c] o")])
def test_norms_and_attention_are_fused_after_one_whose_rank_is_stated(rule, stated):
    text = """<ir_version: 10, opset_import: ["" : 17, "my" : 1]>
    g (float[batch, n, 16] x) => (float[batch, n, 16] y)
        <float two = {2}, float epsilon = {1e-5}, int64 zero = {0}, int64 one = {1}, int64[1] first = {0},
         int64[2] heads = {2, 8}, float[16] bias = {0, 1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 6, 0, 7, 0, 8} STATED> {
        o = OPERATOR(x)  biased = Add(o, bias)
        mean = ReduceMean<axes = [2]>(biased)  centred = Sub(biased, mean)  squares = Pow(centred, two)
        variance = ReduceMean<axes = [2]>(squares)  padded = Add(variance, epsilon)  deviation = Sqrt(padded)
        h = Div(centred, deviation)
        shape = Shape(h)  outer = Shape<end = 2>(h)  target = Concat<axis = 0>(outer, heads)
        split = Reshape(h, target)
        q = Transpose<perm = [0, 2, 1, 3]>(split)  k = Transpose<perm = [0, 2, 3, 1]>(split)
        scores = MatMul(q, k)  weights = Softmax<axis = -1>(scores)  mixed = MatMul(weights, q)
        merged = Transpose<perm = [0, 2, 1, 3]>(mixed)  y = Reshape(merged, shape)
    }"""
    custom, plain = (
        parser.parse_model(text.replace("OPERATOR", name).replace("STATED", stated)).SerializeToString()
        for name in ("my.Op", "Sin")
    )
    session, expected = load(custom, np.sin, shapes=rule), sardonyx.InferenceSession(plain)
    for shape in [(2, 5, 16), (1, 3, 16)]:
        feeds = {"x": np.random.default_rng(0).standard_normal(shape, np.float32)}
        np.testing.assert_allclose(session.run(None, feeds)[0], expected.run(None, feeds)[0], atol=1e-4)
    steps = [step["op_type"] for step in session._profile_steps(feeds)]
    assert {"LayerNormalization", "FusedAttention"} <= set(steps)
    assert not {"ReduceMean", "Softmax", "MatMul"} & set(steps)


@pytest.mark.parametrize("stated", ["float[k]", "float[5, 5]", "float[i, j, k]", "float"])
@pytest.mark.parametrize(
    ("reader", "expected"), [("ReduceSum<keepdims = 0>(t)", 6), ("Flatten<axis = 2>(t)", [1, 3, -2, 4])]
)
def test_a_wrong_shape_in_the_file_changes_no_answer(stated, reader, expected):
    calls = []
    source = parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 21, "my" : 1]>
        g (float[n, 2] x) => (float[] y) <{stated} a> {{ a = my.Op(x) t = Transpose(a) y = {reader} }}""")
    session = load(source.SerializeToString(), lambda x: calls.append(x) or x)
    for _ in range(3):
        np.testing.assert_array_equal(session.run(None, {"x": X})[0].ravel(), expected)
    # Only the run that finds the rank to be wrong starts again.
    assert len(calls) in (3, 4)


def test_a_wrong_rank_in_the_file_does_not_repeat_a_run_that_updates_in_place():
    source = parser.parse_model("""<ir_version: 10, opset_import: ["" : 24, "my" : 1]>
        g (float[1, 3, 1] past, float[1, 1, 1] new) => (float[1, 3, 1] present, float[] y)
            <int64[1] at = {0}, float[k] a> {
            present = TensorScatter(past, new, at)  a = my.Op(new)  y = Neg(a) }""")
    calls = []
    session = load(source.SerializeToString(), lambda x: calls.append(x) or x)
    cache = sardonyx.OrtValue.ortvalue_from_numpy(np.float32([[[1], [2], [3]]]))
    binding = session.io_binding()
    binding.bind_ortvalue_input("past", cache)
    binding.bind_ortvalue_output("present", cache)
    binding.bind_cpu_input("new", np.float32([[[6]]]))
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert (cache.numpy().ravel().tolist(), len(calls)) == ([6, 2, 3], 1)


def test_a_shape_rule_is_called_once_with_names_that_tell_lengths_apart():
    calls = []

    def rule(*shapes, **attributes):
        calls.append((shapes, attributes))
        return [["kept", 2], ["kept"]]

    def positive_rows(x, *others, least):
        return x[x[:, 1] > least], np.flatnonzero(x[:, 1] > least)

    body = "t = Transpose(x) c = Concat<axis = 0>(x, x) y, z = my.Op<least = 0>(x, , t, c)"
    session = load(model(body, "float[k, 2] y, int64[k] z"), positive_rows, np.float32, np.int64, shapes=rule)
    for x, rows in [(X, [1]), (abs(X), [0, 1]), (X[:1], [])]:
        y, z = session.run(None, {"x": x})
        assert (y.tolist(), z.tolist()) == (x[rows].tolist(), rows)
    assert calls == [((["n", 2], None, [2, "n"], ["#1", 2]), {"least": 0})]


@pytest.mark.parametrize("stated", [["n", 2], [None, 3], ["k", "k"], [None], []])
def test_a_wrong_shape_ends_the_run(stated):
    session = load(model("a = my.Op(x) y = Abs(a)"), lambda x: x[:1], shapes=lambda x: [stated])
    with pytest.raises(sardonyx.Error, match=r"gave \[1, 2\] for output 0, but had stated the shape"):
        session.run(None, {"x": X})


def test_a_shape_holds_only_for_the_inputs_that_it_was_stated_for():
    body = """count = Constant<value_int = 3>() on = Constant<value = bool {1}>()
        start = Constant<value = float[1] {1}>()
        y = Loop<body = b (int64 i, bool c, float[] a) => (bool d, float[] e)
            { d = Identity(c) e = my.Op(a) }>(count, on, start)"""
    doubled = load(model(body, "float[k] y"), lambda a: np.tile(a, 2), shapes=lambda a: [[2 * a[0]]])
    assert doubled.run(None, {"x": X})[0].tolist() == [1] * 8


@pytest.mark.parametrize(
    ("rule", "error", "message"),
    [
        (3, TypeError, "must be a function"),
        (lambda x: x, TypeError, "a list of lengths for each output"),
        (lambda x: [[0.5]], TypeError, "integer"),
        (lambda x: [[-1]], sardonyx.InvalidGraph, "negative length"),
        (lambda x: [x, x], sardonyx.InvalidGraph, "states 2 shapes, but the node has 1"),
    ],
)
def test_a_faulty_shape_rule_is_refused(rule, error, message):
    with pytest.raises(error, match=message):
        load(model("y = my.Op(x)"), scale, shapes=rule)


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
    session = pickle.loads(pickle.dumps(load(source, scale, shapes=same_shape)))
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
