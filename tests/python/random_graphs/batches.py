"""Random graphs with an open batch size, and steps that come close to mixing its samples, or do."""

import numpy as np
from onnx import TensorProto

from random_graphs.steps import STEPS, any_axis, generate, need


def length_of(g, x, axis):
    return g.add("Gather", g.add("Shape", x), g.ints(axis))


def positions_of(g, x, axis):
    return g.add("Range", g.ints(0), length_of(g, x, axis), g.ints(1))


def centre(g, x):
    return g.add("Sub", x, g.add("Div", g.add("ReduceSum", x, g.ints([any_axis(g, x)])), g.scalar(8)))


def running_sum(g, x):
    return g.add("CumSum", x, g.ints(any_axis(g, x)), reverse=g.pick(0, 1))


def dynamic_range(g, x):
    """Only the scale, since the reference may round a code the other way."""
    _, scale, _ = g.add_many("DynamicQuantizeLinear", [g.add("Relu", x)], 3)
    return g.add("Mul", x, scale)


def scale_by_length(g, x):
    return g.add("Div", x, g.add("Cast", length_of(g, x, any_axis(g, x)), to=TensorProto.FLOAT))


def add_positions(g, x):
    axis = g.integer(0, x.rank - 1)
    column = g.add("Reshape", positions_of(g, x, axis), g.ints([-1] + [1] * (x.rank - 1 - axis)))
    return g.add("Add", x, g.add("Cast", column, to=TensorProto.FLOAT))


def pick_from_each_sample(g, x):
    """x[arange(batch), columns] as exporters write it, but now and then reaching into another sample."""
    need(x.rank >= 2 and x.size > 0)
    width = x.shape[1]
    rows = g.add("Unsqueeze", positions_of(g, x, 0), g.ints([1]))
    if g.chance(0.4):
        rows = g.add("Mul", rows, g.ints(g.pick(1, 1, 0)))
        columns = g.add("Expand", g.ints(g.integer(-width, width - 1)), g.add("Shape", rows))
        return g.add(
            "GatherND", x, g.add("Concat", *g.pick([rows, columns], [rows, columns], [columns, rows]), axis=1)
        )
    starts = g.add("Mul", rows, g.pick(length_of(g, x, 1), length_of(g, x, 1), g.ints(width - 1)))
    columns = g.ints([g.integer(g.pick(0, 0, -1), width - 1) for _ in range(2)])
    return g.add("Gather", g.add("Flatten", x, axis=2), g.add("Add", starts, columns))


def pick_elements(g, x):
    axis = any_axis(g, x)
    need(x.size > 0)
    indices = g.add("Expand", g.ints(g.integer(0, x.shape[axis] - 1)), g.add("Shape", x))
    return g.add("GatherElements", x, indices, axis=axis)


def greatest(g, x):
    return g.add_many("TopK", [x, g.ints([1])], 2, axis=any_axis(g, x))[0]


def triangle(g, x):
    need(g.opset >= 14 and x.rank >= 2)
    return g.add("Trilu", x, upper=g.pick(0, 1))


def tile_to_length(g, x):
    pattern = g.constant(g.normal(g.pick(1, 2)))
    repeats = g.add("Unsqueeze", length_of(g, x, 0), g.ints([0]))
    tiled = g.add("Reshape", g.add("Tile", pattern, repeats), g.ints([pattern.size, -1]))
    column = g.add("Reshape", g.add("Gather", tiled, g.ints(0)), g.ints([-1] + [1] * (x.rank - 1)))
    return g.add("Add", x, column)


def products_of_samples(g, x):
    need(x.rank > 0)
    rows = g.add("Flatten", x, axis=1)
    return g.add("MatMul", g.add("MatMul", rows, g.add("Transpose", rows)), rows)


NEAR_MISSES = {
    centre: 4,
    running_sum: 3,
    dynamic_range: 1,
    scale_by_length: 2,
    add_positions: 2,
    pick_from_each_sample: 10,
    pick_elements: 2,
    greatest: 2,
    triangle: 2,
    tile_to_length: 1,
    products_of_samples: 1,
}


def generate_batched(seed):
    """Each input whose first axis has the batch's length leaves that axis open."""
    rng = np.random.default_rng(seed)
    batch = int(rng.choice([4, 5, 6, 7]))
    shape = (batch, *(int(n) for n in rng.choice([1, 2, 3, 8, 17, batch], rng.integers(1, 4))))
    graph = generate(seed, STEPS | NEAR_MISSES, shape)
    for name in graph.inputs:
        lengths = graph.array(name).shape
        graph.inputs[name] = ["batch" if (axis, n) == (0, batch) else n for axis, n in enumerate(lengths)]
    return graph
