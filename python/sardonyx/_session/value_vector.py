"""ONNX Runtime's list of values."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from sardonyx import _core
from sardonyx._errors import InvalidArgument
from sardonyx._session.ort_value import HOST, OrtDevice, OrtValue


class OrtValueVector:
    """The feeds or the outputs of run_with_ortvaluevector."""

    def __init__(self, values: Iterable[OrtValue] = (), /) -> None:
        self._values = list(values)

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, index: int) -> OrtValue:
        return self._values[index]

    def __iter__(self) -> Iterator[OrtValue]:
        return iter(self._values)

    def push_back(self, value: object, /) -> None:
        """Takes an OrtValue, or whatever OrtValue.from_dlpack does."""
        if not isinstance(value, OrtValue | _core.OrtValue):
            value = OrtValue.from_dlpack(value)
        self._values.append(OrtValue(value))

    def reserve(self, count: int, /) -> None:
        """Has no effect."""

    def shrink_to_fit(self) -> None:
        """Has no effect."""

    def element_type_at(self, idx: int) -> int:
        return self[idx].element_type()

    def dlpack_at(self, index: int, /) -> object:
        return self[index].__dlpack__()

    def to_dlpacks(self, to_tensor: Callable[[object], Any] | None) -> list[Any]:
        """A capsule for each value, or what `to_tensor` makes of it."""
        capsules = [value.__dlpack__() for value in self]
        return list(map(to_tensor, capsules)) if to_tensor else capsules

    def _by_name(self, names: Sequence[str]) -> dict[str, _core.OrtValue]:
        _check_count(names, len(self), "values")
        return {name: value._ortvalue for name, value in zip(names, self, strict=True)}

    def _places(self, names: Sequence[str], devices: Sequence[OrtDevice]) -> dict[str, _core.OrtValue | int]:
        if self._values:
            return {**self._by_name(names)}
        numbers = [device._number for device in devices] or [HOST] * len(names)
        _check_count(names, len(numbers), "devices")
        return dict(zip(names, numbers, strict=True))

    def _keep(self, names: Sequence[str], results: Mapping[str, _core.OrtValue]) -> None:
        self._values = [OrtValue(results[name]) for name in names]


def _check_count(names: Sequence[str], count: int, what: str) -> None:
    if len(names) != count:
        raise InvalidArgument(f"There are {len(names)} names, but {count} {what}.")
