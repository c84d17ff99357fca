"""Every declared function, whether the CPU has vector arithmetic for it or declines it."""

import pytest
from onnx.helper import make_node

from models import Level, assert_same, load, make_model, run
from unary_functions import DECLARED, SAMPLES

FEEDS = {"x": SAMPLES}


def after_a_negation(name):
    return make_model([make_node("Neg", ["x"], ["n"]), make_node(name, ["n"], ["y"])], FEEDS, ["y"])


@pytest.mark.parametrize("name", DECLARED)
def test_a_declared_function_gives_what_its_portable_formula_does(name):
    model = after_a_negation(name)
    assert_same(run(model, FEEDS), run(model, FEEDS, Level.ORT_DISABLE_ALL))


@pytest.mark.parametrize(("name", "steps"), [("Mish", 1), ("Acosh", 2)])
def test_only_a_function_with_vector_arithmetic_is_fused(name, steps):
    assert len(load(after_a_negation(name))._profile_steps(FEEDS)) == steps
