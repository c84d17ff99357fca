"""Which layers stay planar."""

import numpy as np
import pytest

from formulas import operators
from models import Level, normal

CONSTANTS = {
    "blur": normal(0, 3, 1, 5, 5) / 5,
    "stem": normal(1, 16, 3, 1, 1),
    "head": normal(2, 1, 16, 1, 1) / 4,
    "classes": normal(3, 16, 16, 3, 3) / 12,
    "depthwise": normal(4, 16, 1, 3, 3) / 3,
    "scales": np.float32([1, 1, 1, 2]),
}


def steps(text, channels):
    return operators(text, {"x": normal(0, 1, channels, 6, 32)}, CONSTANTS, Level.ORT_ENABLE_ALL)


@pytest.mark.parametrize(
    ("text", "channels"),
    [
        ("y = MaxPool<kernel_shape=[3, 3]>(x)", 1),
        ("p = Conv<group=3, pads=[2, 2, 2, 2]>(x, blur)  y = AveragePool<kernel_shape=[1, 9]>(p)", 3),
        ("y = Conv(x, head)", 16),
    ],
)
def test_few_channels_and_lone_layers_stay_planar(text, channels):
    assert set(steps(text, channels)) <= {"Conv", "MaxPool", "AveragePool"}


def test_a_network_turns_channels_last_where_it_widens():
    text = (
        "p = Conv<group=3, pads=[2, 2, 2, 2]>(x, blur)  q = Conv(p, stem)  y = Conv<group=16>(q, depthwise)"
    )
    assert steps(text, 3) == {"Conv": 1, "Transpose": 2, "BandedConv": 1}


def test_an_output_is_transposed_before_it_is_enlarged():
    text = "p = Conv(x, classes)  y = Resize(p, , scales)"
    assert steps(text, 16) == {"Transpose": 2, "ConvChannelsLast": 1, "Resize": 1}
