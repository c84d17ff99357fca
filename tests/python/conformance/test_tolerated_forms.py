"""Forms that the standard forbids or leaves open, which run with ONNX Runtime's answer."""

import copy
import pickle

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node

import sardonyx
from models import (
    LEVELS,
    assert_at_every_level,
    assert_same,
    describe,
    ints,
    load,
    make_model,
    node_model,
    normal,
    run,
)
from peer import run_peer
from sardonyx import _core, optimizer

MS = {"domain": "com.microsoft"}
ML = {"domain": "ai.onnx.ml"}
X = normal(0, 2, 3)
IMAGE = normal(1, 2, 16, 5, 5)


def empty(*shape):
    return np.zeros(shape, np.float32)


def without_ranks(model):
    for value in model.graph.input:
        value.type.tensor_type.ClearField("shape")
    return model


def assert_like_peer(op_type, inputs, opset=17, **arguments):
    """With static and with dynamic shapes. ONNX Runtime accepts more where it knows no rank."""
    model, feeds = node_model(op_type, inputs, opset=opset, **arguments)
    expected = run_peer(without_ranks(copy.deepcopy(model)), feeds)
    assert_at_every_level(model, feeds, expected)
    assert_at_every_level(without_ranks(model), feeds, expected)
    assert_at_every_level(*node_model(op_type, inputs, opset=opset, dynamic=True, **arguments), expected)


def faults_of(model, folder):
    onnx.save(model, folder / "m.onnx")
    return " ".join(_core.check_model(str(folder / "m.onnx"))["faults"])


@pytest.mark.parametrize(
    ("parts", "axis"),
    [
        ([empty(0, 0), X], 0),
        ([X, empty(0, 7), X], 0),
        ([empty(5, 0), X], -1),
        ([empty(0, 2), empty(0, 3)], 0),
    ],
)
def test_concat_skips_an_empty_input(parts, axis):
    assert_like_peer("Concat", parts, axis=axis)


@pytest.mark.parametrize("parts", [[empty(3, 0), X], [empty(3, 0), empty(2, 3)]])
def test_concat_leaves_no_hole(parts):
    with pytest.raises(sardonyx.Error, match="cannot join"):
        run(*node_model("Concat", parts, axis=0, dynamic=True))


@pytest.mark.parametrize("level", LEVELS)
def test_the_shape_of_a_concat_follows_whichever_input_has_elements(level):
    nodes = [make_node("Concat", ["a", "b"], ["y"], axis=0), make_node("Shape", ["y"], ["shape"])]
    model = make_model(nodes, {"a": X, "b": X}, ["y", "shape"], opset=17, dynamic=True)
    sessions = [load(model, level), load(optimizer.optimize(model), level)]
    for a, b, y in [
        (X, X, np.tile(X, (2, 1))),
        (empty(0, 9), X, X),
        (X, empty(0, 9), X),
        (X[:0], empty(0, 9), X[:0]),
    ]:
        for session in sessions:
            assert_same(session.run(None, {"a": a, "b": b}), [y, ints(*y.shape)])


def test_attention_stays_fused_behind_a_cache_that_may_start_with_another_batch():
    nodes = [
        make_node("Concat", ["past", "x"], ["keys"], axis=2),
        make_node("Transpose", ["keys"], ["turned"], perm=[0, 1, 3, 2]),
        make_node("MatMul", ["x", "turned"], ["scores"]),
        make_node("Softmax", ["scores"], ["weights"]),
        make_node("MatMul", ["weights", "keys"], ["y"]),
    ]
    x = normal(0, 3, 2, 4, 8)
    model = make_model(nodes, {"past": x, "x": x}, ["y", "keys"], opset=17, dynamic=True)
    session = load(model)
    assert any("FusedAttention" in line for line in session._session.graph_text())
    for feeds in [{"past": empty(1, 1, 0, 1), "x": x}, {"past": x, "x": x}, {"past": x, "x": x[:1, :, :0]}]:
        assert_same(session.run(None, feeds), run_peer(model, feeds))


