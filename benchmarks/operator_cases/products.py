"""Matrix products, attention and recurrent layers."""

from collections.abc import Iterator

import numpy as np

from operator_cases.arrays import Free, below, between, constant, floats, values, weights
from operator_cases.case import MICROSOFT, Case, node

TOKENS = Free(128)
MANY = Free(10_000)
# For a product that rounds its operands or its results to bytes.
ROUNDED = 0.03


def matrices() -> Iterator[Case]:
    for rows in [1, 8, TOKENS]:
        yield node("MatMul", floats(rows, 512), weights(512, Free(1024)))
    for dtype in ["float32", "float64", "float16", "int32", "int64"]:
        yield node("MatMul", values(dtype, TOKENS, 192), values(dtype, 192, 160))
    for left, right in [
        ((12, TOKENS, 64), (12, 64, TOKENS)),
        ((MANY, 3, 3), (MANY, 3, 3)),
        ((MANY, 4, 4), (MANY, 4, 1)),
        ((Free(500), 16, 16), (Free(500), 16, 16)),
        ((Free(64), 1, 64), (Free(64), 64, 200)),
        ((Free(100_000), 3), (3, 3)),
        ((Free(4000), 256), (256,)),
        ((256,), (256, Free(4000))),
        ((8, MANY), (MANY, 8)),
    ]:
        yield node("MatMul", floats(*left), floats(*right))
    yield node("MatMul", weights(Free(4000), 256), floats(256, 4))
    for dtype in ["float32", "float64"]:
        for columns in [1, 10]:
            layer = weights(columns, 40, dtype=dtype), weights(columns, dtype=dtype)
            yield node("Gemm", floats(MANY, 40, dtype=dtype), *layer, transB=1)
    yield node("Gemm", floats(256, TOKENS), floats(256, 300), transA=1, alpha=0.5)
    yield node("Gemm", floats(1, 1024), floats(Free(1000), 1024), transB=1)
    yield node("FusedMatMul", floats(12, TOKENS, 64), floats(12, TOKENS, 64), transB=1, domain=MICROSOFT)
    yield node("CDist", floats(Free(2000), 32), weights(50, 32), metric="sqeuclidean", domain=MICROSOFT)
    yield node("Det", floats(MANY, 3, 3))
    yield node("Det", floats(4, Free(64), Free(64), deviation=0.2))
    yield node("Det", floats(Free(300), Free(300), deviation=0.09))
    yield node("Inverse", floats(Free(128), Free(128)), domain=MICROSOFT, tolerance=0.05)
    yield node("Inverse", floats(Free(100), 4, 4), domain=MICROSOFT, tolerance=0.01)
    for equation, shapes in {
        "bhqd,bhkd->bhqk": [(1, 8, TOKENS, 64), (1, 8, TOKENS, 64)],
        "nctv,vw->nctw": [(1, 64, Free(100), 25), (25, 25)],
        "bd,bd->b": [(Free(2000), 128), (Free(2000), 128)],
        "bi,bj->bij": [(Free(200), 32), (Free(200), 48)],
        "i,j->ij": [(Free(512),), (64,)],
        "bii->b": [(Free(1000), 16, 16)],
    }.items():
        yield node("Einsum", *[floats(*shape) for shape in shapes], equation=equation)


def quantised() -> Iterator[Case]:
    # Seven bits keep ONNX Runtime's sums from saturating on processors without a dot product.
    layer = constant(between(-60, 60, 512, 512, dtype="int8"))
    zero, no_offset = np.uint8(50), np.int8(0)
    for rows in [1, TOKENS]:
        codes = values("uint8", rows, 512)
        yield node("MatMulInteger", codes, layer, zero)
        yield node("QLinearMatMul", codes, 0.02, zero, layer, 0.01, no_offset, 0.2, zero, tolerance=ROUNDED)
        yield node("MatMulIntegerToFloat", codes, layer, [0.02], [0.01], zero, domain=MICROSOFT)
        yield node(
            "DynamicQuantizeMatMul", floats(rows, 512), layer, [0.01], domain=MICROSOFT, tolerance=ROUNDED
        )
        blocks = constant(below(256, 512, 16, 16, dtype="uint8")), constant(between(0.01, 0.02, 512 * 16))
        for level in [0, 4]:
            sizes = {"K": 512, "N": 512, "bits": 4, "block_size": 32, "accuracy_level": level}
            yield node(
                "MatMulNBits", floats(1, rows, 512), *blocks, **sizes, domain=MICROSOFT, tolerance=ROUNDED
            )
    yield node("MatMulInteger", values("uint8", 12, TOKENS, 64), values("uint8", 12, 64, TOKENS))
    yield node("MatMulInteger", values("uint8", 8, 1, 64), values("int8", 8, 64, Free(200)), zero)
    yield node("MatMulInteger", values("uint8", Free(192), 49, 32), values("int8", Free(192), 32, 49), zero)


def attention() -> Iterator[Case]:
    heads, tokens = floats(1, 8, TOKENS, 64), floats(1, TOKENS, 512)
    yield from (node("Attention", heads, heads, heads, is_causal=causal, opset=23) for causal in [0, 1])
    cache = floats(1, 2, Free(1000), 64)
    yield node("Attention", floats(1, 8, 1, 64), cache, cache, opset=23)
    yield node("MultiHeadAttention", tokens, tokens, tokens, num_heads=8, domain=MICROSOFT)
    yield node(
        "Attention", floats(1, TOKENS, 256), weights(256, 768), weights(768), num_heads=4, domain=MICROSOFT
    )
    angles, positions = weights(256, 32), below(256, 1, TOKENS)
    for interleaved in [0, 1]:
        yield node("RotaryEmbedding", heads, angles, angles, positions, interleaved=interleaved, opset=23)
    yield node("RotaryEmbedding", heads, positions, angles, angles, domain=MICROSOFT)


def recurrent() -> Iterator[Case]:
    for op_type, gates in {"LSTM": 4, "GRU": 3, "RNN": 1}.items():
        for steps, batch, hidden, sides in [(Free(60), 1, 128, 2), (Free(20), 32, 48, 1), (1, 1, 256, 1)]:
            layers = [weights(sides, gates * hidden, width) for width in [64, hidden]]
            direction = "bidirectional" if sides == 2 else "forward"
            yield node(op_type, floats(steps, batch, 64), *layers, hidden_size=hidden, direction=direction)
    layers, functions = [weights(1, 256, 64)] * 2, ["Sigmoid", "Softsign", "Softsign"]
    yield node("LSTM", floats(Free(40), 4, 64), *layers, hidden_size=64, activations=functions)
    layers = [constant(between(-60, 60, 1, depth, 512, dtype="int8")) for depth in [64, 128]]
    coding = [[0.002], np.zeros(1, np.int8)]
    inputs = [floats(Free(60), 1, 64), *layers, *[None] * 5, *coding, *coding]
    yield node("DynamicQuantizeLSTM", *inputs, hidden_size=128, domain=MICROSOFT, tolerance=ROUNDED)


def cases() -> list[Case]:
    return [*matrices(), *quantised(), *attention(), *recurrent()]
