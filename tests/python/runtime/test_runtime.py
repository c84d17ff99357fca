"""Plans, memory and the choice of instruction set."""

import itertools

import numpy as np
import pytest

import sardonyx
from formulas import formula_model
from models import LEVELS, assert_at_every_level, assert_same, ints, load, normal, reference

CONSTANTS = {
    "m": normal(1, 16, 16) / 4,
    "n": normal(2, 16, 16) / 4,
    "b": normal(3, 16),
    "w": normal(4, 16, 16, 3, 3) / 12,
    "zero": 0.0,
    "flat": [-1],
    "first": [1],
}
ROWS = {"x": normal(0, 3, 16)}


def kernels(session, feeds):
    return [step["kernel"] for step in session._profile_steps(feeds)]


def test_more_shapes_than_the_cache_of_plans_holds():
    text = """
        p = MatMul(x, m)  q = MatMul(x, n)  c = Concat<axis=1>(p, q)  s = Softmax(c)
        shape = Shape(s)  ones = ConstantOfShape<value=float[1] {1}>(shape)  y = Add(s, ones)
    """
    model = formula_model(text, ROWS, CONSTANTS, symbols={3: "rows"})
    session = load(model)
    # A thousand rows or more make `ones` too large to keep with a plan.
    for rows in [*range(100), 3000, 1, 0, 3000, *range(100, 0, -7)]:
        x = normal(rows, rows, 16)
        powers = np.exp(np.hstack([x @ CONSTANTS["m"], x @ CONSTANTS["n"]]))
        assert_same(session.run(None, {"x": x}), [powers / powers.sum(1, keepdims=True) + 1])


def test_images_of_changing_size():
    feeds = {"x": normal(0, 2, 16, 5, 6)}
    text = (
        "p = Conv<pads=[1, 1, 1, 1]>(x, w, b)  q = Relu(p)  r = Conv<pads=[1, 1, 1, 1]>(q, w)  y = Add(r, q)"
    )
    model = formula_model(text, feeds, CONSTANTS, symbols={2: "batch", 5: "height", 6: "width"})
    session = load(model, threads=2)
    for batch, height, width in [(1, 1, 1), (2, 9, 14), (1, 1, 7), (3, 4, 1), (2, 9, 14)]:
        feeds = {"x": normal(height, batch, 16, height, width)}
        assert_same(session.run(None, feeds), reference(model, feeds), atol=5e-5)


def test_tuned_kernels_follow_a_shape_that_depends_on_data():
    feeds = ROWS | {"keep": np.array([True, False, True])}
    text = """
        rows = Compress<axis=0>(x, keep)  p = MatMul(rows, m)  q = Add(p, b)  r = Relu(q)
        t = Transpose(r)  u = Tanh(t)  y = Reshape(u, flat)
    """
    model = formula_model(text, feeds, CONSTANTS)
    session = load(model)
    assert "gemm" in kernels(session, feeds)
    for keep in itertools.product([False, True], repeat=3):
        kept = ROWS["x"][list(keep)]
        expected = np.tanh(np.maximum(kept @ CONSTANTS["m"] + CONSTANTS["b"], 0)).T.ravel()
        assert_same(session.run(None, ROWS | {"keep": np.array(keep)}), [expected])


@pytest.mark.parametrize(
    "keeper",
    [
        "k = Reshape(p, target)",
        "s = SequenceConstruct(p)  k = SequenceAt(s, start)",
        "k = If<then_branch = a () => (i) { i = Identity(p) }, else_branch = b () => (j) { j = Neg(p) }>(go)",
        "k = Loop<body = a (int64 i, bool c, v) => (c, v) {}>(trips, go, p)",
    ],
)
def test_a_value_that_passes_through_unchanged_outlives_its_memory(keeper):
    feeds = ROWS | {"target": ints(3, 16), "go": np.array(True), "start": np.int64(0), "trips": np.int64(2)}
    text = f"p = MatMul(x, m)  {keeper}  q = MatMul(x, n)  r = MatMul(q, n)  y = Add(k, r)"
    x, m, n = ROWS["x"], CONSTANTS["m"], CONSTANTS["n"]
    assert_at_every_level(formula_model(text, feeds, CONSTANTS), feeds, [x @ m + x @ n @ n])


@pytest.mark.parametrize(
    "text",
    [
        "v = Reshape(p, flat)  q = Softmax(p)  u = Reshape(q, flat)  s = Add(u, v)",
        "q = MatMul(p, n)  s = Add(q, p)",
        "q = Softmax(p)  r = MatMul(x, n)  u = Add(r, q)  s = Mul(u, q)",
        "v = Unsqueeze(p, first)  s = Sub(v, p)",
        "q = Atan(p)  s = LayerNormalization(q, q)",
    ],
)
def test_a_value_is_not_overwritten_while_it_is_still_read(text):
    assert_at_every_level(formula_model(f"p = MatMul(x, m)  {text}  y = Softmax(s)", ROWS, CONSTANTS), ROWS)


