"""A large batch runs in parts, but only through the nodes that keep its samples apart."""

import numpy as np
import pytest

import sardonyx
from formulas import formula_model
from models import assert_same, ints, load, normal

BATCH = 4
X = normal(0, BATCH, 4, 128, 64)
CONSTANTS = {
    **{name: [value] for name, value in [("zero", 0), ("one", 1), ("back", -1), ("far", -99), ("last", 3)]},
    "order": [3, 1, 2, 0],
    "shift": [1, 0, 0, 0, -1, 0, 0, 0],
    "rim": [0, 0, 1, 1, 0, 0, 1, 1],
    "scales": np.float32([1, 1, 2, 1]),
    "samples": np.float32([1.2, 1, 2, 1]),
    "gain": normal(1, 64),
    "w": normal(2, 64, 64),
    "index": np.int64(0),
    "step": np.int64(1),
    "column": [-1, 1, 1, 1],
    "rows": [-1, 64],
    "same": [-1, 4, 128, 64],
    "inner": [1, 2, 3],
}
SIZE = "shape = Shape(a)  n = Gather(shape, index)"

MIDDLES = [
    # These mix samples, or depend on their number.
    "b = Softmax<axis = 0>(a)",
    "b = Softmax<axis = -4>(a)",
    "b = LayerNormalization<axis = 0>(a, gain)",
    "b = CumSum(a, index)",
    "b = Slice(a, back, far, zero, back)",
    "b = Pad(a, shift)",
    "b = Concat<axis = 0>(a, x)",
    "b = Gather(a, order)",
    "p, q = Split<num_outputs = 2>(a)  b = Sub(p, q)",
    'b = Resize<mode = "linear">(a, , samples)',
    "m = ReduceMean(a, zero)  b = Sub(a, m)",
    "b = Transpose<perm = [1, 0, 2, 3]>(a)",
    "p, q = MaxPool<kernel_shape = [1, 1]>(a)  r = Cast<to = 1>(q)  b = Log(r)",
    "p, s, z = DynamicQuantizeLinear(a)  b = DequantizeLinear(p, s, z)",
    f"{SIZE}  f = Cast<to = 1>(n)  b = Div(a, f)",
    f"{SIZE}  r = Range(index, n, step)  f = Cast<to = 1>(r)  g = Reshape(f, column)  b = Add(a, g)",
    # These keep them apart.
    "b = Softmax<axis = 1>(a)",
    "b = LayerNormalization(a, gain)",
    "b = Slice(a, back, far, one, back)",
    "b = Pad(a, rim)",
    "b = Concat<axis = 3>(a, x)",
    "b = Gather<axis = 1>(a, order)",
    "p, q = Split<axis = 1, num_outputs = 2>(a)  b = Sub(p, q)",
    "b = Resize(a, , scales)",
    "m = ReduceMean(a, inner)  b = Sub(a, m)",
    "r = Reshape(a, rows)  p = MatMul(r, w)  b = Reshape(p, same)",
    "t = Transpose<perm = [0, 1, 3, 2]>(a)  b = MatMul(a, t)",
]


def model_around(middle, outputs=("y",)):
    text = f"""x1 = Softmax(x)  x2 = LogSoftmax<axis = 2>(x1)  a = LayerNormalization(x2, gain)  {middle}
        b1 = Softmax(b)  b2 = LogSoftmax<axis = 2>(b1)  y = Softmax(b2)"""
    model = formula_model(text, {"x": X}, CONSTANTS, outputs)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    return model


def run_whole(session, feeds):
    """A profiled run takes its batch whole."""
    return session.fetch([output.name for output in session.get_outputs()], feeds)


@pytest.mark.parametrize("middle", MIDDLES)
def test_the_bits_are_those_of_the_whole_batch(middle):
    model = model_around(middle, ("y", "b"))
    for threads in (1, 2, 4):
        session = load(model, threads=threads)
        assert_same(session.run(None, {"x": X}), run_whole(session, {"x": X}), rtol=0, atol=0)


def test_outputs_of_any_stage_are_the_callers_own():
    model = model_around(
        "m = ReduceMean(a, zero)  b = Sub(a, m)  view = Reshape(a, rows)", ("a", "view", "y")
    )
    session = load(model, threads=2)
    first = session.run(None, {"x": X})
    session.run(None, {"x": -X})
    assert not np.shares_memory(first[0], first[1])
    assert_same(first, run_whole(session, {"x": X}), rtol=0, atol=0)


def test_bound_outputs_get_the_same_bits():
    session = load(model_around("b = Softmax<axis = 1>(a)"), threads=2)
    [expected] = run_whole(session, {"x": X})
    for memory in (None, np.empty_like(expected)):
        binding = session.io_binding()
        binding.bind_cpu_input("x", X)
        if memory is None:
            binding.bind_output("y")
        else:
            binding.bind_ortvalue_output("y", sardonyx.OrtValue.ortvalue_from_numpy(memory))
        session.run_with_iobinding(binding)
        assert_same(binding.copy_outputs_to_cpu(), [expected], rtol=0, atol=0)


def test_a_fault_in_one_part_fails_the_run_and_spares_the_session():
    feeds = {"ids": np.tile(ints(0, 1), (BATCH, 512))}
    text = "a = Gather(w, ids)  b = Softmax(a)  c = LogSoftmax<axis = 1>(b)  y = Softmax(c)"
    session = load(formula_model(text, feeds, CONSTANTS, symbols={BATCH: "batch"}), threads=2)
    bad = feeds["ids"].copy()
    bad[-1, -1] = 64
    with pytest.raises(sardonyx.Error, match=r"Gather.*64"):
        session.run(None, {"ids": bad})
    assert_same(session.run(None, feeds), run_whole(session, feeds), rtol=0, atol=0)
