"""Inputs for a model, its count of operations, and the models that are built on the spot."""

import json
import math
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .engines import Feeds, OnnxRuntime


def make_feeds(path: Path, batch: int = 1, length: int = 128, past: int = 16) -> Feeds:
    """The arrays in the .npz file beside the model, if there is one, and otherwise seeded random inputs."""
    if path.with_suffix(".npz").exists():
        return dict(np.load(path.with_suffix(".npz")))
    graph = onnx.load(path, load_external_data=False).graph
    constants = {tensor.name for tensor in graph.initializer}
    inputs = {value.name: value.type.tensor_type for value in graph.input if value.name not in constants}
    past = past if any(name.startswith("past") for name in inputs) else 0
    sizes = {"length": length, "past": past, "total": past + length}
    random = np.random.default_rng(0)
    feeds = {}
    for name, tensor in inputs.items():
        shape = [
            dim.dim_value or sizes.get(dim.dim_param, length if axis else batch)
            for axis, dim in enumerate(tensor.shape.dim)
        ]
        if name == "attention_mask":
            array = np.ones(shape)
        elif name == "position_ids":
            array = np.tile(np.arange(past, past + length), (batch, 1))
        elif name == "input_ids":
            array = random.integers(1000, size=shape)
        elif name == "token_type_ids":
            array = np.zeros(shape)
        else:
            array = random.standard_normal(shape)
        feeds[name] = array.astype(helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    return feeds


def count_flops(path: Path, feeds: Feeds) -> int:
    """Twice the multiply-adds of the convolutions and matrix products, when they are computed directly."""
    runtime = OnnxRuntime(path).runtime
    with tempfile.TemporaryDirectory() as folder:
        options = runtime.SessionOptions()
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.disable_prepacking", "1")
        options.enable_profiling = True
        options.profile_file_prefix = f"{folder}/profile"
        session = runtime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        session.run(None, feeds)
        events = json.loads(Path(session.end_profiling()).read_bytes())
    return 2 * sum(
        _multiply_adds(event["args"]) for event in events if event["name"].endswith("_kernel_time")
    )


def _multiply_adds(node: dict) -> int:
    def shape(side: str, index: int) -> list[int]:
        return next(iter(node[f"{side}_type_shape"][index].values()))

    match node["op_name"]:
        case "Conv":
            return math.prod(shape("output", 0) + shape("input", 1)[1:])
        case "ConvTranspose":
            return math.prod(shape("input", 0) + shape("input", 1)[1:])
        case "MatMul":
            return math.prod(shape("output", 0)) * shape("input", 0)[-1]
        case "Gemm":
            return math.prod(shape("input", 0)) * shape("output", 0)[1]
        case "LSTM" | "GRU" | "RNN":
            return math.prod(shape("input", 0)[:2]) * (
                math.prod(shape("input", 1)) + math.prod(shape("input", 2))
            )
    return 0


def write_sigmoid(path: Path) -> None:
    _write(path, [helper.make_node("Sigmoid", ["x"], ["y"])], [], [3, 4, 5])


def write_chain(path: Path, node_count: int) -> None:
    """Small residual layers, one after another, each with constants of its own."""
    random = np.random.default_rng(0)
    nodes, constants, x = [], [], "x"
    layers = node_count // 4
    for layer in range(layers):
        weight, bias, product, biased, active = (f"{name}{layer}" for name in "wbpsa")
        y = "y" if layer == layers - 1 else f"x{layer}"
        for name, shape in [(weight, (4, 4)), (bias, (4,))]:
            constants.append(numpy_helper.from_array(random.normal(0, 1e-3, shape).astype(np.float32), name))
        nodes += [
            helper.make_node("MatMul", [x, weight], [product]),
            helper.make_node("Add", [product, bias], [biased]),
            helper.make_node("Tanh", [biased], [active]),
            helper.make_node("Add", [x, active], [y]),
        ]
        x = y
    _write(path, nodes, constants, [1, 4])


def _write(
    path: Path, nodes: list[onnx.NodeProto], constants: list[onnx.TensorProto], shape: list[int]
) -> None:
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name in "xy")
    graph = helper.make_graph(nodes, path.stem, [x], [y], constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
