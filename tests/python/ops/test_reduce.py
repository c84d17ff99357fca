import numpy as np
import pytest

import sardonyx
from models import assert_at_every_level, assert_same, ints, node_model, normal, run, run_node

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

REDUCTIONS = {
    "ReduceL1": lambda x, **how: abs(x).sum(**how),
    "ReduceL2": lambda x, **how: np.sqrt((x * x).sum(**how)),
    "ReduceLogSum": lambda x, **how: np.log(x.sum(**how)),
    "ReduceLogSumExp": lambda x, **how: np.log(np.exp(x).sum(**how)),
    "ReduceMax": np.max,
    "ReduceMean": np.mean,
    "ReduceMin": np.min,
    "ReduceProd": np.prod,
    "ReduceSum": np.sum,
    "ReduceSumSquare": lambda x, **how: (x * x).sum(**how),
}


def check(op_type, inputs, *expected, **arguments):
    assert_at_every_level(*node_model(op_type, inputs, outputs=len(expected), **arguments), expected)


@pytest.mark.parametrize("axes", [(0,), (-1,), (2, 0), (0, 3), (1, 2), (0, 1, 2, 3), ()])
@pytest.mark.parametrize("op_type", REDUCTIONS)
def test_any_axes(op_type, axes):
    x = 1 + normal(0, 2, 1, 3, 70) / 10
    for keep in (False, True):
        expected = np.float32(REDUCTIONS[op_type](x.astype(np.float64), axis=axes, keepdims=keep))
        check(op_type, [x, ints(*axes)], expected, keepdims=keep, noop_with_empty_axes=1, dynamic=True)
        if axes:
            check(op_type, [x], expected, axes=axes, keepdims=keep, opset=11)


@pytest.mark.parametrize("op_type", REDUCTIONS)
def test_non_finite_values_and_scalars(op_type):
    x = np.float32([[1, np.nan, 2], [np.inf, 1, np.inf], [-np.inf] * 3, [-np.inf, 0, np.inf], [np.nan, 1, 1]])
    check(op_type, [x], REDUCTIONS[op_type](x, axis=1), axes=[1], keepdims=0, opset=11)
    check(op_type, [x.T.copy()], REDUCTIONS[op_type](x, axis=1), axes=[0], keepdims=0, opset=11)
    check(op_type, [np.float32(3)], REDUCTIONS[op_type](np.float32(3)))


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint8, np.int32, np.uint64, np.int64, np.float16])
def test_the_extremes_of_nothing_are_those_of_the_type(dtype):
    if dtype in (np.bool_, np.float16):
        lowest, highest = (False, True) if dtype == np.bool_ else (-np.inf, np.inf)
    else:
        lowest, highest = np.iinfo(dtype).min, np.iinfo(dtype).max
    check("ReduceMax", [np.zeros((2, 0), dtype), ints(1)], np.full((2, 1), lowest, dtype))
    check("ReduceMin", [np.zeros((0, 2, 3), dtype), ints(0, 2)], np.full((1, 2, 1), highest, dtype))


def test_integers_are_exact():
    check("ReduceSum", [ints(2**62, 1, 2)], ints(2**62 + 3))
    check("ReduceMean", [ints(2**63 - 1, 2**63 - 3)], ints(2**63 - 2))
    check("ReduceMean", [np.int32([-1, -2])], np.int32([-1]))
    check("ReduceL2", [np.int32([3 * 10**8, -4 * 10**8])], np.int32([5 * 10**8]))
    check("ReduceMax", [np.uint64([2**63 + 1, 5])], np.uint64([2**63 + 1]))
    check("CumSum", [ints(2**62, 1, 2), np.int32(0)], ints(2**62, 2**62 + 1, 2**62 + 3))


def test_long_sums_stay_accurate():
    x = np.full(1_000_000, 0.1, np.float32)
    check("ReduceSum", [x], np.float32([100_000]))
    assert run_node("CumSum", [x, np.int64(0)])[0][-1] == pytest.approx(100_000, rel=1e-6)


