import numpy as np
import pytest

from formulas import checked_steps, operators
from models import normal

# Every length differs: a batch of 3, 4 heads, 5 queries, 7 keys and 6 features.
SYMBOLS = {3: "batch", 5: "queries", 7: "keys"}
OPERANDS = {"q": normal(0, 3, 4, 5, 6), "k": normal(1, 3, 4, 6, 7), "v": normal(2, 3, 4, 7, 2)}
KEEP = normal(3, 3, 1, 5, 7) > -0.5
KEEP[0, 0, 0] = False
MASKS = {"bias": normal(4, 4, 1, 7), "other_bias": normal(5, 5, 7), "keep": KEEP}
CONSTANTS = {"scale": 0.3, "cap": 2.0, "zero": 0.0, "low": -3.0, "hidden": -np.inf, "lowest": -3.4e38}
CONSTANTS["slope"] = normal(6, 4, 1, 7)
SOFTMAX = "p = Softmax(s) y = MatMul(p, v)"
GUARDED = "p = Softmax(s) nan = IsNaN(p) g = Where(nan, zero, p) y = MatMul(g, v)"
PLAIN = f"s = MatMul(q, k) {SOFTMAX}"
ONLY_ATTENTION = {"FusedAttention": 1}

either_shapes = pytest.mark.parametrize("symbols", [None, SYMBOLS], ids=["static", "dynamic"])


@either_shapes
@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        f"a = MatMul(q, k) b = Div(a, scale) s = Add(bias, b) {SOFTMAX}",
        f"a = Mul(scale, q) b = Mul(k, low) s = MatMul(a, b) {SOFTMAX}",
        f"a = MatMul(q, k) b = Div(a, cap) c = Tanh(b) s = Mul(c, cap) {SOFTMAX}",
        f"a = MatMul(q, k) b = Where(keep, a, low) s = Add(b, bias) {SOFTMAX}",
        f"a = MatMul(q, k) s = Where(keep, a, lowest) {SOFTMAX}",
        f"a = MatMul(q, k) s = Where(keep, a, hidden) {SOFTMAX}",
        f"a = MatMul(q, k) b = Add(a, slope) s = Where(keep, b, hidden) {GUARDED}",
    ],
)
def test_formula_becomes_one_step(text, symbols):
    assert operators(text, OPERANDS | MASKS, CONSTANTS, symbols=symbols) == ONLY_ATTENTION


@pytest.mark.parametrize("value", [np.inf, np.nan])
@pytest.mark.parametrize("is_constant", [True, False])
def test_a_mask_hides_a_bias_that_is_not_finite(value, is_constant):
    bias = {"wild": np.where(KEEP, 1, value).astype(np.float32)}
    text = f"a = MatMul(q, k) b = Add(a, wild) s = Where(keep, b, hidden) {GUARDED}"
    feeds = OPERANDS | MASKS | ({} if is_constant else bias)
    assert "Softmax" in operators(text, feeds, CONSTANTS | (bias if is_constant else {}))


def test_masks_are_combined():
    text = f"a = MatMul(q, k) b = Where(keep, low, a) c = Add(b, bias) s = Add(c, other_bias) {SOFTMAX}"
    assert operators(text, OPERANDS | MASKS, CONSTANTS) == {"Not": 1, "Add": 1, "FusedAttention": 1}


@pytest.mark.parametrize("ending", [SOFTMAX, GUARDED])
@pytest.mark.parametrize("operand", ["q", "k", "v"])
def test_nan_spreads_as_in_the_formula(operand, ending):
    feeds = OPERANDS | MASKS | {operand: OPERANDS[operand].copy()}
    feeds[operand][1, 1, 2, 1] = np.nan
    text = f"a = MatMul(q, k) m = Where(keep, zero, hidden) s = Add(a, m) {ending}"
    assert "FusedAttention" in operators(text, feeds, CONSTANTS)


