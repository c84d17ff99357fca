"""Folding constants, dropping and merging nodes, and collapsing shape arithmetic."""

import numpy as np
import pytest

from formulas import formula_model, operators
from models import LEVELS, Level, assert_at_every_level, load, normal, run

X = {"x": normal(0, 2, 3, 4)}
CONSTANTS = {
    "one": 1.0,
    "ones": np.ones((1, 1, 1, 1), np.float32),
    "row": normal(1, 4),
    "same": [2, 3, 4],
    "zeros": [0] * 6,
    "shift": [0, 0, 1, 0, 0, -1],
    "zero": [0],
    "first": [1],
    "back": [-1],
    "far": [99],
    "far_back": [-99],
    "repeats": [1, 1, 1],
    "yes": np.array(True),
    "no": np.array(False),
}


def remaining(text, **options):
    """The operators that are left on loading, views included."""
    model = formula_model(text, X, CONSTANTS, **options)
    assert_at_every_level(model, X)
    return sorted(step["op_type"] for step in load(model, Level.ORT_ENABLE_BASIC)._profile_steps(X))


@pytest.mark.parametrize(
    "text",
    [
        "t = Identity(x)",
        "t = Dropout(x)",
        "t = Reshape(x, same)",
        "t = Expand(x, same)",
        "t = Tile(x, repeats)",
        "t = Split<num_outputs=1>(x)",
        "t = Concat<axis=1>(x)",
        "t = Cast<to=1>(x)",
        "t = Pad(x, zeros)",
        "t = Slice(x, zero, far, first)",
        "t = Mul(one, x)",
        "t = Div(x, one)",
        "t = Transpose<perm=[0, 1, 2]>(x)",
        "s = Transpose<perm=[1, 2, 0]>(x)  t = Transpose<perm=[2, 0, 1]>(s)",
    ],
)
def test_a_node_that_does_nothing_is_dropped(text):
    assert remaining(f"{text}  y = Atan(t)") == ["Atan"]


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("t = Slice(x, back, far_back, first, back)", ["Slice"]),
        ("t = Div(one, x)", ["Div"]),
        ("t = Mul(x, ones)", ["Mul"]),
        ("s = Cast<to=6>(x)  t = Cast<to=1>(s)", ["Cast", "Cast"]),
        ("s = Transpose<perm=[1, 2, 0]>(x)  t = Transpose<perm=[1, 2, 0]>(s)", ["Transpose"]),
    ],
)
def test_a_node_that_only_seems_idle_stays(text, kept):
    assert remaining(f"{text}  y = Abs(t)") == ["Abs", *kept]


def test_a_pad_that_keeps_the_shape_still_shifts():
    shifted = np.pad(X["x"], [(0, 0), (0, 0), (1, 0)])[..., :-1]
    assert_at_every_level(formula_model("y = Pad(x, shift)", X, CONSTANTS), X, [shifted])


def test_an_identity_transpose_before_a_product_transposes_nothing():
    feeds, constants = {"x": normal(0, 3, 3)}, {"w": normal(1, 3, 2), "b": normal(2, 2)}
    text = "t = Transpose<perm=[0, 1]>(x)  p = MatMul(t, w)  y = Add(p, b)"
    assert operators(text, feeds, constants) == {"FusedMatMul": 1}


def test_constants_are_folded():
    assert remaining("a = Atan(row)  b = Reshape(a, back)  c = Add(b, one)  y = Sub(x, c)") == ["Sub"]


def test_a_branch_on_a_constant_is_inlined():
    branches = "then_branch = a () => (p) { p = Atan(x) }, else_branch = b () => (q) { q = Asinh(x) }"
    assert remaining(f"y = If<{branches}>(yes)") == ["Atan"]
    assert remaining(f"y = If<{branches}>(no)") == ["Asinh"]


@pytest.mark.parametrize("level", LEVELS)
def test_random_numbers_are_neither_folded_nor_merged(level):
    text = "a = RandomUniformLike(row)  b = RandomUniformLike(row)  y = Sub(a, b)"
    session = load(formula_model(text, {}, CONSTANTS), level)
    first, second = session.run(None, {})[0], session.run(None, {})[0]
    assert first.any()
    assert not np.array_equal(first, second)


def test_equal_nodes_are_merged_through_equal_constants():
    text = """
        c = Constant<value_float=3.0>()  d = Constant<value_float=3.0>()
        a = Mul(x, c)  b = Mul(x, d)  p = Atan(a)  q = Atan(b)  y = Add(p, q)
    """
    assert remaining(text) == ["Add", "Atan", "Mul"]


