"""Gathers, scatters, and the operators that search or sort."""

from collections.abc import Iterator

from operator_cases.arrays import (
    Free,
    below,
    between,
    boxes,
    constant,
    distinct,
    flags,
    floats,
    values,
    words,
)
from operator_cases.case import Case, node

ROWS = Free(8000)
EDGES = Free(20_000)
POINTS = Free(200_000)
SIDE = Free(400)


def gathers() -> Iterator[Case]:
    yield node("Gather", constant(floats(ROWS, 384)), below(ROWS, 4, Free(128)))
    yield node("Gather", constant(floats(POINTS, 16)), below(POINTS, Free(1000), 26, dtype="int32"))
    yield node("Gather", floats(ROWS, 3), below(ROWS, EDGES, 3))
    yield node("Gather", floats(POINTS, 4), 2, axis=1)
    yield node("Gather", floats(3, 12, Free(197), 64), 1)
    yield node("Gather", floats(1, 116, Free(28), Free(28)), constant(below(116, 116)), axis=1)
    yield node("Gather", values("uint8", SIDE, SIDE, 3), [2, 0, 1], axis=2)
    for dtype in ["uint8", "float16", "float32", "int64"]:
        yield node("Gather", values(dtype, 256), below(256, SIDE, SIDE))
        yield node("Gather", values(dtype, Free(1000), 300), below(300, 200), axis=1)
        yield node("GatherElements", values(dtype, SIDE, 1000), below(1000, SIDE, 500), axis=1)
    yield node("GatherElements", floats(1, ROWS, 80), below(ROWS, 1, Free(1000), 80), axis=1)
    yield node("GatherElements", floats(EDGES, 10), below(10, EDGES, 1), axis=1)
    yield node("GatherElements", floats(POINTS), below(POINTS, POINTS, dtype="int32"))
    yield node("GatherND", floats(SIDE, SIDE), below(SIDE, Free(50_000), 2))
    yield node("GatherND", floats(Free(64), Free(64), 32), below(Free(64), EDGES, 2))
    yield node("GatherND", floats(8, SIDE, 256), below(SIDE, 8, 100, 1), batch_dims=1)


def scatters() -> Iterator[Case]:
    for reduction in ["add", "max"]:
        edges = below(Free(2000), ROWS, 64)
        yield node("ScatterElements", floats(Free(2000), 64), edges, floats(ROWS, 64), reduction=reduction)
        yield node("ScatterND", floats(ROWS, 64), below(ROWS, ROWS, 1), floats(ROWS, 64), reduction=reduction)
    for dtype in ["float32", "int64"]:
        updates = values(dtype, POINTS)
        yield node("ScatterElements", values(dtype, 256), below(256, POINTS), updates, reduction="add")
        yield node("ScatterElements", values(dtype, POINTS), distinct(POINTS, POINTS), updates)
        yield node("ScatterND", values(dtype, POINTS), distinct(POINTS, EDGES, 1), values(dtype, EDGES))
    yield node("ScatterElements", floats(ROWS, 64), below(64, ROWS, 1), floats(ROWS, 1), axis=1)
    yield node("Scatter", floats(ROWS, 16), below(16, ROWS, 1), floats(ROWS, 1), axis=1, opset=10)
    yield node("ScatterND", floats(ROWS, 128), distinct(ROWS, Free(2000), 1), floats(Free(2000), 128))
    yield node("TensorScatter", floats(2, 8, SIDE, 64), floats(2, 8, 1, 64), below(SIDE, 2), opset=24)


def searches() -> Iterator[Case]:
    for shape, k, axis in [
        ((Free(64), 1000), 5, 1),
        ((1, Free(150_000)), Free(50), 1),
        ((1, Free(600_000)), Free(300), 1),
        ((1, Free(120_000)), Free(6000), 1),
        ((1, Free(32_000)), Free(32_000), 1),
        ((Free(1024), Free(1024)), 20, 1),
        ((Free(4096), 8), 2, 1),
        ((Free(2048), 64), 8, 1),
        ((Free(1000), 100), 100, 1),
        ((Free(4096), 91), 1, 1),
        ((Free(20_000), 10), 1, 1),
        ((1, Free(8400)), Free(300), 1),
        ((1, 19, Free(128), Free(128)), 1, 1),
        ((1, Free(2000), 80), 10, 1),
    ]:
        yield node("TopK", floats(*shape), [k], axis=axis, outputs=2)
    for dtype in ["float64", "int32", "int64"]:
        yield node("TopK", between(0, 1e9, Free(100), 2000, dtype=dtype), [10], largest=0, outputs=2)
    for share in [0.001, 0.1, 0.9]:
        yield node("NonZero", flags(1, Free(300 + round(100 * share)), SIDE, share=share))
    yield from (node("NonZero", below(2, POINTS, dtype=dtype)) for dtype in ["float32", "int64"])
    yield node("NonZero", flags(Free(50_000), 4))
    yield node("Compress", floats(POINTS), flags(POINTS))
    yield node("Compress", floats(EDGES, 6), flags(EDGES, share=0.2), axis=0)
    yield node("Compress", floats(Free(1000), 768), flags(Free(1000)), axis=0)
    yield node("Compress", floats(SIDE, 500), flags(500), axis=1)
    yield node("Unique", below(20, Free(50_000)), outputs=4)
    yield node("Unique", floats(EDGES), outputs=4)
    yield node("Unique", below(30_000, EDGES), outputs=4, sorted=0)
    yield node("Unique", below(16, Free(5000), 3), outputs=4, axis=0)
    yield node("Unique", words(Free(5000)), outputs=4)
    for count, classes, most, least_score in [
        (8400, 80, 100, 0.995),
        (3000, 1, 1000, 0.0),
        (1000, 20, 20, 0.3),
    ]:
        scores = between(0, 1, 1, classes, Free(count))
        yield node(
            "NonMaxSuppression", boxes(1, Free(count), extent=640), scores, [most], [0.6], [least_score]
        )


def cases() -> list[Case]:
    return [*gathers(), *scatters(), *searches()]
