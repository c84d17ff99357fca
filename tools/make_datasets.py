"""Writes the example models of sardonyx.datasets. Needs onnx, and scikit-learn for Fisher's iris data."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression

FOLDER = Path(__file__).resolve().parents[1] / "python" / "sardonyx" / "datasets"
ML = "ai.onnx.ml"


def floats(name: str, *shape: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def sigmoid() -> onnx.GraphProto:
    node = helper.make_node("Sigmoid", ["x"], ["y"])
    return helper.make_graph([node], "sigmoid", [floats("x", 3, 4, 5)], [floats("y", 3, 4, 5)])


def mul_1() -> onnx.GraphProto:
    node = helper.make_node("Mul", ["X", "W"], ["Y"], name="mul_1")
    factors = numpy_helper.from_array(np.arange(1, 7, dtype=np.float32).reshape(3, 2), "W")
    return helper.make_graph([node], "mul_1", [floats("X", 3, 2)], [floats("Y", 3, 2)], [factors])


def logreg_iris() -> onnx.GraphProto:
    """The species of three irises, from the length and width of their sepals."""
    measurements, species = load_iris(return_X_y=True)
    fit = LogisticRegression().fit(measurements[:, :2], species)
    labels = fit.classes_.tolist()
    nodes = [
        helper.make_node(
            "LinearClassifier",
            ["float_input"],
            ["label", "scores"],
            domain=ML,
            classlabels_ints=labels,
            coefficients=fit.coef_.ravel().tolist(),
            intercepts=fit.intercept_.tolist(),
            post_transform="SOFTMAX",
        ),
        helper.make_node("Normalizer", ["scores"], ["shares"], domain=ML, norm="L1"),
        helper.make_node("ZipMap", ["shares"], ["probabilities"], domain=ML, classlabels_int64s=labels),
    ]
    row = helper.make_map_type_proto(
        TensorProto.INT64, helper.make_tensor_type_proto(TensorProto.FLOAT, None)
    )
    outputs = [
        helper.make_tensor_value_info("label", TensorProto.INT64, [3]),
        helper.make_value_info("probabilities", helper.make_sequence_type_proto(row)),
    ]
    return helper.make_graph(nodes, "logreg_iris", [floats("float_input", 3, 2)], outputs)


def main() -> None:
    for graph in (sigmoid(), mul_1(), logreg_iris()):
        versions = {"": 13} | {node.domain: 1 for node in graph.node if node.domain}
        opsets = [helper.make_opsetid(domain, version) for domain, version in versions.items()]
        model = helper.make_model(graph, ir_version=7, opset_imports=opsets, producer_name="sardonyx")
        onnx.checker.check_model(model, full_check=True)
        onnx.save(model, FOLDER / f"{graph.name}.onnx")


if __name__ == "__main__":
    main()