@pytest.mark.parametrize(
    "text",
    [
        "c = Constant<value_float=8.0>()  d = Constant<value_float=3.0>()  a = Mul(x, c)  b = Mul(x, d)",
        "a = LeakyRelu<alpha=0.1>(x)  b = LeakyRelu<alpha=0.2>(x)",
        "a = Softmax<axis=1>(x)  b = Softmax<axis=2>(x)",
        "a = Sub(x, row)  b = Sub(row, x)",
        "a = Clip(x, one)  b = Clip(x, , one)",
    ],
)
def test_nodes_that_differ_stay_apart(text):
    assert len(remaining(f"{text}  y = Sub(a, b)")) == 3


def test_long_chains_of_equal_nodes_are_merged():
    chains = " ".join(
        f"{name}0 = Atan(x) " + " ".join(f"{name}{i + 1} = Softmax({name}{i})" for i in range(6))
        for name in "ab"
    )
    assert operators(f"{chains} y = Add(a6, b6)", {"x": normal(0, 4)})["Softmax"] == 6


def test_constants_with_equal_bytes_or_values_stay_apart():
    constants = {
        "plus": 0.0,
        "minus": -0.0,
        "whole": np.int32(0),
        "column": np.float32([[1], [2]]),
        "row": np.float32([[1, 2]]),
    }
    feeds = {"x": np.float32([1])}
    text = "a = Div(x, plus)  b = Div(x, minus)  c = Mul(x, column)  d = Mul(x, row)  e = Identity(whole)"
    expected = [np.float32([np.inf]), np.float32([-np.inf]), *map(constants.get, ["column", "row", "whole"])]
    assert_at_every_level(formula_model(text, feeds, constants, outputs="abcde"), feeds, expected)


SPLIT_HEADS = """
    t = Atan(x)  s = Shape(t)  n = Gather(s, zero)  m = Gather(s, first)
    target = Concat<axis=0>(n, m, two, two)  r = Reshape(t, target)  y = Asinh(r)
"""


def test_shape_arithmetic_is_gone_by_run_time():
    model = formula_model(SPLIT_HEADS, X, CONSTANTS | {"two": [2]}, symbols={2: "batch", 3: "length"})
    session = load(model)
    for shape in [(2, 3, 4), (1, 7, 4), (5, 1, 4)]:
        feeds = {"x": normal(0, *shape)}
        assert_at_every_level(model, feeds)
        assert [step["op_type"] for step in session._profile_steps(feeds)] == ["Atan", "Asinh"]


def test_measuring_a_value_does_not_keep_it_from_being_fused():
    text = "a = Neg(x)  s = Shape(a)  y = Exp(a)"
    assert operators(text, X, outputs=["y", "s"], symbols={2: "batch"}) == {"FusedElementwise": 1}


@pytest.mark.parametrize("level", LEVELS)
def test_lengths_follow_each_run(level):
    text = """
        sa = Shape(a)  sb = Shape(b)  both = Concat<axis=0>(sb, sa)  total = Add(sa, sb)
        narrow = Cast<to=6>(both)  same = Equal(sa, sb)  found = NonZero(a)  count = Shape(found)
    """
    feeds = {"a": np.float32([1, 0, 2]), "b": np.float32([1, 1, 1])}
    model = formula_model(text, feeds, outputs=["narrow", "total", "same", "count"], symbols={3: "n"})
    assert [out.tolist() for out in run(model, feeds, level)] == [[3, 3], [6], [True], [1, 2]]
    feeds["b"] = np.float32([1])
    outputs = run(model, feeds, level)
    assert [out.tolist() for out in outputs] == [[1, 3], [4], [False], [1, 2]]
    assert [out.dtype for out in outputs] == [np.int32, np.int64, bool, np.int64]


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ("w = MatMul(a, b)", [(130, 70), (70, 150)]),
        ("w = Gemm<transB = 1, alpha = 0.5>(a, b)", [(130, 70), (150, 70)]),
        ("w = Conv<pads = [1, 1, 1, 1]>(a, b)", [(1, 8, 40, 40), (16, 8, 3, 3)]),
        ("w = Conv<pads = [200, 200, 200, 200]>(a, b)", [(1, 1, 5, 5), (1, 1, 3, 3)]),
    ],
)
def test_large_products_of_constants_are_folded(text, shapes):
    constants = {"a": normal(1, *shapes[0]), "b": normal(2, *shapes[1])}
    assert operators(f"{text} y = Add(x, w)", {"x": normal(0, 1)}, constants).total() == 1
