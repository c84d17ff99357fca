"""Attentions whose masks are written in the many ways that exporters have, and in ways that only look so."""

import numpy as np
import onnx.parser
from onnx import TensorProto

from models import make_model

LOWEST = np.finfo(np.float32).min
PENALTIES = [-np.inf, LOWEST, -10000.0, -2.0]
TABLE_SIZE = 160
SYMBOLS = {
    "q": {0: "batch", 2: "queries"},
    "past": {0: "batch", 2: "past"},
    "k": {0: "batch", 2: "queries"},
    "v": {0: "batch", 2: "keys"},
    "tokens": {0: "batch", 1: "keys"},
}


class Formula:
    """Nodes in ONNX's syntax. Each method adds some, and returns the name of their result."""

    def __init__(self, rng):
        self.rng = rng
        self.lines = []
        self.constants = {}
        self.all_keys = self.op("Concat<axis = 2>", "past", "k")
        self.queries = self.length("q", 2)
        self.past = self.length("past", 2)
        self.keys = self.pick(
            lambda: self.op("Add", self.past, self.queries), lambda: self.length("tokens", 1)
        )

    def op(self, op_type, *inputs):
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.lines.append(f"n{len(self.lines)} = {op_type}({', '.join(names)})")
        return f"n{len(self.lines) - 1}"

    def constant(self, value):
        name = f"c{len(self.constants)}"
        self.constants[name] = np.float32(value) if isinstance(value, float) else np.asarray(value)
        return name

    def pick(self, *ways):
        return ways[self.rng.integers(len(ways))]()

    def length(self, source, axis):
        return self.op("Gather", self.op("Shape", source), axis)

    def shape(self, *lengths):
        parts = [self.op("Unsqueeze", each, [0]) for each in lengths]
        return self.op("Concat<axis = 0>", *parts)

    def floats(self, wire):
        return self.op(f"Cast<to = {TensorProto.FLOAT}>", wire)

    def truths(self, wire):
        return self.op(f"Cast<to = {TensorProto.BOOL}>", wire)

    def full(self, value, *lengths):
        return self.pick(
            lambda: self.op(f"ConstantOfShape<value = float[1] {{{value!r}}}>", self.shape(*lengths)),
            lambda: self.op("Expand", value, self.shape(*lengths)),
        )

    def rows(self):
        """Each query's position, as a column."""
        count = self.pick(
            lambda: self.op("Range", self.past, self.op("Add", self.past, self.queries), 1),
            lambda: self.op("Add", self.op("Range", 0, self.queries, 1), self.past),
        )
        return self.pick(
            lambda: self.op("Unsqueeze", count, [1]),
            lambda: self.op("Reshape", count, [1, 1, -1, 1]),
            lambda: self.op("Transpose", self.op("Unsqueeze", count, [0])),
        )

    def columns(self):
        return self.op("Range", 0, self.keys, 1)

    def distances(self):
        return self.op("Sub", self.columns(), self.rows())

    def table_part(self, table):
        """As GPT-2 cuts its triangle."""
        return self.op("Slice", table, self.shape(self.past, 0), self.shape(self.keys, self.keys), [0, 1])

    def up_to(self, edge):
        """key - position <= edge"""

        def triangle(upper):
            ones = self.full(1.0, self.queries, self.keys)
            return self.truths(
                self.op(f"Trilu<upper = {upper}>", ones, self.op("Add", self.past, edge + upper))
            )

        return self.pick(
            lambda: self.op("LessOrEqual", self.columns(), self.op("Add", self.rows(), edge)),
            lambda: self.op("Greater", self.op("Add", edge + 1, self.rows()), self.columns()),
            lambda: self.op("Less", self.distances(), edge + 1),
            lambda: self.op("GreaterOrEqual", self.op("Neg", self.distances()), -edge),
            lambda: self.op("Not", self.op("Greater", self.distances(), edge)),
            lambda: triangle(0),
            lambda: self.op("Not", triangle(1)),
            lambda: self.table_part(np.tri(TABLE_SIZE, k=edge, dtype=bool)),
        )

    def band(self):
        width = int(self.rng.integers(1, 20))
        return self.pick(
            lambda: self.up_to(0),
            lambda: self.up_to(int(self.rng.integers(-2, 3))),
            lambda: self.op("And", self.up_to(0), self.op("Not", self.up_to(-width))),
            lambda: self.op("Xor", self.up_to(width), self.up_to(-width)),
            lambda: self.op("LessOrEqual", self.op("Abs", self.distances()), width),
            lambda: self.op("Not", self.op("Less", width, self.op("Abs", self.distances()))),
            lambda: self.op("Equal", self.rows(), self.columns()),
        )

    def any_logic(self, depth=2):
        if depth == 0:
            return self.pick(self.band, self.band, lambda: self.truths(self.tokens()))
        left, right = self.any_logic(depth - 1), self.any_logic(int(self.rng.integers(depth)))
        logic = self.op(self.rng.choice(["And", "Or", "Xor"]), left, right)
        return self.pick(lambda: logic, lambda: self.op("Not", logic))

    def tokens(self):
        """As [batch, 1, 1 or queries, keys]."""
        spread = self.shape(self.length("q", 0), 1, self.queries, self.keys)
        row = self.op("Unsqueeze", "tokens", [1, 2])
        return self.pick(lambda: row, lambda: self.op("Expand", row, spread))

    def penalised(self, allowed, penalty):
        return self.op("Where", allowed, 0.0, penalty)

    def padding(self, penalty):
        missing = self.op("Sub", 1.0, self.floats(self.tokens()))
        return self.pick(
            lambda: self.penalised(self.truths(self.tokens()), penalty),
            lambda: self.op("Where", self.truths(missing), penalty, missing),
            lambda: self.op("Mul", missing, max(penalty, float(LOWEST))),
        )

    def assigned(self, target, updates, reverses=False):
        """target[:, :, :, :keys] = updates"""
        lengths = [self.length("q", 0), 1, self.queries, self.keys]
        parts = []
        for axis, length in enumerate(lengths):
            count = self.op("Range", 0, length, 1)
            if reverses and axis == 2:
                count = self.op("Sub", self.op("Sub", length, 1), count)
            spread = self.op(
                "Expand", self.op("Reshape", count, [-1] + [1] * (3 - axis)), self.shape(*lengths)
            )
            parts.append(self.op("Unsqueeze", spread, [-1]))
        whole = [self.op("Expand", each, self.shape(*lengths)) for each in (target, updates)]
        return self.op("ScatterND", whole[0], self.op("Concat<axis = -1>", *parts), whole[1])

    def filled_in_place(self, bias, penalty, **options):
        is_padding = self.op("Equal", self.op("Add", bias, self.floats(self.tokens())), 0.0)
        return self.assigned(bias, self.op("Where", is_padding, penalty, bias), **options)

    def masked(self, scores, allowed, penalty):
        """The scores with a mask of `allowed` and of the padding."""

        def both():
            return self.op("And", allowed, self.truths(self.tokens()))

        def product():
            share = self.op("Mul", self.floats(allowed), self.floats(self.tokens()))
            return self.op("Mul", self.op("Sub", 1.0, share), max(penalty, float(LOWEST)))

        def plus(bias):
            return self.op("Add", scores, bias)

        return self.pick(
            lambda: plus(self.penalised(allowed, penalty)),
            lambda: plus(self.penalised(both(), penalty)),
            lambda: plus(self.op("Where", allowed, self.padding(penalty), penalty)),
            lambda: plus(self.op("Add", self.penalised(allowed, penalty), self.padding(penalty))),
            lambda: plus(self.op("Min", self.penalised(allowed, penalty), self.padding(penalty))),
            lambda: plus(product()),
            lambda: plus(self.filled_in_place(self.penalised(allowed, penalty), penalty)),
            lambda: self.op("Where", both(), scores, penalty),
            lambda: self.op("Add", self.op("Where", allowed, scores, penalty), self.padding(penalty)),
        )

    def attend(self, mask):
        """`mask` turns the name of the scores into that of the masked scores."""
        scores = self.op("MatMul", "q", self.op("Transpose<perm = [0, 1, 3, 2]>", self.all_keys))
        weights = self.op("Softmax", mask(scores))
        if self.rng.integers(3) == 0:
            weights = self.op("Where", self.op("IsNaN", weights), 0.0, weights)
        return self.op("MatMul", weights, "v")

    def model(self, result, feeds, is_dynamic=True, is_in_branch=False):
        body = " ".join(self.lines)
        if is_in_branch:
            branches = f"then_branch = taken () => ({result}) {{ {body} }}"
            branches += ", else_branch = other () => (none) { none = Neg(q) }"
            body = "most = ReduceMax<keepdims = 0>(tokens) any = Cast<to = 9>(most)"
            body += f" y = If<{branches}>(any)"
        else:
            body += f" y = Identity({result})"
        nodes = onnx.parser.parse_graph(f"formula () => () {{ {body} }}").node
        model = make_model(nodes, feeds, ["y"], self.constants, opset=23, domains={"com.microsoft": 1})
        for info in model.graph.input if is_dynamic else []:
            for axis, name in SYMBOLS[info.name].items():
                info.type.tensor_type.shape.dim[axis].dim_param = name
        return model


