"""The caller's floating-point mode neither reaches a run nor is changed by it."""

import ctypes
import ctypes.util
import platform

import numpy as np
import pytest

from formulas import formula_model
from models import assert_same, load, normal

LIBM = ctypes.CDLL(ctypes.util.find_library("m"))
UPWARD = {"x86_64": 0x800, "aarch64": 0x400000}[platform.machine()]
DENORMAL = np.float32(1e-40)


@pytest.mark.parametrize("threads", [1, 2])
def test_the_callers_rounding_changes_nothing_and_is_kept(threads):
    feeds = {"x": normal(0, 300, 200)}
    model = formula_model(
        "v = Div(w, three)  p = MatMul(x, v)  s = Softmax(p)  y = Div(s, three)",
        feeds,
        {"w": normal(1, 200, 500), "three": np.float32(3)},
    )
    expected = load(model).run(None, feeds)
    one, tiny = np.float32(1), np.float32(1e-10)
    LIBM.fesetround(UPWARD)
    try:
        results = load(model, threads=threads).run(None, feeds)
        still_rounds_up = one + tiny > one
    finally:
        LIBM.fesetround(0)
    assert still_rounds_up
    assert_same(results, expected, rtol=0, atol=0)


@pytest.mark.parametrize("threads", [1, 2])
def test_denormals_are_zero_in_sums_of_products_and_nowhere_else(threads):
    feeds = {"x": np.full((600, 200), DENORMAL)}
    text = "p = MatMul(x, w)  y = Add(x, x)"
    session = load(
        formula_model(text, feeds, {"w": np.ones((200, 500), np.float32)}, ["p", "y"]), threads=threads
    )
    products, sums = session.run(None, feeds)
    assert not products.view(np.int32).any()
    assert (sums.view(np.int32) == 2 * DENORMAL.view(np.int32)).all()
    assert (DENORMAL * np.float32(2)).view(np.int32) != 0
