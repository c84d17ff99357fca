from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import sardonyx
from cli_models import A, B, save_arithmetic, save_identity, save_model


@pytest.fixture
def model(cli):
    np.save("first.npy", A)
    np.save("second.npy", B)
    onnx.save_tensor(numpy_helper.from_array(B, "b"), "named.pb")
    onnx.save_tensor(numpy_helper.from_array(A, "other"), "k=v.pb")
    np.savez("both.npz", b=B, a=A)
    np.savez("ordered.npz", A, B)
    return save_arithmetic()


@pytest.mark.parametrize(
    "inputs",
    [
        ["first.npy", "second.npy"],
        ["b=second.npy", "a=first.npy"],
        ["second.npy", "a=first.npy"],
        ["named.pb", "k=v.pb"],
        ["both.npz"],
        ["ordered.npz"],
    ],
)
def test_ways_to_give_inputs(cli, model, inputs):
    assert cli.json("run", model, *inputs)["outputs"] == [
        {"name": "difference", "type": "float32", "shape": [1, 2], "first_values": [3, 4]},
        {"name": "product", "type": "float32", "shape": [1, 2], "first_values": [10, 21]},
    ]


def test_ways_to_write_outputs(cli, model):
    for flags in [
        ["out.npz"],
        ["out"],
        ["out.npy", "--select", "product"],
        ["out.pb", "--select", "product"],
    ]:
        assert cli("run", model, "both.npz", "-o", *flags).status == 0
    from_pb = [numpy_helper.to_array(onnx.load_tensor(path)) for path in ["out/output_1.pb", "out.pb"]]
    for array in [np.load("out.npz")["product"], np.load("out.npy"), *from_pb]:
        np.testing.assert_array_equal(array, A * B, strict=True)
    assert onnx.load_tensor("out/output_0.pb").name == "difference"


def test_output_names_never_become_paths(cli, model):
    save_arithmetic(model, ["../x", "..:x"])
    report = cli.json("run", model, "both.npz", "-o", "out.npz")
    assert (
        [output["written_to"] for output in report["outputs"]]
        == list(np.load("out.npz"))
        == ["_._x", "_._x_"]
    )


def test_strings_survive_numpy_files(cli):
    np.save("x.npy", np.array(["é", "two words"]))
    assert "'é' 'two words'" in cli("run", save_identity(dtype=object), "x.npy", "-o", "y.npy").out
    assert np.load("y.npy").tolist() == ["é", "two words"]


def test_narrow_floats_need_pb_files(cli):
    sardonyx.save_tensor("x.pb", np.array([1.5, np.inf], ml_dtypes.bfloat16))
    model = save_identity(dtype=ml_dtypes.bfloat16)
    assert cli.json("run", model, "x.pb", "-o", "y.pb")["outputs"][0]["first_values"] == [1.5, "inf"]
    assert "write .pb instead" in cli.error("run", model, "x.pb", "-o", "y.npy")


def test_a_sequence_is_shown_but_not_written(cli, model):
    save_model(
        model, [helper.make_node("SequenceConstruct", ["a", "b"], ["s"])], {"a": [1, 2], "b": [1, 2]}, ["s"]
    )
    assert cli.json("run", model, "both.npz")["outputs"][0]["first_values"] == [[5, 7], [2, 3]]
    assert "'s' is not a tensor" in cli.error("run", model, "both.npz", "-o", "out.npz")


@pytest.mark.parametrize(
    ("arguments", "fragments"),
    [
        (["first.npy"], ["'b'"]),
        (["both.npz", "first.npy"], ["first.npy is one input too many"]),
        (["both.npz", "a=first.npy"], ["'a' is given twice"]),
        (["both.npz", "c=first.npy"], ["'c'"]),
        (["a=both.npz"], ["leave out NAME="]),
        (["absent.npy"], ["absent.npy", "No such file"]),
        (["m.onnx"], ["expected a .pb, .npy or .npz"]),
        (["text.npy"], ["text.npy"]),
        (["text.npz"], ["text.npz"]),
        (["text.pb"], ["text.pb"]),
        (["pickled.npy"], ["pickled.npy", "allow_pickle"]),
        (["doubles.npy", "second.npy"], ["'a'", "float64", "float32"]),
        (["both.npz", "--select", "sum"], ["'sum'"]),
        (["both.npz", "-o", "out.npy"], ["can hold one output"]),
        (["both.npz", "-o", "out.csv"], ["out.csv: expected"]),
        (["both.npz", "-o", "absent/out.npz"], ["absent/out.npz", "No such file"]),
    ],
)
def test_errors_name_their_cause(cli, model, arguments, fragments):
    for suffix in ["npy", "npz", "pb"]:
        Path(f"text.{suffix}").write_text("some words, and no tensor")
    np.save("pickled.npy", np.array([{}]))
    np.save("doubles.npy", A.astype(np.float64))
    error = cli.error("run", model, *arguments)
    assert [fragment for fragment in fragments if fragment not in error] == []
