import numpy as np
import pytest

from formulas import operators
from models import normal

FEEDS = {"x": normal(0, 2, 8, 8) + 1}
CONSTANTS = {
    "axes": [-1],
    "other_axes": [-1],
    "one": 1.0,
    "two": 2.0,
    "minus_half": -0.5,
    "epsilon": 0.25,
    "gain": normal(1, 8),
    "shift": normal(2, 1, 1, 8),
}
CENTRE = "mean = ReduceMean(x, other_axes) d = Sub(x, mean)"
VARIANCE = "p = Pow(d, two) v = ReduceMean(p, axes) s = Add(v, epsilon)"
AFFINE = "g = Mul(gain, n) y = Add(g, shift)"
LAYER_NORM = f"{CENTRE} {VARIANCE} r = Sqrt(s) n = Div(d, r) {AFFINE}"
DIVISIONS = [
    "r = Sqrt(s) n = Div(d, r)",
    "r = Sqrt(s) i = Reciprocal(r) n = Mul(d, i)",
    "r = Sqrt(s) i = Div(one, r) n = Mul(i, d)",
    "i = Pow(s, minus_half) n = Mul(d, i)",
]


@pytest.mark.parametrize("division", DIVISIONS)
@pytest.mark.parametrize("axes", [[-1], [2, 1]])
def test_layer_norm(division, axes):
    constants = CONSTANTS | {"axes": axes, "other_axes": axes}
    found = operators(f"{CENTRE} {VARIANCE} {division} {AFFINE}", FEEDS, constants, symbols={2: "batch"})
    assert found == {"LayerNormalization": 1}


@pytest.mark.parametrize("division", DIVISIONS)
def test_rms_norm(division):
    text = f"p = Mul(d, d) v = ReduceMean(p, axes) s = Add(epsilon, v) {division} y = Mul(n, gain)"
    assert operators(text, {"d": FEEDS["x"]}, CONSTANTS) == {"RMSNormalization": 1}


@pytest.mark.parametrize(
    ("text", "changes", "outputs"),
    [
        (LAYER_NORM, {"axes": [1], "other_axes": [1]}, ["y"]),
        (LAYER_NORM, {"other_axes": [1, 2]}, ["y"]),
        (LAYER_NORM, {"two": 4.0}, ["y"]),
        (LAYER_NORM, {"epsilon": np.abs(normal(3, 8))}, ["y"]),
        (LAYER_NORM, {"epsilon": np.ones((1, 1, 1, 1), np.float32)}, ["y"]),
        (LAYER_NORM, {}, ["y", "mean"]),
        (LAYER_NORM, {}, ["y", "r"]),
        (
            LAYER_NORM.replace("ReduceMean", "ReduceMean<keepdims = 0>"),
            {"axes": [1, 2], "other_axes": [1, 2]},
            ["y"],
        ),
    ],
)
def test_near_miss_is_no_layer_norm(text, changes, outputs):
    assert "LayerNormalization" not in operators(
        text, {"x": normal(0, 8, 8, 8)}, CONSTANTS | changes, outputs=outputs
    )


@pytest.mark.parametrize(
    ("changes", "outputs"),
    [({"gain": normal(1, 8, 1)}, ["y"]), ({"gain": normal(1, 1, 1, 1, 8)}, ["y"]), ({}, ["y", "n"])],
)
def test_gain_that_is_not_the_norms_own_stays_outside(changes, outputs):
    found = operators(LAYER_NORM, FEEDS, CONSTANTS | changes, outputs=outputs)
    assert found.pop("LayerNormalization") == 1
    assert found


def test_gain_after_a_shift_stays_outside():
    text = f"{CENTRE} {VARIANCE} {DIVISIONS[0]} g = Add(n, shift) y = Mul(g, gain)"
    assert operators(text, FEEDS, CONSTANTS) == {"LayerNormalization": 1, "Mul": 1}
