"""Comparing one com.microsoft node with ONNX Runtime, which defines it."""

import onnx

from models import assert_at_every_level, node_model, run_node
from peer import run_peer

MICROSOFT = {"domain": "com.microsoft", "opset": 21}


def run_microsoft(op_type, inputs, **arguments):
    return run_node(op_type, inputs, **MICROSOFT, **arguments)


def assert_as_peer(op_type, inputs, **arguments):
    for dynamic in (False, True):
        model, feeds = node_model(op_type, inputs, dynamic=dynamic, **MICROSOFT, **arguments)
        if op_type.endswith("MultiHeadAttention"):
            # It cannot infer the type of the scores.
            for output in model.graph.output:
                output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
        assert_at_every_level(model, feeds, run_peer(model, feeds), rtol=1e-4, atol=2e-5)