def test_log_sum_exp_does_not_overflow():
    x = np.float64([-np.inf, -2000, 2000, 2000, np.inf, np.inf, np.nan, 1])
    check("LogCumSumExp", [x], np.logaddexp.accumulate(x))
    check("ReduceLogSumExp", [x[:4]], np.float64([2000 + np.log(2)]))


def test_threads_change_nothing():
    x = normal(0, 9, 50, 300, dtype=np.float64)
    for op_type, inputs in {
        "ReduceSum": [x, ints(1)],
        "CumSum": [x, np.int64(1)],
        "TopK": [x, ints(3)],
    }.items():
        model, feeds = node_model(op_type, inputs, outputs=2 if op_type == "TopK" else 1)
        assert_same(run(model, feeds, threads=3), run(model, feeds), rtol=0, atol=0)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("exclusive", [0, 1])
@pytest.mark.parametrize("reverse", [0, 1])
@pytest.mark.parametrize("op_type", ["CumSum", "CumProd"])
def test_cumulative(op_type, axis, exclusive, reverse):
    x = 1 + normal(0, 3, 4, 70) / 10
    assert_at_every_level(*node_model(op_type, [x, np.int64(axis)], exclusive=exclusive, reverse=reverse))


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(("op_type", "function"), [("ArgMax", np.argmax), ("ArgMin", np.argmin)])
def test_positions_with_ties_and_nan(op_type, function, axis):
    x = np.random.default_rng(0).choice(np.float32([-np.inf, -1, 0, 1, np.inf] * 3 + [np.nan]), (7, 70))
    check(op_type, [x], function(x, axis), axis=axis, keepdims=0)
    last = x.shape[axis] - 1 - function(np.flip(x, axis), axis, keepdims=True)
    check(op_type, [x], last, axis=axis, select_last_index=1)


@pytest.mark.parametrize("k", [0, 1, 7, 300])
@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8, np.int64, np.uint64])
def test_top_k_is_stable(dtype, largest, k):
    x = np.random.default_rng(0).integers(-40, 40, (2, 300, 3)).astype(dtype)
    order = np.argsort(-x.astype(object) if largest else x, axis=1, kind="stable")[:, :k]
    check("TopK", [x, ints(k)], np.take_along_axis(x, order, 1), order, axis=1, largest=largest)


def test_top_k_puts_nan_above_all():
    x = np.float32([-0.0, np.nan, np.inf, 0, -np.inf])
    check("TopK", [x], x[[1, 2, 0, 3]], ints(1, 2, 0, 3), k=4, opset=9)
    check("TopK", [x, ints(5)], x[[4, 0, 3, 2, 1]], ints(4, 0, 3, 2, 1), largest=0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("opset", "axis"), [(13, 0), (13, 1), (13, -1), (11, 1), (6, 0)])
def test_softmax_family(opset, axis, dtype):
    x = 200 * normal(0, 2, 3, 70, dtype=dtype)
    x[0, 0, 0] = -np.inf
    axes = axis if opset >= 13 else tuple(range(axis, x.ndim))
    shifted = x.astype(np.float64) - x.max(axes, keepdims=True)
    logarithms = shifted - np.log(np.exp(shifted).sum(axes, keepdims=True))
    check("Softmax", [x], np.exp(logarithms).astype(dtype), axis=axis, opset=opset)
    check("LogSoftmax", [x], logarithms.astype(dtype), axis=axis, opset=opset)
    check("Hardmax", [x], (shifted == 0).astype(dtype), axis=axis, opset=opset)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "message"),
    [
        ("ReduceSum", [normal(0, 2), ints(1)], {}, "axis 1 is out of range for rank 1"),
        ("Softmax", [normal(0, 2)], {"axis": -2}, "axis -2 is out of range for rank 1"),
        ("CumSum", [normal(0, 2), ints(0, 0)], {}, "a single value is needed"),
        ("ArgMax", [normal(0, 0, 2)], {}, "axis 0 is empty"),
        ("TopK", [normal(0, 2), ints(3)], {"outputs": 2}, "k is 3"),
        ("TopK", [normal(0, 2), ints(-1)], {"outputs": 2}, "k is -1"),
    ],
)
def test_bad_arguments(op_type, inputs, attributes, message):
    with pytest.raises(sardonyx.Error, match=message):
        run_node(op_type, inputs, **attributes)