@pytest.mark.parametrize(
    "shapes",
    [
        {"q": (1, 1, 5, 6)},
        {"k": (1, 4, 6, 7), "v": (3, 1, 7, 2)},
        {"q": (1, 1, 1, 6), "k": (1, 1, 6, 1), "v": (1, 1, 7, 2), "bias": (3, 4, 5, 7)},
        {"q": (3, 4, 0, 6)},
    ],
)
@pytest.mark.parametrize("symbols", [None, {1: "one", 4: "heads"}])
def test_operands_broadcast(shapes, symbols):
    feeds = OPERANDS | MASKS | {name: normal(6, *shape) for name, shape in shapes.items()}
    assert "Softmax" not in operators(f"a = MatMul(q, k) s = Add(a, bias) {SOFTMAX}", feeds, symbols=symbols)


@pytest.mark.parametrize(
    ("text", "outputs"),
    [
        (PLAIN, ["y", "p"]),
        (PLAIN, ["y", "s"]),
        (f"a = MatMul(q, k) s = Mul(a, scale) {SOFTMAX}", ["y", "a"]),
        (PLAIN.replace("Softmax", "Softmax<axis = 2>"), ["y"]),
        (PLAIN.replace("Softmax", "LogSoftmax"), ["y"]),
        (f"a = MatMul(q, k) s = Mul(a, bias) {SOFTMAX}", ["y"]),
        (f"a = MatMul(q, k) s = Div(scale, a) {SOFTMAX}", ["y"]),
        (f"a = MatMul(q, k) b = Add(a, bias) s = Mul(b, scale) {SOFTMAX}", ["y"]),
        (f"a = MatMul(q, k) b = Add(a, bias) s = Where(keep, b, low) {SOFTMAX}", ["y"]),
        (f"a = MatMul(q, k) s = Where(keep, a, hidden) {GUARDED.replace('zero', 'low')}", ["y"]),
    ],
)
def test_near_miss_is_left_alone(text, outputs):
    assert "FusedAttention" not in operators(text, OPERANDS | MASKS, CONSTANTS, outputs=outputs)


def heads(name, source, perm=(0, 2, 1, 3), shape="split"):
    return f"{name}4 = Reshape({source}, {shape}) {name} = Transpose<perm = {list(perm)}>({name}4)"


def all_heads(q, k, v):
    return f"{heads('q', q)} {heads('k', k, (0, 2, 3, 1))} {heads('v', v)}"


MERGE = "t = Transpose<perm = [0, 2, 1, 3]>(y) z = Reshape(t, merge)"
LAYER = CONSTANTS | {"split": [0, 0, -1, 6], "merge": [0, 0, -1]}
LAYER |= {f"w{i}": normal(i, 8, 24) / 3 for i in range(3)} | {f"b{i}": normal(i + 3, 24) for i in range(3)}
STATES = {"x": normal(6, 3, 5, 8), "memory": normal(7, 3, 7, 8)}


def projections(sources=("x", "x", "x"), biased=(0, 1, 2)):
    return " ".join(
        f"m{i} = MatMul({source}, w{i}) p{i} = " + (f"Add(b{i}, m{i})" if i in biased else f"Identity(m{i})")
        for i, source in enumerate(sources)
    )


def copies_and_products(found):
    """The numbers of steps that move data, and of those that multiply by weights."""
    assert found["FusedAttention"] == 1
    copies = sum(found[name] for name in ("Transpose", "Split", "Slice", "Gather", "Expand"))
    return copies, found["MatMul"] + found["FusedMatMul"]


@either_shapes
@pytest.mark.parametrize(
    ("text", "outputs", "products"),
    [
        (projections(), [], 1),
        (projections(biased=[0, 2]), [], 1),
        (projections(biased=[]), [], 1),
        (projections(("x", "memory", "memory")), [], 2),
        (projections(), ["p1"], 2),
        (projections(), ["m0", "p2"], 3),
        (
            projections()
            .replace("w1", "w0")
            .replace("w2", "w0")
            .replace("m1 = MatMul(x", "n = Neg(x) m1 = MatMul(n"),
            [],
            2,
        ),
    ],
)
def test_projections_are_merged_and_read_in_place(text, outputs, products, symbols):
    text = f"{text} {all_heads('p0', 'p1', 'p2')} {PLAIN} {MERGE}"
    found = operators(text, STATES, LAYER, outputs=["z", *outputs], symbols=symbols)
    assert copies_and_products(found) == (0, products)


