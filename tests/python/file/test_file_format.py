"""Reading ONNX files: every encoding, external data, and files that are damaged or wrong."""

import contextlib
import os
import subprocess
import sys
import warnings

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper, parser

import sardonyx
from models import NEWEST_OPSET, assert_same, ints, load, make_model, normal, run
from sardonyx.capi import onnxruntime_pybind11_state as errors

ELEMENT_TYPES = [name.lower() for name, number in TensorProto.DataType.items() if number]
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 102576593\n"
X = {"x": normal(0, 2, 3)}


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def nested(field, content):
    return varint(field << 3 | 2) + varint(len(content)) + content


def serialize(model, graph_bytes):
    """The model, with more encoded fields in its graph."""
    head = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import)
    return head.SerializeToString() + nested(7, model.graph.SerializeToString() + graph_bytes)


def returning(tensor):
    """A model whose output is the initializer 'w'."""
    model = make_model([], {}, ["w"])
    model.graph.initializer.append(tensor)
    return model


def sample(type_name, *shape):
    """Arbitrary bit patterns of a type, apart from NaNs, whose bits the typed fields need not keep."""
    dtype = helper.tensor_dtype_to_np_dtype(TensorProto.DataType.Value(type_name.upper()))
    rng = np.random.default_rng(1)
    if type_name == "string":
        return rng.choice(np.array(["", "plain", "größe", "a\0b"], object), shape)
    if type_name == "bool":
        return np.asarray(rng.random(shape) < 0.5)
    bits = next(
        (n for n in (2, 4, 6) if type_name.removeprefix("u").split("e")[0] in (f"int{n}", f"float{n}")), 8
    )
    array = rng.integers(2**bits, size=int(np.prod(shape)) * dtype.itemsize, dtype=np.uint8).view(dtype)
    with np.errstate(invalid="ignore"):
        array[~np.isfinite(array)] = 1
    return array.reshape(shape)


def assert_identical(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype == object:
        assert actual.tolist() == expected.tolist()
    else:
        assert actual.tobytes() == expected.tobytes()


def text_model(graph, opset=18):
    return parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> {graph}')


@pytest.mark.parametrize("type_name", ELEMENT_TYPES)
def test_raw_and_typed_fields(type_name):
    for shape in [(), (0, 2), (1,), (2,), (3,), (5, 7)]:
        array = sample(type_name, *shape)
        raw = numpy_helper.from_array(array, "w")
        typed = helper.make_tensor("w", raw.data_type, shape, array.ravel())
        assert not typed.raw_data
        for tensor in (raw, typed):
            expected = array if type_name == "string" else numpy_helper.to_array(tensor)
            assert_identical(run(returning(tensor), {})[0], expected)


@pytest.mark.parametrize(
    ("values", "field", "wire_type", "encode"),
    [
        (np.float32([1.5, -2, 3, 4]), 4, 5, np.float32.tobytes),
        (np.float64([1.5, -2, 3, 4]), 10, 1, np.float64.tobytes),
        (np.int8([-128, 127, 0, -1]), 5, 0, lambda value: varint(int(value))),
        (ints(-(2**63), 2**63 - 1, 0, -1), 7, 0, lambda value: varint(int(value))),
        (np.uint64([2**64 - 1, 0, 1, 300]), 11, 0, lambda value: varint(int(value))),
    ],
)
def test_typed_fields_may_mix_packed_and_single_values(values, field, wire_type, encode):
    head = TensorProto(name="w", data_type=helper.np_dtype_to_tensor_dtype(values.dtype)).SerializeToString()
    first, second, third, last = map(encode, values)
    key = varint(field << 3 | wire_type)
    tensor = key + first + nested(field, second + third) + head + key + last + nested(1, bytes([2, 2]))
    assert_identical(
        run(serialize(make_model([], {}, ["w"]), nested(5, tensor)), {})[0], values.reshape(2, 2)
    )


@pytest.mark.parametrize("type_name", ELEMENT_TYPES)
def test_tensor_files(tmp_path, type_name):
    path = tmp_path / "input_0.pb"
    for shape in [(), (0, 2), (3,), (5, 7)]:
        array = sample(type_name, *shape)
        sardonyx.save_tensor(path, array, "x")
        assert onnx.load_tensor(path) == numpy_helper.from_array(array, "x")
        assert_identical(sardonyx.load_tensor(path), array)


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "is empty"), (LFS_POINTER, "Git LFS pointer"), (nested(9, bytes(8))[:-1], "ends in the middle")],
    ids=["empty", "lfs", "cut"],
)
def test_bad_tensor_files(tmp_path, content, message):
    (tmp_path / "input_0.pb").write_bytes(content)
    with pytest.raises(errors.InvalidProtobuf, match=message):
        sardonyx.load_tensor(tmp_path / "input_0.pb")


