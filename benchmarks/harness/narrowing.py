"""Ways of making a file of low precision from a float32 one. Each takes the two paths."""

from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

from .engines import Feeds
from .samples import photos


class _Calibration(quantization.CalibrationDataReader):
    """By default, other crops than those that accuracy is measured on."""

    def __init__(self, source: Path, feeds: list[Feeds] | None):
        name = onnx.load(source).graph.input[0].name
        self.feeds = iter(feeds or ({name: photo} for photo in photos(16, seed=1)))

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


def static_int8(source: Path, target: Path, form: str, feeds: list[Feeds] | None = None) -> None:
    """Unsigned activations and signed weights for each channel, on which ONNX Runtime is fastest."""
    quantization.quant_pre_process(source, target, skip_symbolic_shape=True)
    quantization.quantize_static(
        onnx.load(target),
        target,
        _Calibration(source, feeds),
        quant_format=quantization.QuantFormat[form],
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
    )


def dynamic_int8(source: Path, target: Path, weights: str = "QInt8") -> None:
    quantization.quantize_dynamic(source, target, weight_type=quantization.QuantType[weights])


def mixed_float16(source: Path, target: Path) -> None:
    """ONNX Runtime's conversion, which leaves the inputs, the outputs and some operators in float32."""
    onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), target)


def all_in(dtype: int, source: Path, target: Path) -> None:
    """Every float32 becomes `dtype`, as when a module is converted before it is exported."""
    model = onnx.load(source)
    graph = model.graph
    narrow = helper.tensor_dtype_to_np_dtype(dtype)
    greatest = float(ml_dtypes.finfo(narrow).max)
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for tensor in [*graph.initializer, *(attribute.t for attribute in attributes)]:
        if tensor.data_type == TensorProto.FLOAT:
            array = numpy_helper.to_array(tensor)
            bounded = np.where(np.isinf(array), array, array.clip(-greatest, greatest))
            tensor.CopyFrom(numpy_helper.from_array(bounded.astype(narrow), tensor.name))
    for attribute in attributes:
        if attribute.name == "to" and attribute.i == TensorProto.FLOAT:
            attribute.i = dtype
    for value in [*graph.input, *graph.output, *graph.value_info]:
        if value.type.tensor_type.elem_type == TensorProto.FLOAT:
            value.type.tensor_type.elem_type = dtype
    onnx.save(model, target)
