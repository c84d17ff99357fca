"""Each kernel, at sizes that cross its packs, warps and tiles, against the portable kernels in float32."""

import math

import numpy as np
import pytest

from formulas import formula_model
from models import ints, normal
from on_gpu import check, every_float, load_on_gpu


@every_float
@pytest.mark.parametrize("shape", [(), (1003,), (3, 40), (2, 5, 7)])
def test_a_chain_with_branches_and_several_outputs(shape, dtype):
    text = (
        "s = Add(x, row)  g = Sigmoid(s)  t = Tanh(x)  c = Clip(t, low, high)  m = Mul(s, g)  y = Sub(m, c)"
    )
    feeds = {"x": normal(0, *shape), "row": normal(1, *shape[-1:])}
    check(text, feeds, {"low": -0.5, "high": 0.25}, dtype, outputs=["y", "g"])


@every_float
@pytest.mark.parametrize(
    ("shape", "other"),
    [
        ((2, 4, 7, 7), (4, 1, 1)),
        ((2, 4, 3, 3), (2, 1, 1, 1)),
        ((3, 5, 16), (16,)),
        ((3, 5, 16), (3, 1, 16)),
        ((2, 3, 4, 2), (3, 4, 2)),
        ((3, 8, 9), (8, 1)),
        ((8, 7), (8, 1)),
        ((8, 12), (12,)),
        ((40,), ()),
    ],
)
@pytest.mark.parametrize(
    "text",
    [
        "s = Add(other, x)  t = Add(same, s)  y = Relu(t)",
        "s = Swish(x)  t = Mul(s, other)  u = Add(t, other)  v = Tanh(u)  y = Mul(v, x)",
        "s = Mul(x, x)  y = Add(s, s)",
    ],
)
def test_a_straight_chain_with_each_way_of_broadcasting(text, shape, other, dtype):
    check(text, {"x": normal(0, *shape), "same": normal(1, *shape), "other": normal(2, *other)}, dtype=dtype)


def test_a_chain_longer_than_one_kernel_takes():
    text = "  ".join(f"v{i + 1} = Add(v{i}, c{i})" for i in range(25)) + "  y = Mul(v25, v1)"
    check(text, {"v0": normal(0, 4, 9)}, {f"c{i}": normal(i, 4, 1) for i in range(25)})


UNARY = "Abs Ceil Cos Elu Erf Exp Floor Gelu HardSigmoid HardSwish IsNaN LeakyRelu Log Mish Neg Reciprocal"
UNARY += " Relu Round Sigmoid Sin Softplus Sqrt Swish Tanh"


@pytest.mark.parametrize("name", UNARY.split())
def test_functions_of_special_values(name):
    check(f"y = {name}(x)", {"x": np.float32([0, -0.0, 0.5, -1.5, 2.5, -4, np.inf, -np.inf, np.nan])})


ACTIVATIONS = "Elu(x) Gelu(x) HardSigmoid(x) HardSwish(x) LeakyRelu(x) Relu(x) Sigmoid(x) Swish(x) Tanh(x)"


@every_float
@pytest.mark.parametrize("call", [*ACTIVATIONS.split(), "Clip(x, low, high)", 'Clip(x, "", high)'])
def test_an_activation_of_whole_packs(call, dtype):
    # An omitted bound clips an infinity to a number that depends on the type.
    lowest = -8 if '""' in call else -np.inf
    x = np.float32([*np.linspace(-7, 7, 4093), np.inf, lowest, np.nan])
    check(f"y = {call}", {"x": x}, {"low": -0.5, "high": 6.0}, dtype)


@pytest.mark.parametrize("packs", [2**18 + 1, 2**19 + 777])
def test_an_activation_with_several_packs_for_each_thread(packs):
    check("y = Relu(x)", {"x": normal(0, packs, 8)})


def test_gelu_is_the_exact_form_to_the_last_bits():
    x = np.float32([*np.linspace(-12, 12, 8188), -3e38, -1e10, 1e10, 3e38])
    wanted = np.array([value * math.erfc(-value / math.sqrt(2)) / 2 for value in x.tolist()])
    (got,) = load_on_gpu(formula_model("y = Gelu(x)", {"x": x}, {}, opset=24)).run(None, {"x": x})
    np.testing.assert_allclose(got, wanted, rtol=3e-7, atol=1e-7)


@pytest.mark.parametrize("name", ["Add", "Sub", "Mul", "Max", "Min", "Equal", "Less", "GreaterOrEqual"])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integers_are_exact_and_wrap(name, dtype):
    limits = np.iinfo(dtype)
    values = np.array([limits.min, limits.max, limits.max - 1, 0, -1, 3], dtype)
    check(f"y = {name}(a, b)", {"a": values[:, None], "b": values})


