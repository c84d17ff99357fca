"""diff --against onnxruntime."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import sardonyx
from models import normal
from sardonyx import debug
from text_models import parse

AGAINST = ["--against", "onnxruntime", "--threads", "1"]
LAYERS = """(float[N,8,6,6] x) => (float[N,8,6,6] y) <w1: 8x8x1x1, w2: 8x8x1x1, w3: 8x8x1x1> {
    [conv1] c1 = Conv(x, w1) [relu1] r1 = Relu(c1) [soft] s = Softmax(r1)
    [conv2] c2 = Conv(s, w2) [relu2] r2 = Relu(c2) [conv3] y = Conv(r2, w3) }"""


def save(text, path="m.onnx", **options):
    onnx.save(parse(text), path, **options)


def install_peer(monkeypatch, code):
    """A module of that name, first on the path, which the peer's process inherits."""
    Path("site").mkdir()
    Path("site/onnxruntime.py").write_text(code)
    monkeypatch.syspath_prepend("site")


def patch_peer(monkeypatch, run):
    """The real ONNX Runtime, whose results in the dict `values` are changed by the statement `run`."""
    install_peer(
        monkeypatch,
        f"""
import os, sys
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
del sys.path[0], sys.modules["onnxruntime"]
import onnxruntime
real = onnxruntime.InferenceSession.run
def run(self, names, feeds):
    values = dict(zip([output.name for output in self.get_outputs()], real(self, names, feeds)))
    {run}
    return list(values.values())
onnxruntime.InferenceSession.run = run
""",
    )


def test_a_model_that_agrees(cli):
    save(LAYERS)
    report = cli.json("diff", "m.onnx", *AGAINST)
    assert report["against"] == f"ONNX Runtime {onnxruntime.__version__}"
    assert {row["tensor"]: row["own_close"] for row in report["tensors"]} == dict.fromkeys(
        ["r1", "s", "r2", "y"], True
    )
    assert [(row["tensor"], row["close"]) for row in report["outputs"]] == [("y", True)]


def test_the_first_node_that_parts_is_named(cli):
    save(LAYERS)
    save(LAYERS.replace("Softmax", "Softmax<axis=1>"), "other.onnx")
    outcome = cli("diff", "m.onnx", "other.onnx", *AGAINST)
    assert outcome.status == 1
    assert "First to diverge: node 'soft'. It makes the error itself" in outcome.out
    assert "0 of 1 outputs are close" in outcome.out


def test_the_verdict_is_that_of_the_untouched_model(cli, monkeypatch):
    save(LAYERS)
    patch_peer(monkeypatch, 'values["y"] += len(values) == 1')
    outcome = cli("diff", "m.onnx", *AGAINST)
    assert outcome.status == 1
    assert "4 of 4 tensors are close" in outcome.out
    assert "comes from B's own fusions" in outcome.out


def test_outputs_are_compared_where_inner_values_cannot_be_had(cli, monkeypatch):
    save(LAYERS)
    patch_peer(monkeypatch, "assert len(values) == 1")
    with pytest.warns(UserWarning, match="only outputs are compared"):
        report = debug.diff("m.onnx", inputs={"x": normal(0, 1, 8, 6, 6)}, against="onnxruntime")
    assert (report.passed, [(row.tensor, row.own) for row in report.tensors]) == (True, [("y", None)])


def test_a_peer_that_crashes(cli, monkeypatch):
    save(LAYERS)
    patch_peer(monkeypatch, "os.kill(os.getpid(), 9)")
    assert "ended with signal 9" in cli.error("diff", "m.onnx", *AGAINST)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("raise ModuleNotFoundError('no such module')", "pip install onnxruntime"),
        ("from sardonyx import *", "sardonyx.compat stands in for it"),
    ],
)
def test_without_the_real_onnxruntime(cli, monkeypatch, code, message):
    save(LAYERS)
    install_peer(monkeypatch, code)
    monkeypatch.setattr(sys, "path", [*sys.path, str(Path(sardonyx.__file__).parents[1])])
    assert message in cli.error("diff", "m.onnx", *AGAINST)


