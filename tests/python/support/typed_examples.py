"""Examples of each operator of the standard, for test_every_type.py to retype."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx
from onnx import helper

from models import ints, normal
from standard_cases import node_cases


@dataclass
class Example:
    name: str
    node: onnx.NodeProto
    #: One for each input of the node; None for an omitted one.
    inputs: list


def example(op_type, *inputs, outputs=1, **attributes):
    names = [f"in{i}" for i in range(len(inputs))]
    node = helper.make_node(op_type, names, [f"out{i}" for i in range(outputs)], **attributes)
    return Example(op_type, node, list(inputs))


def ml_example(op_type, *inputs, **arguments):
    return example(op_type, *inputs, domain="ai.onnx.ml", **arguments)


def tree(kind):
    """One split, on whether the second feature is at most 2."""
    return {
        "nodes_treeids": [0, 0, 0],
        "nodes_nodeids": [0, 1, 2],
        "nodes_featureids": [1, 0, 0],
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
        "nodes_values": [2.0, 0.0, 0.0],
        "nodes_truenodeids": [1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0],
        f"{kind}_treeids": [0, 0],
        f"{kind}_nodeids": [1, 2],
        f"{kind}_ids": [0, 1],
        f"{kind}_weights": [0.25, 0.75],
    }


def own_examples():
    """For the operators that have no node case, or none that suits other types."""
    rows = np.float32([[1, 2], [4, 3], [0, 1]])
    line = {"coefficients": [0.5, -1.0, -0.5, 2.0], "intercepts": [0.25, 0.0]}
    svm = {"coefficients": [1.0, -1.0], "support_vectors": [1.0, 2.0, 3.0, 1.0], "rho": [0.5]}
    svm |= {"kernel_type": "RBF", "kernel_params": [0.5, 0.0, 3.0]}
    labels = {"classlabels_int64s": [3, 4]}
    return [
        example("MaxRoiPool", normal(0, 1, 2, 6, 6), np.float32([[0, 1, 0, 4, 5]]), pooled_shape=[2, 2]),
        example("Bernoulli", np.float32([0, 1, 1, 0])),
        example("Multinomial", np.float32([[0, -200], [-200, 0]]), sample_size=3),
        example("RandomNormal", shape=[2, 3], seed=1.0),
        example("RandomUniform", shape=[2, 3], seed=1.0),
        example("RandomNormalLike", rows, seed=1.0, dtype=1),
        example("RandomUniformLike", rows, seed=1.0, dtype=1),
        example("Cast", rows, to=onnx.TensorProto.DOUBLE),
        example("CastLike", rows, np.float64([1])),
        example("Scatter", rows, ints(1, 0).reshape(1, 2), np.float32([[2, 3]])),
        example("Upsample", rows.reshape(1, 1, 3, 2), np.float32([1, 1, 2, 2])),
        example("Mish", normal(0, 2, 3)),
        example("DFT", normal(0, 1, 6, 1), np.array(8)),
        example("QuantizeLinear", normal(0, 3, 4) * 3, np.float32(0.5), np.int8(0)),
        example("DequantizeLinear", np.int8([-2, 0, 1, 5]), np.float32(0.5), np.int8(1), output_dtype=1),
        example("Range", np.float32(1), np.float32(8), np.float32(2)),
        example("Pow", np.float32([1, 2, 3, 2]), np.float32([2, 3, 2, 0])),
        example("OneHot", np.float32([2, 0]), np.float32(3), np.float32([0, 1])),
        ml_example("FeatureVectorizer", rows, rows[::-1], inputdimensions=[2, 2]),
        ml_example("Imputer", rows, imputed_value_floats=[3.0], replaced_value_float=1.0),
        ml_example("LinearClassifier", rows, outputs=2, classlabels_ints=[3, 4], **line),
        ml_example("LinearRegressor", rows, targets=2, **line),
        ml_example("Normalizer", rows, norm="L1"),
        ml_example("OneHotEncoder", rows, cats_int64s=[1, 2, 3]),
        ml_example("Scaler", rows, offset=[1.0, 0.5], scale=[2.0, 0.25]),
        ml_example(
            "SVMClassifier", rows, outputs=2, classlabels_ints=[3, 4], vectors_per_class=[1, 1], **svm
        ),
        ml_example("SVMRegressor", rows, n_supports=2, **svm),
        ml_example("TreeEnsembleClassifier", rows, outputs=2, **labels, **tree("class")),
        ml_example("TreeEnsembleRegressor", rows, n_targets=2, **tree("target")),
    ]


def special_example(op_type, variable, dtype):
    """An example and its output, where the type changes the meaning or needs other attributes."""
    is_string = dtype.kind == "O"
    match op_type, variable:
        case "BitCast", _:
            # To or from the unsigned integers of the same width, if there are any, or else itself.
            x = np.array([1, 2, 1]).astype(dtype)
            is_whole_bytes = dtype.itemsize <= 8 and not re.search(r"(int|float)[246](_|$)", dtype.name)
            pair = [x, x.view(f"u{dtype.itemsize}") if is_whole_bytes else x]
            source, target = pair if variable == "T1" else pair[::-1]
            return example(op_type, source, to=helper.np_dtype_to_tensor_dtype(target.dtype)), target
        case "Unpack", "TStorage":
            return example(op_type, np.array([0x21], dtype), np.array(2), bits=4), np.uint8([1, 2])
        case "Col2Im", "T" if is_string:
            columns = np.array([[["a", "b"], ["c", "d"]]], object)
            node = example(op_type, columns, ints(1, 4), ints(1, 2), strides=[1, 2])
            return node, np.array([[[["a", "c", "b", "d"]]]], object)
        case "GridSample", "T1" if is_string:
            image, corners = np.array([[[["a", "b"], ["c", "d"]]]], object), np.float32([[[[1, 1], [1, -1]]]])
            return example(op_type, image, corners, mode="nearest", align_corners=1), image[..., ::-1, 1][
                None
            ]
        case "Resize", "T1" if is_string:
            node = example(op_type, np.array(["a", "b"], object), np.float32([]), np.float32([2]))
            return node, np.array(["a", "a", "b", "b"], object)
        case "Imputer", _ if dtype.kind == "i":
            node = ml_example(
                op_type, np.array([[1, 2]], dtype), imputed_value_int64s=[7], replaced_value_int64=2
            )
            return node, np.array([[1, 7]], dtype)
        case "OneHotEncoder", _ if is_string:
            return ml_example(op_type, np.array(["b"], object), cats_strings=["a", "b"]), np.float32([[0, 1]])
        case "TfIdfVectorizer", "T" if is_string:
            pool = {"pool_strings": ["a", "b"], "ngram_counts": [0], "ngram_indexes": [0, 1], "mode": "TF"}
            lengths = {"min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0}
            return example(op_type, np.array(["b", "c", "b"], object), **pool, **lengths), np.float32([0, 2])
        case "QLinearMatMul", "T3" if "float" in dtype.name:
            one, zero = np.float32(1), np.int8(0)
            a, b = np.int8([[1, 2]]), np.int8([[1, -1], [1, 0]])
            node = example(op_type, a, one, zero, b, one, zero, np.float32(2), np.zeros((), dtype))
            return node, np.array([[1.5, -0.5]], dtype)
    return None


@cache
def examples():
    """By operator: our own, or else the onnx package's cases of one node at its newest version."""
    found = defaultdict(list)
    for case in node_cases():
        model = onnx.load_from_string(case.model)
        if len(model.graph.node) != 1 or "expanded" in case.name:
            continue
        node = model.graph.node[0]
        opset = next(entry.version for entry in model.opset_import if entry.domain == node.domain)
        arrays = dict(zip((info.name for info in model.graph.input), case.data_sets[0][0], strict=True))
        is_plain = all(isinstance(array, np.ndarray) and 0 < array.size < 5000 for array in arrays.values())
        has_subgraph = any(attribute.HasField("g") for attribute in node.attribute)
        if (
            is_plain
            and not has_subgraph
            and opset >= onnx.defs.get_schema(node.op_type, node.domain).since_version
        ):
            found[node.op_type].append(Example(case.name, node, [arrays.get(name) for name in node.input]))
    return found | {own.node.op_type: [own] for own in own_examples()}
