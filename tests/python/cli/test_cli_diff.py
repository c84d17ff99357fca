from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnxruntime import quantization

import sardonyx
from models import normal
from peer import run_peer
from sardonyx import debug
from text_models import feeds_for, parse

LAYERS = """(float[N,8,6,6] x) => (float[N,8,6,6] y) <w1: 8x8x1x1, w2: 8x8x1x1, w3: 8x8x1x1, w4: 8x8x1x1> {
    [conv1] c1 = Conv(x, w1) [relu1] r1 = Relu(c1) [conv2] c2 = Conv(r1, w2) [relu2] r2 = Relu(c2)
    [conv3] c3 = Conv(r2, w3) [relu3] r3 = Relu(c3) [conv4] c4 = Conv(r3, w4) [skip] y = Add(c4, r1) }"""


def save(path, text=LAYERS, **factors):
    model = parse(text)
    for tensor in model.graph.initializer:
        if factor := factors.get(tensor.name):
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor) * factor, tensor.name))
    onnx.save(model, path)
    return model


def by_tensor(report):
    return {row["tensor"]: row for row in report["tensors"]}


def test_a_changed_weight_is_traced_to_its_node(cli):
    save("a.onnx")
    save("b.onnx", w2=1.01)
    report = cli.json("diff", "a.onnx", "b.onnx", status=1)
    rows = by_tensor(report)
    assert (report["first_divergence"]["node"], report["first_divergence"]["origins"]) == (
        "conv2",
        ["conv2", "relu2"],
    )
    assert {name: (row["close"], row["own_close"]) for name, row in rows.items()} == {
        "r1": (True, True),
        "r2": (False, False),
        "r3": (False, True),
        "y": (False, True),
    }
    assert (rows["r2"]["inherited"], rows["r3"]["inherited"], rows["r3"]["own"]) == (0, rows["r2"]["diff"], 0)
    assert [row["diff"] for row in report["tensors"]] == sorted(
        (row["diff"] for row in rows.values()), reverse=True
    )
    text = cli("diff", "a.onnx", "b.onnx").out
    assert text.split()[:3] == ["Node", "Diff", "Close"]
    assert (
        "First to diverge: node 'conv2', a step that stands for conv2, relu2. It makes the error itself"
        in text
    )
    assert debug.diff("a.onnx", "b.onnx").first_divergence.node == "conv2"


def test_a_second_fault_shows_behind_the_first(cli):
    save("a.onnx")
    save("b.onnx", w1=1.01, w3=1.01)
    rows = cli.json("diff", "a.onnx", "b.onnx", status=1)["tensors"]
    assert {row["node"] for row in rows if not row["own_close"]} == {"conv1", "conv3"}


def test_levels_agree_with_fusions_on(cli):
    save("m.onnx")
    report = cli.json("diff", "m.onnx", "--levels", "none", "all")
    assert (set(by_tensor(report)), report["only_in_a"]) == (
        {"r1", "r2", "r3", "y"},
        ["c1", "c2", "c3", "c4"],
    )
    assert "Only in A (4): c1" in cli("diff", "m.onnx", "--levels", "none", "all").out


def test_an_fp16_overflow_is_traced_to_its_node(cli):
    save("m.onnx", w2=300, w3=300, w4=1e-3)
    report = cli.json("diff", "m.onnx", "--precisions", "fp32", "fp16", status=1)
    assert report["first_non_finite"]["node"] == "conv3"
    assert "fp16 overflow in B" in report["first_non_finite"]["note"]
    assert report["first_non_finite"]["diff"] == "inf"
    assert "c3" in report["non_finite_alone"]
    assert (
        "First NaN or infinity on one side: node 'conv3'"
        in cli("diff", "m.onnx", "--precisions", "fp32", "fp16").out
    )
    save("m.onnx", w1=0.3, w2=0.3, w3=0.3, w4=0.3)
    assert cli.json("diff", "m.onnx", "--precisions", "fp32", "fp16")["passed"]


def test_nan_on_both_sides_is_close_and_reported(cli):
    save("m.onnx", "(float[4] x) => (float[4] y) { y = Log(x) }")
    np.save("x.npy", np.float32([1, -1, 0, 2]))
    [row] = cli.json("diff", "m.onnx", "m.onnx", "--inputs", "x.npy")["tensors"]
    assert row["note"] == "1 NaN in A; 1 infinite in A; 1 NaN in B; 1 infinite in B"