def test_an_empty_input_beside_a_convolution_that_writes_into_the_concat():
    nodes = [
        make_node("Conv", ["x", "w"], ["a"]),
        make_node("Concat", ["nothing", "a"], ["joined"], axis=1),
        make_node("Conv", ["joined", "w"], ["y"]),
    ]
    feeds = {"x": IMAGE, "nothing": empty(1, 0, 9, 2)}
    model = make_model(nodes, feeds, ["y"], {"w": normal(2, 16, 16, 1, 1) / 4}, opset=17, dynamic=True)
    assert_at_every_level(model, feeds, run_peer(model, feeds))


@pytest.mark.parametrize(("stated", "shape"), [([4, 5], (0, 4, 5)), (["h", 5], (0, 0, 5)), (None, (0, 0, 0))])
@pytest.mark.parametrize("op_type", ["Loop", "Scan"])
def test_without_iterations_the_body_states_the_lengths(op_type, stated, shape):
    item = helper.make_tensor_value_info("item", TensorProto.FLOAT, stated)
    if op_type == "Loop":
        go = describe("go", np.array(True))
        body = helper.make_graph(
            [make_node("Gather", ["x", "i"], ["item"])], "body", [describe("i", np.int64(0)), go], [go, item]
        )
        node = make_node("Loop", ["trips", ""], ["y"], body=body)
    else:
        layer = helper.make_tensor_value_info("layer", TensorProto.FLOAT, None)
        body = helper.make_graph([make_node("Neg", ["layer"], ["item"])], "body", [layer], [item])
        node = make_node("Scan", ["x"], ["y"], body=body, num_scan_inputs=1)
    feeds = {"x": empty(0, 4, 5), "trips": np.array(0)}
    assert_at_every_level(make_model([node], feeds, ["y"], opset=17, dynamic=True), feeds, [empty(*shape)])