def test_projections_are_merged_when_another_input_gives_the_lengths():
    text = f"""lengths = Shape(ids) split = Concat<axis = 0>(lengths, rest)
        merge = Concat<axis = 0>(lengths, open)
        {projections()} {all_heads("p0", "p1", "p2")} {PLAIN} {MERGE} out = MatMul(z, w)"""
    constants = {name: value for name, value in LAYER.items() if name not in ("split", "merge")}
    constants |= {"rest": [-1, 6], "open": [-1], "w": normal(8, 24, 8)}
    found = operators(text, STATES | {"ids": normal(0, 3, 5)}, constants, outputs=["out"], symbols=SYMBOLS)
    assert copies_and_products(found) == (0, 2)


def test_scores_are_fused_although_their_batch_size_is_read_later():
    text = f"a = MatMul(q, k) s = Add(a, mask) {SOFTMAX} lengths = Shape(y) z = Reshape(y, lengths)"
    feeds = OPERANDS | {"mask": np.float32(KEEP)}
    assert "FusedAttention" in operators(text, feeds, outputs=["z", "lengths"], symbols=SYMBOLS)


PICKS = "q = Gather(t, first) r = Gather(t, second) v = Gather(t, last) k = Transpose<perm = [0, 1, 3, 2]>(r)"
SLICES = " ".join(f"p{i} = Slice(x, from{i}, to{i}, axis)" for i in range(3))
PACKED = LAYER | {"first": np.int64(0), "second": np.int64(1), "last": np.int64(-1), "axis": [-1]}
PACKED |= {f"from{i}": [24 * i] for i in range(3)} | {f"to{i}": [24 * i + 24] for i in range(3)}


@either_shapes
@pytest.mark.parametrize(
    ("text", "changes", "copies"),
    [
        (f"p2, p0, p1 = Split<axis = 2, num_outputs = 3>(x) {all_heads('p0', 'p1', 'p2')}", {}, 0),
        (f"p0, p1, p2 = Split<axis = 2>(x, sizes) {all_heads('p0', 'p1', 'p2')}", {"sizes": [60, 6, 6]}, 0),
        (f"{SLICES} {all_heads('p0', 'p1', 'p2')}", {}, 0),
        (f"{SLICES} {all_heads('p0', 'p1', 'p2')}", {"from1": [25], "to1": [49]}, 1),
        (
            f"{SLICES.replace('to1, axis', 'to1, axis, step')} {all_heads('p0', 'p1', 'p2')}",
            {"to1": [72], "step": [2]},
            1,
        ),
        (f"{heads('t', 'x', (2, 0, 3, 1, 4), 'five')} {PICKS}", {"five": [0, 0, 3, 4, 6]}, 0),
        # Here each head's Q, K and V lie together, so no range of heads is one operand.
        (f"{heads('t', 'x', (3, 0, 2, 1, 4), 'five')} {PICKS}", {"five": [0, 0, 4, 3, 6]}, None),
    ],
)
def test_packed_operands_are_read_in_place(text, changes, copies, symbols):
    found = operators(f"{text} {PLAIN}", {"x": normal(0, 3, 5, 72)}, PACKED | changes, symbols=symbols)
    assert copies_and_products(found)[0] > 0 if copies is None else copies_and_products(found)[0] == copies


@either_shapes
def test_key_that_is_transposed_flat(symbols):
    text = f"""lengths = Shape(key) back = Gather(lengths, swap) rest = Shape<start = 2>(key)
        flat = Concat<axis = 0>(open, rest) a = Reshape(key, flat) b = Transpose<perm = [0, 2, 1]>(a)
        k = Reshape(b, back) {PLAIN}"""
    feeds = {"q": OPERANDS["q"], "key": normal(1, 3, 4, 7, 6), "v": OPERANDS["v"]}
    assert operators(text, feeds, {"open": [-1], "swap": [0, 1, 3, 2]}, symbols=symbols) == ONLY_ATTENTION


