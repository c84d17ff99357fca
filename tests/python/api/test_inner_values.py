"""Fetching and dumping the values inside an unedited model."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import sardonyx
from models import LEVELS, assert_same, load, normal
from random_graphs import generate
from random_graphs.checks import SEEDS
from random_graphs.graph import TOLERANCE, scale_of
from sardonyx import debug
from sardonyx._session.values import watch
from text_models import feeds_for, parse

NETWORK = parse("""(float[N,3,5,7] x) => (float[N,4,3,5] y) <a: 8x3x1x1, b: 4x8x3x3> {
    conv = Conv(x, a) active = Relu(conv) idle = Identity(active) y = Conv(idle, b) }""")


def test_any_value_can_be_fetched():
    feeds, names = feeds_for(NETWORK), ["active", "y", "conv", "x", "idle", "a"]
    expected = onnx.reference.ReferenceEvaluator(NETWORK).run(names, feeds)
    for level in LEVELS:
        assert_same(load(NETWORK, level).fetch(names, feeds), expected)
    with pytest.raises(sardonyx.InvalidArgument, match="no value named 'convv'"):
        load(NETWORK).fetch(["convv"], feeds)


def test_a_fused_run_shows_what_lies_between_its_steps():
    assert set(watch(load(NETWORK)._session, feeds_for(NETWORK))) == {"active", "idle", "y"}


def test_values_of_a_branch():
    model = parse("""(float[4] x, bool on) => (float[4] y) { y = If<
        then_branch = a () => (float[4] p) { inner = Abs(x) p = Neg(inner) },
        else_branch = b () => (float[4] q) { q = Exp(x) }>(on) }""")
    x = normal(0, 4)
    assert_same(load(model).fetch(["inner"], {"x": x, "on": np.array(True)}), [np.abs(x)])
    with pytest.raises(sardonyx.InvalidArgument, match="'inner' that this run computes"):
        load(model).fetch(["inner"], {"x": x, "on": np.array(False)})


def test_every_value_that_an_optimised_random_graph_shows_is_the_files():
    count = 0
    for seed in SEEDS:
        graph = generate(seed)
        for name, seen in watch(load(graph.model())._session, graph.sample()[0]).items():
            wanted = graph.array(name)
            assert seen.value.shape == wanted.shape, (seed, name)
            assert_same(seen.value, wanted, rtol=0, atol=TOLERANCE * scale_of(wanted))
            count += name not in [value.name for value in graph.outputs]
    assert count > len(SEEDS)


def test_dumps_have_onnxruntimes_names_and_cannot_escape(tmp_path):
    names = [
        "/a/b:0",
        ".a.b.0",
        "../../escape",
        "Name",
        "name",
        "\u00e9",
        "long" * 100,
        "long" * 100 + "er",
        "index",
    ]
    nodes = [onnx.helper.make_node("Add", [a, "x"], [b]) for a, b in zip(["x", *names], names, strict=False)]
    model = parse("(float[2] x) => (float[2] index) { index = Neg(x) }")
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    folder = tmp_path / "deep" / "dump"
    folder.mkdir(parents=True)
    (folder / "x.tensorproto").symlink_to(tmp_path / "outside")
    paths = debug.dump(load(model), {"x": np.ones(2, np.float32)}, folder)
    assert [path.stem for path in paths.values()][:7] == [
        "x",
        "_a_b_0",
        "_a_b_0-2",
        "______escape",
        "Name",
        "name-2",
        "__",
    ]
    assert {path.parent for path in tmp_path.rglob("*") if path.is_file()} == {folder}
    for count, name in enumerate(["x", *names], 1):
        tensor = onnx.TensorProto.FromString(paths[name].read_bytes())
        assert (tensor.name, numpy_helper.to_array(tensor).tolist()) == (name, [count, count])


def test_values_that_are_written_straight_into_a_concat(tmp_path):
    model = parse("""(float[N,8,5,7] x) => (float[N,4,5,7] y) <v: 16x8x1x1, w: 32x8x1x1, u: 4x48x1x1> {
        a = Conv(x, v) b = Conv(x, w) c = Concat<axis=1>(a, b) y = Conv(c, u) }""")
    feeds, names = feeds_for(model), ["a", "b", "c"]
    assert_same(load(model).fetch(names, feeds), onnx.reference.ReferenceEvaluator(model).run(names, feeds))
    onnx.save(model, tmp_path / "m.onnx")
    report = debug.diff(tmp_path / "m.onnx", tmp_path / "m.onnx")
    assert {row.tensor: (row.diff, row.own) for row in report.tensors} == dict.fromkeys("abcy", (0, 0))


def test_feeds_that_are_lists_are_dumped(tmp_path):
    model = parse("(float[2] x) => (float[2] y) { y = Neg(x) }")
    assert list(debug.dump(load(model), {"x": [1, 2]}, tmp_path)) == ["x", "y"]
    assert_same(load(model).fetch(["x"], {"x": [1, 2]}), [np.float32([1, 2])])
