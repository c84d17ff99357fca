"""The results of calibration, and the JSON files that keep them."""

import enum
import json
from collections.abc import ItemsView, Iterator, KeysView, Mapping, ValuesView
from pathlib import Path
from typing import Any, Self

import numpy as np

from sardonyx._files.writing import writing
from sardonyx.quantization._models import FilePath

Ranges = dict[str, tuple[float, float]]


class CalibrationMethod(enum.Enum):
    MinMax = 0
    Entropy = 1
    Percentile = 2
    Distribution = 3


class TensorData:
    """The range of one value. Other statistics are kept as attributes, and not used."""

    def __init__(self, *, lowest: Any, highest: Any, **others: Any) -> None:
        self.lowest, self.highest = lowest, highest
        vars(self).update(others)

    @property
    def range_value(self) -> tuple[Any, Any]:
        return self.lowest, self.highest

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "CLS": "TensorData"}

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        def restore(value: Any) -> Any:
            return np.array(value["data"], value["dtype"]) if isinstance(value, dict) else np.float32(value)

        return cls(**{name: restore(value) for name, value in fields.items() if name != "CLS"})


class TensorsData:
    """A TensorData for each value, by its name."""

    def __init__(
        self, calibration_method: CalibrationMethod, data: Mapping[str, TensorData | tuple[Any, ...]]
    ) -> None:
        self.calibration_method = calibration_method
        self.data = {
            name: TensorData(lowest=value[0], highest=value[1]) if isinstance(value, tuple) else value
            for name, value in data.items()
        }

    def __iter__(self) -> Iterator[str]:
        return iter(self.data)

    def __contains__(self, name: object) -> bool:
        return name in self.data

    def __getitem__(self, name: str) -> TensorData:
        return self.data[name]

    def __setitem__(self, name: str, value: TensorData) -> None:
        self.data[name] = value

    def keys(self) -> KeysView[str]:
        return self.data.keys()

    def values(self) -> ValuesView[TensorData]:
        return self.data.values()

    def items(self) -> ItemsView[str, TensorData]:
        return self.data.items()

    def to_dict(self) -> dict[str, Any]:
        return {"CLS": "TensorsData", "data": self.data, "calibration_method": self.calibration_method}

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        method = CalibrationMethod[fields["calibration_method"]["value"].rpartition(".")[2]]
        return cls(method, {name: TensorData.from_dict(value) for name, value in fields["data"].items()})


def as_tensors_data(method: CalibrationMethod, ranges: Ranges) -> TensorsData:
    # ONNX Runtime's MinMax gives vectors of one element, and its other methods scalars.
    shape = (1,) if method == CalibrationMethod.MinMax else ()
    return TensorsData(
        method,
        {name: tuple(np.full(shape, end, np.float32) for end in ends) for name, ends in ranges.items()},
    )


def as_ranges(tensors: TensorsData | Mapping[str, TensorData]) -> Ranges:
    def number(end: Any) -> float:
        return float(np.asarray(end).item())

    return {
        name: (number(data.range_value[0]), number(data.range_value[1])) for name, data in tensors.items()
    }


def _as_json(value: Any) -> Any:
    if isinstance(value, CalibrationMethod):
        return {"CLS": "CalibrationMethod", "value": str(value)}
    if isinstance(value, np.ndarray):
        return {"CLS": "numpy.array", "data": value.tolist(), "dtype": str(value.dtype)}
    return value.item() if isinstance(value, np.generic) else value.to_dict()


def save_tensors_data(tensors_data: TensorsData, path: FilePath) -> None:
    """In the form that ONNX Runtime reads and writes."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with writing(Path(path)) as file:
        file.write(json.dumps(tensors_data, default=_as_json).encode())


def load_tensors_data(path: FilePath) -> TensorsData:
    try:
        return TensorsData.from_dict(json.loads(Path(path).read_bytes()))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} does not hold the ranges of a calibration.") from error
