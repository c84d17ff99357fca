"""The standard's node cases and the random graphs, with whatever the device takes of them."""

import dataclasses
import os

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from models import Level, assert_same
from on_gpu import CUDA, load_on_gpu, step_types
from random_graphs import generate
from random_graphs.graph import TOLERANCE, scale_of
from standard_cases import check_case, known_misses, node_cases

SEEDS = range(*map(int, os.environ.get("SARDONYX_RANDOM_SEEDS", "0:300").split(":")))
# The tensor cores take attention's weights in float16, which puts a few results a second step from these.
TWO_STEPS_OFF = {"test_attention_4d_fp16", "test_attention_4d_causal_fp16"}


def with_constant_arguments(case):
    """The cases feed axes and shapes, which keeps a node on the CPU. Real models hold them as constants."""
    model = onnx.load_from_string(case.model)
    inputs, expected = case.data_sets[0]
    fed = []
    argument_types = (np.int64, np.float32) if case.name.startswith("test_resize") else (np.int64,)
    for index, (info, value) in enumerate(zip(list(model.graph.input), inputs, strict=True)):
        if index > 0 and isinstance(value, np.ndarray) and value.dtype in argument_types:
            model.graph.input.remove(info)
            model.graph.initializer.append(numpy_helper.from_array(value, info.name))
        else:
            fed.append(value)
    changed = dataclasses.replace(case, model=model.SerializeToString(), data_sets=[(fed, expected)])
    return changed if len(fed) < len(inputs) else None


def test_node_cases():
    failures, on_device = {}, set()
    for given in node_cases():
        if given.name in known_misses():
            continue
        if given.name in TWO_STEPS_OFF:
            given = dataclasses.replace(given, rtol=2e-3)
        for case in filter(None, [given, with_constant_arguments(given)]):
            try:
                session = check_case(case, providers=[CUDA])
                names = [arg.name for arg in session.get_inputs()]
                if "Region" in step_types(session, dict(zip(names, case.data_sets[0][0], strict=True))):
                    on_device.add(case.name)
            except Exception as error:
                failures[case.name] = str(error)[:300]
    assert not failures
    assert len(on_device) > 800


@pytest.mark.parametrize("level", [Level.ORT_DISABLE_ALL, Level.ORT_ENABLE_ALL], ids=["plain", "optimised"])
def test_random_graphs(level):
    on_device = 0
    for seed in SEEDS:
        graph = generate(seed)
        try:
            session = load_on_gpu(graph.model(), level)
            # The second run is recorded, and the third replayed.
            for feeds, expected in (graph.sample() for _ in range(3)):
                for got, wanted in zip(session.run(None, feeds), expected, strict=True):
                    assert_same(got, wanted, rtol=0, atol=TOLERANCE * scale_of(wanted))
        except Exception as error:
            pytest.fail(f"SARDONYX_RANDOM_SEEDS={seed}:{seed + 1}, {error}", pytrace=False)
        on_device += "Region" in step_types(session, feeds)
    assert on_device >= len(SEEDS) * 0.8
