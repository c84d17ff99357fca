"""Convolutions, poolings and resampling, from one channel to many."""

from collections.abc import Iterator

import numpy as np

from operator_cases.arrays import Free, below, between, boxes, constant, floats, values, weights
from operator_cases.case import MICROSOFT, Case, node

LARGE, MEDIUM, SMALL = Free(256), Free(56), Free(28)
SAMPLES = Free(4000)
IMAGES = [(1, 1, LARGE, LARGE), (1, 3, LARGE, LARGE), (1, 64, MEDIUM, MEDIUM)]


def convolutions() -> Iterator[Case]:
    for channels, filters, side, kernel, stride, group in [
        (3, 32, LARGE, 3, 2, 1),
        (3, 96, Free(224), 4, 4, 1),
        (1, 1, LARGE, 5, 1, 1),
        (1, 8, LARGE, 3, 1, 1),
        (3, 3, LARGE, 7, 1, 3),
        (16, 16, Free(128), 3, 1, 1),
        (32, 3, Free(128), 3, 1, 1),
        (64, 64, MEDIUM, 3, 1, 1),
        (64, 128, MEDIUM, 3, 2, 1),
        (96, 24, MEDIUM, 1, 1, 1),
        (96, 96, MEDIUM, 3, 1, 96),
        (192, 192, SMALL, 7, 1, 192),
        (128, 128, MEDIUM, 3, 2, 16),
    ]:
        image, layer = floats(1, channels, side, side), weights(filters, channels // group, kernel, kernel)
        yield node("Conv", image, layer, strides=[stride] * 2, pads=[(kernel - 1) // 2] * 4, group=group)
    yield node("Conv", floats(1, 64, SMALL, SMALL), weights(64, 64, 3, 3), dilations=[4, 4], pads=[4] * 4)
    yield node("Conv", floats(1, 32, SMALL, SMALL), floats(32, 32, 3, 3))
    yield node("Conv", floats(1, 1, Free(16_000)), weights(64, 1, 10), strides=[5])
    yield node("Conv", floats(1, 32, SAMPLES), weights(32, 32, 7), dilations=[3])
    yield node("Conv", floats(1, 256, Free(300)), weights(256, 1, 15), group=256, pads=[7, 7])
    yield node("Conv", floats(1, 8, 16, SMALL, SMALL), weights(16, 8, 3, 3, 3), pads=[1] * 6)
    for filters, kernel, group in [(32, 2, 1), (32, 4, 1), (3, 4, 1), (1, 4, 64)]:
        layer = weights(64, filters, kernel, kernel)
        yield node("ConvTranspose", floats(1, 64, SMALL, SMALL), layer, strides=[2, 2], group=group)
    yield node("ConvTranspose", floats(1, 128, Free(200)), weights(128, 64, 16), strides=[8])
    yield node(
        "DeformConv",
        floats(1, 32, SMALL, SMALL),
        weights(32, 32, 3, 3),
        floats(1, 18, SMALL, SMALL),
        pads=[1] * 4,
    )
    codes, zero = values("uint8", 1, 64, SMALL, SMALL), np.uint8(50)
    for group in [1, 64]:
        layer = constant(between(-60, 60, 64, 64 // group, 3, 3, dtype="int8"))
        yield node("ConvInteger", codes, layer, zero, group=group)
        coded = [codes, 0.02, zero, layer, 0.01, np.int8(0), 0.1, zero]
        yield node("QLinearConv", *coded, group=group, tolerance=0.02)
    yield node("Col2Im", floats(1, 16 * 4, 48 * 48), [96, 96], [2, 2], strides=[2, 2])
    yield node("Col2Im", floats(1, 256, 200), [1, 64 * 199 + 256], [1, 256], strides=[1, 64])


def poolings() -> Iterator[Case]:
    for op_type in ["MaxPool", "AveragePool"]:
        for shape in IMAGES:
            yield node(op_type, floats(*shape), kernel_shape=[2, 2], strides=[2, 2])
            yield node(op_type, floats(*shape), kernel_shape=[5, 5], pads=[2] * 4)
        yield node(op_type, floats(4, 16, SAMPLES), kernel_shape=[4], strides=[4])
        yield node(op_type, floats(1, 16, 16, SMALL, SMALL), kernel_shape=[2] * 3, strides=[2] * 3)
        yield node(op_type, floats(1, 256, 60, 60), kernel_shape=[20, 20], strides=[20, 20])
        yield node(op_type, floats(Free(64), 100, 48), kernel_shape=[48])
    yield node("MaxPool", values("uint8", *IMAGES[2]), kernel_shape=[3, 3], strides=[2, 2])
    yield node("MaxPool", floats(1, 32, MEDIUM, MEDIUM), kernel_shape=[2, 2], strides=[2, 2], outputs=2)
    yield node("LpPool", floats(*IMAGES[2]), kernel_shape=[2, 2], strides=[2, 2])
    places = np.arange(32 * 28 * 28).reshape(1, 32, 28, 28) * 4
    yield node("MaxUnpool", floats(1, 32, 28, 28), places, kernel_shape=[2, 2], strides=[2, 2])
    for op_type in ["GlobalAveragePool", "GlobalMaxPool"]:
        yield from (node(op_type, floats(*shape)) for shape in [IMAGES[1], (4, Free(1280), 7, 7)])
    yield node("GlobalLpPool", floats(*IMAGES[2]))
    coding = [0.05, np.uint8(0)]
    codes = values("uint8", 4, Free(1280), 7, 7)
    yield node("QLinearGlobalAveragePool", codes, *coding, *coding, domain=MICROSOFT, tolerance=0.03)


def resampling() -> Iterator[Case]:
    for mode in ["nearest", "linear", "cubic"]:
        for shape in IMAGES[1:]:
            yield from (node("Resize", floats(*shape), None, [1, 1, s, s], mode=mode) for s in [2.0, 0.625])
        yield node("Resize", floats(1, Free(768), 14, 14), None, None, [16, 16], axes=[2, 3], mode=mode)
        yield node("Resize", floats(1, 3, Free(720), Free(1280)), None, None, [1, 3, 224, 224], mode=mode)
        yield node("GridSample", floats(*IMAGES[1]), between(-1, 1, 1, LARGE, LARGE, 2), mode=mode)
    for mode in ["nearest", "linear"]:
        picture = values("uint8", 1, LARGE, LARGE, 3)
        yield node("Resize", picture, None, [1, 1.5, 1.5, 1], mode=mode, tolerance=0.02)
        yield node("Resize", floats(1, 32, Free(500)), None, [1, 1, 8.0], mode=mode)
        yield node("Resize", floats(1, 4, 16, SMALL, SMALL), None, [1, 1, 2.0, 2.0, 2.0], mode=mode)
    yield node("Resize", floats(*IMAGES[1]), None, [1, 1, 0.25, 0.25], mode="linear", antialias=1)
    yield node("Upsample", floats(*IMAGES[2]), [1, 1, 2.0, 2.0], opset=9)
    yield node("GridSample", floats(*IMAGES[2]), between(-1, 1, 1, MEDIUM, MEDIUM, 2), padding_mode="border")
    yield node("GridSample", floats(1, 4, 16, SMALL, SMALL), between(-1, 1, 1, 16, SMALL, SMALL, 3))
    yield node("AffineGrid", floats(2, 2, 3), [2, 3, LARGE, LARGE])
    regions = Free(50)
    for mode in ["avg", "max"]:
        inputs = floats(2, 64, 40, 40), boxes(regions, extent=40), below(2, regions)
        yield node("RoiAlign", *inputs, output_height=7, output_width=7, sampling_ratio=2, mode=mode)
    corners = np.float32([[0, start, start, start + 15, start + 19] for start in range(20)])
    yield node("MaxRoiPool", floats(1, 64, 40, 40), corners, pooled_shape=[7, 7])


def cases() -> list[Case]:
    return [*convolutions(), *poolings(), *resampling()]
