"""The CPU provider's option `precision`."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from onnx.helper import make_node

import sardonyx
from formulas import formula_model
from models import assert_same, make_model, normal, run
from sardonyx import _core

CPU = "CPUExecutionProvider"
needs_bf16 = pytest.mark.skipif(not _core.summarize_cpu()["has_bfloat16"], reason="needs AVX-512 BF16")

# 1 + 2^-8 lies halfway between two bfloat16s, and goes to the even one, 1.
TIE = {"x": np.float32([[1 + 2**-8] + [0] * 31])}
TIE_MODEL = formula_model("y = MatMul(x, m)", TIE, {"m": np.ones((32, 1), np.float32)}).SerializeToString()


def open_session(model, precision="bf16", threads=1):
    options = sardonyx.SessionOptions(intra_op_num_threads=threads)
    source = model if isinstance(model, bytes) else model.SerializeToString()
    return sardonyx.InferenceSession(source, options, [(CPU, {"precision": precision})])


def check(kernel, nodes, x, w, others):
    """Expects the exact result for rounded `x` and `w`, and the same bits however the work is cut."""
    exact = {"x": np.float64(x.astype(bfloat16))}
    constants = {"w": np.float64(w.astype(bfloat16))} | {name: np.float64(a) for name, a in others.items()}
    expected = np.float32(run(make_model(nodes, exact, ["y"], constants), exact)[0])
    model = make_model(nodes, {"x": x}, ["y"], {"w": w} | others)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    session = open_session(model)
    actual = session.run(None, {"x": x})
    assert kernel in [step["kernel"] for step in session._profile_steps({"x": x})]
    assert_same(actual, [expected], atol=2e-5)
    assert_same(open_session(model, threads=3).run(None, {"x": x}), actual, rtol=0, atol=0)
    assert_same(session.run(None, {"x": x[-1:]}), [actual[0][-1:]], rtol=0, atol=0)


@needs_bf16
@pytest.mark.parametrize("rows", [1, 2, 3, 7, 300])
@pytest.mark.parametrize(("depth", "columns"), [(24, 1), (25, 17), (47, 40), (33, 256), (64, 65), (1601, 70)])
def test_a_product_rounds_its_operands_and_nothing_else(rows, depth, columns):
    nodes = [
        make_node("MatMul", ["x", "w"], ["p"]),
        make_node("Add", ["p", "b"], ["s"]),
        make_node("Relu", ["s"], ["y"]),
    ]
    w = normal(1, depth, columns) / np.float32(depth**0.5)
    check("gemm bf16", nodes, normal(0, rows, depth), w, {"b": normal(2, columns)})


@needs_bf16
@pytest.mark.parametrize("seed", range(40))
def test_a_convolution_rounds_its_operands_and_nothing_else(seed):
    rng = np.random.default_rng(seed)
    rank, groups, channels = (
        int(rng.integers(1, 4)),
        int(rng.choice([1, 1, 3])),
        int(rng.choice([3, 6, 17, 48])),
    )
    kernel = rng.choice([1, 2, 5], rank) if seed % 4 else np.ones(rank, int)
    channels += 24 if channels * kernel.prod() < 24 else 0
    attributes = {
        "group": groups,
        "strides": rng.integers(1, 3, rank).tolist(),
        "dilations": rng.integers(1, 3, rank).tolist(),
        "pads": rng.integers(0, 1 + seed % 3, 2 * rank).tolist(),
    }
    filters = groups * int(rng.choice([1, 5, 70]))
    w = normal(1, filters, channels, *kernel) / np.float32((channels * kernel.prod()) ** 0.5)
    x = normal(0, 2, groups * channels, *(2 * kernel + rng.integers(0, 4, rank)))
    nodes = [make_node("Conv", ["x", "w", "b"], ["c"], **attributes), make_node("Tanh", ["c"], ["y"])]
    check("pointwise bf16" if kernel.prod() == 1 else "direct bf16", nodes, x, w, {"b": normal(2, filters)})


@needs_bf16
@pytest.mark.parametrize("is_causal", [0, 1])
@pytest.mark.parametrize(
    ("queries", "keys", "features"), [(4, 2, 2), (5, 7, 3), (49, 51, 33), (101, 101, 64), (7, 1601, 16)]
)
def test_attention_rounds_its_operands_and_its_weights(queries, keys, features, is_causal):
    feeds = {
        "q": normal(0, 2, 2, queries, features),
        "k": normal(1, 2, 1, keys, features),
        "v": normal(2, 2, 1, keys, features + 2),
    }
    q, k, v = (np.float64(array.astype(bfloat16)) for array in feeds.values())
    scores = np.where(np.tri(queries, keys, 0 if is_causal else keys), q @ k.mT / features**0.5, -np.inf)
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    expected = np.float64(powers.astype(bfloat16)) @ v / powers.sum(-1, keepdims=True)
    model = make_model([make_node("Attention", [*feeds], ["y"], is_causal=is_causal)], feeds, ["y"], opset=23)
    session = open_session(model)
    (actual,) = session.run(None, feeds)
    assert "attention bf16" in [step["kernel"] for step in session._profile_steps(feeds)]
    # Now and then a weight lies so near a tie that it rounds the other way.
    errors = np.abs(actual - expected)
    assert np.quantile(errors, 0.9) < 2e-6
    assert errors.max() < 2**-8
    assert_same(open_session(model, threads=3).run(None, feeds), [actual], rtol=0, atol=0)


@needs_bf16
@pytest.mark.parametrize("transposed", ["", "q", "k", "v", "qkv"])
def test_attention_reads_transposed_operands(transposed):
    plain = {
        name: normal(seed, 1, 2, 9, 5).astype(bfloat16).astype(np.float32) for seed, name in enumerate("qkv")
    }
    text = "kt = Transpose <perm = [0, 1, 3, 2]> (k) s = MatMul(q, kt) p = Softmax(s) y = MatMul(p, v)"
    expected = run(formula_model(text, plain), plain)
    feeds = {
        f"{n}0" if n in transposed else n: a.mT.copy() if n in transposed else a for n, a in plain.items()
    }
    turns = "".join(f"{name} = Transpose <perm = [0, 1, 3, 2]> ({name}0) " for name in transposed)
    session = open_session(formula_model(turns + text, feeds))
    assert "attention bf16" in [step["kernel"] for step in session._profile_steps(feeds)]
    assert_same(session.run(None, feeds), expected, atol=1e-2)


@needs_bf16
def test_a_nan_stays_in_its_own_row_when_the_depth_is_odd():
    x = np.ones((3, 25), np.float32)
    x[1, 0] = np.nan
    model = formula_model("y = MatMul(x, m)", {"x": x}, {"m": np.ones((25, 1), np.float32)})
    np.testing.assert_array_equal(open_session(model).run(None, {"x": x})[0], [[25], [np.nan], [25]])


@needs_bf16
def test_a_shallow_product_keeps_its_positions():
    feeds = {"x": np.float32([[257], [4097]])}
    model = formula_model("y = MatMul(x, m)", feeds, {"m": np.float32([[1, 0.5]])})
    assert open_session(model).run(None, feeds)[0].tolist() == [[257, 128.5], [4097, 2048.5]]


@needs_bf16
def test_it_is_on_only_when_asked():
    session = open_session(TIE_MODEL)
    assert session.get_provider_options() == {CPU: {"precision": "bf16"}}
    assert session.run(None, TIE)[0].item() == 1
    assert open_session(TIE_MODEL, "fp32").run(None, TIE)[0].item() == 1 + 2**-8
    assert sardonyx.InferenceSession(TIE_MODEL).run(None, TIE)[0].item() == 1 + 2**-8


def test_without_the_instructions_the_model_runs_in_fp32_with_a_warning(monkeypatch):
    monkeypatch.setenv("SARDONYX_ISA", _core.summarize_cpu()["available_isas"][0] + "-plain")
    with pytest.warns(match="needs AVX-512 BF16.* runs in fp32"):
        session = open_session(TIE_MODEL)
    assert session.get_provider_options() == {CPU: {"precision": "fp32"}}
    assert session.run(None, TIE)[0].item() == 1 + 2**-8


def test_another_precision_runs_in_fp32_with_a_warning():
    with pytest.warns(match="but not 'fp16'. The model runs in fp32"):
        session = open_session(TIE_MODEL, "fp16")
    assert session.get_provider_options() == {CPU: {"precision": "fp32"}}
    assert session.run(None, TIE)[0].item() == 1 + 2**-8
