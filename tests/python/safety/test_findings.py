"""The kinds of fault that fuzzing has found."""

import numpy as np
import pytest

import sardonyx
from models import LEVELS, assert_same, load, normal
from text_models import parse

X = normal(0, 3, 1, 2)


@pytest.mark.parametrize(
    ("node", "weights"),
    [
        ("LSTM<hidden_size = 64>(x, w, r)", "w: 1x3x2, r: 1x256x64"),
        ("GRU<hidden_size = 64>(x, w, r)", "w: 1x192x2, r: 1x2x64"),
        ("RNN(x, w, r)", "w: 1x2x2, r: 1x2x4096"),
        ("Conv<group = 4>(x, w)", "w: 3x1x1"),
    ],
)
@pytest.mark.parametrize("level", LEVELS)
def test_faulty_weights_in_a_branch_are_not_packed(node, weights, level):
    model = parse(
        f"""(bool c, float[3, 1, 2] x) => (float[3, 1, 2] y) <{weights}> {{
        y = If(c) <then_branch = good () => (float[3, 1, 2] a) {{ a = Neg(x) }},
                   else_branch = bad () => (float[3, 1, 2] b) {{ b = {node} }}> }}"""
    )
    session = load(model, level)
    assert_same(session.run(None, {"c": np.array(True), "x": X}), [-X])
    with pytest.raises(sardonyx.RuntimeException, match=r"has the shape|groups|channels"):
        session.run(None, {"c": np.array(False), "x": X})
