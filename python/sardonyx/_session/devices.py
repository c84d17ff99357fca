"""Descriptions of memory and of devices, under ONNX Runtime's names."""

import enum
import operator
from dataclasses import dataclass, field

from sardonyx._errors import InvalidArgument
from sardonyx._session.ort_value import OrtDevice


class OrtAllocatorType(enum.IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(enum.IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = CPU_OUTPUT
    DEFAULT = 0


class OrtDeviceMemoryType(enum.IntEnum):
    DEFAULT = 0
    HOST_ACCESSIBLE = 5


class OrtHardwareDeviceType(enum.IntEnum):
    CPU = 0
    GPU = 1
    NPU = 2


class OrtMemoryInfo:
    """A kind of memory: "Cpu", "Cuda" or "CudaPinned"."""

    def __init__(
        self, name: str, allocator_type: OrtAllocatorType, device_id: int, mem_type: OrtMemType, /
    ) -> None:
        if name not in ("Cpu", "Cuda", "CudaPinned"):
            raise InvalidArgument(f"The memory must be 'Cpu', 'Cuda' or 'CudaPinned', not {name!r}.")
        device = OrtDevice.make("cpu" if name == "Cpu" else "cuda", operator.index(device_id))
        self.name = name
        self.allocator_type = OrtAllocatorType(allocator_type)
        self.mem_type = OrtMemType(mem_type)
        self.device_id = device.device_id()
        self.device_vendor_id = device.device_vendor_id()
        self.device_mem_type = OrtDeviceMemoryType["HOST_ACCESSIBLE" if name == "CudaPinned" else "DEFAULT"]


@dataclass(frozen=True)
class OrtHardwareDevice:
    type: OrtHardwareDeviceType = OrtHardwareDeviceType.CPU
    vendor: str = ""
    vendor_id: int = 0
    device_id: int = 0
    metadata: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class OrtEpDevice:
    """A provider, and a device that it runs on."""

    ep_name: str = "CPUExecutionProvider"
    ep_vendor: str = "Sardonyx"
    ep_metadata: dict[str, str] = field(default_factory=dict)
    ep_options: dict[str, str] = field(default_factory=dict)
    device: OrtHardwareDevice = field(default_factory=OrtHardwareDevice)


def get_ep_devices() -> list[OrtEpDevice]:
    """Only the CPU. A GPU is chosen by the name of its provider."""
    return [OrtEpDevice()]
