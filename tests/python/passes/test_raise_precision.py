"""Files in float16 and bfloat16, which the CPU runs on its float32 kernels."""

import os
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16
from onnx import helper

import sardonyx
from formulas import VIEWS, formula_model
from models import Level, assert_same, ints, load, normal
from sardonyx import _core

EACH_TYPE = pytest.mark.parametrize("dtype", [np.float16, bfloat16])


def number_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def steps_of(session, feeds):
    return [
        (step["op_type"], step["kernel"])
        for step in session._profile_steps(feeds)
        if step["op_type"] not in VIEWS
    ]


def run_formula(text, feeds, constants=None, **options):
    return load(formula_model(text, feeds, constants, opset=22, **options)).run(None, feeds)


CONVOLUTIONS = (
    """c = Conv <pads = [1, 1, 1, 1]> (x, w) r = Relu(c) d = Conv <pads = [1, 1, 1, 1]> (r, w) s = Add(d, r)
    y = MaxPool <kernel_shape = [2, 2]> (s)""",
    (1, 8, 9, 9),
    {"w": normal(1, 8, 8, 3, 3) / 8},
)
GELU = (
    "p = MatMul(x, w) q = Div(p, root) e = Erf(q) f = Add(e, one) g = Mul(p, f) y = Mul(g, half)",
    (5, 16),
    {"w": normal(1, 16, 16) / 4, "root": 2**0.5, "one": 1, "half": 0.5},
)
NORM = (
    """m = ReduceMean(x, last) c = Sub(x, m) s = Mul(c, c) v = ReduceMean(s, last) e = Add(v, epsilon)
    r = Sqrt(e) n = Div(c, r) y = Mul(n, w)""",
    (5, 16),
    {"w": normal(1, 16), "epsilon": 1e-3},
)
SCORES = "k = Transpose <perm = [0, 1, 3, 2]> (x) s = MatMul(x, k) t = Mul(s, scale)"
ATTENTION_WITH_WIDE_SOFTMAX = (
    f"{SCORES} u = Cast <to = 1> (t) p = Softmax(u) q = Cast <to = TYPE> (p) y = MatMul(q, x)",
    (1, 2, 5, 16),
    {"scale": 0.25},
)
ATTENTION_WITH_IDLE_CASTS = (
    f"{SCORES} p = Softmax(t) u = Cast <to = 1> (p) q = CastLike(u, x) y = MatMul(q, x)",
    (1, 2, 5, 16),
    {"scale": 0.25},
)


@EACH_TYPE
@pytest.mark.parametrize(
    "case", [CONVOLUTIONS, GELU, NORM, ATTENTION_WITH_WIDE_SOFTMAX, ATTENTION_WITH_IDLE_CASTS]
)
def test_a_narrow_file_has_the_steps_of_its_float32_form_and_two_casts(case, dtype):
    text, shape, constants = case
    results = {}
    for kind in (dtype, np.float32):
        feeds = {"x": normal(0, *shape).astype(dtype).astype(kind)}
        arrays = {
            name: np.asarray(value).astype(dtype if np.ndim(value) else kind).astype(kind)
            for name, value in constants.items()
        }
        session = load(
            formula_model(
                text.replace("TYPE", str(number_of(kind))), feeds, arrays | {"last": ints(-1)}, opset=22
            )
        )
        results[kind] = session.run(None, feeds)[0], steps_of(session, feeds)
    (actual, steps), (expected, expected_steps) = results.values()
    assert sorted(name for name, _ in steps) == sorted(
        ["Cast", "Cast", *(name for name, _ in expected_steps)]
    )
    assert all(step in expected_steps for step in steps if step[0] not in ("Cast", "Transpose"))
    assert_same([actual], [expected.astype(dtype)], rtol=0, atol=0)


def test_a_result_that_only_arithmetic_reads_is_not_rounded_unless_asked():
    feeds = {"x": np.float16([300, 1])}
    model = formula_model("s = Mul(x, x) y = Div(s, x)", feeds)
    assert load(model).run(None, feeds)[0].tolist() == [300, 1]
    assert load(model, Level.ORT_DISABLE_ALL).run(None, feeds)[0].tolist() == [np.inf, 1]
    provider = "CPUExecutionProvider", {"round_each_node": True}
    exact = sardonyx.InferenceSession(model.SerializeToString(), providers=[provider])
    assert exact.run(None, feeds)[0].tolist() == [np.inf, 1]


@pytest.mark.parametrize("narrowing", ["Cast <to = 10> (x)", "CastLike(x, one)"])
@pytest.mark.parametrize(
    "reader", ["y = Cast <to = 1> (h)", "d = Div(h, four) w = Cast <to = 1> (d) y = Mul(w, wide_four)"]
)
def test_a_cast_of_the_file_still_rounds_and_overflows(narrowing, reader):
    constants = {"one": np.float16(1), "four": np.float16(4), "wide_four": 4.0}
    (y,) = run_formula(f"h = {narrowing} {reader}", {"x": np.float32([2049, 1e5, 1e-9])}, constants)
    assert y.tolist() == [2048, np.inf, 0]


