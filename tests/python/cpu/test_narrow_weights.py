"""A large matrix that float16 holds exactly is kept in that type, which must not change a product."""

import numpy as np
import pytest
from onnx.helper import make_node

from models import load, make_model, normal
from sardonyx import _core

NARROW = "gemm of float16 weights"


@pytest.fixture(params=_core.summarize_cpu()["available_isas"])
def isa(request, monkeypatch):
    monkeypatch.setenv("SARDONYX_ISA", request.param)
    return request.param


def layer(weights, threads):
    depth, columns = weights.shape
    nodes = [make_node("MatMul", ["x", "w"], ["p"]), make_node("Add", ["p", "b"], ["y"])]
    model = make_model(nodes, {"x": normal(0, 1, depth)}, ["y"], {"w": weights, "b": normal(1, columns)})
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    return load(model, threads=threads)


def is_narrow(session, x):
    return any(step["kernel"].startswith(NARROW) for step in session._profile_steps({"x": x}))


@pytest.mark.parametrize(("depth", "columns"), [(101, 83_061), (1001, 8_387)])
def test_narrow_weights_give_the_bits_of_floats(isa, depth, columns):
    weights = np.resize(normal(2, 100_003).astype(np.float16), (depth, columns)).astype(np.float32)
    weights[0, :4] = [np.inf, 2.0**-24, -0.0, 65504]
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
