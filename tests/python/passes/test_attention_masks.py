"""Causal, windowed and padding masks are never built, and the answer stays that of the plain graph."""

import numpy as np
import pytest

from mask_formulas import LOWEST, PENALTIES, TABLE_SIZE, Formula, mask_feeds, spoil
from models import Level, assert_same, load

QUERIES, PAST = 101, 12


def builds_mask(session, feeds):
    """Whether some step reads or writes a value for each query and key."""
    queries, keys = feeds["q"].shape[2], feeds["v"].shape[2]
    steps = session._profile_steps(feeds)
    shapes = [tensor[1] for step in steps for tensor in step["inputs"] + step["outputs"] if tensor]
    return any(queries in shape and keys in shape for shape in shapes)


def check(formula, mask, is_dynamic=True):
    return check_result(formula, formula.attend(mask), is_dynamic)


def check_result(formula, result, is_dynamic=True):
    """Compares with the unoptimised graph, on plain and unusual feeds. Returns whether the mask is built."""
    rng = formula.rng
    usual = mask_feeds(rng, QUERIES, PAST)
    model = formula.model(result, usual, is_dynamic)
    session, plain = load(model, threads=int(rng.integers(1, 4))), load(model, Level.ORT_DISABLE_ALL)
    cases = [usual, spoil(rng, usual), spoil(rng, usual)]
    if is_dynamic:
        cases += [spoil(rng, mask_feeds(rng, *lengths)) for lengths in [(1, 0), (2, 30), (50, 0)]]
    for feeds in cases:
        assert_same(session.run(None, feeds)[0], plain.run(None, feeds)[0])
    return builds_mask(session, usual)


def formula_and_penalty(seed):
    return Formula(np.random.default_rng(seed)), float(PENALTIES[seed % len(PENALTIES)])


@pytest.mark.parametrize("seed", range(120))
def test_a_band_with_padding_is_not_built(seed):
    f, penalty = formula_and_penalty(seed)
    assert not check(f, lambda scores: f.masked(scores, f.band(), penalty))


@pytest.mark.parametrize("seed", range(60))
def test_any_logic_of_bands_and_padding_keeps_its_answer(seed):
    f, penalty = formula_and_penalty(seed)
    check(f, lambda scores: f.masked(scores, f.any_logic(), penalty), is_dynamic=seed % 3 != 0)


@pytest.mark.parametrize("seed", range(8))
def test_a_constant_mask_of_fixed_size_is_dropped(seed):
    f, penalty = formula_and_penalty(seed)

    def mask(scores):
        allowed = f.op("And", f.band(), f.truths(f.op("Unsqueeze", "tokens", [1, 2])))
        return f.op("Add", scores, f.penalised(allowed, penalty))

    assert not check(f, mask, is_dynamic=False)


def triangle_times_positions(f):
    """Its two edges differ by the past, and it has both 0 and -0 below them."""
    triangle = f.op("Trilu", f.full(float(LOWEST), f.queries, f.keys), 1)
    return f.op("Mul", triangle, f.floats(f.op("Greater", f.columns(), f.rows())))


def block_before_triangle(f, value=0.0, edge=1):
    triangle = f.op("Trilu", f.full(float(LOWEST), f.queries, f.queries), edge)
    return f.op("Concat<axis = -1>", f.full(value, f.queries, f.past), triangle)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("causal", [triangle_times_positions, block_before_triangle])
def test_the_masks_of_older_decoders_are_not_built(causal, seed):
    f, _ = formula_and_penalty(seed)
    assert not check(f, lambda scores: f.op("Add", scores, f.filled_in_place(causal(f), float(LOWEST))))


@pytest.mark.parametrize("seed", range(4))
def test_a_mask_with_its_heads_in_the_batch_is_not_built(seed):
    """As torch.nn.MultiheadAttention adds its two masks."""
    f, penalty = formula_and_penalty(seed)
    batch, keys = f.length("tokens", 0), f.length("tokens", 1)
    padding = f.penalised(f.truths(f.op("Unsqueeze", "tokens", [1, 2])), penalty)
    by_head = f.op("Add", padding, np.float32([0, -1]).reshape(2, 1, 1) * np.float32(seed % 2))
    flat = f.op("Reshape<allowzero = 1>", by_head, f.shape(f.op("Mul", batch, 2), 1, keys))
    causal = f.op("Trilu", f.full(penalty, f.queries, keys), f.op("Add", f.past, 1))
    apart = f.op("Reshape<allowzero = 1>", f.op("Add", causal, flat), f.shape(batch, 2, f.queries, keys))
    assert not check(f, lambda scores: f.op("Add", scores, apart))


