"""Published models give ONNX Runtime's answers."""

import numpy as np
import onnx
import pytest
from real_models import MODELS, speech_chunks

from models import Level, assert_same, load
from peer import load_peer
from sardonyx import debug, optimizer

pytestmark = pytest.mark.slow

LEVELS = [Level.ORT_DISABLE_ALL, Level.ORT_ENABLE_ALL]


def pairs_of_results(name):
    """Our outputs and ONNX Runtime's for each feed. One session runs all the shapes."""
    model = MODELS[name]()
    peer = load_peer(model.path)
    expected = [peer.run(None, feeds) for feeds in model.feeds]
    for level in LEVELS:
        session = load(model.path, level, threads=2)
        yield from zip([session.run(None, feeds) for feeds in model.feeds], expected, strict=True)


@pytest.mark.parametrize("name", sorted(MODELS.keys() - {"minilm_quantized", "random_forest"}))
def test_outputs_agree(name):
    for actual, expected in pairs_of_results(name):
        assert_same(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", sorted(MODELS.keys() - {"minilm_quantized", "random_forest"}))
def test_optimized_models_agree_on_onnxruntime(name, tmp_path):
    model, path = MODELS[name](), tmp_path / "model.onnx"
    result = optimizer.optimize_file(model.path, path, compare=optimizer.Comparison(inputs=model.feeds[0]))
    assert sum(result.operators_after.values()) < sum(result.operators_before.values())
    onnx.checker.check_model(path, full_check=True)
    original, optimized = load_peer(model.path), load_peer(path)
    for feeds in model.feeds:
        assert_same(optimized.run(None, feeds), original.run(None, feeds), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["minilm", "rapidocr_detect", "rapidocr_read", "silero_vad"])
def test_values_between_fused_steps_are_those_of_the_plain_run(name):
    model = MODELS[name]()
    plain = debug.Side(model.path, level=Level.ORT_DISABLE_ALL)
    report = debug.diff(plain, model.path, model.feeds[0], rtol=1e-2, atol=1e-2)
    assert (report.first_divergence, len(report.tensors) > 10) == (None, True)


def test_quantized_embeddings_agree():
    """One last bit can change how an activation rounds to 8 bits, and later layers amplify that.

    ONNX Runtime's own optimisation levels differ from each other in the same way.
    """
    for [actual], [expected] in pairs_of_results("minilm_quantized"):
        assert actual.shape == expected.shape
        cosines = (
            (actual * expected).sum(-1) / np.linalg.norm(actual, axis=-1) / np.linalg.norm(expected, axis=-1)
        )
        assert cosines.mean() > 0.985
        assert cosines.min() > 0.95


def test_random_forest_pipeline():
    for (labels, chances), (expected_labels, expected_chances) in pairs_of_results("random_forest"):
        assert_same(labels, expected_labels)
        assert chances == [pytest.approx(row, abs=1e-5) for row in expected_chances]


@pytest.mark.parametrize("rate", [8000, 16000])
def test_voice_detection_over_a_stream(rate):
    path = MODELS["silero_vad"]().path

    def listen(session):
        state, chances = np.zeros((2, 1, 128), np.float32), []
        for chunk in speech_chunks(rate):
            chance, state = session.run(None, {"input": chunk[None], "state": state, "sr": np.array(rate)})
            chances.append(chance.item())
        return np.array(chances)

    chances = listen(load(path))
    assert_same(chances, listen(load_peer(path)), rtol=1e-4, atol=1e-4)
    assert chances[:10].max() < 0.5 < 0.9 < chances.max()
