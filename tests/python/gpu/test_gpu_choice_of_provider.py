"""Moving a session to the CUDA provider."""

import sys

import pytest

import sardonyx
from models import assert_same, node_model, normal, run
from on_gpu import CUDA, step_types

MODEL, FEEDS = node_model("Relu", [normal(0, 2, 8)])


def test_tensorrt_yields_to_cuda(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    with pytest.warns(UserWarning, match=f"tensorrt cannot be imported.*runs on {CUDA}") as caught:
        session = sardonyx.InferenceSession(MODEL, providers=["TensorrtExecutionProvider", CUDA])
    assert (len(caught), session.get_providers()) == (1, [CUDA, "CPUExecutionProvider"])
    assert_same(session.run(None, FEEDS), run(MODEL, FEEDS))


def test_set_providers_moves_the_work():
    session = sardonyx.InferenceSession(MODEL)
    session.set_providers([CUDA])
    assert step_types(session, FEEDS) == ["Region"]
    session.set_providers()
    assert "Region" not in step_types(session, FEEDS)
