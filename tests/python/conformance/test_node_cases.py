"""The standard's own cases. Select some with -k; known_misses.txt lists those that fail."""

import json
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest

import sardonyx
from standard_cases import CACHE, DATA, Case, check_case, folder_case, known_misses, marks_for, node_cases

Level = sardonyx.GraphOptimizationLevel
#: The last release of onnx that ships the cases exported from PyTorch.
LAST_WITH_PYTORCH_CASES = "1.23.2"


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


@pytest.fixture(scope="module")
def pytorch_data(tmp_path_factory):
    folder = CACHE / f"onnx-{LAST_WITH_PYTORCH_CASES}"
    if not any(folder.glob("*.whl")):
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary", ":all:"]
        subprocess.run([*download, "--dest", folder, f"onnx=={LAST_WITH_PYTORCH_CASES}"], check=True)
    unpacked = tmp_path_factory.mktemp("pytorch_cases")
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(unpacked, [name for name in wheel.namelist() if "/data/pytorch-" in name])
    return unpacked / "onnx" / "backend" / "test" / "data"


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["pytorch-converted", "pytorch-operator"])
def test_pytorch(pytorch_data, kind):
    """One test for each set, since the names of its cases are not known until it is downloaded."""
    folders = sorted((pytorch_data / kind).glob("test_*"))
    assert len(folders) > 30
    failures = {}
    for folder in folders:
        try:
            check_case(folder_case(folder))
        except (AssertionError, sardonyx.Error) as error:
            failures[f"{kind}/{folder.name}"] = str(error)
    assert set(failures) == {name for name in known_misses() if name.startswith(kind)}, failures


def test_every_known_miss_is_a_case():
    names = {case.name for case in node_cases()} | {path.stem for path in DATA.glob("*/*")}
    assert {name for name in known_misses() if not name.startswith("pytorch-")} <= names
