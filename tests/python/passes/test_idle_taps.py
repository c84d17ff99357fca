"""Taps of a convolution that only ever fall on its padding."""

import numpy as np
import pytest

from formulas import checked_steps, formula_model
from models import Level, load, normal


def multiply_adds(attributes, size, kernel, **options):
    """For each output, once the values are checked."""
    feeds = {"x": normal(0, 2, 16, *size)}
    text = f"y = Conv<group=2, {attributes}>(x, w, b)"
    constants = {"w": normal(1, 16, 8, *kernel) / 8, "b": normal(2, 16)}
    steps = checked_steps(text, feeds, constants, **options)
    (y,) = load(formula_model(text, feeds, constants), Level.ORT_DISABLE_ALL).run(None, feeds)
    return sum(step["multiply_adds"] for step in steps) // y.size


@pytest.mark.parametrize(
    ("attributes", "size", "kernel", "taps"),
    [
        ("pads=[3, 3, 3, 3]", (1, 30), (7, 7), 7),
        ("pads=[1, 1, 1, 1], kernel_shape=[3, 3]", (30, 1), (3, 3), 3),
        ("pads=[3, 3, 3, 3]", (3, 30), (7, 7), 35),
        ("pads=[1, 1, 1, 1], strides=[2, 2]", (2, 30), (3, 3), 6),
        ("pads=[6, 6, 6, 6], dilations=[6, 6]", (5, 7), (3, 3), 3),
        ("pads=[1, 0, 3, 0], dilations=[2, 1]", (1, 9), (3, 3), 6),
        ("pads=[4, 0]", (3,), (5,), 3),
        ("pads=[1, 1, 1, 1, 1, 1]", (1, 1, 1), (3, 3, 3), 1),
        ('auto_pad="SAME_UPPER"', (1, 30), (4, 3), 3),
        ('auto_pad="SAME_LOWER"', (1, 30), (4, 3), 3),
        ('auto_pad="SAME_UPPER"', (2, 30), (5, 3), 15),
        ("pads=[1, 1, 1, 1]", (2, 30), (3, 3), 9),
    ],
)
def test_only_taps_that_meet_the_image_are_computed(attributes, size, kernel, taps):
    assert multiply_adds(attributes, size, kernel) == 8 * taps


def test_an_axis_of_any_length_keeps_its_taps():
    assert multiply_adds("pads=[1, 1, 1, 1]", (1, 30), (3, 3), symbols={1: "height"}) == 8 * 9
    assert multiply_adds("pads=[1, 1, 1, 1]", (1, 30), (3, 3), symbols={30: "width"}) == 8 * 3


def test_an_infinite_weight_is_not_dropped():
    feeds = {"x": normal(0, 1, 16, 1, 30)}
    weights = normal(1, 16, 16, 3, 3)
    weights[0, 0, 0, 0] = np.inf
    model = formula_model("y = Conv<pads=[1, 1, 1, 1]>(x, w)", feeds, {"w": weights})
    (y,) = load(model, Level.ORT_ENABLE_ALL).run(None, feeds)
    assert np.isnan(y[0, 0]).all()
    assert np.isfinite(y[0, 1:]).all()
