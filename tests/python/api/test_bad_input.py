"""An error names the thing at fault, what was given and what was expected."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import sardonyx
from models import load, make_model, node_model, normal

MUL = Path(sardonyx.datasets.get_example("mul_1.onnx"))
PIXELS = normal(0, 1, 3, 4)
MASK = np.zeros(2, np.uint8)


@pytest.fixture(scope="module")
def session():
    inputs = [
        helper.make_tensor_value_info("pixel_values", TensorProto.FLOAT, ["batch", 3, None]),
        helper.make_tensor_value_info("mask", TensorProto.UINT8, [2]),
    ]
    nodes = [helper.make_node("Relu", ["pixel_values"], ["logits"])]
    return load(
        helper.make_model(helper.make_graph(nodes, "g", inputs, [onnx.ValueInfoProto(name="logits")]))
    )


def assert_raises(kind, parts, call, *arguments):
    with pytest.raises(kind) as caught:
        call(*arguments)
    assert [part for part in parts if part not in str(caught.value)] == [], str(caught.value)


@pytest.mark.parametrize(
    ("change", "parts"),
    [
        (
            {"pixel_values": PIXELS.astype(np.float64)},
            ["'pixel_values'", "float32[batch, 3, ?]", "float64[1, 3, 4]"],
        ),
        (
            {"pixel_values": PIXELS[0]},
            ["'pixel_values'", "float32[3, 4]", "rank must be 3, not 2", "batch axis"],
        ),
        ({"pixel_values": normal(0, 1, 4, 3)}, ["'pixel_values'", "Axis 1 must have length 3, not 4"]),
        ({"mask": np.float64(1)}, ["'mask'", "uint8[2]", "float64[]"]),
        ({"mask": np.array(["a", "b"])}, ["'mask'", "uint8[2]", "str[2]"]),
        ({"mask": np.array([1, 2], object)}, ["'mask'", "uint8", "object of type int"]),
        ({"mask": np.zeros(2, "datetime64[s]")}, ["'mask'", "uint8", "datetime64[s]"]),
        ({"mask": [[1], [2, 3]]}, ["list given for 'mask'", "uint8", "inhomogeneous"]),
        ({"mask": [1, 2**70]}, ["list given for 'mask'", "uint8"]),
        ({"mask": ["a", "b"]}, ["list given for 'mask'", "uint8", "'a'"]),
        ({"mask": {1: 2}}, ["dict given for 'mask'", "uint8"]),
        ({"pixel_values": None}, ["missing", "'pixel_values'"]),
        ({"Pixel_value": PIXELS}, ["no input 'Pixel_value'", "Did you mean 'pixel_values'?"]),
        ({"labels": MASK}, ["no input 'labels'. Its inputs are: 'pixel_values', 'mask'"]),
    ],
)
def test_a_wrong_feed(session, change, parts):
    feeds = {"pixel_values": PIXELS, "mask": MASK}
    assert_raises(sardonyx.InvalidArgument, parts, session.run, None, feeds | change)
    assert session.run(None, feeds)[0].shape == PIXELS.shape


def test_all_missing_inputs_are_listed_in_a_value_error(session):
    assert_raises(ValueError, ["missing", "'pixel_values', 'mask'"], session.run, None, {})


def test_a_wrong_output_name(session):
    feeds = {"pixel_values": PIXELS, "mask": MASK}
    assert_raises(
        sardonyx.InvalidArgument, ["'logit'", "Did you mean 'logits'?"], session.run, ["logit"], feeds
    )


def test_arguments_of_the_wrong_python_type(session):
    assert_raises(TypeError, ["must be a list"], session.run, "logits", {})
    assert_raises(TypeError, ["output name must be a str, not int"], session.run, [0], {})
    assert_raises(TypeError, ["input name must be a str, not int"], session.run, None, {0: MASK})
    assert_raises(TypeError, ["map input names"], session.run, None, [PIXELS, MASK])
    assert_raises(TypeError, ["RunOptions", "not dict"], session.run, None, {}, {})
    assert_raises(TypeError, ["path, bytes or a ModelProto, not int"], sardonyx.InferenceSession, 7)
    assert_raises(TypeError, ["SessionOptions, not list"], sardonyx.InferenceSession, MUL, ["CPU"])
    assert_raises(TypeError, ["A provider is a name"], sardonyx.InferenceSession, MUL, None, [7])


@pytest.mark.parametrize(
    ("name", "value", "kind", "part"),
    [
        ("intra_op_num_threads", 5000, sardonyx.InvalidArgument, "not 5000"),
        ("intra_op_num_threads", "4", TypeError, "intra_op_num_threads"),
        ("graph_optimization_level", 7, ValueError, "GraphOptimizationLevel"),
    ],
)
def test_a_wrong_option(name, value, kind, part):
    options = sardonyx.SessionOptions()
    setattr(options, name, value)
    assert_raises(kind, [part], sardonyx.InferenceSession, MUL, options)


@pytest.mark.parametrize(
    ("content", "part"),
    [
        (b"", "empty"),
        (MUL.read_bytes()[:-30], "cut short"),
        (b"<!DOCTYPE html><html></html>", "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
    ],
)
def test_a_file_that_is_not_a_model(tmp_path, content, part):
    (tmp_path / "m.onnx").write_bytes(content)
    assert_raises(sardonyx.InvalidProtobuf, [part, "m.onnx"], sardonyx.InferenceSession, tmp_path / "m.onnx")
    assert_raises(sardonyx.InvalidProtobuf, [part], sardonyx.InferenceSession, content)


def test_missing_files(tmp_path):
    assert_raises(sardonyx.NoSuchFile, ["absent.onnx"], sardonyx.InferenceSession, tmp_path / "absent.onnx")
    assert_raises(sardonyx.NoSuchFile, ["absent.pb"], sardonyx.load_tensor, tmp_path / "absent.pb")
    assert_raises(sardonyx.Fail, ["absent/x.pb"], sardonyx.save_tensor, tmp_path / "absent" / "x.pb", MASK)

    onnx.save(
        onnx.load(MUL), tmp_path / "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0
    )
    (tmp_path / "w.bin").unlink()
    assert_raises(sardonyx.NoSuchFile, ["w.bin", "'W'"], sardonyx.InferenceSession, tmp_path / "m.onnx")


def test_a_file_that_is_not_a_tensor(tmp_path):
    (tmp_path / "x.pb").write_bytes(b"\xff" * 20)
    assert_raises(sardonyx.InvalidProtobuf, ["x.pb"], sardonyx.load_tensor, tmp_path / "x.pb")


def test_all_unsupported_operators_are_listed_at_once():
    nodes = [helper.make_node("Foo", ["x"], ["a"]), helper.make_node("Bar", ["a"], ["y"], domain="org.test")]
    assert_raises(sardonyx.InvalidGraph, ["Foo", "org.test.Bar"], load, make_model(nodes, {"x": MASK}, ["y"]))


def test_an_unknown_attribute_is_not_ignored():
    assert_raises(sardonyx.Error, ["Relu", "sharpness"], load, node_model("Relu", [PIXELS], sharpness=2)[0])


def test_shapes_that_clash_during_a_run():
    model, feeds = node_model("Add", [normal(0, 2), normal(0, 3)], dynamic=True)
    assert_raises(sardonyx.RuntimeException, ["Add", "[2]", "[3]"], load(model).run, None, feeds)


def test_a_name_that_is_not_utf8_is_escaped():
    content = make_model([helper.make_node("Zzzz", ["x"], ["y"])], {"x": MASK}, ["y"]).SerializeToString()
    assert_raises(sardonyx.InvalidGraph, ["Z\\xffzz"], load, content.replace(b"Zzzz", b"Z\xffzz"))
