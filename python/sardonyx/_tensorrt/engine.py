"""Running an engine."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sardonyx._errors import RuntimeException
from sardonyx._tensorrt.device import ALIGNMENT, Buffer, Device, DeviceUser, Stream
from sardonyx._tensorrt.errors import Unusable
from sardonyx._tensorrt.library import Log, listen, logger
from sardonyx._tensorrt.profile import Profile

#: NumPy's names for the types that an input or output can have, by TensorRT's.
DTYPES = {
    "FLOAT": "float32",
    "HALF": "float16",
    "BF16": "bfloat16",
    "FP8": "float8_e4m3fn",
    "INT8": "int8",
    "UINT8": "uint8",
    "INT32": "int32",
    "INT64": "int64",
    "BOOL": "bool",
}


class Engine(DeviceUser):
    """Any number of threads may run it at once."""

    def __init__(
        self, trt: Any, device: Device, serialized: bytes | memoryview, profile: Profile, log: Log
    ) -> None:
        # Teaches NumPy the names of the narrow floats.
        import ml_dtypes  # noqa: F401

        super().__init__(device)
        self.profile = profile
        # The runtime has to outlive its engine.
        self._runtime = trt.Runtime(logger(trt))
        engine = self._runtime.deserialize_cuda_engine(serialized)
        if engine is None:
            raise Unusable(log.explain("TensorRT cannot load the engine"))
        self._new_context = functools.partial(_Context, trt, device, engine)
        self._idle = [self._new_context(log)]

    def run(self, feeds: Mapping[str, NDArray[Any]], wanted: Sequence[str]) -> dict[str, NDArray[Any]]:
        with self._device.current(), listen() as log:
            try:
                context = self._idle.pop()
            except IndexError:
                context = self._new_context(log)
            results = context.run(feeds, wanted, log)
        # A context whose run has failed is in no known state, and does not come back.
        self._idle.append(context)
        return results


class _Outputs:
    """TensorRT asks for each output's memory during the run, since only then are some shapes known."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self.buffers: dict[str, Buffer] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        #: An exception cannot pass through TensorRT.
        self.failure: str | None = None

    def reallocate_output_async(self, name: str, memory: int, size: int, alignment: int, stream: int) -> int:
        try:
            return self.buffers.setdefault(name, Buffer(self._device)).reserve(size, max(alignment, 1))
        except RuntimeException as error:
            self.failure = error.message
            return 0

    def notify_shape(self, name: str, shape: Sequence[int]) -> None:
        self.shapes[name] = tuple(shape)


@functools.cache
def _allocator_class(trt: Any) -> Any:
    class Allocator(_Outputs, trt.IOutputAllocator):  # type: ignore[misc]
        def __init__(self, device: Device) -> None:
            trt.IOutputAllocator.__init__(self)
            _Outputs.__init__(self, device)

    return Allocator


class _Context(DeviceUser):
    """What one run needs for itself: TensorRT's context, a stream, and memory for inputs and outputs."""

    def __init__(self, trt: Any, device: Device, engine: Any, log: Log) -> None:
        super().__init__(device)
        self._context = engine.create_execution_context()
        _require(self._context is not None, "make a context", log)
        self._stream = Stream(device)
        names = [engine.get_tensor_name(i) for i in range(engine.num_io_tensors)]
        self._dtypes = {name: np.dtype(DTYPES[engine.get_tensor_dtype(name).name]) for name in names}
        # Tensors that are shapes.
        self._on_host = {
            name for name in names if engine.get_tensor_location(name) == trt.TensorLocation.HOST
        }
        self._inputs = {
            name: Buffer(device) for name in names if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT
        }
        outputs = [name for name in names if name not in self._inputs]
        self._host_outputs = [name for name in outputs if name in self._on_host]
        self._outputs: _Outputs = _allocator_class(trt)(device)
        for name in outputs:
            if name not in self._on_host:
                _require(self._context.set_output_allocator(name, self._outputs), f"allocate '{name}'", log)

    def run(
        self, feeds: Mapping[str, NDArray[Any]], wanted: Sequence[str], log: Log
    ) -> dict[str, NDArray[Any]]:
        arrays = {name: np.asarray(feeds[name], self._dtypes[name], order="C") for name in self._inputs}
        for name in self._on_host.intersection(arrays):
            aligned = _aligned_array(arrays[name].shape, self._dtypes[name])
            aligned[...] = arrays[name]
            arrays[name] = aligned
        for name, array in arrays.items():
            self._feed(name, array, log)
        try:
            unspecified = self._context.infer_shapes()
        except RuntimeError as error:
            raise RuntimeException(
                log.explain("TensorRT finds that the inputs' shapes do not agree")
            ) from error
        _require(not unspecified, f"run without {unspecified}", log)
        for name in self._host_outputs:
            arrays[name] = _aligned_array(tuple(self._context.get_tensor_shape(name)), self._dtypes[name])
            _require(self._context.set_tensor_address(name, arrays[name].ctypes.data), f"take '{name}'", log)

        has_started = self._context.execute_async_v3(self._stream.handle)
        try:
            if self._outputs.failure:
                raise RuntimeException(self._outputs.failure)
            _require(has_started, "run the engine", log)
            return {name: self._fetch(name, arrays) for name in wanted}
        finally:
            self._stream.synchronize()

    def _feed(self, name: str, array: NDArray[Any], log: Log) -> None:
        _require(
            self._context.set_input_shape(name, array.shape), f"take '{name}' as {list(array.shape)}", log
        )
        if name in self._on_host:
            address = array.ctypes.data
        else:
            address = self._inputs[name].reserve(array.nbytes)
            self._stream.upload(array, address)
        _require(self._context.set_tensor_address(name, address), f"take '{name}'", log)

    def _fetch(self, name: str, on_host: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
        """The array is filled once the stream has been synchronized."""
        if name in on_host:
            return on_host[name]
        array = np.empty(self._outputs.shapes[name], self._dtypes[name])
        if array.size:
            self._stream.download(self._outputs.buffers[name].address, array)
        return array


def _aligned_array(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    memory = np.empty(math.prod(shape) * dtype.itemsize + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, offset=-memory.ctypes.data % ALIGNMENT)


def _require(has_worked: bool, action: str, log: Log) -> None:
    if not has_worked:
        raise RuntimeException(log.explain(f"TensorRT cannot {action}"))
