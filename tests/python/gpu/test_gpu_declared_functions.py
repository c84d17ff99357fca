"""Every declared function, whether the GPU has arithmetic for it or declines it."""

import pytest

from models import Level, assert_same, node_model, run
from on_gpu import load_on_gpu, step_types
from unary_functions import DECLARED, SAMPLES


@pytest.mark.parametrize("name", DECLARED)
def test_a_declared_function_gives_what_its_portable_formula_does(name):
    model, feeds = node_model(name, [SAMPLES])
    assert_same(load_on_gpu(model).run(None, feeds), run(model, feeds, Level.ORT_DISABLE_ALL))


@pytest.mark.parametrize(("name", "step"), [("Mish", "Region"), ("Acosh", "Acosh")])
def test_only_a_function_with_arithmetic_runs_on_the_device(name, step):
    model, feeds = node_model(name, [SAMPLES])
    assert step_types(load_on_gpu(model), feeds) == [step]
