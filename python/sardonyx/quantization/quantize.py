"""Quantising a model to a file in one call."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from sardonyx._files.staged_model import check_destination
from sardonyx.quantization._models import FilePath, ModelInput, is_proto, nodes_of, read, save
from sardonyx.quantization._ranges import CalibrationMethod, as_ranges, load_tensors_data, save_tensors_data
from sardonyx.quantization._settings import CALIBRATION_KEYS, Request
from sardonyx.quantization.calibrate import CalibrationDataReader, _unloaded_calibrator
from sardonyx.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer, WeightOnlyQuantConfig
from sardonyx.quantization.quant_utils import QuantFormat, QuantizationMode, QuantType
from sardonyx.quantization.registry import IntegerOpsRegistry, QDQRegistry, QLinearOpsRegistry

__all__ = [
    "DynamicQuantConfig",
    "QuantConfig",
    "QuantizationMode",
    "StaticQuantConfig",
    "get_qdq_config",
    "quantize",
    "quantize_dynamic",
    "quantize_static",
]


def quantize_dynamic(
    model_input: ModelInput,
    model_output: FilePath,
    op_types_to_quantize: Collection[str] | None = None,
    per_channel: bool = False,
    reduce_range: bool = False,
    weight_type: QuantType = QuantType.QInt8,
    nodes_to_quantize: Collection[str] | None = None,
    nodes_to_exclude: Collection[str] | None = None,
    use_external_data_format: bool = False,
    extra_options: Mapping[str, Any] | None = None,
) -> None:
    """Stores the weights in 8 bits. Each run finds the ranges of the layers' inputs, so it needs no data."""
    request = Request(
        is_static=False,
        is_qdq=False,
        per_channel=per_channel,
        reduce_range=reduce_range,
        weight_type=weight_type,
        activation_type=QuantType.QUInt8,
        op_types=op_types_to_quantize or IntegerOpsRegistry,
        has_own_types=bool(op_types_to_quantize),
        nodes_to_quantize=nodes_to_quantize,
        nodes_to_exclude=nodes_to_exclude,
        extra_options={"MatMulConstBOnly": True, **(extra_options or {})},
    )
    options = request.options()
    check_destination(model_output)
    model = read(model_input)
    options.nodes = request.chosen_nodes(model)
    save(model.quantize_dynamic(options), model_output, use_external_data_format)


def quantize_static(
    model_input: ModelInput,
    model_output: FilePath,
    calibration_data_reader: CalibrationDataReader | None = None,
    quant_format: QuantFormat = QuantFormat.QDQ,
    op_types_to_quantize: Collection[str] | None = None,
    per_channel: bool = False,
    reduce_range: bool = False,
    activation_type: QuantType = QuantType.QInt8,
    weight_type: QuantType = QuantType.QInt8,
    nodes_to_quantize: Collection[str] | None = None,
    nodes_to_exclude: Collection[str] | None = None,
    use_external_data_format: bool = False,
    calibrate_method: CalibrationMethod = CalibrationMethod.MinMax,
    calibration_providers: Sequence[Any] | None = None,
    extra_options: Mapping[str, Any] | None = None,
    calibration_cache_path: FilePath | None = None,
) -> None:
    """Quantises weights and activations, with ranges from the reader's samples, or else from the cache."""
    if not isinstance(quant_format, QuantFormat):
        raise TypeError(f"quant_format must be a QuantFormat, not {quant_format!r}.")
    is_qdq = quant_format == QuantFormat.QDQ
    request = Request(
        is_static=True,
        is_qdq=is_qdq,
        per_channel=per_channel,
        reduce_range=reduce_range,
        weight_type=weight_type,
        activation_type=activation_type,
        op_types=op_types_to_quantize or (QLinearOpsRegistry | QDQRegistry if is_qdq else QLinearOpsRegistry),
        has_own_types=bool(op_types_to_quantize),
        nodes_to_quantize=nodes_to_quantize,
        nodes_to_exclude=nodes_to_exclude,
        extra_options=extra_options,
    )
    options = request.options()
    settings = {name: (extra_options or {}).get(key) for key, name in CALIBRATION_KEYS.items()}
    calibrator = _unloaded_calibrator(model_input, calibrate_method, calibration_providers, settings)
    check_destination(model_output)
    model = read(model_input)
    options.nodes = request.chosen_nodes(model)

    if calibration_cache_path is not None and Path(calibration_cache_path).exists():
        tensors = load_tensors_data(calibration_cache_path)
        if tensors.calibration_method != calibrate_method:
            made_by = tensors.calibration_method
            raise ValueError(f"{calibration_cache_path} was made by {made_by}, not by {calibrate_method}.")
    elif calibration_data_reader is None:
        raise ValueError("Give a calibration_data_reader, or a calibration_cache_path that exists.")
    else:
        # A cache may later serve for other options, which round other values.
        everything = {node.key for node in nodes_of(model)}
        values = (
            model.values_to_round(options)
            if calibration_cache_path is None
            else model.values_around(everything)
        )
        calibrator._watch(model, values)
        calibrator.collect_data(calibration_data_reader)
        tensors = calibrator.compute_data()
        if calibration_cache_path is not None:
            save_tensors_data(tensors, calibration_cache_path)
    del calibrator
    save(model.quantize_static(options, as_ranges(tensors)), model_output, use_external_data_format)


