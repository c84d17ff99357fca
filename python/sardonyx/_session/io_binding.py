"""Running a model on values that stay where they are."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from sardonyx import _core
from sardonyx._errors import InvalidArgument
from sardonyx._session.metadata import NodeArg
from sardonyx._session.options import RunOptions
from sardonyx._session.ort_value import HOST, ElementType, OrtValue, device_number, to_lengths
from sardonyx._session.value_vector import OrtValueVector


class _Session(Protocol):
    """What binding needs of an InferenceSession."""

    def get_inputs(self) -> list[NodeArg]: ...
    def get_outputs(self) -> list[NodeArg]: ...
    def get_overridable_initializers(self) -> list[NodeArg]: ...
    def _run_bound(
        self,
        feeds: Mapping[str, _core.OrtValue],
        bindings: dict[str, _core.OrtValue | int],
        run_options: RunOptions | None,
    ) -> list[_core.OrtValue]: ...


class IOBinding:
    """The inputs of a session's runs, and the places of their outputs. Use one for each thread."""

    def __init__(self, session: _Session) -> None:
        inputs = session.get_inputs() + session.get_overridable_initializers()
        self._input_names = [value.name for value in inputs]
        self._output_names = [value.name for value in session.get_outputs()]
        self._feeds: dict[str, _core.OrtValue] = {}
        # A tensor to fill, or the device on which each run allocates a new one.
        self._places: dict[str, _core.OrtValue | int] = {}
        self._outputs: dict[str, _core.OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        """A contiguous array is not copied, so each run reads what it holds then."""
        self._bind_input(name, OrtValue.ortvalue_from_numpy(arr_on_cpu)._ortvalue)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int | None,
        element_type: ElementType,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """The memory must hold the tensor in row-major order, and outlive the runs."""
        self._bind_input(name, _at_pointer(name, device_type, device_id, element_type, shape, buffer_ptr))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_input(name, _unwrap(name, ortvalue))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int | None = 0,
        element_type: ElementType | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Each run fills the memory at `buffer_ptr`, or without one makes a new value on the device."""
        if buffer_ptr is None:
            self._bind_output(name, device_number(device_type, device_id))
        elif element_type is None or shape is None:
            raise InvalidArgument(f"The pointer for {name!r} needs an element_type and a shape.")
        else:
            self._bind_output(
                name, _at_pointer(name, device_type, device_id, element_type, shape, buffer_ptr)
            )

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Each run fills the tensor."""
        value = _unwrap(name, ortvalue)
        if value.kind != "tensor" or not value.is_writable:
            problem = "it is not a tensor" if value.is_writable else "its memory is read-only"
            raise InvalidArgument(f"The output {name!r} cannot be written to {ortvalue!r}: {problem}.")
        self._bind_output(name, value)

    def synchronize_inputs(self) -> None:
        """Waits for all the work on the devices of the bound values, that of other libraries too."""
        for device in {value.device for value in [*self._feeds.values(), *self._outputs.values()]} - {HOST}:
            _core.synchronize_device(device)

    def synchronize_outputs(self) -> None:
        """Has no effect: the outputs are complete when a run returns."""

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were first bound. One that no run has made yet has no value."""
        return [OrtValue(value) for value in self._outputs.values()]

    def get_outputs_as_ortvaluevector(self) -> OrtValueVector:
        return OrtValueVector(self.get_outputs())

    def copy_outputs_to_cpu(self) -> list[Any]:
        """The outputs as `run` would give them. Later runs leave these alone."""
        return [
            np.array(value.numpy()) if value.kind == "tensor" and value.device == HOST else value.numpy()
            for value in self._outputs.values()
        ]

    def clear_binding_inputs(self) -> None:
        self._feeds.clear()

    def clear_binding_outputs(self) -> None:
        self._places.clear()
        self._outputs.clear()

    def _bind_input(self, name: str, value: _core.OrtValue) -> None:
        _check_name("input", name, self._input_names)
        self._feeds[name] = value

    def _bind_output(self, name: str, place: _core.OrtValue | int) -> None:
        _check_name("output", name, self._output_names)
        self._places[name] = place
        self._outputs[name] = _core.OrtValue() if isinstance(place, int) else place

    def _run(self, session: _Session, run_options: RunOptions | None) -> None:
        if not self._places:
            raise InvalidArgument("No output is bound.")
        results = session._run_bound(self._feeds, self._places, run_options)
        self._outputs = dict(zip(self._places, results, strict=True))


def run_with_ort_values(
    session: _Session,
    output_names: Sequence[str] | None,
    feeds: Mapping[str, OrtValue],
    run_options: RunOptions | None,
) -> list[OrtValue]:
    """The named outputs, or all of them for None or [], on the CPU."""
    if isinstance(output_names, str):
        raise TypeError("the output names must be a list, or None")
    names = output_names or [value.name for value in session.get_outputs()]
    places: dict[str, _core.OrtValue | int] = dict.fromkeys(names, HOST)
    values = {name: _unwrap(name, value) for name, value in feeds.items()}
    results = dict(zip(places, session._run_bound(values, places, run_options), strict=True))
    return [OrtValue(results[name]) for name in names]


def _check_name(role: str, name: str, known: list[str]) -> None:
    if name not in known:
        listed = ", ".join(map(repr, known))
        raise InvalidArgument(f"The model has no {role} {name!r}. Its {role}s are: {listed}.")


def _unwrap(name: str, value: object) -> _core.OrtValue:
    if not isinstance(value, OrtValue):
        raise TypeError(f"The value for {name!r} must be an OrtValue, not {type(value).__name__}.")
    return value._ortvalue


def _at_pointer(
    name: str,
    device_type: str,
    device_id: int | None,
    element_type: ElementType,
    shape: Sequence[int],
    pointer: int,
) -> _core.OrtValue:
    try:
        if not 0 <= (address := operator.index(pointer)) < 2**64:
            raise InvalidArgument(f"{address} is not an address.")
        device = device_number(device_type, device_id)
        return _core.OrtValue.from_pointer(address, element_type, to_lengths(shape), device)
    except InvalidArgument as error:
        raise InvalidArgument(f"Cannot bind {name!r}. {error.message}") from None
