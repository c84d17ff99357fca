"""A big batch goes through the whole graph in slices, if its samples are certain to be independent."""

import numpy as np
import pytest

import sardonyx
from formulas import formula_model
from models import LEVELS, assert_same, normal
from slicing import checked_verdict, load_slicing, verdict

# A prime, so that the last slice is shorter.
BATCH = 11
X = normal(0, BATCH, 6, 8)
FEEDS = {"x": X, "mask": (normal(1, BATCH, 6) > -1).astype(np.int64)}
CONSTANTS = {
    **{name: np.int64(value) for name, value in [("i0", 0), ("i1", 1), ("i5", 5), ("back", -1)]},
    **{name: [value] for name, value in [("zero", 0), ("one", 1), ("two", 2), ("last", -1), ("far", -99)]},
    "rows": [-1, 8],
    "same": [-1, 6, 8],
    "column": [-1, 1, 1],
    "turned": [6, -1, 8],
    "inner": [1, 2],
    "w": normal(2, 8, 8),
    "gain": normal(3, 8),
    "token": normal(4, 1, 1, 8),
    "gates": normal(5, 1, 32, 8),
    "filters": normal(6, 4, 6, 3),
    "lowest": -1e9,
    "nothing": 0.0,
}
SIZES = "shape = Shape(a)  n = Gather(shape, i0)  length = Gather(shape, i1)"
ROWS = f"{SIZES}  r = Range(i0, n, i1)  row = Unsqueeze(r, one)  place = Range(i0, length, i1)"
HIDE = "k = Unsqueeze(picked, two)  c = Cast<to = 1>(k)  b = Mul(a, c)"
FLAT_MASK = f"{ROWS}  flat = Reshape(mask, last)  start = Mul(row, length)  at = Add(start, place)"
PAIRS = (
    f"{ROWS}  both = Max(row, place)  size = Shape(both)  p = Expand(row, size)  q = Expand(place, size)"
    "  first = Unsqueeze(p, last)  second = Unsqueeze(q, last)"
)

