import numpy as np
import pytest
from onnx.helper import make_node

from models import assert_at_every_level, assert_same, ints, load, make_model, node_model, normal, run_node

TRANSFORMS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
FILTERS = [
    *({"nearest_mode": mode} for mode in ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
    {"mode": "linear"},
    {"mode": "linear", "antialias": 1, "exclude_outside": 1},
    {"mode": "cubic"},
    {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5},
    {"mode": "cubic", "antialias": 1},
]


def resize_model(x, dynamic=False, *, roi=None, scales=None, sizes=None, **attributes):
    given = {"roi": roi, "scales": scales, "sizes": sizes}
    constants = {
        name: (np.int64 if name == "sizes" else np.float32)(value) for name, value in given.items() if value
    }
    node = make_node(
        "Resize", ["x", *(name if name in constants else "" for name in given)], ["y"], **attributes
    )
    return make_model([node], {"x": x}, ["y"], constants, dynamic=dynamic), {"x": x}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("attributes", FILTERS, ids=str)
def test_every_filter_with_every_transform(transform, attributes):
    x = normal(0, 2, 3, 8, 4)
    for target in [{"scales": [1, 1, 0.25, 2]}, {"sizes": [2, 3, 1, 16]}, {"sizes": [4, 3, 16, 2]}]:
        assert_at_every_level(
            *resize_model(x, coordinate_transformation_mode=transform, **target, **attributes)
        )


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("attributes", FILTERS[4:], ids=str)
def test_fractional_output_lengths(transform, attributes):
    attributes = {"coordinate_transformation_mode": transform, **attributes}
    x = normal(0, 1, 2, 7, 5)
    assert_at_every_level(*resize_model(x, True, scales=[1.1, 0.45], axes=[-1, 2], **attributes))
    for policy in ["not_larger", "not_smaller"]:
        assert_at_every_level(
            *resize_model(x, sizes=[4, 9], axes=[2, 3], keep_aspect_ratio_policy=policy, **attributes)
        )


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_crop_extrapolates(mode):
    attributes = {
        "coordinate_transformation_mode": "tf_crop_and_resize",
        "extrapolation_value": 9.0,
        "mode": mode,
    }
    roi = [0, 0, -0.25, 1.25, 1, 1, 0.75, 0.125]
    assert_at_every_level(*resize_model(normal(0, 1, 2, 5, 6), roi=roi, sizes=[1, 2, 5, 8], **attributes))


def test_crop_to_a_region_that_is_not_finite():
    attributes = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    model, feeds = resize_model(normal(0, 4), roi=[np.nan, np.inf], sizes=[2], **attributes)
    assert_at_every_level(model, feeds, [np.float32([9, 9])])


def test_rounding_errors_choose_neither_lengths_nor_neighbours():
    floor = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    x = np.arange(10, dtype=np.float32)
    assert_at_every_level(*resize_model(x, scales=[0.7], **floor), [x[np.arange(7) * 10 // 7]])
    assert_at_every_level(*resize_model(x, scales=[0.6], **floor), [x[np.arange(6) * 10 // 6]])
    for size in range(1, 40):
        assert_same(
            run_node("Resize", [x, None, None, ints(size)], **floor), [x[np.arange(size) * 10 // size]]
        )


def test_older_opsets():
    x, scales = np.float32([[[[0, 4, 8]]]]), np.float32([1, 1, 1, 2])
    linear = [np.float32([[[[0, 2, 4, 6, 8, 8]]]])]
    assert_same(
        run_node("Upsample", [x], opset=6, height_scale=1.0, width_scale=2.0, mode="bilinear"), linear
    )
    assert_same(run_node("Upsample", [x], opset=7, scales=scales.tolist(), mode="linear"), linear)
    assert_same(run_node("Upsample", [x, scales], opset=9), [x.repeat(2, 3)])
    assert_same(run_node("Resize", [x, scales], opset=10, mode="linear"), linear)
    assert_same(run_node("Resize", [x, np.float32([1, 1, 1, 0.75])], opset=10), [x[..., ::2]])
    empty = np.float32([])
    tensorflow = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"}
    assert_same(
        run_node("Resize", [x, empty, empty, ints(1, 1, 1, 1)], opset=11, **tensorflow), [x[..., 1:2]]
    )


@pytest.mark.parametrize(
    "x",
    [
        np.array(["a", "bc"], object),
        ints(2**63 - 1, 1 - 2**63),
        np.complex128([1j, 2]),
        np.array([True, False]),
    ],
)
def test_nearest_copies_any_type(x):
    assert_same(run_node("Resize", [x, None, np.float32([3])]), [x.repeat(3)])


def test_interpolating_other_types():
    def enlarged(x, mode):
        return run_node("Resize", [x, None, np.float32([2])], mode=mode)

    assert_same(enlarged(np.uint8([0, 0, 255, 255]), "cubic"), [np.uint8([0, 0, 0, 58, 197, 255, 255, 255])])
    assert_same(enlarged(np.complex64([4, 4j]), "linear"), [np.complex64([4, 3 + 1j, 1 + 3j, 4j])])
    with pytest.raises(Exception, match="strings cannot be interpolated"):
        enlarged(np.array(["a"], object), "linear")


def test_empty_tensors():
    assert_at_every_level(*resize_model(normal(0, 0, 2, 3, 3), scales=[1, 1, 2, 2]), [normal(0, 0, 2, 6, 6)])
    assert_at_every_level(
        *resize_model(normal(0, 1, 2, 3, 3), scales=[1, 1, 0.1, 2]), [normal(0, 1, 2, 0, 6)]
    )


def test_unscaled_lengths_stay_symbolic():
    model, _ = resize_model(normal(0, 1, 2, 3, 3), True, scales=[1, 1, 2, 1.5])
    assert load(model).get_outputs()[0].shape[:2] == ["x_0", "x_1"]


@pytest.mark.parametrize(
    ("length", "scales", "sizes", "message"),
    [
        (2, None, None, "either scales or sizes"),
        (2, [2], [4], "only one of"),
        (2, [2, 2], None, "2 scales for 1 axes"),
        (2, [np.nan], None, "must be positive"),
        (2, [1e30], None, "axis of length"),
        (2, None, [-1], "negative"),
        (0, None, [3], "is empty"),
    ],
)
def test_resize_rejects(length, scales, sizes, message):
    inputs = [normal(0, length), None, scales and np.float32(scales), sizes and ints(*sizes)]
    model, feeds = node_model("Resize", inputs)
    with pytest.raises(Exception, match=message):
        load(model).run(None, feeds)
