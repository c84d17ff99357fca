"""What stands in for the private attributes of ONNX Runtime's sessions."""

from collections.abc import Callable
from typing import Any


class Derived:
    """Unlike a property, it may be assigned to, as programs and subclasses do with these names."""

    def __init__(self, derive: Callable[[Any], object]) -> None:
        self._derive = derive

    def __get__(self, session: object, _: type | None = None) -> Any:
        return self if session is None else self._derive(session)


class InnerSession:
    """The session, with the further names that ONNX Runtime's `_sess` has."""

    def __init__(self, session: object) -> None:
        self._outer = session

    def __getattr__(self, name: str) -> Any:
        getters = {
            "inputs_meta": "get_inputs",
            "outputs_meta": "get_outputs",
            "overridable_initializers": "get_overridable_initializers",
            "model_meta": "get_modelmeta",
            "session_options": "get_session_options",
            "get_profiling_start_time_ns": "get_profiling_start_time_ns",
        }
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._outer, getters[name])() if name in getters else getattr(self._outer, name)
