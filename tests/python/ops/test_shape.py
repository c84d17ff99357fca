"""The operators that reshape, join, cut, pad and generate tensors."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from onnx.helper import make_node, make_sparse_tensor

from models import (
    Level,
    assert_at_every_level,
    assert_same,
    ints,
    load,
    make_model,
    node_model,
    normal,
    run,
    run_node,
)

LOWEST, HIGHEST = -(2**63), 2**63 - 1


def ramp(*shape, dtype=np.float32):
    values = np.arange(1, np.prod(shape, dtype=int) + 1).reshape(shape)
    return values.astype(str).astype(object) if dtype is object else values.astype(dtype)


def check(op_type, inputs, *expected, **arguments):
    assert_same(run_node(op_type, inputs, outputs=len(expected), **arguments), list(expected))


def movements(x):
    """(operator, other inputs, attributes, expected) for a tensor of shape [a, b, c]."""
    return [
        ("Transpose", [], {"perm": [2, 0, 1]}, x.transpose(2, 0, 1)),
        ("Concat", [x[:, :1]], {"axis": 1}, np.concatenate([x, x[:, :1]], 1)),
        ("Concat", [x], {"axis": 0}, np.concatenate([x, x])),
        ("Slice", [ints(1, -1), ints(HIGHEST, LOWEST), ints(1, 2), ints(1, -2)], {}, x[:, 1:, ::-2]),
        ("Expand", [ints(2, 1, 1, 1)], {}, np.stack([x, x])),
        ("Tile", [ints(1, 2, 3)], {}, np.tile(x, (1, 2, 3))),
        ("Pad", [ints(1, 0, 9, 0, 2, 1)], {"mode": "edge"}, np.pad(x, [(1, 0), (0, 2), (9, 1)], "edge")),
    ]


@pytest.mark.parametrize("dtype", [np.uint8, ml_dtypes.bfloat16, np.int32, np.float64, np.complex128, object])
def test_elements_of_every_size_are_moved(dtype):
    x = ramp(2, 3, 4, dtype=dtype)
    for op_type, others, attributes, expected in movements(x):
        check(op_type, [x, *others], expected, **attributes)


def test_large_tensors_are_moved_by_several_threads():
    x = normal(0, 3, 190, 301)
    lower = ("Trilu", [np.int64(-3)], {"upper": 0}, np.tril(x, -3))
    for op_type, others, attributes, expected in [*movements(x), lower]:
        assert_same(run(*node_model(op_type, [x, *others], **attributes), threads=3), [expected], 0, 0)


@pytest.mark.parametrize(
    ("shape", "target", "attributes", "expected"),
    [
        ((2, 3, 4), [0, -1], {}, (2, 12)),
        ((1, 1), [], {}, ()),
        ((), [-1], {}, (1,)),
        ((0, 6), [0, -1, 2], {}, (0, 3, 2)),
        ((0, 6), [-1, 3], {}, (0, 3)),
        ((3, 0), [0, 7], {"allowzero": 1}, (0, 7)),
    ],
)
def test_reshape(shape, target, attributes, expected):
    check("Reshape", [ramp(*shape), ints(*target)], ramp(*expected), **attributes)


def test_old_opsets_take_attributes():
    x = ramp(2, 1, 4)
    check("Reshape", [x], x.reshape(4, 2), opset=4, shape=[4, -1])
    check("Squeeze", [x], x[:, 0], opset=11, axes=[-2])
    check("Squeeze", [x], x[:, 0], opset=6)
    check("Unsqueeze", [x], x[None, ..., None], opset=11, axes=[-1, 0])
    check("Slice", [x], x[:, :, 1:-1], opset=9, starts=[1], ends=[-1], axes=[2])
    check("Slice", [x], x[1:], opset=6, starts=[1, 0], ends=[HIGHEST, 5])
    check("Split", [x], x[..., :1], x[..., 1:], opset=11, axis=-1, split=[1, 3])
    check("Concat", [x, x], np.concatenate([x, x], 1), opset=3)
    padded = np.pad(x, [(0, 0), (1, 0), (0, 2)], constant_values=-np.inf)
    check("Pad", [x], padded, opset=10, pads=[0, 1, 0, 0, 0, 2], value=-np.inf)
    check("Pad", [x], padded, opset=1, paddings=[0, 1, 0, 0, 0, 2], value=-np.inf)


def test_squeeze_takes_an_empty_list_for_none_and_an_axis_twice_for_once():
    check("Squeeze", [ramp(1, 2, 1), ints()], ramp(2))
    check("Squeeze", [ramp(1, 2, 1), ints(0, -3, 0)], ramp(2, 1))


def test_flatten_at_either_end():
    check("Flatten", [ramp(2, 3)], ramp(1, 6), axis=0)
    check("Flatten", [ramp(2, 3)], ramp(6, 1), axis=2)
    check("Flatten", [ramp(0, 3, 2)], ramp(0, 6))


def test_shape_clamps_its_bounds():
    check("Shape", [ramp(2, 0, 4)], ints(2, 0), start=LOWEST, end=-1)
    check("Shape", [ramp(2, 0, 4)], ints(), start=2, end=1)
    check("Size", [ramp()], np.int64(1))


def sliced(x, start, end, step):
    """Unlike NumPy, ONNX takes the first element when a backward slice starts before it. ONNX Runtime
    takes the greatest integers for no end at all."""
    if step < 0 and end in (2**31 - 1, HIGHEST):
        end = None
    return x[max(start, -len(x)) : end : step]


def test_slice_with_extreme_bounds_and_steps():
    bounds = [LOWEST, -(2**31), -6, -5, -1, 0, 2, 5, 2**31 - 1, HIGHEST]
    session = load(node_model("Slice", [ramp(5), ints(0), ints(0), None, ints(1)], dynamic=True)[0])
    for length, start, end, step in itertools.product(
        [0, 5], bounds, bounds, [LOWEST, -2, -1, 1, 3, HIGHEST]
    ):
        feeds = {"in0": ramp(length), "in1": ints(start), "in2": ints(end), "in4": ints(step)}
        assert session.run(None, feeds)[0].tolist() == sliced(ramp(length), start, end, step).tolist()


def test_split_into_uneven_and_empty_parts():
    x = ramp(5, 2)
    check("Split", [x], x[:2], x[2:4], x[4:], x[5:], num_outputs=4)
    check("Split", [x, ints(0, 5, 0)], x[:0], x, x[:0])


def test_split_steps_over_an_omitted_output():
    x = ramp(7)
    model = make_model([make_node("Split", ["x"], ["a", "", "c"], num_outputs=3)], {"x": x}, ["a", "c"])
    assert_at_every_level(model, {"x": x}, [x[:3], x[6:]])


def test_concat_with_empty_parts():
    check("Concat", [ramp(2, 0), ramp(2, 3), ramp(2, 0)], ramp(2, 3), axis=-1)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pad_crops_first_and_may_exceed_the_length(mode):
    x = ramp(4, 3)
    session = load(node_model("Pad", [x, ints(0, 0, 0, 0)], mode=mode)[0])
    for top, left, bottom, right in itertools.product([-2, 0, 1, 9], [-1, 0, 2, 7], [-1, 3, 14], [-1, 1, 5]):
        kept = x[max(-top, 0) : 4 + min(bottom, 0), max(-left, 0) : 3 + min(right, 0)]
        expected = np.pad(kept, np.maximum([(top, bottom), (left, right)], 0), mode)
        assert_same(session.run(None, {"in0": x, "in1": ints(top, left, bottom, right)}), [expected])


def test_pad_without_input_elements_is_all_constant():
    check("Pad", [ramp(0, 2), ints(1, 0, 1, 0), np.float32(7)], np.full((2, 2), 7, np.float32))
    check("Pad", [ramp(3), ints(-5, 4)], np.zeros(2, np.float32))


def test_pad_of_scalars_strings_and_chosen_axes():
    check("Pad", [ramp(), ints()], ramp())
    check("Pad", [ramp(1, dtype=object), ints(1, 0)], np.array(["", "1"], object))
    check("Pad", [ramp(2, 2), ints(1, 2), None, np.int32([-1])], np.pad(ramp(2, 2), [(0, 0), (1, 2)]))


def test_center_crop_pad_rounds_towards_the_start():
    check("CenterCropPad", [ramp(5, 2), ints(2, 5)], np.pad(ramp(5, 2)[1:3], [(0, 0), (1, 2)]))


@pytest.mark.parametrize(
    ("mode", "split", "perm"), [("DCR", (3, 3, 2), (3, 1, 2)), ("CRD", (2, 3, 3), (1, 2, 3))]
)
def test_depth_to_space_and_back(mode, split, perm):
    deep = ramp(2, 18, 4, 5)
    wide = deep.reshape(2, *split, 4, 5).transpose(0, perm[0], 4, perm[1], 5, perm[2]).reshape(2, 2, 12, 15)
    check("DepthToSpace", [deep], wide, blocksize=3, mode=mode)
    check("SpaceToDepth", [wide], deep, blocksize=3, mode=mode)


@pytest.mark.parametrize(
    ("dtype", "start", "limit", "delta"),
    [
        (np.int64, LOWEST, HIGHEST, 2**62),
        (np.int64, HIGHEST, LOWEST, LOWEST),
        (np.int64, HIGHEST - 2, HIGHEST, 1),
        (np.int16, -(2**15), 2**15 - 1, 2**14),
        (np.int32, 3, 3, -1),
        (np.int32, 5, 4, 7),
    ],
)
def test_range_of_integers_does_not_overflow(dtype, start, limit, delta):
    check("Range", [dtype(start), dtype(limit), dtype(delta)], np.array(range(start, limit, delta), dtype))


def test_range_of_floats_does_not_accumulate_error():
    delta = np.float32(0.1)
    [result] = run_node("Range", [np.float32(0), np.float32(1000), delta])
    assert_same(result, (np.arange(10000) * float(delta)).astype(np.float32), 0, 0)


@pytest.mark.parametrize("stash_type", [TensorProto.FLOAT, TensorProto.DOUBLE])
def test_range_of_narrow_floats_is_computed_wider(stash_type):
    bounds = [np.float16(2040), np.float16(2060), np.float16(1)]
    [result] = run_node("Range", bounds, stash_type=stash_type)
    assert_same(result, np.arange(2040, 2060).astype(np.float16), 0, 0)


@pytest.mark.parametrize("k", [LOWEST, -3, -1, 0, 1, 4, HIGHEST])
def test_diagonals_may_lie_outside_the_matrix(k):
    x, near = ramp(2, 3, 4), max(min(k, 9), -9)
    check("Trilu", [x, np.int64(k)], np.triu(x, near))
    check("Trilu", [x, np.int64(k)], np.tril(x, near), upper=0)
    check("EyeLike", [x[0]], np.eye(3, 4, near, np.int32), k=k, dtype=TensorProto.INT32)


def test_trilu_clears_values_that_are_not_finite():
    check("Trilu", [np.float32([[1, np.nan], [np.inf, 2]])], np.float32([[1, np.nan], [0, 2]]))


def test_one_hot_ignores_indices_out_of_range():
    def hot(indices, **arguments):
        return run_node("OneHot", [indices, np.float32(2.5), ints(0, 1)], **arguments)[0].tolist()

    assert hot(ints(-1, 2, -3, LOWEST)) == [[0, 1], [0, 0], [0, 0], [0, 0]]
    assert hot(ints(-1, 0), opset=9) == [[0, 0], [1, 0]]
    assert hot(np.float32([np.nan, 1.9, np.inf]), axis=0) == [[0, 0, 0], [0, 1, 0]]
    assert hot(np.uint64([2**64 - 1])) == [[0, 0]]


def test_reverse_sequence_leaves_the_tail():
    check(
        "ReverseSequence",
        [ramp(2, 3), ints(2, 0)],
        np.float32([[2, 1, 3], [4, 5, 6]]),
        batch_axis=0,
        time_axis=1,
    )


def test_constants_of_one_type_and_shape_stay_distinct():
    sparse = make_sparse_tensor(numpy_helper.from_array(ints(5)), numpy_helper.from_array(ints(1)), [2])
    forms = [
        ("value_float", 8.0, np.float32(8)),
        ("value_float", 3.0, np.float32(3)),
        ("value_floats", [3.0], np.float32([3])),
        ("value_int", LOWEST, np.int64(LOWEST)),
        ("value_ints", [1, 2], ints(1, 2)),
        ("sparse_value", sparse, ints(0, 5)),
        ("value_string", "a", np.array("a", object)),
        ("value_strings", ["a", "é"], np.array(["a", "é"], object)),
        ("value", numpy_helper.from_array(np.int8(-1)), np.int8(-1)),
    ]
    nodes = [make_node("Constant", [], [f"c{i}"], **{form[0]: form[1]}) for i, form in enumerate(forms)]
    model = make_model(nodes, {}, [node.output[0] for node in nodes])
    assert_at_every_level(model, {}, [form[2] for form in forms])


def test_constant_of_shape_may_be_a_scalar_or_empty():
    check("ConstantOfShape", [ints()], np.float32(0))
    check(
        "ConstantOfShape",
        [ints(2, 0)],
        np.ones((2, 0), bool),
        value=numpy_helper.from_array(np.array([True])),
    )


@pytest.mark.parametrize(
    ("op_type", "inputs", "arguments", "message"),
    [
        ("Reshape", [ramp(2, 3), ints(4, -1)], {}, r"cannot reshape \[2, 3\] to \[4, -1\]"),
        ("Reshape", [ramp(6), ints(-1, -1)], {}, "more than one -1"),
        ("Reshape", [ramp(6), ints(6, 0)], {}, "copies axis 1"),
        ("Reshape", [ramp(6), ints(0, -1)], {"allowzero": 1}, "ambiguous"),
        ("Reshape", [ramp(4), ints(2**62 + 1, 4)], {}, "too large"),
        ("Squeeze", [ramp(2, 1), ints(0)], {}, "cannot squeeze axis 0"),
        ("Unsqueeze", [ramp(2), ints(0, -3)], {}, "twice"),
        ("Transpose", [ramp(2, 3)], {"perm": [0]}, "does not suit"),
        ("Concat", [ramp(2, 3), ramp(3, 3)], {"axis": 1}, "cannot join"),
        ("Split", [ramp(5)], {"outputs": 2, "opset": 13}, "2 equal parts"),
        ("Split", [ramp(5), ints(6, -1)], {"outputs": 2}, "must not be negative"),
        ("Split", [ramp(5), ints(HIGHEST, HIGHEST, 7)], {"outputs": 3}, "do not add up"),
        ("Slice", [ramp(5), ints(0), ints(1), ints(0), ints(0)], {}, "step must not be 0"),
        ("Slice", [ramp(5), ints(0), ints(1, 2)], {}, "1 starts, but 2 ends"),
        ("Expand", [ramp(3), ints(4, 2)], {}, "cannot be broadcast"),
        ("Tile", [ramp(2), ints(-1)], {}, "must not be negative"),
        ("Tile", [ramp(4), ints(2**62)], {}, "too large"),
        ("Tile", [ramp(2), ramp(), ramp()], {"opset": 1}, "supported from opset 6"),
        ("Pad", [ramp(3), ints(1)], {}, "expected 2 pads"),
        ("Pad", [ramp(3), ints(LOWEST, HIGHEST)], {}, "out of range"),
        ("Pad", [ramp(3), ints(-2, -2)], {}, r"shape \[-1\]"),
        ("Pad", [ramp(0), ints(1, 1)], {"mode": "edge"}, "no elements to repeat"),
        ("DepthToSpace", [ramp(1, 6, 1, 1)], {"blocksize": 2}, "6 is not a multiple of 4"),
        ("Range", [np.int32(0), np.int32(1), np.int32(0)], {}, "delta must not be 0"),
        ("Range", [np.float32(0), np.float32(np.nan), np.float32(1)], {}, "has no length"),
        ("ReverseSequence", [ramp(2, 1), ints(3)], {}, "sequence length 3"),
    ],
)
def test_bad_arguments_are_explained(op_type, inputs, arguments, message):
    with pytest.raises(Exception, match=message):
        run_node(op_type, inputs, **arguments)


def test_expand_checks_a_target_that_cannot_change_the_shape():
    with pytest.raises(Exception, match="cannot be broadcast"):
        run(*node_model("Expand", [ramp(3), ints(2)]), Level.ORT_DISABLE_ALL)
