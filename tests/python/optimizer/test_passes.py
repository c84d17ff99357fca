"""Each pass does its job, and nothing else."""

import numpy as np
import onnx
import pytest
from onnx import helper
from pass_cases import BRANCHES, CASES, graph

from models import assert_same, run
from peer import run_peer
from sardonyx import optimizer
from text_models import assert_equivalent, feeds_for, operators, parse

FIRING = [case for case in CASES if case.after]
MISSING = [case for case in CASES if not case.after]
TESTED_BELOW = {
    "lift_lexical_references",
    "nop",
    "rename_input_output",
    "rewrite_input_dtype",
    "set_unique_name_for_nodes",
    "split_init",
    "split_predict",
}


def name_of(case):
    return case.name


def unchanged(model):
    return optimizer.optimize(model, [])


def test_every_pass_has_both_kinds_of_case():
    for cases in (FIRING, MISSING):
        assert {case.name for case in cases} | TESTED_BELOW == set(optimizer.get_available_passes())


@pytest.mark.parametrize("case", FIRING, ids=name_of)
def test_fires(case):
    model = case.model()
    optimized = optimizer.optimize(model, [case.name])
    assert optimized != unchanged(model)
    assert operators(optimized) == case.after
    assert_equivalent(optimized, model)


@pytest.mark.parametrize("case", MISSING, ids=name_of)
def test_near_miss(case):
    model = case.model()
    onnx.checker.check_model(model)
    assert optimizer.optimize(model, [case.name]) == unchanged(model)


@pytest.mark.parametrize("case", [case for case in FIRING if case.opset >= 11], ids=name_of)
def test_fires_inside_a_loop(case):
    model = case.model()
    moved = []
    if case.name in ("eliminate_unused_initializer", "eliminate_duplicate_initializer"):
        moved = list(model.graph.initializer)
        del model.graph.initializer[:]
    flag = [helper.make_tensor_value_info(name, onnx.TensorProto.BOOL, []) for name in ("go", "go_on")]
    step = helper.make_tensor_value_info("step", onnx.TensorProto.INT64, [])
    nodes = [*model.graph.node, helper.make_node("Equal", ["step", "step"], ["go_on"])]
    body = helper.make_graph(nodes, "body", [step, flag[0]], [flag[1], *model.graph.output], moved)
    del model.graph.node[:]
    for output in model.graph.output:
        output.name += "_all"
        dims = [onnx.TensorShapeProto.Dimension(dim_value=2), *output.type.tensor_type.shape.dim]
        output.type.tensor_type.shape.CopyFrom(onnx.TensorShapeProto(dim=dims))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(2), "twice"))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(True), "start"))
    results = [output.name for output in model.graph.output]
    model.graph.node.append(helper.make_node("Loop", ["twice", "start"], results, body=body))

    optimized = optimizer.optimize(model, [case.name])
    assert optimized != unchanged(model)
    assert operators(optimized) == f"Loop[{case.after} Equal]"
    assert_equivalent(optimized, model)


def test_a_weight_that_both_branches_read_is_not_copied():
    branch = "() => (float[N,4] {0}) {{ {0}0 = MatMul(x, w) {0} = Mul({0}0, c) }}"
    text = f"y = If<then_branch = a {branch.format('p')}, else_branch = b {branch.format('q')}>(on)"
    model = parse(graph(text, "w: 4x4, c: 4", "float[N,4] x, bool on"))
    assert optimizer.optimize(model, ["fuse_mul_into_matmul"]) == unchanged(model)


def test_nop_leaves_even_what_is_dead():
    model = parse(graph("t = Identity(x) y = Neg(x)", "w: 3"))
    optimized = optimizer.optimize(model, ["nop"])
    assert (operators(optimized), len(optimized.graph.initializer)) == ("Identity Neg", 1)


def test_rename_input_output():
    ports = {"x": "float[N,4] x, float[4] w, float[N,4] output_0", "y": "float[N,4] y, float[N,4] z"}
    model = parse(graph("input_0 = Add(x, w) y = Sub(input_0, output_0) z = Neg(y)", "w: 4", **ports))
    optimized = optimizer.optimize(model, ["rename_input_output"])
    assert [value.name for value in optimized.graph.input] == ["input_0", "w", "input_1"]
    assert [value.name for value in optimized.graph.output] == ["output_0", "output_1"]
    feeds = feeds_for(model)
    assert_same(run_peer(optimized, {"input_0": feeds["x"], "input_1": feeds["output_0"]}), run(model, feeds))


def test_set_unique_name_for_nodes():
    model = parse(graph("a = Neg(x) [Neg_0] b = Neg(a) [kept] y = Neg(b)"))
    names = [node.name for node in optimizer.optimize(model, ["set_unique_name_for_nodes"]).graph.node]
    assert names == ["Neg_1", "Neg_0", "kept"]


def test_rewrite_input_dtype():
    model = parse(graph("t = Gather(x, i) y = Neg(t)", x="float[N,4] x, int64[2] i", y="float[2,4] y"))
    optimized = optimizer.optimize(model, ["rewrite_input_dtype"], fixed_point=True)
    onnx.checker.check_model(optimized, full_check=True)
    assert operators(optimized) == "Cast Gather Neg"
    feeds = feeds_for(model)
    assert_same(run_peer(optimized, feeds | {"i": feeds["i"].astype(np.int32)}), run(model, feeds))
    assert optimizer.optimize(optimized, ["rewrite_input_dtype"]) == optimized


def test_lift_lexical_references():
    model = parse(graph(f"z = Neg(x) {BRANCHES.replace('Exp(x)', 'Exp(z)')}", x="float[N,4] x, bool c"))
    optimized = optimizer.optimize(model, ["lift_lexical_references"])
    notes = [
        [a.strings for a in node.attribute if a.name == "__control_inputs"] for node in optimized.graph.node
    ]
    assert notes == [[], [[b"x", b"z"]]]
    assert_same(run(optimized, feeds_for(model)), run(model, feeds_for(model)))


def test_split_init_and_split_predict():
    text = (
        "a = Neg(w) b = Exp(a) r = RandomUniform<shape=[4], high=0.0>() "
        "c = Add(b, r) d = Mul(x, c) y = Add(d, v)"
    )
    model = parse(graph(text, "w: 4, v: 4"))
    once, each = (optimizer.optimize(model, [name]) for name in ("split_init", "split_predict"))
    assert (operators(once), operators(each)) == ("Neg Exp", "RandomUniform Add Mul Add")
    assert (len(once.graph.input), len(each.graph.initializer)) == (0, 0)
    for part in (once, each):
        onnx.checker.check_model(part, full_check=True)
    prepared = dict(zip([value.name for value in once.graph.output], run_peer(once, {}), strict=True))
    assert_same(run_peer(each, feeds_for(model) | prepared), run(model, feeds_for(model)))
