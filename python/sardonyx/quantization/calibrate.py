"""Finding the range of each value from sample data."""

import abc
import threading
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar, Self

from sardonyx import _core, _naming
from sardonyx.quantization._models import FilePath, ModelInput, nodes_of, read
from sardonyx.quantization._ranges import (
    CalibrationMethod,
    Ranges,
    TensorData,
    TensorsData,
    as_tensors_data,
    load_tensors_data,
    save_tensors_data,
)

__all__ = [
    "CalibraterBase",
    "CalibrationDataReader",
    "CalibrationMethod",
    "EntropyCalibrater",
    "MinMaxCalibrater",
    "PercentileCalibrater",
    "TensorData",
    "TensorsData",
    "create_calibrator",
    "load_tensors_data",
    "save_tensors_data",
]


class CalibrationDataReader(abc.ABC):
    """Gives the samples. Any object with a get_next method will do."""

    @classmethod
    def __subclasshook__(cls, other: type) -> Any:
        return (cls is CalibrationDataReader and callable(getattr(other, "get_next", None))) or NotImplemented

    @abc.abstractmethod
    def get_next(self) -> Mapping[str, Any] | None:
        """The feeds of one run, or None after the last."""

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Mapping[str, Any]:
        if (feeds := self.get_next()) is None:
            raise StopIteration
        return feeds


class CalibraterBase(abc.ABC):
    """Watches the values around some operators. Nothing is written to augmented_model_path."""

    _METHOD: ClassVar[CalibrationMethod]

    def __init__(
        self,
        model_path: ModelInput,
        op_types_to_calibrate: Collection[str] | None = None,
        augmented_model_path: FilePath = "augmented_model.onnx",
        symmetric: bool = False,
        use_external_data_format: bool = False,
        per_channel: bool = False,
    ) -> None:
        if per_channel:
            raise NotImplementedError(
                "Sardonyx calibrates whole tensors, so it does not take per_channel here."
            )
        self.model_path = model_path
        self.op_types_to_calibrate = op_types_to_calibrate
        self.augmented_model_path = augmented_model_path
        self.symmetric = bool(symmetric)
        self._watcher: _core.Calibrator | None = None
        self._has_data = False
        # The watcher releases the GIL, and is for one thread at a time.
        self._lock = threading.Lock()

    def augment_graph(self) -> None:  # noqa: B027
        """There is nothing to do."""

    def set_execution_providers(self, execution_providers: Sequence[Any] = ("CPUExecutionProvider",)) -> None:
        if any(provider != "CPUExecutionProvider" for provider in execution_providers):
            warnings.warn("Sardonyx calibrates on the CPU, whatever providers it is given.", stacklevel=2)

    def create_inference_session(self) -> None:
        model, types = read(self.model_path), self.op_types_to_calibrate
        keys = {node.key for node in nodes_of(model) if not types or node.op_type in types}
        self._watch(model, model.values_around(keys))

    def collect_data(self, data_reader: CalibrationDataReader) -> None:
        """May be called again, with more data."""
        if not callable(getattr(data_reader, "get_next", None)):
            raise TypeError(
                f"A data reader needs a method get_next, which {type(data_reader).__name__} lacks."
            )
        if self._watcher is None:
            self.create_inference_session()
        assert self._watcher is not None
        while (feeds := data_reader.get_next()) is not None and len(feeds) > 0:
            if not isinstance(feeds, Mapping):
                raise TypeError(f"get_next must give a dict of feeds or None, not {type(feeds).__name__}.")
            with self._lock:
                self._watcher.add(feeds)
            self._has_data = True
        if not self._has_data:
            raise ValueError(
                "No data is collected: the calibration data reader is empty, or has been used up."
            )

    def compute_data(self) -> TensorsData:
        if self._watcher is None or not self._has_data:
            raise ValueError("No data is collected: call collect_data first.")
        with self._lock:
            return as_tensors_data(self._METHOD, self._ranges(self._watcher))

    def _watch(self, model: _core.QuantizableModel, values: list[str]) -> None:
        self._watcher = _core.Calibrator(model, values, CalibrationMethod.MinMax is not self._METHOD)
        self._has_data = False

    @abc.abstractmethod
    def _ranges(self, watcher: _core.Calibrator) -> Ranges: ...


