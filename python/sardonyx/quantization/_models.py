"""Models on their way into the core and out of it. Only a ModelProto needs the onnx package."""

import math
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from sardonyx import _core
from sardonyx._files.staged_model import StagedModel

if TYPE_CHECKING:
    from onnx import ModelProto, TensorProto

FilePath: TypeAlias = str | os.PathLike[str]
ModelInput: TypeAlias = "FilePath | ModelProto"

#: Initializers of this many elements cross as arrays, since a serialised model cannot exceed 2 GiB.
_LARGE = 1 << 14
#: ONNX's numbers for float32, uint8, int8, float16 and bfloat16.
_WEIGHT_TYPES = (1, 2, 3, 10, 16)


class Node(NamedTuple):
    #: What the core knows it by.
    key: str
    name: str
    op_type: str
    #: The name of its constant weights, or "".
    weights: str
    is_in_subgraph: bool


def nodes_of(model: _core.QuantizableModel) -> list[Node]:
    return [Node(*fields) for fields in model.nodes()]


def is_proto(model: object) -> bool:
    return type(model).__name__ == "ModelProto"


def read(model: ModelInput) -> _core.QuantizableModel:
    if isinstance(model, str | os.PathLike):
        return _core.QuantizableModel(model, {})
    if not is_proto(model):
        raise TypeError(f"The model must be a path or a ModelProto, not {type(model).__name__}.")
    return read_outline(outline_of(model), large_initializers(model).values())


def large_initializers(model: "ModelProto") -> dict[str, "TensorProto"]:
    inputs = {value.name for value in model.graph.input}
    return {
        tensor.name: tensor
        for tensor in model.graph.initializer
        if math.prod(tensor.dims) >= _LARGE
        and tensor.data_type in _WEIGHT_TYPES
        and tensor.HasField("raw_data")
        and tensor.name not in inputs
        and not tensor.external_data
    }


def outline_of(model: "ModelProto") -> "ModelProto":
    """A copy that has inputs in place of the large initializers."""
    import onnx

    outline, large = onnx.ModelProto(), large_initializers(model)
    _copy_fields(model, outline, but="graph")
    _copy_fields(model.graph, outline.graph, but="initializer")
    outline.graph.initializer.extend(tensor for tensor in model.graph.initializer if tensor.name not in large)
    for name, tensor in large.items():
        outline.graph.input.append(onnx.helper.make_tensor_value_info(name, tensor.data_type, tensor.dims))
    return outline


def read_outline(outline: "ModelProto", initializers: Iterable["TensorProto"]) -> _core.QuantizableModel:
    from onnx import numpy_helper

    arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in initializers}
    return _core.QuantizableModel(outline.SerializeToString(), arrays)


def _copy_fields(source: Any, target: Any, but: str) -> None:
    for field, value in source.ListFields():
        if field.name == but:
            continue
        if hasattr(value, "extend"):
            getattr(target, field.name).extend(value)
        elif hasattr(value, "CopyFrom"):
            getattr(target, field.name).CopyFrom(value)
        else:
            setattr(target, field.name, value)


def save(model: _core.OptimizedModel, path: FilePath, external_data: bool = False) -> None:
    with StagedModel(path, external_data=external_data) as staged:
        staged.write(model)
        staged.commit()


def to_proto(model: _core.OptimizedModel, into: "ModelProto | None" = None) -> "ModelProto":
    """What `into` has already stays in it."""
    import onnx

    proto = onnx.ModelProto() if into is None else into
    if model.report()["fits_one_file"]:
        proto.MergeFromString(model.to_bytes())
        return proto
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        save(model, path)
        proto.MergeFromString(path.read_bytes())
        onnx.load_external_data_for_model(proto, folder)
    return proto
