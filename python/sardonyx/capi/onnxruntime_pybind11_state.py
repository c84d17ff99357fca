"""The exceptions, options, values and `set_seed`, where ONNX Runtime has them."""

from sardonyx._environment import set_seed
from sardonyx._errors import (
    EPFail,
    Error,
    Fail,
    InvalidArgument,
    InvalidGraph,
    InvalidProtobuf,
    NoSuchFile,
    RuntimeException,
)
from sardonyx._errors import NotImplemented as NotImplemented
from sardonyx._session.devices import (
    OrtAllocatorType,
    OrtDeviceMemoryType,
    OrtEpDevice,
    OrtHardwareDevice,
    OrtHardwareDeviceType,
    OrtMemoryInfo,
    OrtMemType,
    get_ep_devices,
)
from sardonyx._session.metadata import ModelMetadata, NodeArg
from sardonyx._session.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from sardonyx._session.ort_value import OrtDevice, OrtValue
from sardonyx._session.value_vector import OrtValueVector


# Sardonyx raises none of these, but `except` clauses name them.
class NoModel(Error): ...


class EngineError(Error): ...


class ModelLoaded(Error): ...


class ModelLoadCanceled(Error): ...


class ModelRequiresCompilation(Error): ...


class NotFound(Error): ...


__all__ = [
    "EPFail",
    "EngineError",
    "ExecutionMode",
    "ExecutionOrder",
    "Fail",
    "GraphOptimizationLevel",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelLoadCanceled",
    "ModelLoaded",
    "ModelMetadata",
    "ModelRequiresCompilation",
    "NoModel",
    "NoSuchFile",
    "NodeArg",
    "NotFound",
    "OrtAllocatorType",
    "OrtDevice",
    "OrtDeviceMemoryType",
    "OrtEpDevice",
    "OrtHardwareDevice",
    "OrtHardwareDeviceType",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtValue",
    "OrtValueVector",
    "RunOptions",
    "RuntimeException",
    "SessionOptions",
    "get_ep_devices",
    "set_seed",
]
