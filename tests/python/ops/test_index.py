"""The operators that gather, scatter and select."""

import numpy as np
import pytest

from models import assert_same, ints, node_model, normal, run, run_node

LOWEST, HIGHEST = -(2**63), 2**63 - 1


def check(op_type, inputs, *expected, **arguments):
    assert_same(run_node(op_type, inputs, outputs=len(expected), **arguments), list(expected), 0, 0)


def strings(*values):
    return np.array(values, object)


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32, np.int64, np.complex128, object])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_gather_elements_of_every_size(dtype, axis):
    x = np.arange(24).reshape(2, 3, 4)
    x = x.astype(str).astype(object) if dtype is object else x.astype(dtype)
    for indices in [np.int32([[1, -2], [0, 0]]), np.int64(-1), ints()]:
        check("Gather", [x, indices], np.take(x, indices, axis), axis=axis)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_element_indices_may_be_shorter_than_the_data(axis):
    x, updates = normal(0, 4, 5, 6), normal(1, 2, 2, 2)
    indices = np.indices((2, 2, 2), np.int32)[axis] * -3 + 1
    places = list(np.indices(indices.shape))
    places[axis] = indices
    check("GatherElements", [x, indices], x[tuple(places)], axis=axis)
    expected = x.copy()
    expected[tuple(places)] = updates
    check("ScatterElements", [x, indices, updates], expected, axis=axis)
    check("Scatter", [x, indices, updates], expected, axis=axis, opset=9)


def test_gather_nd_with_batch_axes():
    x = normal(0, 2, 3, 4, 5)
    indices = ints([[0, -1], [2, 1]], [[-3, 0], [1, 3]])
    check("GatherND", [x, indices], x[[[0], [1]], indices[..., 0], indices[..., 1]], batch_dims=1)


def test_large_tensors_are_indexed_by_several_threads():
    x, random = normal(0, 700, 130), np.random.default_rng(1)
    rows, columns = random.integers(-700, 700, 900), random.integers(-130, 130, (700, 200))
    updates, scattered = normal(2, 900, 130), x.copy()
    for row, update in zip(rows, updates, strict=True):
        scattered[row] = update
    for op_type, others, attributes, expected in [
        ("Gather", [rows], {}, x[rows]),
        ("Gather", [columns[0]], {"axis": 1}, x[:, columns[0]]),
        ("GatherElements", [columns], {"axis": 1}, np.take_along_axis(x, columns, 1)),
        ("GatherND", [rows[:, None]], {}, x[rows]),
        ("ScatterND", [rows[:, None], updates], {}, scattered),
    ]:
        assert_same(run(*node_model(op_type, [x, *others], **attributes), threads=3), [expected], 0, 0)


@pytest.mark.parametrize(
    ("reduction", "dtype", "first", "updates", "expected"),
    [
        ("add", np.int64, HIGHEST, [1, 2], LOWEST + 2),
        ("mul", np.int8, 100, [3, 1], 44),
        ("max", np.uint64, 1, [2**64 - 1, 2], 2**64 - 1),
        ("min", np.int32, 1, [-(2**31), 0], -(2**31)),
        ("max", np.float32, 1, [np.nan, 2], np.nan),
        ("min", np.float16, np.nan, [0, 2], np.nan),
        ("add", bool, True, [True, False], True),
        ("mul", bool, True, [False, True], False),
        ("mul", np.complex64, 1j, [1j, 2], -2),
        ("mean", np.int64, HIGHEST, [HIGHEST, HIGHEST], HIGHEST),
        ("mean", np.int8, -1, [0, 0], -1),
        ("mean", np.float32, 3e38, [3e38, 3e38], 3e38),
        ("mean", np.float64, 1, [np.inf, -np.inf], np.nan),
    ],
)
def test_scatter_reduces_repeated_indices(reduction, dtype, first, updates, expected):
    data, updates, expected = (np.array(values, dtype) for values in ([1, first], updates, [1, expected]))
    check("ScatterElements", [data, ints(1, -1), updates], expected, reduction=reduction)
    check("ScatterND", [data, ints([1], [-1]), updates], expected, reduction=reduction)


