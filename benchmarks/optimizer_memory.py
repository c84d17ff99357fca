"""Measures the peak memory of `sardonyx optimize`, comparison included, on a model with 3 GB of weights."""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

WIDTH = 4096
LAYERS = 45


def write_model(path: Path) -> int:
    """Every weight is read through a Transpose, so every one is replaced. Returns their size."""
    random = np.random.default_rng(0)
    nodes, weights = [], []
    with path.with_suffix(".data").open("wb") as data:
        for layer in range(LAYERS):
            weight = onnx.TensorProto(name=f"w{layer}", data_type=onnx.TensorProto.FLOAT, dims=[WIDTH, WIDTH])
            weight.data_location = onnx.TensorProto.EXTERNAL
            weight.external_data.add(key="location", value=path.with_suffix(".data").name)
            weight.external_data.add(key="offset", value=str(data.tell()))
            data.write(random.standard_normal((WIDTH, WIDTH), np.float32) / np.float32(WIDTH**0.5))
            weights.append(weight)
            nodes.append(helper.make_node("Transpose", [weight.name], [f"t{layer}"]))
            nodes.append(helper.make_node("MatMul", [f"x{layer}", f"t{layer}"], [f"x{layer + 1}"]))
        size = data.tell()
    x, y = (
        helper.make_tensor_value_info(f"x{i}", onnx.TensorProto.FLOAT, ["batch", WIDTH]) for i in (0, LAYERS)
    )
    graph = helper.make_graph(nodes, "large", [x], [y], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return size


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        size = write_model(Path(folder, "in.onnx"))
        subprocess.run(
            [sys.executable, "-m", "sardonyx", "optimize", "in.onnx", "out.onnx"], cwd=folder, check=True
        )
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    print(f"Weights: {size / 1e9:.2f} GB. Peak memory: {peak / 1e9:.2f} GB, {peak / size:.2f} times that.")


if __name__ == "__main__":
    main()
