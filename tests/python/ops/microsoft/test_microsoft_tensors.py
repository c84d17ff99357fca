"""The com.microsoft operators that hash, measure, invert, crop and rearrange."""

import numpy as np
import pytest

from microsoft import assert_as_peer, run_microsoft
from models import assert_same, ints, normal

X = normal(0, 2, 3, 4, 5)


def name_of(value):
    return "" if isinstance(value, list) else str(value)


@pytest.mark.parametrize(
    ("op_type", "inputs", "arguments"),
    [
        ("GridSample", [X, normal(1, 2, 3, 2, 2)], {}),
        ("GridSample", [X, normal(1, 2, 3, 2, 2)], {"mode": "bicubic", "padding_mode": "reflection"}),
        ("GridSample", [X, normal(1, 2, 3, 2, 2)], {"mode": "nearest", "align_corners": 1}),
        ("Trilu", [X], {}),
        ("Trilu", [X, ints(-1)], {"upper": 0}),
        ("Range", [np.int16(2), np.int16(6)], {}),
        ("Range", [np.float32([3]), np.float32([1]), np.float32([-0.5])], {}),
        ("GatherND", [X, np.int32([[1, 2], [0, -1]])], {}),
        ("GatherND", [np.array(["a", "b"], object), ints([1], [1])], {}),
        ("ExpandDims", [X, np.int32(-1)], {}),
        ("ExpandDims", [X, np.int32([2])], {}),
        ("Unique", [np.float32([2, 1, 1, 3, 0, -0.0, 3])], {"outputs": 3}),
        ("TransposeMatMul", [X, normal(1, 4, 2)], {"transA": 1, "alpha": 2.0}),
        ("Pad", [X[0, 0], ints([1, 0, -1, 2]), np.float32([7])], {}),
        ("Pad", [X[0, 0], ints(1, 0, 1, 2)], {"mode": "reflect"}),
        ("MatMulInteger16", [np.int16(X[0] * 9000), np.int16(normal(1, 5, 2) * 9000)], {}),
        ("ConvTransposeWithDynamicPads", [X, normal(1, 3, 2, 3, 3), ints(1, 0, 2, 1)], {"strides": [2, 1]}),
        ("UnfoldTensor", [X], {"size": 2, "step": 2}),
        ("UnfoldTensor", [X], {"size": 2, "dim": 1}),
        ("Inverse", [normal(1, 2, 3, 4, 4)], {}),
        ("Inverse", [np.float64([[0, 2, 0], [0, 0, 4], [8, 0, 0]])], {}),
        ("Inverse", [np.float16([[1, 2], [4, 4]])], {}),
        ("Inverse", [normal(1, 0, 2, 2)], {}),
        ("CDist", [normal(1, 7, 5), normal(2, 20, 5)], {}),
        ("CDist", [normal(1, 0, 5), normal(2, 20, 5)], {}),
        ("CDist", [np.float64(X[0, 0]), np.float64(X[1, 0])], {"metric": "euclidean"}),
    ],
    ids=name_of,
)
def test_agrees_with_onnx_runtime(op_type, inputs, arguments):
    assert_as_peer(op_type, inputs, **arguments)


def test_a_singular_matrix_has_no_finite_inverse():
    assert not np.isfinite(run_microsoft("Inverse", [np.ones((2, 2), np.float32)])[0]).any()


def test_distances_are_never_nan_unless_a_row_is():
    rows = normal(0, 40, 7) * 100
    rows[0, 0] = np.nan
    [distances] = run_microsoft("CDist", [rows, rows[1:]], metric="euclidean")
    assert np.isnan(distances[0]).all()
    assert (distances[1:] >= 0).all()


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64, np.float32, np.float64, object])
@pytest.mark.parametrize("arguments", [{}, {"seed": -42, "positive": 0}], ids=str)
def test_murmur_hash(dtype, arguments):
    keys = (
        [["", "a", "ab", "abc"], ["abcd", "abcde", "é€😀", "a\0" * 9]]
        if dtype is object
        else [0, 3, 2**31 - 1]
    )
    assert_as_peer("MurmurHash3", [np.array(keys, dtype)], **arguments)


BOXES = np.float32([[0, 0, 1, 1], [0.9, 0.7, 0.1, 0.2], [-0.3, 0.5, 0.6, 1.4], [np.nan, 0, 1, 1]])


@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
@pytest.mark.parametrize("size", [(1, 1), (3, 9), (7, 2)])
def test_crop_and_resize(mode, size):
    inputs = [X, BOXES, np.int32([1, 0, 1, 0]), np.int32(size)]
    assert_as_peer("CropAndResize", inputs, mode=mode, extrapolation_value=-9.0)


def test_a_crop_of_an_image_without_pixels_lies_outside_it():
    inputs = [normal(0, 1, 1, 0, 0), BOXES[:1], np.int32([0]), np.int32([1, 2])]
    assert_same(run_microsoft("CropAndResize", inputs), [np.zeros((1, 1, 1, 2), np.float32)])


@pytest.mark.parametrize(
    ("op_type", "inputs", "arguments", "message"),
    [
        ("CDist", [X[0, 0], X[0, 0]], {"metric": "cosine"}, "cosine"),
        ("CDist", [X[0], X[0, 0]], {}, "matrix"),
        ("CDist", [X[0, 0], X[0, 0].T], {}, "5 columns"),
        ("Inverse", [X], {}, "square"),
        ("MurmurHash3", [np.uint8([1])], {}, "uint8"),
        ("Trilu", [X], {"axis": 1}, "axis"),
        ("GridSample", [X], {}, "required"),
        ("UnfoldTensor", [X], {"size": 6}, "does not fit"),
        ("CropAndResize", [X, BOXES[:1], np.int32([2]), np.int32([1, 1])], {}, "batch index 2"),
        ("CropAndResize", [X, BOXES[:1], np.int32([0, 0]), np.int32([1, 1])], {}, "rois"),
        ("CropAndResize", [X, BOXES[:1], np.int32([0]), np.int32([0, 1])], {}, "positive"),
    ],
    ids=name_of,
)
def test_names_what_is_wrong(op_type, inputs, arguments, message):
    with pytest.raises(Exception, match=message):
        run_microsoft(op_type, inputs, **arguments)
