import itertools

import ml_dtypes
import numpy as np
import pytest
from onnx.helper import make_node

from models import (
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


def convolve(x, w, strides, dilations, pads, group=1):
    """A convolution written as one product for each tap, in float64."""
    rank = x.ndim - 2
    x = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)])
    lengths = [
        (x.shape[2 + i] - (w.shape[2 + i] - 1) * dilations[i] - 1) // strides[i] + 1 for i in range(rank)
    ]
    y = 0
    for tap in np.ndindex(w.shape[2:]):
        box = [
            slice(t * d, t * d + (n - 1) * s + 1, s)
            for t, d, n, s in zip(tap, dilations, lengths, strides, strict=True)
        ]
        parts = zip(np.split(x[..., *box], group, 1), np.split(w[..., *tap], group), strict=True)
        y = y + np.concatenate([np.einsum("nc...,mc->nm...", a, b) for a, b in parts], 1)
    return y


def spread(x, w, strides, dilations, group=1):
    """The uncropped result of a transposed convolution."""
    rank = x.ndim - 2
    full = [(x.shape[2 + i] - 1) * strides[i] + (w.shape[2 + i] - 1) * dilations[i] + 1 for i in range(rank)]
    y = np.zeros((x.shape[0], w.shape[1] * group, *full))
    for tap in np.ndindex(w.shape[2:]):
        box = [
            slice(t * d, t * d + (n - 1) * s + 1, s)
            for t, d, n, s in zip(tap, dilations, x.shape[2:], strides, strict=True)
        ]
        parts = zip(np.split(x, group, 1), np.split(w[..., *tap], group), strict=True)
        y[..., *box] += np.concatenate([np.einsum("nc...,cm->nm...", a, b) for a, b in parts], 1)
    return y.astype(x.dtype)


def random_window(seed, rank):
    rng = np.random.default_rng(seed)
    kernel, strides, dilations = (rng.integers(1, 4, rank).tolist() for _ in range(3))
    lengths = [(k - 1) * d + int(rng.integers(1, 7)) for k, d in zip(kernel, dilations, strict=True)]
    return (
        lengths,
        kernel,
        {"strides": strides, "dilations": dilations},
        rng.integers(0, 3, 2 * rank).tolist(),
    )


def check(op_type, x, constants, expected, **attributes):
    """With the parameters as inputs and symbolic shapes, and then with them constant."""
    assert_same(run_node(op_type, [x, *constants], dynamic=True, **attributes), [expected], atol=1e-4)
    named = {f"c{i}": array for i, array in enumerate(constants)}
    model = make_model([make_node(op_type, ["x", *named], ["y"], **attributes)], {"x": x}, ["y"], named)
    assert_at_every_level(model, {"x": x}, [expected], atol=1e-4)


