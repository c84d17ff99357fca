"""Steps that an optimizer can often shorten, and that chance alone would seldom produce."""

import math

import numpy as np
from onnx import TensorProto

from random_graphs import steps
from random_graphs.steps import any_axis, need, some_axes

STEPS = dict(steps.STEPS)


def step(function):
    STEPS[function] = 2 * np.mean(list(steps.STEPS.values()))
    return function


@step
def idle(g, x):
    match g.integer(0, 7):
        case 0:
            return g.add("Identity", x)
        case 1:
            return g.add("Dropout", x, g.pick(None, g.scalar(0), g.scalar(0.3)))
        case 2:
            return g.add("Pad", x, g.ints([g.pick(0, 0, 0, 0, 0, 1) for _ in range(2 * x.rank)]))
        case 3:
            return g.add("Concat", x, axis=any_axis(g, x))
        case 4:
            axis = any_axis(g, x)
            return g.add("Split", x, g.ints([x.shape[axis]]), axis=axis)
        case 5:
            return g.add("Expand", x, g.ints([1] * g.integer(1, x.rank + 1)))
        case 6:
            return g.add("Slice", x, g.ints([0]), g.ints([g.pick(3, 2**62)]), g.ints([any_axis(g, x)]))
    return g.add("CastLike", x, g.add("Neg", x))


@step
def unit_operand(g, x):
    unit = np.full(g.pick((), (1,), x.shape[-1:], (1,) * (x.rank + 1)), g.pick(0, 1), np.float32)
    return steps.commuted(g, g.pick("Add", "Sub", "Mul"), x, g.constant(unit))


@step
def twice(g, x):
    function = g.pick(
        steps.transpose, steps.change_rank, steps.change_rank, steps.reshape, steps.slice_, steps.concat
    )
    return function(g, function(g, x))


@step
def unit_axes(g, x):
    axes = [g.integer(0, x.rank) for _ in range(2)]
    x = g.add("Unsqueeze", x, g.ints(axes[:1]))
    if g.chance(0.6):
        x = g.add("Squeeze", g.add("Neg", g.add("Unsqueeze", x, g.ints(axes[1:]))), g.ints(axes[1:]))
    return g.add("Squeeze", x, g.ints(axes[:1]))


@step
def repeated(g, x):
    name = g.pick("Relu", "Abs")
    return g.add("Add", g.add(name, g.add(name, x)), g.add(g.pick(name, "Neg"), x))


@step
def reduced_and_restored(g, x):
    axes = some_axes(g, x.rank)
    reduced = steps.reduce(g, g.pick("ReduceSum", "ReduceMean"), x, axes, keepdims=0)
    return g.add("Unsqueeze", reduced, g.ints(axes if g.chance(0.8) else some_axes(g, x.rank)))


@step
def after_softmax(g, x):
    need(x.size)
    axis = any_axis(g, x)
    chances = g.add("Softmax", x, axis=axis)
    if g.chance(0.5):
        return g.add("Log", chances)
    return g.add("Cast", g.add("ArgMax", chances, axis=g.pick(axis, any_axis(g, x))), to=TensorProto.FLOAT)


@step
def negated_choice(g, x):
    choice = g.add("Greater", x, g.scalar(0.25))
    if g.chance(0.5):
        return g.add("Cast", g.add("Cast", choice, to=TensorProto.INT64), to=TensorProto.FLOAT)
    return g.add("Where", g.add("Not", choice), x, g.scalar(2))


@step
def padded_window(g, x):
    need(x.rank >= 3 and x.size)
    widths = [g.integer(0, 2) if i % x.rank >= 2 else 0 for i in range(2 * x.rank)]
    if g.chance(0.2):
        need(x.rank <= 5 and min(x.shape[2:]) >= 3)
        return g.add("AveragePool", g.add("Pad", x, g.ints(widths)), kernel_shape=[3] * (x.rank - 2))
    return g.pick(steps.conv, steps.pool)(g, g.add("Pad", x, g.ints(widths), g.scalar(g.pick(0, 0, 0, 1))))


@step
def scaled_layer(g, x):
    layer = g.pick(steps.conv, steps.conv_transpose, steps.matmul)
    y = layer(g, g.add("Mul", x, g.scalar(0.5)) if g.chance(0.4) else x)
    need(y.rank >= 2)
    if g.chance(0.3):
        return steps.batch_norm(g, y)
    shape = y.shape[-1:] if layer is steps.matmul else (y.shape[1], *[1] * (y.rank - 2))
    return steps.commuted(g, g.pick("Add", "Mul"), y, g.weight(g.normal(*shape)))


@step
def projections(g, x):
    need(x.rank >= 1)
    width, has_bias = g.integer(1, 5), g.chance(0.5)
    parts = [g.add("MatMul", x, g.weight(g.normal(x.shape[-1], width, scale=0.3))) for _ in range(3)]
    if has_bias:
        parts = [g.add("Add", part, g.weight(g.normal(width))) for part in parts]
    return g.add("Mul", g.add("Sub", parts[0], parts[1]), parts[2])


@step
def other_products(g, x):
    need(x.rank >= 2)
    if g.chance(0.5):
        leading = "abcdef"[: x.rank - 2]
        left, right, result = (leading + g.pick(pair, pair[::-1]) for pair in ("ij", "jk", "ik"))
        lengths = dict(zip(left, x.shape, strict=True)) | {"k": 3}
        other = g.weight(g.normal(*(lengths[letter] for letter in right)))
        return g.add("Einsum", x, other, equation=f"{left},{right}->{result}")
    matrix = g.add("Transpose", g.add("Flatten", x, axis=1))
    return g.add("Gemm", matrix, g.weight(g.normal(x.shape[0], 2)), g.weight(g.normal(2)))


@step
def sliced_table(g, x):
    need(x.rank >= 1)
    rows = g.add("Slice", g.constant(g.normal(4, 4)), g.ints([1]), g.ints([2]), g.ints([g.pick(0, -2, 1)]))
    return g.add("Add", x, g.add("MatMul", rows, g.constant(g.normal(rows.shape[1], 1))))


@step
def sliced_shape(g, x):
    need(x.rank >= 2 and x.size)
    cut = g.integer(1, x.rank - 1)
    shape = g.add("Shape", x)
    parts = [
        g.add("Slice", shape, g.ints([0]), g.ints([cut])),
        g.ints([g.pick(-1, math.prod(x.shape[cut:]))]),
    ]
    return g.add("Reshape", x, g.add("Concat", *g.pick(parts, parts[::-1]), axis=0))


@step
def recurrence(g, x):
    need(x.rank == 3 and x.size)
    state = np.full((1, x.shape[1], 2), g.pick(0, 0, 1), np.float32)
    weights = [g.constant(g.normal(1, 6, length, scale=0.3)) for length in (x.shape[2], 2)]
    return g.add("GRU", x, *weights, None, None, g.constant(state), hidden_size=2)
