"""Nodes are checked at load against the standard's inputs, outputs and types."""

import numpy as np
import pytest
from onnx import helper

from models import assert_same, ints, load, make_model, node_model, normal, run_node
from sardonyx.capi.onnxruntime_pybind11_state import InvalidGraph

X = normal(0, 2, 3)


@pytest.mark.parametrize(
    ("op_type", "inputs", "arguments", "message"),
    [
        ("Relu", [X, X], {}, "at most 1 input at opset .*, but has 2"),
        ("Clip", [X, X], {"opset": 6}, "at most 1 input at opset 6"),
        ("Add", [X], {}, "required input 'B'"),
        ("Add", [None, X], {}, "required input 'A'"),
        ("Sum", [], {}, "required input 'data_0'"),
        ("Sum", [X, None, X], {}, r"required input 'data_0' \(number 1\)"),
        ("Relu", [X], {"outputs": 2}, "at most 1 output at"),
        ("TopK", [X, ints(1)], {}, "at least 2 outputs"),
        ("Sin", [ints(1)], {}, "'input' is int64, but must be a tensor of float32, float16"),
        ("SequenceLength", [X], {}, "is float32, but must be a sequence of"),
        ("Add", [X, X.astype(np.float64)], {}, "'B' is float64, but must have the same type as 'A', float32"),
        ("Concat", [X, X, ints(1)], {"axis": 0}, "same type"),
        ("Gelu", [X], {"opset": 19}, "begins at opset 20"),
    ],
)
def test_bad_nodes(op_type, inputs, arguments, message):
    with pytest.raises(InvalidGraph, match=message):
        load(node_model(op_type, inputs, **arguments)[0])


def test_a_required_output_needs_a_name():
    node = helper.make_node("TopK", ["x", "k"], ["", "indices"])
    with pytest.raises(InvalidGraph, match="required output number 0"):
        load(make_model([node], {"x": X}, ["indices"], {"k": ints(1)}))


def test_an_old_opset_takes_the_types_that_later_ones_added():
    assert_same(run_node("Add", [np.int8([1]), np.int8([2])], opset=7), [np.int8([3])])


def test_layer_normalization_loads_from_before_the_standard_had_it():
    inputs = [X, normal(1, 3), normal(2, 3)]
    assert_same(run_node("LayerNormalization", inputs, opset=11), run_node("LayerNormalization", inputs))
