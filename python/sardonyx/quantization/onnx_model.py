"""What a quantizer object has as its `model`."""

from typing import TYPE_CHECKING, Any

from sardonyx import _core
from sardonyx.quantization._models import FilePath, ModelInput, is_proto, read, save, to_proto

if TYPE_CHECKING:
    from onnx import GraphProto, ModelProto

__all__ = ["ONNXModel"]


class ONNXModel:
    """A model that becomes a ModelProto only when that is asked for, since it costs a copy of the weights."""

    def __init__(self, model: "ModelInput | _core.OptimizedModel") -> None:
        self._content: Any = model

    @property
    def model(self) -> "ModelProto":
        if isinstance(self._content, _core.OptimizedModel):
            self._content = to_proto(self._content)
        elif not is_proto(self._content):
            import onnx

            self._content = onnx.load(self._content)
        proto: ModelProto = self._content
        return proto

    @model.setter
    def model(self, model: "ModelProto") -> None:
        self._content = model

    def graph(self) -> "GraphProto":
        return self.model.graph

    def nodes(self) -> Any:
        return self.model.graph.node

    def initializer(self) -> Any:
        return self.model.graph.initializer

    def opset_import(self) -> Any:
        return self.model.opset_import

    def get_initializer(self, name: str) -> Any:
        return next((tensor for tensor in self.initializer() if tensor.name == name), None)

    def save_model_to_file(self, output_path: FilePath, use_external_data_format: bool = False) -> None:
        content = self._content
        if not isinstance(content, _core.OptimizedModel):
            content = read(content).quantize_weights({})
        save(content, output_path, use_external_data_format)

    def _source(self) -> ModelInput:
        source: ModelInput = self.model if isinstance(self._content, _core.OptimizedModel) else self._content
        return source