def test_any_nonzero_is_true():
    raw = TensorProto(name="w", data_type=TensorProto.BOOL, dims=[3], raw_data=bytes([0, 2, 255]))
    typed = TensorProto(name="w", data_type=TensorProto.BOOL, dims=[3], int32_data=[0, 256, -1])
    for tensor in (raw, typed):
        assert_identical(run(returning(tensor), {})[0], np.array([False, True, True]))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dims": [3], "raw_data": bytes(8)}, r"'w'.*float32\[3\] needs 12 bytes, but 8"),
        ({"dims": [3], "float_data": [1, 2]}, "needs 3 values, but 2"),
        ({"dims": [2], "int64_data": [1, 2]}, "needs 2 values, but 0"),
        ({"dims": [2**45], "raw_data": bytes(4)}, "but 4 are stored"),
        ({"dims": [2**45], "data_type": TensorProto.STRING}, "but 0 are stored"),
        ({"dims": [2**62, 4]}, "too large"),
        ({"dims": [-1]}, "negative length"),
        ({"data_type": 99}, "99 is not an ONNX element type"),
    ],
)
def test_bad_tensors(fields, message):
    with pytest.raises(errors.InvalidGraph, match=message):
        load(returning(TensorProto(**{"name": "w", "data_type": TensorProto.FLOAT} | fields)))


def sparse_model(indices, shape=(2, 3), as_attribute=False):
    values = numpy_helper.from_array(np.float32([5, 7]), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), shape)
    if as_attribute:
        return make_model([helper.make_node("Constant", [], ["w"], sparse_value=sparse)], {}, ["w"])
    model = make_model([], {}, ["w"])
    model.graph.sparse_initializer.append(sparse)
    return model


@pytest.mark.parametrize("as_attribute", [False, True])
@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_tensors(indices, as_attribute):
    assert_same(
        run(sparse_model(indices, as_attribute=as_attribute), {}), [np.float32([[0, 5, 0], [0, 0, 7]])]
    )


@pytest.mark.parametrize(
    ("indices", "shape", "message"),
    [
        ([1, 6], (2, 3), r"index \[6\] lies outside"),
        ([[0, 3], [1, 2]], (2, 3), r"index \[0, 3\] lies outside"),
        ([-1, 0], (2, 3), "lies outside"),
        ([1], (2, 3), "cannot have the indices"),
        ([0, 1], (2**40,), "over 2 GiB"),
    ],
)
def test_bad_sparse_tensors(indices, shape, message):
    with pytest.raises(errors.InvalidGraph, match=f"'w'.*{message}"):
        load(sparse_model(indices, shape))


WEIGHTS = normal(2, 4, 2)


def save_external(path, **entries):
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=WEIGHTS.shape, data_location="EXTERNAL")
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(returning(tensor).SerializeToString())
    return path


@pytest.mark.parametrize("one_file", [False, True])
def test_external_data_as_onnx_saves_it(tmp_path, monkeypatch, one_file):
    constants = {name: sample(name, 3, 5) for name in ("uint8", "double", "int4", "float6e2m3", "bool")}
    node = helper.make_node("Constant", [], ["c"], value=numpy_helper.from_array(WEIGHTS, "value"))
    model = make_model([node], {}, [*constants, "c"], constants)
    options = {"all_tensors_to_one_file": one_file, "size_threshold": 0, "convert_attribute": True}
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, **options)
    monkeypatch.chdir(tmp_path)
    for actual, expected in zip(run("model.onnx", {}), [*constants.values(), WEIGHTS], strict=True):
        assert_identical(actual, expected)


@pytest.mark.parametrize("entries", [{"offset": 3}, {"offset": 3, "length": 32}])
def test_external_data_at_an_odd_offset_in_a_subfolder(tmp_path, entries):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/w.bin").write_bytes(b"abc" + WEIGHTS.tobytes() + b"rest")
    assert_same(
        run(save_external(tmp_path / "model.onnx", location="./data/w.bin", **entries), {}), [WEIGHTS]
    )