INDEPENDENT = [
    "r = Reshape(a, rows)  p = MatMul(r, w)  b = Reshape(p, same)",
    f"{SIZES}  m = Mul(n, length)  u = Unsqueeze(m, zero)  to = Concat<axis = 0>(u, last)"
    "  r = Reshape(a, to)  p = Gemm(r, w, gain)  b = Reshape(p, shape)",
    f"{SIZES}  u = Unsqueeze(n, zero)  to = Concat<axis = 0>(u, one, one)  t = Expand(token, to)"
    "  b = Concat<axis = 1>(t, a)",
    f"{FLAT_MASK}  picked = Gather(flat, at)  {HIDE}",
    f"{PAIRS}  at = Concat<axis = -1>(first, second)  picked = GatherND(mask, at)  {HIDE}",
    f"{ROWS}  best = ArgMax<axis = 1>(mask)  start = Mul(row, length)  at = Add(start, best)"
    "  flat = Reshape(a, rows)  b = Gather(flat, at)",
    f"{SIZES}  f = Cast<to = 1>(length)  b = Div(a, f)",
    f"picked = CumSum(mask, i1)  {HIDE}",
    "t = Transpose<perm = [0, 2, 1]>(a)  s = MatMul(a, t)  m = Unsqueeze(mask, one)  keep = Cast<to = 9>(m)"
    "  bias = Where(keep, nothing, lowest)  z = Add(s, bias)  p = Softmax(z)  b = MatMul(p, a)",
    "t = Transpose<perm = [1, 0, 2]>(a)  h, b = LSTM<hidden_size = 8>(t, gates, gates)",
    "t = Transpose<perm = [1, 0, 2]>(a)  r = MatMul(t, w)  b = LayerNormalization(r, gain)",
    "c = Conv(a, filters)  p = MaxPool<kernel_shape = [2]>(c)  b = GlobalAveragePool(p)",
    "m = ReduceMean(a, inner)  b = Sub(a, m)",
    "b, places = TopK(a, two)",
    f"{SIZES}  end = Unsqueeze(n, zero)  b = Slice(a, zero, end)",
    "m = Cast<to = 6>(mask)  ends = ReduceSum<keepdims = 0>(m, one)"
    "  b = com.microsoft.MultiHeadAttention<num_heads = 2>(a, a, a, , ends)",
    "q = Unsqueeze(a, one)  b, keys, values = Attention(q, q, q, , q, q)",
]
MIXED = [
    "[culprit] m = ReduceMean(a, zero)  b = Sub(a, m)",
    "[culprit] b = Softmax<axis = 0>(a)",
    "[culprit] b = CumSum(a, i0)",
    "[culprit] b = Slice(a, last, far, zero, last)",
    "[culprit] b = Concat<axis = 0>(a, x)",
    "[culprit] b = Reshape(a, turned)",
    "[culprit] p, s, z = DynamicQuantizeLinear(a)  b = DequantizeLinear(p, s, z)",
    "[culprit] noise = RandomNormalLike<seed = 1.0>(a)  b = Add(a, noise)",
    "[culprit] noise = RandomNormal<seed = 1.0, shape = [8]>()  b = Add(a, noise)",
    "best = ArgMax<axis = 1, keepdims = 0>(mask)  [culprit] b = Gather(a, best)",
    f"{SIZES}  f = Cast<to = 1>(n)  b = Div(a, f)",
    f"{ROWS}  f = Cast<to = 1>(r)  g = Reshape(f, column)  b = Add(a, g)",
    f"{SIZES}  end = Unsqueeze(n, zero)  b = Slice(a, zero, end, two)",
    # Each of these reads one element of another sample.
    f"{FLAT_MASK}  before = Add(at, back)  picked = Gather(flat, before)  {HIDE}",
    f"{ROWS}  flat = Reshape(mask, last)  start = Mul(row, i5)  at = Add(start, place)"
    f"  picked = Gather(flat, at)  {HIDE}",
    f"{PAIRS}  before = Add(first, back)  at = Concat<axis = -1>(before, second)"
    f"  picked = GatherND(mask, at)  {HIDE}",
]


def model_around(middle, outputs=("y",), feeds=FEEDS):
    text = f"a = LogSoftmax(x)  {middle}  y = Softmax(b)"
    return formula_model(text, feeds, CONSTANTS, outputs, symbols={BATCH: "batch", 6: "length"}, opset=23)


@pytest.mark.parametrize("middle", INDEPENDENT)
def test_independent_samples_run_in_slices(capfd, middle):
    model = model_around(middle)
    for level in LEVELS:
        assert checked_verdict(capfd, model, FEEDS, level=level) == "runs in slices of 1"
    verdicts = {checked_verdict(capfd, model, FEEDS, size / 1000, threads=2) for size in (0.7, 1, 1.5, 2, 3)}
    assert verdicts & {"runs in slices of 2", "runs in slices of 4"}


@pytest.mark.parametrize("middle", MIXED)
def test_a_batch_whose_samples_are_mixed_stays_whole(capfd, middle):
    for level in LEVELS:
        found = checked_verdict(capfd, model_around(middle), FEEDS, level=level)
        assert found.startswith("stays whole")
        assert "culprit" not in middle or found == "stays whole, since the node 'culprit' may mix its samples"


def test_a_custom_operator_sees_the_whole_batch(capfd):
    model = model_around("c = com.example.Centre(a)  shape = Shape(a)  b = Reshape(c, shape)")
    options = sardonyx.SessionOptions()
    options.register_custom_op("com.example", "Centre", lambda x: x - x.mean(axis=0))
    assert checked_verdict(capfd, model, FEEDS, options=options).startswith("stays whole")


