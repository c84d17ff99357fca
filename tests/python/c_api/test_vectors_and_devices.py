"""OrtValueVector, OrtMemoryInfo and get_ep_devices, used in the same way on both runtimes."""

import numpy as np
import onnxruntime
import pytest

import sardonyx

both = pytest.mark.parametrize("runtime", [sardonyx, onnxruntime])
MODEL = sardonyx.datasets.get_example("mul_1.onnx")
X = np.full((3, 2), 2, np.float32)
Y = [[2, 4], [6, 8], [10, 12]]


def vector(runtime, *arrays):
    values = runtime.capi.onnxruntime_pybind11_state.OrtValueVector()
    values.reserve(len(arrays))
    for array in arrays:
        values.push_back(runtime.OrtValue.ortvalue_from_numpy(array)._get_c_value())
    return values


@both
@pytest.mark.parametrize("is_given", [False, True])
def test_a_run_on_vectors(runtime, is_given):
    y = np.zeros_like(X)
    fetches = vector(runtime, *[y] * is_given)
    devices = [runtime.OrtDevice.make("cpu", 0)._get_c_device()]
    runtime.InferenceSession(MODEL).run_with_ortvaluevector(
        runtime.RunOptions(), ["X"], vector(runtime, X), ["Y"], fetches, devices
    )
    assert (len(fetches), fetches.element_type_at(0), y.any()) == (1, 1, is_given)
    assert runtime.OrtValue(fetches[0]).numpy().tolist() == Y
    again = vector(runtime)
    again.push_back(fetches.dlpack_at(0))
    again.push_back(*fetches.to_dlpacks(None))
    assert [value.numpy().tolist() for value in again] == [Y, Y]


@both
def test_bound_outputs_as_a_vector(runtime):
    session = runtime.InferenceSession(MODEL)
    binding = session.io_binding()
    binding.bind_cpu_input("X", X)
    binding.bind_output("Y")
    session.run_with_iobinding(binding)
    assert [value.numpy().tolist() for value in binding.get_outputs_as_ortvaluevector()] == [Y]


def test_a_vector_must_match_its_names():
    with pytest.raises(sardonyx.InvalidArgument, match="1 names, but 0 values"):
        sardonyx.InferenceSession(MODEL).run_with_ortvaluevector(
            None, ["X"], vector(sardonyx), ["Y"], vector(sardonyx), []
        )


@both
@pytest.mark.parametrize(
    ("name", "expected"), [("Cpu", (0, 0, 0)), ("Cuda", (1, 0x10DE, 0)), ("CudaPinned", (1, 0x10DE, 5))]
)
def test_memory_is_described(runtime, name, expected):
    info = runtime.OrtMemoryInfo(
        name, runtime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 1, runtime.OrtMemType.CPU
    )
    assert (info.name, int(info.allocator_type), int(info.mem_type)) == (name, 1, -1)
    assert (info.device_id, info.device_vendor_id, int(info.device_mem_type)) == expected


@both
def test_the_cpu_is_a_device(runtime):
    [cpu] = [device for device in runtime.get_ep_devices() if device.ep_name == "CPUExecutionProvider"]
    assert (cpu.device.type, cpu.ep_options) == (runtime.OrtHardwareDeviceType.CPU, {})
