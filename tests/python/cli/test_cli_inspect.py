import io
import json

import numpy as np
import onnx
from onnx import helper

from cli_models import save_arithmetic, save_model
from formulas import formula_model
from text_models import parse


def test_a_model_that_cannot_run_is_described(cli):
    nodes = [
        helper.make_node("Add", ["x", "w"], ["a"]),
        helper.make_node("Relu", ["a"], ["b"]),
        helper.make_node("Relu", ["b"], ["c"]),
        helper.make_node("Mystery", ["c"], ["y"], domain="org.example"),
    ]
    report = cli.json(
        "inspect", save_model("m.onnx", nodes, {"x": ["n", None, 6]}, ["y"], {"w": np.ones(6, np.float32)})
    )
    assert report["inputs"] == [{"name": "x", "type": "float32", "shape": ["n", None, 6]}]
    assert list(report["operators"].items()) == [("Relu", 2), ("Add", 1), ("org.example.Mystery", 1)]
    assert report["unsupported_operators"] == ["org.example.Mystery"]
    assert report["opsets"] == {"ai.onnx": 17, "org.example": 1}
    assert (report["parameter_count"], report["parameter_bytes"]) == (6, 24)


def test_the_models_text_stays_text(cli):
    name = "[red]x[/blue] :smile: \x1b]0;title\x07\u202e"
    model = onnx.load(save_model("m.onnx", [helper.make_node("Relu", [name], ["y"])], {name: [name]}, ["y"]))
    model.producer_name = model.doc_string = name
    helper.set_model_props(model, {name: name})
    onnx.save(model, "m.onnx")
    shown = r"[red]x[/blue] :smile: \x1b]0;title\x07\u202e"
    assert cli("inspect", "m.onnx").out.count(shown) == 6
    assert cli.json("inspect", "m.onnx")["metadata"] == {name: name}
    assert "\x1b" not in cli.error("run", "m.onnx")


def test_other_scripts_are_shown_as_the_terminal_allows(cli, monkeypatch):
    name = "\u732b\u3000\xe9\xa0\u200cx"
    save_model("m.onnx", [helper.make_node("Relu", [name], ["y"])], {name: [1]}, ["y"])
    assert name in cli("inspect", "m.onnx").out
    with monkeypatch.context() as patch:
        patch.setattr("sys.stdout", stream := io.TextIOWrapper(io.BytesIO(), "ascii"))
        assert cli("inspect", "m.onnx").status == 0
    assert ascii(name).strip("'").encode() in stream.buffer.getvalue()


def test_the_cpu_runs_every_node(cli):
    arguments = ["inspect", save_arithmetic(), "--provider", "CPUExecutionProvider"]
    assert cli(*arguments).out.splitlines()[-1] == "Every node runs on CPUExecutionProvider."
    placement = cli.json(*arguments)["placement"]
    assert placement == {"provider": "CPUExecutionProvider", "options": {}, "groups": [], "nodes": []}
    assert "placement" not in cli.json("inspect", "m.onnx")
    assert "need --provider" in cli.error("inspect", "m.onnx", "--nodes")


def test_graph_as_stored_and_as_run(cli):
    model = parse("""(float[N,4] x, bool on) => (float[N,2] y) <w: 4x3, int64[1] two = {2}> {
        [product] t = MatMul(x, w) [active] u = Relu(t) [measure] s = Shape(u)
        y = If<then_branch = a () => (float[N,2] p) { p = custom.Op<k=[1,2]>(u) },
               else_branch = b () => (float[N,2] q) { q, i = TopK(u, two) }>(on) }""")
    onnx.save(model, "m.onnx")
    lines = cli("inspect", "m.onnx", "--graph").out.splitlines()
    assert lines == cli.json("inspect", "m.onnx", "--graph")["graph"]
    for line in [
        "  input %x: float32[N, 4]",
        "  constant %two: int64[1] {2}",
        "  %t: float32[N, 3] = MatMul(%x, %w)  # product",
        "  %s: int64[2] {N, 3} = Shape(%u)  # measure",
        "    else_branch {",
        "      %p: float32[...] = custom.Op(%u, k=[1, 2])",
        "      %q: float32[N, 2], %i: int64[N, 2] = TopK(%u, %two)",
    ]:
        assert line in lines

    model.graph.node[-1].attribute[0].g.CopyFrom(model.graph.node[-1].attribute[1].g)
    model.graph.node[0].name = "pro\nduct\x1b[2J"
    onnx.save(model, "m.onnx")
    running = cli("inspect", "m.onnx", "--graph", "--as-run").out
    [fused] = [line for line in running.splitlines() if "active" in line]
    assert "Fused" in fused
    assert "pro\\nduct\\x1b[2J" in fused
    assert "measure" not in running
    assert running.count("TopK(") == 2


def test_the_graph_as_run_tells_why_a_fusion_was_declined(cli):
    feeds = {"x": np.ones(3, np.float32)}
    onnx.save(formula_model("s = Sigmoid(x) u = Mul(x, s) y = Sub(u, s)", feeds), "m.onnx")
    reason = "the intermediate value 's' has another reader"
    last_line = cli("inspect", "m.onnx", "--graph", "--as-run").out.splitlines()[-1]
    assert last_line.split(maxsplit=3) == ["fuse_swish", "u", "Mul", reason]
    report = json.loads(cli("inspect", "m.onnx", "--graph", "--as-run", "--json").out)
    assert report["declined"] == [{"rule": "fuse_swish", "node": "u", "op_type": "Mul", "reason": reason}]