@pytest.mark.parametrize("seed", range(12))
def test_the_mask_of_the_attention_operator_is_not_built(seed):
    f, penalty = formula_and_penalty(seed)
    allowed = f.op("And", f.band(), f.truths(f.tokens()))
    mask = f.pick(lambda: allowed, lambda: f.penalised(allowed, penalty))
    old, new = (f.op("Slice", "v", f.shape(a), f.shape(b), [2]) for a, b in [(0, f.past), (f.past, f.keys)])
    operator = f"Attention<is_causal = {seed % 2}, scale = 0.5>"
    assert not check_result(f, f.op(operator, "q", "k", new, mask, "past", old))


@pytest.mark.parametrize("seed", range(4))
def test_the_bias_of_a_fused_file_is_not_built(seed):
    f, penalty = formula_and_penalty(seed)
    bias = f.penalised(f.op("And", f.band(), f.truths(f.tokens())), penalty)
    queries = f.op("Reshape", f.op("Transpose<perm = [0, 2, 1, 3]>", "q"), [0, 0, 8])
    operator = "com.microsoft.MultiHeadAttention<num_heads = 2>"
    assert not check_result(f, f.op(operator, queries, f.all_keys, "v", "", "", bias))


@pytest.mark.parametrize("seed", range(8))
def test_a_mask_in_a_branch_keeps_its_answer(seed):
    f, penalty = formula_and_penalty(seed)
    result = f.attend(lambda scores: f.masked(scores, f.band(), penalty))
    feeds = mask_feeds(f.rng, QUERIES, PAST)
    model = f.model(result, feeds, is_in_branch=True)
    assert_same(load(model).run(None, feeds)[0], load(model, Level.ORT_DISABLE_ALL).run(None, feeds)[0])


def flawed_triangle():
    table = np.tri(TABLE_SIZE, dtype=bool)
    table[40, 70] = True
    return table


def opened_if_all_hidden(f):
    allowed = f.op("And", f.up_to(0), f.truths(f.tokens()))
    return f.op("Or", allowed, f.op("Not", f.truths(f.op("ReduceMax", f.floats(allowed), [-1]))))


def padded_queries(f):
    fresh = f.op("Slice", "tokens", f.shape(f.past), f.shape(f.keys), [1])
    return f.op("And", f.up_to(0), f.truths(f.op("Unsqueeze", fresh, [1, 3])))


