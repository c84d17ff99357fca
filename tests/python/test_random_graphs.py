"""Random graphs give the same outputs at every optimisation level, and the same as onnx.reference.

SARDONYX_RANDOM_SEEDS=FIRST:END chooses the graphs, for a longer run or to repeat one.
"""

import contextlib
import os
import re

import onnx
import pytest

from models import LEVELS, assert_same, load
from random_graphs import Rejected, generate
from random_graphs.graph import TOLERANCE, scale_of
from sardonyx.capi import onnxruntime_pybind11_state as errors

SEEDS = range(*map(int, os.environ.get("SARDONYX_RANDOM_SEEDS", "0:500").split(":")))
BATCH = 50


def describe(model):
    """The model as text, without the values of large constants."""
    return re.sub(r"\{[-+\d.e, ]{80,}\}", "{...}", onnx.printer.to_text(model))


def assert_close(session, feeds, expected, note):
    actual = session.run(None, feeds)
    for output, got, wanted in zip(session.get_outputs(), actual, expected, strict=True):
        try:
            assert_same(got, wanted, rtol=0, atol=TOLERANCE * scale_of(wanted))
        except AssertionError as error:
            shapes = {name: array.shape for name, array in feeds.items()}
            raise AssertionError(f"{output.name} {note}, with inputs {shapes}: {error}") from None
        assert all(
            n == length for n, length in zip(output.shape, got.shape, strict=False) if isinstance(n, int)
        )
    return actual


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
