import json

import numpy as np
import onnx
import pytest
from onnx import helper

from models import assert_same, make_model, normal
from on_gpu import CUDA
from sardonyx.cli import main

CPU = "CPUExecutionProvider"
X = normal(0, 4, 4)


@pytest.fixture
def on_cuda(capsys, monkeypatch, tmp_path):
    """Runs a command on m.onnx, and returns its report, or its error if it is to fail."""
    monkeypatch.chdir(tmp_path)

    def command(name, *arguments, status=0):
        assert main([name, "m.onnx", "--provider", CUDA, *arguments]) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return command


def save_chain(length):
    """Softmax nodes, which the GPU takes, and then a NonZero, which it does not."""
    nodes = [
        helper.make_node("Softmax", [f"v{i}"], [f"v{i + 1}"], f"step{i}", axis=i % 2) for i in range(length)
    ]
    nodes.append(helper.make_node("NonZero", [f"v{length}"], ["y"], "search"))
    onnx.save(make_model(nodes, {"v0": X}, ["y"]), "m.onnx")


def test_each_node_has_a_place_and_a_reason(on_cuda):
    save_chain(2)
    nodes = json.loads(on_cuda("inspect", "--json"))["placement"]["nodes"]
    assert [(node["origins"], node["op_type"], node["provider"], bool(node["reason"])) for node in nodes] == [
        (["step0"], "Softmax", CUDA, False),
        (["step1"], "Softmax", CUDA, False),
        (["search"], "NonZero", CPU, True),
    ]
    *_, totals, _, first, _, last = on_cuda("inspect").splitlines()
    assert totals == f"Nodes after rewriting: 2 on {CUDA}, 1 on {CPU}"
    assert first.split() == ["step0", "Softmax", "CUDA"]
    assert last.split(maxsplit=3) == ["search", "NonZero", "CPU", nodes[2]["reason"]]


def test_many_nodes_are_counted_unless_each_is_asked_for(on_cuda):
    save_chain(40)
    rows = [line.split()[:3] for line in on_cuda("inspect").splitlines()[-2:]]
    assert rows == [["Softmax", "40", "CUDA"], ["NonZero", "1", "CPU"]]
    assert on_cuda("inspect", "--nodes").count("step") == 40
    placement = json.loads(on_cuda("inspect", "--json"))["placement"]
    assert (len(placement["nodes"]), [group["count"] for group in placement["groups"]]) == (41, [40, 1])


def test_options_reach_the_provider(on_cuda):
    onnx.save(
        make_model([helper.make_node("MatMul", ["x", "w"], ["y"])], {"x": X}, ["y"], {"w": X}), "m.onnx"
    )
    half = ["--provider-option", "precision=fp16", "--provider-option", "enable_cuda_graph=0"]
    options = json.loads(on_cuda("inspect", "--json", *half))["placement"]["options"]
    assert (options["precision"], options["enable_cuda_graph"]) == ("fp16", "0")
    np.save("x.npy", X)
    on_cuda("run", "x.npy", "-o", "y.npy", *half)
    assert_same(np.load("y.npy"), X @ X, atol=1e-2)
    assert np.abs(np.load("y.npy") - X @ X).max() > 1e-5
    assert "fp7" in on_cuda("bench", "--provider-option", "precision=fp7", status=2)


def test_diff_sees_inside_the_device_and_profile_shows_it_as_a_step(on_cuda, capsys):
    save_chain(3)
    assert main(["diff", "m.onnx", "--providers", CPU, CUDA, "--precisions", "fp32", "fp16", "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)["tensors"]
    assert {row["node"] for row in rows} == {"step0", "step1", "step2", "search"}
    steps = json.loads(on_cuda("profile", "--runs", "1", "--json"))["steps"]
    assert {step["kernel"] for step in steps} == {"device", "portable"}
