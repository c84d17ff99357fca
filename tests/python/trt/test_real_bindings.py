"""The provider's tests pass on mocks; these show that the mocks offer nothing that NVIDIA's packages lack.

They need no GPU, only: pip install --no-deps -r requirements/tensorrt.txt
"""

import importlib.util
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import mock_cuda
import mock_tensorrt
import pytest

from sardonyx._tensorrt.device import Device
from sardonyx._tensorrt.engine import DTYPES, _allocator_class
from sardonyx._tensorrt.errors import Unusable
from sardonyx._tensorrt.library import listen, logger

pytestmark = pytest.mark.slow


def public(kind):
    return {name: value for name, value in vars(kind).items() if not name.startswith("_")}


def check_tensorrt():
    import tensorrt_bindings as trt

    classes = "Builder IBuilderConfig ICudaEngine IExecutionContext INetworkDefinition IOptimizationProfile"
    for kind in [*classes.split(), "ITimingCache", "OnnxParser", "ParserError", "Runtime"]:
        members = public(getattr(mock_tensorrt, kind))
        assert members
        for name, member in members.items():
            if isinstance(member, property):
                assert isinstance(getattr(getattr(trt, kind), name), property)
            elif callable(member):
                # The bindings state their signatures only in their docstrings.
                signatures = re.findall(rf"{name}\((.*)\) ->", getattr(getattr(trt, kind), name).__doc__)
                real = [re.findall(r"(\w+): ", signature) for signature in signatures]
                ours = list(inspect.signature(member).parameters)
                assert ours in [names[: len(ours)] for names in real], (kind, name, signatures)
    assert set(mock_tensorrt.ITensor._fields) <= set(dir(trt.ITensor))
    assert callable(trt.init_libnvinfer_plugins)
    assert set(DTYPES) <= set(trt.DataType.__members__)
    for name in ("BuilderFlag", "TensorLocation", "TensorIOMode"):
        assert set(getattr(mock_tensorrt.Tensorrt, name).__members__) <= set(getattr(trt, name).__members__)

    with listen() as log:
        logger(trt).log(trt.ILogger.Severity.ERROR, "bad")
        logger(trt).log(trt.ILogger.Severity.WARNING, "odd")
    assert log.errors == ["bad"]
    allocator = _allocator_class(trt)(None)
    assert isinstance(allocator, trt.IOutputAllocator)
    for callback in ("reallocate_output_async", "notify_shape"):
        [documented] = re.findall(rf"def {callback}\(self, (.*)\)", trt.IOutputAllocator.__doc__)
        assert len(documented.split(",")) == len(inspect.signature(getattr(allocator, callback)).parameters)
    allocator.notify_shape("y", trt.Dims([2, 0]))
    assert allocator.shapes == {"y": (2, 0)}


def test_tensorrt(tmp_path):
    """The bindings are linked to gigabytes of libraries, for which empty ones stand in."""
    package = importlib.util.find_spec("tensorrt_bindings")
    if package is None:
        pytest.skip("tensorrt-cu13-bindings is not installed")
    extension = Path(package.origin).with_name("tensorrt.so")
    dynamic = subprocess.check_output(["readelf", "--wide", "--dynamic", "--dyn-syms", extension], text=True)
    symbols = re.findall(r"UND (\w*(?:Infer|NvOnnx|PluginRegistry)\w*)", dynamic)
    source = "".join(f"long {symbol}(void) {{ return 0; }}\n" for symbol in symbols)
    for library in re.findall(r"\[(libnv.*)\]", dynamic):
        subprocess.run(
            ["cc", "-shared", "-xc", "-", "-o", tmp_path / library], input=source.encode(), check=True
        )
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, __file__], env=environment, check=True)


def test_cuda():
    runtime = pytest.importorskip("cuda.bindings.runtime", reason="cuda-bindings is not installed")
    functions = {name[1:]: value for name, value in vars(mock_cuda.Cuda).items() if name.startswith("_cuda")}
    assert len(functions) == 9
    for name, function in functions.items():
        real = inspect.signature(getattr(runtime, name)).parameters
        assert len(real) == len(inspect.signature(function).parameters) - 1, name
    for status in mock_cuda.Status:
        assert getattr(runtime.cudaError_t, status.name) == status
        assert runtime.cudaError_t(status.value).name == status.name
    assert set(mock_cuda.Cuda.cudaMemcpyKind.__members__) <= set(runtime.cudaMemcpyKind.__members__)
    assert runtime.cudaStreamNonBlocking == mock_cuda.Cuda.cudaStreamNonBlocking
    properties = runtime.cudaDeviceProp()
    assert (properties.name.rstrip(b"\0"), properties.major, properties.minor) == (b"", 0, 0)
    assert int(runtime.cudaStream_t(7)) == 7
    with pytest.raises(Unusable, match=r"no NVIDIA driver|finds no GPU|the number of GPUs"):
        Device(999)


def test_the_driver():
    driver = pytest.importorskip("cuda.bindings.driver", reason="cuda-bindings is not installed")
    for name in ("cuCtxGetCurrent", "cuCtxSetCurrent"):
        ours = inspect.signature(getattr(mock_cuda.Driver(), name)).parameters
        assert list(inspect.signature(getattr(driver, name)).parameters) == list(ours)
    for status in mock_cuda.Driver.CUresult:
        assert driver.CUresult(status.value).name == status.name


if __name__ == "__main__":
    check_tensorrt()
