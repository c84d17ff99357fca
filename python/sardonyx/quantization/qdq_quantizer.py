"""The class through which optimum quantises into the QDQ format."""

from collections.abc import Collection, Mapping
from typing import Any

from sardonyx.quantization._models import ModelInput
from sardonyx.quantization._ranges import TensorData, TensorsData
from sardonyx.quantization.onnx_quantizer import ONNXQuantizer
from sardonyx.quantization.quant_utils import QuantizationMode, QuantType

__all__ = ["QDQQuantizer"]


class QDQQuantizer(ONNXQuantizer):
    _IS_QDQ = True

    def __init__(
        self,
        model: ModelInput,
        per_channel: bool,
        reduce_range: bool,
        weight_qType: QuantType | int,
        activation_qType: QuantType | int,
        tensors_range: TensorsData | Mapping[str, TensorData] | None,
        nodes_to_quantize: Collection[str] | None,
        nodes_to_exclude: Collection[str] | None,
        op_types_to_quantize: Collection[str],
        extra_options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(
            model,
            per_channel,
            reduce_range,
            QuantizationMode.QLinearOps,
            True,
            weight_qType,
            activation_qType,
            tensors_range,
            nodes_to_quantize,
            nodes_to_exclude,
            op_types_to_quantize,
            extra_options,
        )
