"""--precision, and the precision bf16 in a diff."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from cli_models import save_model
from sardonyx import _core
from sardonyx._tooling.precision import precision_options

CPU = "CPUExecutionProvider"
needs_bf16 = pytest.mark.skipif(not _core.summarize_cpu()["has_bfloat16"], reason="needs AVX-512 BF16")


@pytest.fixture
def model(cli):
    """Picks the first two inputs. The second is greater, but equal to the first in bfloat16."""
    x = np.float32([[1, 1 + 2**-8] + [0] * 30])
    np.save("x.npy", x)
    np.savez("data.npz", x=x, y=[1])
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    return save_model("m.onnx", nodes, {"x": [1, 32]}, ["y"], {"w": np.eye(32, 2, dtype=np.float32)})


@needs_bf16
@pytest.mark.parametrize(
    ("flags", "second"), [([], 1 + 2**-8), (["--precision", "fp32"], 1 + 2**-8), (["--precision", "bf16"], 1)]
)
def test_run_and_evaluate_follow_it(cli, model, flags, second):
    assert cli("run", model, "x.npy", "-o", "y.npy", *flags).status == 0
    assert np.load("y.npy").tolist() == [[1, second]]
    assert cli.json("evaluate", model, "data.npz", *flags)["models"][0]["top1"] == (second > 1)


def test_a_processor_without_bf16_gets_a_warning(cli, model, monkeypatch):
    monkeypatch.setenv("SARDONYX_ISA", "baseline")
    outcome = cli("run", model, "x.npy", "-o", "y.npy", "--precision", "bf16")
    assert outcome.status == 0
    assert "The model runs in fp32" in outcome.err
    assert np.load("y.npy").tolist() == [[1, 1 + 2**-8]]


def test_the_cpu_has_no_fp16(cli, model, monkeypatch):
    monkeypatch.setattr("sardonyx.get_available_providers", lambda: [CPU])
    for command in ["run", "bench"]:
        assert f"{CPU} has no precision 'fp16'" in cli.error(command, model, "x.npy", "--precision", "fp16")


def test_it_must_agree_with_the_provider_options(cli, model):
    flags = ["--precision", "bf16", "--provider", CPU, "--provider-option", "precision=fp32"]
    assert "contradicts --provider-option precision" in cli.error("run", model, "x.npy", *flags)


def test_each_provider_is_asked_in_its_own_words():
    assert precision_options("CUDAExecutionProvider", "fp16") == {"precision": "fp16"}
    assert precision_options("TensorrtExecutionProvider", "fp16") == {"trt_fp16_enable": "1"}


@pytest.mark.parametrize("isa", ["", "baseline"])
def test_a_diff_shows_the_rounding_on_any_processor(cli, model, monkeypatch, isa):
    monkeypatch.setenv("SARDONYX_ISA", isa)
    (row,) = cli.json("diff", model, "--precisions", "fp32", "bf16", "--inputs", "x.npy")["tensors"]
    assert row["diff"] == pytest.approx(2**-9, rel=1e-3)


def test_a_diff_finds_the_overflow_in_a_float16_file(cli):
    np.save("x.npy", np.float32([[300]]))
    for name, dtype in [("wide.onnx", TensorProto.FLOAT), ("narrow.onnx", TensorProto.FLOAT16)]:
        nodes = [
            helper.make_node("Cast", ["x"], ["a"], to=dtype),
            helper.make_node("Mul", ["a", "a"], ["square"]),
            helper.make_node("Div", ["square", "a"], ["b"]),
            helper.make_node("Cast", ["b"], ["y"], to=TensorProto.FLOAT),
        ]
        save_model(name, nodes, {"x": [1, 1]}, ["y"])
    outcome = cli("diff", "wide.onnx", "narrow.onnx", "--inputs", "x.npy")
    assert outcome.status == 1
    assert "1 infinite in B" in outcome.out
