import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

import sardonyx
from models import assert_same, run_node

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

FLOAT8 = [
    ml_dtypes.float8_e4m3fn,
    ml_dtypes.float8_e4m3fnuz,
    ml_dtypes.float8_e5m2,
    ml_dtypes.float8_e5m2fnuz,
]
FINITE = [ml_dtypes.float4_e2m1fn, ml_dtypes.float6_e2m3fn, ml_dtypes.float6_e3m2fn]
NARROW_FLOATS = [np.float16, ml_dtypes.bfloat16, *FLOAT8, *FINITE]
NARROW_INTEGERS = [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2, ml_dtypes.uint2]
INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
E8M0 = ml_dtypes.float8_e8m0fnu


def cast(array, dtype, **attributes):
    return run_node("Cast", [array], to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), **attributes)[0]


def every_value(dtype):
    return np.arange(2 ** ml_dtypes.finfo(dtype).bits, dtype=f"u{np.dtype(dtype).itemsize}").view(dtype)


def assert_same_bits(actual, expected):
    """Any NaN stands for any other."""
    assert actual.dtype == expected.dtype
    is_nan = np.isnan(expected)
    np.testing.assert_array_equal(np.isnan(actual), is_nan)
    bits = f"u{expected.itemsize}"
    np.testing.assert_array_equal(actual.view(bits)[~is_nan], expected.view(bits)[~is_nan])


@pytest.mark.parametrize("wide", [np.float32, np.float64])
@pytest.mark.parametrize("dtype", [*NARROW_FLOATS, E8M0])
def test_every_narrow_float_widens_exactly(dtype, wide):
    assert_same_bits(cast(every_value(dtype), wide), every_value(dtype).astype(wide))


@pytest.mark.parametrize("wide", [np.float32, np.float64])
@pytest.mark.parametrize("dtype", NARROW_FLOATS)
def test_rounding_at_and_around_every_tie(dtype, wide):
    values = every_value(dtype).astype(np.float64)
    values = np.unique(np.abs(values[np.isfinite(values)]))
    values = np.append(values, 2 * values[-1] - values[-2])
    ties = ((values[1:] + values[:-1]) / 2).astype(np.float32)
    extremes = np.float32([1e-45, 3.4e38, np.inf, np.nan])
    x = np.concatenate([values[:-1], ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), extremes])
    x = np.concatenate([x, -x]).astype(np.float32)
    assert_same_bits(cast(x.astype(wide), dtype, saturate=0), x.astype(dtype))
    if dtype in FLOAT8:
        largest = float(ml_dtypes.finfo(dtype).max)
        assert_same_bits(cast(x.astype(wide), dtype), np.clip(x, -largest, largest).astype(dtype))


def test_wide_values_round_only_once():
    assert cast(np.float64([1 + 2**-11 + 2**-40]), np.float16) == 1 + 2**-10
    for dtype in (np.int64, np.uint64):
        x = np.array([2**62 + 2**54 + 1, 2**62 + 2**54], dtype)
        assert cast(x, ml_dtypes.bfloat16).astype(np.float64).tolist() == [2**62 + 2**55, 2**62]
    assert cast(np.int64([-(2**62) - 2**54 - 1]), ml_dtypes.bfloat16).astype(np.float64) == -(2**62) - 2**55


@pytest.mark.parametrize(
    ("mode", "saturate", "expected"),
    [
        ("up", 1, [0, 0, 127, 128, 128, 254, 254, 255]),
        ("down", 1, [0, 0, 127, 127, 127, 254, 254, 255]),
        ("nearest", 0, [255, 255, 127, 127, 128, 255, 255, 255]),
    ],
)
def test_powers_of_two(mode, saturate, expected):
    x = np.float32([0, 1e-42, 1, 1.25, 1.5, 3e38, np.inf, np.nan])
    assert cast(x, E8M0, round_mode=mode, saturate=saturate).view(np.uint8).tolist() == expected


