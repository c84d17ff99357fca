"""Building small models and running them, for all the tests."""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import sardonyx

Level = sardonyx.GraphOptimizationLevel
LEVELS = [Level.ORT_DISABLE_ALL, Level.ORT_ENABLE_BASIC, Level.ORT_ENABLE_EXTENDED, Level.ORT_ENABLE_ALL]
NEWEST_OPSET = onnx.defs.onnx_opset_version()


def normal(seed, *shape, dtype=np.float32):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape)).astype(dtype)


def ints(*values):
    return np.array(values, np.int64)


def describe(name, array, dynamic=False):
    """The ValueInfoProto of an array. With `dynamic`, only its rank is stated."""
    shape = [f"{name}_{axis}" for axis in range(array.ndim)] if dynamic else array.shape
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)


def make_model(nodes, feeds, outputs, constants=None, *, opset=NEWEST_OPSET, dynamic=False, domains=None):
    """A model whose inputs are typed like the arrays in `feeds`, and whose `outputs` are only named."""
    graph = helper.make_graph(
        nodes,
        "test",
        [describe(name, array, dynamic) for name, array in feeds.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in (constants or {}).items()],
    )
    opsets = {"": opset} | {node.domain: 1 for node in nodes if node.domain} | (domains or {})
    imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    return helper.make_model(graph, opset_imports=imports, ir_version=10)


def node_model(op_type, inputs, *, outputs=1, opset=NEWEST_OPSET, dynamic=False, domains=None, **attributes):
    """Returns (model, feeds) for one node. An input of None is omitted."""
    names = ["" if array is None else f"in{i}" for i, array in enumerate(inputs)]
    feeds = {name: np.asarray(array) for name, array in zip(names, inputs, strict=True) if name}
    results = [f"out{i}" for i in range(outputs)]
    node = helper.make_node(op_type, names, results, **attributes)
    return make_model([node], feeds, results, opset=opset, dynamic=dynamic, domains=domains), feeds


def load(model, level=Level.ORT_ENABLE_ALL, threads=1):
    options = sardonyx.SessionOptions()
    options.graph_optimization_level = level
    options.intra_op_num_threads = threads
    return sardonyx.InferenceSession(model, options)


def run(model, feeds, level=Level.ORT_ENABLE_ALL, threads=1):
    return load(model, level, threads).run(None, feeds)


def run_node(op_type, inputs, **arguments):
    """All the outputs of one node; the arguments are those of node_model."""
    return run(*node_model(op_type, inputs, **arguments))


def reference(model, feeds):
    return ReferenceEvaluator(model).run(None, feeds)


def assert_same(actual, expected, rtol=1e-5, atol=1e-5):
    """Compares arrays, or lists of them: shapes, types and integers exactly, and floats to a tolerance."""
    if isinstance(expected, list):
        assert len(actual) == len(expected)
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_same(actual_item, expected_item, rtol, atol)
        return
    expected = np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if "float" in expected.dtype.name:
        np.testing.assert_allclose(
            actual.astype(np.float64), expected.astype(np.float64), rtol=rtol, atol=atol
        )
    else:
        np.testing.assert_array_equal(actual, expected)


def assert_at_every_level(model, feeds, expected=None, rtol=1e-5, atol=1e-5):
    """Checks the outputs against `expected`, or else against onnx.reference."""
    expected = reference(model, feeds) if expected is None else expected
    for level in LEVELS:
        assert_same(run(model, feeds, level), list(expected), rtol, atol)
