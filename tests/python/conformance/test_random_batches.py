"""Whether a random graph's batch runs in slices or stays whole, its results have the same bits."""

from collections import Counter

import pytest

from models import LEVELS
from random_graphs.batches import generate_batched
from random_graphs.checks import SEEDS, describe
from slicing import checked_verdict


def test_random_batches(capfd):
    outcomes = Counter()
    for seed in SEEDS:
        graph = generate_batched(seed)
        model, (feeds, _) = graph.model(), graph.sample()
        some_samples = sum(array.nbytes for array in feeds.values()) / 1e6
        try:
            for level, megabytes in [(LEVELS[seed % 3], 0), (LEVELS[-1], 0), (LEVELS[-1], some_samples)]:
                verdict = checked_verdict(capfd, model, feeds, megabytes, level=level, threads=1 + seed % 2)
                outcomes["mixed" if "may mix" in verdict else verdict] += 1
        except Exception as error:
            pytest.fail(f"SARDONYX_RANDOM_SEEDS={seed}:{seed + 1}, {error}\n{describe(model)}", pytrace=False)
    if len(SEEDS) >= 500:
        assert min(outcomes["runs in slices of 1"], outcomes["mixed"]) > len(SEEDS) / 4, outcomes
        assert outcomes["runs in slices of 2"] > len(SEEDS) / 50, outcomes