def test_scatter_nd_with_no_tuples_or_empty_ones():
    x = normal(0, 2, 3)
    check("ScatterND", [x, np.zeros((0, 1), np.int64), x[:0]], x)
    check("ScatterND", [x, np.zeros((1, 0), np.int64), -x[None]], -x)
    check("ScatterND", [strings("a", "b"), ints([1]), strings("c")], strings("a", "c"))


def test_tensor_scatter_wraps_when_circular():
    cache, update = np.zeros((2, 3, 1), np.int32), np.int32([[[1], [2]], [[3], [4]]])
    expected = np.int32([[[2], [0], [1]], [[0], [3], [4]]])
    check("TensorScatter", [cache, update, ints(-1, HIGHEST)], expected, mode="circular")


def test_non_zero_counts_nan_but_not_negative_zero():
    check("NonZero", [np.float32([[np.nan, -0.0], [0, 1e-45]])], ints([0, 1], [0, 1]))
    check("NonZero", [strings("", "0")], ints([1]))
    check("NonZero", [np.complex64([0, 1j])], ints([1]))
    check("NonZero", [np.float32(1)], ints([0]))
    check("NonZero", [np.zeros((3, 0), bool)], np.zeros((2, 0), np.int64))


def test_compress_with_a_short_or_all_false_condition():
    x = normal(0, 2, 3)
    check("Compress", [x, np.array([False, True])], x[:, 1:2], axis=-1)
    check("Compress", [x, np.zeros(6, bool)], np.float32([]))


@pytest.mark.parametrize(
    "x",
    [
        np.float32([np.nan, 0, -np.inf, -0.0, np.nan, -1]),
        np.uint64([2**64 - 1, 0, 2**63, 0]),
        ints(HIGHEST, LOWEST, -1, HIGHEST),
        strings("b", "", "ab", "b"),
        np.complex64([1j, 1, -1j, 1j]),
        np.array([True, False, True]),
        np.float32([]),
    ],
)
def test_unique_sorts_every_kind_of_element(x):
    check("Unique", [x], *np.unique(x, return_index=True, return_inverse=True, return_counts=True))


def test_unique_along_an_axis_in_order_of_occurrence():
    x = np.int8([[5, 1, 5, 1], [2, 7, 2, 6]])
    check("Unique", [x], x[:, [0, 1, 3]], ints(0, 1, 3), ints(0, 1, 0, 2), ints(2, 1, 1), axis=-1, sorted=0)


def test_unique_of_keys_that_all_have_one_hash():
    inverse_of_multiplier = pow(0x9E3779B97F4A7C15, -1, 2**64)
    keys = (np.arange(500, dtype=np.uint64) * np.uint64(inverse_of_multiplier)).view(np.int64)
    places = np.arange(500)
    check("Unique", [np.tile(keys, 2)], keys, places, np.tile(places, 2), np.full(500, 2), sorted=0)


@pytest.mark.parametrize(
    ("op_type", "inputs", "message"),
    [
        ("Gather", [normal(0, 3), ints(3)], "index 3 is out of range for an axis of length 3"),
        ("Gather", [normal(0, 3), ints(LOWEST)], "out of range"),
        ("Gather", [normal(0, 0, 2), ints(0)], "axis of length 0"),
        ("GatherElements", [normal(0, 2, 1), ints([0, 0])], "longer than the data"),
        ("GatherElements", [normal(0, 2, 1), ints([-3])], "index -3"),
        ("GatherND", [normal(0, 2), ints([0, 0])], "too long"),
        ("GatherND", [normal(0, 2, 5), ints([0, 5])], "index 5"),
        ("ScatterElements", [normal(0, 2), ints(0), normal(0, 2)], "shape of the indices"),
        ("ScatterND", [normal(0, 2, 3), ints([0]), normal(0, 1, 2)], r"must have the shape \[1, 3\]"),
        ("ScatterND", [normal(0, 2), ints([2]), normal(0, 1)], "index 2"),
        ("TensorScatter", [normal(0, 1, 3, 1), normal(0, 1, 2, 1), ints(2)], "do not fit"),
        ("TensorScatter", [normal(0, 1, 3, 1), normal(0, 1, 4, 1)], "may only be shorter"),
    ],
)
def test_bad_indices_are_explained(op_type, inputs, message):
    with pytest.raises(Exception, match=message):
        run_node(op_type, inputs)
