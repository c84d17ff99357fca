"""Values crossing between Python and the engine."""

import gc
import tracemalloc
import types

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import sardonyx
from models import LEVELS, NEWEST_OPSET, assert_same, ints, load, make_model, node_model, normal

NUMERIC_DTYPES = [
    helper.tensor_dtype_to_np_dtype(number)
    for number in helper.get_all_tensor_dtypes()
    if number != TensorProto.STRING
]


def tensor_type(number, shape=None):
    return helper.make_tensor_type_proto(number, shape)


def passthrough(type_proto):
    """A model whose output is its input, x."""
    graph = helper.make_graph(
        [], "g", [helper.make_value_info("x", type_proto)], [onnx.ValueInfoProto(name="x")]
    )
    return load(helper.make_model(graph, opset_imports=[helper.make_opsetid("", NEWEST_OPSET)]))


def echo(dtype, value):
    return passthrough(tensor_type(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))).run(None, {"x": value})[
        0
    ]


def sample(dtype):
    return np.array([[1, 0.5, -1], [1, -2, 1.5]], np.float32).astype(np.int8).astype(dtype)


@pytest.mark.parametrize("dtype", NUMERIC_DTYPES, ids=str)
def test_every_element_type_crosses_and_goes_through_a_file(dtype, tmp_path):
    array = sample(dtype)
    sardonyx.save_tensor(tmp_path / "ours.pb", array, "w")
    theirs = onnx.load_tensor(tmp_path / "ours.pb")
    assert theirs.name == "w"
    for result in (
        echo(dtype, array),
        sardonyx.load_tensor(tmp_path / "ours.pb"),
        numpy_helper.to_array(theirs),
    ):
        assert (result.dtype, result.shape, result.tobytes()) == (array.dtype, array.shape, array.tobytes())


def misaligned(array):
    view = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    view[...] = array
    assert not view.flags.aligned
    return view


LAYOUTS = {
    "transposed": lambda array: array.T,
    "reversed": lambda array: array[::-1, ::-2],
    "broadcast": lambda array: np.broadcast_to(array[0], (4, 3)),
    "read-only": lambda array: np.frombuffer(array.tobytes(), array.dtype),
    "misaligned": misaligned,
    "big-endian": lambda array: array.byteswap().view(array.dtype.newbyteorder()),
    "empty": lambda array: array[:0],
    "rank 0": lambda array: array[0, 2, ...],
    "scalar": lambda array: array[0, 2],
}


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.float16, np.complex64, ml_dtypes.bfloat16])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_same_values(dtype, layout):
    given = LAYOUTS[layout](sample(dtype))
    expected = sample(dtype) if layout == "big-endian" else np.array(given)
    assert_same(echo(dtype, given), expected, rtol=0, atol=0)


@pytest.mark.parametrize("way", ["array", "OrtValue", "initializer"])
def test_any_byte_but_zero_is_true(way):
    mask, truths = np.uint8([255, 0, 2, 1]).view(bool), np.array([True, False, True, True])
    nodes = [
        helper.make_node("Cast", ["x"], ["y"], to=TensorProto.FLOAT),
        helper.make_node("Not", ["x"], ["z"]),
    ]
    options, feeds = sardonyx.SessionOptions(), {"x": mask}
    model = make_model(nodes, feeds, ["y", "z"])
    if way == "OrtValue":
        feeds = {"x": sardonyx.OrtValue.ortvalue_from_numpy(mask)}
    if way == "initializer":
        model, feeds = make_model(nodes, {}, ["y", "z"], {"x": ~truths}), {}
        options.add_initializer("x", mask)
    assert_same(sardonyx.InferenceSession(model, options).run(None, feeds), [np.float32(truths), ~truths])
    assert mask.view(np.uint8)[0] == 255


