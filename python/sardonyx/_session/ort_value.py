"""Values that stay where they are, on the CPU or on a GPU."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from sardonyx import _core
from sardonyx._errors import InvalidArgument

#: A number of onnx.TensorProto, or a type of NumPy or ml_dtypes.
ElementType: TypeAlias = int | DTypeLike

#: The extension's number for the CPU. Any other is that of a CUDA device.
HOST = -1
_NVIDIA = 0x10DE


def device_number(device_type: str, device_id: int | None, vendor_id: int = -1) -> int:
    name = device_type.lower() if isinstance(device_type, str) else None
    if name == "cpu":
        return HOST
    if name not in ("cuda", "gpu"):
        raise InvalidArgument(f"The device type must be 'cpu' or 'cuda', not {device_type!r}.")
    if vendor_id not in (-1, _NVIDIA):
        raise InvalidArgument(f"The vendor of a GPU must be NVIDIA, {_NVIDIA:#x}, not {vendor_id:#x}.")
    if device_id is None or not 0 <= operator.index(device_id) < 2**31:
        raise InvalidArgument(f"There is no CUDA device {device_id}.")
    return operator.index(device_id)


@dataclass(frozen=True)
class OrtDevice:
    """The CPU, or a CUDA device."""

    _number: int

    @classmethod
    def make(cls, ort_device_name: str, device_id: int, vendor_id: int = -1) -> Self:
        return cls(device_number(ort_device_name, device_id, vendor_id))

    def __reduce__(self) -> tuple[Any, ...]:
        return self.make, ("cpu" if self._number == HOST else "cuda", self.device_id())

    def _get_c_device(self) -> Self:
        """Programs call this for run_with_ortvaluevector."""
        return self

    def device_id(self) -> int:
        return max(self._number, 0)

    def device_type(self) -> int:
        """0 for the CPU and 1 for a GPU."""
        return int(self._number != HOST)

    def device_vendor_id(self) -> int:
        return 0 if self._number == HOST else _NVIDIA

    def device_mem_type(self) -> int:
        """0, for a device's ordinary memory."""
        return 0


class OrtValue:
    """A tensor on the CPU or on a GPU, or any other output of a run. It keeps its memory alive."""

    def __init__(self, ortvalue: "_core.OrtValue | OrtValue") -> None:
        if isinstance(ortvalue, OrtValue):
            ortvalue = ortvalue._ortvalue
        if not isinstance(ortvalue, _core.OrtValue):
            raise TypeError("An OrtValue is made by a class method, such as OrtValue.ortvalue_from_numpy.")
        # The extension reads this attribute of a feed.
        self._ortvalue: _core.OrtValue = ortvalue

    def _get_c_value(self) -> Self:
        """Programs call this for OrtValueVector.push_back."""
        return self

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray[Any], /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> Self:
        """On the CPU, this shares the memory of a contiguous array of numbers. Anything else is copied."""
        return cls(_from_array(numpy_obj).to_device(device_number(device_type, device_id, vendor_id)))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: NDArray[Any], /, onnx_element_type: int) -> Self:
        """Reads the array's bits as another type of the same size."""
        return cls(_from_array(data).reinterpreted(onnx_element_type))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: ElementType,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> Self:
        """A tensor whose elements are not set."""
        device = device_number(device_type, device_id, vendor_id)
        return cls(_core.OrtValue.allocate(element_type, to_lengths(shape), device))

    @classmethod
    def from_dlpack(cls, data: object, /) -> Self:
        """Shares the memory of another library's contiguous tensor, or of a DLPack capsule."""
        return cls(_core.OrtValue.from_dlpack(data))

    def data_ptr(self) -> int:
        return self._ortvalue.pointer

    def device_name(self) -> str:
        return "cpu" if self._ortvalue.device == HOST else "cuda"

    def shape(self) -> list[int]:
        return self._ortvalue.shape

    def data_type(self) -> str:
        """As ONNX writes it: "tensor(float)"."""
        return self._ortvalue.type

    def element_type(self) -> int:
        """The number in onnx.TensorProto."""
        return self._ortvalue.element_type

    def tensor_size_in_bytes(self) -> int:
        return self._ortvalue.byte_size

    def has_value(self) -> bool:
        return self._ortvalue.kind != "none"

    def is_tensor(self) -> bool:
        return self._ortvalue.kind == "tensor"

    def is_tensor_sequence(self) -> bool:
        return self._ortvalue.kind == "sequence" and "map(" not in self._ortvalue.type

    def is_sparse_tensor(self) -> bool:
        """False: sparse tensors are made dense on loading."""
        return False

    def numpy(self) -> NDArray[Any]:
        """An array that shares the memory of a tensor on the CPU, and is a copy of one on a GPU."""
        if not self.is_tensor():
            raise InvalidArgument(f"Only a tensor can become an array, not {self!r}.")
        array: NDArray[Any] = self._ortvalue.numpy()
        return array

    def update_inplace(self, data: "NDArray[Any] | OrtValue") -> None:
        """Copies as many elements of the same type into the tensor, whose address stays the same."""
        self._ortvalue.copy_from(data._ortvalue if isinstance(data, OrtValue) else _from_array(data))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False and self._ortvalue.device != HOST:
            raise ValueError("A tensor on a GPU cannot become an array without a copy.")
        return np.asarray(self.numpy(), dtype) if copy is None else np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        return self._ortvalue.__dlpack__(
            stream=stream, max_version=max_version, dl_device=dl_device, copy=copy
        )

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._ortvalue.__dlpack_device__()

    def __repr__(self) -> str:
        if self.is_tensor():
            return f"<OrtValue {self._ortvalue.dtype}{self.shape()} on {self.device_name()}>"
        return f"<OrtValue {self.data_type() if self.has_value() else 'without a value'}>"


def to_lengths(shape: Sequence[int]) -> list[int]:
    try:
        return [operator.index(length) for length in shape]
    except TypeError:
        raise TypeError(f"A shape is a sequence of integers, not {shape!r}.") from None


def _from_array(array: object) -> _core.OrtValue:
    if not isinstance(array, np.ndarray | np.generic):
        raise TypeError(f"Expected a NumPy array, not {type(array).__name__}.")
    return _core.OrtValue.from_python(array)
