"""The standard's own cases. Select some with -k; known_misses.txt lists those that fail."""

import json

import numpy as np
import onnx
import pytest

import sardonyx
from standard_cases import DATA, Case, check_case, folder_case, marks_for, node_cases

Level = sardonyx.GraphOptimizationLevel


def parameters(items, name=lambda item: item.name):
    return [pytest.param(item, id=name(item), marks=marks_for(name(item))) for item in items]


@pytest.mark.parametrize("case", parameters(node_cases()))
def test_node(case):
    check_case(case, Level.ORT_DISABLE_ALL)
    check_case(case, Level.ORT_ENABLE_ALL)


@pytest.mark.parametrize("folder", parameters(sorted((DATA / "simple").glob("test_*"))))
def test_simple(folder):
    check_case(folder_case(folder))


@pytest.mark.parametrize("path", parameters(sorted((DATA / "light").glob("*.onnx")), lambda path: path.stem))
def test_light(path):
    """Whole networks whose weights are constant. The expected outputs are those for a ramp from 0 to 1."""
    graph = onnx.load(path).graph
    [image] = [info for info in graph.input if info.name not in {tensor.name for tensor in graph.initializer}]
    shape = [dim.dim_value for dim in image.type.tensor_type.shape.dim]
    ramp = (np.arange(np.prod(shape)) / np.prod(shape)).reshape(shape).astype(np.float32)
    expected = sardonyx.load_tensor(path.with_name(f"{path.stem}_output_0.pb"))
    settings = json.loads((DATA / "real" / path.stem.replace("light", "test", 1) / "data.json").read_text())
    tolerances = {key: settings[key] for key in ("rtol", "atol") if key in settings}
    check_case(Case(path.stem, path, [([ramp], [expected])], **tolerances))
