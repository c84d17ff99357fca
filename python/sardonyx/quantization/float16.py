"""Converting a model to float16, with the interface of onnxruntime.transformers.float16."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from sardonyx.quantization._models import ModelInput, nodes_of, read, to_proto

if TYPE_CHECKING:
    from onnx import ModelProto

__all__ = ["DEFAULT_OP_BLOCK_LIST", "convert_float_to_float16"]

#: Callers add to this. The conversion itself knows which operators need float32.
DEFAULT_OP_BLOCK_LIST: list[str] = []

_LEAST, _GREATEST = 5.96e-08, 65504.0


def convert_float_to_float16(
    model: ModelInput,
    min_positive_val: float = _LEAST,
    max_finite_val: float = _GREATEST,
    keep_io_types: bool | Collection[str] = False,
    disable_shape_infer: bool = False,
    op_block_list: Collection[str] | None = None,
    node_block_list: Collection[str] | None = None,
    force_fp16_initializers: bool = False,
    force_fp16_inputs: Mapping[str, list[int]] | None = None,
    use_bfloat16_as_blocked_nodes_dtype: bool = False,
) -> "ModelProto":
    """Returns a new model. keep_io_types keeps all, none or the named inputs and outputs in float32."""
    refused = {
        "min_positive_val": min_positive_val != _LEAST,
        "max_finite_val": max_finite_val != _GREATEST,
        "force_fp16_initializers": force_fp16_initializers,
        "force_fp16_inputs": force_fp16_inputs,
        "use_bfloat16_as_blocked_nodes_dtype": use_bfloat16_as_blocked_nodes_dtype,
    }
    if given := [name for name, is_given in refused.items() if is_given]:
        reason = "It leaves in float32 whatever float16 cannot hold"
        raise NotImplementedError(f"Sardonyx's conversion does not take {', '.join(given)}. {reason}.")
    source = read(model)
    types = DEFAULT_OP_BLOCK_LIST if op_block_list is None else op_block_list
    kept = {
        node.key for node in nodes_of(source) if node.op_type in types or node.name in (node_block_list or ())
    }
    if isinstance(keep_io_types, Collection):
        return to_proto(source.to_float16(kept, set(keep_io_types)))
    return to_proto(source.to_float16(kept, None if keep_io_types else set()))
