"""Random graphs give the same outputs at every optimisation level, and the same as onnx.reference.

SARDONYX_RANDOM_SEEDS=FIRST:END chooses the graphs, for a longer run or to repeat one.
"""

import contextlib

import numpy as np
import pytest

from models import LEVELS, load
from random_graphs import Rejected, generate, steps
from random_graphs.checks import SEEDS, assert_close, describe
from random_graphs.hostile import hostile_sample
from sardonyx.capi import onnxruntime_pybind11_state as errors

BATCH = 50


def check(graph, threads):
    model = graph.model()
    plain, *optimised = (load(model, level, threads) for level in LEVELS)
    samples = [graph.sample()]
    # The reference accepts some invalid shapes, so a resized sample counts only if we take it too.
    with contextlib.suppress(Rejected, errors.RuntimeException, errors.InvalidArgument):
        feeds, expected = graph.resized_sample()
        plain.run(None, feeds)
        samples += [(feeds, expected), graph.sample()]
    for feeds, expected in samples:
        unoptimised = assert_close(plain, feeds, expected, "differs from the reference without optimisation")
        for level, session in zip(LEVELS[1:], optimised, strict=True):
            assert_close(session, feeds, expected, f"differs from the reference at {level}")
            assert_close(session, feeds, unoptimised, f"differs from the unoptimised result at {level}")


@pytest.mark.parametrize("first", SEEDS[::BATCH])
def test_random_graphs(first):
    for seed in range(first, min(first + BATCH, SEEDS.stop)):
        graph = generate(seed)
        try:
            check(graph, threads=2 if seed % 8 == 0 else 1)
        except Exception as error:
            text = describe(graph.model())
            pytest.fail(f"SARDONYX_RANDOM_SEEDS={seed}:{seed + 1}, {error}\n{text}", pytrace=False)


CONVOLUTIONAL = {steps.wide_conv: 4, steps.activation: 2, steps.binary: 2, steps.batch_norm: 1}


def check_hostile(graph):
    """Returns how many elements were compared, and whether Winograd's algorithm ran."""
    feeds, expected, tolerances = hostile_sample(graph)
    sessions = [load(graph.model(), level) for level in LEVELS]
    plain, *others = (session.run(None, feeds) for session in sessions)
    compared = 0
    for i, (wanted, tolerance) in enumerate(zip(expected, tolerances, strict=True)):
        with np.errstate(all="ignore"):
            # The reference has its own ways with NaN, as in a pooling.
            is_firm = np.abs(plain[i].astype(np.float64) - wanted) <= tolerance
            for level, results in zip(LEVELS[1:], others, strict=True):
                is_near = np.abs(results[i].astype(np.float64) - wanted) <= 2 * tolerance + 1e-37
                wrong = is_firm & ~is_near
                assert not wrong.any(), f"output {i} at {level} has {results[i][wrong]} for {wanted[wrong]}"
        compared += is_firm.sum()
    return compared, any("winograd" in step["kernel"] for step in sessions[-1]._profile_steps(feeds))


@pytest.mark.parametrize("is_convolutional", [False, True])
def test_random_graphs_on_hostile_values(is_convolutional):
    seeds = SEEDS[:: 8 if is_convolutional else 2]
    compared = with_winograd = 0
    for seed in seeds:
        shape = (1 + seed % 3 // 2, 16 + seed % 11, 5 + seed % 13, 7 + seed % 9)
        graph = generate(seed, CONVOLUTIONAL, shape) if is_convolutional else generate(seed)
        try:
            elements, has_winograd = check_hostile(graph)
        except Rejected:
            continue
        except Exception as error:
            text = describe(graph.model())
            pytest.fail(f"SARDONYX_RANDOM_SEEDS={seed}:{seed + 1}, {error}\n{text}", pytrace=False)
        compared += elements
        with_winograd += has_winograd
    if len(SEEDS) >= 500:
        assert compared > 200 * len(seeds)
        assert with_winograd > len(seeds) / 2 or not is_convolutional
