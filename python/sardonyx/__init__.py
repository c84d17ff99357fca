"""An ONNX inference runtime with the Python interface of ONNX Runtime."""

from sardonyx import _core, _naming
from sardonyx import capi as capi
from sardonyx import datasets as datasets
from sardonyx._environment import (
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_build_info,
    get_device,
    get_version_string,
    preload_dlls,
    set_default_logger_verbosity,
    set_global_thread_pool_sizes,
    set_seed,
)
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
from sardonyx._files.tensor_file import load_tensor, save_tensor
from sardonyx._session import old_pickles as _old_pickles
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
from sardonyx._session.io_binding import IOBinding
from sardonyx._session.log import set_default_logger_severity
from sardonyx._session.metadata import ModelMetadata, NodeArg
from sardonyx._session.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from sardonyx._session.ort_value import OrtDevice, OrtValue
from sardonyx._session.session import InferenceSession
from sardonyx._session.value_vector import OrtValueVector

__version__ = _core.VERSION

# NotImplemented is left out, so that `from sardonyx import *` does not hide the built-in.
__all__ = [
    "EPFail",
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "Fail",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelMetadata",
    "NoSuchFile",
    "NodeArg",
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
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_ep_devices",
    "get_version_string",
    "load_tensor",
    "preload_dlls",
    "save_tensor",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
]

_naming.publish_classes(globals(), [*__all__, "NotImplemented"])
_old_pickles.provide_old_names(globals())