@every_float
@pytest.mark.parametrize(
    "text",
    [
        "y = Transpose<perm = [1, 0, 2]>(x)",
        "y = Transpose<perm = [2, 0, 1]>(x)",
        "y = Slice(x, two, end, last, one)",
        "y = Slice(x, end, two, last, back)",
        "a, b, c = Split<axis = 2>(x, parts)  y = Concat<axis = -1>(c, x, a)",
        "y = Pad(x, pads, value)",
        "y = Tile(x, repeats)",
        "y = Expand(x, wide)",
        "y = Gather<axis = 1>(x, picks)",
        "y = Gather<axis = 2>(x, picks)",
        "y = GatherND(x, picks)",
    ],
)
def test_movement(text, dtype):
    constants = {
        "one": [1],
        "two": [2],
        "end": [22],
        "last": [-1],
        "back": [-3],
        "parts": [8, 13, 3],
        "value": 7.0,
    }
    constants |= {"pads": [0, -1, 8, 1, 2, -4], "repeats": [2, 1, 3], "wide": [2, 1, 1, 1]}
    check(text, {"x": normal(0, 3, 5, 24), "picks": ints([2, -5], [0, 4])}, constants, dtype)


@pytest.mark.parametrize("dtype", [np.bool_, np.float16, np.int32, np.int64])
@pytest.mark.parametrize(
    ("shape", "order"),
    [
        ((70, 131), [1, 0]),
        ((2, 3, 1100), [0, 2, 1]),
        ((2, 2100, 2), [0, 2, 1]),
        ((40, 3, 2, 50), [2, 3, 1, 0]),
        ((33, 65, 2), [1, 0, 2]),
    ],
)
def test_transpositions_in_tiles(shape, order, dtype):
    feeds = {"x": (np.abs(normal(0, *shape)) * 3).astype(np.int64).astype(dtype)}
    text = f"t = Transpose<perm = {order}>(x)  y = Concat<axis = -1>(t, t)"
    (y,) = load_on_gpu(formula_model(text, feeds, {})).run(None, feeds)
    np.testing.assert_array_equal(y, np.concatenate([feeds["x"].transpose(order)] * 2, -1))


@pytest.mark.parametrize("seed", range(40))
def test_reductions_over_random_axes(seed):
    random = np.random.default_rng(seed)
    shape = [*random.choice([1, 2, 3, 8, 24], 3), random.choice([7, 16, 40, 1001, 4096])]
    shape = random.permutation(shape) if seed % 2 else np.array(shape)
    shape[np.argsort(shape)[1]] = 1
    axes = ints(*np.flatnonzero(random.random(4) < 0.6)) if seed % 5 else ints(0, 1, 2, 3)
    name = ["Sum", "Mean", "L1", "L2", "SumSquare", "Max", "Min"][seed % 7]
    dtype = np.float16 if name in ("Mean", "L2", "Max") else np.float32
    check(f"y = Reduce{name}(x, axes)", {"x": normal(seed, *shape) + 1}, {"axes": axes}, dtype)


@pytest.mark.parametrize("name", ["Mean", "L2", "Min"])
@pytest.mark.parametrize("shape", [(70001, 1), (70000, 1), (9000, 16), (5000, 3)])
def test_reductions_in_parts(name, shape):
    check(f"y = Reduce{name}(x, first)", {"x": normal(0, *shape) + 1}, {"first": [0]}, np.float16)


@pytest.mark.parametrize("shape", [(2, 6), (1, 4, 9001), (2, 4, 5000), (3, 6, 2, 4)])
def test_reductions_of_groups_with_a_large_offset(shape):
    x = normal(0, *shape) + np.linspace(1000, 1010, math.prod(shape), dtype=np.float32).reshape(shape)
    constants = {"scale": normal(1, shape[1]), "bias": normal(2, shape[1])}
    check("y = GroupNormalization<num_groups = 2>(x, scale, bias)", {"x": x}, constants)


@pytest.mark.parametrize("shape", [(2, 21, 70), (1, 40, 16400), (3, 300, 5)])
def test_reductions_of_softmax_down_columns(shape):
    check("y = Softmax<axis = 1>(x)", {"x": normal(0, *shape)})


