import math

import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node

import sardonyx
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

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

INTEGERS = [np.int8, np.uint8, np.int16, np.uint32, np.int32, np.int64, np.uint64]
SPECIAL = [-np.inf, -1e30, -100, -2.5, -1, -0.5, -0.0, 0, 1e-20, 0.5, 1, 1.5, 100, 1e30, np.inf, np.nan]
erfc = np.vectorize(math.erfc)


def check(op_type, inputs, expected, tolerance=1e-5, **arguments):
    assert_at_every_level(*node_model(op_type, inputs, **arguments), [expected], tolerance, tolerance / 10)


def extremes(dtype):
    limits = np.iinfo(dtype)
    values = {limits.min, limits.min + 1, max(limits.min, -7), max(limits.min, -1), 0, 1, 3, limits.max}
    return np.array(sorted(values), dtype)


def wrapped(values, dtype):
    """Python's unbounded integers, cut to the type."""
    return (np.asarray(values, object) % 2**64).astype(np.uint64).astype(dtype)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


UNARY = {
    "Celu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "Elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "Erf": lambda x: 1 - erfc(x),
    "Exp": np.exp,
    "Gelu": lambda x: x * erfc(-x / math.sqrt(2)) / 2,
    "HardSigmoid": lambda x: np.clip(x / 5 + 0.5, 0, 1),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "LeakyRelu": lambda x: np.where(x > 0, x, x / 100),
    "Log": np.log,
    "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "Relu": lambda x: np.maximum(x, 0),
    "Round": np.round,
    "Sigmoid": sigmoid,
    "Sign": np.sign,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Sqrt": np.sqrt,
    "Swish": lambda x: x * sigmoid(x),
    "Tanh": np.tanh,
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("op_type", UNARY)
def test_unary_at_the_extremes(op_type, dtype):
    x = np.array(SPECIAL, dtype)
    check(op_type, [x], UNARY[op_type](x.astype(np.float64)).astype(dtype))


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_unary_on_integers(dtype):
    x = extremes(dtype)
    for op_type, expected in {"Abs": abs(x), "Neg": -x, "Sign": np.sign(x), "BitwiseNot": ~x}.items():
        check(op_type, [x], expected)
    check("Relu", [x], np.maximum(x, 0))
    check("Shrink", [x], np.where(x < -2, x + 1, np.where(x > 2, x - 1, 0)), lambd=2.0, bias=1.0)
    check("Shrink", [np.array([-4, 0, 4], dtype)], np.array([-2, 0, 2], dtype), bias=1.5)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((), ()),
        ((3, 700), ()),
        ((3, 1), (1, 700)),
        ((2, 1, 5, 1), (3, 1, 4)),
        ((5, 1, 1), (2, 5, 7, 3)),
        ((0, 3), (1, 3)),
        ((1,), (2, 0)),
    ],
)
@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.int32, np.float32, np.float64])
def test_broadcasting(a, b, dtype):
    x, y = (10 * normal(0, *a)).astype(dtype), (10 * normal(1, *b)).astype(dtype)
    check("Sub", [x, y], x - y, dynamic=True)
    check("Less", [x, y], x < y)
    check("Where", [x > 0, y, x], np.where(x > 0, y, x))


