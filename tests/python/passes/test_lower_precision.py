"""Each rule of the pass that makes a model work in 16-bit floats, beside a case that it must leave alone."""

import ml_dtypes
import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import TensorProto, numpy_helper

import sardonyx
from formulas import formula_model
from models import Level, assert_same, normal, run
from peer import run_peer
from standard_cases import known_misses, node_cases

LOWEST = float(np.finfo(np.float32).min)
X = {"x": normal(0, 4, 4)}
MASKED = X | {"keep": np.array([[1, 1, 0, 0]] * 4, bool)}
CONSTANTS = {"w": normal(1, 4, 4), "v": normal(2, 4), "one": 1.0, "two": 2.0, "zero": 0.0, "half": 0.5}
CONSTANTS |= {"last": [-1], "flat": [16], "square": [4, 4], "lowest": LOWEST}


def lower(model, dtype="float16"):
    lowered = onnx.load_from_string(sardonyx._core.convert_model(model.SerializeToString(), dtype))
    onnx.checker.check_model(lowered, full_check=True)
    return lowered


class Lowered:
    """Lowers a formula, and checks that it is valid and gives nearly the same here and on ONNX Runtime."""

    def __init__(self, text, feeds=X, dtype="float16", outputs=("y",), opset=20, **constants):
        model = formula_model(text, feeds, CONSTANTS | constants, outputs, opset=opset)
        expected = run(model, feeds, Level.ORT_DISABLE_ALL)
        for info, array in zip(model.graph.output, expected, strict=True):
            element_type = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            info.CopyFrom(onnx.helper.make_tensor_value_info(info.name, element_type, [None] * array.ndim))
        for node in model.graph.node:
            node.name = node.output[0]
        lowered = lower(model, dtype)
        assert (lowered.graph.input, lowered.graph.output) == (model.graph.input, model.graph.output)
        tolerance = 1e-2 if dtype == "float16" else 8e-2
        for level in (Level.ORT_DISABLE_ALL, Level.ORT_ENABLE_ALL):
            assert_same(run(lowered, feeds, level), expected, tolerance, tolerance)
        if dtype == "float16":
            assert_same(run_peer(lowered, feeds), expected, tolerance, tolerance)

        graph = onnx.shape_inference.infer_shapes(lowered).graph
        types = {info.name: info.type.tensor_type.elem_type for info in graph.value_info}
        narrow = {name for name, kind in types.items() if kind in (TensorProto.FLOAT16, TensorProto.BFLOAT16)}
        #: The formula's nodes that read or write 16 bits, by their results.
        self.nodes = " ".join(
            node.name
            for node in graph.node
            if node.name and narrow & {*node.output, *(node.input if node.op_type != "Cast" else ())}
        )
        self.casts = sum(node.op_type == "Cast" for node in graph.node)
        self.weights = [numpy_helper.to_array(tensor) for tensor in graph.initializer]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_chain_has_casts_only_at_its_ends(dtype):
    result = Lowered("a = Gemm(x, w, v) b = Relu(a) c = Softmax(b) y = LayerNormalization(c, v)", dtype=dtype)
    assert (result.nodes, result.casts) == ("a b c y", 2)
    assert [weight.dtype.name for weight in result.weights] == [dtype] * 2


def test_one_cast_serves_many_readers():
    text = "a = Relu(x) b = Tanh(x) c = Add(a, b) y = Exp(c) z = Sinh(c)"
    result = Lowered(text, outputs=("y", "z", "c"))
    assert (result.nodes, result.casts) == ("a b c", 2)


def test_an_output_is_read_in_16_bits():
    result = Lowered("y = Relu(x) z = Tanh(y)", outputs=("y", "z", "x"))
    assert (result.nodes, result.casts) == ("y z", 3)


def test_a_weight_is_converted_once_and_kept_for_a_float32_reader():
    assert [w.dtype for w in Lowered("a = MatMul(x, w) y = Add(a, w)").weights] == [np.float16]
    result = Lowered("a = MatMul(x, w) b = Add(a, w) e = Exp(x) y = Add(e, w)", outputs=("y", "b"))
    assert [w.dtype for w in result.weights] == [np.float32, np.float16]


def test_constant_nodes_are_converted():
    text = """k = Constant<value_float = 3.0>() s = Shape(x) f = ConstantOfShape<value = float[1] {2}>(s)
        a = Mul(x, k) y = Add(a, f)"""
    assert Lowered(text).casts == 2


