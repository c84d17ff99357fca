"""The newest operators, those of previews, and those that take maps or files. ONNX Runtime lacks most."""

import dataclasses
import io
from collections.abc import Iterator

import numpy as np
from onnx import TensorProto, numpy_helper
from PIL import Image

from operator_cases.arrays import Array, Free, Map, below, between, floats, weights
from operator_cases.case import ML, Case, node

MATRIX = (Free(384), 768)
NEWEST = 29
PREVIEW = "ai.onnx.preview"
TRAINING = "ai.onnx.preview.training"


def in_version(version: int, case: Case) -> Case:
    return dataclasses.replace(case, domains={case.nodes[0].domain: version})


def newest() -> Iterator[Case]:
    yield node("BitCast", floats(*MATRIX), to=TensorProto.INT32, opset=26)
    yield from (node(op_type, between(0, 1, *MATRIX), opset=NEWEST) for op_type in ["Expm1", "Log1p"])
    yield from (
        node(op_type, floats(*MATRIX), floats(*MATRIX), opset=NEWEST) for op_type in ["GeGLU", "SwiGLU"]
    )
    yield from (node("LogCumSumExp", floats(*MATRIX), axis=axis, opset=NEWEST) for axis in [0, 1])
    yield node("Pack", below(16, *MATRIX, dtype="uint8"), bits=4, opset=NEWEST)
    yield node("Unpack", below(256, Free(384), 384, dtype="uint8"), 768, bits=4, opset=NEWEST)
    for name, block_bytes in {"gguf:q4_0": 8 * 18, "gguf:q8_0": 8 * 34, "gguf:q4_k": 144}.items():
        blocks = below(64, 384 * 3 * block_bytes, dtype="uint8")
        yield node("DequantizePacked", blocks, format=name, shape=[384, 768], opset=NEWEST)
    for length in [1, Free(32)]:
        yield node(
            "GroupedMatMul", floats(length, 256), weights(8, 256, 512), below(8, length, 2), opset=NEWEST
        )
        tokens, gates = floats(1, length, 512, deviation=0.05), between(0, 1, 1, length, 4)
        inputs = [tokens, tokens, tokens, floats(1, 4, 128, 128), between(-1, 0, 1, length, 4), gates]
        yield node("LinearAttention", *inputs, q_num_heads=4, kv_num_heads=4, outputs=2, opset=27)
        inputs = [floats(1, 4096, length), weights(4096, 1, 4), weights(4096), floats(1, 4096, 3)]
        yield node("CausalConvWithState", *inputs, activation="silu", outputs=2, opset=27)


def previews() -> Iterator[Case]:
    heads = floats(1, 8, Free(128), 64)
    yield in_version(1, node("FlexAttention", heads, heads, heads, domain=PREVIEW))
    matrix, squares = floats(*MATRIX), between(0, 1, *MATRIX)
    step = [0.1, 3, matrix, matrix]
    yield in_version(1, node("Adagrad", *step, squares, outputs=2, domain=TRAINING))
    yield in_version(1, node("Adam", *step, matrix, squares, outputs=3, domain=TRAINING))
    settings = {"alpha": 0.9, "beta": 0.1, "mode": "standard", "norm_coefficient": 0.0}
    yield in_version(1, node("Momentum", *step, matrix, outputs=2, domain=TRAINING, **settings))


def tree_ensemble(rows: Array, trees: int = 50, depth: int = 6) -> Case:
    """Full binary trees. The children of a tree's last level are its leaves."""
    branches = 2**depth - 1
    tree, place = np.divmod(np.arange(trees * branches), branches)
    is_last = place >= branches // 2
    left = np.where(
        is_last, tree * (branches + 1) + 2 * (place - branches // 2), tree * branches + 2 * place + 1
    )
    generator, leaves = np.random.default_rng(0), trees * (branches + 1)
    attributes = {
        "tree_roots": list(range(0, trees * branches, branches)),
        "nodes_featureids": ((tree + 7 * place) % rows.shape[1]).tolist(),
        "nodes_modes": numpy_helper.from_array(np.zeros(place.size, np.uint8)),
        "nodes_splits": numpy_helper.from_array(generator.standard_normal(place.size, np.float32)),
        "nodes_truenodeids": left.tolist(),
        "nodes_falsenodeids": (left + 1).tolist(),
        "nodes_trueleafs": is_last.astype(int).tolist(),
        "nodes_falseleafs": is_last.astype(int).tolist(),
        "leaf_targetids": [0] * leaves,
        "leaf_weights": numpy_helper.from_array(generator.standard_normal(leaves, np.float32)),
    }
    return in_version(5, node("TreeEnsemble", rows, n_targets=1, domain=ML, **attributes))


def photo() -> Array:
    def draw(*_: object) -> np.ndarray:
        file = io.BytesIO()
        Image.radial_gradient("L").convert("RGB").save(file, "JPEG")
        return np.frombuffer(file.getvalue(), np.uint8)

    return Array("uint8", (), draw)


def miscellany() -> Iterator[Case]:
    yield from (tree_ensemble(floats(rows, 24)) for rows in [1, Free(500)])
    yield node("CastMap", Map(1000), domain=ML)
    yield node("DictVectorizer", Map(1000), int64_vocabulary=list(range(2000)), domain=ML)
    yield node("ImageDecoder", photo())
    yield node("ConstantFill", below(Free(1000), 2), input_as_shape=1, value=2.0, opset=8)


def cases() -> list[Case]:
    return [*newest(), *previews(), *miscellany()]