@pytest.mark.parametrize("place", [0, 70, 199])
def test_one_stray_byte_in_a_long_mask_is_true(place):
    mask = np.zeros(200, np.uint8)
    mask[place] = 2
    result = echo(np.bool_, mask.view(bool))
    assert np.array_equal(result.view(np.uint8), mask // 2)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("has_cast", [False, True])
def test_logic_on_a_large_mask_takes_any_byte_but_zero_as_true(level, has_cast):
    rng = np.random.default_rng(0)
    first, second = (rng.choice(np.uint8([0, 0, 1, 2, 128, 255]), 5003) for _ in range(2))
    a, b = first != 0, second != 0
    results = {"And": a & b, "Or": a | b, "Xor": a ^ b}
    nodes = [helper.make_node(op_type, ["a", "b"], [op_type]) for op_type in results]
    nodes += [
        helper.make_node("Not", ["a"], ["Not"]),
        helper.make_node("Where", ["a", "b", "Not"], ["Where"]),
    ]
    results |= {"Not": ~a, "Where": np.where(a, b, ~a)}
    if has_cast:
        nodes.append(helper.make_node("Cast", ["a"], ["Cast"], to=TensorProto.UINT8))
        results["Cast"] = a
    feeds = {"a": first.view(bool), "b": second.view(bool)}
    outputs = load(make_model(nodes, feeds, list(results)), level).run(None, feeds)
    assert_same(
        [output.view(np.uint8) for output in outputs], [np.uint8(truth) for truth in results.values()]
    )


def test_both_c_names_of_a_64_bit_integer_are_int64():
    assert_same(echo(np.int64, np.array([1, 2], np.longlong)), ints(1, 2))


@pytest.mark.parametrize(
    ("given", "dtype"),
    [
        ([[1, 2], [3, 4]], np.float32),
        ((1.5, 2), np.float16),
        ([np.ones(2), np.zeros(2)], np.float32),
        ([2**62 + 1], np.int64),
        ([], np.int32),
        ([1, 0], np.bool_),
        (3, np.float64),
        ([1.5], ml_dtypes.bfloat16),
    ],
)
def test_lists_and_python_numbers_are_cast(given, dtype):
    assert_same(echo(dtype, given), np.array(given, dtype), rtol=0, atol=0)


@pytest.mark.parametrize(
    "make",
    [list, np.array, lambda rows: np.array(rows, object), lambda rows: np.char.encode(rows, "utf-8")]
    + ([lambda rows: np.array(rows, np.dtypes.StringDType())] if hasattr(np.dtypes, "StringDType") else []),
)
def test_strings_come_in_any_form_and_leave_as_objects(make):
    rows = [["", "a\0b"], ["žluť", "🐈" * 20]]
    result = echo(object, make(rows))
    assert (result.dtype, result.tolist()) == (object, rows)


def test_strings_that_are_not_utf8_come_back_unchanged(tmp_path):
    sardonyx.save_tensor(tmp_path / "s.pb", echo(object, [b"\xff\xfe"]))
    assert onnx.load_tensor(tmp_path / "s.pb").string_data == [b"\xff\xfe"]


def test_gaps_and_numbers_among_strings_are_read_as_text():
    assert echo(object, np.array(["a", np.nan, 3], object)).tolist() == ["a", "nan", "3"]


def test_sequences_are_lists_whose_items_may_differ_in_shape():
    session = passthrough(helper.make_sequence_type_proto(tensor_type(TensorProto.INT64, [1])))
    assert_same(session.run(None, {"x": [ints(1), [2, 3]]})[0], [ints(1), ints(2, 3)])
    assert session.run(None, {"x": []}) == [[]]
    with pytest.raises(sardonyx.InvalidArgument, match=r"sequence of int64.*Item 1 is float32\[2\]"):
        session.run(None, {"x": [ints(1), normal(0, 2)]})
    with pytest.raises(sardonyx.InvalidArgument, match=r"'x'.*must be a list"):
        session.run(None, {"x": ints(1)})


@pytest.mark.parametrize(
    ("key", "value", "given"),
    [
        (TensorProto.STRING, TensorProto.FLOAT, {"a": 1.5, "b": 2.0}),
        (TensorProto.INT64, TensorProto.STRING, {7: "seven"}),
        (TensorProto.INT64, TensorProto.DOUBLE, {}),
    ],
)
def test_maps_are_dicts(key, value, given):
    map_type = helper.make_map_type_proto(key, tensor_type(value))
    assert passthrough(map_type).run(None, {"x": given}) == [given]
    assert passthrough(helper.make_sequence_type_proto(map_type)).run(None, {"x": [given]}) == [[given]]


def test_an_optional_is_given_none_or_omitted():
    session = passthrough(helper.make_optional_type_proto(tensor_type(TensorProto.INT64, [2])))
    assert session.get_inputs()[0].type == "optional(tensor(int64))"
    assert_same(session.run(None, {"x": [1, 2]}), [ints(1, 2)])
    assert session.run(None, {"x": None}) == session.run(None, {}) == [None]
    with pytest.raises(sardonyx.InvalidArgument, match="Axis 0 must have length 2, not 1"):
        session.run(None, {"x": [1]})


def test_the_feed_may_be_any_mapping():
    session = passthrough(tensor_type(TensorProto.INT64))
    assert_same(session.run(None, types.MappingProxyType({"x": [1]})), [ints(1)])


def test_contiguous_inputs_and_outputs_are_not_copied():
    """NumPy reports its allocations to tracemalloc, and a copy at the boundary would be one."""
    x = normal(0, 512, 512)
    session = load(node_model("Transpose", [x])[0])

    def peak(array):
        tracemalloc.start()
        [y] = session.run(None, {"in0": array})
        assert not y.flags.owndata
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert peak(x) < x.nbytes / 10
    assert peak(x.T) >= x.nbytes


def test_outputs_are_the_callers_own():
    x, w = normal(0, 4), normal(1, 4)
    nodes = [
        helper.make_node("Identity", ["x"], ["a"]),
        helper.make_node("SequenceConstruct", ["x", "w"], ["s"]),
    ]
    session = load(make_model(nodes, {"x": x}, ["x", "a", "w", "s"], {"w": w}))
    for _ in range(2):
        *tensors, items = session.run(None, {"x": x})
        expected = [normal(0, 4), normal(0, 4), w, normal(0, 4), w]
        for array, value in zip(tensors + items, expected, strict=True):
            assert_same(array, value)
            array[:] = 0
    kept = session.run(["w"], {"x": x})
    del session
    gc.collect()
    assert_same(kept, [w])
