"""A short file cannot ask for unbounded work or memory on loading. docs/safety.md states the limits."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import sardonyx
from formulas import formula_model
from interpreter import succeeds
from models import assert_same, ints, load, make_model, run, run_node
from text_models import parse


def test_a_tensor_has_at_most_64_axes():
    one = np.float32(1)
    assert run_node("Unsqueeze", [one, np.arange(64)])[0].shape == (1,) * 64
    with pytest.raises(sardonyx.Error, match="65 axes, but at most 64"):
        run_node("Unsqueeze", [one, np.arange(65)])

    stored, declared = make_model([], {}, ["w"]), make_model([], {}, ["w"])
    stored.graph.initializer.append(helper.make_tensor("w", TensorProto.FLOAT, [1] * 65, [1]))
    declared.graph.input.append(helper.make_tensor_value_info("w", TensorProto.FLOAT, ["n"] * 65))
    for model in (stored, declared):
        with pytest.raises(sardonyx.InvalidGraph, match=r"'w'.*65 axes"):
            load(model)


def test_a_rank_cannot_double_with_each_node():
    nodes = [helper.make_node("Gather", [f"v{i}", f"v{i}"], [f"v{i + 1}"]) for i in range(40)]
    with pytest.raises(sardonyx.Error, match="65 axes"):
        load(make_model(nodes, {"v0": np.zeros((1, 1), np.int64)}, ["v40"], dynamic=True))


def test_a_terabyte_of_text_is_left_to_a_run():
    wide = helper.make_node("Expand", ["text", "shape"], ["y"])
    model = make_model([wide], {}, ["y"], {"text": np.array("a" * 2**20, object), "shape": ints(2**20)})
    assert load(model).get_outputs()[0].shape == [2**20]


def test_text_cannot_double_with_each_node_on_loading():
    nodes = [helper.make_node("StringConcat", [f"v{i}", f"v{i}"], [f"v{i + 1}"]) for i in range(60)]
    constants = {"v0": np.array("ab", object)}
    assert load(make_model(nodes, {}, ["v60"], constants)).get_outputs()[0].type == "tensor(string)"
    assert run(make_model(nodes[:20], {}, ["v20"], constants), {})[0].item() == "ab" * 2**20


def test_the_functions_of_a_model_expand_to_a_bounded_size():
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("local", 1)]
    leaf = helper.make_node("Constant", [], ["y"], value_string="a" * 2**23)
    functions = [helper.make_function("local", "f", [], ["y"], [leaf], opsets)]
    calls = [helper.make_node("f", [], [f"y{i}"], domain="local") for i in range(200)]
    model = make_model(calls, {}, ["y0"], opset=18)
    model.functions.extend(functions)
    with pytest.raises(sardonyx.InvalidGraph, match="functions expand to over 1024 MiB"):
        load(model)


def nested_loops(depth):
    """Each body lengthens its state, so that it has to be inferred twice."""
    body = "y = Identity(x)"
    for level in range(depth):
        inner = body.replace("y =", f"z{level} =", 1)
        body = f"""y = Loop(one, , x) <body = b (int64 i{level}, bool c{level}, float[?] s{level})
            => (bool c{level}, float[?] t{level}) {{
            {inner} t{level} = Concat<axis = 0>(s{level}, z{level}) }}>"""
    return parse(f"(float[1] x) => (float[?] y) {{ {body} }}", one=np.int64(1))


def test_the_inference_of_nested_loops_is_bounded():
    assert_same(run(nested_loops(6), {"x": np.float32([3])}), [np.full(7, 3, np.float32)])
    with pytest.raises(sardonyx.Error, match="loops are nested too deeply"):
        load(nested_loops(28))


def test_a_long_chain_does_not_exhaust_the_stack():
    kinds = ["Neg", "Transpose", "Relu", "Identity"]
    nodes = [helper.make_node(kinds[i % 4], [f"v{i}"], [f"v{i + 1}"]) for i in range(40_000)]
    feeds = {"v0": np.float32([[-1, 2]])}
    assert_same(run(make_model(nodes, feeds, ["v40000"]), feeds), [np.float32([[0, 0]])])


@pytest.mark.parametrize(
    "text",
    [
        "y = RoiAlign<sampling_ratio = 1000000>(image, box, batch)",
        "w = Expand(one, square)  y = MatMul(w, w)",
        "w = Expand(one, deep)  y = LRN<size = 299999>(w)",
        "w = Expand(one, hollow)  y = Unique<axis = 0>(w)",
        "y = DFT(image_pairs, prime)",
        "w = Expand(one, plane)  y = MaxPool<kernel_shape = [500, 500]>(w)",
        "w = Expand(one, plane)  y = Conv<pads = [400, 400, 400, 400]>(w, w)",
    ],
)
def test_costly_constants_are_left_to_a_run(text):
    constants = {"image": np.ones((1, 1, 4, 4), np.float32), "box": np.float32([[0, 0, 3, 3]]), "batch": [0]}
    constants |= {"one": 1.0, "square": [4096, 4096], "plane": [1, 1, 1000, 1000]}
    constants |= {"deep": [1, 300_000, 1, 1], "hollow": [10**8, 0], "prime": np.int64(30_000_001)}
    constants["image_pairs"] = np.ones((1, 4, 2), np.float32)
    session = load(formula_model(text, {}, constants))
    graph = "".join(session._session.graph_text())
    assert text.rpartition("y = ")[2].partition("<")[0].partition("(")[0] in graph


def test_a_constant_that_is_left_to_the_run_is_still_right():
    text = "w = Expand(one, wide)  t = Transpose(w)  p = MatMul(w, t)  y = ReduceMax<keepdims = 0>(p)"
    assert_same(run(formula_model(text, {}, {"one": 1.0, "wide": [2048, 1100]}), {}), [np.float32(1100)])


@pytest.mark.parametrize(
    "after", ["MaxPool<kernel_shape = [2]>(p)", "Conv(p, w)", "AveragePool<kernel_shape = [2]>(p)"]
)
@pytest.mark.parametrize("is_fed", [False, True])
def test_a_result_too_large_to_exist_is_refused_before_any_work(tmp_path, after, is_fed):
    feeds = {"x": np.ones((1, 1, 4), np.float32)}
    pads = {"pads": ints(0, 0, 0, 0, 0, 10**10)}
    constants = {"w": np.ones((1, 1, 2), np.float32)} | ({} if is_fed else pads)
    feeds |= pads if is_fed else {}
    onnx.save(formula_model(f"p = Pad(x, pads)  y = {after}", feeds, constants), tmp_path / "m.onnx")
    np.savez(tmp_path / "feeds.npz", **feeds)
    succeeds(f"""if True:
        import resource, numpy, pytest, sardonyx
        session = sardonyx.InferenceSession({str(tmp_path / "m.onnx")!r})
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
        with pytest.raises(MemoryError, match="would take 40.0 GB, but the process can have only 4.3 GB"):
            session.run(None, dict(numpy.load({str(tmp_path / "feeds.npz")!r})))""")


@pytest.mark.parametrize(
    "text",
    [
        "y = Tile(x, half)",
        "y = Expand(x, wide)",
        "y = Gather(x, zeros)",
        "w = Unsqueeze(many, one)  y = StringConcat(w, x)",
        "y = Where(always, x, x)",
    ],
)
@pytest.mark.parametrize("is_fed", [False, True])
def test_text_too_large_to_exist_is_refused_before_it_is_copied(tmp_path, text, is_fed):
    sizes = {"half": ints(10**4), "wide": ints(10**4, 2), "zeros": np.zeros(10**4, np.int64)}
    sizes |= {"always": np.ones((10**4, 1), bool), "many": np.full(10**4, "", object), "one": ints(1)}
    feeds = {"x": np.array(["", ""], object)} | (sizes if is_fed else {})
    onnx.save(formula_model(text, feeds, {} if is_fed else sizes), tmp_path / "m.onnx")
    np.savez(tmp_path / "feeds.npz", **feeds)
    succeeds(f"""if True:
        import resource, numpy, pytest, sardonyx
        session = sardonyx.InferenceSession({str(tmp_path / "m.onnx")!r})
        feeds = dict(numpy.load({str(tmp_path / "feeds.npz")!r}, allow_pickle=True))
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
        with pytest.raises(MemoryError, match="would take 10.0 GB"):
            session.run(None, feeds | {{"x": numpy.array(["a" * 10**6, ""], object)}})
        if "Gather" in {text!r}:
            [y] = session.run(None, feeds | {{"x": numpy.array(["b", "a" * 10**6], object)}})
            assert y.tolist() == ["b"] * 10**4""")