def test_threads_split_rows_anywhere():
    x, y = np.arange(7 * 13001).reshape(7, 1, 13001), np.arange(35).reshape(7, 5, 1)
    assert_same(run(*node_model("Mul", [x, y]), threads=3), [x * y])
    assert_same(run(*node_model("Less", [x * y, x + y]), threads=3), [x * y < x + y])
    assert_same(
        run(*node_model("Cast", [x * y], to=TensorProto.DOUBLE), threads=3), [(x * y).astype(np.float64)]
    )


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_arithmetic_wraps_and_never_traps(dtype):
    x, y = extremes(dtype)[:, None], extremes(dtype)[extremes(dtype) != 0]
    a, b = x.astype(object), y.astype(object)
    quotient = abs(a) // abs(b) * np.where((a < 0) == (b < 0), 1, -1)
    results = {
        "Add": a + b,
        "Sub": a - b,
        "Mul": a * b,
        "Div": quotient,
        "Mod": a % b,
        "Max": np.maximum(a, b),
    }
    for op_type, expected in results.items():
        check(op_type, [x, y], wrapped(expected, dtype))
    check("Mod", [x, y], wrapped(a - quotient * b, dtype), fmod=1)
    check("GreaterOrEqual", [x, y], x >= y)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_shifts_by_any_amount(dtype):
    bits = np.iinfo(dtype).bits
    x, y = extremes(dtype)[:, None], wrapped([0, 1, bits - 1, bits, bits + 1, 100, -1], dtype)
    amounts = np.array([n if 0 <= n < bits else bits for n in y.tolist()], object)
    check("BitShift", [x, y], wrapped(x.astype(object) << amounts, dtype), direction="LEFT")
    check("BitShift", [x, y], wrapped(x.astype(object) >> amounts, dtype), direction="RIGHT")


@pytest.mark.parametrize("op_type", ["Div", "Mod"])
def test_integer_division_by_zero_is_an_error(op_type):
    with pytest.raises(sardonyx.Error, match="divided by zero"):
        run_node(op_type, [ints(1, 2), ints(1, 0)])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_binary_at_the_extremes(dtype):
    x, y = np.array(SPECIAL, dtype)[:, None], np.array(SPECIAL, dtype)
    results = {
        "Max": np.maximum,
        "Min": np.minimum,
        "Mod": np.mod,
        "Pow": np.power,
        "LessOrEqual": np.less_equal,
    }
    for op_type, function in results.items():
        check(op_type, [x, y], function(x, y))
    check("Mod", [x, y], np.fmod(x, y), fmod=1)


def test_powers_of_mixed_types():
    check("Pow", [ints(3, 2, -1, -1, 1), ints(39, -1, -3, -2, -5)], ints(3**39, 0, -1, 1, 1))
    check("Pow", [np.int32([-1, -2]), np.uint64([2**63 + 1, 3])], np.int32([-1, -8]))
    check("Pow", [np.int32([9, 10]), np.float32(0.5)], np.int32([3, 3]))
    check("Pow", [np.float32([-1]), ints(2**24 + 1)], np.float32([-1]))
    check("Pow", [np.float32([-3, 2]), ints(3)], np.float32([-27, 8]))


def test_strings_and_complex_numbers():
    words, word = np.array([["a", "b" * 40], ["b" * 40, ""]], object), np.array(["b" * 40], object)
    check("Equal", [words, word], words == word)
    condition = np.array([[True], [False]])
    check("Where", [condition, words, word], np.where(condition, words, word))
    for dtype in (np.complex64, np.complex128):
        x, y = np.array([1 + 2j, 3j], dtype), np.array(5 - 1j, dtype)
        check("Where", [condition, x, y], np.where(condition, x, y))


@pytest.mark.parametrize("count", [1, 2, 3])
def test_any_number_of_inputs(count):
    inputs = [normal(0, 2, 1, 1), normal(1, 3, 1), normal(2, 4)][:count]
    stacked = np.stack(np.broadcast_arrays(*inputs))
    for op_type, function in {"Sum": np.sum, "Mean": np.mean, "Max": np.max, "Min": np.min}.items():
        check(op_type, inputs, function(stacked, axis=0))


def test_the_mean_of_large_halves_does_not_overflow():
    check("Mean", [np.float16([60000])] * 2, np.float16([60000]))


def test_old_broadcasting():
    x, y = normal(0, 2, 3, 3, 3), normal(1, 3)
    check("Add", [x, y], x + y[:, None, None], opset=6, broadcast=1, axis=1)
    check("Div", [x, y], x / y, opset=6, broadcast=1)
    check("Greater", [x, y], x > y[:, None], opset=6, broadcast=1, axis=2)
    check("Mul", [x, x], x * x, opset=1, consumed_inputs=[0, 0])
    check("PRelu", [x, y], np.where(x < 0, x * y[:, None, None], x), opset=6)
    check("PRelu", [x, y], np.where(x < 0, x * y, x), opset=7)
    with pytest.raises(sardonyx.Error, match=r"\[3, 3\] does not fit in \[2, 3, 3, 3\] at axis 3"):
        run_node("Add", [x, normal(1, 3, 3)], opset=6, broadcast=1, axis=3)


