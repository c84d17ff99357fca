"""Small models from ONNX's text syntax, and what every optimised model must satisfy."""

import re

import numpy as np
import onnx
from onnx import helper, numpy_helper

from models import Level, assert_same, normal, run
from peer import run_peer


def parse(text, opset=17, **constants):
    """`w: 2x3` in angle brackets is a seeded initializer of that shape, and `w: +2x3` a positive one."""

    def seeded(match):
        array = normal(len(constants), *map(int, match[3].split("x")))
        constants[match[1]] = np.abs(array) + 0.5 if match[2] else array
        return ""

    def without_seeded(match):
        rest = re.sub(r"(\w+): (\+?)(\d+(?:x\d+)*),?", seeded, match[1]).strip(", \n")
        return f"<{rest}> {{" if rest else "{"

    text = re.sub(r"(?<!=)<([^<>]*)>\s*\{", without_seeded, text, count=1)
    domains = ', "custom": 1' if "custom." in text else ""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}{domains}]> test {text}')
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(a), name) for name, a in constants.items()
    )
    return model


def operators(graph):
    """In order, with those of a node's subgraphs in brackets after it."""
    graph = getattr(graph, "graph", graph)
    return " ".join(
        node.op_type + "".join(f"[{operators(a.g)}]" for a in node.attribute if a.HasField("g"))
        for node in graph.node
    )


def feeds_for(model, length=3):
    """Each dimension's name gets a length of its own."""
    stored, lengths, feeds = {tensor.name for tensor in model.graph.initializer}, {}, {}
    for seed, value in enumerate(model.graph.input):
        tensor = value.type.tensor_type
        shape = [
            lengths.setdefault(dim.dim_param, length + len(lengths)) if dim.dim_param else dim.dim_value
            for dim in tensor.shape.dim
        ]
        dtype, array = helper.tensor_dtype_to_np_dtype(tensor.elem_type), normal(length + seed, *shape)
        if value.name not in stored:
            feeds[value.name] = np.asarray(array if dtype.kind == "f" else array > 0).astype(dtype)
    return feeds


def assert_equivalent(optimized, model, tolerance=2e-5):
    """Both runtimes agree with the original's unoptimised results, at two sets of lengths."""
    onnx.checker.check_model(optimized, full_check=True)
    assert list(optimized.graph.input) == list(model.graph.input)
    assert list(optimized.graph.output) == list(model.graph.output)
    for feeds in (feeds_for(model, 3), feeds_for(model, 6)):
        expected = run(model, feeds, Level.ORT_DISABLE_ALL)
        assert_same(run(optimized, feeds, Level.ORT_DISABLE_ALL), expected, tolerance, tolerance)
        assert_same(run_peer(optimized, feeds), expected, tolerance, tolerance)
