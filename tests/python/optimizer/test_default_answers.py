"""The passes that run unasked keep the answer on awkward values too."""

import numpy as np
import pytest
from pass_cases import CASES, graph

from models import Level, assert_same, run
from sardonyx import optimizer
from text_models import feeds_for, operators, parse

DEFAULTS = [optimizer.get_fuse_and_elimination_passes(), optimizer.get_simplification_passes()]
UNASKED = [case for case in CASES if case.after and any(case.name in passes for passes in DEFAULTS)]


def assert_same_answers(optimized, model, feeds):
    got, expected = (run(one, feeds, Level.ORT_DISABLE_ALL) for one in (optimized, model))
    assert_same(got, expected, 1e-4, 1e-4)


@pytest.mark.parametrize("passes", DEFAULTS)
@pytest.mark.parametrize(
    ("function", "values"),
    [
        ("Exp", [100, 200, 1]),
        ("Log", [2, -1, 1]),
        ("Sqrt", [1, 1.0000001, 0]),
        ("Softmax", [1e-9, 2e-9, 0]),
        ("LogSoftmax", [1e-9, 2e-9, 0]),
    ],
)
def test_argmax_after_a_function_that_ties_or_fails(passes, function, values):
    model = parse(graph(f"t = {function}(x) y = ArgMax<axis=1>(t)", x="float[1,3] x", y="int64[1,1] y"))
    assert_same_answers(optimizer.optimize(model, passes), model, {"x": np.float32([values])})


@pytest.mark.parametrize("passes", DEFAULTS)
def test_the_log_of_a_softmax_that_underflows(passes):
    optimized = optimizer.optimize(parse(graph("t = Softmax(x) y = Log(t)")), passes)
    assert run(optimized, {"x": np.float32([[0, -200, 0, 0]])})[0][0, 1] == -np.inf


@pytest.mark.parametrize(
    ("nodes", "left"),
    [
        ("t = Add(x, zero) y = Div(one, t)", "Add Div"),
        ("t = Add(zero, x) u = Neg(t) y = Reciprocal(u)", "Add Neg Reciprocal"),
        ("t = Sub(x, minus) y = Reciprocal(t)", "Sub Reciprocal"),
        ("t = Sub(x, zero) y = Reciprocal(t)", "Reciprocal"),
        ("t = Add(x, zero) u = Add(t, one) y = Reciprocal(u)", "Add Reciprocal"),
    ],
)
def test_adding_zero_stays_where_it_clears_a_sign_that_matters(nodes, left):
    model = parse(graph(nodes), zero=np.float32(0), minus=np.float32(-0.0), one=np.float32(1))
    optimized = optimizer.optimize(model)
    assert operators(optimized) == left
    assert_same_answers(optimized, model, {"x": np.float32([[-0.0, 0, 1, -2]])})


@pytest.mark.parametrize("case", UNASKED, ids=lambda case: case.name)
def test_each_pass_on_awkward_values(case):
    model, random = case.model(), np.random.default_rng(0)
    optimized = optimizer.optimize(model, [case.name])
    for oddity in (np.nan, np.inf, -np.inf, 1e-40, -0.0):
        feeds = feeds_for(model)
        for value in feeds.values():
            if value.dtype.kind == "f":
                value[...] = random.choice([oddity, 0, 1, 1, -1, 200, -200, 0.5], value.shape)
        assert_same_answers(optimized, model, feeds)