POOLS = [("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1}), ("LpPool", {})]


@pytest.mark.parametrize(("op_type", "attributes"), POOLS)
@pytest.mark.parametrize("opset", [18, 19])
@pytest.mark.parametrize(
    "window",
    [
        {"kernel_shape": [3, 3], "auto_pad": "SAME_UPPER", "pads": [2, 0, 1, 2]},
        {"kernel_shape": [3, 3], "auto_pad": "VALID", "pads": [1, 1, 1, 1]},
        {"kernel_shape": [2, 2], "strides": [2, 2], "auto_pad": "VALID", "ceil_mode": 1},
        {"kernel_shape": [7, 7], "strides": [7, 7]},
        {"kernel_shape": [2, 9], "strides": [2, 3], "pads": [0, 1, 0, 1]},
        {"kernel_shape": [7, 3], "strides": [2, 1]},
    ],
)
def test_pooling_windows(op_type, attributes, opset, window):
    assert_like_peer(op_type, [IMAGE], opset, **attributes, **window)


@pytest.mark.parametrize("level", LEVELS)
def test_the_shape_of_a_pooling_holds_for_small_images(level):
    nodes = [
        make_node("MaxPool", ["x"], ["y"], kernel_shape=[7], strides=[3]),
        make_node("Shape", ["y"], ["shape"]),
    ]
    model = make_model(nodes, {"x": normal(0, 1, 2, 9)}, ["y", "shape"], opset=17, dynamic=True)
    sessions = [load(model, level), load(optimizer.optimize(model), level)]
    for width in (10, 5, 4, 7):
        feeds = {"x": normal(width, 1, 2, width)}
        for session in sessions:
            assert_same(session.run(None, feeds), run_peer(model, feeds))


def test_pads_that_auto_pad_overrides_stay_out_of_a_merged_pad():
    nodes = [
        make_node("Pad", ["x", "widths"], ["padded"]),
        make_node("AveragePool", ["padded"], ["y"], kernel_shape=[3], auto_pad="VALID", pads=[1, 1]),
    ]
    feeds = {"x": np.float32([[[3, 6, 9]]])}
    model = make_model(nodes, feeds, ["y"], {"widths": ints(0, 0, 1, 0, 0, 0)}, opset=17)
    assert_at_every_level(optimizer.optimize(model), feeds, [np.float32([[[3, 6]]])])


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER"])
def test_automatic_padding_never_lengthens_a_transposed_convolution(auto_pad):
    node = make_node("ConvTranspose", ["x", "w"], ["y"], strides=[4, 2], auto_pad=auto_pad)
    for dynamic in (False, True):
        model = make_model(
            [node], {"x": IMAGE}, ["y"], {"w": normal(2, 16, 8, 3, 3)}, opset=17, dynamic=dynamic
        )
        expected = run_peer(model, {"x": IMAGE})
        assert expected[0].shape[2:] == (19, 10)
        assert_at_every_level(model, {"x": IMAGE}, expected)


BYTES = np.uint8([[0, 3, 246, 101]])
ONE, ZERO = np.float32(1), np.uint8(0)


@pytest.mark.parametrize(
    ("op_type", "inputs", "arguments"),
    [
        ("Gemm", [X[0], X.T, X[:, 0]], {}),
        ("Gemm", [X[0], X[:1]], {"transA": 1}),
        ("QGemm", [BYTES[0] // 4, ONE, ZERO, BYTES.T // 4, ONE, ZERO], MS),
        ("ReduceL1", [np.float32(-3)], {"axes": [0]}),
        ("ReduceSum", [np.float32(-3), ints(-1)], {"keepdims": 0}),
        ("ReduceMean", [empty(2, 0)], {"axes": [1]}),
        ("Expand", [X[0], ints([2], [3])], {}),
        ("ConstantOfShape", [ints([2, 3])], {}),
        ("Compress", [X, np.array([False, True, True])], {"axis": 0}),
        ("Compress", [X, np.array([[True], [False], [True]])], {}),
        ("Split", [X, ints()], {"outputs": 2}),
        ("NonZero", [np.float32(2)], {}),
        ("NonZero", [np.float32(0)], {}),
        ("Cast", [np.float64([0.1234567890123, 123456789, 1e20])], {"to": TensorProto.STRING}),
        ("Clip", [np.float32([np.inf, -np.inf]), np.float32(0)], {}),
        ("Clip", [np.float64([np.inf, -np.inf]), None, np.float64(0)], {}),
        ("Clip", [ints(-(2**63), 2**63 - 1), np.int64(1)], {}),
        ("Resize", [IMAGE, None, np.float32([1, 1, 1.1, 1.1])], {"mode": "linear"}),
        ("Resize", [IMAGE, None, np.float32([1, 1, 2, 1.1])], {"mode": "linear"}),
        ("Resize", [BYTES, None, np.float32([1, 2])], {"mode": "linear"}),
        ("Resize", [BYTES.view(np.int8), None, np.float32([1, 2])], {"mode": "linear"}),
        ("MeanVarianceNormalization", [IMAGE], {"opset": 8}),
        ("MeanVarianceNormalization", [IMAGE], {"opset": 8, "across_channels": 1, "normalize_variance": 0}),
        ("LayerNormalization", [X, X[0]], {"note": 1}),
        ("SimplifiedLayerNormalization", [X, X[0]], {"note": 1}),
        (
            "GroupNormalization",
            [IMAGE, normal(2, 16, 1, 1), normal(3, 16, 1, 1)],
            {"opset": 21, "num_groups": 2},
        ),
        ("SplitToSequence", [X, np.int64(1)], {"keepdims": 0}),
        ("SplitToSequence", [X, ints(1, 1)], {"keepdims": 0}),
        ("RoiAlign", [IMAGE, np.float32([[0, 0, 3, 3]]), ints(0)], {"mode": "AVG"}),
        ("Relu", [X], {"__note": 1}),
        ("Constant", [], {"value_int": 1, "__note": 1}),
        (
            "LabelEncoder",
            [ints(1)],
            {"keys_int64s": [1, 1], "values_int64s": [5, 6], "domains": {"ai.onnx.ml": 2}, **ML},
        ),
    ],
)
def test_one_node(op_type, inputs, arguments):
    assert_like_peer(op_type, inputs, **arguments)


def test_the_default_axes_of_a_normalization_serve_a_matrix():
    model, feeds = node_model("MeanVarianceNormalization", [X], opset=13)
    assert_at_every_level(model, feeds, [(X - X.mean(0)) / X.std(0)])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_an_omitted_bound_is_the_greatest_number_of_a_narrow_type(dtype):
    model, feeds = node_model("Clip", [np.array([np.inf, -1], dtype), np.array(0, dtype)], opset=17)
    assert_at_every_level(model, feeds, [np.array([ml_dtypes.finfo(dtype).max, 0], dtype)])


def test_resizing_keeps_a_flat_image_flat():
    model, feeds = node_model(
        "Resize", [np.full((7, 7), 255, np.uint8), None, None, ints(23, 23)], mode="linear"
    )
    assert_at_every_level(model, feeds, [np.full((23, 23), 255, np.uint8)])


def test_gemm_after_a_squeeze_that_may_take_the_batch():
    nodes = [make_node("Squeeze", ["x"], ["flat"]), make_node("Gemm", ["flat", "w"], ["y"], transB=1)]
    model = make_model(nodes, {"x": empty(1, 3, 1)}, ["y"], {"w": X}, opset=17, dynamic=True)
    for batch in (1, 4):
        x = normal(batch, batch, 3, 1)
        assert_at_every_level(model, {"x": x}, [x[..., 0] @ X.T])


def test_unbind_as_pytorch_exports_it():
    nodes = [
        make_node("SplitToSequence", ["x", "one"], ["rows"], keepdims=0),
        make_node("SequenceAt", ["rows", "one"], ["y"]),
        make_node("Shape", ["y"], ["shape"]),
    ]
    model = make_model(nodes, {"x": X}, ["y", "shape"], {"one": np.int64(1)}, opset=17)
    assert_at_every_level(model, {"x": X}, [X[1], ints(3)])
    # The onnx package infers that the axis stays.
    optimized = optimizer.optimize(model, infer_shapes=True)
    onnx.shape_inference.infer_shapes(optimized, strict_mode=True)
    assert_at_every_level(optimized, {"x": X}, [X[1], ints(3)])


def test_a_lone_query_sees_every_new_key():
    inputs = [normal(0, 1, 1, 4), normal(1, 1, 3, 4), normal(2, 1, 3, 4), None, None, None]
    model, feeds = node_model(
        "MultiHeadAttention",
        [*inputs, normal(3, 1, 1, 2, 4), normal(4, 1, 1, 2, 4)],
        opset=17,
        outputs=3,
        num_heads=1,
        unidirectional=1,
        **MS,
    )
    assert_at_every_level(model, feeds, run_peer(model, feeds))


def test_a_cache_is_zero_beyond_its_valid_length():
    tokens = [normal(seed, 1, 1, 8) for seed in range(3)]
    inputs = [*tokens, normal(3, 1, 1, 5, 8), normal(4, 1, 1, 5, 8), np.int32([2]), np.int32(3)]
    model, feeds = node_model(
        "GroupQueryAttention", inputs, opset=17, outputs=3, num_heads=1, kv_num_heads=1, **MS
    )
    assert_at_every_level(model, feeds, run_peer(model, feeds))


@pytest.mark.parametrize(
    ("stored", "computed"), [([10, 20], []), ([], [10, 20]), ([10], [20]), ([5, 6], [7, 8, 20])]
)
def test_the_last_constant_of_a_name_counts(stored, computed, tmp_path):
    nodes = [make_node("Constant", [], ["c"], value_float=float(value)) for value in computed]
    nodes.insert(1, make_node("Add", ["x", "c"], ["y"]))
    model = make_model(nodes, {"x": X}, ["y"], opset=17)
    model.graph.initializer.extend(numpy_helper.from_array(np.float32(value), "c") for value in stored)
    assert_at_every_level(model, {"x": X}, [X + 20])
    assert_at_every_level(optimizer.optimize(model), {"x": X}, [X + 20])
    assert "'c'" in faults_of(model, tmp_path)


def test_a_constant_does_not_replace_a_computed_value():
    nodes = [make_node("Neg", ["x"], ["y"]), make_node("Constant", [], ["y"], value_float=1.0)]
    for order in (nodes, nodes[::-1]):
        with pytest.raises(sardonyx.Error, match="'y' is defined more than once"):
            load(make_model(order, {"x": X}, ["y"]))


def test_an_initializer_without_a_name_is_skipped(tmp_path):
    model = make_model([make_node("Neg", ["x"], ["y"])], {"x": X}, ["y"], {"": X})
    assert_at_every_level(model, {"x": X}, [-X])
    assert "has no name" in faults_of(model, tmp_path)


@pytest.mark.parametrize("missing", ["", "ai.onnx.ml"])
def test_a_domain_that_is_not_imported_has_a_recent_version(missing, tmp_path):
    nodes = [make_node("Binarizer", ["x"], ["bits"], **ML), make_node("Softmax", ["bits"], ["y"])]
    feeds = {"x": normal(0, 1, 2, 3)}
    model = make_model(nodes, feeds, ["y"], opset=17)
    expected = run_peer(model, feeds)
    del model.opset_import[[entry.domain for entry in model.opset_import].index(missing)]
    assert_at_every_level(model, feeds, expected)
    assert missing in [entry.domain for entry in optimizer.optimize(model).opset_import]
    assert "imports no opset" in faults_of(model, tmp_path)


@pytest.mark.parametrize(
    ("op_type", "inputs", "arguments", "fault"),
    [
        ("Concat", [empty(0, 7), X], {"axis": 0}, "cannot join"),
        ("MaxPool", [IMAGE], {"kernel_shape": [3, 3], "auto_pad": "VALID", "pads": [1] * 4}, "'auto_pad'"),
        ("Gemm", [X[0], X.T], {}, "must be a matrix"),
        ("ReduceMax", [np.float32(1)], {"axes": [0]}, "no axis"),
        ("Expand", [X[0], ints([2], [3])], {}, "must be a vector"),
        ("Split", [X, ints()], {"outputs": 2}, "0 sizes"),
        ("SimplifiedLayerNormalization", [X, X[0]], {"note": 1}, "'note'"),
        ("MeanVarianceNormalization", [IMAGE], {"opset": 8}, "begins at opset 9"),
    ],
)
def test_checking_still_reports_them(op_type, inputs, arguments, fault, tmp_path):
    assert fault in faults_of(node_model(op_type, inputs, **{"opset": 17, **arguments})[0], tmp_path)


@pytest.mark.parametrize("level", LEVELS)
def test_an_unread_input_may_be_none_but_must_be_named(level):
    session = load(make_model([make_node("Neg", ["x"], ["y"])], {"unread": X, "x": X}, ["y"]), level)
    assert_same(session.run(None, {"x": X, "unread": None}), [-X])
    with pytest.raises(ValueError, match="missing from the feed: 'unread'"):
        session.run(None, {"x": X})


def test_the_private_attributes_that_programs_read(tmp_path):
    model, feeds = node_model("Neg", [X])
    session = load(model.SerializeToString())
    assert session._inputs_meta == session._sess.inputs_meta == session.get_inputs()
    assert session._outputs_meta == session._sess.outputs_meta == session.get_outputs()
    assert session._model_meta == session._sess.model_meta == session.get_modelmeta()
    assert_same(session._sess.run(["out0"], feeds, None), [-X])
    assert session._model_bytes == model.SerializeToString()
    # Programs do this to save memory.
    session._model_bytes = None
    assert_same(pickle.loads(pickle.dumps(session)).run(None, feeds), [-X])
    onnx.save(model, tmp_path / "m.onnx")
    assert load(tmp_path / "m.onnx")._model_bytes is None
