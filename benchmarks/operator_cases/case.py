"""A case is a small graph with its inputs. It is named after them."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper, parser

from operator_cases.arrays import Array, Map, resolve

# All but an Array or a Map is a constant, in which Python's numbers are int64 and float32. None is omitted.
Input = Array | Map | np.ndarray | np.generic | list[int] | list[float] | int | float | None
Feeds = dict[str, Any]

# ONNX Runtime has no kernels for several operators of the next.
OPSET = 21
ML = "ai.onnx.ml"
MICROSOFT = "com.microsoft"
OTHER_OPSETS = {ML: 3, MICROSOFT: 1}
LONGEST_NAMED_LIST = 8


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    # They read x0, x1 and so on, and write y0, y1 and so on.
    nodes: Sequence[onnx.NodeProto]
    inputs: Sequence[Input]
    outputs: int = 1
    opset: int = OPSET
    # The greatest difference allowed, as a share of the greatest output. The default goes by type.
    tolerance: float | None = None
    # Versions of domains, beside or in place of the usual ones.
    domains: dict[str, int] = dataclasses.field(default_factory=dict)

    def operators(self) -> set[str]:
        return set(operators_in(self.nodes))

    def build(self, small: bool = False) -> tuple[bytes, Feeds]:
        generator = np.random.default_rng(0)
        feeds: Feeds = {}
        constants = []
        for number, given in enumerate(self.inputs):
            if given is None:
                continue
            if isinstance(given, Map):
                feeds[f"x{number}"] = given.make(generator)
                continue
            array = given.make(generator, small) if isinstance(given, Array) else literal(given, small)
            if isinstance(given, Array) and not given.is_constant:
                feeds[f"x{number}"] = array
            else:
                constants.append(numpy_helper.from_array(array, f"x{number}"))
        inputs = [value_info(name, feed) for name, feed in feeds.items()]
        outputs = [helper.make_empty_tensor_value_info(f"y{number}") for number in range(self.outputs)]
        opsets = [
            helper.make_opsetid(*pair) for pair in ({"": self.opset} | OTHER_OPSETS | self.domains).items()
        ]
        graph = helper.make_graph(self.nodes, "case", inputs, outputs, constants)
        return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString(), feeds


def value_info(name: str, feed: np.ndarray | dict[int, float]) -> onnx.ValueInfoProto:
    if isinstance(feed, dict):
        item = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [])
        return helper.make_value_info(name, helper.make_map_type_proto(onnx.TensorProto.INT64, item))
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(feed.dtype), feed.shape)


def operators_in(nodes: Sequence[onnx.NodeProto]) -> Iterator[str]:
    for each in nodes:
        yield f"{each.domain}.{each.op_type}" if each.domain else each.op_type
        for attribute in each.attribute:
            yield from operators_in(attribute.g.node)


def literal(given: Any, small: bool) -> np.ndarray:
    if isinstance(given, np.ndarray | np.generic):
        return np.asarray(given)
    if np.asarray(given).dtype.kind == "f":
        return np.array(given, np.float32)
    lengths = [resolve(item, small) for item in given] if isinstance(given, list) else resolve(given, small)
    return np.array(lengths, np.int64)


def describe(given: Any) -> str:
    if given is None:
        return "-"
    if isinstance(given, onnx.TensorProto):
        return "..."
    if isinstance(given, list | np.ndarray):
        return ",".join(map(str, given)) if np.size(given) <= LONGEST_NAMED_LIST else "..."
    return f"{given.dtype}({given})" if isinstance(given, np.generic) else str(given)


def node(
    op_type: str,
    *inputs: Input,
    outputs: int = 1,
    opset: int = OPSET,
    domain: str = "",
    tolerance: float | None = None,
    **attributes: Any,
) -> Case:
    # An attribute that has the name of a parameter is given with an underscore after it.
    attributes = {key.removesuffix("_"): value for key, value in attributes.items()}
    reads = ["" if given is None else f"x{number}" for number, given in enumerate(inputs)]
    writes = [f"y{number}" for number in range(outputs)]
    settings = [f"{key}={describe(value)}" for key, value in attributes.items() if describe(value) != "..."]
    title = f"{op_type} ({domain})" if domain == MICROSOFT else op_type
    name = " ".join([title, *map(describe, inputs), *settings])
    proto = helper.make_node(op_type, reads, writes, domain=domain, **attributes)
    return Case(name, [proto], inputs, outputs, opset, tolerance)


def formula(title: str, text: str, *inputs: Input, tolerance: float | None = None) -> Case:
    """For operators that cannot stand alone. `text` has nodes in ONNX's syntax, which end in y0."""
    nodes = list(parser.parse_graph(f"case () => () {{ {text} }}").node)
    return Case(" ".join([title, *map(describe, inputs)]), nodes, inputs, tolerance=tolerance)