@pytest.mark.parametrize(("rank", "group"), list(itertools.product([1, 2, 3, 4], [1, 2, 4])))
def test_conv_of_any_rank(rank, group):
    lengths, kernel, window, pads = random_window(rank * 10 + group, rank)
    x, w, b = normal(0, 2, 4, *lengths), normal(1, 8, 4 // group, *kernel), normal(2, 8)
    y = convolve(x, w, pads=pads, group=group, **window) + b.reshape(-1, *[1] * rank)
    check("Conv", x, [w, b], y.astype(np.float32), pads=pads, group=group, **window)


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER", "VALID"])
@pytest.mark.parametrize("seed", range(6))
def test_conv_pads_automatically_with_any_stride_and_dilation(auto_pad, seed):
    lengths, kernel, window, _ = random_window(seed, 2)
    n, k, s, d = (np.array(values) for values in (lengths, kernel, *window.values()))
    total = np.maximum((-(-n // s) - 1) * s + (k - 1) * d + 1 - n, 0) * (auto_pad != "VALID")
    begin = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    x, w = normal(0, 1, 3, *lengths), normal(1, 2, 3, *kernel)
    y = convolve(x, w, pads=[*begin, *(total - begin)], **window)
    check("Conv", x, [w], y.astype(np.float32), auto_pad=auto_pad, **window)


@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose"])
def test_convolutions_of_empty_tensors(op_type):
    bias = np.float32([1, 2])
    check(op_type, normal(0, 0, 2, 4), [normal(1, 2, 2, 1), bias], normal(0, 0, 2, 4))
    w = normal(1, 2, 0, 1) if op_type == "Conv" else normal(1, 0, 2, 1)
    check(op_type, normal(0, 1, 0, 3), [w, bias], np.float32([[[1, 1, 1], [2, 2, 2]]]))


def test_conv_of_nothing_but_padding():
    check(
        "Conv", normal(0, 1, 1, 0), [normal(1, 1, 1, 2), np.float32([3])], np.float32([[[3, 3]]]), pads=[2, 1]
    )


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_conv_sums_at_full_precision(dtype):
    x = np.ones((1, 4096, 1), dtype)
    assert_same(run_node("Conv", [x, x]), [np.full((1, 1, 1), 4096, dtype)])


def test_conv_keeps_symbolic_lengths():
    x = normal(0, 1, 2, 5, 5)
    node = make_node("Conv", ["x", "w"], ["y"], pads=[1, 1, 1, 1])
    model = make_model([node], {"x": x}, ["y"], {"w": normal(1, 4, 2, 3, 3)}, dynamic=True)
    assert load(model).get_outputs()[0].shape == ["x_0", 4, "x_2", "x_3"]


@pytest.mark.parametrize(
    ("w_shape", "attributes", "message"),
    [
        ((4, 3, 3, 3), {}, "2 channels, but the weights expect 3"),
        ((3, 1, 3, 3), {"group": 2}, "3 filters cannot be split into 2 groups"),
        ((4, 2, 3), {}, "must have rank 4"),
        ((4, 2, 9, 3), {}, "spans 9 elements of axis 2"),
        ((4, 2, 0, 3), {}, "is empty"),
        ((4, 2, 3, 3), {"kernel_shape": [2, 2]}, "kernel_shape"),
        ((4, 2, 3, 3), {"strides": [1, 0]}, "strides"),
        ((4, 2, 3, 3), {"dilations": [1, 2**62]}, "dilations"),
        ((4, 2, 3, 3), {"pads": [1, 1]}, "needs 4 values"),
        ((4, 2, 3, 3), {"pads": [1, 1, 1, 1], "auto_pad": "VALID"}, "cannot be combined"),
        ((4, 2, 3, 3), {"group": 0}, "group"),
    ],
)
def test_conv_rejects(w_shape, attributes, message):
    with pytest.raises(Exception, match=message):
        run_node("Conv", [normal(0, 1, 2, 5, 5), normal(1, *w_shape)], **attributes)


@pytest.mark.parametrize(("rank", "group"), list(itertools.product([1, 2, 3], [1, 2, 4])))
def test_conv_transpose_of_any_rank(rank, group):
    lengths, kernel, window, pads = random_window(rank * 20 + group, rank)
    extra = [stride - 1 for stride in window["strides"]]
    x, w, b = normal(0, 2, 4, *(n + 4 for n in lengths)), normal(1, 4, 3, *kernel), normal(2, 3 * group)
    y = np.pad(spread(x, w, group=group, **window), [(0, 0), (0, 0), *((0, n) for n in extra)])
    y = y[..., *(slice(pads[i], y.shape[2 + i] - pads[rank + i]) for i in range(rank))]
    y = y + b.reshape(-1, *[1] * rank)
    check("ConvTranspose", x, [w, b], y, pads=pads, output_padding=extra, group=group, **window)


@pytest.mark.parametrize(
    ("attributes", "kept"),
    [
        ({"auto_pad": "SAME_UPPER"}, slice(1, 9)),
        ({"auto_pad": "SAME_LOWER"}, slice(2, 10)),
        ({"auto_pad": "VALID"}, slice(0, 11)),
        ({"output_shape": [10]}, slice(1, 11)),
        ({"output_shape": [1, 2, 10], "auto_pad": "SAME_UPPER"}, slice(0, 10)),
        ({"output_shape": [12]}, slice(0, 12)),
    ],
)
def test_conv_transpose_derives_its_pads(attributes, kept):
    x, w = normal(0, 1, 3, 4), normal(1, 3, 2, 3)
    full = np.pad(spread(x, w, [2], [2]), [(0, 0), (0, 0), (0, 1)])
    check("ConvTranspose", x, [w], full[..., kept], strides=[2], dilations=[2], **attributes)


@pytest.mark.parametrize(("x_type", "w_type"), list(itertools.product([np.uint8, np.int8], repeat=2)))
def test_quantized_convolutions(x_type, w_type):
    rng = np.random.default_rng(0)
    x, w = rng.integers(0, 256, (2, 4, 9)).astype(x_type), rng.integers(0, 256, (6, 2, 3)).astype(w_type)
    x_zero, w_zero = x_type(101), rng.integers(0, 256, 6).astype(w_type)
    window = {"strides": [2], "dilations": [1], "pads": [2, 1], "group": 2}
    sums = convolve(x.astype(int) - x_zero, w.astype(int) - w_zero[:, None, None], **window)
    assert_same(run_node("ConvInteger", [x, w, x_zero, w_zero], **window), [sums.astype(np.int32)])

    w_scale, bias = np.float32(2.0 ** -np.arange(6)), rng.integers(-999, 999, 6).astype(np.int32)
    inputs = [x, np.float32(0.25), x_zero, w, w_scale, w_zero, np.float32(16), x_type(7), bias]
    y = np.rint((sums + bias[:, None]) * w_scale[:, None] / 64) + 7
    y = y.clip(np.iinfo(x_type).min, np.iinfo(x_type).max).astype(x_type)
    assert_same(run_node("QLinearConv", inputs, **window), [y])


def test_conv_integer_wraps_in_32_bits():
    x = np.full((1, 40000, 1), 255, np.uint8)
    assert_same(run_node("ConvInteger", [x, x]), [np.int32([[[40000 * 255 * 255 - 2**32]]])])


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_deform_conv_by_half_an_element_averages_two_convolutions(rank):
    x, w = normal(0, 2, 4, *[5] * rank), normal(1, 6, 2, *[2] * rank)
    window = {"strides": [1] * rank, "dilations": [2] * rank, "group": 2}
    here = convolve(x, w, pads=[0] * 2 * rank, **window)
    further = convolve(x, w, pads=[0] * (2 * rank - 1) + [1], **window)[..., 1:]
    offsets = np.zeros((2, 2 * 2**rank, rank, *[3] * rank), np.float32)
    offsets[:, :, -1] = 0.5
    inputs = [x, w, offsets.reshape(2, -1, *[3] * rank), None, np.full_like(offsets[:, :, 0], 2)]
    assert_same(run_node("DeformConv", inputs, offset_group=2, **window), [np.float32(here + further)])


@pytest.mark.parametrize("shift", [1e-40, 1e-10])
@pytest.mark.parametrize("sign", [1, -1])
def test_deform_conv_keeps_the_weight_of_a_tiny_offset(shift, sign):
    x = np.float32([[[0, 1e38, 0, 0, 0, np.inf, 0]]])
    offsets = np.full_like(x, sign * shift)
    expected = x + np.float32(shift) * np.roll(x, -sign)
    model, feeds = node_model("DeformConv", [x, np.ones((1, 1, 1), np.float32), offsets])
    assert_at_every_level(model, feeds, [expected], atol=0)


def test_deform_conv_reads_zero_far_outside():
    x, offsets = np.ones((1, 1, 5), np.float32), np.float32([[[1e30, -np.inf, np.nan, -3.5, 0.25]]])
    assert_same(run_node("DeformConv", [x, x[..., :1], offsets]), [np.float32([[[0, 0, 0, 0.5, 0.75]]])])


@pytest.mark.parametrize("cut", [0, 2, 9])
def test_causal_conv_continues_across_calls(cut):
    x, w = normal(0, 2, 3, 9), normal(1, 3, 1, 3)
    first, state = run_node("CausalConvWithState", [x[..., :cut], w], outputs=2, dilation=2)
    second, state = run_node("CausalConvWithState", [x[..., cut:], w, None, state], outputs=2, dilation=2)
    assert_same(np.concatenate([first, second], 2), np.float32(convolve(x, w, [1], [2], [4, 0], 3)))
    assert_same(state, x[..., -4:])


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.uint64, np.complex64, bool])
def test_col2im_adds_overlapping_blocks(dtype):
    columns = np.array([[[100, 0, 0], [0, 100, 0], [100, 1, 0], [0, 0, 3]]]).astype(dtype)
    padded = np.pad(columns.reshape(2, 2, 3), [(0, 0), (0, 0), (1, 1)])
    y = (padded[:, 0, 1:] + padded[:, 1, :-1]).reshape(1, 2, 1, 4)
    assert_same(run_node("Col2Im", [columns, ints(1, 4), ints(1, 2)]), [y])


def test_col2im_rejects_a_wrong_number_of_blocks():
    model, feeds = node_model("Col2Im", [normal(0, 1, 4, 5), ints(3, 3), ints(2, 2)])
    with pytest.raises(Exception, match="the image has 4 blocks, but the input has 5"):
        run(model, feeds)
