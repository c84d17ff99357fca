"""A graph that is evaluated while it grows, so that each new node can be fitted to real shapes."""

import warnings
from dataclasses import dataclass

import numpy as np
from onnx import helper, numpy_helper

from models import NEWEST_OPSET
from random_graphs.oracle import evaluate

# Relative to the largest magnitude in a tensor.
ROUNDING = 1e-6
TOLERANCE = 2e-4
LARGEST_SIZE = 20_000


class Rejected(Exception):
    """The node is invalid here, or has no answer that all correct implementations would agree on."""


def scale_of(array):
    return max(1.0, float(np.abs(array).max(initial=0)))


class Evaluation:
    """Every value twice: as computed, and with noise like rounding errors added after each node."""

    def __init__(self, opset, rng):
        self.opset, self.rng = opset, rng
        self.exact, self.noisy = {}, {}

    def define(self, name, array):
        self.exact[name] = self.noisy[name] = array

    def run(self, node):
        try:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("ignore")
                results = [evaluate(node, self.opset, arrays) for arrays in (self.exact, self.noisy)]
        except Exception as error:
            raise Rejected from error
        for name, exact, noisy in zip(node.output, *results, strict=True):
            self.exact[name], self.noisy[name] = exact, self._disturb(exact, noisy)

    def _disturb(self, exact, noisy):
        if exact.size > LARGEST_SIZE or exact.shape != noisy.shape:
            raise Rejected
        if exact.dtype.kind != "f":
            if not np.array_equal(exact, noisy):
                raise Rejected
            return noisy
        scale = scale_of(exact)
        if not (scale < 1e4 and (np.abs(exact - noisy) <= TOLERANCE / 10 * scale).all()):
            raise Rejected
        return np.asarray(noisy + ROUNDING * scale * self.rng.standard_normal(noisy.shape), noisy.dtype)


@dataclass(frozen=True)
class Value:
    name: str
    shape: tuple
    dtype: np.dtype

    @property
    def rank(self):
        return len(self.shape)

    @property
    def size(self):
        return int(np.prod(self.shape))


class RandomGraph:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.opset = self.pick(13, 17, 18, 21, NEWEST_OPSET)
        self.dynamic_share = self.pick(0, 0, 0.4, 1)
        self.evaluation = Evaluation(self.opset, self.rng)
        # The declared shape of each input.
        self.inputs = {}
        self.constants, self.nodes, self.values, self.outputs = [], [], [], []

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, probability):
        return bool(self.rng.random() < probability)

    def integer(self, low, high):
        """Both ends are included."""
        if high < low:
            raise Rejected
        return int(self.rng.integers(low, high + 1))

    def normal(self, *shape, scale=1.0):
        return np.asarray(self.rng.standard_normal(shape) * scale, np.float32)

    def _define(self, prefix, array):
        name = f"{prefix}{len(self.evaluation.exact)}"
        self.evaluation.define(name, array)
        return Value(name, array.shape, array.dtype)

    def input(self, array):
        value = self._define("x", array)
        self.inputs[value.name] = [f"d{n}" if self.chance(self.dynamic_share) else n for n in array.shape]
        return value

    def constant(self, array):
        array = np.asarray(array)
        if self.chance(0.15):
            return self.add("Constant", value=numpy_helper.from_array(array))
        value = self._define("c", array)
        self.constants.append(value.name)
        return value

    def ints(self, values):
        return self.constant(np.array(values, np.int64))

    def scalar(self, number):
        return self.constant(np.float32(number))

    def weight(self, array):
        """Usually a constant, as fusions hope, and sometimes not."""
        return self.input(array) if self.chance(0.12) else self.constant(array)

    def add_many(self, op_type, inputs, count, **attributes):
        """An input or attribute of None is omitted."""
        names = [f"v{len(self.evaluation.exact) + i}" for i in range(count)]
        reads = [value.name if value else "" for value in inputs]
        while reads and not reads[-1]:
            reads.pop()
        node = helper.make_node(op_type, reads, names, **attributes)
        self.evaluation.run(node)
        self.nodes.append(node)
        results = [Value(name, self.array(name).shape, self.array(name).dtype) for name in names]
        if op_type != "Constant":
            self.values += results
        return results

    def add(self, op_type, *inputs, **attributes):
        return self.add_many(op_type, inputs, 1, **attributes)[0]

    def array(self, name):
        return self.evaluation.exact[name]

    def choose_outputs(self):
        """What nothing reads, but for a little dead code, and some of what something does."""
        read = {name for node in self.nodes for name in node.input}
        wanted = [value for value in self.values if self.chance(0.07 if value.name in read else 0.9)]
        self.outputs = list(dict.fromkeys([*wanted, self.values[-1]]))

    def model(self):
        def describe(name, shape):
            return helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(self.array(name).dtype), shape
            )

        graph = helper.make_graph(
            self.nodes,
            "random",
            [describe(name, shape) for name, shape in self.inputs.items()],
            [describe(value.name, None) for value in self.outputs],
            [numpy_helper.from_array(self.array(name), name) for name in self.constants],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)

    def sample(self):
        """The feeds that the graph grew around, and its outputs for them."""
        return self._sample(self.evaluation)

    def resized_sample(self):
        """Other feeds, with one symbolic length changed. The graph may well not be valid for them."""
        symbols = sorted({n for shape in self.inputs.values() for n in shape if isinstance(n, str)})
        if not symbols:
            raise Rejected
        symbol = self.pick(*symbols)
        growth = -int(symbol[1:]) if self.chance(0.15) else self.integer(1, 3)
        evaluation = Evaluation(self.opset, self.rng)
        for name in self.constants:
            evaluation.define(name, self.array(name))
        for name, declared in self.inputs.items():
            old = self.array(name)
            shape = [n + growth * (dim == symbol) for n, dim in zip(old.shape, declared, strict=True)]
            evaluation.define(name, old if old.shape == tuple(shape) else self.normal(*shape))
        for node in self.nodes:
            evaluation.run(node)
        return self._sample(evaluation)

    def _sample(self, evaluation):
        arrays = evaluation.exact
        return {name: arrays[name] for name in self.inputs}, [arrays[value.name] for value in self.outputs]
