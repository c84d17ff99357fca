"""The tuned loops against NumPy, at lengths that fill vectors and with values at the ends of each type."""

from fractions import Fraction

import numpy as np
import pytest
from onnx.helper import make_node, np_dtype_to_tensor_dtype

import sardonyx
from models import assert_same, load, make_model, node_model, normal
from sardonyx import _core

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

INTEGERS = [np.uint8, np.int8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]


@pytest.fixture(autouse=True, params=_core.summarize_cpu()["available_isas"])
def isa(request, monkeypatch):
    monkeypatch.setenv("SARDONYX_ISA", request.param)


def check(op_type, inputs, expected, **attributes):
    model, feeds = node_model(op_type, inputs, **attributes)
    (actual,) = load(model, threads=2).run(None, feeds)
    assert_same(actual, expected, rtol=0, atol=0)
    return actual


def integers(seed, dtype, bits, count=70):
    """Any that fit both the type and a signed integer of that many bits, with the ends of that range."""
    limits = np.iinfo(dtype)
    lowest, highest = max(limits.min, 1 - 2 ** (bits - 1)), min(limits.max, 2 ** (bits - 1) - 1)
    rng = np.random.default_rng(seed)
    values = rng.integers(lowest, highest, count, dtype) >> rng.integers(
        0, min(bits, limits.bits), count, dtype
    )
    values[:5] = lowest, highest, 0, 1, max(lowest, -1)
    return values


@pytest.mark.parametrize("dtype", INTEGERS)
def test_every_pair_of_integers(dtype):
    a, b = integers(0, dtype, 65)[:, None], integers(1, dtype, 65)
    functions = {
        "Add": np.add,
        "Sub": np.subtract,
        "Mul": np.multiply,
        "Max": np.maximum,
        "Min": np.minimum,
        "Equal": np.equal,
        "Greater": np.greater,
        "LessOrEqual": np.less_equal,
        "BitwiseAnd": np.bitwise_and,
        "BitwiseOr": np.bitwise_or,
        "BitwiseXor": np.bitwise_xor,
    }
    for op_type, function in functions.items():
        check(op_type, [a, b], function(a, b))
    shifts = np.arange(70, dtype=dtype)
    check("BitShift", [a, shifts], a << shifts, direction="LEFT")
    check("BitShift", [a, shifts], a >> shifts, direction="RIGHT")
    for op_type, function in {"Abs": np.abs, "Sign": np.sign, "BitwiseNot": np.invert}.items():
        check(op_type, [b], function(b))
    check("Clip", [b, dtype(3), dtype(90)], np.clip(b, 3, 90))
    check("Clip", [b, None, dtype(90)], np.minimum(b, 90))
    check("Clip", [b, dtype(3)], np.maximum(b, 3))


