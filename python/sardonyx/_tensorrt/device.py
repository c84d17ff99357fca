"""A GPU's memory and streams, through NVIDIA's cuda-bindings package."""

import importlib
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from numpy.typing import NDArray

from sardonyx._errors import RuntimeException
from sardonyx._tensorrt.errors import Unusable

#: What TensorRT asks of every tensor's address, also on the host.
ALIGNMENT = 256
_OLDEST_CAPABILITY = (7, 5)


class Device:
    """Raises Unusable unless the GPU of this number is there, and is new enough for TensorRT."""

    def __init__(self, number: int) -> None:
        try:
            self.cuda: Any = importlib.import_module("cuda.bindings.runtime")
            self._driver: Any = importlib.import_module("cuda.bindings.driver")
        except ImportError as error:
            raise Unusable(
                f"the package cuda-bindings cannot be imported ({error}); install sardonyx[tensorrt]"
            ) from error
        self.number = number
        try:
            count = self.call("cudaGetDeviceCount")
            if number >= count:
                raise Unusable(f"device_id is {number}, but the number of GPUs is {count}")
            properties = self.call("cudaGetDeviceProperties", number)
        except RuntimeException as error:
            raise Unusable(error.message) from error
        except RuntimeError as error:
            raise Unusable(f"CUDA's libraries cannot be loaded ({error})") from error
        name = properties.name.rstrip(b"\0").decode(errors="replace")
        self.description = f"{name} (compute capability {properties.major}.{properties.minor})"
        if (properties.major, properties.minor) < _OLDEST_CAPABILITY:
            raise Unusable(f"{self.description} is too old for TensorRT")

    def call(self, function: str, *arguments: object) -> Any:
        """Calls a function of the CUDA runtime, checks its status and returns its result, if it has one."""
        status, *results = getattr(self.cuda, function)(*arguments)
        if status == self.cuda.cudaError_t.cudaSuccess:
            return results[0] if results else None
        if status == self.cuda.cudaError_t.cudaErrorInsufficientDriver:
            raise RuntimeException("there is no NVIDIA driver, or it is too old for this version of CUDA")
        if status == self.cuda.cudaError_t.cudaErrorNoDevice:
            raise RuntimeException("the NVIDIA driver finds no GPU")
        if status == self.cuda.cudaError_t.cudaErrorMemoryAllocation:
            raise RuntimeException(f"GPU {self.number} is out of memory in {function}{arguments}")
        raise RuntimeException(f"{function} failed on GPU {self.number} with {status.name}")

    @contextmanager
    def current(self) -> Iterator[None]:
        """Other libraries in this thread rely on its context, so that is put back.

        cudaSetDevice would give a thread that had none a context on GPU 0, which takes memory there.
        """
        status, previous = self._driver.cuCtxGetCurrent()
        if status != self._driver.CUresult.CUDA_SUCCESS:
            raise RuntimeException(f"cuCtxGetCurrent failed with {status.name}")
        self.call("cudaSetDevice", self.number)
        try:
            yield
        finally:
            self._driver.cuCtxSetCurrent(previous)

    def release_with(self, owner: object, function: str, handle: object) -> "weakref.finalize[..., object]":
        def release() -> None:
            with self.current():
                self.call(function, handle)

        finalizer = weakref.finalize(owner, release)
        # The driver may be gone by then, and frees everything itself.
        finalizer.atexit = False
        return finalizer


class DeviceUser:
    """Holds objects of TensorRT's. Their destructors call CUDA, so the right GPU must be current."""

    def __init__(self, device: Device) -> None:
        self._device = device

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if is_finalizing():
            return
        attributes = vars(self)
        with suppress(RuntimeException), self._device.current():
            # The newest goes first, since it may rely on the others.
            while attributes:
                attributes.popitem()


class Buffer:
    """Device memory that grows as needed."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._start = self._capacity = 0
        self._release: weakref.finalize[..., object] | None = None
        self.address = 0

    def reserve(self, size: int, alignment: int = ALIGNMENT) -> int:
        """Returns the address, which is not null even for a size of zero. The content is lost."""
        needed = size + alignment
        if needed > self._capacity:
            self._capacity = 0
            if self._release:
                self._release()
            self._start = int(self._device.call("cudaMalloc", needed))
            self._release = self._device.release_with(self, "cudaFree", self._start)
            self._capacity = needed
        self.address = self._start + -self._start % alignment
        return self.address


class Stream:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._stream = device.call("cudaStreamCreateWithFlags", device.cuda.cudaStreamNonBlocking)
        device.release_with(self, "cudaStreamDestroy", self._stream)
        self.handle = int(self._stream)

    def upload(self, array: NDArray[Any], address: int) -> None:
        kind = self._device.cuda.cudaMemcpyKind.cudaMemcpyHostToDevice
        self._copy(address, array.ctypes.data, array.nbytes, kind)

    def download(self, address: int, array: NDArray[Any]) -> None:
        kind = self._device.cuda.cudaMemcpyKind.cudaMemcpyDeviceToHost
        self._copy(array.ctypes.data, address, array.nbytes, kind)

    def synchronize(self) -> None:
        self._device.call("cudaStreamSynchronize", self._stream)

    def _copy(self, target: int, source: int, size: int, kind: object) -> None:
        if size:
            self._device.call("cudaMemcpyAsync", target, source, size, kind, self._stream)
