"""Rows that a Gather or Slice drops are not computed."""

import numpy as np
import pytest

from models import Level, assert_at_every_level, assert_same, ints, load, normal, run
from random_graphs.padded import Design, feeds_for, transformer
from text_models import parse

LAYERS = """
    h = MatMul(x, a)
    g = Tanh(h)
    s = Add(g, x)
    n = LayerNormalization(s, scale)
    m = MatMul(n, b)
"""
X = {"x": normal(0, 2, 9, 4)}


def model_with(lines, outputs="float y", **constants):
    weights = "<a: 4x4, b: 4x5, scale: 4>"
    return parse(
        f"(float[n, l, 4] x) => ({outputs.replace('float', 'float[]')}) {weights} {{ {lines} }}", **constants
    )


def product_shapes(model, feeds):
    steps = load(model)._profile_steps(feeds)
    return [tuple(step["outputs"][0][1]) for step in steps if step["op_type"].endswith("MatMul")]


@pytest.mark.parametrize(
    ("pick", "constants", "rows"),
    [
        ("Gather<axis=1>(m, i)", {"i": np.int64(0)}, (2, 1)),
        ("Gather<axis=-2>(m, i)", {"i": ints(-1)}, (2, 1)),
        ("Gather<axis=1>(m, i)", {"i": ints(3, 0, 3)}, (2, 3)),
        ("Slice(m, i, j, k)", {"i": ints(-1), "j": ints(2**63 - 1), "k": ints(1)}, (2, 1)),
        ("Slice(m, i, j, k)", {"i": ints(2), "j": ints(4), "k": ints(1)}, (2, 2)),
        ("Slice(m, i, j, k)", {"i": ints(20), "j": ints(22), "k": ints(1)}, None),
        ("Slice(m, i, j, k)", {"i": ints(1), "j": ints(2**63 - 1), "k": ints(1)}, (2, 9)),
        ("Gather<axis=2>(m, i)", {"i": np.int64(0)}, (2, 9)),
    ],
)
def test_a_few_rows_are_picked_before_the_products(pick, constants, rows):
    model = model_with(f"{LAYERS} y = {pick}", **constants)
    assert_at_every_level(model, X)
    assert rows is None or [shape[:2] for shape in product_shapes(model, X)] == [rows, rows]


@pytest.mark.parametrize(
    "mixing",
    [
        "t = Softmax<axis=1>(m)",
        "t = CumSum<reverse=1>(m, one)",
        "r = ReduceMean<axes=[1]>(m) t = Sub(m, r)",
        "q, r, z = DynamicQuantizeLinear(m) t = Mul(m, r)",
        "r = Gather<axis=1>(m, one) u = Unsqueeze(r, ones) t = Add(m, u)",
        "r = Transpose<perm=[0, 2, 1]>(m) u = Shape(m) t = Reshape(r, u)",
    ],
)
def test_rows_that_reach_the_picked_one_are_computed(mixing):
    model = model_with(
        f"{LAYERS} {mixing} y = Gather<axis=1>(t, i)", i=np.int64(0), one=np.int64(1), ones=ints(1)
    )
    assert_at_every_level(model, X)
    assert product_shapes(model, X) == [(2, 9, 4), (2, 9, 5)]


def test_a_value_that_is_also_an_output_stays_whole():
    model = model_with(f"{LAYERS} y = Gather<axis=1>(m, i)", "float y, float n", i=np.int64(0))
    assert_at_every_level(model, X)
    assert product_shapes(model, X) == [(2, 9, 4), (2, 1, 5)]


@pytest.mark.parametrize("index", [0, 2, -1])
def test_an_operand_that_turns_out_to_broadcast(index):
    text = "(float[n, l, 4] x, float[n, k, 4] z) => (float[] y) <a: 4x4> {"
    model = parse(text + "h = MatMul(x, a) s = Add(h, z) y = Gather<axis=1>(s, i) }", i=np.int64(index))
    assert_at_every_level(model, X | {"z": normal(1, 2, 1, 4)})
    assert_at_every_level(model, {"x": normal(1, 2, 1, 4), "z": X["x"]})


def test_an_index_out_of_range_is_still_an_error():
    with pytest.raises(Exception, match="12"):
        run(model_with(f"{LAYERS} y = Gather<axis=1>(m, i)", i=np.int64(12)), X)


def test_a_faulty_pick_in_a_branch_that_never_runs():
    model = parse(
        """(float[2, 9, 4] x, bool c) => (float[] y) <a: 4x4> {
            y = If(c) <then_branch = t () => (float[] p) { h = MatMul(x, a) p = Gather<axis=1>(h, i) },
                       else_branch = e () => (float[] q) { q = Relu(x) }>
        }""",
        i=np.int64(12),
    )
    assert_same(run(model, X | {"c": np.array(False)}), [np.maximum(X["x"], 0)])


@pytest.mark.parametrize("head", ["first", "last", "sliced"])
@pytest.mark.parametrize("reach", ["all", "causal", "window"])
@pytest.mark.parametrize("is_static", [False, True])
def test_the_last_attention_has_one_query(head, reach, is_static):
    design = Design(head=head, reach=reach, is_static=is_static, rotates=True)
    model, feeds = transformer(design), feeds_for(np.random.default_rng(0), design)
    feeds["mask"][:] = 1
    assert_same(run(model, feeds), run(model, feeds, Level.ORT_DISABLE_ALL), 1e-4, 1e-4)
    steps = load(model)._profile_steps(feeds)
    sizes = [np.prod(step["outputs"][0][1]) for step in steps if step["op_type"] == "FusedAttention"]
    assert sizes == [feeds["tokens"].size, feeds["tokens"].size // design.length]