@pytest.mark.parametrize(
    "step",
    [
        "Exp(a)",
        "Pow(a, two)",
        "Mul(a, a)",
        "ReduceSum(a, last)",
        "ReduceProd(a, last)",
        "ReduceL2(a, last)",
        "CumSum(a, axis)",
        "Reciprocal(a)",
    ],
)
def test_what_may_overflow_stays_float32_until_it_is_small_again(step):
    text = f"a = Sigmoid(x) b = {step} c = Add(b, one) d = Tanh(c) y = Neg(d)"
    assert Lowered(text, axis=np.int64(0)).nodes == "a y"


@pytest.mark.parametrize("step", ["ReduceMean(a, last)", "Mul(a, x)", "Softmax(a)", "ReduceMax(a, last)"])
def test_what_stays_in_range_is_lowered(step):
    assert Lowered(f"a = Sigmoid(x) b = {step} y = Add(b, one)").nodes == "a b y"


@pytest.mark.parametrize(
    "division",
    [
        "r = Sqrt(s) n = Div(d, r)",
        "r = Sqrt(s) i = Reciprocal(r) n = Mul(d, i)",
        "r = Sqrt(s) i = Div(one, r) n = Mul(i, d)",
        "i = Pow(s, power) n = Mul(d, i)",
    ],
)
def test_the_variance_of_a_spelled_out_norm_stays_float32(division):
    text = f"""h = MatMul(x, w) m = ReduceMean(h, last) d = Sub(h, m) p = Pow(d, two) q = ReduceMean(p, last)
        s = Add(q, epsilon) {division} y = Mul(n, v)"""
    result = Lowered(text, {"x": X["x"] * 1000}, epsilon=1e-5, power=-0.5)
    assert (result.nodes, result.casts) == ("h m d y", 4)


def test_a_product_ends_a_float32_stretch():
    assert Lowered("e = Exp(x) p = MatMul(e, w) y = MatMul(p, w)").nodes == "y"


@pytest.mark.parametrize(("mask", "saturated"), [(LOWEST, -65504), (-1e9, -16376)])
@pytest.mark.parametrize(
    "masking",
    [
        "m = Where(keep, zero, mask) s = Add(x, m)",
        "s = Where(keep, x, mask)",
        "i = Cast<to = 7>(keep) f = Cast<to = 1>(i) n = Sub(one, f) m = Mul(n, mask) s = Add(x, m)",
    ],
)
def test_a_mask_stays_finite(masking, mask, saturated):
    result = Lowered(f"{masking} y = Softmax(s)", MASKED, mask=mask)
    assert result.nodes.endswith("s y")
    assert saturated in [weight.item() for weight in result.weights]


def test_a_row_that_is_all_masked_stays_finite():
    Lowered("s = Where(keep, x, lowest) y = Softmax(s)", X | {"keep": np.zeros((4, 4), bool)})


def test_a_row_under_two_masks_stays_finite():
    text = "m = Where(keep, zero, mask) n = Add(m, m) s = Add(x, n) y = Softmax(s)"
    feeds = X | {"keep": np.zeros((4, 4), bool)}
    model = formula_model(text, feeds, {"zero": 0.0, "mask": -1e9}, ("y",), opset=20)
    lowered = sardonyx._core.convert_model(model.SerializeToString(), "float16")
    assert_same(run(onnx.load_from_string(lowered), feeds, Level.ORT_DISABLE_ALL), run(model, feeds))


def test_an_input_is_standardised_in_float32():
    feeds = {"x": X["x"] * 1e4 + 5e4}
    assert Lowered("c = Sub(x, m) s = Mul(c, k) y = MatMul(s, w)", feeds, m=5e4, k=1e-4).nodes == "y"
    assert Lowered("s = Div(x, k) y = MatMul(s, w)", k=255.0).nodes == "s y"


def test_a_mask_in_bfloat16_stays_finite():
    result = Lowered("s = Where(keep, x, lowest) y = Softmax(s)", MASKED, "bfloat16")
    assert [weight.item() for weight in result.weights] == [ml_dtypes.finfo(ml_dtypes.bfloat16).min]


def test_a_mask_that_cannot_be_lowered_keeps_its_readers_in_float32():
    text = "m = Where(keep, zero, lowest) s = Add(x, m) p = Softmax(s) y = Neg(p)"
    assert Lowered(text, MASKED, "bfloat16", opset=15).nodes == "y"


def test_infinity_stays():
    result = Lowered("a = Neg(x) y = Where(keep, a, infinity)", MASKED, infinity=-np.inf)
    assert (result.nodes, result.weights) == ("a y", [-np.inf])


