"""Small model files for the tests of the command line."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def save_model(path, nodes, inputs, outputs, constants=None, dtype=TensorProto.FLOAT):
    """`inputs` has a shape for each name."""
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info(name, dtype, shape) for name, shape in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in (constants or {}).items()],
    )
    opsets = [
        helper.make_opsetid(domain, 1 if domain else 17) for domain in {""} | {node.domain for node in nodes}
    ]
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path


def save_arithmetic(path="m.onnx", outputs=("difference", "product")):
    """Gives a - b and a * b."""
    nodes = [
        helper.make_node("Sub", ["a", "b"], [outputs[0]]),
        helper.make_node("Mul", ["a", "b"], [outputs[1]]),
    ]
    return save_model(path, nodes, {"a": ["rows", 2], "b": ["rows", 2]}, outputs)


def save_identity(path="m.onnx", dtype=np.float32, shape=("n",)):
    nodes = [helper.make_node("Identity", ["x"], ["y"])]
    return save_model(
        path, nodes, {"x": shape}, ["y"], dtype=helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    )


A = np.array([[5, 7]], np.float32)
B = np.array([[2, 3]], np.float32)
