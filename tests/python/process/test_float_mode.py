"""The caller's floating-point mode neither reaches a run nor is changed by it."""

import ctypes
import ctypes.util
import platform

import numpy as np
import pytest

import sardonyx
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
@pytest.mark.parametrize("flushes", [False, True])
def test_denormals_are_kept_unless_the_options_flush_them(threads, flushes):
    feeds = {"x": np.full((600, 200), DENORMAL), "image": np.full((1, 32, 16, 16), DENORMAL)}
    filters = np.sign(normal(0, 32, 32, 3, 3)) * np.float32(1 + 2**-20)
    text = "p = MatMul(x, w)  y = Add(x, x)  c = Conv(image, filters)"
    model = formula_model(text, feeds, {"w": np.ones((200, 500), np.float32), "filters": filters}, "pyc")
    options = sardonyx.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.set_denormal_as_zero", str(int(flushes)))
    results = sardonyx.InferenceSession(model, options).run(None, feeds)
    counts = [200, 2, np.sign(filters).sum((1, 2, 3))[:, None, None]]
    for result, count in zip(results, counts, strict=True):
        assert (result == (0 if flushes else np.float32(count) * DENORMAL)).all()
    assert (DENORMAL * np.float32(2)).view(np.int32) != 0