@every_float
@pytest.mark.parametrize("length", [1, 7, 96, 769, 2600, 8600])
@pytest.mark.parametrize(
    "text",
    [
        "y = Softmax(x)",
        "y = LogSoftmax<axis = 1>(x)",
        "y = LayerNormalization(x, scale, bias)",
        "y = RMSNormalization(x, scale)",
        "y = InstanceNormalization(x, three, three)",
        "y = ReduceMean(x, last)",
        "y = ReduceL2(x, ends)",
        "y = ReduceMax<keepdims = 0>(x, middle)",
    ],
)
def test_reductions(text, length, dtype):
    constants = {"scale": normal(1, length), "bias": normal(2, length), "three": normal(3, 3)}
    check(
        text,
        {"x": normal(0, 2, 3, length) + 2},
        constants | {"last": [-1], "ends": [0, 2], "middle": [1]},
        dtype,
    )


@every_float
@pytest.mark.parametrize("channels", [3, 16])
@pytest.mark.parametrize(
    "operator",
    [
        "MaxPool<kernel_shape = [3, 2], strides = [2, 1], pads = [1, 0, 1, 1], dilations = [1, 2]>",
        "AveragePool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 0, 0], ceil_mode = 1>",
        "AveragePool<kernel_shape = [3, 3], strides = [3, 2], pads = [1, 1, 0, 1], ceil_mode = 1,"
        " count_include_pad = 1>",
        "GlobalAveragePool",
        "MaxPool<kernel_shape = [3, 6], strides = [2, 1], pads = [1, 2, 1, 1]>",
    ],
)
def test_pooling(operator, channels, dtype):
    feeds = {"x": normal(0, 2, channels, 9, 7)}
    check(f"y = {operator}(x)", feeds, dtype=dtype)
    check(f"c = Conv(x, w)  y = {operator}(c)", feeds, {"w": normal(1, channels, channels, 1, 1)}, dtype)


LAYERS = {
    "residual": "c = Conv<pads = [1, 1, 1, 1]>(x, w, b)  s = Add(c, x)  y = Relu(s)",
    "swish": "c = Conv<pads = [0, 2, 1, 0], strides = [2, 1], dilations = [1, 2]>(x, w, b)"
    "  g = Sigmoid(c)  y = Mul(c, g)",
    "pointwise": "c = Conv(x, w0, b)  s = Add(c, x)  y = Relu(s)",
    "pointwise with strides": "y = Conv<strides = [2, 1]>(x, w0)",
    "fed weights": "c = Conv<group = 2>(x, fed)  y = Relu(c)",
    "transposed": "c = ConvTranspose<strides = [2, 2], pads = [1, 1, 1, 0], output_padding = [1, 1]>(x, w, b)"
    "  y = Relu(c)",
    "transposed groups": "y = ConvTranspose<group = 2, strides = [3, 1], dilations = [1, 2]>(x, w)",
    "transposed beyond its reach": "y = ConvTranspose<dilations = [3, 1], output_padding = [2, 0]>(x, w, b)",
    "one axis": "r = Reshape(x, flat)  y = Conv<pads = [2, 1]>(r, w1, b)",
    "three axes": "r = Unsqueeze(x, second)  y = Conv<pads = [1, 0, 1, 0, 0, 0]>(r, w3, b)",
    "gelu": 'p = MatMul(x, m)  s = Add(p, row)  y = Gelu<approximate = "tanh">(s)',
    "product and residual": "p = MatMul(x, m)  s = Add(p, row)  y = Add(s, x)",
    "batched": "t = Transpose<perm = [0, 1, 3, 2]>(x)  y = MatMul(x, t)",
    "broadcast": "y = MatMul(x, stack)",
    "vector": "y = MatMul(x, row)",
    "one row": "r = Reshape(x, line)  y = Gemm(r, tall, b)",
    "one column": "p = MatMul(x, column)  y = Add(p, single)",
    "same padding": 'c = Conv<auto_pad = "SAME_UPPER", strides = [2, 2]>(x, w, b)  y = Relu(c)',
    "fed bias": "s = ReduceMax<keepdims = 0>(x, others)  y = Conv(x, w, s)",
}
WEIGHTS = {
    "w": normal(1, 4, 4, 3, 3),
    "w0": normal(9, 4, 4, 1, 1),
    "w1": normal(2, 4, 4, 3),
    "w3": normal(3, 4, 4, 2, 1, 2),
    "b": normal(4, 4),
}
WEIGHTS |= {
    "m": normal(5, 6, 6),
    "row": normal(6, 6),
    "stack": normal(7, 4, 6, 3),
    "flat": [0, 0, -1],
    "second": [2],
    "line": [1, -1],
    "tall": normal(10, 240, 4),
    "column": normal(11, 6, 1),
    "single": normal(12, 1),
    "others": [0, 2, 3],
}
IMAGE = {"x": normal(0, 2, 4, 5, 6), "fed": normal(8, 6, 2, 2, 3)}


