"""Reductions, scans and norms, along long and short axes in every position."""

from collections.abc import Iterator

from operator_cases.arrays import Free, below, between, constant, floats, values, weights
from operator_cases.case import MICROSOFT, Case, node

ROWS = Free(384)
SIDE = Free(64)
IMAGES = (2, 48, SIDE, SIDE)

# A shape, and an axis of it.
LINES = [
    ((ROWS, 768), 1),
    ((ROWS, 768), 0),
    ((1, 19, Free(128), Free(128)), 1),
    ((Free(80_000), 4), 1),
    ((Free(80_000), 4), 0),
    ((64, Free(1500), 3), 1),
    ((1, Free(250_000)), 1),
]
RARER_REDUCTIONS = "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMin ReduceProd ReduceSumSquare"


def reductions() -> Iterator[Case]:
    for shape, axis in LINES:
        for op_type in ["ReduceSum", "ReduceMax"]:
            yield node(op_type, floats(*shape), [axis])
        yield node("ArgMax", floats(*shape), axis=axis)
        yield node("CumSum", floats(*shape), axis)
        yield node("Softmax", floats(*shape), axis=axis)
    for shape, axis in LINES[:2]:
        for op_type in RARER_REDUCTIONS.split():
            yield node(op_type, between(0.9, 1.1, *shape), [axis])
        for dtype in ["float64", "int32", "int64"]:
            yield node("ReduceSum", values(dtype, *shape), [axis])
            yield node("ReduceMax", values(dtype, *shape), [axis])
            yield node("ArgMin", values(dtype, *shape), axis=axis)
            yield node("CumSum", values(dtype, *shape), axis)
        yield from (node("ReduceMax", values(dtype, *shape), [axis]) for dtype in ["uint8", "bool"])
        yield from (node(op_type, floats(*shape), axis=axis) for op_type in ["LogSoftmax", "Hardmax"])
        yield node("LpNormalization", floats(*shape), axis=axis)
        yield node("Softmax", floats(*shape, dtype="float64"), axis=axis)
    yield from (node("ReduceMean", values("int64", Free(20_000), width), [1]) for width in [3, 12])
    yield node("ArgMax", floats(ROWS, 768, dtype="float16"), axis=1)
    for axes in [[2, 3], [0, 2, 3], [1, 3], [0, 1, 2, 3]]:
        yield node("ReduceMean", between(0, 1, *IMAGES), axes)
    yield node("CumSum", floats(ROWS, 768), 1, exclusive=1, reverse=1)
    yield node("CumProd", between(0.99, 1.01, ROWS, 768), 1, opset=26)


def norms() -> Iterator[Case]:
    for rows, width in [(ROWS, 768), (Free(12_000), 24)]:
        for dtype in ["float32", "float16", "float64"]:
            scale = weights(width, dtype=dtype)
            yield node("LayerNormalization", floats(rows, width, dtype=dtype), scale, scale)
        yield node("RMSNormalization", floats(rows, width), weights(width), opset=23)
    tokens, scale = floats(1, ROWS, 768), weights(768)
    yield node("SimplifiedLayerNormalization", tokens, scale)
    yield node("SkipLayerNormalization", tokens, tokens, scale, scale, domain=MICROSOFT)
    yield node("SkipSimplifiedLayerNormalization", tokens, tokens, scale, domain=MICROSOFT)
    each, variance = weights(48), constant(between(0.5, 2, 48))
    for shape in [IMAGES, (Free(6000), 48), (8, 48, Free(800))]:
        yield node("BatchNormalization", floats(*shape), each, each, each, variance)
    for shape in [IMAGES, (8, 48, Free(800)), (Free(10), 48, 4, 4)]:
        yield node("InstanceNormalization", floats(*shape), each, each)
    yield node("GroupNormalization", floats(*IMAGES), each, each, num_groups=8)
    yield node("MeanVarianceNormalization", floats(*IMAGES))
    yield node("LRN", floats(1, 192, Free(28), Free(28)), size=5)
    for op_type in ["SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss"]:
        yield node(op_type, between(0, 1, ROWS, 1000), below(1000, ROWS))


def cases() -> list[Case]:
    return [*reductions(), *norms()]