def test_dumps(cli):
    np.save("x.npy", normal(0, 1, 8, 6, 6))
    for name, factors in [("a", {}), ("b", {"w2": 1.01})]:
        save(f"{name}.onnx", **factors)
        assert cli.json("run", f"{name}.onnx", "x.npy", "--dump", name)["dumped"] == 9
    first = cli.json("diff", "a", "b", status=1)["first_divergence"]
    assert (first["node"], first["inherited"], first["own"]) == ("conv2", 0, None)
    assert cli.json("diff", "a", "a.onnx")["passed"]
    for pair in [("a", "b.onnx"), ("b.onnx", "a")]:
        rows = cli.json("diff", *pair, status=1)["tensors"]
        assert [row["node"] for row in rows if row["own_close"] is False] == ["conv2"]
    assert cli.json("run", "a.onnx", "x.npy", "--select", "c2")["outputs"][0]["shape"] == [1, 8, 6, 6]
    Path("a/index.json").write_text("[]")
    assert "not the index of a dump" in cli.error("diff", "a", "b")


@pytest.mark.parametrize("states_names", [True, False])
def test_onnxruntimes_values_in_its_layout_of_files(cli, states_names):
    model = save("m.onnx", LAYERS.replace("c2", '"/layer/c2:0"'))
    feeds = feeds_for(model)
    np.savez("feeds.npz", **feeds)
    names = [node.output[0] for node in model.graph.node]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names[:-1])
    Path("peer").mkdir()
    for value, array in zip(model.graph.output, run_peer(model, feeds), strict=True):
        file = Path("peer", value.name.replace("/", "_").replace(":", "_") + ".tensorproto")
        file.write_bytes(
            numpy_helper.from_array(array, value.name if states_names else None).SerializeToString()
        )
    cli.json("run", "m.onnx", "feeds.npz", "--dump", "ours")
    for pair in [("peer", "ours"), ("ours", "peer")]:
        report = cli.json("diff", *pair)
        assert (len(report["tensors"]), report["only_in_a"] + report["only_in_b"]) == (8, ["x"])
    assert "The dump lacks the input 'x'" in cli.error("diff", "peer", "m.onnx")
    assert cli.json("diff", "peer", "m.onnx", "--inputs", "feeds.npz")["passed"]


def test_models_with_other_names_shapes_and_outputs(cli):
    save("a.onnx", "(float[4] x) => (float[4] y) { y = Neg(x) }")
    save("renamed.onnx", "(float[4] p) => (float[4] q) { q = Neg(p) }")
    save("longer.onnx", "(float[4] x) => (float[8] y) { y = Concat<axis=0>(x, x) }")
    save("more.onnx", "(float[4] x) => (float[4] y, float[4] z) { y = Neg(x) z = Abs(x) }")
    assert cli.json("diff", "a.onnx", "renamed.onnx")["passed"]
    assert (
        "[4] in A and [8] in B" in cli.json("diff", "a.onnx", "longer.onnx", status=1)["tensors"][0]["note"]
    )
    assert cli.json("diff", "a.onnx", "more.onnx", status=1)["missing_outputs"] == ["z"]


def test_outputs_that_are_maps(cli):
    report = cli.json("diff", sardonyx.datasets.get_example("logreg_iris.onnx"), "--levels", "none", "all")
    assert "probabilities[2][values]" in by_tensor(report)


def test_errors(cli):
    save("m.onnx", "(float[N,K] x) => (float[N,4] y) <w: 7x4> { y = MatMul(x, w) }")
    assert "give a second model" in cli.error("diff", "m.onnx")
    assert "fails on made-up inputs" in cli.error("diff", "m.onnx", "m.onnx")
    assert cli.json("diff", "m.onnx", "m.onnx", "--dim", "K=7")["passed"]
    assert "absent.onnx" in cli.error("diff", "m.onnx", "absent.onnx")


def dump_each(cli, texts, *inputs):
    np.save("x.npy", normal(0, 2, 4))
    for name, text in texts.items():
        save(f"{name}.onnx", text)
        cli.json("run", f"{name}.onnx", "x.npy", *inputs, "--dump", name)


def test_dumps_whose_outputs_have_other_names(cli):
    dump_each(
        cli,
        {
            n: f"(float[2,4] x) => (float[2,4] {n}) {{ {n} = {op}(x) }}"
            for n, op in [("a", "Relu"), ("b", "Neg")]
        },
    )
    assert not cli.json("diff", "a", "b", status=1)["passed"]
    Path("b/index.json").unlink()
    assert "no computed tensor in common" in cli.error("diff", "a", "b")


