"""Writing a model that was read gives the same model."""

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import TensorProto, helper, numpy_helper

import sardonyx
from models import assert_same, normal, run
from standard_cases import node_cases


def rewritten(source):
    source = source.SerializeToString() if isinstance(source, onnx.ModelProto) else source
    return onnx.load_from_string(sardonyx._core.convert_model(source, "float32"))


def canonical(message, role=None):
    """The fields that say something, with tensors by value and unordered lists sorted.

    A tensor in an attribute has no use for a name, and loses it.
    """
    if isinstance(message, TensorProto):
        array = numpy_helper.to_array(message)
        content = array.tolist() if array.dtype == object else array.tobytes()
        name = message.name if role == "initializer" else None
        return [name, message.doc_string, message.data_type, array.shape, content]
    fields = {}
    for field, value in message.ListFields():
        items = list(value) if field.is_repeated else [value]
        items = [canonical(item, field.name) if field.message_type else repr(item) for item in items]
        if field.name in ("opset_import", "value_info", "initializer"):
            items.sort(key=str)
        if field.is_repeated or value != "":
            fields[field.name] = items
    return fields


def parse(text, ir_version=10, opset=20):
    header = f'<ir_version: {ir_version}, opset_import: ["": {opset}, "local": 1]>'
    return onnx.parser.parse_model(header + text)


@pytest.mark.parametrize("case", node_cases(), ids=lambda case: case.name)
def test_node_case(case):
    original = onnx.load_from_string(case.model)
    written = rewritten(case.model)
    onnx.checker.check_model(written)
    assert canonical(written) == canonical(original)


def full_model():
    model = parse("""
        main (float[batch, 2] x, bool c, float[2] bias,
              seq(float[?]) s, map(int64, float[]) m, optional(int32[1]) o)
            => (float[batch, 2] y) <float[2] bias = {1, 2}, float[2] w = {3, 4}, float[batch, 2] a> {
            [first] a = local.Scale:fast <factor = 2.0> (x)
            y = If(c) <
                then_branch = yes () => (float[batch, 2] t) {
                    t = If(c) <then_branch = deep () => (float[batch, 2] u) { u = Add(a, w) },
                               else_branch = other () => (float[batch, 2] u) { u = Neg(x) }>
                },
                else_branch = no () => (float[batch, 2] e) <float[1] k = {5}> { e = Sum(bias, k, a) }>
        }
        <domain: "local", overload: "fast", opset_import: ["": 20], doc_string: "Scales.">
        Scale <factor, slope: float = 0.5> (p) => (q) {
            f = Constant <value_float: float = @factor> ()
            r = Mul(p, f)
            q = LeakyRelu <alpha: float = @slope> (r)
        }
    """)
    model.producer_name, model.producer_version, model.domain, model.model_version = "maker", "1.2", "org", 7
    graph = model.graph
    branch = graph.node[1].attribute[0]
    described = [model, graph, graph.node[0], graph.input[0], graph.output[0], graph.value_info[-1], branch.g]
    for number, part in enumerate([*described, graph.initializer[1]]):
        part.doc_string = f"Part {number}."
        part.metadata_props.add(key="number", value=str(number))
    branch.doc_string = "An attribute."
    graph.quantization_annotation.add(tensor_name="a")
    model.configuration.add(name="two", num_devices=2)
    return model


def test_every_kept_field():
    model = full_model()
    onnx.checker.check_model(model)
    written = rewritten(model)
    onnx.checker.check_model(written)
    assert canonical(written) == canonical(model)
    assert written.graph.initializer[1].metadata_props == model.graph.initializer[1].metadata_props


def test_attributes_of_every_kind():
    tensor = numpy_helper.from_array(normal(0, 2))
    kind = helper.make_tensor_type_proto(TensorProto.INT8, ["n", 0, None])
    model = parse("main (float[2] x) => (float[2] y) { y = local.Custom(x, , x) }")
    attributes = {"i": -1, "zero": 0, "f": 0.5, "s": "", "t": tensor, "ts": [tensor], "ss": ["a", ""]}
    attributes |= {"ints": [1, -2], "fs": [1.5], "kind": kind, "kinds": [kind]}
    model.graph.node[0].attribute.extend(helper.make_attribute(*item) for item in attributes.items())
    model.graph.node[0].attribute.append(
        helper.make_attribute("none", [], attr_type=onnx.AttributeProto.INTS)
    )
    assert canonical(rewritten(model)) == canonical(model)


def test_external_data_moves_inside(tmp_path):
    model = parse("main (float[4] x) => (float[4] y) { y = Add(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(normal(0, 4), "w"))
    expected = canonical(model)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    written = rewritten(tmp_path / "m.onnx")
    assert written.graph.initializer[0].raw_data
    assert canonical(written) == expected


def test_a_sparse_constant_becomes_dense():
    values, indices = numpy_helper.from_array(np.float32([7])), numpy_helper.from_array(np.int64([1]))
    model = parse("main () => (float[3] y) { y = Constant() }")
    sparse = helper.make_sparse_tensor(values, indices, [3])
    model.graph.node[0].attribute.append(helper.make_attribute("sparse_value", sparse))
    written = rewritten(model)
    onnx.checker.check_model(written, full_check=True)
    assert_same(run(written, {}), [np.float32([0, 7, 0])])


def test_before_ir_4_initializers_stay_inputs():
    model = parse("main (float[2] x, float[2] w = {1, 2}) => (float[2] y) { y = Add(x, w) }", 3, 8)
    written = rewritten(model)
    onnx.checker.check_model(written)
    assert canonical(written) == canonical(model)


def test_a_branch_that_returns_or_shadows_an_outer_value():
    written = rewritten(
        parse("""main (float[1] x, bool c) => (float[1] y) {
            a = Neg(x)
            y = If(c) <then_branch = yes () => (float[1] a) {},
                       else_branch = no () => (float[1] a) { a = Add(x, x) }>
        }""")
    )
    onnx.checker.check_model(written, full_check=True)
    for condition, expected in ((True, -3), (False, 6)):
        assert_same(run(written, {"x": np.float32([3]), "c": np.array(condition)}), [np.float32([expected])])


def test_bad_arguments(tmp_path):
    with pytest.raises(sardonyx.NoSuchFile, match="absent"):
        rewritten(tmp_path / "absent.onnx")
    with pytest.raises(sardonyx.InvalidProtobuf):
        rewritten(b"not a model")
    model = parse("main (float[2] x) => (float[2] y) { y = Neg(x) }").SerializeToString()
    with pytest.raises(sardonyx.InvalidArgument, match="float16 or bfloat16, but not to int8"):
        sardonyx._core.convert_model(model, "int8")


@pytest.mark.slow
def test_a_model_past_2_gib_is_refused(tmp_path):
    model = parse("main () => (uint8[?] w) {}")
    weight = model.graph.initializer.add(name="w", data_type=TensorProto.UINT8, dims=[2**31])
    weight.data_location = TensorProto.EXTERNAL
    weight.external_data.add(key="location", value="weights")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    with (tmp_path / "weights").open("wb") as file:
        file.truncate(2**31)
    with pytest.raises(sardonyx.NotImplemented, match="2 GiB"):
        rewritten(tmp_path / "m.onnx")
