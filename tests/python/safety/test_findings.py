"""The kinds of fault that fuzzing has found."""

import ml_dtypes
import numpy as np
import pytest

import sardonyx
from models import LEVELS, assert_same, load, normal
from text_models import parse

X = normal(0, 3, 1, 2)


def in_a_branch(nodes, **constants):
    """With `c`, the result is -x. Without, it is the `b` of `nodes`."""
    model = parse(
        f"""(bool c, float[3, 1, 2] x) => (float[3, 1, 2] y) {{
        y = If(c) <then_branch = good () => (float[3, 1, 2] a) {{ a = Neg(x) }},
                   else_branch = bad () => (float[3, 1, 2] b) {{ {nodes} }}> }}""",
        **constants,
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    return model


def assert_only_the_branch_fails(model, level, message):
    session = load(model, level)
    assert_same(session.run(None, {"c": np.array(True), "x": X}), [-X])
    with pytest.raises(sardonyx.RuntimeException, match=message):
        session.run(None, {"c": np.array(False), "x": X})


@pytest.mark.parametrize(
    ("node", "weights"),
    [
        ("LSTM<hidden_size = 64>(x, w, r)", "w: 1x3x2, r: 1x256x64"),
        ("GRU<hidden_size = 64>(x, w, r)", "w: 1x192x2, r: 1x2x64"),
        ("RNN(x, w, r)", "w: 1x2x2, r: 1x2x4096"),
        ("Conv<group = 4>(x, w)", "w: 3x1x1"),
    ],
)
@pytest.mark.parametrize("level", LEVELS)
def test_faulty_weights_in_a_branch_are_not_packed(node, weights, level):
    model = parse(
        f"""(bool c, float[3, 1, 2] x) => (float[3, 1, 2] y) <{weights}> {{
        y = If(c) <then_branch = good () => (float[3, 1, 2] a) {{ a = Neg(x) }},
                   else_branch = bad () => (float[3, 1, 2] b) {{ b = {node} }}> }}"""
    )
    assert_only_the_branch_fails(model, level, "has the shape|groups|channels")


@pytest.mark.parametrize("attribute", ["pads = [1, 1]", "dilations = [1]", "strides = [1]"])
@pytest.mark.parametrize("level", LEVELS)
def test_a_window_has_lists_for_fewer_axes_than_its_kernel(attribute, level):
    nodes = f"""v = Unsqueeze(x, axes)  q = QuantizeLinear(v, step, zero)  d = DequantizeLinear(q, step, zero)
                b = MaxPool<kernel_shape = [3, 3, 3], {attribute}>(d)"""
    model = in_a_branch(nodes, axes=np.int64([3, 4]), step=np.float32(0.1), zero=np.uint8(128))
    assert_only_the_branch_fails(model, level, "this input needs")


@pytest.mark.parametrize(
    "nodes",
    [
        "t, b = com.microsoft.GatherBlockQuantized<block_size = 16>(table, index, scale)",
        "t, b = com.microsoft.MatMulNBits<K = 2, N = 1, bits = 4, block_size = 16>(x, codes, scale)",
        "t, u, v, b = SimplifiedLayerNormalization(x, x)",
    ],
)
@pytest.mark.parametrize("level", LEVELS)
def test_an_operator_outside_the_standard_lists_too_many_outputs(nodes, level):
    constants = {
        "table": np.ones((1, 16), ml_dtypes.int4),
        "codes": np.ones((1, 1, 8), np.uint8),
        "scale": np.ones((1, 1), np.float32),
        "index": np.int64([0]),
    }
    assert_only_the_branch_fails(in_a_branch(nodes, **constants), level, "the operator has only")


@pytest.mark.parametrize("reader", ["Conv(q, w)", "Shape(q)", "ReduceSum(q)"])
@pytest.mark.parametrize("level", LEVELS)
def test_the_elements_of_a_shape_overflow(reader, level):
    nodes = f"q = Reshape(x, image)  r = {reader}  b = Cast<to = 1>(r)"
    model = in_a_branch(nodes, image=np.int64([2**61 + 1, 16, 5, 6]), w=normal(1, 16, 16, 2, 2))
    assert_only_the_branch_fails(model, level, "Reshape.*too large")
