"""Chains of elementwise nodes, alone or after a product, become one step."""

import numpy as np
import pytest

from formulas import checked_steps, formula_model, operators
from models import assert_at_every_level, normal

FEEDS = {"x": normal(0, 3, 5), "other": normal(1, 3, 5), "column": normal(2, 3, 1), "limit": np.float32(0.3)}
CONSTANTS = {
    "m": normal(3, 5, 5),
    "b": normal(4, 5),
    "two": 2.0,
    "whole": np.int64(4),
    "stack": normal(5, 2, 1, 1),
}


def steps(text, **options):
    return operators(text, FEEDS, CONSTANTS, **options)


@pytest.mark.parametrize("symbols", [{}, {3: "rows"}])
def test_a_chain_with_a_diamond(symbols):
    text = "a = Sub(x, b)  p = Pow(a, two)  q = Tanh(a)  r = Max(p, q)  y = Div(r, limit)"
    assert steps(text, symbols=symbols) == {"FusedElementwise": 1}


def test_a_product_takes_what_follows_it():
    text = "p = MatMul(x, m)  q = Add(p, b)  r = Add(other, q)  s = Relu(r)  y = Mul(s, column)"
    assert steps(text) == {"FusedMatMul": 1}


@pytest.mark.parametrize("outputs", ["yp", "yq", "pqry", "ryq"])
@pytest.mark.parametrize(("first", "step"), [("MatMul(x, m)", "FusedMatMul"), ("Neg(x)", "FusedElementwise")])
def test_intermediate_values_may_be_outputs(first, step, outputs):
    assert steps(f"p = {first}  q = Add(p, b)  r = Relu(q)  y = Sub(r, x)", outputs=outputs) == {step: 1}


def test_a_gate_and_its_argument_may_be_outputs():
    text = "scaled = Mul(x, two)  gate = Sigmoid(scaled)  y = Mul(x, gate)"
    assert steps(text, outputs=["y", "gate", "scaled"]) == {"FusedElementwise": 1}


def test_a_reader_between_two_nodes_keeps_them_apart():
    assert steps("p = Neg(x)  q = Softmax(p)  y = Add(p, q)") == {"Neg": 1, "Softmax": 1, "Add": 1}


def test_only_one_of_two_products_takes_their_sum():
    text = "p = MatMul(x, m)  q = MatMul(other, m)  y = Add(p, q)"
    assert steps(text) == {"MatMul": 1, "FusedMatMul": 1}


@pytest.mark.parametrize(
    "text",
    [
        "p = Neg(column)  y = Add(p, x)",
        "p = MatMul(x, m)  y = Add(p, stack)",
        "p = Neg(x)  y = Clip(p, limit)",
        "p = Neg(x)  y = Pow(p, whole)",
        "p = Neg(x)  y = Mod<fmod = 1>(p, two)",
    ],
)
def test_a_node_that_enlarges_or_has_no_vector_form_stays_apart(text):
    assert steps(text).total() == 2


def test_lengths_of_one_name_may_still_broadcast():
    model = formula_model("p = MatMul(x, m)  y = Add(p, other)", FEEDS, CONSTANTS, symbols={3: "rows"})
    for name in ["x", "other"]:
        assert_at_every_level(model, FEEDS | {name: FEEDS[name][:1]})


def test_a_long_chain_is_cut_into_several():
    text = "t0 = Neg(x)  " + "  ".join(f"t{i + 1} = {'Tanh' if i % 2 else 'Neg'}(t{i})" for i in range(39))
    assert steps(text, outputs=["t39"]) == {"FusedElementwise": 3}


def test_a_fused_step_names_each_node_of_the_file_once():
    [step] = checked_steps("[dense] p = Gemm(x, m, b)  [active] y = Relu(p)", FEEDS, CONSTANTS)
    assert step["origins"] == ["dense", "active"]
