"""From ONNX Runtime's arguments to the core's options. The fields are explained in tools/quantizer.h."""

import operator
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from sardonyx import _core
from sardonyx.quantization._models import Node, nodes_of
from sardonyx.quantization.quant_utils import QuantType

#: The keys of extra_options that go to the calibrator, with its names for them.
CALIBRATION_KEYS = {
    "CalibTensorRangeSymmetric": "symmetric",
    "CalibMovingAverage": "moving_average",
    "CalibMovingAverageConstant": "averaging_constant",
    "CalibMaxIntermediateOutputs": "max_intermediate_outputs",
    "CalibPercentile": "percentile",
}
_REFUSED = {
    "SmoothQuant": "`sardonyx quantize` moves outliers into the weights by itself",
    "BlockSize": "MatMulNBitsQuantizer writes weights in blocks",
    "ActivationRestrictedAsymmetric": "ActivationSymmetric gives a fixed zero point",
    "extra.Sigmoid.nnapi": "TensorQuantOverrides can set a scale",
}
#: These only tune or repeat other settings, or save memory that is not used in the first place.
_WITHOUT_EFFECT = {
    "CalibStridedMinMax",
    "DefaultTensorType",
    "ForceSymmetric",
    "SmoothQuantAlpha",
    "SmoothQuantFolding",
}
_BYTES = (QuantType.QInt8, QuantType.QUInt8)
_SIGNED = (QuantType.QInt4, QuantType.QInt8, QuantType.QInt16)


@dataclass(kw_only=True)
class CodingOverride:
    dtype: int | None
    is_symmetric: bool | None
    is_reduced: bool | None
    least: float | None
    greatest: float | None
    scale: float | None
    zero_point: int | None
    axis: int | None


@dataclass(kw_only=True)
class Options:
    nodes: set[str] = field(default_factory=set)
    weight_type: int
    activation_type: int
    has_symmetric_weights: bool
    has_symmetric_activations: bool
    is_per_channel: bool
    is_reduced: bool
    least_width: float
    overrides: dict[str, CodingOverride]
    needs_constant_weights: bool
    uses_integer_operators: bool
    rounds_moved_values: bool
    float_results: set[str]
    channel_axes: dict[str, int]
    codes_bias: bool
    makes_room_for_bias: bool
    dedicates_pairs: bool
    keeps_float_constants: bool
    keeps_idle_clamps: bool
    uses_contributed_operators: bool


@dataclass(kw_only=True)
class BlockOptions:
    bits: int
    block_size: int
    is_symmetric: bool
    is_searched: bool = False
    table_axis: int = 1
    accuracy_level: int
    is_decoded_apart: bool = False
    codes_suffix: str
    scales_suffix: str
    zero_points_suffix: str
    node_suffix: str


def _names(given: Collection[str] | None) -> set[str]:
    """ONNX Runtime takes a single name too."""
    return {given} if given and isinstance(given, str) else set(given or ())


