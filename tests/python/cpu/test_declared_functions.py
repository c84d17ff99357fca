"""Every declared function, in the vector arithmetic of the CPU."""

import numpy as np
import pytest
from onnx.helper import make_node

from models import Level, assert_same, load, make_model, run
from unary_functions import DECLARED, SAMPLES

ZEROS_AND_INFINITIES = np.float32([0, -0.0, np.inf, -np.inf])


def after_a_negation(name, feeds):
    return make_model([make_node("Neg", ["x"], ["n"]), make_node(name, ["n"], ["y"])], feeds, ["y"])


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-14)])
@pytest.mark.parametrize("name", DECLARED)
def test_a_declared_function_gives_what_its_portable_formula_does(name, dtype, tolerance):
    feeds = {"x": np.concatenate([SAMPLES, ZEROS_AND_INFINITIES]).astype(dtype)}
    model = after_a_negation(name, feeds)
    (actual,), (expected,) = run(model, feeds), run(model, feeds, Level.ORT_DISABLE_ALL)
    assert_same(actual, expected, tolerance, tolerance)
    is_zero = (actual == 0) & (expected == 0)
    assert_same(np.signbit(actual[is_zero]), np.signbit(expected[is_zero]))


@pytest.mark.parametrize("name", [name for name in DECLARED if name != "Neg"])
def test_a_declared_function_is_fused(name):
    feeds = {"x": SAMPLES}
    steps = load(after_a_negation(name, feeds))._profile_steps(feeds)
    assert [step["kernel"] for step in steps] == ["elementwise"]