def test_clip():
    x = np.float32([-np.inf, -2, 0, 2, np.inf, np.nan])
    greatest = np.finfo(np.float32).max
    check("Clip", [x], np.clip(x, -greatest, greatest))
    check("Clip", [x, None, np.float32(1)], np.clip(x, -greatest, 1))
    check("Clip", [x, np.float32(1), np.float32(-1)], np.float32([-1] * 5 + [np.nan]))
    check("Clip", [x], np.clip(x, -1, greatest), opset=6, min=-1.0)
    check("Clip", [extremes(np.uint64), np.uint64(2)], np.maximum(extremes(np.uint64), 2))


@pytest.mark.parametrize(
    ("op_type", "inputs", "message"),
    [
        ("Add", [normal(0, 2, 3), normal(0, 4)], r"\[2, 3\] and \[4\] cannot be broadcast"),
        ("Clip", [normal(0, 2), normal(0, 2)], "a bound must be a single value"),
        ("SwiGLU", [normal(0, 2, 3), normal(0, 3)], "both inputs must have one shape"),
    ],
)
def test_bad_shapes(op_type, inputs, message):
    for dynamic in (False, True):
        with pytest.raises(sardonyx.Error, match=message):
            run_node(op_type, inputs, dynamic=dynamic)


@pytest.mark.parametrize("op_type", ["Div", "Mod", "Min", "Max", "Equal", "Less", "GreaterOrEqual"])
@pytest.mark.parametrize("offset", [0, -5])
@pytest.mark.parametrize("operand", ["three", "minus_three", "other"])
def test_arithmetic_on_lengths_has_the_same_result_at_any_length(op_type, offset, operand):
    nodes = [
        make_node("Shape", ["x"], ["shape"], end=1),
        make_node("Shape", ["x"], ["other"], start=1),
        make_node("Add", ["shape", "offset"], ["shifted"]),
        make_node(op_type, ["shifted", operand], ["result"]),
        make_node("Cast", ["result"], ["y"], to=TensorProto.INT32),
    ]
    for length in (0, 3, 4, 8):
        feeds = {"x": np.zeros((length, 3), np.float32)}
        constants = {"offset": ints(offset), "three": ints(3), "minus_three": ints(-3)}
        assert_at_every_level(make_model(nodes, feeds, ["y"], constants, dynamic=True), feeds)


def test_exporters_shape_arithmetic_stays_symbolic():
    nodes = [
        make_node("Shape", ["x"], ["shape"]),
        make_node("Cast", ["shape"], ["narrow"], to=TensorProto.INT32),
        make_node("Cast", ["narrow"], ["wide"], to=TensorProto.INT64),
        make_node("Mul", ["wide", "six"], ["larger"]),
        make_node("Div", ["larger", "six"], ["same"]),
        make_node("Concat", ["same", "minus_one"], ["target"], axis=0),
        make_node("Equal", ["target", "minus_one"], ["is_free"]),
        make_node("Not", ["is_free"], ["is_given"]),
        make_node("Neg", ["target"], ["negated"]),
        make_node("Where", ["is_given", "target", "negated"], ["lengths"]),
        make_node("Expand", ["row", "lengths"], ["y"]),
    ]
    feeds = {"x": normal(0, 2, 3)}
    constants = {"six": ints(6), "minus_one": ints(-1), "row": normal(1, 4)}
    model = make_model(nodes, feeds, ["y"], constants, dynamic=True)
    assert load(model).get_outputs()[0].shape == ["x_0", "x_1", 4]
    assert_at_every_level(model, feeds)
