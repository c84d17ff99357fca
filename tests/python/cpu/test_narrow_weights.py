"""A large matrix that a 16-bit float holds exactly is kept in that type, which must not change a product."""

import ml_dtypes
import numpy as np
import pytest
from onnx.helper import make_node

from models import load, make_model, normal
from sardonyx import _core

NARROW = "gemm of 16-bit weights"


@pytest.fixture(params=_core.summarize_cpu()["available_isas"])
def isa(request, monkeypatch):
    monkeypatch.setenv("SARDONYX_ISA", request.param)
    return request.param


def layer(weights, threads, before=()):
    """`before` are operators that the input passes first."""
    depth, columns = weights.shape
    nodes, left = [], "x"
    for op in before:
        operands = {"LayerNormalization": ["gain"], "MatMul": ["square"]}.get(op, [])
        nodes.append(make_node(op, [left, *operands], [left := f"{left}_{op}"]))
    nodes += [make_node("MatMul", [left, "w"], ["p"]), make_node("Add", ["p", "b"], ["y"])]
    constants = {"w": weights, "b": normal(1, columns), "gain": normal(4, depth)}
    constants["square"] = normal(5, depth, depth) / 16
    model = make_model(nodes, {"x": normal(0, 1, depth)}, ["y"], constants, opset=21)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    return load(model, threads=threads)


def is_narrow(session, x):
    return any(step["kernel"].startswith(NARROW) for step in session._profile_steps({"x": x}))


@pytest.mark.parametrize(
    ("dtype", "depth", "columns"), [(np.float16, 101, 83_061), (ml_dtypes.bfloat16, 1001, 8_387)]
)
def test_narrow_weights_give_the_bits_of_floats(isa, dtype, depth, columns):
    weights = np.resize(normal(2, 100_003).astype(dtype), (depth, columns)).astype(np.float32)
    weights[0, :4] = [np.inf, ml_dtypes.finfo(dtype).smallest_subnormal, -0.0, -ml_dtypes.finfo(dtype).max]
    narrow = layer(weights, threads=2)
    # The last element needs one more bit than float16 has.
    weights[-1, -1], exact = 1 + 2.0**-11, weights[-1, -1]
    wide = layer(weights, threads=1)
    x = normal(3, 31, depth)
    assert is_narrow(narrow, x[:1]) == (isa != "baseline")
    assert not is_narrow(wide, x[:1])
    (expected,) = wide.run(None, {"x": x})
    (whole,) = narrow.run(None, {"x": x})
    np.testing.assert_array_equal(whole[:, :-1], expected[:, :-1])
    np.testing.assert_allclose(
        whole[:, -1], expected[:, -1] + x[:, -1] * (exact - weights[-1, -1]), atol=1e-4
    )
    for rows in (0, 1, 2, 3, 4, 5, 7, 13, 24):
        np.testing.assert_array_equal(narrow.run(None, {"x": x[:rows]})[0], whole[:rows])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(
    ("before", "is_dense"),
    [(["LayerNormalization"], True), (["MatMul", "Gelu"], True), (["MatMul", "Relu"], False), ([], False)],
    ids=str,
)
def test_a_smaller_matrix_is_narrow_unless_it_may_skip_zeros(dtype, before, is_dense):
    weights = normal(2, 801, 384).astype(dtype).astype(np.float32)
    exact = layer(weights, 2, before)
    weights[-1, -1] = 1 + 2.0**-11
    x = normal(3, 300, 801)
    assert is_narrow(exact, x) == (is_dense and _core.summarize_cpu()["available_isas"] != ["baseline"])
    (expected,) = layer(weights, 1, before).run(None, {"x": x})
    for rows in (1, 3, 20, 300):
        np.testing.assert_array_equal(exact.run(None, {"x": x[:rows]})[0][:, :-1], expected[:rows, :-1])