@pytest.mark.parametrize("bits", [32, 33, 65])
@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.int64])
def test_integer_division_is_exact_at_any_size(dtype, bits):
    a, b = integers(0, dtype, bits, 300)[:, None], integers(1, dtype, bits)
    b[b == 0] = 7
    rest = np.fmod(a, np.where(b == -1, 1, b))
    check("Mod", [a, b], rest, fmod=1)
    check("Mod", [a, b], np.mod(a, b))
    check("Div", [a, b], (a - rest) // b)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_squares_and_means_of_integers(dtype):
    x = integers(0, dtype, 65, 700)
    model = make_model([make_node("Pow", ["x", "two"], ["y"])], {"x": x}, ["y"], {"two": dtype(2)})
    assert_same(load(model).run(None, {"x": x})[0], x * x)
    rows = np.stack([x, np.full_like(x, np.iinfo(dtype).max)])
    means = [int(Fraction(sum(row), len(row))) for row in rows.tolist()]
    check("ReduceMean", [rows], np.array(means, dtype), axes=[1], keepdims=0, opset=13)


def test_a_late_division_by_zero_is_an_error():
    divisors = np.ones(50_000, np.int32)
    divisors[-40] = 0
    with pytest.raises(sardonyx.Error, match="divided by zero"):
        check("Div", [divisors, divisors], divisors)


@pytest.mark.parametrize("odd_one", [1, 0, np.inf, np.nan, 1e-30])
@pytest.mark.parametrize("real", [np.float32, np.float64])
def test_remainders_of_floats_are_exact(real, odd_one):
    b = real([*np.linspace(-9, 9, 64), 3, -3, odd_one])
    # Beside a multiple of the divisor, the quotient rounds to the wrong side.
    multiples = b[:64] * real(12345)
    a = real([*normal(0, 200) * 1000, 0, -0.0, 6, -6, 1e-42, *multiples, *np.nextafter(multiples, real(0))])[
        :, None
    ]
    for fmod, function in enumerate([np.mod, np.fmod]):
        expected = function(a, b)
        actual = check("Mod", [a, b], expected, fmod=fmod)
        assert (np.signbit(actual) == np.signbit(expected))[~np.isnan(expected)].all()


@pytest.mark.parametrize("largest", [2**31 - 128, 2**31, 2**62])
@pytest.mark.parametrize("real", [np.float32, np.float64])
def test_casts_between_floats_and_int64(real, largest):
    x = np.tile(normal(0, 100, dtype=real) * 1000, 200)
    x[-50:-48] = largest, -largest
    check("Cast", [x], x.astype(np.int64), to=np_dtype_to_tensor_dtype(np.dtype(np.int64)))
    whole = x.astype(np.int64) - 1
    check("Cast", [whole], whole.astype(real), to=np_dtype_to_tensor_dtype(np.dtype(real)))


@pytest.mark.parametrize("dtype", [np.bool_, np.float16, np.float32, np.int64, np.complex128])
@pytest.mark.parametrize(
    "shapes",
    [
        [(900, 1), (900, 3), (3,)],
        [(40, 1, 20), (1, 70, 1), (40, 70, 20)],
        [(5, 1, 7, 1, 2), (1, 9, 1, 3, 1), ()],
        [(3, 1), (9000,), (3, 1)],
    ],
    ids=str,
)
def test_operands_are_laid_out_for_any_broadcast(dtype, shapes):
    condition = normal(0, *shapes[0]) > 0
    x, y = (np.asarray(np.trunc(normal(seed, *shapes[seed]) * 2)).astype(dtype) for seed in (1, 2))
    check("Where", [condition, x, y], np.where(condition, x, y))


@pytest.mark.parametrize("dtype", [np.bool_, *INTEGERS])
def test_integers_become_float16_with_one_rounding(dtype):
    x = np.concatenate([integers(0, np.int64, 65), np.arange(-70_000, 70_000, 7)]).astype(dtype)
    check("Cast", [x], x.astype(np.float16), to=np_dtype_to_tensor_dtype(np.dtype(np.float16)))


def test_logic():
    a, b = normal(0, 50, 1) > 0, normal(1, 70) > 0
    for op_type, expected in {"And": a & b, "Or": a | b, "Xor": a ^ b, "Equal": a == b}.items():
        check(op_type, [a, b], expected)
    check("Not", [b], ~b)
    x = np.where(b, np.float32(np.nan), np.float32(np.inf))
    check("IsNaN", [x], b)
    check("IsInf", [x], ~b)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("greatest", [100, 46_340])
def test_a_real_square_of_integers(dtype, greatest):
    x = np.linspace(-greatest, greatest, 99).astype(dtype)
    model = make_model([make_node("Pow", ["x", "two"], ["y"])], {"x": x}, ["y"], {"two": np.float32(2)})
    assert_same(load(model).run(None, {"x": x}), [x * x])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("negative", "positive"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_only_infinities_are_infinite(dtype, negative, positive):
    x = np.tile(np.array([np.inf, -np.inf, np.nan, 0, np.finfo(dtype).max], dtype), 9)
    # The bits after an infinity's are a NaN that differs from it only in the last one.
    x = np.concatenate([x, (x.view(f"i{x.itemsize}") + 1).view(dtype)])
    model, feeds = node_model("IsInf", [x], detect_negative=negative, detect_positive=positive)
    expected = (x == -np.inf) & bool(negative) | (x == np.inf) & bool(positive)
    assert_same(load(model).run(None, feeds), [expected])


@pytest.mark.parametrize("side", [1, 5, 37])
def test_inverses(side):
    matrices = normal(side, 3, side, side, dtype=np.float64)
    model, feeds = node_model("Inverse", [matrices], domain="com.microsoft", domains={"com.microsoft": 1})
    assert_same(load(model).run(None, feeds), [np.linalg.inv(matrices)], rtol=1e-9, atol=1e-9)