def repeated(name, measured, axis):
    return f"""{name}b = Shape<end = 1>({measured}) {name}r = Shape<start = 2>({measured})
        {name}5 = Concat<axis = 0>({name}b, pairs, {name}r)
        {name}4 = Concat<axis = 0>({name}b, four, {name}r)
        {name}u = Unsqueeze({name}_few, {axis})
        {name}e = Expand({name}u, {name}5) {name} = Reshape({name}e, {name}4)"""


@either_shapes
@pytest.mark.parametrize(
    ("axis", "measured", "value_batch", "is_copied"),
    [
        ("inner", "v_few", 3, False),
        ("inner", "like_v", 3, False),
        ("inner", "like_v", 1, True),
        ("outer", "v_few", 3, True),
    ],
)
def test_repeated_heads_are_shared(axis, measured, value_batch, is_copied, symbols):
    feeds = {"q": OPERANDS["q"], "k_few": normal(1, 3, 2, 6, 7), "v_few": normal(2, value_batch, 2, 7, 9)}
    feeds["like_v"] = normal(0, 3, 2, 7, 9)
    text = f"{repeated('k', 'k_few', axis)} {repeated('v', measured, axis)} {PLAIN}"
    constants = {"pairs": [2, 2], "four": [4], "inner": [2], "outer": [1]}
    steps = checked_steps(text, feeds, constants, symbols=symbols and symbols | {1: "batch"})
    copies = [
        step for step in steps if step["op_type"] == "Expand" and step["inputs"][0] != step["outputs"][0]
    ]
    assert steps[-1]["op_type"] == "FusedAttention"
    assert bool(copies) == is_copied


def test_a_cache_of_one_head_is_shared():
    text = f"""key_few = Concat<axis = 2>(old_key, new_key) v_few = Concat<axis = 2>(old_value, new_value)
        {repeated("key", "key_few", "inner")} {repeated("v", "v_few", "inner")}
        k = Transpose<perm = [0, 1, 3, 2]>(key) {PLAIN} lengths = Shape(y) z = Reshape(y, lengths)"""
    feeds = {"q": OPERANDS["q"], "old_key": normal(1, 3, 1, 7, 6), "old_value": normal(2, 3, 1, 7, 6)}
    feeds |= {"new_key": normal(3, 3, 1, 5, 6), "new_value": normal(4, 3, 1, 5, 6)}
    constants = {"pairs": [1, 4], "four": [4], "inner": [2]}
    steps = checked_steps(text, feeds, constants, outputs=["z"], symbols=SYMBOLS)
    assert not [step for step in steps for tensor in step["outputs"] if tensor[1] == [3, 1, 4, 12, 6]]


@either_shapes
def test_flat_heads_with_the_sequence_first(symbols):
    """As torch.nn.MultiheadAttention has them."""
    text = f"""{heads("q", "x", (1, 0, 2))} {heads("k", "memory", (1, 2, 0))}
        {heads("v", "memory", (1, 0, 2))} u = Mul(q, scale)
        a = MatMul(u, k) s = Add(a, other_bias) {SOFTMAX} z = Transpose<perm = [1, 0, 2]>(y)"""
    feeds = {"x": normal(0, 5, 3, 24), "memory": normal(1, 7, 3, 24), "other_bias": MASKS["other_bias"]}
    assert (
        operators(text, feeds, CONSTANTS | {"split": [0, -1, 6]}, outputs=["z"], symbols=symbols)
        == ONLY_ATTENTION
    )


@either_shapes
def test_flat_heads_with_a_mask_for_each(symbols):
    feeds = {
        "q": normal(0, 3, 5, 6),
        "k": normal(1, 3, 6, 7),
        "v": normal(2, 1, 7, 2),
        "bias": normal(3, 3, 1, 7),
    }
    assert operators(f"a = MatMul(q, k) s = Add(a, bias) {SOFTMAX}", feeds, symbols=symbols) == ONLY_ATTENTION