def test_dumps_blame_a_node_that_is_folded_away(cli):
    text = "(float[2,4] x) => (float[2,4] y) <w: 4x4> {{ [folded] k = {}(w) y = MatMul(x, k) }}"
    dump_each(cli, {"a": text.format("Exp"), "b": text.format("Cos")})
    assert cli.json("diff", "a", "b", status=1)["first_divergence"]["node"] == "folded"


def test_a_dump_with_an_overridden_initializer(cli):
    np.save("w.npy", normal(5, 4))
    dump_each(cli, {"a": "(float[2,4] x, float[4] w) => (float[2,4] y) <w: 4> { y = Add(x, w) }"}, "w=w.npy")
    assert cli.json("diff", "a", "a.onnx")["passed"]


def test_the_node_at_fault_inside_a_loop(cli):
    text = """(float[2,4] x) => (float[2,4] y) <w: 4x4, int64 n = {3}, bool on = {1}> {
        y = Loop<body = b (int64 i, bool go, float[2,4] p) => (bool go, float[2,4] q)
        { [first] s = Softmax(p) [guilty] q = MatMul(s, w) }>(n, on, x) }"""
    save("a.onnx", text)
    save("b.onnx", text, w=1.1)
    assert cli.json("diff", "a.onnx", "b.onnx", status=1)["first_divergence"]["node"] == "guilty"


def save_quantized(source, target):
    class Reader(quantization.CalibrationDataReader):
        samples = iter([feeds_for(onnx.load(source))])

        def get_next(self):
            return next(self.samples, None)

    quantization.quantize_static(source, target, Reader())


@pytest.mark.parametrize("arguments", [[], ["--levels", "basic", "basic"], ["--against", "onnxruntime"]])
def test_a_node_whose_inputs_have_no_partner_is_not_blamed(cli, arguments):
    text = """(float[1,4,6,6] x) => (float[1,2,12,12] y) <w: 8x4x1x1> {
        [conv] c = Conv(x, w) [spread] y = DepthToSpace<blocksize=2>(c) }"""
    save("float.onnx", text)
    save_quantized("float.onnx", "qdq.onnx")
    for pair in [("float.onnx", "qdq.onnx"), ("qdq.onnx", "float.onnx")]:
        row = by_tensor(cli.json("diff", *pair, *arguments, status=1))["y"]
        assert (row["own"], row["inherited"], bool(row["unpaired_inputs"])) == (None, None, True)
        assert "makes the error" not in cli("diff", *pair, *arguments).out


def test_an_input_that_is_renamed_upstream_of_a_fault(cli):
    text = "(float[4] x) => (float[4] y) {{ [first] {0} = {1}(x) [last] y = Softmax({0}) }}"
    save("a.onnx", text.format("p", "Softmax"))
    save("b.onnx", text.format("q", "Hardmax"))
    assert "node 'last'. Its input 'q' has no partner" in cli("diff", "a.onnx", "b.onnx").out


def test_fusions_and_conversions_leave_each_own_error(cli):
    save("m.onnx", w1=0.3, w2=0.3, w3=0.3, w4=0.3)
    for ways in [
        "--levels none all",
        "--levels all none",
        "--precisions fp32 fp16",
        "--precisions fp16 fp32",
    ]:
        rows = cli.json("diff", "m.onnx", *ways.split())["tensors"]
        assert all(row["own_close"] for row in rows), ways


def test_both_sides_get_the_same_random_numbers(cli):
    text = """(float[8] x) => (float[8] y) <w: 8> {
        [noise] n = RandomNormalLike(x) m = Identity(n) s = Add(m, x) [scale] y = Mul(s, w) }"""
    save("a.onnx", text)
    save("b.onnx", text, w=2)
    assert cli.json("diff", "a.onnx", "--levels", "none", "all")["shared_draws"] == ["noise"]
    assert "scale" in cli.json("diff", "a.onnx", "b.onnx", status=1)["first_divergence"]["origins"]


def test_threads(cli, monkeypatch):
    counts = []
    load = sardonyx._session.loading.Source.load
    monkeypatch.setattr(
        sardonyx._session.loading.Source,
        "load",
        lambda self, *rest: counts.append(self.threads) or load(self, *rest),
    )
    save("m.onnx")
    assert cli.json("diff", "m.onnx", "m.onnx", "--threads", 3)["seeded_inputs"].keys() == {"x"}
    assert counts == [3, 3]
