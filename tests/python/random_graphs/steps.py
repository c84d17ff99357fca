"""The ways in which a random graph grows. Each step takes a float tensor of the graph and returns a new one.

Some spell out a formula that the optimiser knows, now and then with one detail changed.
"""

import contextlib

import numpy as np
from onnx import TensorProto

from random_graphs.graph import RandomGraph, Rejected

STEPS = {}
CHANNELS = (1, 2, 3, 4, 8, 16, 17, 24, 32, 40)


def step(frequency):
    def register(function):
        STEPS[function] = frequency
        return function

    return register


def need(condition):
    if not condition:
        raise Rejected


def any_axis(g, x):
    return g.integer(-x.rank, x.rank - 1)


def some_axes(g, rank):
    axes = g.rng.permutation(rank)[: g.integer(1, rank)]
    return [int(axis) - rank * g.chance(0.3) for axis in axes]


def nearly(g, number):
    return g.scalar(number * 1.25 if g.chance(0.1) else number)


def commuted(g, op_type, a, b):
    return g.add(op_type, *g.pick((a, b), (b, a)))


def broadcastable(g, shape):
    """A shape that broadcasts with `shape`: often a bias or a scale, and sometimes one that enlarges it."""
    per_channel = [n if axis == 1 else 1 for axis, n in enumerate(shape)]
    mixed = [g.pick(n, 1) for n in shape]
    larger = [g.pick(1, 2), *(g.pick(1, 3) if n == 1 else 1 for n in shape)]
    return g.pick([], [1], shape[-1:], per_channel, per_channel[1:], mixed, mixed[1:], shape, larger)


def operand(g, x):
    """An earlier value of the same shape, as in a residual, or a new weight."""
    twins = [value for value in g.values if (value.shape, value.dtype) == (x.shape, x.dtype)]
    return g.pick(*twins) if twins and g.chance(0.45) else g.weight(g.normal(*broadcastable(g, x.shape)))


@step(10)
def activation(g, x):
    op_type, attributes = g.pick(
        *[("Relu", {})] * 5,
        *[
            (name, {})
            for name in ("Sigmoid", "Tanh", "Erf", "Exp", "Abs", "Neg", "Softplus", "Softsign", "Sin")
        ],
        *[(name, {}) for name in ("Identity", "Dropout", "Floor", "Reciprocal", "Selu")],
        *[(name, {"alpha": g.pick(None, 0.3, 1.5, -0.5)}) for name in ("LeakyRelu", "Elu")],
        ("HardSigmoid", {"alpha": g.pick(None, 1 / 6), "beta": g.pick(None, 0.3)}),
        ("HardSwish", {}),
        ("Mish", {}),
        ("Gelu", {"approximate": g.pick(None, "tanh")}),
    )
    need(g.opset >= {"HardSwish": 14, "Mish": 18, "Gelu": 20}.get(op_type, 0))
    return g.add(op_type, x, **attributes)


@step(2)
def clip(g, x):
    low, high = g.pick((0, 6), (-1, 1), (None, 0.5), (0.2, None), (None, None), (1, -1))
    return g.add("Clip", x, *(None if n is None else g.weight(np.array(n, np.float32)) for n in (low, high)))


@step(1)
def prelu(g, x):
    shape = broadcastable(g, x.shape)
    need(len(shape) <= x.rank)
    return g.add("PRelu", x, g.weight(g.normal(*shape)))


@step(10)
def binary(g, x):
    op_type = g.pick("Add", "Add", "Add", "Mul", "Mul", "Sub", "Div", "Max", "Min", "Sum")
    if g.chance(0.1):
        return commuted(
            g, op_type, x, g.constant(np.full(broadcastable(g, x.shape), g.pick(0, 1), np.float32))
        )
    return commuted(g, op_type, x, operand(g, x))


@step(1)
def power(g, x):
    exponent = g.pick(1, 2, 3, 0.5, -1)
    base = x if exponent >= 1 else g.add("Add", g.add("Abs", x), g.scalar(0.5))
    return g.add("Pow", base, g.scalar(exponent))