@either_shapes
def test_flat_heads_that_are_taken_apart_for_the_mask(symbols):
    """As BART, Whisper and DETR had them."""
    text = f"""n = Shape<end = 1>(q4) all = Mul(n, four) rows = Shape<start = 2, end = 3>(q4)
        columns = Shape<start = 3>(k4) deep = Shape<start = 3>(q4) wide = Shape<start = 3>(v4)
        qs = Concat<axis = 0>(all, rows, deep) q = Reshape(q4, qs)
        ks = Concat<axis = 0>(all, deep, columns) k = Reshape(k4, ks)
        vs = Concat<axis = 0>(all, columns, wide) v = Reshape(v4, vs)
        apart = Concat<axis = 0>(n, four, rows, columns) flat = Concat<axis = 0>(all, rows, columns)
        a = MatMul(q, k) b = Reshape(a, apart) c = Add(b, mask) s = Reshape(c, flat) {SOFTMAX}
        whole = Concat<axis = 0>(n, four, rows, wide) {heads("z", "y", shape="whole")}"""
    feeds = {f"{name}4": operand for name, operand in OPERANDS.items()} | {"mask": np.float32(KEEP)}
    found = operators(text, feeds, {"four": [4]}, outputs=["z"], symbols=symbols)
    # A dynamic mask might widen the batch, so the output's axes cannot be followed through the Reshape.
    assert found == ONLY_ATTENTION | ({"Transpose": 1} if symbols else {})


def test_output_that_is_also_read_untransposed_is_computed_once():
    found = operators(f"{PLAIN} {MERGE}", OPERANDS, LAYER, outputs=["y", "z"])
    assert found == {"FusedAttention": 1, "Transpose": 1}


TARGET = "n = Shape<end = 1>(q) l = Shape<start = 2, end = 3>(q) target = Concat<axis = 0>(n, unit, l, unit)"
POSITIONS = """count = Squeeze(l) range = Range(start, count, step)
    column = Unsqueeze(range, unit) all = GreaterOrEqual(column, none)"""
SPREAD = CONSTANTS | {"unit": [1], "one": 1.0, "start": np.int64(0), "step": np.int64(1), "none": np.int64(0)}


def mask_shapes(mask, constants=SPREAD, symbols=SYMBOLS, **feeds):
    """The shapes of the masks that FusedAttention reads."""
    feeds = OPERANDS | {"tokens": KEEP[:, :, 1:2].copy()} | feeds
    steps = checked_steps(
        f"{TARGET} {mask} a = MatMul(q, k) s = Add(a, m) {SOFTMAX}", feeds, constants, symbols=symbols
    )
    assert steps[-1]["op_type"] == "FusedAttention"
    return [tensor[1] for tensor in steps[-1]["inputs"][3:] if tensor]


@either_shapes
@pytest.mark.parametrize(
    "mask",
    [
        "e = Expand(tokens, target) f = Cast<to = 1>(e) i = Sub(one, f) m = Mul(i, lowest)",
        f"{POSITIONS} both = And(all, tokens) e = Expand(both, target) m = Where(e, zero, lowest)",
    ],
)
def test_padding_mask_is_not_spread_over_the_queries(mask, symbols):
    assert mask_shapes(mask, symbols=symbols) == [[3, 1, 1, 7]]


@either_shapes
def test_mask_that_hides_nothing_is_dropped(symbols):
    assert (
        mask_shapes(f"{POSITIONS} e = Expand(all, target) m = Where(e, zero, lowest)", symbols=symbols) == []
    )


@either_shapes
def test_mask_that_varies_with_the_query_stays_whole(symbols):
    mask = f"{POSITIONS} both = And(all, tokens) m = Where(both, zero, low)"
    assert mask_shapes(mask, SPREAD | {"none": np.int64(2)}, symbols) == [[3, 1, 5, 7]]


def test_expansion_that_widens_the_batch_is_kept():
    mask = "wide = Shape(keep) e = Expand(bias, wide) m = Neg(e)"
    lone = {name: operand[:1] for name, operand in OPERANDS.items()}
    assert mask_shapes(mask, symbols=None, keep=KEEP, bias=normal(0, 7), **lone) == [[3, 1, 1, 7]]
