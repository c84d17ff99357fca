"""Operators that only move elements, or write a pattern."""

from collections.abc import Iterator

import numpy as np

from operator_cases.arrays import Free, below, floats, values
from operator_cases.case import Case, node

# One type for each size of element.
SIZES = ["uint8", "float16", "float32", "int64"]
HEIGHT, WIDTH = Free(360), Free(480)
SIDE = Free(56)
TOKENS = Free(256)
POINTS = Free(100_000)
END = 2**31


def transposes() -> Iterator[Case]:
    for dtype in SIZES:
        yield node("Transpose", values(dtype, Free(1024), Free(512)))
        yield node("Transpose", values(dtype, 1, HEIGHT, WIDTH, 3), perm=[0, 3, 1, 2])
        yield node("Transpose", values(dtype, 1, 3, HEIGHT, WIDTH), perm=[0, 2, 3, 1])
        yield node("Transpose", values(dtype, HEIGHT, WIDTH, 3), perm=[1, 0, 2])
    yield node("Transpose", values("uint8", 1, Free(200), Free(200), 8), perm=[0, 3, 1, 2])
    yield node("Transpose", values("uint8", 1, 12, Free(200), Free(200)), perm=[0, 2, 3, 1])
    for shape, perm in [
        ((1, 96, SIDE, SIDE), [0, 2, 3, 1]),
        ((1, SIDE, SIDE, 96), [0, 3, 1, 2]),
        ((2, TOKENS, 12, 64), [0, 2, 1, 3]),
        ((2, TOKENS, 12, 64), [0, 2, 3, 1]),
        ((1, 2, 58, SIDE, SIDE), [0, 2, 1, 3, 4]),
        ((1, 8, 7, 8, 7, 96), [0, 1, 3, 2, 4, 5]),
        ((1, 3, 14, 16, 14, 16), [0, 2, 4, 3, 5, 1]),
        ((1, 16, 2, 2, SIDE, SIDE), [0, 1, 4, 2, 5, 3]),
        ((1, 3, 85, Free(40), Free(40)), [0, 1, 3, 4, 2]),
        ((Free(40_000), 3, 3), [0, 2, 1]),
        ((POINTS, 2), [1, 0]),
        ((POINTS, 6), [1, 0]),
        ((7, POINTS), [1, 0]),
    ]:
        yield node("Transpose", floats(*shape), perm=perm)
    for block, mode in [(2, "DCR"), (3, "CRD"), (4, "CRD")]:
        yield node("DepthToSpace", floats(1, 3 * block**2, Free(120), Free(160)), blocksize=block, mode=mode)
    yield node("DepthToSpace", values("uint8", 1, 12, HEIGHT, WIDTH), blocksize=2)
    yield from (node("SpaceToDepth", floats(1, 8, Free(192), Free(192)), blocksize=block) for block in [2, 4])


def slices() -> Iterator[Case]:
    for dtype in SIZES:
        yield node("Slice", values(dtype, 2, 12, TOKENS, 64), [1], [END], [3], [2])
        yield node("Slice", values(dtype, 3, HEIGHT, WIDTH), [-1], [-END], [2], [-1])
        yield node("Slice", values(dtype, HEIGHT, WIDTH, 4), [0], [3], [2])
    yield node("Slice", values("uint8", HEIGHT, WIDTH, 3), [-1], [-END], [2], [-1])
    yield node("Slice", values("uint8", HEIGHT, WIDTH, 3), [-1], [-END], [1], [-1])
    yield node("Slice", floats(2, 12, TOKENS, 64), [32], [END], [3])
    yield node("Slice", floats(1, 96, SIDE, SIDE), [2, 2], [-2, -2], [2, 3])
    yield node("Slice", floats(1, SIDE, SIDE, 96), [1, 0], [END, END], [1, 2], [2, 2])
    yield node("Slice", floats(Free(8400), 85), [4], [5], [1])
    yield node("Slice", floats(1, Free(960_000)), [0], [END], [1], [6])


