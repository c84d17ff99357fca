from pathlib import Path

import onnx
import pytest
from onnx import helper

import sardonyx
from text_models import parse


def faults_of(cli, model):
    onnx.save(parse(model) if isinstance(model, str) else model, "m.onnx")
    outcome = cli("check", "m.onnx")
    faults = cli.json("check", "m.onnx", status=outcome.status)["faults"]
    assert outcome.status == (1 if faults else 0)
    assert all(fault in outcome.out for fault in faults)
    return faults


def assert_each_named(faults, expected):
    assert len(faults) == len(expected), faults
    for words in expected:
        assert any(all(word in fault for word in words) for fault in faults), (words, faults)


def test_a_sound_model(cli):
    outcome = cli("check", sardonyx.datasets.get_example("logreg_iris.onnx"))
    assert (outcome.status, outcome.out.endswith(": no faults\n")) == (0, True)


def test_every_fault_of_type_and_shape_is_listed_once(cli):
    text = """(float[2,4] x, int64[2,4] i) => (float[2,5] wide, int64[2,4] typed, float[2,4] last) <w: 3x3> {
        [mixed] a = Add(x, i)
        [clash] b = MatMul(x, w)
        [innocent] last = Add(a, b)
        [axis] c = Softmax<axis=2>(x)
        [attribute] d = Relu<slope=1>(x)
        [few] e = Conv(x)
        [early] f = Gelu(x)
        [unheard] g = Relux(x)
        [widener] wide = Abs(x)
        [retyper] typed = Neg(x)
    }"""
    names = ["mixed", "clash", "axis", "attribute", "few", "early", "unheard", "widener", "retyper"]
    assert_each_named(faults_of(cli, text), [[f"'{name}'"] for name in names])


def test_every_fault_of_structure_is_listed(cli):
    model = parse("""(float[4] x) => (float[4] y, float[4] missing) <w: 4> {
        [reader] a = Add(x, nowhere)
        [hasty] b = Neg(c)
        [late] c = Add(x, w)
        [again] c = Abs(x)
        [twin] d = Abs(x)
        [twin] y = Abs(x)
    }""")
    model.graph.initializer[0].raw_data = b"123"
    model.graph.node.append(helper.make_node("Elu", ["x"], ["e"], "doubled", alpha=1.0))
    model.graph.node[-1].attribute.append(helper.make_attribute("alpha", 2.0))
    assert_each_named(
        faults_of(cli, model),
        [
            ["'reader'", "'nowhere'"],
            ["'hasty'", "comes before", "'late'"],
            ["'again'", "already has a source"],
            ["'twin'", "same name"],
            ["output 'missing'"],
            ["tensor 'w'", "16 bytes"],
            ["'doubled'", "two attributes"],
        ],
    )


def test_a_cycle(cli):
    faults = faults_of(cli, "(float[4] x) => (float[4] y) { [one] a = Add(x, y) [two] y = Neg(a) }")
    assert any("cycle" in fault for fault in faults)


@pytest.mark.parametrize(("condition", "count"), [("", 2), ("<bool on = {0}>", 1)])
def test_shapes_are_faults_only_in_a_branch_that_can_be_taken(cli, condition, count):
    text = f"""(float[2,4] x{"" if condition else ", bool on"}) => (float[2,4] y) {condition} {{ y = If<
        then_branch = a () => (float[2,4] p) {{ [inner] p = MatMul(x, x) [other] q = Not(x) }},
        else_branch = b () => (float[2,4] r) {{ r = Neg(x) }}>(on) }}"""
    assert_each_named(faults_of(cli, text), [["'other'"], ["'inner'"]][:count])


def test_another_vendors_operator_is_one_fault(cli):
    text = "(float[4] x) => (float[4] y) { a = custom.Op(x) b = custom.Op(a) y = Neg(b) }"
    assert_each_named(faults_of(cli, text), [["custom.Op", "cannot load here"]])
    assert "not checked: custom.Op" in cli("check", "m.onnx").out


def test_whatever_else_stops_the_loading_is_a_fault(cli):
    text = "(float[4] x, int64[1] s) => (float[N] y) <int64[1] s = {5}> { [bad] y = Reshape(x, s) }"
    assert_each_named(faults_of(cli, text), [["cannot load here", "'bad'"]])


def test_a_file_that_is_no_model_is_an_error(cli):
    Path("m.onnx").write_text("hello")
    assert "not an ONNX model" in cli.error("check", "m.onnx")


def test_what_only_a_later_opset_allows(cli):
    text = """(float[2,4] x, int64[4] i, bool on) => (float[2,4] y) {
        [integers] a = Relu(i) [start] b = Shape<start=1>(x)
        [outer] y = If<then_branch = p () => (float[2,4] x) {},
            else_branch = q () => (float[2,4] n) { n = Neg(x) }>(on) }"""
    assert_each_named(faults_of(cli, parse(text, 13)), [["'integers'"], ["'start'"], ["'outer'"]])
    split = "(float[4] x) => (float[2] y, float[2] z) { y, z = Split(x) }"
    assert [len(faults_of(cli, parse(split, opset))) for opset in (17, 18)] == [0, 1]
