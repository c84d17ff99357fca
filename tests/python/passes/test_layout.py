"""Images stay channels-last between convolutions, and whole blocks come down to their convolutions."""

import numpy as np
import pytest

from formulas import formula_model, operators
from models import Level, assert_at_every_level, normal, run

IMAGE = {"x": normal(0, 2, 16, 5, 6)}
CONSTANTS = {
    "w1": normal(1, 16, 16, 1, 1) / 4,
    "w3": normal(2, 16, 16, 3, 3) / 12,
    "grouped": normal(3, 16, 4, 1, 1) / 2,
    "depthwise": normal(4, 16, 1, 3, 3) / 3,
    "squeeze": normal(5, 4, 16, 1, 1) / 4,
    "excite": normal(6, 16, 4, 1, 1) / 2,
    "m": normal(8, 16, 3),
    "b": normal(9, 16),
    "variance": normal(10, 16) ** 2 + 0.5,
    "by_channel": normal(11, 16, 1, 1),
    "by_column": normal(12, 6),
    "zero": 0.0,
    "six": 6.0,
    "pixels": [2, 3],
    "swapped": [3, 2],
    "rows": [2],
    "channels": [1],
    "starts": [1, -1],
    "ends": [4, 0],
    "strides": [2, -2],
    "around": [0, 0, 1, 2, 0, 0, 0, 1],
    "pair": [1, 2],
    "sizes": [5, 11],
    "scales": np.float32([1, 1, 2, 2]),
    "groups": [0, 4, 4, 5, 6],
    "blocks": [0, 4, 2, 2, 5, 6],
    "enlarged": [0, 4, 10, 12],
    "image": [0, 16, 5, 6],
    "wide": [0, 16, 3, 10],
    "tokens": [0, 16, 30],
    "mixed": [0, 16, -1, 1],
}
SAME = "<pads=[1, 1, 1, 1]>"
NORM = "b, b, b, variance"
PIXEL_SHUFFLE = "p = Conv(x, w1)  r = Reshape(p, blocks)  t = Transpose<perm=[0, 1, 4, 2, 5, 3]>(r)"
pytestmark = pytest.mark.parametrize("symbols", [{}, {2: "batch"}], ids=["fixed", "dynamic"])


def steps(text, symbols, feeds=IMAGE, **options):
    return operators(text, feeds, CONSTANTS, Level.ORT_ENABLE_ALL, symbols=symbols, **options)


@pytest.mark.parametrize(
    "text",
    [
        "q = Atan(p)",
        "q = PRelu(p, by_channel)",
        "t = Atan(p)  q = Sub(by_column, t)",
        "c = Less(p, zero)  q = Where(c, by_channel, p)",
        "c = Cast<to=11>(p)  t = Atan(c)  q = Cast<to=1>(t)",
        "t = Atan(p)  q = Concat<axis=-1>(p, t)",
        "s, t = Split<axis=1>(p, sizes)  q = Concat<axis=1>(t, s)",
        "q = Slice(p, starts, ends, pixels, strides)",
        "q = Pad(p, around, six)",
        'q = Pad<mode="reflect">(p, pair, , rows)',
        "q = ReduceMax(p, rows)",
        "t = ReduceMean(p, channels)  q = Sub(p, t)",
        "t = ReduceL2(p, swapped)  q = Div(p, t)",
        "t = GlobalMaxPool(p)  q = Mul(t, p)",
        "q = Softmax<axis=1>(p)",
        "q = Reshape(p, wide)",
        "q = Reshape(p, mixed)",
        "t = Reshape(p, tokens)  s = Atan(t)  q = Reshape(s, image)",
        "q = MaxPool<kernel_shape=[2, 2]>(p)",
        "q = ConvTranspose<strides=[2, 2]>(p, w3)",
        "q = Resize(p, , scales)",
        "q = InstanceNormalization(p, b, b)",
    ],
)
def test_only_the_ends_are_transposed(text, symbols):
    assert steps(f"p = Conv(x, w1)  {text}  y = Conv(q, w1)", symbols)["Transpose"] == 2


@pytest.mark.parametrize(
    "text",
    [
        "q = Softmax<axis=2>(p)",
        "q = LpNormalization<axis=2>(p)",
        "q = Transpose<perm=[0, 1, 3, 2]>(p)",
        "t = Transpose<perm=[0, 1, 3, 2]>(p)  q = Reshape(t, image)",
        "t = Transpose<perm=[0, 2, 1, 3]>(p)  q = Reshape(t, image)",
        "t = Flatten(p)  s = Hardmax(t)  q = Reshape(s, image)",
    ],
)
def test_what_needs_another_layout_gets_it(text, symbols):
    assert steps(f"p = Conv(x, w1)  {text}  y = Conv(q, w1)", symbols)["Transpose"] > 2


