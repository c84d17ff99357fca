"""Models on their way into the core and out of it. Only a ModelProto needs the onnx package."""

import math
import os
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from sardonyx import _core
from sardonyx._files.staged_model import StagedModel

if TYPE_CHECKING:
    from onnx import ModelProto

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


def read(model: ModelInput, awaited: Collection[str] = ()) -> _core.QuantizableModel:
    """`awaited` are values that a ModelProto reads but lacks. They become inputs named by stand_in()."""
    if isinstance(model, str | os.PathLike):
        return _core.QuantizableModel(model, {})
    if not is_proto(model):
        raise TypeError(f"The model must be a path or a ModelProto, not {type(model).__name__}.")
    import onnx

    outline = onnx.ModelProto()
    _copy_fields(model, outline, but="graph")
    _copy_fields(model.graph, outline.graph, but="initializer")
    inputs = {value.name for value in model.graph.input}
    arrays = {}
    for tensor in model.graph.initializer:
        is_large = math.prod(tensor.dims) >= _LARGE and tensor.data_type in _WEIGHT_TYPES
        if (
            is_large
            and tensor.HasField("raw_data")
            and tensor.name not in inputs
            and not tensor.external_data
        ):
            arrays[tensor.name] = onnx.numpy_helper.to_array(tensor)
            outline.graph.input.append(
                onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, None)
            )
        else:
            outline.graph.initializer.append(tensor)
    rename_reads(outline, {name: stand_in(name) for name in awaited})
    for name in awaited:
        outline.graph.input.append(
            onnx.helper.make_tensor_value_info(stand_in(name), onnx.TensorProto.UINT8, None)
        )
    return _core.QuantizableModel(outline.SerializeToString(), arrays)


def stand_in(name: str) -> str:
    return f"awaited:{name}"


def rename_reads(model: "ModelProto", new_names: dict[str, str]) -> None:
    for node in model.graph.node if new_names else ():
        node.input[:] = [new_names.get(name, name) for name in node.input]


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
    import onnx

    proto = onnx.ModelProto() if into is None else into
    if model.report()["fits_one_file"]:
        proto.ParseFromString(model.to_bytes())
        return proto
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        save(model, path)
        proto.ParseFromString(path.read_bytes())
        onnx.load_external_data_for_model(proto, folder)
    return proto