@pytest.mark.parametrize(
    ("step", "constant", "is_lowered"),
    [
        ("Mul(x, k)", 1e5, False),
        ("Mul(x, k)", -1e9, False),
        ("Mul(x, k)", 1e4, True),
        ("Div(x, k)", LOWEST, False),
        ("Add(x, k)", 1e-12, False),
        ("Add(x, k)", 1e-5, True),
        ("Add(x, k)", 0.0, True),
        ("Mul(x, k)", np.float32([1e-9] * 4), False),
        ("Add(x, k)", np.float32([1e-9, 1, 1, 1]), True),
        ("Div(x, k)", np.float32([1e-9, 1, 1, 1]), False),
        ("Gemm(x, w, k)", np.float32([1e-9] * 4), True),
        ("Gemm(x, w, k)", np.float32([1e9] * 4), False),
        ("Clip(x, zero, k)", -LOWEST, True),
    ],
)
def test_a_constant_that_would_be_lost_keeps_its_node(step, constant, is_lowered):
    assert Lowered(f"y = {step}", k=constant).nodes == ("y" if is_lowered else "")


def test_bfloat16_holds_more_constants():
    assert Lowered("a = Mul(x, k) y = Add(a, e)", dtype="bfloat16", k=1e5, e=1e-12).nodes == "a y"


@pytest.mark.parametrize(("bound", "expected"), [(1e-12, ""), (0.5, "y")])
def test_a_bound_that_is_an_attribute(bound, expected):
    assert Lowered(f"y = Clip<min = {bound}>(x)", opset=10).nodes == expected


def test_the_scales_of_a_resize_stay_float32():
    feeds = {"x": normal(0, 1, 1, 2, 2), "s": np.float32([2, 2, 4, 4])}
    assert Lowered("scales = Mul(s, half) a = Relu(x) y = Resize(a, , scales)", feeds).nodes == "a y"


@pytest.mark.parametrize("reader", ["Cast<to = 7>(b)", "Floor(b)", "Sin(b)", "Range(zero, b, one)"])
def test_floats_that_become_positions_stay_float32(reader):
    assert Lowered(f"a = Add(x, one) b = Abs(a) y = {reader}", {"x": np.array(4098, np.float32)}).nodes == ""


def test_floats_that_become_truth_values_are_lowered():
    result = Lowered("a = Relu(x) y = Cast<to = 9>(a)")
    assert (result.nodes, result.casts) == ("a", 2)


def test_a_quantized_layer_is_left_alone():
    text = """s = Mul(scale, half) q = QuantizeLinear(x, s) d = DequantizeLinear(q, s) y = MatMul(d, w)"""
    assert Lowered(text, X | {"scale": np.array(0.1, np.float32)}).nodes == ""


def test_a_product_of_quantisation_scales_stays_float32():
    assert Lowered("q, s, z = DynamicQuantizeLinear(x) y = Mul(s, half)").nodes == ""


def test_non_max_suppression_sees_float32():
    feeds = {"b": np.float32([[[0, 0, 1, 1], [2, 2, 3, 3]]]), "x": np.float32([[[9, 10]]])}
    text = "boxes = Mul(b, two) s = Sigmoid(x) y = NonMaxSuppression(boxes, s, flat)"
    assert Lowered(text, feeds).nodes == ""


@pytest.mark.parametrize(("dtype", "nodes", "casts"), [(np.uint8, "f y", 2), (np.int32, "", 1)])
def test_a_cast_of_small_integers_changes_its_target(dtype, nodes, casts):
    result = Lowered("f = Cast<to = 1>(i) y = Mul(f, half)", {"i": np.array([100, 200], dtype)})
    assert (result.nodes, result.casts) == (nodes, casts)


def test_a_cast_with_a_float32_reader_keeps_its_target():
    result = Lowered(
        "f = Cast<to = 1>(d) y = Neg(f) z = Exp(f)", {"d": np.float64([0.1])}, outputs=("y", "z")
    )
    assert (result.nodes, result.casts) == ("y", 3)


def test_casts_that_would_do_nothing_go():
    text = "f = Cast<to = 1>(h) a = Relu(f) b = Cast<to = 1>(a) c = Tanh(b) d = Cast<to = 10>(c) y = Neg(d)"
    assert Lowered(text, {"h": np.float16([-1, 2])}).casts == 0


