"""What a model calls its parts cannot move a terminal's cursor or start a line of a log."""

import warnings

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import sardonyx
from sardonyx import optimizer
from sardonyx.cli import main

NAME = "a\x1b[2J\r\nforged\x9b\u202e\u2028\u00e9"
SHOWN = r"a\x1b[2J\r\nforged\x9b\u202e\u2028" + "\u00e9"


def model(op_type="Relu", **attributes):
    ports = [[helper.make_tensor_value_info(NAME + end, TensorProto.FLOAT, [NAME, 2])] for end in "xy"]
    node = helper.make_node(op_type, [NAME + "x"], [NAME + "y"], NAME, **attributes)
    graph = helper.make_graph([node], NAME, *ports, doc_string=NAME)
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8, producer_name=NAME
    )


def assert_is_text(text):
    assert all(line.isprintable() and not line.startswith("forged") for line in text.split("\n")), text


def test_the_log(capsys):
    sardonyx.InferenceSession(model(), sardonyx.SessionOptions(log_severity_level=0))
    assert_is_text(log := capsys.readouterr().err)
    assert SHOWN in log


def test_errors():
    for action in (
        lambda: sardonyx.InferenceSession(model(NAME)),
        lambda: sardonyx.InferenceSession(model(unknown=1)),
        lambda: sardonyx.InferenceSession(model()).run(None, {NAME + "x": np.ones(1)}),
    ):
        with pytest.raises(sardonyx.Error) as caught:
            action()
        assert_is_text(str(caught.value))
        assert SHOWN in caught.value.message


def test_warnings():
    options = sardonyx.SessionOptions()
    options.add_initializer(NAME, np.ones(1))
    with warnings.catch_warnings(record=True, action="always") as caught:
        sardonyx.InferenceSession(model(), options)
        optimizer.optimize(model(unknown=1))
    assert [SHOWN in str(warning.message) for warning in caught] == [True, True]


@pytest.mark.parametrize("op_type", ["Relu", NAME], ids=["valid", "invalid"])
@pytest.mark.parametrize(
    "command",
    [
        "inspect",
        "inspect --graph",
        "inspect --as-run",
        "check",
        "run x.npy",
        "bench",
        "profile",
        "diff m.onnx",
        "optimize o.onnx",
    ],
)
def test_commands(command, op_type, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    monkeypatch.setattr(sardonyx._core, "measure_cpu_limits", lambda _: (1e9, 1e9))
    onnx.save(model(op_type), "m.onnx")
    np.save("x.npy", np.ones((1, 2), np.float32))
    name, *rest = command.split()
    assert main([name, "m.onnx", *rest]) == 0 or op_type == NAME
    assert_is_text("".join(capsys.readouterr()))