NEAR_BANDS = {
    "steeper": lambda f: f.op("LessOrEqual", f.op("Add", f.columns(), f.columns()), f.rows()),
    "mirrored": lambda f: f.op("Less", f.op("Add", f.columns(), f.rows()), 90),
    "strided": lambda f: f.op("Less", f.op("Range", 0, f.op("Mul", f.keys, 2), 2), f.rows()),
    "dilated": lambda f: f.op("Equal", f.op("Mod", f.distances(), 2), 0),
    "in chunks": lambda f: f.op("Equal", f.op("Div", f.columns(), 8), f.op("Div", f.rows(), 8)),
    "two bands": lambda f: f.op("Equal", f.op("Abs", f.distances()), 5),
    "with global keys": lambda f: f.op("Or", f.up_to(0), f.op("Less", f.rows(), 20)),
    "by counted tokens": lambda f: f.op("Less", f.op("CumSum", f.tokens(), 3), f.rows()),
    "by the data": lambda f: f.op("Less", f.distances(), f.op("ReduceMax<keepdims = 0>", "tokens")),
    "wrapping": lambda f: f.op("Less", f.op("Add", f.distances(), 2**63 - 3), 0),
    "narrowed": lambda f: f.op("Less", f.op("Cast<to = 3>", f.op("Add", f.distances(), 120)), np.int8(0)),
    "flawed": lambda f: f.table_part(flawed_triangle()),
    "opened": opened_if_all_hidden,
    "padded queries": padded_queries,
}
NEAR_BIASES = {
    "penalised past": lambda f: block_before_triangle(f, value=-1.0),
    "edge in the past": lambda f: block_before_triangle(f, edge=-2),
    "scattered backwards": lambda f: f.filled_in_place(f.penalised(f.up_to(0), -9.0), -9.0, reverses=True),
    "sign of zero": lambda f: f.op("Min", f.op("Div", 1.0, triangle_times_positions(f)), 0.0),
    "sloping": lambda f: f.floats(f.op("Neg", f.op("Abs", f.distances()))),
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", NEAR_BANDS)
def test_what_is_nearly_a_band_is_built(name, seed):
    f, penalty = formula_and_penalty(seed)
    assert check(f, lambda scores: f.masked(scores, NEAR_BANDS[name](f), penalty))


@pytest.mark.parametrize("name", NEAR_BIASES)
def test_what_is_nearly_a_causal_bias_is_built(name):
    f, _ = formula_and_penalty(0)
    assert check(f, lambda scores: f.op("Add", scores, NEAR_BIASES[name](f)))


def windowed(seed, penalty):
    """A session with a window of 8 on each side, and its feeds."""
    f, _ = formula_and_penalty(seed)
    f.keys = f.length("tokens", 1)
    near = f.op("LessOrEqual", f.op("Abs", f.distances()), 8)
    allowed = f.op("And", near, f.truths(f.op("Unsqueeze", "tokens", [1, 2])))
    feeds = mask_feeds(f.rng, QUERIES, 0, batch=1)
    return f.model(f.attend(lambda scores: f.op("Add", scores, f.penalised(allowed, penalty))), feeds), feeds


def test_a_mask_of_one_key_is_still_broadcast():
    model, feeds = windowed(0, -10000.0)
    feeds["tokens"] = np.ones((1, 1), np.int64)
    assert_same(load(model).run(None, feeds)[0], load(model, Level.ORT_DISABLE_ALL).run(None, feeds)[0])


def test_a_query_far_from_any_token_takes_the_mean_of_all_values():
    model, feeds = windowed(0, float(LOWEST))
    feeds["tokens"][:] = np.arange(QUERIES) < 20
    (y,) = load(model).run(None, feeds)
    assert_same(y[:, :, 28:], np.broadcast_to(feeds["v"].mean(2, keepdims=True), y[:, :, 28:].shape))


def test_a_large_score_outweighs_a_finite_penalty():
    model, feeds = windowed(0, -10000.0)
    feeds["tokens"][:] = 1
    feeds["q"][:] = 1
    feeds["k"][:, :, 90] = 3000
    (y,) = load(model).run(None, feeds)
    assert_same(y, np.broadcast_to(feeds["v"][:, :, 90:91], y.shape))


@pytest.mark.parametrize("penalty", [-np.inf, float(LOWEST), -10000.0])
@pytest.mark.parametrize("shape", ["everything", "causal", "window"])
@pytest.mark.parametrize(("before", "length", "after"), [(0, 37, 60), (21, 70, 0), (301, 900, 450)])
def test_real_tokens_keep_the_bits_that_they_have_alone(before, length, after, shape, penalty):
    f, _ = formula_and_penalty(1)
    allowed = f.truths(f.tokens())
    if shape != "everything":
        distances = f.distances() if shape == "causal" else f.op("Abs", f.distances())
        allowed = f.op("And", allowed, f.op("LessOrEqual", distances, 0 if shape == "causal" else 30))
    feeds = mask_feeds(f.rng, before + length + after, 0, batch=1)
    feeds["q"] = f.rng.standard_normal(feeds["q"].shape, np.float32)
    real = slice(before, before + length)
    feeds["tokens"][:] = 0
    feeds["tokens"][:, real] = 1
    alone = {name: (feed[:, real] if name == "tokens" else feed[:, :, real]) for name, feed in feeds.items()}
    session = load(
        f.model(f.attend(lambda scores: f.op("Add", scores, f.penalised(allowed, penalty))), feeds)
    )
    np.testing.assert_array_equal(session.run(None, feeds)[0][:, :, real], session.run(None, alone)[0])