def mask_feeds(rng, queries, past, batch=3):
    """The scores are exact, so that they round alike beside a penalty. Either end has padding."""
    keys = queries + past
    tokens = np.ones((batch, keys), np.int64)
    tokens[0, : rng.integers(keys + 1)] = 0
    tokens[-1, rng.integers(keys + 1) :] = 0

    def quarters(rows):
        return rng.integers(-4, 5, (batch, 2, rows, 4)).astype(np.float32) / 4

    values = rng.standard_normal((batch, 2, keys, 6), np.float32)
    return {
        "q": quarters(queries),
        "past": quarters(past),
        "k": quarters(queries),
        "v": values,
        "tokens": tokens,
    }


def spoil(rng, feeds):
    """Puts one kind of unusual value at a few places."""
    name, values = [
        ("tokens", [0]),
        ("tokens", [2, -1]),
        ("k", [np.nan]),
        ("k", [np.inf, -np.inf]),
        ("k", [2.0**15, -(2.0**15)]),
        ("k", [2.0**110, -(2.0**110)]),
        ("q", [2.0**15, np.nan]),
        ("v", [np.nan]),
        ("v", [np.inf, -np.inf]),
    ][rng.integers(9)]
    spoilt = feeds[name].copy()
    # Two huge terms of one score could cancel, which would show the order of its sum.
    places = spoilt[..., 0] if name in ("q", "k") else spoilt
    places.flat[rng.integers(places.size, size=3)] = rng.choice(values, 3)
    return feeds | {name: spoilt}
