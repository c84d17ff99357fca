import numpy as np
import pytest

from models import assert_same, ints, node_model, normal, reference, run, run_node


def assert_like_reference(op_type, inputs, **attributes):
    model, feeds = node_model(op_type, inputs, dynamic=True, **attributes)
    assert_same(run(model, feeds), reference(model, feeds), atol=1e-4)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [0, 1])
def test_grid_sample_of_any_rank(mode, padding_mode, align_corners):
    for lengths, points in [((5,), (9,)), ((3, 4), (4, 3)), ((2, 3, 4), (2, 1, 3))]:
        inputs = [normal(0, 2, 2, *lengths), 1.5 * normal(1, 2, *points, len(lengths))]
        if (mode, padding_mode) == ("cubic", "border"):
            inputs[1] = inputs[1].clip(-1, 1)
        assert_like_reference(
            "GridSample", inputs, mode=mode, padding_mode=padding_mode, align_corners=align_corners
        )


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(("padding_mode", "expected"), [("zeros", [0, 0, 0, 0]), ("border", [0, 3, 1, 3])])
def test_grid_sample_far_outside(mode, padding_mode, expected):
    x, grid = np.float32([[[1, 2, 3]]]), np.float32([np.nan, np.inf, -np.inf, 1e30]).reshape(1, 4, 1)
    assert_same(
        run_node("GridSample", [x, grid], mode=mode, padding_mode=padding_mode), [np.float32([[expected]])]
    )


def test_cubic_grid_sample_repeats_the_border_elements():
    """The values are PyTorch's. onnx.reference moves the point onto the border instead."""
    inputs = [np.float32([[[0, 1, 4]]]), np.float32([[[1.3], [1.6], [-1.2]]])]
    y = run_node("GridSample", inputs, mode="cubic", padding_mode="border", align_corners=1)
    assert_same(y, [np.float32([[[4.33075, 4.216, -0.096]]])])


def test_grid_sample_reflects_a_single_element():
    inputs = [np.float32([[[7]]]), np.float32([[[-3], [0.5]]])]
    y = run_node("GridSample", inputs, mode="cubic", padding_mode="reflection", align_corners=1)
    assert_same(y, [np.float32([[[7, 7]]])])


@pytest.mark.parametrize(
    ("x", "mode", "expected"),
    [
        (np.array(["a", "b"], object), "nearest", ["a", ""]),
        (ints(2**62 + 1, 0), "nearest", [2**62 + 1, 0]),
        (np.int8([3, 4]), "linear", [3, 0]),
        (np.complex64([2, 2j]), "linear", [1 + 1j, 0]),
    ],
)
def test_grid_sample_of_other_types(x, mode, expected):
    y = run_node("GridSample", [x[None, None], np.float16([[[0], [5]]])], mode=mode)
    assert_same(y, [np.array([[expected]], x.dtype)])


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("shape", [(2, 3, 20, 17), (1, 2, 3, 4, 5)])
def test_identity_affine_grid_samples_the_image_itself(shape, align_corners):
    x, rank = normal(0, *shape), len(shape) - 2
    theta = np.tile(np.eye(rank, rank + 1, dtype=np.float32), (shape[0], 1, 1))
    [grid] = run_node("AffineGrid", [theta, ints(*shape)], align_corners=align_corners)
    assert_same(run_node("GridSample", [x, grid], align_corners=align_corners), [x])


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("transform", ["half_pixel", "output_half_pixel"])
@pytest.mark.parametrize("sampling_ratio", [0, 2])
def test_roi_align(mode, transform, sampling_ratio):
    regions = np.float32([[1, 2, 9, 11], [-15, -9, 31, 27], [3, 3, 3.5, 3], [40, 40, 50, 50]])
    attributes = {"mode": mode, "coordinate_transformation_mode": transform, "sampling_ratio": sampling_ratio}
    inputs = [normal(0, 2, 2, 6, 7) - 1, regions, ints(1, 0, 1, 0)]
    assert_like_reference(
        "RoiAlign", inputs, output_height=2, output_width=3, spatial_scale=0.5, **attributes
    )


def test_roi_align_before_opset_16_does_not_shift():
    inputs = [np.float32([[[[0, 4], [0, 4]]]]), np.float32([[0, 0, 1, 1]]), ints(0)]
    assert_same(run_node("RoiAlign", inputs, opset=10), [np.float32([[[[2]]]])])
    assert_same(run_node("RoiAlign", inputs, opset=16), [np.float32([[[[0]]]])])


def test_roi_align_of_a_huge_region_and_of_none():
    x = np.ones((1, 1, 4, 4), np.float32)
    assert_same(
        run_node("RoiAlign", [x, np.float32([[-1e30, 0, 1e30, 1e12]]), ints(0)]), [0 * x[..., :1, :1]]
    )
    assert_same(run_node("RoiAlign", [x, normal(0, 0, 4), ints()]), [normal(0, 0, 1, 1, 1)])


def test_max_roi_pool():
    x = -np.arange(32, dtype=np.float32).reshape(2, 1, 4, 4)
    regions = np.float32([[1, 0, 2, 6, 6], [0, 6, 6, 12, 12]])
    y = run_node("MaxRoiPool", [x, regions], pooled_shape=[2, 2], spatial_scale=0.5)
    assert_same(y, [np.float32([[[[-20, -22], [-24, -26]]], [[[-15, 0], [0, 0]]]])])


@pytest.mark.parametrize(
    ("index", "corner", "message"),
    [(1, 2, "batch index 1"), (-1, 2, "batch index -1"), (0, np.nan, "not finite")],
)
def test_bad_regions_are_rejected(index, corner, message):
    x = normal(0, 1, 1, 4, 4)
    with pytest.raises(Exception, match=message):
        run_node("RoiAlign", [x, np.float32([[0, 0, corner, 2]]), ints(index)])
    with pytest.raises(Exception, match=message):
        run_node("MaxRoiPool", [x, np.float32([[index, 0, 0, corner, 2]])], pooled_shape=[1, 1])


@pytest.mark.parametrize("center_point_box", [0, 1])
def test_non_max_suppression_with_tied_scores(center_point_box):
    boxes, scores = np.abs(normal(0, 2, 30, 4)), normal(1, 2, 3, 30).round()
    inputs = [boxes, scores, ints(8), np.float32([0.2]), np.float32([0])]
    assert_like_reference("NonMaxSuppression", inputs, center_point_box=center_point_box)


def test_non_max_suppression_at_its_limits():
    boxes, scores = np.zeros((1, 3, 4), np.float32), np.float32([[[np.nan, -1, 2]]])
    nothing = [np.zeros((0, 3), np.int64)]
    assert_same(run_node("NonMaxSuppression", [boxes, scores]), nothing)
    assert_same(run_node("NonMaxSuppression", [boxes[:, :0], scores[..., :0], ints(5)]), nothing)
    everything = run_node("NonMaxSuppression", [boxes, scores, ints(2**63 - 1)])
    assert_same(everything, [np.int64([[0, 0, 2], [0, 0, 1], [0, 0, 0]])])
    with pytest.raises(Exception, match="iou_threshold is 2"):
        run_node("NonMaxSuppression", [boxes, scores, ints(1), np.float32(2)])
