"""Model-local functions."""

import numpy as np
import pytest
from onnx import AttributeProto, helper, parser

from models import assert_at_every_level, load
from sardonyx.capi.onnxruntime_pybind11_state import InvalidGraph

X = np.float32([[-3, 1], [2, 5]])
LOCAL = '<domain: "local", opset_import: ["": 18, "local": 1]>'


def model_of(body, *functions, outputs="y"):
    """A function that does not start with its own header is in the domain 'local'."""
    results = ", ".join(f"float[2, 2] {name}" for name in outputs)
    definitions = "\n".join(text if text.startswith("<") else f"{LOCAL} {text}" for text in functions)
    return parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 18, "local": 1]>
        g (float[2, 2] x, bool p) => ({results}) {{ {body} }} {definitions}"""
    )


def check(model, *expected, p=True):
    assert_at_every_level(model, {"x": X, "p": np.array(p)}, [np.float32(array) for array in expected])


def test_nested_calls_keep_their_names_apart():
    square = "square (x) => (y) { y = Mul(x, x) }"
    fourth = "fourth (y) => (x) { t = local.square(y) x = local.square(t) }"
    check(model_of("t = local.fourth(x) u = local.square(x) y = Sub(t, u)", fourth, square), X**4 - X**2)


def test_attribute_references_and_defaults():
    inner = "inner <slope: float = 0.5> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }"
    outer = "outer <s> (x) => (y) { y = local.inner<slope: float = @s>(x) }"
    plain = "plain <s> (x) => (y) { y = LeakyRelu<alpha: float = @s>(x) }"
    body = "a = local.outer<s = 2.0>(x) b = local.outer(x) c = local.plain(x)"
    expected = [np.where(X < 0, X * slope, X) for slope in (2, 0.5, 0.01)]
    check(model_of(body, inner, outer, plain, outputs="abc"), *expected)


def test_omitted_inputs_and_outputs():
    bound = (
        "bound (x, low, high) => (clipped, negated) { clipped = Clip(x, low, high) negated = Neg(clipped) }"
    )
    body = 'two = Constant<value_float = 2.0>() a = local.bound(x, two) "", b = local.bound(x, "", two)'
    check(model_of(body, bound, outputs="ab"), np.maximum(X, 2), -np.minimum(X, 2))


def test_outputs_that_are_inputs_or_each_other():
    function = "f (x) => (x, n, n) { n = Neg(x) }"
    check(model_of("a, b, c = local.f(x)", function, outputs="abc"), X, -X, -X)


@pytest.mark.parametrize("p", [False, True])
def test_subgraphs_in_functions_and_calls_in_subgraphs(p):
    choose = """choose <slope> (p, x, low) => (y) {
        y = If (p) <then_branch = a () => (float[2, 2] r) { r = LeakyRelu<alpha: float = @slope>(x) },
                    else_branch = b () => (float[2, 2] r) { r = Clip(x, low) }> }"""
    body = """y = If (p) <then_branch = a () => (float[2, 2] r) { r = local.choose<slope = 3.0>(p, x) },
                          else_branch = b () => (float[2, 2] r) { n = Neg(x) r = local.choose(p, n) }>"""
    check(model_of(body, choose), np.where(X < 0, 3 * X, X) if p else -X, p=p)


@pytest.mark.parametrize("p", [False, True])
def test_a_graph_passed_as_an_attribute_reads_the_scope_it_was_written_in(p):
    function = (
        "f <branch> (p, x) => (y) { y = If (p) <else_branch = b () => (float[2, 2] r) { r = Abs(x) }> }"
    )
    body = "n = Neg(x) y = local.f<branch = a () => (float[2, 2] r) { r = Add(x, x) }>(p, n)"
    model = model_of(body, function)
    reference = helper.make_attribute_ref("then_branch", AttributeProto.GRAPH)
    reference.ref_attr_name = "branch"
    model.functions[0].node[0].attribute.append(reference)
    check(model, 2 * X if p else abs(X), p=p)


def test_overloads():
    header = '<domain: "local", overload: "{}", opset_import: ["": 18]> '
    functions = [header.format(op) + f"f (x) => (y) {{ y = {op}(x) }}" for op in ("Neg", "Abs")]
    check(model_of("a = local.f:Abs(x) b = local.f:Neg(x)", *functions, outputs="ab"), abs(X), -X)


def test_a_function_has_its_own_opsets():
    old = '<domain: "local", opset_import: ["": 6]> f (x) => (y) { y = Clip<min = 0.0, max = 2.0>(x) }'
    check(model_of("y = local.f(x)", old), X.clip(0, 2))


def chain(length, calls):
    """Functions f0, f1..., each of which calls the next `calls` times."""
    return [
        f"f{i} (v0) => (v{calls}) {{ {' '.join(f'v{k + 1} = local.f{i + 1}(v{k})' for k in range(calls))} }}"
        for i in range(length)
    ] + [f"f{length} (x) => (x) {{}}"]


@pytest.mark.parametrize(
    ("body", "functions", "message"),
    [
        ("y = local.f(x)", ["f (x) => (y) { y = local.f(x) }"], "'f' calls itself"),
        ("y = local.f(x)", ["f (x) => (y) { y = local.g(x) }", "g (x) => (y) { y = local.f(x) }"], "itself"),
        ("y = local.f(x, x)", ["f (x) => (y) { y = Neg(x) }"], "has 2 inputs and 1 outputs"),
        ("y, z = local.f(x)", ["f (x) => (y) { y = Neg(x) }"], "has 1 inputs and 2 outputs"),
        ("y = local.f<typo = 1>(x)", ["f (x) => (y) { y = Neg(x) }"], "attribute 'typo'"),
        ("y = local.f(x)", ["f (x) => (y) { y = Neg(x) }"] * 2, "'f' twice"),
        ("y = local.f(x)", ["f (a) => (y) { y = Neg(x) }"], "function 'f'.*reads 'x'"),
        ("y = local.f()", ["f (x) => (x) {}"], "omits"),
        ("y = local.f(x)", ["f (a, b) => (y) { y = Add(a, b) }"], "required input 'B'"),
        ("y = local.f0(x)", chain(300, 1), "nested over"),
        ("y = local.f0(x)", chain(8, 40), "expand to over"),
    ],
)
def test_bad_functions(body, functions, message):
    with pytest.raises(InvalidGraph, match=message):
        load(model_of(body, *functions))