def test_the_real_onnxruntime_is_found_behind_compat(tmp_path):
    save(LAYERS, tmp_path / "m.onnx")
    command = [
        sys.executable,
        "-m",
        "sardonyx.compat",
        "-m",
        "sardonyx",
        "diff",
        tmp_path / "m.onnx",
        *AGAINST,
    ]
    out = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert f"close to those of ONNX Runtime {onnxruntime.__version__}" in out


@pytest.mark.parametrize("folder", ["blobs", "links"])
def test_external_data(cli, folder):
    Path("blobs").mkdir()
    Path("links").mkdir()
    save(LAYERS, "blobs/m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    for name in ["m.onnx", "m.data"]:
        Path("links", name).symlink_to(Path("..", "blobs", name))
    assert len(cli.json("diff", f"{folder}/m.onnx", *AGAINST)["tensors"]) == 4


def test_a_model_that_only_one_side_takes(cli):
    save("(float[2] x) => (float[2] y) { y = custom.Unknown(x) }")
    assert "Neither side loads the model" in cli.error("diff", "m.onnx", *AGAINST)
    save("(float[2] x) => (float[2] y) { y = Neg(x) }", "plain.onnx")
    assert "loads the model, but Sardonyx does not" in cli.error("diff", "m.onnx", "plain.onnx", *AGAINST)
    assert "runs the model, but ONNX Runtime" in cli.error("diff", "plain.onnx", "m.onnx", *AGAINST)
    save("(float[N] x) => (float[7] y) <w: 7> { y = Add(x, w) }")
    np.save("x.npy", normal(0, 2))
    error = cli.error("diff", "m.onnx", "plain.onnx", "--inputs", "x.npy", *AGAINST)
    assert "runs the model, but Sardonyx does not" in error
    assert "Neither side runs" in cli.error("diff", "m.onnx", "--inputs", "x.npy", *AGAINST)


def test_strings_sequences_and_maps(cli):
    save("""(string[4] s, float[4] x) => (string[8] t, seq(float[1]) parts, seq(float[1]) none) {
        t = Concat<axis=0>(s, s) parts = SplitToSequence(x) none = SequenceEmpty() }""")
    outputs = {row["tensor"] for row in cli.json("diff", "m.onnx", *AGAINST)["outputs"]}
    assert outputs == {"t", "none[]", *(f"parts[{index}]" for index in range(4))}
    report = cli.json("diff", sardonyx.datasets.get_example("logreg_iris.onnx"), *AGAINST)
    assert "probabilities[2][values]" in {row["tensor"] for row in report["outputs"]}


def test_random_numbers(cli):
    save("""(float[64] x) => (float[64] y, float[64] coins, float[3] u) {
        [spread] u = RandomUniform<shape=[3]>()
        [noise] n = RandomNormalLike(x) s = Add(n, x) y = Softmax(s)
        p = Sigmoid(x) [toss] coins = Bernoulli(p) }""")
    report = cli.json("diff", "m.onnx", *AGAINST, status=1)
    assert (report["shared_draws"], report["separate_draws"]) == (["noise", "spread"], ["toss"])
    assert [row["tensor"] for row in report["tensors"] + report["outputs"] if not row["close"]] == [
        "coins"
    ] * 2


def test_values_inside_a_loop_are_not_asked_for(cli):
    save("""(float[2,4] x) => (float[2,4] y) <w: 4x4, int64 n = {3}, bool on = {1}> {
        e = Softmax(x) y = Loop<body = b (int64 i, bool go, float[2,4] p) => (bool on2, float[2,4] q)
        { on2 = Identity(go) s = Softmax(p) q = MatMul(s, w) }>(n, on, e) }""")
    assert {row["tensor"] for row in cli.json("diff", "m.onnx", *AGAINST)["tensors"]} == {"e", "y"}


def test_a_float16_model_gets_the_wider_tolerance(cli):
    save("(float16[2,9] x) => (float16[2,9] y) { e = Exp(x) y = Softmax(e) }")
    assert cli.json("diff", "m.onnx", *AGAINST)["rtol"] == 0.05


def test_bad_requests(cli):
    save(LAYERS)
    assert "takes no precision" in cli.error("diff", "m.onnx", "--precisions", "fp32", "fp16", *AGAINST)
    with pytest.raises(ValueError, match="second side"):
        debug.diff("m.onnx")