@pytest.mark.parametrize(
    ("reader", "expected"),
    [
        ("y = IsInf(s)", [False, False, True]),
        ("y = Equal(s, x)", [True, False, False]),
        ("y = Greater(s, x)", [False, True, True]),
        ("m = Min(s, x) t = Sub(m, small) y = Cast <to = 7> (t)", [2048, 0, 5504]),
    ],
)
def test_what_is_not_arithmetic_reads_rounded_values(reader, expected):
    feeds = {"x": np.float16([2048, 1, 65504])}
    (y,) = run_formula(f"s = Add(x, small) {reader}", feeds, {"small": np.float16([0.25, 1, 60000])})
    assert y.tolist() == expected


@EACH_TYPE
def test_data_that_is_only_moved_keeps_its_bits(dtype):
    feeds = {"x": np.arange(2**16, dtype=np.uint16).view(dtype).reshape(256, 256)}
    y, _ = run_formula("y = Transpose(x) z = Neg(x)", feeds, outputs=("y", "z"))
    np.testing.assert_array_equal(y.view(np.uint16), feeds["x"].T.view(np.uint16))


def test_a_table_stays_narrow():
    feeds, table = {"i": ints(3, 1)}, normal(0, 100, 8, dtype=np.float16)
    session = load(formula_model("g = Gather(table, i) y = Neg(g)", feeds, {"table": table}))
    assert [name for name, _ in steps_of(session, feeds)] == ["Gather", "Cast", "Neg", "Cast"]
    np.testing.assert_array_equal(session.run(None, feeds)[0], -table[[3, 1]])


def test_the_tables_of_a_fused_embedding_stay_narrow():
    feeds = {"i": np.int32([[3, 1]])}
    sizes = {"words": (5000, 8), "places": (2, 8), "gain": (8,), "shift": (8,)}
    constants = {name: normal(len(name), *size, dtype=np.float16) for name, size in sizes.items()}
    text = 'y, m = com.microsoft.EmbedLayerNormalization(i, "", words, places, "", gain, shift)'
    model = formula_model(text, feeds, constants)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    session = load(model)
    assert max(step["parameter_bytes"] for step in session._profile_steps(feeds)) == constants["words"].nbytes
    assert_same(session.run(None, feeds), load(model, Level.ORT_DISABLE_ALL).run(None, feeds), atol=4e-3)


def test_subgraphs_and_sequences_get_the_types_of_the_file():
    feeds = {"x": np.float16([1, 2]), "c": np.array(True)}
    text = """s = Add(x, x) q = SequenceConstruct(s, x) j = ConcatFromSequence <axis = 0> (q)
    b = If <then_branch = a () => (float16[4] t) { t = Mul(j, j) },
            else_branch = b () => (float16[2] e) { e = Neg(s) }> (c)
    y = Neg(b)"""
    assert_same(run_formula(text, feeds), [np.float16([-4, -16, -1, -4])], rtol=0, atol=0)


def test_a_gpu_gets_the_file_as_it_is(monkeypatch):
    build = Path(__file__).parents[3] / os.environ.get("SARDONYX_BUILD_DIR", "build")
    monkeypatch.setenv("SARDONYX_CUDA_LIBRARY", str(build / "libsardonyx_emulator.so"))
    feeds = {"x": normal(0, 2, 8, dtype=np.float16)}
    model = formula_model("y = MatMul(x, w)", feeds, {"w": normal(1, 8, 8, dtype=np.float16)})
    session = sardonyx.InferenceSession(
        model.SerializeToString(), providers=["CUDAExecutionProvider"], enable_fallback=False
    )
    assert [node["op_type"] for node in session._session.node_places()] == ["MatMul"]


def test_a_fetched_value_has_the_type_of_the_file():
    feeds = {"x": normal(0, 2, 4, dtype=np.float16)}
    session = load(
        formula_model("s = Softmax(x) y = MatMul(s, w)", feeds, {"w": normal(1, 4, 4, dtype=np.float16)})
    )
    powers = np.exp(np.float64(feeds["x"]))
    assert_same(
        session.fetch(["s"], feeds),
        [np.float16(powers / powers.sum(1, keepdims=True))],
        rtol=1e-3,
    )


@pytest.mark.parametrize("isa", _core.summarize_cpu()["available_isas"])
def test_float16_casts_agree_with_numpy_on_every_value_and_every_tie(isa, monkeypatch):
    monkeypatch.setenv("SARDONYX_ISA", isa)
    halves = np.arange(2**16 - 1, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        wide = np.float32(halves)
        ties = np.append((wide[:-1] + wide[1:]) / 2, np.float32([65520, -65520]))
        floats = np.concatenate([wide, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
        expected = np.float16(floats)
    np.testing.assert_array_equal(run_formula("y = Cast <to = 1> (x)", {"x": halves})[0], wide)
    np.testing.assert_array_equal(run_formula("y = Cast <to = 10> (x)", {"x": floats})[0], expected)
