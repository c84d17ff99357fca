"""Builds an ONNX model from the weights and the config.json of a Hugging Face bottleneck ResNet."""

from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper


def assemble_resnet(weights: dict[str, NDArray[Any]], config: dict[str, Any]) -> onnx.ModelProto:
    nodes: list[onnx.NodeProto] = []

    def add(op_type: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op_type}_{len(nodes)}"
        nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def conv_norm(x: str, layer: str, stride: int = 1) -> str:
        kernel = f"{layer}.convolution.weight"
        x = add("Conv", x, kernel, strides=[stride] * 2, pads=[weights[kernel].shape[-1] // 2] * 4)
        parts = ["weight", "bias", "running_mean", "running_var"]
        return add("BatchNormalization", x, *(f"{layer}.normalization.{part}" for part in parts))

    def bottleneck(x: str, block: str, stride: int) -> str:
        y = add("Relu", conv_norm(x, f"{block}.layer.0"))
        y = add("Relu", conv_norm(y, f"{block}.layer.1", stride))
        y = conv_norm(y, f"{block}.layer.2")
        if f"{block}.shortcut.convolution.weight" in weights:
            x = conv_norm(x, f"{block}.shortcut", stride)
        return add("Relu", add("Add", y, x))

    x = add("Relu", conv_norm("image", "resnet.embedder.embedder", 2))
    x = add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, depth in enumerate(config["depths"]):
        for index in range(depth):
            x = bottleneck(
                x, f"resnet.encoder.stages.{stage}.layers.{index}", 2 if stage and not index else 1
            )
    x = add("Flatten", add("GlobalAveragePool", x))
    nodes.append(
        helper.make_node("Gemm", [x, "classifier.1.weight", "classifier.1.bias"], ["logits"], transB=1)
    )

    used = {name for node in nodes for name in node.input}
    graph = helper.make_graph(
        nodes,
        "resnet",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, "height", "width"])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", len(config["id2label"])])],
        [numpy_helper.from_array(array, name) for name, array in weights.items() if name in used],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
