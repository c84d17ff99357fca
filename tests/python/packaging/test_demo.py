"""The pretrained ResNet of `make demo`, end to end."""

import json

import numpy as np
import pytest
from PIL import Image

import demo
import sardonyx
from peer import run_peer
from sardonyx.cli import main

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return demo.fetch_model(tmp_path_factory.mktemp("demo"))


@pytest.fixture(scope="module")
def session(model):
    return sardonyx.InferenceSession(model)


@pytest.fixture(scope="module")
def feeds(session):
    pixels = np.asarray(Image.open(demo.sample_photo()).convert("RGB").resize((224, 224))) / 255
    normalized = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return {session.get_inputs()[0].name: normalized.transpose(2, 0, 1)[None].astype(np.float32)}


def test_the_photo_is_an_espresso(model, capsys):
    assert main(["classify", str(model), str(demo.sample_photo()), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["images"][0]["top"][0]["label"] == "espresso"


def test_logits_agree_with_onnxruntime(model, session, feeds):
    expected = run_peer(model, feeds)[0]
    np.testing.assert_allclose(session.run(None, feeds)[0], expected, rtol=0, atol=1e-4)


def test_winograd_is_in_use(session, feeds):
    assert any("winograd" in step["kernel"] for step in session._profile_steps(feeds))
