"""Tuned attention reorders its arithmetic, which must not show near the ends of float32's range."""

import numpy as np
import pytest

from formulas import operators
from models import LEVELS, assert_at_every_level, assert_same, node_model, normal, run
from peer import run_peer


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


def hostile_values(queries, keys):
    """The first query is wholly masked, and two features of the values are not finite."""
    q, k, v = normal(0, 1, 2, queries, 8), normal(1, 1, 2, keys, 8), normal(2, 1, 2, keys, 8)
    v[0, 0, 1, 3], v[0, 1, -1, 5] = np.nan, np.inf
    mask = np.zeros((queries, keys), np.float32)
    mask[0] = -np.inf
    return q, k, v, mask


@pytest.mark.parametrize(("queries", "keys"), [(1, 5), (2, 600), (20, 9)])
def test_a_wholly_masked_query_passes_on_values_that_are_not_finite(queries, keys):
    q, k, v, mask = hostile_values(queries, keys)
    for given in [mask, mask == 0]:
        model, feeds = node_model("Attention", [q, k, v, given], opset=23)
        (expected,) = run_peer(model, feeds)
        assert np.isnan(expected[0, :, 0]).sum() == 2
        assert_at_every_level(model, feeds, [expected])


@pytest.mark.parametrize(("queries", "keys"), [(1, 5), (2, 600), (20, 9)])
@pytest.mark.parametrize("score", [-np.inf, np.nan])
def test_weights_that_a_guard_made_zero_pass_on_values_that_are_not_finite(queries, keys, score):
    text = """t = Transpose<perm = [0, 1, 3, 2]>(k)  p = MatMul(q, t)  s = Add(p, mask)  w = Softmax(s)
        n = IsNaN(w)  g = Where(n, zero, w)  y = MatMul(g, v)"""
    q, k, v, mask = hostile_values(queries, keys)
    mask[0, -1] = score
    assert operators(text, {"q": q, "k": k, "v": v, "mask": mask}, {"zero": 0.0})["FusedAttention"] == 1
