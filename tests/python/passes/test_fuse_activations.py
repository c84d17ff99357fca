import numpy as np
import pytest

from formulas import operators
from models import normal

X = normal(0, 3, 8) * 3
CONSTANTS = {
    "half": 0.5,
    "one": 1.0,
    "two": 2.0,
    "three": 3.0,
    "zero": 0.0,
    "six": 6.0,
    "sixth": 1 / 6,
    "root": 2**0.5,
    "inverse_root": 0.5**0.5,
    "cubic": 0.044715,
    "slope": (2 / np.pi) ** 0.5,
    "alpha": 1.702,
}
ERF = "a = Div(x, root) e = Erf(a) b = Add(e, one) c = Mul(x, b) y = Mul(c, half)"
TANH = "s = Mul(slope, inner) t = Tanh(s) b = Add(one, t) h = Mul(x, half) y = Mul(h, b)"
POW = f"p = Pow(x, three) c = Mul(p, cubic) inner = Add(x, c) {TANH}"
RAMP = "a = Add(x, three) r = Clip(a, zero, six)"


@pytest.mark.parametrize(
    ("fused", "text"),
    [
        ("Gelu", ERF),
        ("Gelu", "a = Mul(inverse_root, x) e = Erf(a) b = Add(one, e) c = Mul(half, b) y = Mul(c, x)"),
        ("Gelu", "a = Div(x, root) e = Erf(a) b = Mul(e, half) c = Add(half, b) y = Mul(x, c)"),
        ("Gelu", "a = Div(x, root) e = Erf(a) b = Add(e, one) c = Mul(x, b) y = Div(c, two)"),
        ("Gelu", POW),
        ("Gelu", f"p = Mul(x, x) q = Mul(x, p) c = Mul(cubic, q) inner = Add(c, x) {TANH}"),
        ("Gelu", f"p = Mul(cubic, x) q = Mul(p, x) c = Add(one, q) inner = Mul(x, c) {TANH}"),
        ("Swish", "s = Sigmoid(x) y = Mul(s, x)"),
        ("Swish", "a = Mul(x, alpha) s = Sigmoid(a) y = Mul(x, s)"),
        ("HardSwish", "s = HardSigmoid<alpha = 0.1666667>(x) y = Mul(x, s)"),
        ("HardSwish", f"{RAMP} m = Mul(x, r) y = Div(m, six)"),
        ("HardSwish", f"{RAMP} m = Div(r, six) y = Mul(m, x)"),
        ("HardSwish", f"{RAMP} m = Mul(r, sixth) y = Mul(x, m)"),
    ],
)
def test_formula_becomes_one_step(fused, text):
    assert operators(text, {"x": X}, CONSTANTS, symbols={3: "batch"}) == {fused: 1}


@pytest.mark.parametrize(
    ("text", "changes", "outputs"),
    [
        (ERF, {"root": 1.41}, ["y"]),
        (ERF, {"half": np.float32([0.5] * 7 + [0.25])}, ["y"]),
        (ERF, {"one": np.ones((1, 1, 1), np.float32)}, ["y"]),
        (ERF, {}, ["y", "e"]),
        (ERF.replace("Mul(x, b)", "Mul(z, b)"), {}, ["y"]),
        (POW, {"three": 2.0}, ["y"]),
        (POW, {"cubic": 0.045}, ["y"]),
        ("s = Sigmoid(z) y = Mul(s, x)", {}, ["y"]),
        ("a = Mul(x, z) s = Sigmoid(a) y = Mul(x, s)", {}, ["y"]),
        ("s = Sigmoid(x) y = Mul(s, x)", {}, ["y", "s"]),
        ("s = HardSigmoid(x) y = Mul(x, s)", {}, ["y"]),
        (f"{RAMP} m = Mul(x, r) y = Div(m, six)", {"zero": -1.0}, ["y"]),
    ],
)
def test_near_miss_is_left_alone(text, changes, outputs):
    found = operators(text, {"x": X, "z": X[::-1].copy()}, CONSTANTS | changes, outputs=outputs)
    assert not found.keys() & {"Gelu", "Swish", "HardSwish"}


def test_float64_keeps_its_own_constants():
    constants = {name: np.float64(np.float32(value)).reshape(1) for name, value in CONSTANTS.items()}
    assert "Gelu" not in operators(POW, {"x": np.float64(X)}, constants)
