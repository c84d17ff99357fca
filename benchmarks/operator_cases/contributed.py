"""The operators that ONNX Runtime's own tools write, and those that the standard has dropped."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from operator_cases.arrays import Free, below, between, constant, flags, floats, values, weights, words
from operator_cases.case import MICROSOFT, Case, node

TOKENS = Free(128)
ROWS = Free(384)
SIDE = Free(56)
CODING = [0.05, np.uint8(60)]
OTHER_CODING = [0.04, np.uint8(30)]
# For results that are rounded to bytes, or made from operands that are.
ROUNDED = 0.03


def contributed(op_type: str, *inputs: Any, **attributes: Any) -> Case:
    return node(op_type, *inputs, domain=MICROSOFT, **attributes)


def on_codes() -> Iterator[Case]:
    def rounded(op_type: str, *inputs: Any, **attributes: Any) -> Case:
        return contributed(op_type, *inputs, tolerance=ROUNDED, **attributes)

    rows, planes = values("uint8", ROWS, 768), values("uint8", 1, 64, SIDE, SIDE)
    pixels, halving = values("uint8", 1, SIDE, SIDE, 64), {"kernel_shape": [2, 2], "strides": [2, 2]}
    yield rounded("QuantizeLinear", floats(ROWS, 768), *CODING)
    yield contributed("DequantizeLinear", rows, *CODING)
    yield rounded("QLinearAdd", rows, *CODING, constant(values("uint8", 768)), *OTHER_CODING, *CODING)
    yield rounded("QLinearMul", planes, *CODING, values("uint8", 1, 64, 1, 1), *OTHER_CODING, *CODING)
    yield rounded("QLinearAveragePool", planes, *CODING, *OTHER_CODING, **halving)
    yield rounded("QLinearAveragePool", pixels, *CODING, *OTHER_CODING, **halving, channels_last=1)
    yield rounded("QLinearGlobalAveragePool", pixels, *CODING, *OTHER_CODING, channels_last=1)
    yield contributed("NhwcMaxPool", pixels, **halving)
    yield rounded("QLinearConcat", *CODING, planes, *CODING, planes, *OTHER_CODING, axis=1)
    yield rounded(
        "QLinearSoftmax", values("uint8", Free(20_000), 12), *CODING, 1 / 256, np.uint8(0), opset_=13
    )
    yield rounded("QLinearWhere", flags(ROWS, 768), rows, *CODING, rows, *OTHER_CODING, *CODING)
    layer, layer_coding = constant(between(-60, 60, 768, 256, dtype="int8")), [0.01, np.int8(0)]
    yield rounded("QGemm", rows, *CODING, layer, *layer_coding, None, 0.5, np.uint8(100))
    filters = constant(between(-60, 60, 64, 64, 1, 1, dtype="int8"))
    yield rounded("QLinearConv", pixels, *CODING, filters, *layer_coding, 0.2, np.uint8(100), channels_last=1)
    yield contributed("MatMulInteger16", values("int16", TOKENS, 192), values("int16", 192, 160))


def encoders() -> Iterator[Case]:
    gain, numbers = weights(384), below(1000, 1, TOKENS, dtype="int32")
    tables = [weights(1000, 384), weights(128, 384), None]
    yield contributed("EmbedLayerNormalization", numbers, None, *tables, gain, gain, outputs=2)
    codes = [constant(values("uint8", *shape)) for shape in [(1000, 384), (128, 384), (384,)]]
    inputs = [numbers, None, codes[0], codes[1], None, codes[2], codes[2], None]
    scales, zero = [0.02, 0.01, None, 0.01, 0.01], np.uint8(50)
    yield contributed("QEmbedLayerNormalization", *inputs, *scales, zero, zero, None, zero, zero, outputs=2)
    layer = constant(between(-60, 60, 256, 768, dtype="int8")), weights(768)
    tokens = values("uint8", 1, TOKENS, 256)
    yield contributed("QAttention", tokens, *layer, 0.02, 0.002, None, zero, num_heads=4, tolerance=ROUNDED)
    yield contributed("FusedGemm", floats(TOKENS, 256), weights(256, 384), gain, activation="Relu")
    yield contributed("FusedConv", floats(1, 32, SIDE, SIDE), weights(32, 32, 3, 3), activation="Relu")
    yield contributed("TransposeMatMul", floats(8, TOKENS, 64), floats(8, TOKENS, 64), transB=1)


def decoders() -> Iterator[Case]:
    table = constant(below(256, 2000, 384, dtype="uint8")), weights(2000, 24)
    yield contributed("GatherBlockQuantized", table[0], below(2000, 1, TOKENS), table[1], block_size=32)
    for length, past in [(1, 511), (64, 0)]:
        query, key, cache = floats(1, length, 512), floats(1, length, 128), floats(1, 2, past, 64)
        lengths = np.int32([past + length - 1]), np.int32(past + length)
        heads = {"num_heads": 8, "kv_num_heads": 2}
        yield contributed("GroupQueryAttention", query, key, key, cache, cache, *lengths, **heads, outputs=3)
    token, cache = floats(1, 1, 512), floats(1, 8, 200, 64)
    yield contributed("DecoderMaskedMultiHeadAttention", token, cache, cache, num_heads=8)
    for length in [1, Free(32)]:
        tokens, gates = floats(1, length, 512, deviation=0.05), between(0, 1, 1, length, 4)
        inputs = [tokens, tokens, tokens, floats(1, 4, 128, 128), between(-1, 0, 1, length, 4), gates]
        yield contributed("LinearAttention", *inputs, q_num_heads=4, kv_num_heads=4, outputs=2)
        inputs = [floats(1, 4096, length), weights(4096, 1, 4), weights(4096), floats(1, 4096, 3)]
        yield contributed("CausalConvWithState", *inputs, activation="silu", outputs=2)
        tokens, scores = floats(length, 256), floats(length, 4)
        yield contributed("MoE", tokens, scores, weights(4, 512, 256), None, weights(4, 256, 512), k=2)
        first, second = (constant(below(256, 4, *shape, dtype="uint8")) for shape in [(512, 128), (256, 256)])
        layers = [first, weights(4, 512), None, second, weights(4, 256)]
        yield contributed("QMoE", tokens, scores, *layers, k=2, tolerance=ROUNDED)
        layer = constant(below(256, 256 * 256, dtype="uint8")), weights(2048)
        yield contributed("MatMulBnb4", tokens, *layer, K=256, N=512, block_size=64, quant_type=1)
    tokens, gates = floats(1, TOKENS, 1024), floats(1, TOKENS, 32)
    yield contributed("GatedAdd", tokens, tokens, floats(1, TOKENS, 1))
    yield contributed("GatedRMSNorm", tokens, weights(128), tokens)
    yield contributed("ScaledSiLU", tokens, alpha=0.5)
    yield contributed("LinearAttentionGate", gates, weights(32), weights(32), gates, outputs=2)
    inputs = [floats(1, 8, TOKENS, 64), below(256, 3, 1, TOKENS), weights(256, 32), weights(256, 32)]
    yield contributed("MRotaryEmbedding", *inputs, mrope_section=[8, 12, 12])


def miscellany() -> Iterator[Case]:
    image, matrix = floats(1, 32, SIDE, SIDE), floats(ROWS, 768)
    crops = between(0, 1, Free(30), 4), below(1, Free(30), dtype="int32"), np.int32([14, 14])
    yield contributed("CropAndResize", image, *crops)
    yield contributed("GridSample", image, between(-1, 1, 1, SIDE, SIDE, 2))
    yield contributed("ConvTransposeWithDynamicPads", image, weights(32, 16, 4, 4), [1] * 4, strides=[2, 2])
    yield contributed("Pad", image, [0, 0, 1, 1, 0, 0, 1, 1])
    yield contributed("ExpandDims", matrix, np.int32(1))
    yield contributed("GatherND", matrix, below(ROWS, 500, 1))
    yield contributed("Trilu", matrix)
    yield contributed("UnfoldTensor", floats(1, 16_000), size=400, step=160)
    yield contributed("Unique", between(0, 1, Free(20_000)), outputs=3)
    yield contributed("Range", below(1), 100_000)
    yield from (contributed("MurmurHash3", keys) for keys in [words(Free(5000)), values("int32", ROWS, 768)])
    settings = {"mark": 0, "mincharnum": 1, "pad_value": "#"}
    for rule in [{"separators": [" "]}, {"tokenexp": "[a-zA-Z0-9_]+"}]:
        yield contributed("Tokenizer", words(Free(300), length=12), **settings, **rule)


def dropped() -> Iterator[Case]:
    image = floats(1, 3, Free(256), Free(256))
    for op_type in ["Affine", "ParametricSoftplus", "ScaledTanh"]:
        yield node(op_type, image, alpha=0.5, beta=2.0, opset=9)
    yield node("Scale", image, scale=0.5, opset=9)
    yield node("ImageScaler", image, scale=0.5, bias=[0.1, 0.2, 0.3], opset=9)
    yield node("Crop", image, border=[4] * 4, opset=9)
    yield node("DynamicSlice", image, [4], [-4], [3], opset=9)


def cases() -> list[Case]:
    return [*on_codes(), *encoders(), *decoders(), *miscellany(), *dropped()]
