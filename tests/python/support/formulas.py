"""Models written as formulas, and the steps that they are optimised to."""

from collections import Counter

import numpy as np
import onnx.parser

from models import Level, assert_at_every_level, load, make_model

VIEWS = {"Reshape", "Regroup", "Squeeze", "Unsqueeze", "Flatten", "Identity"}


def formula_model(text, feeds, constants=None, outputs=("y",), symbols=None, opset=20):
    """`text` lists nodes in ONNX's syntax. A constant that is a float becomes float32, and a list int64.

    `symbols` maps those lengths of the inputs that are to be dynamic to their names.
    """
    nodes = onnx.parser.parse_graph(f"formula () => () {{ {text} }}").node
    read = {name for node in nodes for name in node.input}
    arrays = {
        name: np.float32(value) if isinstance(value, float) else value
        for name, value in (constants or {}).items()
        if name in read
    }
    model = make_model(nodes, feeds, outputs, arrays, opset=opset)
    for info in model.graph.input:
        for dim in info.type.tensor_type.shape.dim:
            if dim.dim_value in (symbols or {}):
                dim.dim_param = symbols[dim.dim_value]
    return model


def checked_steps(text, feeds, constants=None, level=Level.ORT_ENABLE_EXTENDED, **options):
    """Checks the values at every level against onnx.reference, and returns the steps that do work."""
    model = formula_model(text, feeds, constants, **options)
    with np.errstate(all="ignore"):
        assert_at_every_level(model, feeds, rtol=1e-4, atol=2e-5)
    steps = load(model, level)._profile_steps(feeds)
    return [step for step in steps if step["op_type"] not in VIEWS]


def operators(*arguments, **options):
    """How often each operator is among checked_steps()."""
    return Counter(step["op_type"] for step in checked_steps(*arguments, **options))
