"""NVIDIA's tensorrt package, and what it logs."""

import functools
import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sardonyx._tensorrt.device import Device
from sardonyx._tensorrt.errors import Unusable
from sardonyx._text import as_text

_OLDEST_VERSION = 11


def import_tensorrt() -> Any:
    try:
        trt = importlib.import_module("tensorrt")
    except (ImportError, OSError) as error:
        raise Unusable(
            f"the package tensorrt cannot be imported ({error}); install sardonyx[tensorrt]"
        ) from error
    # Any folder named tensorrt can be imported.
    version = getattr(trt, "__version__", "0")
    if int(version.partition(".")[0]) < _OLDEST_VERSION:
        raise Unusable(f"it needs TensorRT {_OLDEST_VERSION} or newer, but the package has version {version}")
    return trt


def is_available() -> bool:
    try:
        import_tensorrt()
        Device(0)
    except Unusable:
        return False
    return True


class Log:
    """What TensorRT logs while it is being listened to."""

    def __init__(self, is_printed: bool) -> None:
        self.is_printed = is_printed
        self.errors: list[str] = []

    def explain(self, failure: str) -> str:
        return f"{failure}: {' '.join(self.errors)}" if self.errors else failure


# TensorRT has one logger for the process, and also calls it from threads of its own.
_listeners: list[Log] = []


@contextmanager
def listen(is_printed: bool = False) -> Iterator[Log]:
    log = Log(is_printed)
    _listeners.append(log)
    try:
        yield log
    finally:
        _listeners.remove(log)


@functools.cache
def logger(trt: Any) -> Any:
    """It has to outlive every object of TensorRT's."""

    class Logger(trt.ILogger):  # type: ignore[misc]
        def log(self, severity: Any, message: str) -> None:
            listeners = list(_listeners)
            if severity in (trt.ILogger.Severity.INTERNAL_ERROR, trt.ILogger.Severity.ERROR):
                for listener in listeners:
                    listener.errors.append(message.strip())
            if any(listener.is_printed for listener in listeners):
                print(f"[TensorRT {severity.name}] {as_text(message.strip())}", file=sys.stderr)

    return Logger()