class MinMaxCalibrater(CalibraterBase):
    """The extremes. With moving_average, their mean over the samples, which later readers move a little."""

    _METHOD = CalibrationMethod.MinMax

    def __init__(
        self,
        model_path: ModelInput,
        op_types_to_calibrate: Collection[str] | None = None,
        augmented_model_path: FilePath = "augmented_model.onnx",
        symmetric: bool = False,
        use_external_data_format: bool = False,
        moving_average: bool = False,
        averaging_constant: float = 0.01,
        max_intermediate_outputs: int | None = None,
        per_channel: bool = False,
    ) -> None:
        super().__init__(
            model_path, op_types_to_calibrate, augmented_model_path, symmetric, per_channel=per_channel
        )
        if moving_average and not 0 <= averaging_constant <= 1:
            raise ValueError(f"averaging_constant must be from 0 to 1, not {averaging_constant}.")
        self.moving_average = moving_average
        self.averaging_constant = averaging_constant
        self._averages: Ranges = {}

    def collect_data(self, data_reader: CalibrationDataReader) -> None:
        super().collect_data(data_reader)
        assert self._watcher is not None
        share = self.averaging_constant
        for name, new in self._watcher.take_mean_extremes().items() if self.moving_average else ():
            least, greatest = self._averages.get(name, new)
            self._averages[name] = (least + share * (new[0] - least), greatest + share * (new[1] - greatest))

    def _ranges(self, watcher: _core.Calibrator) -> Ranges:
        ranges = self._averages if self.moving_average else watcher.extremes()
        if not self.symmetric:
            return ranges
        return {
            name: (min(least, -greatest), max(-least, greatest)) for name, (least, greatest) in ranges.items()
        }


class EntropyCalibrater(CalibraterBase):
    """The range that loses the least information. It narrows only if num_bins exceeds num_quantized_bins."""

    _METHOD = CalibrationMethod.Entropy

    def __init__(
        self,
        model_path: ModelInput,
        op_types_to_calibrate: Collection[str] | None = None,
        augmented_model_path: FilePath = "augmented_model.onnx",
        use_external_data_format: bool = False,
        method: str = "entropy",
        symmetric: bool = False,
        num_bins: int = 128,
        num_quantized_bins: int = 128,
    ) -> None:
        super().__init__(model_path, op_types_to_calibrate, augmented_model_path, symmetric)
        if not 2 <= num_quantized_bins <= num_bins:
            raise ValueError(
                f"num_quantized_bins must be from 2 to num_bins, {num_bins}, not {num_quantized_bins}."
            )
        self.num_bins = num_bins
        self.num_quantized_bins = num_quantized_bins

    def _ranges(self, watcher: _core.Calibrator) -> Ranges:
        return watcher.entropy_ranges(self.num_bins, self.num_quantized_bins)


class PercentileCalibrater(CalibraterBase):
    """The range that holds a percentage of the numbers. It has its own bins, whatever num_bins is."""

    _METHOD = CalibrationMethod.Percentile

    def __init__(
        self,
        model_path: ModelInput,
        op_types_to_calibrate: Collection[str] | None = None,
        augmented_model_path: FilePath = "augmented_model.onnx",
        use_external_data_format: bool = False,
        method: str = "percentile",
        symmetric: bool = False,
        num_bins: int = 2048,
        percentile: float = 99.999,
    ) -> None:
        super().__init__(model_path, op_types_to_calibrate, augmented_model_path, symmetric)
        if not 0 <= percentile <= 100:
            raise ValueError(f"percentile must be from 0 to 100, not {percentile}.")
        self.percentile = percentile

    def _ranges(self, watcher: _core.Calibrator) -> Ranges:
        return watcher.percentile_ranges(self.percentile, self.symmetric)


_SETTINGS: dict[str, tuple[type[CalibraterBase], set[str]]] = {
    "MinMax": (MinMaxCalibrater, {"symmetric", "moving_average", "averaging_constant", "per_channel"}),
    "Entropy": (EntropyCalibrater, {"symmetric", "num_bins", "num_quantized_bins"}),
    "Percentile": (PercentileCalibrater, {"symmetric", "percentile"}),
}


def _unloaded_calibrator(
    model: ModelInput, method: CalibrationMethod, providers: Sequence[Any] | None, settings: Mapping[str, Any]
) -> CalibraterBase:
    """Callers pass the settings of all the methods, so those of the others are left out."""
    if not hasattr(method, "name"):
        raise TypeError(f"calibrate_method must be a CalibrationMethod, not {method!r}.")
    if method.name not in _SETTINGS:
        raise NotImplementedError(f"Sardonyx does not have {method}, which serves only for 8-bit floats.")
    kind, known = _SETTINGS[method.name]
    given = {name: value for name, value in settings.items() if name in known and value is not None}
    calibrator = kind(model, **{"symmetric": kind is PercentileCalibrater, **given})
    calibrator.set_execution_providers(providers or ())
    return calibrator


def create_calibrator(
    model: ModelInput,
    op_types_to_calibrate: Collection[str] | None = None,
    augmented_model_path: FilePath = "augmented_model.onnx",
    calibrate_method: CalibrationMethod = CalibrationMethod.MinMax,
    use_external_data_format: bool = False,
    providers: Sequence[Any] | None = None,
    extra_options: Mapping[str, Any] | None = None,
) -> CalibraterBase:
    """`extra_options` are further arguments of the method's class."""
    calibrator = _unloaded_calibrator(model, calibrate_method, providers, extra_options or {})
    calibrator.op_types_to_calibrate = op_types_to_calibrate
    calibrator.augmented_model_path = augmented_model_path
    calibrator.create_inference_session()
    return calibrator


_naming.publish_classes(globals(), __all__)
