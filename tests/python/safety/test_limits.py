"""A short file cannot ask for unbounded work or memory on loading. docs/safety.md states the limits."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import sardonyx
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
