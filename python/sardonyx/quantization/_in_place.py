"""Changing a ModelProto through the core, without copying the weights that stay as they are."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from sardonyx import _core
from sardonyx.quantization._models import large_initializers, outline_of, read_outline, to_proto

if TYPE_CHECKING:
    from onnx import ModelProto, NodeProto


def change_in_place(
    model: "ModelProto",
    may_change: Callable[["NodeProto"], bool],
    change: Callable[[_core.QuantizableModel], _core.OptimizedModel],
) -> None:
    """The model may read values that only the change makes. Builders tie an embedding to codes so."""
    import onnx

    outline, large = outline_of(model), large_initializers(model)
    stand_ins = {name: f"awaited:{name}" for name in _undefined_values(outline)}
    _rename_reads(outline, stand_ins)
    for name in stand_ins.values():
        outline.graph.input.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.UINT8, None))

    needed = {
        name
        for node in model.graph.node
        if may_change(node) or node.op_type == "Identity"
        for name in node.input
    }
    has_subgraphs = any(attribute.HasField("g") for node in model.graph.node for attribute in node.attribute)
    untouched = set() if has_subgraphs or model.functions else large.keys() - needed
    result = change(
        read_outline(outline, (tensor for name, tensor in large.items() if name not in untouched))
    )

    _clear(model, but="graph")
    _clear(model.graph, but="initializer")
    _keep_only(model.graph.initializer, lambda name: name in untouched)
    model.DiscardUnknownFields()
    to_proto(result, into=model)
    awaited = {stand_in: name for name, stand_in in stand_ins.items()}
    _rename_reads(model, awaited)
    _keep_only(model.graph.input, lambda name: name not in awaited and name not in untouched)


def _undefined_values(model: "ModelProto") -> list[str]:
    graph = model.graph
    defined = {"", *(value.name for value in graph.input), *(tensor.name for tensor in graph.initializer)}
    defined.update(tensor.values.name for tensor in graph.sparse_initializer)
    defined.update(name for node in graph.node for name in node.output)
    return sorted({name for node in graph.node for name in node.input} - defined)


def _rename_reads(model: "ModelProto", new_names: dict[str, str]) -> None:
    for node in model.graph.node if new_names else ():
        node.input[:] = [new_names.get(name, name) for name in node.input]


def _clear(message: Any, but: str) -> None:
    for field, _ in message.ListFields():
        if field.name != but:
            message.ClearField(field.name)


def _keep_only(items: Any, is_kept: Callable[[str], bool]) -> None:
    for index in reversed(range(len(items))):
        if not is_kept(items[index].name):
            del items[index]
