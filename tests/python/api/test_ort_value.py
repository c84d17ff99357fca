import ctypes
import gc
import weakref

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper

import sardonyx
from interpreter import succeeds
from models import assert_same, normal
from sardonyx import InvalidArgument, OrtValue

NUMPY_TYPES = "bool i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()  # noqa: SIM905
#: DLPack's code and bits for the types that NumPy cannot exchange.
OTHER_TYPES = {
    "bfloat16": (4, 16),
    "float8_e4m3fn": (10, 8),
    "float8_e4m3fnuz": (11, 8),
    "float8_e5m2": (12, 8),
    "float8_e5m2fnuz": (13, 8),
    "float8_e8m0fnu": (14, 8),
    "float6_e2m3fn": (15, 6),
    "float6_e3m2fn": (16, 6),
    "float4_e2m1fn": (17, 4),
    "int4": (0, 4),
    "uint4": (1, 4),
    "int2": (0, 2),
    "uint2": (1, 2),
}
on_both = pytest.mark.parametrize("ort", [sardonyx, onnxruntime], ids=lambda module: module.__name__)


class Loan(ctypes.Structure):
    """What a versioned capsule points at."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.CFUNCTYPE(None, ctypes.c_void_p)),
        ("flags", ctypes.c_uint64),
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
        ("byte_offset", ctypes.c_uint64),
    )


def open_capsule(source):
    capsule = source.__dlpack__(max_version=(1, 1))
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    return capsule, Loan.from_address(address)


@on_both
def test_a_value_describes_and_shares_an_array(ort):
    x = normal(0, 2, 3)
    value = ort.OrtValue.ortvalue_from_numpy(x)
    assert (value.shape(), value.data_type(), value.element_type()) == ([2, 3], "tensor(float)", 1)
    assert (value.data_ptr(), value.device_name(), value.tensor_size_in_bytes()) == (x.ctypes.data, "cpu", 24)
    assert (value.has_value(), value.is_tensor()) == (True, True)
    assert (value.is_tensor_sequence(), value.is_sparse_tensor()) == (False, False)
    assert value.__dlpack_device__() == (1, 0)
    assert np.shares_memory(value.numpy(), x)
    assert np.shares_memory(np.asarray(value), x)
    assert not np.shares_memory(np.array(value), x)
    assert_same(np.asarray(value, np.float64), x.astype(np.float64))
    assert_same(ort.OrtValue.ortvalue_from_numpy(x.T).numpy(), x.T)


@on_both
@pytest.mark.parametrize("element_type", [np.int64, np.dtype("int64"), TensorProto.INT64])
def test_a_new_value_is_updated_in_place(ort, element_type):
    value = ort.OrtValue.ortvalue_from_shape_and_type((2, 2), element_type)
    address, x = value.data_ptr(), np.arange(4).reshape(2, 2)
    for source, expected in [(x.T, x.T), (x.ravel(), x), (ort.OrtValue.ortvalue_from_numpy(-x), -x)]:
        value.update_inplace(source)
        assert_same(value.numpy(), expected)
    assert value.data_ptr() == address


@on_both
def test_bits_are_read_as_another_type(ort):
    bits = np.array([0x3F80, 0xC000], np.uint16)
    value = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, TensorProto.BFLOAT16)
    assert (value.data_type(), value.data_ptr()) == ("tensor(bfloat16)", bits.ctypes.data)
    if ort is sardonyx:
        assert_same(value.numpy(), np.array([1, -2], ml_dtypes.bfloat16))


@on_both
def test_devices(ort):
    devices = [ort.OrtDevice.make("cpu", 0), ort.OrtDevice.make("cuda", 2)]
    facts = [(d.device_type(), d.device_id(), d.device_vendor_id(), d.device_mem_type()) for d in devices]
    assert facts == [(0, 0, 0, 0), (1, 2, 0x10DE, 0)]


def test_strings_are_held_too():
    value = OrtValue.ortvalue_from_numpy(np.array(["a", "b"]))
    value.update_inplace(np.array(["longer than fits in a std::string itself", ""]))
    assert value.numpy().tolist() == ["longer than fits in a std::string itself", ""]
    with pytest.raises(BufferError, match="no type for str"):
        value.__dlpack__()


def test_an_update_may_overlap_its_source():
    x = np.arange(100_000, dtype=np.int32)
    OrtValue.ortvalue_from_numpy(x[1:]).update_inplace(x[:-1])
    assert_same(x[1:], np.arange(99_999, dtype=np.int32))


def test_mistakes_are_named():
    x = normal(0, 4)
    value = OrtValue.ortvalue_from_numpy(x)
    new, retyped = OrtValue.ortvalue_from_shape_and_type, OrtValue.ortvalue_from_numpy_with_onnx_type
    for mistake, error, message in [
        (lambda: OrtValue(x), TypeError, "made by a class method"),
        (lambda: OrtValue.ortvalue_from_numpy([1.0]), TypeError, "NumPy array, not list"),
        (lambda: OrtValue.ortvalue_from_numpy(x, "npu"), InvalidArgument, "'cpu' or 'cuda', not 'npu'"),
        (lambda: OrtValue.ortvalue_from_numpy(x, "cuda", -1), InvalidArgument, "no CUDA device -1"),
        (lambda: OrtValue.ortvalue_from_numpy(x, "gpu", 0, 0x1002), InvalidArgument, "must be NVIDIA"),
        (lambda: OrtValue.from_dlpack(None), TypeError, "__dlpack__"),
        (lambda: new([2, -1], np.float32), InvalidArgument, "negative length -1"),
        (lambda: new(["n"], np.float32), TypeError, "sequence of integers"),
        (lambda: new([2], 99), InvalidArgument, "no element type number 99"),
        (lambda: new([2], "datetime64[s]"), InvalidArgument, "no element type datetime64"),
        (lambda: retyped(x, TensorProto.BFLOAT16), InvalidArgument, "another size"),
        (lambda: retyped(x.view(np.uint8), TensorProto.INT4), InvalidArgument, "ml_dtypes"),
        (lambda: value.update_inplace(x[:3]), InvalidArgument, "holds 4 elements .* given 3"),
        (lambda: value.update_inplace(x.view(np.int32)), InvalidArgument, "float32, .* of int32"),
    ]:
        with pytest.raises(error, match=message):
            mistake()


def test_a_missing_device_is_an_error():
    with pytest.raises(sardonyx.EPFail, match="GPU 1000 cannot be used"):
        OrtValue.ortvalue_from_numpy(normal(0, 2), "cuda", 1000)


def test_read_only_memory_stays_so():
    x = np.frombuffer(bytes(8), np.float32)
    for value in [OrtValue.ortvalue_from_numpy(x), OrtValue.from_dlpack(x)]:
        assert value.data_ptr() == x.ctypes.data
        assert not value.numpy().flags.writeable
        assert not np.from_dlpack(value).flags.writeable
        assert np.from_dlpack(value, copy=True).flags.writeable
        with pytest.raises(InvalidArgument, match="read-only"):
            value.update_inplace(normal(0, 2))
        with pytest.raises(BufferError, match="read-only"):
            value.__dlpack__()


@pytest.mark.parametrize("dtype", NUMPY_TYPES)
@pytest.mark.parametrize("shape", [(), (2, 1, 3), (2, 0)])
def test_dlpack_with_numpy_both_ways(dtype, shape):
    x = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    value = OrtValue.from_dlpack(x)
    assert value.element_type() == helper.np_dtype_to_tensor_dtype(x.dtype)
    back = np.from_dlpack(value)
    assert_same(back, x)
    assert back.ctypes.data == x.ctypes.data


@pytest.mark.parametrize("name", OTHER_TYPES)
def test_dlpack_with_the_types_that_numpy_lacks(name):
    x = np.ones(3, getattr(ml_dtypes, name))
    capsule, loan = open_capsule(OrtValue.ortvalue_from_numpy(x))
    assert (loan.code, loan.bits, loan.lanes) == (*OTHER_TYPES[name], 1)
    assert loan.flags == (4 if loan.bits < 8 else 0)
    back = OrtValue.from_dlpack(capsule).numpy()
    assert (back.dtype, back.ctypes.data) == (x.dtype, x.ctypes.data)


def test_the_older_dlpack_with_onnxruntime_both_ways():
    x = normal(0, 2, 3)
    theirs = onnxruntime.OrtValue.from_dlpack(OrtValue.ortvalue_from_numpy(x))
    ours = OrtValue.from_dlpack(theirs)
    assert (ours.data_ptr(), ours.shape(), ours.data_type()) == (x.ctypes.data, [2, 3], "tensor(float)")


def test_dlpack_copies_only_when_asked():
    x = normal(0, 3)
    value = OrtValue.ortvalue_from_numpy(x)
    assert np.shares_memory(np.from_dlpack(value, device="cpu", copy=False), x)
    copy = np.from_dlpack(value, copy=True)
    assert not np.shares_memory(copy, x)
    assert_same(copy, x)
    with pytest.raises(BufferError, match="without a copy"):
        value.__dlpack__(dl_device=(2, 0), copy=False)


def test_dlpack_takes_only_dense_and_aligned_tensors():
    x = normal(0, 4, 6)
    for dense in [x[1:3], x[1:2, 2:], x[2].reshape(1, 6).T, x[:0, ::2]]:
        assert_same(OrtValue.from_dlpack(dense).numpy(), dense)
    for strided in [x.T, x[:, :3], x[::-1], np.broadcast_to(x[0], (2, 6))]:
        with pytest.raises(BufferError, match="not contiguous"):
            OrtValue.from_dlpack(strided)
    with pytest.raises(InvalidArgument, match="not aligned"):
        OrtValue.from_dlpack(np.zeros(9, np.uint8)[1:].view(np.float32))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"major": 2}, "version 2"),
        ({"device_type": 10}, "neither the CPU nor"),
        ({"lanes": 4}, "4 x 8 bits"),
        ({"code": 7}, "code 7"),
        ({"bits": 4}, "int4 tensor is packed"),
    ],
)
def test_a_capsule_of_another_kind_is_refused_and_stays_usable(change, message):
    x = np.arange(4, dtype=np.int8)
    capsule, loan = open_capsule(x)
    [(field, other)] = change.items()
    original = getattr(loan, field)
    setattr(loan, field, other)
    with pytest.raises(BufferError, match=message):
        OrtValue.from_dlpack(capsule)
    setattr(loan, field, original)
    assert_same(OrtValue.from_dlpack(capsule).numpy(), x)
    with pytest.raises(TypeError, match="unused DLPack capsule"):
        OrtValue.from_dlpack(capsule)


def test_a_capsules_offset_is_added():
    x = normal(0, 4)
    capsule, loan = open_capsule(x[:2])
    loan.byte_offset = 8
    assert_same(OrtValue.from_dlpack(capsule).numpy(), x[2:])


@pytest.mark.parametrize("make", [OrtValue.ortvalue_from_numpy, OrtValue.from_dlpack])
@pytest.mark.parametrize("derive", [lambda value: value, OrtValue.numpy, np.from_dlpack, OrtValue.__dlpack__])
def test_memory_lives_exactly_as_long_as_its_last_user(make, derive):
    x = normal(0, 3)
    alive = weakref.ref(x)
    user = derive(make(x))
    del x
    gc.collect()
    assert alive() is not None
    del user
    assert alive() is None


def test_a_consumer_may_release_without_the_gil():
    x = normal(0, 3)
    alive = weakref.ref(x)
    capsule, loan = open_capsule(OrtValue.ortvalue_from_numpy(x))
    del x
    rename = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)
    rename(("PyCapsule_SetName", ctypes.pythonapi))(capsule, None)
    # ctypes releases the GIL around this call.
    loan.deleter(ctypes.addressof(loan))
    assert alive() is None


def test_values_may_outlive_the_interpreter():
    code = """
import threading, numpy as np
from sardonyx import OrtValue
kept = [OrtValue.from_dlpack(np.ones(3)), np.from_dlpack(OrtValue.ortvalue_from_numpy(np.ones(3)))]
kept += [kept, kept[0].__dlpack__()]
started = threading.Event()
def churn():
    while True:
        OrtValue.from_dlpack(np.ones(9999)).update_inplace(np.ones(9999))
        started.set()
threading.Thread(target=churn, daemon=True).start()
assert started.wait(60)
"""
    assert succeeds(code).stderr == ""