@pytest.mark.parametrize(
    "text",
    [
        "y = Atan(c)",
        "y = Identity(c)",
        "y = Reshape(c, flat)",
        "y = Transpose(c)",
        "s = Shape<end=1>(other)  t = Concat<axis=0>(s, first)  y = Expand(c, t)",
        "d = Concat<axis=1>(c, c)  y = Atan(d)",
    ],
)
@pytest.mark.parametrize("rows", [1, 3])
def test_a_concatenation_is_whole_however_it_leaves_the_graph(text, rows):
    parts = "p = MatMul(x, m)  q = MatMul(x, n)  c = Concat<axis=1>(p, x, q)"
    feeds = ROWS | {"other": ROWS["x"]}
    model = formula_model(f"{parts}  {text}", feeds, CONSTANTS, symbols={3: "rows"})
    assert_at_every_level(model, {name: array[:rows] for name, array in feeds.items()})


@pytest.mark.parametrize("level", LEVELS)
def test_outputs_share_memory_with_nothing(level):
    text = """
        same = Identity(x)  view = Reshape(x, flat)  weight = Identity(m)  weight_view = Reshape(m, flat)
        shape = Shape(x)  y = MatMul(x, m)  twin = MatMul(x, m)  y_view = Reshape(y, flat)
        items = SequenceConstruct(x, y, y, m)
    """
    names = ["x", "same", "view", "weight", "weight_view", "shape", "y", "twin", "y_view", "items"]
    feeds = {"x": normal(0, 2000, 16)}
    model = formula_model(text, feeds, CONSTANTS, names, symbols={2000: "rows"})
    expected = reference(model, {"x": feeds["x"].copy()})
    session = load(model, level)
    arrays = [feeds["x"]]
    for _ in range(3):
        *tensors, items = session.run(None, feeds)
        assert_same([*tensors, items], expected)
        for array in tensors + items:
            assert not any(np.shares_memory(array, other) for other in arrays)
            array[...] = 7
            arrays.append(array)


def test_an_error_in_a_fused_step_names_the_nodes_of_the_file():
    feeds = {"x": normal(0, 1, 16, 5, 5)}
    session = load(formula_model("c = Conv(x, w)  y = Relu(c)", feeds, CONSTANTS, symbols={5: "side"}))
    with pytest.raises(
        sardonyx.Error, match="In nodes 'c', 'y': the window spans 3 elements of axis 2"
    ) as raised:
        session.run(None, {"x": normal(0, 1, 16, 1, 1)})
    assert "ChannelsLast" not in str(raised.value)


@pytest.mark.parametrize("level", LEVELS)
def test_a_model_still_works_after_errors(level):
    feeds = ROWS | {"other": ROWS["x"], "picks": ints(2, 0)}
    text = "p = MatMul(x, m)  s = Add(p, other)  g = Gather(s, picks)  y = Tanh(g)"
    model = formula_model(text, feeds, CONSTANTS, symbols={3: "rows"})
    session = load(model, level, threads=2)
    for fault, node in [({"other": normal(0, 2, 16)}, "Add"), ({"picks": ints(0, 3)}, "Gather")] * 2:
        with pytest.raises(sardonyx.Error, match=f"In {node} node"):
            session.run(None, feeds | fault)
        assert_same(session.run(None, feeds), reference(model, feeds))


def test_an_instruction_set_can_be_chosen(monkeypatch):
    # Only a fused multiply-add keeps the 2^-24 of (1 + 2^-12)^2, and no baseline has one.
    feeds = {"x": np.float32([[-1, 1 + 2**-12]])}
    model = formula_model("y = MatMul(x, m)", feeds, {"m": np.float32([[1] * 2, [1 + 2**-12] * 2])})
    monkeypatch.setenv("SARDONYX_ISA", "baseline")
    session = load(model)
    assert kernels(session, feeds) == ["gemm"]
    assert session.run(None, feeds)[0].tolist() == [[2**-11] * 2]


def test_an_unknown_instruction_set_is_refused(monkeypatch):
    monkeypatch.setenv("SARDONYX_ISA", "avx3")
    with pytest.raises(sardonyx.Error, match=r"SARDONYX_ISA asks for .* 'avx3', but .* only: .*baseline"):
        load(formula_model("y = Neg(x)", ROWS))