class QuantConfig:
    """The base of the classes that hold the arguments of quantize_static and quantize_dynamic."""

    def __post_init__(self) -> None:
        # Callers add to these afterwards.
        for name in ("op_types_to_quantize", "nodes_to_quantize", "nodes_to_exclude"):
            setattr(self, name, getattr(self, name) or [])
        self.extra_options: dict[str, Any] | None = self.extra_options or {}


@dataclass
class StaticQuantConfig(QuantConfig):
    calibration_data_reader: CalibrationDataReader
    calibrate_method: CalibrationMethod = CalibrationMethod.MinMax
    quant_format: QuantFormat = QuantFormat.QDQ
    activation_type: QuantType = QuantType.QInt8
    weight_type: QuantType = QuantType.QInt8
    op_types_to_quantize: list[str] | None = None
    nodes_to_quantize: list[str] | None = None
    nodes_to_exclude: list[str] | None = None
    per_channel: bool = False
    reduce_range: bool = False
    use_external_data_format: bool = False
    calibration_providers: Sequence[Any] | None = None
    extra_options: dict[str, Any] | None = None


@dataclass
class DynamicQuantConfig(QuantConfig):
    weight_type: QuantType = QuantType.QInt8
    op_types_to_quantize: list[str] | None = None
    nodes_to_quantize: list[str] | None = None
    nodes_to_exclude: list[str] | None = None
    per_channel: bool = False
    reduce_range: bool = False
    use_external_data_format: bool = False
    extra_options: dict[str, Any] | None = None


def get_qdq_config(
    model_input: ModelInput,
    calibration_data_reader: CalibrationDataReader,
    calibrate_method: CalibrationMethod = CalibrationMethod.MinMax,
    calibrate_args: Mapping[str, Any] | None = None,
    activation_type: QuantType = QuantType.QUInt8,
    weight_type: QuantType = QuantType.QInt8,
    activation_symmetric: bool = False,
    weight_symmetric: bool | None = None,
    per_channel: bool = False,
    reduce_range: bool = False,
    keep_removable_activations: bool = False,
    min_real_range: float | None = None,
    tensor_quant_overrides: Mapping[str, list[dict[str, Any]]] | None = None,
    calibration_providers: Sequence[Any] | None = None,
    op_types_to_quantize: Collection[str] | None = None,
    nodes_to_exclude: Collection[str] | Callable[[Any, Any], bool] | None = None,
    extra_options: Mapping[str, Any] | None = None,
) -> StaticQuantConfig:
    """Settings that round the values around every operator, as devices without floats need."""
    model = read(model_input)
    if callable(nodes_to_exclude):
        import onnx

        proto: Any = (
            model_input if is_proto(model_input) else onnx.load(str(model_input), load_external_data=False)
        )
        nodes_to_exclude = [node.name for node in proto.graph.node if nodes_to_exclude(proto, node)]
    all_types = {node.op_type for node in nodes_of(model)} - {"Cast", "DequantizeLinear", "QuantizeLinear"}
    return StaticQuantConfig(
        calibration_data_reader,
        calibrate_method=calibrate_method,
        activation_type=activation_type,
        weight_type=weight_type,
        op_types_to_quantize=sorted(op_types_to_quantize or all_types),
        nodes_to_exclude=list(nodes_to_exclude or ()),
        per_channel=per_channel,
        reduce_range=reduce_range,
        use_external_data_format=model.has_external_data(),
        calibration_providers=calibration_providers,
        extra_options={
            "ActivationSymmetric": activation_symmetric,
            "ForceQuantizeNoInputCheck": True,
            "MinimumRealRange": min_real_range,
            "QDQKeepRemovableActivations": keep_removable_activations,
            "TensorQuantOverrides": dict(tensor_quant_overrides or {}),
            "WeightSymmetric": weight_symmetric,
            **{key: (calibrate_args or {}).get(name) for key, name in CALIBRATION_KEYS.items()},
            **(extra_options or {}),
        },
    )


def quantize(
    model_input: ModelInput, model_output: FilePath, quant_config: QuantConfig | WeightOnlyQuantConfig
) -> None:
    """Calls the function or the class that the settings are for."""
    if isinstance(quant_config, StaticQuantConfig):
        quantize_static(model_input, model_output, **_arguments(quant_config, StaticQuantConfig))
    elif isinstance(quant_config, DynamicQuantConfig):
        quantize_dynamic(model_input, model_output, **_arguments(quant_config, DynamicQuantConfig))
    elif isinstance(quant_config, WeightOnlyQuantConfig):
        quantizer = MatMulNBitsQuantizer(model_input, algo_config=quant_config)
        quantizer.process()
        quantizer.model.save_model_to_file(model_output, use_external_data_format=True)
    else:
        kinds = "StaticQuantConfig, a DynamicQuantConfig or a WeightOnlyQuantConfig"
        raise TypeError(f"quant_config must be a {kinds}, not {type(quant_config).__name__}.")


def _arguments(config: QuantConfig, kind: type) -> dict[str, Any]:
    return {field.name: getattr(config, field.name) for field in fields(kind)}
