"""Attention in files of 16-bit floats, and on GPUs that lack some of its kernels."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

from formulas import formula_model
from models import Level, assert_same, load, normal
from on_gpu import check, load_on_gpu, step_types

narrow_floats = pytest.mark.parametrize(
    "dtype", [np.float16, ml_dtypes.bfloat16], ids=["float16", "bfloat16"]
)
SCORES = "t = Transpose<perm = [0, 1, 3, 2]>(k)  p = MatMul(q, t)  s = Mul(p, scale)"
FORMS = {
    "operator": "y = Attention(q, k, v, mask)",
    "pattern": f"{SCORES}  m = Add(s, mask)  w = Softmax(m)  y = MatMul(w, v)",
    "guarded": f"{SCORES}  w = Softmax(s)  n = IsNaN(w)  g = Where(n, zero, w)  y = MatMul(g, v)",
    "chosen": f"{SCORES}  m = Where(keep, s, low)  w = Softmax(m)  y = MatMul(w, v)",
    "wide softmax": f"{SCORES}  m = Add(s, mask)  c = Cast<to = 1>(m)  w = Softmax(c)"
    "  n = Cast<to = NARROW>(w)  y = MatMul(n, v)",
    "casts after softmax": f"{SCORES}  w = Softmax(s)  c = Cast<to = 1>(w)  n = Cast<to = NARROW>(c)"
    "  y = MatMul(n, v)",
}


def operands(dtype, features=8):
    shapes = {
        "q": (2, 2, 5, features),
        "k": (2, 2, 7, features),
        "v": (2, 2, 7, features),
        "mask": (2, 1, 1, 7),
    }
    feeds = {name: normal(seed, *shape).astype(dtype) for seed, (name, shape) in enumerate(shapes.items())}
    return feeds | {"keep": normal(9, 5, 7) > -1}


def loaded(text, feeds, dtype, level=Level.ORT_ENABLE_ALL, **constants):
    """A session whose answer is the CPU's."""
    constants |= {"scale": 0.25, "zero": 0, "low": -1e4}
    constants = {name: np.asarray(value).astype(dtype) for name, value in constants.items()}
    text = text.replace("NARROW", str(helper.np_dtype_to_tensor_dtype(np.dtype(dtype))))
    model = formula_model(text, feeds, constants, opset=24)
    session = load_on_gpu(model, level)
    (y,), (expected,) = session.run(None, feeds), load(model).run(None, feeds)
    assert y.dtype == dtype
    tolerance = 8 * float(ml_dtypes.finfo(dtype).eps) + 1e-5
    assert_same(y.astype(np.float32), expected.astype(np.float32), rtol=tolerance, atol=tolerance)
    return session


def work_of_a_run(session, feeds, emulator):
    names = ["attentions", "narrow_attentions", "launches", "library_calls"]
    return tuple(emulator.count(lambda: session.run(None, feeds), *names).values())


@narrow_floats
@pytest.mark.parametrize("form", FORMS)
def test_each_form_agrees_with_the_cpu(form, dtype):
    session = loaded(FORMS[form], operands(dtype), dtype)
    assert session._session.declined_rewrites() == []


@narrow_floats
@pytest.mark.parametrize("form", FORMS)
def test_each_form_is_one_kernel_on_the_tensor_cores(form, dtype, emulator):
    feeds = operands(dtype)
    attentions, narrow, launches, products = work_of_a_run(loaded(FORMS[form], feeds, dtype), feeds, emulator)
    assert (attentions, narrow, products) == (1, 1, 0)
    # The operator also pads its mask.
    assert launches == 1 or form == "operator"


def test_a_constant_mask_stays_narrow(emulator):
    feeds = operands(np.float16)
    mask = feeds.pop("mask")
    session = loaded(FORMS["pattern"], feeds, np.float16, mask=mask)
    assert work_of_a_run(session, feeds, emulator) == (1, 1, 1, 0)


def test_a_mask_in_float32_is_not_rounded(emulator):
    text = f"{SCORES}  c = Cast<to = 1>(s)  m = Add(c, mask)  w = Softmax(m)"
    text += "  n = Cast<to = 10>(w)  y = MatMul(n, v)"
    feeds = operands(np.float16) | {"mask": normal(3, 2, 1, 1, 7) - np.float32(7e4)}
    assert work_of_a_run(loaded(text, feeds, np.float16), feeds, emulator)[:2] == (1, 0)


def test_a_wholly_masked_row_is_the_cpus():
    feeds = operands(np.float16)
    feeds["mask"][0] = np.finfo(np.float16).min
    loaded(FORMS["pattern"], feeds, np.float16)


def test_the_basic_level_fuses_nothing(emulator):
    feeds = operands(np.float16)
    session = loaded(FORMS["pattern"], feeds, np.float16, Level.ORT_ENABLE_BASIC)
    assert work_of_a_run(session, feeds, emulator)[0] == 0


@pytest.mark.parametrize(("capability", "features"), [(90, 136), (75, 72)])
def test_a_pattern_with_heads_too_large_stays_on_the_device(capability, features, emulator):
    emulator.set("capability", capability)
    feeds = operands(np.float16, features)
    session = loaded(FORMS["pattern"], feeds, np.float16)
    assert step_types(session, feeds) == ["Region"]
    assert [entry["reason"] for entry in session._session.declined_rewrites()] == [
        "the device has no kernel for heads of its size"
    ]


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_a_t4_takes_heads_of_64_features(dtype, emulator):
    emulator.set("capability", 75)
    feeds = operands(np.float32, 64)
    counts = emulator.count(lambda: check(FORMS["operator"], feeds, dtype=dtype), "narrow_attentions")
    assert (counts["narrow_attentions"] > 0) == (dtype is np.float16)


def test_a_t4_leaves_larger_heads_to_the_cpu(emulator):
    emulator.set("capability", 75)
    session = loaded(FORMS["operator"], operands(np.float32, 72), np.float32)
    reasons = [node["reason"] for node in session._session.node_places()]
    assert "this GPU has no kernel for heads of 72 features in float32" in reasons
