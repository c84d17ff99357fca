"""Builds an ONNX decoder from a Hugging Face model of the Llama family, and quantises its weights to 4 bits.

The graph has the operators and the input names of those from ONNX Runtime GenAI's model builder.
"""

import json
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  It lets NumPy read bfloat16.
import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
MICROSOFT = "com.microsoft"
BLOCK = 32


def download_llama(repository: str = SMOLLM2) -> onnx.ModelProto:
    config = json.loads(Path(hf_hub_download(repository, "config.json")).read_bytes())
    return assemble_llama(load_file(hf_hub_download(repository, "model.safetensors")), config)


def assemble_llama(weights: dict[str, NDArray[Any]], config: dict[str, Any]) -> onnx.ModelProto:
    if config.get("rope_scaling") or any(name.endswith(".bias") for name in weights):
        raise ValueError("models with scaled positions or with biases are not supported")
    heads, key_heads = config["num_attention_heads"], config["num_key_value_heads"]
    features = config["hidden_size"] // heads
    graph = helper.make_graph([], "llama", [], [])

    def constant(array: NDArray[Any]) -> str:
        graph.initializer.append(numpy_helper.from_array(array, f"constant_{len(graph.initializer)}"))
        return str(graph.initializer[-1].name)

    def floats(*layers: str) -> NDArray[np.float32]:
        return np.concatenate([weights[f"{layer}.weight"] for layer in layers]).astype(np.float32)

    def add(op_type: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op_type}_{len(graph.node)}"
        graph.node.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def project(x: str, *layers: str) -> str:
        return add("MatMul", x, constant(floats(*layers).T))

    def add_and_normalize(x: str, skip: str, layer: str) -> tuple[str, str]:
        gain, epsilon = constant(floats(layer)), config["rms_norm_eps"]
        normal = add("SkipSimplifiedLayerNormalization", x, skip, gain, domain=MICROSOFT, epsilon=epsilon)
        graph.node[-1].output.extend(["", "", f"{normal}_sum"])
        return normal, f"{normal}_sum"

    def declare(values: Any, name: str, dtype: int, *shape: int | str) -> str:
        values.append(helper.make_tensor_value_info(name, dtype, ["batch", *shape]))
        return name

    tokens = declare(graph.input, "input_ids", TensorProto.INT64, "length")
    mask = declare(graph.input, "attention_mask", TensorProto.INT64, "total")
    declare(graph.output, "logits", TensorProto.FLOAT, "length", config["vocab_size"])
    one = constant(np.array([1]))
    last_keys = add("Cast", add("Sub", add("ReduceSum", mask, one, keepdims=0), one), to=TensorProto.INT32)
    total = add("Cast", add("Gather", add("Shape", mask), constant(np.array(1))), to=TensorProto.INT32)
    frequencies = config["rope_theta"] ** -(np.arange(0, features, 2) / features)
    angles = np.outer(np.arange(config["max_position_embeddings"]), frequencies)
    rotation = [constant(wave(angles).astype(np.float32)) for wave in (np.cos, np.sin)]

    def attend(x: str, index: int) -> str:
        layer = f"model.layers.{index}.self_attn"
        caches = [f"{index}.key", f"{index}.value"]
        past = [f"past_key_values.{cache}" for cache in caches]
        packed = project(x, f"{layer}.q_proj", f"{layer}.k_proj", f"{layer}.v_proj")
        settings = {"num_heads": heads, "kv_num_heads": key_heads, "do_rotary": 1, "domain": MICROSOFT}
        x = add("GroupQueryAttention", packed, "", "", *past, last_keys, total, *rotation, **settings)
        for cache, name in zip(caches, past, strict=True):
            declare(graph.input, name, TensorProto.FLOAT, key_heads, "past", features)
            declare(graph.output, f"present.{cache}", TensorProto.FLOAT, key_heads, "total", features)
            graph.node[-1].output.append(f"present.{cache}")
        return project(x, f"{layer}.o_proj")

    stream = add("Gather", constant(floats("model.embed_tokens")), tokens)
    gain = constant(floats("model.layers.0.input_layernorm"))
    x = add("SimplifiedLayerNormalization", stream, gain, epsilon=config["rms_norm_eps"])
    for index in range(config["num_hidden_layers"]):
        layer = f"model.layers.{index}"
        x, stream = add_and_normalize(attend(x, index), stream, f"{layer}.post_attention_layernorm")
        gate = project(x, f"{layer}.mlp.gate_proj")
        x = add("Mul", add("Mul", gate, add("Sigmoid", gate)), project(x, f"{layer}.mlp.up_proj"))
        is_last = index + 1 == config["num_hidden_layers"]
        norm = "model.norm" if is_last else f"model.layers.{index + 1}.input_layernorm"
        x, stream = add_and_normalize(project(x, f"{layer}.mlp.down_proj"), stream, norm)
    project(x, "lm_head" if "lm_head.weight" in weights else "model.embed_tokens")
    graph.node[-1].output[0] = "logits"
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid(MICROSOFT, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def round_to_4_bits(rows: NDArray[np.float32]) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    """Pairs of codes, and a scale for each block that gives its greatest magnitude the code 0, for -8."""
    blocks = rows.reshape(len(rows), -1, BLOCK)
    scales = np.take_along_axis(blocks, np.abs(blocks).argmax(2, keepdims=True), 2) / -8
    codes = (np.rint(blocks / np.where(scales == 0, 1, scales)) + 8).clip(0, 15).astype(np.uint8)
    return codes[..., ::2] | codes[..., 1::2] << 4, scales[..., 0]


def quantize_weights(model: onnx.ModelProto, accuracy_level: int = 4) -> None:
    """At accuracy level 4, a runtime may round the other operand of each product to 8 bits."""
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "MatMul":
            tensor = constants[node.input[1]]
            codes, scales = round_to_4_bits(numpy_helper.to_array(tensor).T)
            node.op_type = "MatMulNBits"
            settings = {"K": tensor.dims[0], "N": tensor.dims[1], "accuracy_level": accuracy_level}
        elif node.op_type == "Gather" and node.input[0] in constants:
            tensor = constants[node.input[0]]
            codes, scales = round_to_4_bits(numpy_helper.to_array(tensor))
            node.op_type, codes, settings = "GatherBlockQuantized", codes.reshape(len(codes), -1), {}
        else:
            continue
        node.domain = MICROSOFT
        settings |= {"bits": 4, "block_size": BLOCK}
        node.attribute.extend(helper.make_attribute(*setting) for setting in settings.items())
        node.input.append(f"{tensor.name}_scales")
        graph.initializer.append(numpy_helper.from_array(scales, node.input[-1]))
        tensor.CopyFrom(numpy_helper.from_array(codes, tensor.name))
