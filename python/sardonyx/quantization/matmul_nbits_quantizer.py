"""Quantising only the weights, in blocks that each have a scale."""

import operator
import warnings
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NoReturn

from sardonyx import _core
from sardonyx.quantization._in_place import change_in_place
from sardonyx.quantization._models import ModelInput, Node, is_proto, nodes_of, read
from sardonyx.quantization._settings import BlockOptions
from sardonyx.quantization.onnx_model import ONNXModel
from sardonyx.quantization.quant_utils import QuantFormat

if TYPE_CHECKING:
    from onnx import NodeProto

__all__ = [
    "DefaultWeightOnlyQuantConfig",
    "GPTQWeightOnlyQuantConfig",
    "HQQWeightOnlyQuantConfig",
    "KQuantWeightOnlyQuantConfig",
    "MatMulNBitsQuantizer",
    "NVAWQWeightOnlyQuantConfig",
    "QuantFormat",
    "RTNWeightOnlyQuantConfig",
    "WeightOnlyQuantConfig",
]


class WeightOnlyQuantConfig:
    def __init__(
        self,
        algorithm: str,
        quant_format: QuantFormat,
        op_types_to_quantize: Collection[str] | None = None,
        quant_axes: Iterable[tuple[str, int]] | None = None,
        customized_weight_config: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        self.algorithm = algorithm
        self.quant_format = quant_format
        self.op_types_to_quantize = set(op_types_to_quantize or ["MatMul"])
        self.quant_axes = dict(quant_axes or [("MatMul", 0), ("Gather", 1)])
        self.customized_weight_config = customized_weight_config


class DefaultWeightOnlyQuantConfig(WeightOnlyQuantConfig):
    """Rounds to the nearest code, within the extremes of each block."""

    def __init__(
        self,
        block_size: int = 128,
        is_symmetric: bool = False,
        accuracy_level: int | None = None,
        quant_format: QuantFormat = QuantFormat.QOperator,
        op_types_to_quantize: Collection[str] | None = None,
        quant_axes: Iterable[tuple[str, int]] | None = None,
        bits: int = 4,
        channel_wised_quantize: bool = False,
    ) -> None:
        super().__init__("DEFAULT", quant_format, op_types_to_quantize, quant_axes)
        if channel_wised_quantize and quant_format != QuantFormat.QDQ:
            raise NotImplementedError("channel_wised_quantize needs QuantFormat.QDQ.")
        self.block_size = block_size
        self.is_symmetric = is_symmetric
        self.accuracy_level = accuracy_level
        self.bits = bits
        self.channel_wised_quantize = channel_wised_quantize


class RTNWeightOnlyQuantConfig(WeightOnlyQuantConfig):
    """The same, with the quantizer's own settings. customized_weight_config has those of single nodes."""

    _ALGORITHM = "RTN"

    def __init__(
        self,
        ratios: Mapping[str, float] | None = None,
        quant_format: QuantFormat = QuantFormat.QOperator,
        op_types_to_quantize: Collection[str] | None = None,
        customized_weight_config: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        if ratios:
            raise NotImplementedError(
                "Sardonyx does not take ratios. KQuantWeightOnlyQuantConfig finds its own."
            )
        if quant_format != QuantFormat.QOperator:
            raise ValueError(f"{type(self).__name__} needs QuantFormat.QOperator.")
        super().__init__(self._ALGORITHM, quant_format, op_types_to_quantize, None, customized_weight_config)


class KQuantWeightOnlyQuantConfig(RTNWeightOnlyQuantConfig):
    """Searches for the scale and the zero point that give each block the least error."""

    _ALGORITHM = "k_quant"


class _Refused(WeightOnlyQuantConfig):
    def __new__(cls, *_: object, **__: object) -> NoReturn:
        advice = "`sardonyx quantize --to int4` has other ways to lower the error."
        raise NotImplementedError(f"Sardonyx does not have the method of {cls.__name__}. {advice}")


class GPTQWeightOnlyQuantConfig(_Refused):
    """Cannot be made."""


class HQQWeightOnlyQuantConfig(_Refused):
    """Cannot be made."""


class NVAWQWeightOnlyQuantConfig(_Refused):
    """Cannot be made."""


class MatMulNBitsQuantizer:
    """process() quantises the model, which is then in `model`. A ModelProto is changed in place."""

    def __init__(
        self,
        model: ModelInput,
        bits: int = 4,
        block_size: int = 128,
        is_symmetric: bool = False,
        accuracy_level: int | None = None,
        nodes_to_exclude: Collection[str] | None = None,
        nodes_to_include: Collection[str] | None = None,
        quant_format: QuantFormat = QuantFormat.QOperator,
        op_types_to_quantize: Collection[str] | None = None,
        quant_axes: Iterable[tuple[str, int]] | None = None,
        channel_wised_quantize: bool = False,
        algo_config: WeightOnlyQuantConfig | None = None,
    ) -> None:
        self.model = ONNXModel(model)
        self.bits = bits
        self.block_size = block_size
        self.is_symmetric = is_symmetric
        self.accuracy_level = accuracy_level
        self.nodes_to_exclude = set(nodes_to_exclude or ())
        self.nodes_to_include = set(nodes_to_include or ())
        self.algo_config = algo_config or DefaultWeightOnlyQuantConfig(
            block_size,
            is_symmetric,
            accuracy_level,
            quant_format,
            op_types_to_quantize,
            quant_axes,
            bits,
            channel_wised_quantize,
        )

    def process(self) -> None:
        source: Any = self.model._source()
        if is_proto(source):
            change_in_place(source, self._is_wanted, self._quantized)
        else:
            self.model = ONNXModel(self._quantized(read(source)))

    def _is_wanted(self, node: "Node | NodeProto") -> bool:
        is_named = node.op_type in self.algo_config.op_types_to_quantize or node.name in self.nodes_to_include
        return is_named and node.name not in self.nodes_to_exclude

    def _quantized(self, model: _core.QuantizableModel) -> _core.OptimizedModel:
        wanted = [node for node in nodes_of(model) if node.weights and self._is_wanted(node)]
        layers = {node.key: options for node in wanted if (options := self._options(node))}
        if not layers and (found := model.quantized_node()):
            warnings.warn(f"Nothing is left to quantise: the model has the {found} already.", stacklevel=3)
        return model.quantize_weights(layers)

    def _options(self, node: Node) -> BlockOptions | None:
        config = self.algo_config
        if isinstance(config, DefaultWeightOnlyQuantConfig):
            return _default_options(node, config)
        if not isinstance(config, RTNWeightOnlyQuantConfig):
            raise NotImplementedError(f"Sardonyx does not have the algorithm {config.algorithm}.")
        if node.op_type != "MatMul":
            return None
        own = (config.customized_weight_config or {}).get(node.name, {})
        bits, block_size = (
            operator.index(own.get("bits", self.bits)),
            operator.index(own.get("group_size", self.block_size)),
        )
        return BlockOptions(
            bits=bits,
            block_size=_checked_block_size(block_size),
            is_symmetric=own["scheme"] == "sym" if "scheme" in own else bool(self.is_symmetric),
            is_searched=config.algorithm == "k_quant",
            accuracy_level=self.accuracy_level or 0,
            codes_suffix=f"_Q{bits}G{block_size}",
            scales_suffix="_scale",
            zero_points_suffix="_zp",
            node_suffix=f"_Q{bits}",
        )


def _default_options(node: Node, config: DefaultWeightOnlyQuantConfig) -> BlockOptions | None:
    """The names are ONNX Runtime's, since its model builder refers to them."""
    bits = operator.index(config.bits)
    if node.op_type not in ("MatMul", "Gemm", "Gather") or (node.op_type == "Gather" and bits != 4):
        return None
    if config.quant_axes.get("MatMul", 0) != 0:
        raise NotImplementedError("In quant_axes, the axis for MatMul must be 0.")
    is_qdq = config.quant_format == QuantFormat.QDQ and node.op_type != "Gather"
    infix = "_DQ" if is_qdq else ""
    return BlockOptions(
        bits=bits,
        block_size=0 if is_qdq and config.channel_wised_quantize else _checked_block_size(config.block_size),
        is_symmetric=bool(config.is_symmetric),
        table_axis=config.quant_axes.get("Gather", 1),
        accuracy_level=config.accuracy_level or 0,
        is_decoded_apart=is_qdq,
        codes_suffix=f"{infix}_Q{bits}",
        scales_suffix=f"{infix}_scales",
        zero_points_suffix=f"{infix}_zero_points",
        node_suffix=f"_matmul_Q{bits}" if is_qdq else f"_Q{bits}",
    )


def _checked_block_size(given: int) -> int:
    size = operator.index(given)
    if not 16 <= size <= 256 or size.bit_count() != 1:
        raise ValueError(f"block_size must be 16, 32, 64, 128 or 256, not {size}.")
    return size