def test_an_output_that_counts_the_batch_keeps_it_whole(capfd):
    for output in ("n", "r"):
        model = model_around(f"{ROWS}  b = Relu(a)", ("y", output))
        assert checked_verdict(capfd, model, FEEDS).startswith("stays whole")


def test_outputs_of_every_kind_are_the_callers_own(capfd):
    middle = f"{ROWS}  b = Relu(a)  view = Reshape(b, rows)  t = Transpose<perm = [2, 0, 1]>(b)"
    model = model_around(middle, ("y", "b", "view", "t", "x", "place", "w"))
    model.graph.initializer.append(model_around("b = MatMul(a, w)").graph.initializer[0])
    assert checked_verdict(capfd, model, FEEDS) == "runs in slices of 1"
    session = load_slicing(model, 0)
    first = session.run(None, FEEDS)
    arrays = [X, *first, *session.run(None, FEEDS)]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])


def test_a_state_is_sliced_along_the_axis_that_has_the_batchs_name(capfd):
    feeds = {"x": X, "state": normal(7, 1, BATCH, 8), "offset": normal(8, 8)}
    middle = "t = Transpose<perm = [1, 0, 2]>(a)  h, end = LSTM<hidden_size = 8>(t, gates, gates, , , state)"
    model = model_around(f"{middle}  b = Add(h, offset)", ("y", "end"), feeds)
    assert checked_verdict(capfd, model, feeds) == "runs in slices of 1"


@pytest.mark.parametrize("overlaps", [False, True])
def test_slices_fill_the_callers_memory(capfd, overlaps):
    model = model_around("b = MatMul(a, w)")
    [expected] = load_slicing(model, 1e9).run(None, FEEDS)
    # The output begins one sample into the input, where an early slice would spoil a later one.
    memory = np.concatenate([X, X])
    x, y = memory[:BATCH], memory[1 : BATCH + 1] if overlaps else memory[BATCH:]
    session = load_slicing(model, 0)
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_cpu_input("mask", FEEDS["mask"])
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    session.run_with_iobinding(binding)
    assert verdict(capfd) == "runs in slices of 1"
    assert_same(y, expected, rtol=0, atol=0)


def test_a_fault_in_one_slice_fails_the_run_and_spares_the_session(capfd):
    session = load_slicing(model_around("e = Gather(w, mask)  b = Add(a, e)"), 0)
    expected = session.run(None, FEEDS)
    assert verdict(capfd) == "runs in slices of 1"
    bad = FEEDS["mask"].copy()
    bad[-1, -1] = 64
    with pytest.raises(sardonyx.Error, match=r"Gather.*64"):
        session.run(None, {"x": X, "mask": bad})
    assert_same(session.run(None, FEEDS), expected, rtol=0, atol=0)


def test_by_default_only_a_big_batch_is_sliced(capfd):
    """Each sample's intermediate values take 8 MB."""
    text = "a = Expand(x, wide)  b = Softmax(a)  y = ReduceMax<keepdims = 0>(b, one)"
    x = normal(0, 101, 1, 1000)
    model = formula_model(text, {"x": x}, {"wide": [1, 1000, 1], "one": [1]}, symbols={101: "batch"})
    session = sardonyx.InferenceSession(
        model, sardonyx.SessionOptions(log_severity_level=1, intra_op_num_threads=1)
    )
    [few] = session.run(None, {"x": x[-8:]})
    assert verdict(capfd) == ""
    [many] = session.run(None, {"x": x})
    assert verdict(capfd).startswith("runs in slices of")
    assert_same(many[-8:], few, rtol=0, atol=0)


@pytest.mark.parametrize("size", ["-1", "12 MB", "nan"])
def test_the_size_of_a_slice_must_be_a_number(size):
    with pytest.raises(sardonyx.InvalidArgument, match=f"slice_megabytes must be a number.*'{size}'"):
        load_slicing(model_around("b = Relu(a)"), size)
