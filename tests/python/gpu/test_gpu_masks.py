"""The GPU's attention has no band, so it is given causal and windowed masks whole."""

import numpy as np
import pytest

from mask_formulas import PENALTIES, Formula, mask_feeds
from models import Level, assert_same, load
from on_gpu import load_on_gpu, step_types


@pytest.mark.parametrize("seed", range(12))
def test_masked_attention_stays_on_the_device(seed):
    f = Formula(np.random.default_rng(seed))
    penalty = float(PENALTIES[seed % len(PENALTIES)])
    feeds = mask_feeds(f.rng, 21, 5)
    model = f.model(f.attend(lambda scores: f.masked(scores, f.band(), penalty)), feeds)
    session = load_on_gpu(model)
    assert not {"FusedAttention", "CachedAttention", "Softmax"} & set(step_types(session, feeds))
    assert_same(session.run(None, feeds)[0], load(model, Level.ORT_DISABLE_ALL).run(None, feeds)[0])
