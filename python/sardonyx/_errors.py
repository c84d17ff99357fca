"""The exceptions, under ONNX Runtime's names and numbers."""

from typing import ClassVar

from sardonyx._text import as_text

#: What starts each item where a message has a list.
_ITEM = "\n  "


class Error(Exception):
    """The base of every error from loading or running a model."""

    code: ClassVar[int] = 1
    _status: ClassVar[str] = "FAIL"

    @property
    def message(self) -> str:
        """The text without the prefix that str() adds."""
        return _ITEM.join(map(as_text, super().__str__().split(_ITEM)))

    def __str__(self) -> str:
        # Code written for ONNX Runtime looks for the number and the status in the text.
        return f"[ONNXRuntimeError] : {self.code} : {self._status} : {self.message}"


class Fail(Error):
    """A failure of no other kind, such as a terminated run or a custom operator."""


class InvalidArgument(Error, ValueError):
    """A feed, an output name or an option is missing or wrong."""

    code, _status = 2, "INVALID_ARGUMENT"


class NoSuchFile(Error):
    """A model, its external data or a tensor file cannot be opened."""

    code, _status = 3, "NO_SUCHFILE"


class RuntimeException(Error):
    """A node cannot compute its result from the values that reached it."""

    code, _status = 6, "RUNTIME_EXCEPTION"


class InvalidProtobuf(Error):
    """A file is cut short, or is not ONNX."""

    code, _status = 7, "INVALID_PROTOBUF"


class NotImplemented(Error):
    """The model or the caller asks for something valid that Sardonyx does not do."""

    code, _status = 9, "NOT_IMPLEMENTED"


class InvalidGraph(Error):
    """The model breaks a rule of the standard, or uses an unknown operator."""

    code, _status = 10, "INVALID_GRAPH"


class EPFail(Error, RuntimeError):
    """A provider cannot be used, and falling back is switched off."""

    code, _status = 11, "EP_FAIL"


_BY_CODE = {kind.code: kind for kind in Error.__subclasses__()}


def make_error(code: int, message: str) -> Error:
    """The extension calls this for each C++ error."""
    return _BY_CODE[code](message)
