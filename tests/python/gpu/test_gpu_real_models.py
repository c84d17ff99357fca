"""Published models give the CPU provider's answers, wherever their nodes fall."""

import numpy as np
import pytest

from models import assert_same, load
from on_gpu import load_on_gpu, step_types

pytestmark = pytest.mark.slow


def fetch(name):
    # Not on import: a machine with a GPU collects this file, and may lack what these models need.
    from real.real_models import MODELS

    return MODELS[name]()


@pytest.mark.parametrize("name", ["minilm", "rapidocr_orient", "silero_vad", "silero_vad_sequence"])
def test_outputs_agree(name):
    model = fetch(name)
    session, plain = load_on_gpu(model.path), load(model.path)
    for feeds in model.feeds:
        assert_same(session.run(None, feeds), plain.run(None, feeds), rtol=1e-4, atol=1e-4)
    assert "Region" in step_types(session, model.feeds[-1])


def test_a_transformer_in_float16_stays_on_the_device():
    model = fetch("minilm")
    feeds = min(model.feeds, key=lambda feeds: feeds["input_ids"].size)
    session = load_on_gpu(model.path, precision="fp16")
    (actual,), (expected,) = session.run(None, feeds), load(model.path).run(None, feeds)
    assert step_types(session, feeds) == ["Region"]
    assert 0 < np.linalg.norm(actual - expected) / np.linalg.norm(expected) < 5e-3
