"""sardonyx.optimizer on ModelProtos: onnxoptimizer's interface, the options beyond it, and what survives."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from pass_cases import graph

import sardonyx
from interpreter import succeeds
from models import Level, assert_same, normal, run
from peer import run_peer
from sardonyx import optimizer
from text_models import assert_equivalent, feeds_for, operators, parse

LINEAR = graph("c = Neg(w) t = MatMul(x, c) u = Identity(t) y = Add(u, b)", "w: 4x4, b: 4")


def simplify(model, **options):
    return optimizer.optimize(model, optimizer.get_simplification_passes(), True, **options)


def test_the_default_passes_are_among_onnxoptimizers():
    model = parse(LINEAR)
    before = model.SerializeToString()
    assert operators(optimizer.optimize(model)) == "Neg MatMul Add"
    assert operators(optimizer.optimize(model, fixed_point=True)) == "Neg Gemm"
    assert operators(simplify(model)) == "Gemm"
    assert model.SerializeToString() == before


def test_bad_arguments():
    with pytest.raises(
        ValueError, match=r"no pass named 'fuse_bn_to_conv'\. The nearest are: fuse_bn_into_conv, "
    ):
        optimizer.optimize(parse(LINEAR), ["nop", "fuse_bn_to_conv"])
    with pytest.raises(TypeError, match="list of names"):
        optimizer.optimize(parse(LINEAR), "nop")
    for kind in (TypeError, ValueError):
        with pytest.raises(kind, match="ModelProto, not str"):
            optimizer.optimize("model.onnx")


def test_compat_answers_for_onnxoptimizer():
    succeeds(
        "import sardonyx.compat, sardonyx.optimizer; sardonyx.compat.install()\n"
        "import importlib.metadata, onnxoptimizer\n"
        "assert onnxoptimizer.optimize is sardonyx.optimizer.optimize and callable(onnxoptimizer.main)\n"
        "assert onnxoptimizer.__version__ == importlib.metadata.version('onnxoptimizer') == '0.4.2'"
    )


def test_initializers_of_ir_3_are_constants():
    model = parse(graph("c = Neg(w) y = Add(x, c)", "w: 4", "float[N,4] x, float[4] w"), 8)
    model.ir_version = 3
    optimized = simplify(model)
    onnx.checker.check_model(optimized, full_check=True)
    assert (optimized.ir_version, operators(optimized), len(optimized.graph.input)) == (4, "Add", 1)


def test_initializers_that_are_inputs_fold_only_when_frozen():
    model = parse(graph("c = Neg(w) y = Add(x, c)", "w: 4", "float[N,4] x, float[4] w"))
    assert operators(simplify(model)) == "Neg Add"
    frozen = simplify(model, freeze_initializers=True)
    assert (operators(frozen), len(frozen.graph.input)) == ("Add", 1)


def test_folding_has_a_budget():
    """Each filling takes 0.4 MB."""
    fills = " ".join(
        f"c{i} = ConstantOfShape<value=float[1]{{{i}}}>(s) y{i} = Max(x, c{i})" for i in range(4)
    )
    outputs = ", ".join(f"float[100000] y{i}" for i in range(4))
    model = parse(graph(fills, "int64[1] s = {100000}", "float x", outputs))
    for options, left in [({}, 2), ({"max_growth": 0}, 4), ({"max_growth": 1_600_000}, 0)]:
        assert operators(simplify(model, **options)).count("ConstantOfShape") == left
    assert simplify(model).ByteSize() - model.ByteSize() < 1e6


def test_a_large_shared_weight_is_not_stored_twice():
    text = "e = Gather(w, i) t = Transpose(w) y = MatMul(e, t)"
    model = parse(graph(text, "w: 5000x64", "int64[N] i", "float[N,5000] y"))
    assert operators(simplify(model)) == "Gather Transpose MatMul"


def test_fixing_shapes():
    text = "s = Shape(x) c = ConstantOfShape(s) y = Max(x, c)"
    model = parse(graph(text, x="float[N,M] x", y="float[N,M] y"))
    for options in [{"dimensions": {"N": 3, "M": np.int64(4)}}, {"input_shapes": {"x": (3, 4)}}]:
        fixed = simplify(model, infer_shapes=True, **options)
        assert operators(fixed) == "Max"
        for value in (fixed.graph.input[0], fixed.graph.output[0]):
            assert [dim.dim_value for dim in value.type.tensor_type.shape.dim] == [3, 4]
    for options, message in [
        ({"dimensions": {"K": 3}}, "No input has a dimension named 'K'"),
        ({"dimensions": {"N": -1}}, "'N' cannot be set to -1"),
        ({"input_shapes": {"z": [1]}}, "no input 'z'"),
        ({"input_shapes": {"x": [1]}}, r"'x' is float32\[N, M\], so its shape cannot be \[1\]"),
    ]:
        with pytest.raises(ValueError, match=message):
            simplify(model, **options)


def test_inferred_shapes_replace_stale_ones():
    model = parse(graph("t = Abs(x) u = Exp(t) y = Neg(u)"))
    model.graph.value_info.append(helper.make_tensor_value_info("t", 1, [1, 4]))
    stated = simplify(model, infer_shapes=True).graph.value_info
    assert list(stated) == [helper.make_tensor_value_info(name, 1, ["N", 4]) for name in "tu"]


def test_fp16():
    model = parse(LINEAR)
    converted = simplify(model, fp16=True, infer_shapes=True)
    assert {tensor.data_type for tensor in converted.graph.initializer} == {onnx.TensorProto.FLOAT16}
    assert_equivalent(converted, model, tolerance=2e-2)


def test_replacing_initializers():
    model, weights = parse(LINEAR), normal(9, 4, 4)
    feeds = feeds_for(model)
    expected = [feeds["x"] @ -weights + numpy_helper.to_array(model.graph.initializer[1])]
    assert_same(run_peer(simplify(model, initializers={"w": np.asfortranarray(weights)}), feeds), expected)
    with pytest.raises(
        ValueError, match=r"'w' is float32\[4, 4\], so it cannot be replaced by float64\[4, 4\]"
    ):
        simplify(model, initializers={"w": weights.astype(float)})
    with pytest.raises(ValueError, match="no initializer named 'v'"):
        simplify(model, initializers={"v": weights})
    with pytest.warns(UserWarning, match="no initializer named 'v'"):
        simplify(model, initializers={"v": weights}, allow_unknown_initializers=True)

    options = sardonyx.SessionOptions()
    options.add_initializer("w", sardonyx.OrtValue.ortvalue_from_numpy(weights))
    with pytest.raises(ValueError, match="already been added"):
        options.add_initializer("w", weights)
    session = sardonyx.InferenceSession(model, options)
    weights[:] = 0
    assert_same(session.run(None, feeds), expected)
    options.add_initializer("v", weights)
    with pytest.warns(UserWarning, match="no initializer named 'v'"):
        sardonyx.InferenceSession(model, options)


@pytest.mark.parametrize(("level", "saved"), [(Level.ORT_ENABLE_ALL, "Gemm"), (Level.ORT_DISABLE_ALL, None)])
def test_optimized_model_filepath(tmp_path, level, saved):
    model, options = parse(LINEAR), sardonyx.SessionOptions()
    options.graph_optimization_level = level
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    options.add_initializer("b", np.ones(4, np.float32))
    options.add_free_dimension_override_by_name("N", 3)
    options.add_free_dimension_override_by_name("absent", 1)
    expected = sardonyx.InferenceSession(model, options).run(None, feeds_for(model))
    written = onnx.load(options.optimized_model_filepath)
    assert operators(written) == (saved or operators(model))
    assert written.graph.input[0].type.tensor_type.shape.dim[0].dim_value == 3
    assert_same(run_peer(written, feeds_for(model)), expected)
    options.optimized_model_filepath = str(tmp_path / "saved.ort")
    with pytest.raises(sardonyx.Error, match="ORT format"):
        sardonyx.InferenceSession(model, options)


@pytest.mark.parametrize("level", [Level.ORT_ENABLE_ALL, Level.ORT_DISABLE_ALL])
def test_a_saved_model_has_the_sessions_interface(tmp_path, level):
    text = "c = Neg(w) t = MatMul(x, c) y = Add(t, b)"
    inputs = "float[N,M,4] x, float[4,4] w, float[300] unused"
    model = parse(graph(text, "w: 4x4, b: 4, unused: 300", inputs, "float[N,M,4] y"))
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    (tmp_path / "source").mkdir()
    source = tmp_path / "source/model.onnx"
    onnx.save(model, source, save_as_external_data=True, size_threshold=0)
    options = sardonyx.SessionOptions(graph_optimization_level=level)
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    options.add_initializer("w", normal(5, 4, 4))
    options.add_free_dimension_override_by_denotation("data_batch", 2)
    options.add_free_dimension_override_by_name("M", 3)
    session = sardonyx.InferenceSession(source, options)
    saved = sardonyx.InferenceSession(tmp_path / "saved.onnx")
    onnx.checker.check_model(tmp_path / "saved.onnx", full_check=True)
    for method in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        assert getattr(saved, method)() == getattr(session, method)()
    for overrides in ({}, {"w": normal(6, 4, 4), "unused": normal(7, 300)}):
        feeds = {"x": normal(0, 2, 3, 4), **overrides}
        assert_same(saved.run(None, feeds), session.run(None, feeds))


def test_unknown_operators_are_left_alone_and_optimised_around():
    text = (
        "a = Identity(x) b = custom.Relu(a) c = Relu(b) d = custom.Relu(a) "
        "e = Neg(w) f = custom.Relu(e) y = Sum(c, d, f)"
    )
    assert operators(simplify(parse(graph(text, "w: 4")))) == "Relu Relu Relu Relu Sum"


def test_an_invalid_node_is_left_alone_with_a_warning():
    model = parse(graph("a = Identity(x) [bad] b = Transpose<perm=[0,0]>(a) y = Transpose(b)"))
    with pytest.warns(UserWarning, match="A node is left as it is. In Transpose node 'bad'"):
        assert operators(simplify(model)) == "Transpose Transpose"


def with_function():
    model = parse(graph("a = Identity(x) b = custom.Twice(a) y = Neg(b)"))
    text = '<domain: "custom", opset_import: ["": 17]> Twice (p) => (q) { r = Identity(p) q = Add(r, r) }'
    model.functions.append(onnx.parser.parse_function(text))
    return model


def test_functions_stay_unless_inlined():
    model = with_function()
    kept, inlined = simplify(model), simplify(model, inline_functions=True)
    assert operators(kept) == "Twice Neg"
    assert onnx.printer.to_text(kept.functions[0]) == onnx.printer.to_text(model.functions[0])
    assert (operators(inlined), list(inlined.functions)) == ("Add Neg", [])
    for optimized in (kept, inlined):
        assert_equivalent(optimized, model)


def test_notes_and_unknown_fields_survive():
    model = parse(
        graph("a = Identity(x) [mul] t = MatMul(a, w) [add] u = Add(t, b) [neg] y = Neg(u)", "w: 4x4, b: 4")
    )
    model.producer_name, model.model_version = "maker", 7
    helper.set_model_props(model, {"labels": "a,b"})
    tensor_type = model.graph.input[0].type
    tensor_type.denotation, tensor_type.tensor_type.shape.dim[0].denotation = "TENSOR", "DATA_BATCH"

    def annotated(m):
        g = m.graph
        return [m, g, g.input[0], g.output[0], g.initializer[0], g.node[-1], g.node[-2]]

    unknown_field = b"\xc2\x3e\x05later"
    for index, message in enumerate(annotated(model)):
        message.doc_string = f"note {index}"
        message.MergeFromString(unknown_field)
    tensor_type.MergeFromString(unknown_field)

    optimized = simplify(model, infer_shapes=True)
    assert [node.name for node in optimized.graph.node] == ["add", "neg"]
    for index, message in enumerate(annotated(optimized)):
        assert message.doc_string == f"note {index}"
    assert optimized.SerializeToString().count(unknown_field) == len(annotated(model)) + 1
    assert (optimized.producer_name, optimized.model_version) == ("maker", 7)
    assert list(optimized.metadata_props) == list(model.metadata_props)
    assert_equivalent(optimized, model)
    fixed = simplify(model, dimensions={"N": 2}).graph.input[0].type.tensor_type.shape.dim[0]
    assert (fixed.dim_value, fixed.denotation) == (2, "DATA_BATCH")


def test_names_from_two_inlined_branches_do_not_clash():
    branch = "() => (float[N,4] p) {{ [same] t = Abs({0}) [other] p = Sin(t) }}"
    choice = "If<then_branch = a {0}, else_branch = b {0}>(on)"
    text = f"h = {choice.format(branch.format('x'))} y = {choice.format(branch.format('h'))}"
    model = parse(graph(text, "bool on = {1}"))
    optimized = simplify(model)
    assert operators(optimized) == "Abs Sin Abs Sin"
    assert_equivalent(optimized, model)


def test_merged_reshapes_still_take_an_empty_batch():
    text = "a = Squeeze(x, first) n = Shape<end=1>(a) s = Concat<axis=0>(n, rest) y = Reshape(a, s)"
    model = parse(
        graph(text, "int64[1] first = {0}, int64[2] rest = {2,2}", "float[1,N,4] x", "float[N,2,2] y")
    )
    feeds = {"x": np.zeros((1, 0, 4), np.float32)}
    assert_same(run_peer(simplify(model), feeds), run(model, feeds))


@pytest.mark.parametrize(
    "body",
    [
        "t = Slice(x, minus, most, zero, minus)",
        "t = Squeeze(x, none)",
        """t = Loop<body = b (int64 i, bool c) => (bool d, float[3,1] r)
        { d = Less(i, one) r = Neg(x) }>(three, "")""",
    ],
)
def test_shapes_on_which_runtimes_disagree_are_not_folded(body):
    constants = "int64[1] minus = {-1}, int64[1] most = {9223372036854775807}"
    constants += ", int64[1] zero = {0}, int64[0] none = {}, int64 one = {1}, int64 three = {3}"
    model = parse(graph(f"{body} y = Shape(t)", constants, "float[3,1] x", "int64[K] y"))
    feeds = feeds_for(model)
    for runtime in (run, run_peer):
        assert_same(runtime(simplify(model), feeds), runtime(model, feeds))


def test_a_computed_zero_in_a_target_still_copies_the_same_length():
    text = "t = Reshape(x, pairs) s = Shape(z) k = Concat<axis=0>(s, rest) y = Reshape(t, k)"
    model = parse(
        graph(
            text, "int64[1] rest = {-1}, int64[2] pairs = {-1,2}", "float[N,6] x, float[M] z", "float[A,B] y"
        )
    )
    feeds = {"x": normal(0, 2, 6), "z": normal(0, 0)}
    assert_same(run_peer(simplify(model), feeds), run_peer(model, feeds))


def branching(body, depth=1):
    for level in range(depth):
        branch = f"() => (float[N,4] y{level}) {{ {body} }}"
        body = f"y{level + 1} = If<then_branch = a {branch}, else_branch = b {branch}>(on)"
    return body


def test_an_inlined_branch_keeps_its_names_and_omitted_outputs():
    body = 'inner = Abs(x) y0, "", "", "", "" = BatchNormalization(inner, v, v, v, v)'
    model = parse(graph(branching(body), "bool on = {1}, v: +4", y="float[N,4] y1"), 12)
    assert [list(node.output) for node in simplify(model).graph.node] == [["inner"], ["y1", "", "", "", ""]]


def test_an_invalid_node_deep_inside_crashes_nothing():
    model = parse(graph(branching("y0 = Add(x)", 3), x="float[N,4] x, bool on", y="float[N,4] y3"))
    with pytest.warns(UserWarning, match="Add node"):
        assert operators(simplify(model)) == operators(model)
    with pytest.raises(sardonyx.InvalidGraph, match="Add node"):
        sardonyx.InferenceSession(model)


@pytest.mark.parametrize(
    ("text", "opset", "options"),
    [
        (
            graph("y = SplitToSequence(x) z = SplitToSequence(x)", y="seq(float[1,4]) y, seq(float[1,4]) z"),
            13,
            {},
        ),
        (
            "(float[N,1,5,5] x) => (float[N,1,H,W] y) "
            "{ t = MaxPool<kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x) y = Neg(t) }",
            17,
            {},
        ),
        (
            graph(
                branching("y0 = Neg(x)").replace("[N", "[1", 1), x="float[N,4] x, bool on", y="float[N,4] y1"
            ),
            17,
            {"dimensions": {"N": 3}},
        ),
    ],
)
def test_the_result_passes_the_full_check(text, opset, options):
    optimized = simplify(parse(text, opset), infer_shapes=True, **options)
    onnx.checker.check_model(optimized, full_check=True)
    assert run_peer(optimized, feeds_for(optimized))


def test_fp16_avoids_what_crashes_onnxruntime():
    text = "a = MatMul(x, v) t = Transpose<perm=[1,0,2]>(a) u = MatMul(t, w) y = Add(u, b)"
    model = parse(graph(text, "v: 8x8, w: 8x4, b: 4", "float[T,N,8] x", "float[N,T,4] y"))
    assert_equivalent(simplify(model, fp16=True), model, tolerance=5e-2)


def test_a_negative_length_stays():
    model = parse(LINEAR)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = -1
    assert simplify(model).graph.input[0] == model.graph.input[0]


@pytest.mark.parametrize("count", [1, 2])
def test_a_list_of_graphs_keeps_what_it_reads(count):
    model = parse(graph("a = Identity(x) c = Neg(w) y = custom.Switch<first=1>(x)", "w: 4"))
    case = onnx.parser.parse_graph("case () => (float[N,4] p) { p = Add(a, c) }")
    model.graph.node[-1].attribute.insert(0, helper.make_attribute("cases", [case] * count))
    optimized = simplify(model)
    onnx.checker.check_model(optimized)
    cases, first = optimized.graph.node[0].attribute
    assert (operators(optimized), cases.type, first.i) == ("Switch", onnx.AttributeProto.GRAPHS, 1)
    assert [list(one.node[0].input) for one in cases.graphs] == [["x", "c"]] * count


def test_a_list_of_graphs_is_not_inlined_away():
    model = with_function()
    reference = onnx.AttributeProto(name="cases", ref_attr_name="given", type=onnx.AttributeProto.GRAPHS)
    model.functions[0].node[0].attribute.append(reference)
    with pytest.raises(sardonyx.Error, match="passes a list of graphs"):
        simplify(model, inline_functions=True)


@pytest.mark.parametrize("fp16", [False, True])
def test_annotations_of_quantisation_keep_what_they_name(fp16):
    text = "a = Identity(x) t = MatMul(a, w) u = Identity(t) v = Mul(u, c) y = Identity(v)"
    model = parse(graph(text, "w: 4x4, c: 4, float scale = {2}, float twin = {2}"))
    for name, scale in [("a", "scale"), ("w", "twin"), ("u", "scale"), ("v", "scale"), ("y", "scale")]:
        annotation = model.graph.quantization_annotation.add(tensor_name=name)
        annotation.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value=scale)
    optimized = simplify(model, fp16=fp16, infer_shapes=True)
    assert list(optimized.graph.quantization_annotation) == list(model.graph.quantization_annotation)
    stored = {tensor.name: tensor for tensor in optimized.graph.initializer}
    assert {"scale", "twin"} <= stored.keys()
    assert stored["w"] == model.graph.initializer[2]
    assert {"a", "u", "v"} <= {name for node in optimized.graph.node for name in node.output}
    assert_equivalent(optimized, model, tolerance=2e-2)


@pytest.mark.parametrize(
    ("name", "nodes", "constants"),
    [
        (
            "fuse_consecutive_unsqueezes",
            "t = Unsqueeze(u, a) y = Unsqueeze(t, b)",
            {"a": [2**63 - 1], "b": [0]},
        ),
        ("fuse_consecutive_squeezes", "t = Squeeze(u, b) y = Squeeze(t, a)", {"a": [2**63 - 1], "b": [0]}),
        (
            "fuse_pad_into_conv",
            "t = Pad(u, a) y = Conv<pads = [1, 1]>(t, w)",
            {"a": [0, 0, 2**63 - 1, 0, 0, 0], "w": normal(0, 1, 1, 1)},
        ),
    ],
)
def test_numbers_that_no_shape_rule_has_seen_are_not_summed_beyond_their_range(name, nodes, constants):
    model = parse(f"(float[N] x) => (float[M] y) {{ u = custom.Unknown(x) {nodes} }}", **constants)
    assert operators(optimizer.optimize(model, [name]).graph) == operators(model.graph)
