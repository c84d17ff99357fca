"""Which graphs the tests take, and how they compare and report a result."""

import os
import re

import onnx

from models import assert_same
from random_graphs.graph import TOLERANCE, scale_of

SEEDS = range(*map(int, os.environ.get("SARDONYX_RANDOM_SEEDS", "0:500").split(":")))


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
