"""Our own kernel for 16-bit convolutions and products, and the choice between it and the libraries."""

import ml_dtypes
import numpy as np
import pytest

from formulas import formula_model
from models import normal
from on_gpu import check, load_on_gpu

narrow_floats = pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16], ids=["fp16", "bf16"])
SEARCH = {"cudnn_conv_algo_search": "EXHAUSTIVE"}
RESIDUAL = "c = Conv<pads = [1, 1, 1, 1]>(x, w, b)  s = Add(c, other)  y = Relu(s)"


def search_if(is_needed):
    """Only a search gives our tiles a layer for which they spare no pass."""
    return SEARCH if is_needed else {}


def residual_layer(channels, filters, *image):
    feeds = {"x": normal(0, 1, channels, *image), "other": normal(1, 1, filters, *image)}
    return feeds, {"w": normal(2, filters, channels, 3, 3) / 8, "b": normal(3, filters)}


@narrow_floats
@pytest.mark.parametrize("seed", range(16))
def test_tiles_of_random_windows(seed, dtype):
    random = np.random.default_rng(seed)
    channels, filters = random.choice([1, 3, 8, 12, 24, 72]), random.choice([8, 40, 72])
    kernel, strides, dilations = (random.integers(1, high, 2).tolist() for high in (5, 4, 3))
    call = f"Conv<strides = {strides}, dilations = {dilations}, pads = {random.integers(0, 4, 4).tolist()}>"
    tail = ["Relu(c)", "Gelu(c)", "Swish(c)", "Mul(c, c)"][seed % 4]
    constants = {"w": normal(1, filters, channels, *kernel) / 4, "b": normal(2, filters)}
    check(
        f"c = {call}(x, w, b)  y = {tail}",
        {"x": normal(0, 2, channels, 9, 7)},
        constants,
        dtype,
        **search_if(seed % 4 == 3),
    )


@narrow_floats
@pytest.mark.parametrize("rows", [(), (1,), (3, 23)])
@pytest.mark.parametrize(
    ("tail", "outputs"),
    [
        ("y = Identity(p)", ["y"]),
        ("s = Add(p, b)  y = Gelu(s)", ["y"]),
        ('s = Add(p, b)  y = Gelu<approximate = "tanh">(s)', ["y", "s"]),
        ("s = Add(p, b)  t = Add(s, other)  u = Relu(t)  y = Mul(u, b)", ["y", "u"]),
    ],
)
def test_tiles_of_products(tail, outputs, rows, dtype):
    feeds = {"x": normal(0, *rows, 520), "other": normal(1, *rows, 40)}
    check(
        f"p = MatMul(x, m)  {tail}",
        feeds,
        {"m": normal(2, 520, 40) / 16, "b": normal(3, 40)},
        dtype,
        outputs,
        **search_if("y = Gelu(s)" not in tail),
    )


def test_weights_that_are_also_an_addend():
    check(
        "p = MatMul(x, m)  y = Add(p, m)",
        {"x": normal(0, 8, 8)},
        {"m": normal(1, 8, 8)},
        np.float16,
        **SEARCH,
    )


@pytest.mark.parametrize("layer", [(3, 136, 47, 45), (64, 264, 75, 77), (512, 136, 7, 7), (256, 512, 40, 41)])
@pytest.mark.parametrize("options", [{}, SEARCH], ids=["estimated", "searched"])
def test_large_layers(layer, options, backend):
    if backend == "emulator":
        pytest.skip("too slow on the emulator")
    check(RESIDUAL, *residual_layer(*layer), np.float16, **options)


def test_every_candidate_of_a_search_is_right(emulator):
    layer = residual_layer(32, 136, 10, 13)
    emulator.set("launched_tiles", 0)
    emulator.set("added_parts", 0)
    emulator.set("timed_candidates", 1)
    calls = []
    while len(calls) < emulator.get("timed_candidates"):
        emulator.set("fastest_candidate", len(calls))
        counts = emulator.count(lambda: check(RESIDUAL, *layer, np.float16, **SEARCH), "library_calls")
        calls.append(counts["library_calls"] > 0)
    assert calls == [False] * (len(calls) - 1) + [True]
    assert emulator.get("launched_tiles") == 0b11111
    assert emulator.get("added_parts") > 0


@pytest.mark.parametrize(("capability", "library_calls"), [(75, 1), (80, 0), (90, 0)])
def test_a_small_layer_is_ours_from_ampere_on(capability, library_calls, emulator):
    emulator.set("capability", capability)
    feeds, constants = residual_layer(8, 8, 5, 5)
    session = load_on_gpu(formula_model(RESIDUAL, feeds, constants), precision="fp16")
    assert emulator.count(lambda: session.run(None, feeds), "library_calls") == {
        "library_calls": library_calls
    }


@pytest.mark.parametrize(("fault", "library_calls"), [(None, 1), ("works_badly", 0), ("fails_planning", 0)])
def test_bare_sums_are_ours_only_for_want_of_a_good_library(fault, library_calls, emulator):
    if fault:
        emulator.set(fault, 1)
    feeds, constants = residual_layer(8, 8, 5, 5)
    session = load_on_gpu(formula_model("y = Conv(x, w, b)", feeds, constants), precision="fp16")
    assert emulator.count(lambda: session.run(None, feeds), "library_calls") == {
        "library_calls": library_calls
    }


def test_a_weight_is_held_once(emulator):
    def uploaded_bytes(uses):
        text = "  ".join(f"p{i} = MatMul(v{i}, m)  v{i + 1} = Tanh(p{i})" for i in range(uses))
        model = formula_model(text, {"v0": normal(0, 2, 64)}, {"m": normal(1, 64, 64)}, [f"v{uses}"])
        return emulator.count(lambda: load_on_gpu(model, precision="fp16"), "uploaded_bytes")[
            "uploaded_bytes"
        ]

    uploaded_bytes(1)
    assert uploaded_bytes(5) == uploaded_bytes(1) == 64 * 64 * 2