def joins() -> Iterator[Case]:
    for dtype in SIZES:
        yield node("Concat", *[values(dtype, HEIGHT, WIDTH, 1)] * 3, axis=2)
        yield node("Split", values(dtype, HEIGHT, WIDTH, 3), axis=2, num_outputs=3, outputs=3)
    yield node("Concat", *[floats(1, 64, SIDE, SIDE)] * 4, axis=1)
    yield node("Concat", floats(1, 8, Free(1000), 64), floats(1, 8, 1, 64), axis=2)
    yield node("Concat", *[floats(2, 12, TOKENS, 32)] * 2, axis=3)
    yield node("Concat", *[floats(Free(4000), 1)] * 40, axis=1)
    yield node("Concat", floats(POINTS, 3), floats(POINTS, 6), axis=1)
    yield node("Split", floats(1, TOKENS, 2304), axis=2, num_outputs=3, outputs=3)
    yield node("Split", floats(1, 128, SIDE, SIDE), axis=1, num_outputs=2, outputs=2)
    yield node("Split", floats(Free(8400), 85), [2, 2, 1, 80], axis=1, outputs=4)


def pads() -> Iterator[Case]:
    for mode in ["constant", "reflect", "edge", "wrap"]:
        yield node("Pad", floats(1, 24, Free(128), Free(128)), [0, 0, 3, 3] * 2, mode=mode)
        yield node("Pad", floats(1, Free(1024), 14, 14), [0, 0, 1, 1] * 2, mode=mode)
        yield node("Pad", values("uint8", HEIGHT, WIDTH, 3), [8, 8, 0] * 2, mode=mode)
    yield node("Pad", floats(1, Free(480_000)), [0, 20, 0, 20], mode="reflect")
    yield node("Pad", floats(1, SIDE, SIDE, 96), [0, 0, 0, 0, 0, 4, 4, 0])
    yield node("Pad", floats(POINTS, 3), [0, 0, 0, 1], 1.0)
    yield node("CenterCropPad", floats(HEIGHT, WIDTH, 3), [224, 224], axes=[0, 1])


def repeats() -> Iterator[Case]:
    for dtype in SIZES:
        yield node("Expand", values(dtype, HEIGHT, WIDTH, 1), [1, 1, 3])
        yield node("Tile", values(dtype, 1, 3), [POINTS, 1])
    yield node("Expand", floats(1, 2, 1, TOKENS, 64), [1, 2, 7, TOKENS, 64])
    yield node("Expand", values("bool", 4, 1, 1, TOKENS), [4, 8, TOKENS, TOKENS])
    yield node("Expand", floats(1, 96, 1, 1), [1, 96, SIDE, SIDE])
    yield node("Expand", floats(32, SIDE, 1, SIDE, 1), [1, 1, 2, 1, 2])
    yield node("Tile", floats(1, 32, SIDE, SIDE), [4, 1, 1, 1])
    yield node("Tile", floats(Free(8400), 4), [1, 20])


def patterns() -> Iterator[Case]:
    yield node("Trilu", floats(12, TOKENS, TOKENS), upper=0)
    yield node("Trilu", values("bool", Free(1024), Free(1024)), 1)
    yield node("Trilu", floats(Free(8000), 6, 6))
    yield node("EyeLike", floats(Free(512), Free(512)))
    yield node("OneHot", below(1000, Free(512)), 1000, [0.0, 1.0])
    yield node("OneHot", below(4, POINTS), 4, [0, 1])
    yield node("OneHot", below(19, 1, Free(128), Free(128)), 19, [0.0, 1.0], axis=1)
    # A length that is fed keeps the result from being folded.
    yield node("ConstantOfShape", below(Free(1000), 2))
    yield from (node("Range", np.dtype(t).type(-100_000), values(t), np.dtype(t).type(1)) for t in SIZES[2:])
    yield node("ReverseSequence", floats(Free(100), 16, 256), below(Free(100), 16))


def views() -> Iterator[Case]:
    data = floats(1, TOKENS, 768)
    yield from (node(op_type, data) for op_type in ["Identity", "Dropout", "Flatten", "Shape", "Size"])
    yield from (node(op_type, data, [0]) for op_type in ["Squeeze", "Unsqueeze"])
    yield node("Reshape", data, [1, -1, 12, 64])


def cases() -> list[Case]:
    return [*transposes(), *slices(), *joins(), *pads(), *repeats(), *patterns(), *views()]
