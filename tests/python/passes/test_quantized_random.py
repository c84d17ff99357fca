"""Random QDQ graphs whose arithmetic is exact, so that no rewriting may change a bit."""

import numpy as np
import pytest
from onnx.helper import make_node

from models import LEVELS, assert_same, ints, make_model, run

CHANNELS, SIDE = 20, 6


class RandomGraph:
    """Every value has one shape. Scales are powers of two, and operands of products are decoded codes."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.constants = [], {}
        self.codings = [self.new_coding() for _ in range(3)]
        self.decoded = [self.requantize("x")]
        self.values = list(self.decoded)
        for _ in range(self.rng.integers(2, 12)):
            value = self.pick(
                [self.convolve, self.convolve, self.multiply, self.combine, self.combine, self.move]
            )()
            if self.rng.random() < 0.3:
                value = self.add(self.pick(["Relu", "Abs"]), value)
            self.values.append(value)
            if self.rng.random() < 0.8:
                self.decoded.append(self.requantize(value))
                self.values[-1] = self.decoded[-1]
        inner = [node.output[0] for node in self.nodes if self.rng.random() < 0.04]
        self.outputs = sorted({self.values[-1], *inner})

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def constant(self, array):
        self.constants[name := f"c{len(self.constants)}"] = array
        return name

    def add(self, op_type, *inputs, **attributes):
        self.nodes.append(make_node(op_type, inputs, [name := f"v{len(self.nodes)}"], **attributes))
        return name

    def new_coding(self):
        zero = self.pick([np.uint8(0), np.uint8(131), np.int8(0), np.int8(-20)])
        return self.constant(np.float32(self.pick([1 / 8, 1 / 32]))), self.constant(zero)

    def requantize(self, value):
        coding = self.pick(self.codings)
        return self.add("DequantizeLinear", self.add("QuantizeLinear", value, *coding), *coding)

    def weights(self, axis, *shape):
        codes = self.constant(self.rng.integers(-40, 41, shape).astype(np.int8))
        scales = self.constant(np.float32(2.0 ** -self.rng.integers(7, 9, CHANNELS)))
        return self.add("DequantizeLinear", codes, scales, axis=axis)

    def convolve(self):
        groups, width = self.pick([1, 1, 2, 5, CHANNELS]), self.pick([1, 3])
        weights = self.weights(0, CHANNELS, CHANNELS // groups, width, width)
        return self.add("Conv", self.pick(self.decoded[-2:]), weights, group=groups, pads=[width // 2] * 4)

    def multiply(self):
        rows = self.add("Transpose", self.pick(self.decoded[-2:]), perm=[0, 2, 3, 1])
        product = self.add("MatMul", rows, self.weights(1, CHANNELS, CHANNELS))
        return self.add("Transpose", product, perm=[0, 3, 1, 2])

    def combine(self):
        if self.rng.random() < 0.7:
            return self.add(self.pick(["Add", "Add", "Sub", "Max"]), self.values[-1], self.pick(self.values))
        other = self.pick(self.decoded)
        if self.rng.random() < 0.5:
            other = self.requantize(self.add("GlobalMaxPool", other))
        return self.add("Mul", other, self.decoded[-1])

    def move(self):
        value, kind = self.values[-1], self.rng.integers(3)
        if kind == 0:
            return self.add("MaxPool", value, kernel_shape=[3, 3], pads=[1] * 4)
        if kind == 1:
            return self.add("Transpose", value, perm=[0, 1, 3, 2])
        both = self.requantize(self.add("Concat", value, self.pick(self.values), axis=1))
        return self.add("Slice", both, *(self.constant(ints(i)) for i in (7, 7 + CHANNELS, 1)))


@pytest.mark.parametrize("first_seed", range(0, 120, 30))
def test_every_level_gives_the_same_bits(first_seed):
    for seed in range(first_seed, first_seed + 30):
        graph = RandomGraph(seed)
        feeds = {"x": graph.rng.standard_normal((2, CHANNELS, SIDE, SIDE), np.float32)}
        model = make_model(
            graph.nodes, feeds, graph.outputs, graph.constants, opset=21, dynamic=seed % 3 == 0
        )
        expected = run(model, feeds, LEVELS[0])
        # The basic level has float convolutions, whose Winograd form rounds.
        for level in LEVELS[2:]:
            assert_same(run(model, feeds, level, threads=2), expected, rtol=0, atol=0)
