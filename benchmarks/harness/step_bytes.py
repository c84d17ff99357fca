"""The bytes that one step of a decoder must read: the weights of its products, and its cache."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper


def fits_16_bits(scales: np.ndarray) -> bool:
    return any((scales.astype(dtype) == scales).all() for dtype in (np.float16, ml_dtypes.bfloat16))


class StepBytes:
    def __init__(self, folder: Path):
        config = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]
        graph = onnx.load(folder / config["filename"], load_external_data=False).graph
        constants = {tensor.name: tensor for tensor in graph.initializer}
        self.weights = self.narrowed_weights = 0
        for node in graph.node:
            for place, name in enumerate(node.input if node.op_type.startswith("MatMul") else []):
                if name not in constants:
                    continue
                array = numpy_helper.to_array(constants.pop(name), str(folder))
                self.weights += array.nbytes
                self.narrowed_weights += (
                    2 * array.size if place == 2 and fits_16_bits(array) else array.nbytes
                )
        caches = [value.type.tensor_type for value in graph.input if value.name.startswith("past")]
        self.elements_per_token = len(caches) * config["num_key_value_heads"] * config["head_size"]
        element = helper.tensor_dtype_to_np_dtype(caches[0].elem_type)
        self.bytes_per_token = self.elements_per_token * element.itemsize

    def of_onnx(self, context: int, *, narrows_scales: bool) -> int:
        return (self.narrowed_weights if narrows_scales else self.weights) + context * self.bytes_per_token

    def of_gguf(self, context: int, weight_bytes: int) -> int:
        """Its cache is float16."""
        return weight_bytes + 2 * context * self.elements_per_token
