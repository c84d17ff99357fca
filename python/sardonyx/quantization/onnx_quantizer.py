"""The class through which optimum quantises dynamically, or into operators on codes."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from sardonyx.quantization._models import ModelInput, read
from sardonyx.quantization._ranges import TensorData, TensorsData, as_ranges
from sardonyx.quantization._settings import Request
from sardonyx.quantization.onnx_model import ONNXModel
from sardonyx.quantization.quant_utils import QuantizationMode, QuantType

if TYPE_CHECKING:
    from onnx import ModelProto

__all__ = ["ONNXQuantizer"]


class ONNXQuantizer:
    _IS_QDQ = False

    def __init__(
        self,
        model: ModelInput,
        per_channel: bool,
        reduce_range: bool,
        mode: QuantizationMode,
        static: bool,
        weight_qType: QuantType | int,
        activation_qType: QuantType | int,
        tensors_range: TensorsData | Mapping[str, TensorData] | None,
        nodes_to_quantize: Collection[str] | None,
        nodes_to_exclude: Collection[str] | None,
        op_types_to_quantize: Collection[str],
        extra_options: Mapping[str, Any] | None = None,
    ) -> None:
        if bool(static) != (mode == QuantizationMode.QLinearOps):
            raise NotImplementedError(f"Sardonyx does not quantise with mode={mode} and static={static}.")
        if static and tensors_range is None:
            raise ValueError(
                "Static quantisation needs tensors_range, which a calibrator's compute_data gives."
            )
        self.model = ONNXModel(model)
        self.tensors_range = tensors_range
        self._request = Request(
            is_static=bool(static),
            is_qdq=self._IS_QDQ,
            per_channel=per_channel,
            reduce_range=reduce_range,
            weight_type=weight_qType,
            activation_type=activation_qType,
            op_types=op_types_to_quantize,
            nodes_to_quantize=nodes_to_quantize,
            nodes_to_exclude=nodes_to_exclude,
            extra_options=extra_options,
        )
        self._options = self._request.options()

    def quantize_model(self) -> "ModelProto":
        """The result is also in `model`. The ModelProto that was given stays as it is."""
        model, options = read(self.model._source()), self._options
        options.nodes = self._request.chosen_nodes(model)
        if self._request.is_static and self.tensors_range is not None:
            self.model = ONNXModel(model.quantize_static(options, as_ranges(self.tensors_range)))
        else:
            self.model = ONNXModel(model.quantize_dynamic(options))
        return self.model.model
