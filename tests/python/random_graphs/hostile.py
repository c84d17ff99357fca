"""Feeds with hostile values, and for each element of each output how far a correct runtime may be from it."""

import warnings

import numpy as np

from random_graphs.graph import Rejected
from random_graphs.oracle import evaluate

ROUNDING = 1e-6
TRIALS = 3
# Their error follows the size of their terms, which they give when run on magnitudes.
SUMS = {"Conv", "ConvTranspose", "MatMul", "Add", "Sub", "Sum", "ReduceSum", "ReduceMean", "AveragePool"}
SUMS |= {"GlobalAveragePool", "Gemm"}
# They move elements, or round once.
RELATIVE = {
    "Mul",
    "Div",
    "Relu",
    "Neg",
    "Abs",
    "Sqrt",
    "Transpose",
    "Reshape",
    "Concat",
    "Slice",
    "Split",
    "Pad",
}
RELATIVE |= {"Identity", "MaxPool", "Squeeze", "Unsqueeze", "Flatten", "Gather", "Clip", "Constant"}
NORMS = {"BatchNormalization", "LayerNormalization", "InstanceNormalization", "Softmax", "LogSoftmax"}


def spoil(g, array):
    """As rasters, masks and raw features come."""
    array = np.array(g.normal(*array.shape))
    if not array.size:
        return array
    # An image's pixels share their fate across its channels.
    places = [
        1 if axis == 1 and array.ndim > 2 and g.chance(0.7) else n for axis, n in enumerate(array.shape)
    ]
    kind = g.pick("no data", "no data", "sparse", "ranged")
    if kind == "sparse":
        return np.where(g.rng.random(places) < g.pick(0.02, 0.2), array, np.float32(0))
    if kind == "ranged":
        return np.asarray(array * 10.0 ** g.rng.integers(-6, 7, places), np.float32)
    holes = np.zeros(places, bool)
    holes.flat[g.integer(0, holes.size - 1)] = True
    return np.where(holes, np.float32(g.pick(-9999, -9999, np.nan, np.inf, np.finfo(np.float32).min)), array)


def magnitude(node, opset, arrays, result):
    if node.op_type in RELATIVE:
        return np.abs(result)
    if node.op_type in SUMS:
        sizes = {
            name: np.abs(arrays[name]) if arrays[name].dtype.kind == "f" else arrays[name]
            for name in node.input
            if name
        }
        twin = type(node)()
        twin.CopyFrom(node)
        twin.op_type = "Add" if node.op_type == "Sub" else node.op_type
        for attribute in twin.attribute:
            attribute.f = abs(attribute.f)
        return evaluate(twin, opset, sizes)[0]
    first = arrays[node.input[0]] if node.op_type in NORMS else np.float32(0)
    return np.abs(result) + np.abs(first) + 1


def run(g, feeds, is_noisy):
    """A noisy run also makes NaN of what is so large that the order of operations decides if it overflows."""

    def blurred(array):
        return np.where(np.abs(array) < 1e15, array, np.nan).astype(array.dtype) if is_noisy else array

    arrays = {name: g.array(name) for name in g.constants} | {name: blurred(x) for name, x in feeds.items()}
    for node in g.nodes:
        for name, result in zip(node.output, evaluate(node, g.opset, arrays), strict=True):
            if is_noisy and result.dtype.kind == "f":
                signs = g.rng.choice([-1, 1], result.shape) * g.rng.uniform(1, 2, result.shape)
                noise = ROUNDING * signs * magnitude(node, g.opset, arrays, result)
                result = blurred(np.asarray(result + noise, result.dtype))
            arrays[name] = result
    return [arrays[value.name] for value in g.outputs]


def hostile_sample(g):
    """Returns the feeds, the outputs and their tolerances, which are NaN where any answer will do."""
    first = next(iter(g.inputs))
    feeds = {name: g.array(name) for name in g.inputs} | {first: spoil(g, g.array(first))}
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            exact = run(g, feeds, is_noisy=False)
            trials = [run(g, feeds, is_noisy=True) for _ in range(TRIALS)]
            scatters = [
                np.max([np.abs(trial[i].astype(np.float64) - output) for trial in trials], axis=0)
                for i, output in enumerate(exact)
            ]
    except Exception as error:
        raise Rejected from error
    return feeds, exact, [30 * scatter for scatter in scatters]