@every_float
@pytest.mark.parametrize("name", LAYERS)
def test_convolutions_and_products(name, dtype):
    check(LAYERS[name], IMAGE, WEIGHTS, dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float16], ids=["channels first", "channels last"])
@pytest.mark.parametrize("refusal", [1, 2], ids=["epilogues", "everything"])
@pytest.mark.parametrize("name", LAYERS)
def test_what_a_library_refuses_is_done_by_our_kernels(name, refusal, dtype, emulator):
    emulator.set("refusal", refusal)
    check(LAYERS[name], IMAGE, WEIGHTS, dtype)
    if name in ("residual", "swish"):
        check(LAYERS[name], IMAGE, WEIGHTS, dtype, outputs=["c", "y"])


@pytest.mark.parametrize("dtype", [np.float32, np.float16], ids=["channels first", "channels last"])
@pytest.mark.parametrize("name", LAYERS)
def test_uneven_padding_is_made_by_a_copy_if_the_library_is_bad_at_it(name, dtype, emulator):
    emulator.set("pads_badly", 1)
    counts = emulator.count(lambda: check(LAYERS[name], IMAGE, WEIGHTS, dtype), "uneven_calls")
    assert counts == {"uneven_calls": 0}


@every_float
@pytest.mark.parametrize(("width", "stride"), [(3, 1), (3, 2), (5, 1), (5, 2), (7, 1), (7, 2)])
@pytest.mark.parametrize(
    ("tail", "outputs"),
    [
        ("(x, w)  y = Identity(c)", ["y"]),
        ("(x, w, b)  y = Clip(c, low, high)", ["y"]),
        ("(x, w, b)  s = HardSwish(c)  y = Mul(s, high)", ["y", "s"]),
        ("(x, w, b)  y = Relu(c)", ["y", "c"]),
    ],
)
def test_depthwise_convolutions(tail, outputs, width, stride, dtype):
    text = f"c = Conv<group = 16, strides = [2, {stride}], pads = [3, {width // 2}, 1, 0]>{tail}"
    constants = {"w": normal(1, 16, 1, 3, width), "b": normal(2, 16), "low": 0.0, "high": 3.0}
    check(text, {"x": normal(0, 2, 16, 5, 14)}, constants, dtype, outputs)


@every_float
@pytest.mark.parametrize("channels", [3, 16])
@pytest.mark.parametrize("source", ["Relu", "MaxPool<kernel_shape = [2, 2]>"], ids=["first", "last"])
@pytest.mark.parametrize(
    "call",
    [
        'Resize(image, "", "", sizes)',
        'Resize<mode = "linear", coordinate_transformation_mode = "align_corners">(image, "", "", sizes)',
        'Resize<mode = "cubic", antialias = 1>(image, "", "", sizes)',
        'Resize<mode = "linear", axes = [0, 1]>(image, "", "", two_sizes)',
    ],
)
def test_resizing_with_channels_first_and_last(call, source, channels, dtype):
    constants = {"sizes": [2, channels, 4, 19], "two_sizes": [3, 5]}
    check(f"image = {source}(x)  y = {call}", {"x": normal(0, 2, channels, 9, 7)}, constants, dtype)


@every_float
@pytest.mark.parametrize(
    ("queries", "keys", "features", "values"),
    [(1, 70, 8, 5), (67, 67, 40, 72), (5, 33, 128, 64), (18, 200, 64, 64)],
)
@pytest.mark.parametrize(
    "call",
    [
        "Attention(q, k, v)",
        "Attention<is_causal = 1>(q, k, v, bias)",
        "Attention(q, k, v, key_bias)",
        "Attention(q, k, v, key_keep)",
        "Attention<softcap = 1.5>(q, k, v, keep)",
        'Attention(q, k, v, "", "", "", counts)',
    ],
)
def test_attention(call, queries, keys, features, values, dtype):
    keep = normal(4, queries, keys) > 0
    keep[0, :] = False
    keep[-1, :32] = False
    feeds = {
        "q": normal(0, 2, 2, queries, features),
        "k": normal(1, 2, 1, keys, features),
        "v": normal(2, 2, 1, keys, values),
    }
    feeds |= {"key_bias": normal(5, 2, 1, 1, keys), "key_keep": keep[[0, -1], None, None]}
    check(
        f"y = {call}",
        feeds | {"bias": normal(3, queries, keys), "keep": keep, "counts": ints(keys - 2, 3)},
        dtype=dtype,
    )