@pytest.mark.parametrize("source", INTEGERS)
def test_integers_wrap_exactly(source):
    limits = np.iinfo(source)
    x = np.array([limits.min, limits.min + 1, 0, 1, 100, limits.max - 1, limits.max] * 100, source)
    for target in [*INTEGERS, np.bool_, np.float32, np.float64, np.float16]:
        assert_same(cast(x, target), x.astype(target), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", NARROW_INTEGERS)
def test_narrow_integers(dtype):
    limits = ml_dtypes.iinfo(dtype)
    x = np.arange(-20, 20)
    wrapped = (x - limits.min) % 2**limits.bits + limits.min
    assert cast(x, dtype).view(np.uint8).tolist() == (x % 2**limits.bits).tolist()
    assert cast(np.float32([limits.min, limits.max, limits.max + 2, np.nan]), dtype).tolist() == [
        limits.min,
        limits.max,
        0,
        0,
    ]
    for target in (np.int64, np.int8, np.float32):
        assert_same(cast(wrapped.astype(dtype), target), wrapped.astype(target))


def test_floats_truncate():
    assert cast(np.float32([-1.9, 1.9, -(2**31)]), np.int32).tolist() == [-1, 1, -(2**31)]
    assert cast(np.float64([2**63, 2**64 - 2048, 0.9]), np.uint64).tolist() == [2**63, 2**64 - 2048, 0]
    assert cast(np.float32([3e9]), np.uint32).tolist() == [3 * 10**9]
    assert cast(np.float32([0, -0.0, 0.1, np.nan]), np.bool_).tolist() == [False, False, True, True]


def test_numbers_to_strings():
    x = np.float32([1, 0.1, 100000, 1e20, np.nan, np.inf, -np.inf])
    assert cast(x, object).tolist() == ["1", "0.1", "100000", "1e+20", "NaN", "INF", "-INF"]
    assert cast(np.uint64([2**64 - 1]), object).tolist() == [str(2**64 - 1)]
    assert cast(np.array([True, False]), object).tolist() == ["1", "0"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_strings_have_eight_digits(dtype):
    x = np.frombuffer(np.random.default_rng(0).bytes(8000), dtype)
    x = x[np.isfinite(x)]
    assert cast(x, object).tolist() == [f"{number:.8g}" for number in x.tolist()]


def test_strings_to_numbers():
    texts = np.array(["+INF", "-inf", "nAn", " 1E3 ", "-.5"], object)
    assert_same(cast(texts, np.float32), np.float32([np.inf, -np.inf, np.nan, 1000, -0.5]))
    texts = np.array([str(2**63 - 1), str(-(2**63)), "100.5", "+7"], object)
    assert cast(texts, np.int64).tolist() == [2**63 - 1, -(2**63), 100, 7]


@pytest.mark.parametrize("text", ["", "12 monkeys", "+-1"])
def test_a_string_that_is_no_number_is_named(text):
    with pytest.raises(sardonyx.Error, match="is not a number") as error:
        cast(np.array([text], object), np.int32)
    assert f"'{text}'" in str(error.value)


def test_the_first_opset_names_the_type():
    assert_same(run_node("Cast", [np.float32([1.5])], opset=1, to="INT32"), [np.int32([1])])


def test_bit_cast_needs_equal_widths():
    assert_same(run_node("BitCast", [np.float32([1])], to=TensorProto.INT32), [np.int32([0x3F800000])])
    with pytest.raises(sardonyx.Error, match="float32 cannot be read as int64"):
        run_node("BitCast", [np.float32([1, 2])], to=TensorProto.INT64)


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize(
    "name", ["FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ", "FLOAT4E2M1"]
)
def test_many_floats_round_to_a_byte_as_their_doubles_do(name, saturate):
    # Every tie, and its two neighbours.
    x = ((np.arange(2**15, dtype=np.uint32)[:, None] << 17) + np.uint32([2**32 - 1, 0, 1])).view(np.float32)
    with np.errstate(invalid="ignore"):
        operands = x, np.float64(x)
    results = [
        run_node("Cast", [given], to=getattr(TensorProto, name), saturate=saturate)[0] for given in operands
    ]
    assert np.array_equal(*(result.view(np.uint8) for result in results))