@dataclass(kw_only=True)
class Request:
    """The arguments that quantize_dynamic, quantize_static and the quantizer classes have in common."""

    is_static: bool
    is_qdq: bool
    per_channel: bool
    reduce_range: bool
    weight_type: QuantType | int
    activation_type: QuantType | int
    op_types: Collection[str]
    #: Whether the caller gave `op_types`, and so may mean to go on with a model that is partly quantised.
    has_own_types: bool = True
    nodes_to_quantize: Collection[str] | None
    nodes_to_exclude: Collection[str] | None
    extra_options: Mapping[str, Any] | None

    def options(self) -> Options:
        """Without the nodes. Raises for an argument that cannot be honoured."""
        extra = {key: value for key, value in (self.extra_options or {}).items() if value is not None}
        for key, advice in _REFUSED.items():
            if extra.pop(key, False):
                raise NotImplementedError(f"Sardonyx does not have the extra option {key}. {advice}.")
        weights = self._code_type("weight_type", self.weight_type)
        activations = self._code_type("activation_type", self.activation_type)
        if self.is_static and (activations, weights) == (QuantType.QInt8, QuantType.QUInt8):
            raise ValueError("ONNX Runtime cannot run activation_type=QInt8 with weight_type=QUInt8.")

        def flag(key: str, default: bool = False) -> bool:
            return bool(extra.pop(key, default))

        def qdq_flag(key: str, default: bool = False) -> bool:
            given = flag(key, default)
            return given if self.is_qdq else default

        options = Options(
            weight_type=weights.tensor_type,
            activation_type=activations.tensor_type,
            has_symmetric_weights=flag("WeightSymmetric", weights in _SIGNED),
            has_symmetric_activations=flag("ActivationSymmetric"),
            is_per_channel=bool(self.per_channel),
            is_reduced=bool(self.reduce_range),
            least_width=float(extra.pop("MinimumRealRange", 0)),
            overrides={
                name: self._override(name, given)
                for name, given in extra.pop("TensorQuantOverrides", {}).items()
            },
            needs_constant_weights=flag("MatMulConstBOnly") and not self.is_qdq,
            uses_integer_operators=self.is_static and not self.is_qdq,
            rounds_moved_values=flag("ForceQuantizeNoInputCheck"),
            float_results=set(extra.pop("OpTypesToExcludeOutputQuantization", ())),
            channel_axes=dict(extra.pop("QDQOpTypePerChannelSupportToAxis", {})),
            codes_bias=qdq_flag("QuantizeBias", True),
            makes_room_for_bias=not qdq_flag("QDQDisableWeightAdjustForInt32Bias"),
            dedicates_pairs=qdq_flag("DedicatedQDQPair"),
            keeps_float_constants=qdq_flag("AddQDQPairToWeight"),
            keeps_idle_clamps=qdq_flag("QDQKeepRemovableActivations"),
            uses_contributed_operators=qdq_flag("UseQDQContribOps"),
        )
        if unknown := sorted(extra.keys() - CALIBRATION_KEYS.keys() - _WITHOUT_EFFECT - {"EnableSubgraph"}):
            warnings.warn(
                f"There is no extra option named {', '.join(unknown)}, so it has no effect.", stacklevel=3
            )
        return options

    def chosen_nodes(self, model: _core.QuantizableModel) -> set[str]:
        """Raises for a model that is quantised already, unless the caller has picked layers that are not."""
        included, excluded = _names(self.nodes_to_quantize), _names(self.nodes_to_exclude)
        enters_subgraphs = (self.extra_options or {}).get("EnableSubgraph")

        def is_chosen(node: Node) -> bool:
            names, types = {node.name}, {node.op_type}
            if node.op_type == "Gemm" and not self.is_static:
                # ONNX Runtime turns it into a MatMul of this name first.
                names.add(f"{node.name}_MatMul")
                types.add("MatMul")
            is_named = (not included or bool(names & included)) and not names & excluded
            return is_named and any(name in self.op_types for name in types)

        chosen = [node for node in nodes_of(model) if is_chosen(node)]
        reached = [node for node in chosen if enters_subgraphs or not node.is_in_subgraph]
        has_layers = any(node.weights or node.op_type in ("Attention", "LSTM") for node in reached)
        if (found := model.quantized_node()) and not (has_layers and (self.has_own_types or included)):
            raise ValueError(
                f"The model is quantised already: it has the {found}. Start from the float model."
            )
        if not has_layers and any(node.weights for node in chosen):
            advice = 'To quantise them, pass extra_options={"EnableSubgraph": True}.'
            warnings.warn(f"The model's layers all lie in subgraphs. {advice}", stacklevel=3)
        if not chosen:
            warnings.warn("No node has a chosen operator and name, so nothing is quantised.", stacklevel=3)
        return {node.key for node in reached}

    def _code_type(self, argument: str, given: QuantType | int) -> QuantType:
        number = getattr(given, "tensor_type", given)
        found = next((member for member in QuantType if member.tensor_type == number), None)
        if found is None:
            raise TypeError(f"{argument} must be a QuantType, not {given!r}.")
        if found == QuantType.QFLOAT8E4M3FN:
            raise NotImplementedError(
                f"Sardonyx does not quantise to 8-bit floats, as {argument}={found} asks."
            )
        if found not in _BYTES and not self.is_qdq:
            raise ValueError(f"{argument}={found} needs static quantisation with QuantFormat.QDQ.")
        return found

    def _override(self, name: str, entries: list[dict[str, Any]]) -> CodingOverride:
        if len(entries) != 1:
            raise NotImplementedError(
                f"TensorQuantOverrides must have one entry for {name!r}, not one for each channel."
            )
        given = dict(entries[0])

        def take(key: str, convert: Callable[[Any], Any]) -> Any:
            value = given.pop(key, None)
            return None if value is None else convert(value.item() if hasattr(value, "item") else value)

        override = CodingOverride(
            dtype=take("quant_type", lambda value: self._code_type("quant_type", value).tensor_type),
            is_symmetric=take("symmetric", bool),
            is_reduced=take("reduce_range", bool),
            least=take("rmin", float),
            greatest=take("rmax", float),
            scale=take("scale", float),
            zero_point=take("zero_point", int),
            axis=take("axis", operator.index),
        )
        if given:
            raise NotImplementedError(
                f"TensorQuantOverrides cannot have {', '.join(given)}, as it does for {name!r}."
            )
        if (override.scale is None) != (override.zero_point is None):
            raise ValueError(
                f"TensorQuantOverrides must give {name!r} both a scale and a zero_point, or neither."
            )
        return override