@pytest.mark.parametrize(
    "text",
    [
        "y = Softmax<axis=1>(p)",
        "y = ReduceSum<axes=[0, 2], keepdims=0>(p)",
        "y = ReduceMin<keepdims=0>(p)",
        "y = Slice<starts=[1], ends=[3], axes=[1]>(p)",
        "y = Pad<pads=[0, 1, 2, 0, 0, 0, 0, 3], value=2.0>(p)",
        "s, y = Split<axis=1, split=[5, 11]>(p)",
        "y = Clip<min=0.5>(p)",
        'y = Upsample<mode="linear">(p, scales)',
        "q, y = MaxPool<kernel_shape=[2, 2]>(p)",
    ],
)
def test_old_and_rare_forms_keep_their_meaning(text, symbols):
    model = formula_model(f"p = Conv(x, w1)  {text}", IMAGE, CONSTANTS, symbols=symbols, opset=9)
    assert_at_every_level(model, IMAGE, run(model, IMAGE, Level.ORT_DISABLE_ALL))


def test_a_value_inside_may_be_an_output(symbols):
    found = steps("p = Conv(x, w1)  q = Relu(p)  y = Conv(q, w1)", symbols, outputs="ypq")
    assert found["Transpose"] == 4


def test_a_classifier_head_needs_no_transposition(symbols):
    text = "p = Conv(x, w1)  g = GlobalAveragePool(p)  f = Flatten(g)  y = Gemm(f, m)"
    assert steps(text, symbols) == {"Transpose": 1, "ConvChannelsLast": 1, "ReduceMean": 1, "MatMul": 1}


def test_a_resnet_block(symbols):
    text = f"""
        c1 = Conv{SAME}(x, w3)  n1 = BatchNormalization(c1, {NORM})  r1 = Relu(n1)
        c2 = Conv{SAME}(r1, w3)  n2 = BatchNormalization(c2, {NORM})  s = Add(n2, x)  y = Relu(s)
    """
    assert steps(text, symbols) == {"Transpose": 2, "FusedConvChannelsLast": 2}


def test_pre_activation_resnet_blocks(symbols):
    def block(source, name):
        return f"""
            {name}n = BatchNormalization({source}, {NORM})  {name}r = Relu({name}n)
            {name}c = Conv{SAME}({name}r, w3)  {name}m = BatchNormalization({name}c, {NORM})
            {name}s = Relu({name}m)  {name}d = Conv{SAME}({name}s, w3)  {name} = Add({name}d, {source})
        """

    text = f"p = Conv(x, w1)  {block('p', 'q')}  {block('q', 'y')}"
    assert steps(text, symbols) == {"Transpose": 2, "FusedConvChannelsLast": 5}


def test_an_inverted_residual_block_with_squeeze_excite(symbols):
    text = f"""
        c1 = Conv(x, w1)  n1 = BatchNormalization(c1, {NORM})  r1 = Clip(n1, zero, six)
        c2 = Conv<group=16, pads=[1, 1, 1, 1]>(r1, depthwise)  n2 = BatchNormalization(c2, {NORM})
        g2 = Sigmoid(n2)  r2 = Mul(n2, g2)
        mean = GlobalAveragePool(r2)  s1 = Conv(mean, squeeze)  s2 = Relu(s1)  s3 = Conv(s2, excite, b)
        gate = HardSigmoid(s3)  gated = Mul(gate, r2)
        c3 = Conv(gated, w1)  n3 = BatchNormalization(c3, {NORM})  y = Add(x, n3)
    """
    found = steps(text, symbols)
    assert found.pop("Mul", 0) <= 1
    assert found == {"Transpose": 2, "FusedConvChannelsLast": 5, "ReduceMean": 1}


def test_a_channel_shuffle_is_one_transposition(symbols):
    text = """
        c = Conv<group=4>(x, grouped)  r = Relu(c)
        g = Reshape(r, groups)  t = Transpose<perm=[0, 2, 1, 3, 4]>(g)  s = Reshape(t, image)
        y = Conv<group=16, pads=[1, 1, 1, 1]>(s, depthwise)
    """
    assert steps(text, symbols) == {"Transpose": 3, "FusedConvChannelsLast": 1, "ConvChannelsLast": 1}


def test_a_pixel_shuffle_is_one_transposition(symbols):
    assert steps(f"{PIXEL_SHUFFLE}  y = Reshape(t, enlarged)", symbols)["Transpose"] == 2
    text = f"{PIXEL_SHUFFLE}  s = Reshape(t, enlarged)  q = Relu(s)  y = Conv(q, excite)"
    assert steps(text, symbols)["Transpose"] == 3


@pytest.mark.parametrize("reader", ["Relu(t)", "Add(t, t)", "Concat<axis = 0>(t, t)", "Softmax(t)"])
def test_a_transposition_of_an_unknown_rank_stays(reader, symbols):
    text = f"s = Squeeze(x)  t = Transpose<perm = [1, 0]>(s)  y = {reader}"
    found = operators(text, {"x": normal(0, 2, 1, 4)}, level=Level.ORT_ENABLE_ALL, symbols=symbols)
    assert found["Transpose"] == 1
