"""The part of onnxruntime.transformers.onnx_model with which optimum picks the nodes to quantise."""

from collections.abc import Iterator, Sequence
from typing import Any

__all__ = ["OnnxModel"]


def _nodes_in(graph: Any) -> Iterator[Any]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            for subgraph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield from _nodes_in(subgraph)


class OnnxModel:
    """Finds nodes in a ModelProto, which must not change meanwhile."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self._producers = {name: node for node in self.nodes() for name in node.output}

    def nodes(self) -> list[Any]:
        return list(_nodes_in(self.model.graph))

    def get_nodes_by_op_type(self, op_type: str) -> list[Any]:
        return [node for node in self.nodes() if node.op_type == op_type]

    def match_parent_path(
        self,
        node: Any,
        parent_op_types: Sequence[str],
        parent_input_index: Sequence[int | None] | None = None,
    ) -> list[Any] | None:
        """The nodes of these types that lead back from `node` through these inputs. None is any input."""
        path = []
        for op_type, index in zip(
            parent_op_types, parent_input_index or [None] * len(parent_op_types), strict=True
        ):
            parents = map(self._producers.get, node.input if index is None else node.input[index : index + 1])
            node = next(
                (parent for parent in parents if parent is not None and parent.op_type == op_type), None
            )
            if node is None:
                return None
            path.append(node)
        return path
