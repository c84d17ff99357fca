"""Tuned attention reorders its arithmetic, which must not show near the ends of float32's range."""

import numpy as np
import pytest

from formulas import operators
from models import LEVELS, assert_same, node_model, normal, run


@pytest.mark.parametrize("queries", [1, 6])
def test_attention_overflows_only_where_its_formula_does(queries):
    text = """s = Mul(q, tiny)  t = Transpose<perm = [0, 1, 3, 2]>(k)  p = MatMul(s, t)  w = Softmax(p)
        y = MatMul(w, v)"""
    feeds = {
        "q": normal(0, 1, 2, queries, 8) * np.float32(1e30),
        "k": normal(1, 1, 2, 40, 8) * np.float32(1e9),
        "v": np.full((1, 2, 40, 8), -3e38, np.float32),
    }
    assert operators(text, feeds, {"tiny": 1e-37})["FusedAttention"] == 1
    feeds["k"] *= np.float32(1e-4)
    assert operators(text, feeds, {"tiny": 1e-37})["FusedAttention"] == 1


@pytest.mark.parametrize("hostile", [np.nan, np.inf])
def test_a_value_reaches_only_the_queries_that_see_it(hostile):
    q, k, v = (normal(seed, 1, 2, 60, 8) for seed in range(3))
    clean = run(*node_model("Attention", [q, k, v], is_causal=1))[0]
    v[:, :, 30] = hostile
    for level in LEVELS:
        (y,) = run(*node_model("Attention", [q, k, v], is_causal=1), level)
        assert_same(y[:, :, :30], clean[:, :, :30])
        assert not np.isfinite(y[:, :, 30:]).any()