@pytest.mark.parametrize(
    ("entries", "error", "message"),
    [
        ({"location": "gone.bin"}, errors.NoSuchFile, "gone.bin' does not exist"),
        ({"location": "."}, errors.NoSuchFile, "is a directory"),
        ({"location": "pointer.bin"}, errors.InvalidProtobuf, "pointer.bin' is a Git LFS pointer"),
        ({"offset": 8}, errors.InvalidGraph, "32 bytes at offset 8 of .*w.bin', but that file has only 32"),
        ({"offset": 2**64 - 1}, errors.InvalidGraph, "has only 32"),
        ({"offset": -4}, errors.InvalidGraph, "offset .* is '-4'"),
        ({"length": 16}, errors.InvalidGraph, "needs 32 bytes, but 16"),
        ({"location": ""}, errors.InvalidGraph, "not a path inside"),
        ({"location": "../outside.bin"}, errors.InvalidGraph, "not a path inside"),
        ({"location": "a/../../outside.bin"}, errors.InvalidGraph, "not a path inside"),
        ({"location": "{tmp}/outside.bin"}, errors.InvalidGraph, "not a path inside"),
        ({"location": "link.bin"}, errors.InvalidGraph, "link that leads out"),
        ({"location": "up/outside.bin"}, errors.InvalidGraph, "link that leads out"),
    ],
)
def test_bad_external_data(tmp_path, entries, error, message):
    folder = tmp_path / "out"
    location = entries.get("location", "w.bin").format(tmp=tmp_path)
    path = save_external(folder / "model.onnx", **entries | {"location": location})
    for file in (folder / "w.bin", tmp_path / "outside.bin"):
        file.write_bytes(WEIGHTS.tobytes())
    (folder / "pointer.bin").write_bytes(LFS_POINTER)
    (folder / "link.bin").symlink_to("../outside.bin")
    (folder / "up").symlink_to("..")
    with pytest.raises(error, match=f"tensor 'w'.*{message}"):
        load(path)


def test_a_link_that_cannot_be_resolved_is_not_followed(tmp_path):
    """The system opens this chain, although the path that it stands for is too long to write down."""
    (tmp_path / "outside.bin").write_bytes(WEIGHTS.tobytes())
    folder, name, depth = tmp_path / "model", "d" * 240, 20
    folder.mkdir()
    place = folder
    for _ in range(depth):
        (place / name).mkdir()
        (place / "s").symlink_to(name)
        place /= "s"
    (place / "w.bin").symlink_to(tmp_path / "outside.bin")
    with pytest.raises(errors.InvalidGraph, match="link that leads out"):
        load(save_external(folder / "model.onnx", location="s/" * depth + "w.bin"))


def test_external_data_needs_a_path(tmp_path):
    with pytest.raises(errors.InvalidArgument, match=r"'w'.*'w\.bin'.*Load from a path"):
        load(save_external(tmp_path / "model.onnx", location="w.bin").read_bytes())


@pytest.mark.parametrize("blob", ["models--a--b/blobs/data", "blobs/3f/data"])
def test_links_of_a_hugging_face_cache(tmp_path, blob):
    snapshot = tmp_path / "models--a--b/snapshots/123/onnx"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to(
        save_external(tmp_path / "models--a--b/blobs/model", location="w.bin")
    )
    (tmp_path / blob).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / blob).write_bytes(WEIGHTS.tobytes())
    (snapshot / "w.bin").symlink_to(tmp_path / blob)
    assert_same(run(snapshot / "model.onnx", {}), [WEIGHTS])


def test_a_loaded_model_outlives_its_file(tmp_path):
    weights = normal(3, 300, 100)
    path = tmp_path / "model.onnx"
    typed = helper.make_tensor("w", TensorProto.FLOAT, weights.shape, weights.ravel())
    for tensor in (typed, numpy_helper.from_array(weights, "w")):
        onnx.save(returning(tensor), path)
        session = load(path)
        path.write_bytes(b"")
        assert_identical(session.run(None, {})[0], weights)