@pytest.mark.parametrize(
    ("text", "nodes", "casts"),
    [
        ("a = Relu(x) r = Reshape(a, flat) t = Transpose(r) y = Tanh(t)", "a r t y", 2),
        ("r = Reshape(x, flat) y = Exp(r)", "", 0),
        ("r = Transpose(x) y = Concat<axis = 0>(r, x)", "", 0),
        ("r = Transpose(x) a = Relu(r) e = Exp(r) y = Add(a, e)", "a", 2),
        ("a = Relu(x) y = Concat<axis = 0>(a, x)", "a", 2),
        ("a = Relu(x) c = Concat<axis = 0>(a, x) y = Tanh(c)", "a c y", 2),
        ("i = ArgMax(x) g = Gather(w, i) y = Relu(g)", "g y", 1),
        ("i = ArgMax(x) g = Gather(w, i) y = Exp(g)", "", 0),
        ("a = Relu(x) y = Greater(a, half)", "a y", 1),
        ("y = Greater(x, half)", "", 0),
        ("a = Relu(x) s = Shape(a) y = Reshape(a, s)", "a s y", 2),
    ],
)
def test_movement_and_comparisons_follow_their_neighbours(text, nodes, casts):
    result = Lowered(text)
    assert (result.nodes, result.casts) == (nodes, casts)


@pytest.mark.parametrize(("reduction", "expected"), [("none", "a y"), ("add", "a")])
def test_a_scatter_that_sums_stays_float32(reduction, expected):
    text = f'a = Relu(x) y = ScatterElements<reduction = "{reduction}">(a, i, a)'
    assert Lowered(text, i=np.tile(np.arange(4), (4, 1)).T).nodes == expected


def test_the_statistics_of_a_norm_keep_their_type():
    result = Lowered("a = Tanh(x) y, mean = LayerNormalization(a, v)", outputs=("y", "mean"))
    assert (result.nodes, result.casts) == ("a y", 2)


def test_a_node_with_subgraphs_stays():
    text = """a = Relu(x) y = If(c) <then_branch = t () => (float[4, 4] p) { p = Neg(a) },
                                     else_branch = e () => (float[4, 4] q) { q = Abs(x) }>"""
    result = Lowered(text, X | {"c": np.array(True)})
    assert (result.nodes, result.casts) == ("a", 2)


@pytest.mark.parametrize(
    ("dtype", "opset", "expected"),
    [("float16", 7, "c n y"), ("bfloat16", 12, ""), ("bfloat16", 15, "n y"), ("bfloat16", 22, "c n y")],
)
def test_only_types_that_the_opset_allows(dtype, opset, expected):
    text = "c = Conv(x, k) n = BatchNormalization(c, v, v, v, variance) y = Relu(n)"
    constants = {"k": normal(3, 4, 4, 1, 1), "variance": np.float32([1, 2, 3, 4])}
    assert Lowered(text, {"x": normal(0, 1, 4, 2, 2)}, dtype, opset=opset, **constants).nodes == expected


def test_functions_are_inlined_and_made_up_names_are_unique():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 20, "local": 1]>
        main (float[4, 4] x) => (float[4, 4] y) { x_float16 = local.F(x) y = local.F(x_float16) }
        <domain: "local", opset_import: ["": 20, "ai.onnx.ml": 3]>
        F (p) => (q) { t = Tanh(p) q = ai.onnx.ml.Scaler<offset = [1.0], scale = [2.0]>(t) }
    """)
    lowered = lower(model)
    assert [node.op_type for node in lowered.graph.node] == ["Cast", "Tanh", "Cast", "Scaler"] * 2
    assert_same(run(lowered, X), run(model, X), 1e-2, 1e-2)


def is_valid(model):
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def at_opset(model, opset):
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    for entry in copy.opset_import:
        if not entry.domain:
            entry.version = opset
    return copy


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_standards_cases_stay_valid(dtype):
    changed = 0
    for case in node_cases():
        model = onnx.load_from_string(case.model)
        if case.name not in known_misses() and is_valid(model):
            changed += len(lower(model, dtype).graph.node) > len(model.graph.node)
    assert changed > 300


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_each_operator_stays_valid_at_each_opset(dtype):
    """After Neg nodes, so that data movement and comparisons are lowered too."""
    seen = set()
    for case in node_cases():
        model = onnx.load_from_string(case.model)
        graph = model.graph
        if len(graph.node) != 1 or case.name in known_misses():
            continue
        op_type = graph.node[0].op_type
        floats = [info.name for info in graph.input if info.type.tensor_type.elem_type == TensorProto.FLOAT]
        form = (op_type, len(graph.input), len(floats))
        if not floats or form in seen:
            continue
        seen.add(form)
        graph.node[0].input[:] = [f"{name}_" if name in floats else name for name in graph.node[0].input]
        for name in floats:
            graph.node.insert(0, onnx.helper.make_node("Neg", [name], [f"{name}_"]))
        for opset in range(5, onnx.defs.onnx_opset_version() + 1):
            older = at_opset(model, opset)
            if is_valid(older) and loads(older):
                lower(older, dtype)
    assert len(seen) > 150


def loads(model):
    try:
        sardonyx.InferenceSession(model, sardonyx.SessionOptions(intra_op_num_threads=1))
    except sardonyx.Error:
        return False
    return True
