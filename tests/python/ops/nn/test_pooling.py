import itertools

import numpy as np
import pytest

from models import assert_at_every_level, assert_same, ints, node_model, normal, run_node


def axis_windows(length, kernel, stride, dilation, begin, end, ceil_mode):
    """For each output position: the input indices that it covers, and how many taps it has with padding."""
    room = length + begin + end - (kernel - 1) * dilation - 1
    starts = [i * stride - begin for i in range((-(-room // stride) if ceil_mode else room // stride) + 1)]
    taps = [
        range(start, start + kernel * dilation, dilation)
        for start in starts
        if start < length or not ceil_mode
    ]
    return [([i for i in row if 0 <= i < length], sum(i < length + end for i in row)) for row in taps]


def pool(x, function, kernel_shape, strides, dilations, pads, ceil_mode=0):
    rank = x.ndim - 2
    axes = zip(x.shape[2:], kernel_shape, strides, dilations, pads[:rank], pads[rank:], strict=True)
    windows = [axis_windows(*axis, ceil_mode) for axis in axes]
    results = []
    for window in itertools.product(*windows):
        indices, counts = zip(*window, strict=True)
        results.append(function(x[..., *np.ix_(*indices)].reshape(*x.shape[:2], -1), np.prod(counts)))
    return np.stack(results, -1).reshape(*x.shape[:2], *map(len, windows)).astype(x.dtype)


FUNCTIONS = [
    ("MaxPool", {}, lambda values, _: values.max(-1)),
    ("AveragePool", {}, lambda values, _: values.mean(-1)),
    ("AveragePool", {"count_include_pad": 1}, lambda values, count: values.sum(-1) / count),
    ("LpPool", {"p": 3}, lambda values, _: (np.abs(values) ** 3).sum(-1) ** (1 / 3)),
]


@pytest.mark.parametrize(("op_type", "attributes", "function"), FUNCTIONS)
@pytest.mark.parametrize("ceil_mode", [0, 1])
def test_random_windows(op_type, attributes, function, ceil_mode):
    for seed in range(15):
        rng, rank = np.random.default_rng(seed), seed % 3 + 1
        kernel, strides, dilations = rng.integers(1, [[4], [4], [3]], (3, rank)).tolist()
        window = {"kernel_shape": kernel, "strides": strides, "dilations": dilations, "ceil_mode": ceil_mode}
        window["pads"] = rng.integers(0, kernel * 2).tolist()
        x = normal(seed, 2, 3, *rng.integers(5, 9, rank)) - 2
        model, feeds = node_model(op_type, [x], dynamic=seed % 2, **window, **attributes)
        assert_at_every_level(model, feeds, [pool(x, function, **window)])


@pytest.mark.parametrize(("op_type", "attributes", "function"), FUNCTIONS)
@pytest.mark.parametrize(
    ("auto_pad", "pads"), [("SAME_UPPER", [1, 0, 2, 0]), ("SAME_LOWER", [2, 0, 1, 0]), ("VALID", [0] * 4)]
)
def test_automatic_padding_with_dilation(op_type, attributes, function, auto_pad, pads):
    x, window = normal(0, 1, 2, 8, 6), {"kernel_shape": [3, 1], "strides": [2, 3], "dilations": [2, 1]}
    model, feeds = node_model(op_type, [x], auto_pad=auto_pad, **window, **attributes)
    assert_at_every_level(model, feeds, [pool(x, function, pads=pads, **window)])


@pytest.mark.parametrize(("op_type", "value"), [("MaxPool", -np.inf), ("AveragePool", 0)])
def test_window_wholly_in_the_padding(op_type, value):
    model, feeds = node_model(op_type, [np.float32([[[[5]]]])], kernel_shape=[1, 1], pads=[0, 1, 0, 1])
    assert_at_every_level(model, feeds, [np.float32([[[[value, 5, value]]]])])


def test_max_pool_of_non_finite_values():
    x = np.float32([[[[np.nan, 1, 2, np.nan, -np.inf, -np.inf, 3, 3]]]])
    expected = [np.float32([[[[np.nan, np.nan, -np.inf, 3]]]]), ints(0, 3, 4, 6).reshape(1, 1, 1, 4)]
    for outputs in (1, 2):
        model, feeds = node_model("MaxPool", [x], outputs=outputs, kernel_shape=[1, 2], strides=[1, 2])
        assert_at_every_level(model, feeds, expected[:outputs])


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_max_pool_of_the_lowest_integer(dtype):
    x = np.full((1, 1, 2), np.iinfo(dtype).min, dtype)
    assert_same(run_node("MaxPool", [x], outputs=2, kernel_shape=[2], pads=[1, 0]), [x, np.int64([[[0, 0]]])])


@pytest.mark.parametrize("storage_order", [0, 1])
def test_max_pool_indices_point_at_the_maxima(storage_order):
    x = normal(0, 2, 3, 4, 5, 6)
    y, indices = run_node(
        "MaxPool", [x], outputs=2, kernel_shape=[2, 3, 2], pads=[1] * 6, storage_order=storage_order
    )
    assert_same((x.transpose(0, 1, 4, 3, 2) if storage_order else x).ravel()[indices], y)


def test_max_unpool_inverts_max_pool():
    x, window = np.abs(normal(0, 2, 3, 5, 4)), {"kernel_shape": [2, 2], "strides": [2, 2]}
    y, indices = run_node("MaxPool", [x], outputs=2, **window)
    assert_same(
        run_node("MaxUnpool", [y, indices, ints(*x.shape)], **window), [np.where(np.isin(x, y), x, 0)]
    )
    with pytest.raises(Exception, match="is outside the output's 96 elements"):
        run_node("MaxUnpool", [y, indices], **window)


@pytest.mark.parametrize("shape", [(2, 3), (2, 3, 4), (0, 3, 4, 5), (2, 3, 2, 3, 4)])
def test_global_pools(shape):
    x, axes = normal(0, *shape), tuple(range(2, len(shape)))
    for op_type, y in [
        ("GlobalAveragePool", x.mean(axes, keepdims=True)),
        ("GlobalMaxPool", x.max(axes, keepdims=True)),
        ("GlobalLpPool", np.sqrt((x * x).sum(axes, keepdims=True))),
    ]:
        assert_at_every_level(*node_model(op_type, [x], dynamic=True), [y])


def test_pooling_an_empty_batch():
    model, feeds = node_model("AveragePool", [normal(0, 0, 2, 4, 4)], kernel_shape=[2, 2])
    assert_at_every_level(model, feeds, [normal(0, 0, 2, 3, 3)])


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({}, "kernel_shape"),
        ({"kernel_shape": [2]}, "must have rank 3"),
        ({"kernel_shape": [2, 9]}, "spans 9"),
    ],
)
def test_pool_rejects(attributes, message):
    with pytest.raises(Exception, match=message):
        run_node("MaxPool", [normal(0, 1, 1, 4, 4)], **attributes)