@pytest.mark.skipif(sys.platform != "linux" or "LD_PRELOAD" in os.environ, reason="needs Linux's own counts")
def test_loading_holds_the_weights_once(tmp_path):
    size = 64 << 20
    node = helper.make_node("Gather", ["w", "i"], ["y"])
    onnx.save(make_model([node], {"i": ints(0)}, ["y"], {"w": np.ones(size, np.uint8)}), tmp_path / "m.onnx")
    script = """if True:
        import pathlib, sys, sardonyx
        peak = lambda: int(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
        before = peak()
        sardonyx.InferenceSession(sys.argv[1])
        print(peak() - before)"""
    assert int(subprocess.check_output([sys.executable, "-c", script, tmp_path / "m.onnx"])) < 1.5 * size


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (LFS_POINTER, "Git LFS pointer.*git lfs pull"),
        (b"<!DOCTYPE html><html><body>Not found</body></html>", "not an ONNX model"),
        (b"PK\3\4" + bytes(100), "not an ONNX model"),
        (numpy_helper.from_array(WEIGHTS).SerializeToString(), "not an ONNX model"),
        (returning(numpy_helper.from_array(WEIGHTS, "w")).SerializeToString()[:30], "cut short"),
    ],
    ids=["empty", "lfs", "html", "zip", "tensor", "cut"],
)
def test_what_is_not_a_model(tmp_path, content, message):
    (tmp_path / "bad.onnx").write_bytes(content)
    with pytest.raises(errors.InvalidProtobuf, match=rf"bad\.onnx.*{message}"):
        load(tmp_path / "bad.onnx")
    with pytest.raises(errors.InvalidProtobuf, match=message):
        load(content)


def test_what_is_not_a_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "folder").mkdir()
    for name, message in [
        ("gone", "does not exist"),
        ("folder", "is a directory"),
        ("pipe", "is not a regular"),
    ]:
        with pytest.raises(errors.NoSuchFile, match=f"{name}' {message}"):
            load(tmp_path / name)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Add(x, ghost)", "Add node 'y'.*reads 'ghost'"),
        ("z = Relu(x)", "nothing produces the output 'y'"),
        ("y = Relu(x) y = Neg(x)", "'y' is defined more than once"),
        ("x = Relu(x) y = Neg(x)", "'x' is defined more than once"),
        ("y = Add(x, z) z = Neg(y)", "cycle"),
        ("y = Add(x, y)", "cycle"),
        ("y = Softmax<axis = 0, axis = 1>(x)", "two attributes named 'axis'"),
    ],
)
def test_bad_graphs(body, message):
    with pytest.raises(errors.InvalidGraph, match=message):
        load(text_model(f"g (float[2, 3] x) => (float[2, 3] y) {{ {body} }}"))


def test_an_input_needs_a_type():
    model = make_model([helper.make_node("Relu", ["x"], ["y"])], X, ["y"])
    model.graph.input[0].ClearField("type")
    with pytest.raises(errors.InvalidGraph, match="'x' has no type"):
        load(model)


