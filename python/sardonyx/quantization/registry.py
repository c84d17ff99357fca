"""The operators that each kind of quantisation takes by default. Only the keys have a meaning."""

__all__ = ["CommonOpsRegistry", "IntegerOpsRegistry", "QDQRegistry", "QLinearOpsRegistry"]


def _registry(names: str) -> dict[str, None]:
    return dict.fromkeys(names.split())


_MOVES = "Flatten MaxPool Pad Reshape Resize Split Squeeze Transpose Unsqueeze Where"
_STATIC = f"AveragePool Clip Conv Gather Gemm MatMul Relu {_MOVES}"

CommonOpsRegistry = _registry("EmbedLayerNormalization Gather Transpose")
IntegerOpsRegistry = _registry("Attention Conv LSTM MatMul") | CommonOpsRegistry
QLinearOpsRegistry = (
    _registry(f"{_STATIC} Add ArgMax Concat GlobalAveragePool LeakyRelu Mul Sigmoid Softmax")
    | CommonOpsRegistry
)
QDQRegistry = _registry(
    f"{_STATIC} BatchNormalization ConvTranspose CumSum GatherElements InstanceNormalization "
    "LayerNormalization Slice TopK"
)