@step(1)
def select(g, x):
    condition = g.add(g.pick("Greater", "Less", "LessOrEqual"), x, operand(g, x))
    return g.add("Where", g.add("Not", condition) if g.chance(0.3) else condition, x, operand(g, x))


@step(1)
def cast_and_back(g, x):
    to = g.pick(TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.INT32, TensorProto.INT64)
    return g.add("Cast", g.add("Cast", x, to=to), to=TensorProto.FLOAT)


@step(3)
def spelled_activation(g, x):
    other = operand(g, x) if g.chance(0.1) else x
    kind = g.pick("silu", "gelu", "tanh gelu", "hard swish")
    if kind == "silu":
        return commuted(g, "Mul", other, g.add(g.pick("Sigmoid", "Sigmoid", "HardSigmoid"), x))
    if kind == "hard swish":
        gate = g.add("Clip", g.add("Add", x, nearly(g, 3)), g.scalar(0), nearly(g, 6))
        return g.add("Div", commuted(g, "Mul", other, gate), nearly(g, 6))
    if kind == "gelu":
        curve = g.add("Erf", g.add("Div", x, nearly(g, 2**0.5)))
    else:
        cubic = g.add("Add", x, commuted(g, "Mul", g.add("Pow", x, g.scalar(3)), nearly(g, 0.044715)))
        curve = g.add("Tanh", commuted(g, "Mul", cubic, nearly(g, (2 / np.pi) ** 0.5)))
    factors = [other, commuted(g, "Add", curve, nearly(g, 1)), nearly(g, 0.5)]
    a, b, c = (factors[i] for i in g.rng.permutation(3))
    return commuted(g, "Mul", g.add("Mul", a, b), c)