def test_declared_dimensions():
    model = make_model([helper.make_node("Relu", ["x"], ["y"])], {}, ["y"])
    model.graph.input.append(helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", None, -1, "n", 2]))
    model.graph.value_info.append(helper.make_tensor_value_info("y", TensorProto.FLOAT, [7]))
    session = load(model)
    assert session.get_inputs()[0].shape == ["n", None, None, "n", 2]
    assert session.run(None, {"x": normal(0, 1, 2, 3, 4, 2)})[0].shape == (1, 2, 3, 4, 2)


def test_a_long_chain_in_reverse_order():
    count = 5001
    nodes = [helper.make_node("Neg", [f"v{i}"], [f"v{i + 1}"]) for i in reversed(range(count))]
    assert_same(run(make_model(nodes, {"v0": X["x"]}, [f"v{count}"]), {"v0": X["x"]}), [-X["x"]])


def test_the_standard_domain_by_its_long_name():
    model = make_model([helper.make_node("Neg", ["x"], ["y"], domain="ai.onnx")], X, ["y"])
    del model.opset_import[:]
    model.opset_import.add(domain="ai.onnx", version=13)
    assert_same(run(model, X), [-X["x"]])


def test_attributes_without_a_kind_or_without_their_zero():
    flip = helper.make_node("Transpose", ["x"], ["t"], perm=[1, 0])
    flip.attribute[0].ClearField("type")
    concat = helper.make_node("Concat", ["t", "t"], ["y"], axis=0)
    concat.attribute[0].ClearField("i")
    assert_same(run(make_model([flip, concat], X, ["y"]), X), [np.concatenate([X["x"].T] * 2)])


def test_initializers_listed_as_inputs():
    w = normal(1, 2, 3)
    model = make_model([helper.make_node("Add", ["x", "w"], ["y"])], X | {"w": w}, ["y"], {"w": w}, opset=8)
    for model.ir_version, overridable in [(3, []), (4, ["w"])]:
        session = load(model)
        assert [value.name for value in session.get_inputs()] == ["x"]
        assert [value.name for value in session.get_overridable_initializers()] == overridable
        assert_same(session.run(None, X), [X["x"] + w])
    assert_same(session.run(None, X | {"w": -w}), [X["x"] - w])


BRANCHES = """g (bool p, bool q, float[2] x) => (float[2] y) <float[2] w = {10, 20}> {
    y = If (p) <
        then_branch = outer () => (float[2] a) <float[2] w = {1, 2}> {
            a = If (q) <then_branch = inner () => (float[2] b) { b = Add(late, w) },
                        else_branch = bare () => (float[2] x) {}> },
        else_branch = other () => (float[2] a) { a = Mul(w, x) }>
    late = Neg(x)
}"""


def test_subgraphs_read_the_nearest_value_of_a_name():
    session = load(text_model(BRANCHES))
    for p, q, expected in [(True, True, [-2, -3]), (True, False, [3, 5]), (False, True, [30, 100])]:
        feeds = {"p": np.array(p), "q": np.array(q), "x": np.float32([3, 5])}
        assert_same(session.run(None, feeds), [np.float32(expected)])


def test_nesting_is_bounded():
    graph = content = b""
    for _ in range(2000):
        graph = nested(1, nested(4, b"If") + nested(5, nested(1, b"then_branch") + nested(6, graph)))
        content = nested(4, nested(1, content))
    for graph_bytes in (graph, nested(11, nested(1, b"x") + nested(2, content))):
        with pytest.raises(errors.InvalidGraph, match="nested over"):
            load(serialize(make_model([], {}, []), graph_bytes))


def test_unknown_fields_are_skipped():
    unknown = varint(900 << 3) + varint(5) + nested(901, b"future") + varint(902 << 3 | 1) + bytes(8)
    model = make_model([helper.make_node("Neg", ["x"], ["y"])], X, ["y"])
    assert_same(run(serialize(model, unknown) + unknown, X), [-X["x"]])


def test_stamps_past_the_newest_load_with_a_warning():
    model = make_model([helper.make_node("Neg", ["x"], ["y"])], X, ["y"])
    model.ir_version = onnx.IR_VERSION
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        load(model)
    model.ir_version = 90
    model.opset_import[0].version = NEWEST_OPSET + 50
    with pytest.warns(UserWarning, match=f"IR version 90|opset {NEWEST_OPSET + 50} of ai.onnx") as caught:
        assert_same(run(model, X), [-X["x"]])
    assert len(caught) == 2


def small_models():
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["c"], pads=[1, 1, 1, 1], strides=[1, 2]),
        helper.make_node("LeakyRelu", ["c"], ["r"], alpha=0.5),
        helper.make_node("Reshape", ["r", "shape"], ["y"]),
    ]
    constants = {"w": normal(1, 1, 1, 2, 2), "shape": ints(0, -1)}
    convolution = make_model(nodes, {"x": normal(0, 1, 1, 4, 4)}, ["y"], constants)
    return [model.SerializeToString() for model in (convolution, text_model(BRANCHES), sparse_model([1, 5]))]


def test_a_file_cut_at_any_length_is_refused():
    for content in small_models():
        for length in range(len(content)):
            with pytest.raises(errors.InvalidProtobuf):
                load(content[:length])


@pytest.mark.filterwarnings("ignore:The model")
def test_damaged_bytes_load_or_raise_our_own_errors():
    ours = (
        errors.Fail,
        errors.InvalidArgument,
        errors.InvalidGraph,
        errors.InvalidProtobuf,
        errors.NotImplemented,
    )
    rng = np.random.default_rng(0)
    for content in small_models():
        loaded = 0
        for _ in range(1500):
            damaged = bytearray(content)
            for position in rng.integers(len(content), size=rng.integers(1, 3)):
                damaged[position] ^= 1 << int(rng.integers(8))
            with contextlib.suppress(*ours):
                load(bytes(damaged))
                loaded += 1
        assert 0 < loaded < 1500