def window(g, x, dilate=True):
    """Attributes that convolutions and pools share. No pad is as wide as the window."""
    need(3 <= x.rank <= 5 and min(x.shape[1:]) > 0)
    axes = x.rank - 2
    if g.chance(0.5):
        size = g.pick(1, 3, 3, 5) if axes < 3 else g.pick(1, 3)
        return {
            "kernel_shape": [size] * axes,
            "pads": [size // 2] * 2 * axes,
            "strides": [g.pick(1, 1, 2)] * axes,
        }
    kernel = [g.integer(1, min(n, 4)) for n in x.shape[2:]]
    attributes = {"kernel_shape": kernel, "strides": [g.integer(1, 3) for _ in kernel]}
    if g.chance(0.25):
        return attributes | {"auto_pad": g.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
    if dilate and g.chance(0.3):
        attributes["dilations"] = [
            g.pick(1, 2) if 2 * k <= n else 1 for k, n in zip(kernel, x.shape[2:], strict=True)
        ]
    return attributes | {"pads": [g.integer(0, k - 1) for k in kernel * 2]}


def groups(g, channels):
    """The number of groups, and of output channels in each."""
    group = g.pick(1, 1, channels, g.pick(*(n for n in range(1, channels + 1) if channels % n == 0)))
    return group, g.pick(channels, *CHANNELS) if group == 1 else g.pick(1, 1, 2, channels // group)


def bias(g, length):
    return g.weight(g.normal(length)) if g.chance(0.6) else None


@step(12)
def conv(g, x):
    attributes = window(g, x)
    group, width = groups(g, x.shape[1])
    shape = (group * width, x.shape[1] // group, *attributes["kernel_shape"])
    weights = g.weight(g.normal(*shape, scale=np.prod(shape[1:]) ** -0.5))
    return g.add("Conv", x, weights, bias(g, shape[0]), group=group, **attributes)


@step(2)
def conv_transpose(g, x):
    attributes = window(g, x)
    need("auto_pad" not in attributes and x.size < 2000)
    group, width = groups(g, x.shape[1])
    weights = g.weight(g.normal(x.shape[1], width, *attributes["kernel_shape"], scale=0.3))
    extra = [g.integer(0, stride - 1) for stride in attributes["strides"]]
    return g.add(
        "ConvTranspose", x, weights, bias(g, group * width), group=group, output_padding=extra, **attributes
    )


@step(4)
def batch_norm(g, x):
    need(x.rank >= 2 and x.shape[1] > 0)
    scale, shift, mean, variance = g.normal(4, x.shape[1])
    parameters = map(g.weight, (scale, shift, mean, abs(variance) + 0.3))
    return g.add("BatchNormalization", x, *parameters, epsilon=g.pick(None, 0.1))


@step(4)
def pool(g, x):
    op_type = g.pick("MaxPool", "AveragePool")
    attributes = window(g, x, dilate=op_type == "MaxPool" or g.opset >= 19)
    if op_type == "AveragePool":
        attributes["count_include_pad"] = g.pick(0, 1)
    return g.add(op_type, x, ceil_mode="pads" in attributes and g.chance(0.3), **attributes)


@step(1)
def global_pool(g, x):
    need(x.rank >= 3 and min(x.shape[1:]) > 0)
    return g.add(g.pick("GlobalAveragePool", "GlobalMaxPool"), x)


@step(1)
def squeeze_excite(g, x):
    need(x.rank == 4 and min(x.shape[1:]) > 0)
    gate = g.add("GlobalAveragePool", x)
    for width, op_type in [(g.pick(2, 8), "Relu"), (x.shape[1], g.pick("Sigmoid", "HardSigmoid"))]:
        weights = g.weight(g.normal(width, gate.shape[1], 1, 1, scale=0.3))
        gate = g.add(op_type, g.add("Conv", gate, weights, bias(g, width)))
    return commuted(g, "Mul", x, gate)


@step(3)
def conv_block(g, x):
    y = x
    for layer, probability in [(pad, 0.2), (conv, 1), (batch_norm, 0.6), (binary, 0.5), (activation, 0.8)]:
        if g.chance(probability):
            y = layer(g, y)
    return y


@step(1)
def resize(g, x):
    need(x.rank == 4 and 0 < x.size < 1000)
    scales = g.constant(np.float32([1, 1, g.pick(1, 2), g.pick(2, 3)]))
    return g.add("Resize", x, None, scales, coordinate_transformation_mode="asymmetric", nearest_mode="floor")


@step(3)
def pad(g, x):
    need(x.rank > 0)
    mode = g.pick("constant", "constant", "constant", "reflect", "edge") if x.size else "constant"
    first = g.pick(0, 2, 2) if x.rank > 2 else 0
    limits = [
        0 if axis < first else min(2, n - 1) if mode == "reflect" else 2 for axis, n in enumerate(x.shape)
    ]
    value = g.scalar(g.pick(0, 0, 1.5)) if mode == "constant" and g.chance(0.5) else None
    return g.add("Pad", x, g.ints([g.integer(0, limit) for limit in limits * 2]), value, mode=mode)


@step(5)
def transpose(g, x):
    need(x.rank >= 2)
    axes = list(range(x.rank))
    last_two_swapped = [*axes[:-2], axes[-1], axes[-2]]
    channels_last, channels_first = [0, *axes[2:], 1], [0, axes[-1], *axes[1:-1]]
    shuffled = g.rng.permutation(x.rank).tolist()
    return g.add("Transpose", x, perm=g.pick(None, last_two_swapped, channels_last, channels_first, shuffled))


@step(4)
def reshape(g, x):
    need(x.rank > 0)
    shape, axis = list(x.shape), g.integer(0, x.rank - 1)
    if g.chance(0.5) or x.rank >= 5:
        shape[axis : axis + 2] = [int(np.prod(shape[axis : axis + 2]))]
    else:
        factor = g.pick(*(n for n in range(1, 9) if shape[axis] % n == 0))
        shape[axis : axis + 1] = [factor, shape[axis] // factor]
    if not x.size:
        need(g.opset >= 14)
        return g.add("Reshape", x, g.ints(shape), allowzero=1)
    if g.chance(0.5):
        shape[:axis] = [0] * axis
    if g.chance(0.5):
        shape[g.integer(0, len(shape) - 1)] = -1
    return g.add("Reshape", x, g.ints(shape))


@step(3)
def change_rank(g, x):
    ones = [axis for axis, n in enumerate(x.shape) if n == 1]
    if ones and g.chance(0.5):
        return g.add("Squeeze", x, g.ints([g.pick(*ones)]) if g.chance(0.8) else None)
    if x.rank < 5 and g.chance(0.6):
        return g.add("Unsqueeze", x, g.ints([g.integer(-x.rank - 1, x.rank)]))
    return g.add("Flatten", x, axis=g.integer(-x.rank, x.rank))


@step(3)
def concat(g, x):
    axis = g.pick(any_axis(g, x), min(1, x.rank - 1))
    shape = list(x.shape)
    shape[axis] = g.pick(0, 1, 3, 8)
    twins = [value for value in g.values if (value.shape, value.dtype) == (x.shape, x.dtype)] or [x]
    others = [g.pick(*twins) if g.chance(0.6) else g.weight(g.normal(*shape)) for _ in range(g.integer(0, 2))]
    others.insert(g.integer(0, len(others)), x)
    return g.add("Concat", *others, axis=axis)


@step(2)
def split(g, x):
    axis = any_axis(g, x)
    cuts = sorted(g.integer(0, x.shape[axis]) for _ in range(g.integer(1, 2)))
    lengths = np.diff([0, *cuts, x.shape[axis]])
    return g.pick(*g.add_many("Split", [x, g.ints(lengths)], len(lengths), axis=axis))


@step(3)
def slice_(g, x):
    axes = some_axes(g, x.rank)[:2]
    ranges = []
    for axis in axes:
        n, stride = x.shape[axis], g.pick(1, 1, 1, 2, 3, -1, -2)
        near, far = g.integer(0, n // 2), g.pick(g.integer(n // 2, n + 1), 2**63 - 1, -1)
        ranges.append((near, far, stride) if stride > 0 else (far, g.pick(near, -(2**63)), stride))
    starts, ends, strides = zip(*ranges, strict=True)
    return g.add("Slice", x, *map(g.ints, (starts, ends, axes, strides)))


@step(2)
def gather(g, x):
    axis = any_axis(g, x)
    need(x.shape[axis] > 0)
    indices = g.rng.integers(-x.shape[axis], x.shape[axis], g.pick((), (1,), (3,), (2, 2), (0,)))
    return g.add("Gather", x, g.ints(indices), axis=axis)


@step(1)
def repeat(g, x):
    if g.chance(0.5):
        return g.add("Expand", x, g.ints(broadcastable(g, x.shape)))
    need(x.rank > 0)
    return g.add("Tile", x, g.ints([g.pick(1, 1, 2) for _ in x.shape]))


@step(6)
def matmul(g, x):
    need(x.rank > 0)
    width = g.pick(*CHANNELS, 65)
    batch = g.pick((), (), (), x.shape[:-2], (1,), x.shape[1:-2])
    if x.rank >= 2 and g.chance(0.2):
        return g.add("MatMul", g.weight(g.normal(*batch, width, x.shape[-2], scale=0.3)), x)
    shape = x.shape[-1:] if g.chance(0.1) else (*batch, x.shape[-1], width)
    y = g.add("MatMul", x, g.weight(g.normal(*shape, scale=max(1, x.shape[-1]) ** -0.5)))
    return commuted(g, "Add", y, g.weight(g.normal(*y.shape[-1:]))) if g.chance(0.4) else y


@step(5)
def gemm(g, x):
    need(x.rank == 2)
    flip_a, flip_b, width = g.chance(0.25), g.chance(0.5), g.pick(*CHANNELS)
    rows, depth = x.shape[::-1] if flip_a else x.shape
    b = g.weight(g.normal(*((width, depth) if flip_b else (depth, width)), scale=max(1, depth) ** -0.5))
    c = (
        g.weight(g.normal(*g.pick((), (width,), (1, width), (rows, 1), (rows, width))))
        if g.chance(0.7)
        else None
    )
    factors = {name: g.pick(None, None, 0.5, -2.0) for name in ("alpha", "beta")}
    return g.add("Gemm", x, b, c, transA=flip_a, transB=flip_b, **factors)


def reduce(g, op_type, x, axes, keepdims=1):
    if op_type == "ReduceSum" or g.opset >= 18:
        return g.add(op_type, x, g.ints(axes) if axes else None, keepdims=keepdims)
    return g.add(op_type, x, axes=axes, keepdims=keepdims)


@step(4)
def reduction(g, x):
    op_type = "Reduce" + g.pick(
        "Mean", "Mean", "Sum", "Sum", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp"
    )
    axes = g.pick(None, [-1], list(range(2, x.rank)) or None, *[some_axes(g, x.rank)] * 2)
    return reduce(g, op_type, x, axes, g.pick(0, 1))


@step(1)
def arg_max(g, x):
    index = g.add(g.pick("ArgMax", "ArgMin"), x, axis=any_axis(g, x), keepdims=g.pick(0, 1))
    return g.add("Cast", index, to=TensorProto.FLOAT)


@step(3)
def softmax(g, x):
    return g.add(g.pick("Softmax", "Softmax", "LogSoftmax"), x, axis=g.pick(-1, any_axis(g, x)))


@step(3)
def layer_norm(g, x):
    need(x.rank > 0 and g.opset >= 17)
    axis = g.pick(-1, -1, any_axis(g, x))
    scale, shift = (g.weight(g.normal(*x.shape[axis:])) for _ in range(2))
    return g.add("LayerNormalization", x, scale, g.pick(shift, None), axis=axis, epsilon=g.pick(None, 0.1))


@step(2)
def spelled_norm(g, x):
    """A layer norm, or without its first two nodes an RMS norm."""
    axes = g.pick([-1], [-1], some_axes(g, x.rank))
    if g.chance(0.7):
        x = g.add("Sub", x, reduce(g, "ReduceMean", x, axes))
    square = g.add("Pow", x, g.scalar(2)) if g.chance(0.7) else g.add("Mul", x, x)
    variance = reduce(g, "ReduceMean", square, [any_axis(g, x)] if g.chance(0.1) else axes)
    y = g.add("Div", x, g.add("Sqrt", g.add("Add", variance, g.scalar(g.pick(1e-5, 0.1)))))
    for op_type in ("Mul", "Add")[: g.integer(0, 2)]:
        y = commuted(g, op_type, y, g.weight(g.normal(*g.pick(x.shape[-1:], broadcastable(g, x.shape)))))
    return y


@step(1)
def instance_norm(g, x):
    need(x.rank >= 3 and x.size > 0)
    return g.add(
        "InstanceNormalization", x, *map(g.weight, g.normal(2, x.shape[1])), epsilon=g.pick(None, 0.1)
    )


@step(2)
def attention(g, x):
    need(x.rank in (3, 4) and x.size > 0)
    batch, depth, length = x.shape[:-2], x.shape[-1], g.pick(x.shape[-2], 1, 5)
    if g.chance(0.15):
        batch = (*batch[:-1], 1)
    keys = g.input(g.normal(*batch, length, depth))
    values = g.input(g.normal(*batch, length, g.pick(depth, 3)))
    scores = g.add("MatMul", x, g.add("Transpose", keys, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2]))
    scores = (
        g.add("Div", scores, g.scalar(depth**0.5)) if g.chance(0.5) else g.add("Mul", scores, g.scalar(0.2))
    )
    if g.chance(0.6):
        scores = commuted(g, "Add", scores, g.weight(g.normal(*broadcastable(g, scores.shape))))
    return g.add("MatMul", g.add("Softmax", scores, axis=-2 if g.chance(0.1) else -1), values)


@step(4)
def shape_arithmetic(g, x):
    """Works out a shape from Shape, as exporters do, and uses it."""
    need(x.rank >= 2 and x.size > 0)
    shape = g.add("Shape", x)

    def length(axis):
        if g.chance(0.5):
            return g.add("Unsqueeze", g.add("Gather", shape, g.ints(axis)), g.ints([0]))
        return g.add("Slice", shape, g.ints([axis]), g.ints([axis + 1]))

    kind = g.pick("merge", "swap", "fill", "halve", "range", "restore")
    if kind in ("merge", "swap"):
        head = [g.add("Mul", length(0), length(1))] if kind == "merge" else [length(1), length(0)]
        tail = [g.ints([-1])] if g.chance(0.5) else [length(axis) for axis in range(2, x.rank)]
        return g.add("Reshape", x, g.add("Concat", *head, *tail, axis=0))
    if kind == "fill":
        filled = g.add("ConstantOfShape", shape) if g.chance(0.5) else g.add("Expand", g.scalar(2), shape)
        return commuted(g, "Add", x, filled)
    if kind == "halve":
        axis = g.integer(0, x.rank - 1)
        middle = g.add(
            "Div", g.add(g.pick("Add", "Sub"), length(axis), g.ints([g.integer(0, 5)])), g.ints([2])
        )
        return g.add("Slice", x, g.ints([0]), middle, g.ints([axis]))
    if kind == "range":
        positions = g.add("Range", g.ints(0), g.add("Gather", shape, g.ints(-1)), g.ints(1))
        return g.add("Add", x, g.add("Cast", positions, to=TensorProto.FLOAT))
    return g.add("Reshape", activation(g, g.add("Flatten", x, axis=1)), shape)


@step(3)
def computed_zero_or_rest(g, x):
    """A Reshape whose target has a length that only turns out to be 0 or -1, and the shape of its result."""
    need(x.rank >= 2 and x.size > 0)
    axis, wanted = g.integer(0, x.rank - 2), g.pick(0, -1)
    if g.chance(0.3):
        found = g.add("NonZero", g.add("Greater", g.input(g.normal(3)), g.scalar(100)))
        length = g.add("Add", g.add("Gather", g.add("Shape", found), g.ints([1])), g.ints([wanted]))
    else:
        other = g.integer(0, x.rank - 1)
        length = g.add("Gather", g.add("Shape", x), g.ints([other]))
        length = g.add("Sub", length, g.ints([x.shape[other] - wanted]))
    after = g.pick(x.shape[axis + 1 :], [int(np.prod(x.shape[axis + 1 :]))])
    y = g.add("Reshape", x, g.add("Concat", g.ints([0] * axis), length, g.ints(after), axis=0))
    return g.add("Add", y, g.add("ConstantOfShape", g.add("Shape", y))) if g.chance(0.5) else y


def wide_conv(g, x):
    """One that suits Winograd's algorithm."""
    need(x.rank == 4 and x.shape[1] > 0)
    weights = g.normal(g.pick(16, 24, 32), x.shape[1], 3, 3, scale=(9 * x.shape[1]) ** -0.5)
    return g.add("Conv", x, g.constant(weights), bias(g, len(weights)), group=1, pads=[g.pick(0, 1, 1)] * 4)


def first_input(g):
    batch = g.pick(1, 1, 1, 2, 3)
    image = [batch, g.pick(*CHANNELS), g.integer(1, 14), g.integer(1, 14)]
    volume = [batch, g.pick(1, 3, 8), *(g.integer(1, 5) for _ in range(3))]
    tokens = [batch, g.integer(1, 20), g.pick(*CHANNELS)]
    small = [g.integer(1, 6) for _ in range(g.integer(0, 5))]
    shape = g.pick(image, image, image, image, volume, tokens, tokens, tokens[1:], small)
    if shape and g.chance(0.08):
        shape[g.pick(0, g.integer(0, len(shape) - 1))] = 0
    return g.input(g.normal(*shape))


def generate(seed, steps=STEPS, shape=None):
    g = RandomGraph(seed)
    frequencies = np.array(list(steps.values()))
    ends = [g.input(g.normal(*shape)) if shape else first_input(g)]
    wanted = g.integer(2, 10)
    while len(ends) <= wanted:
        grow = list(steps)[g.rng.choice(len(steps), p=frequencies / frequencies.sum())]
        earlier = [ends[0], *(value for value in g.values if value.dtype == np.float32)]
        with contextlib.suppress(Rejected):
            ends.append(grow(g, ends[-1] if g.chance(0.8) else g.pick(*earlier)))
    g.choose_outputs()
    return g
