"""The test cases that come with the onnx package, and how to run them."""

import fcntl
import os
import pickle
import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import sardonyx

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sardonyx-tests"
DATA = Path(onnx.__file__).parent / "backend" / "test" / "data"


@dataclass
class Case:
    name: str
    #: A path, or the bytes of a model.
    model: Path | bytes
    #: Pairs of inputs and expected outputs.
    data_sets: list
    rtol: float = 1e-3
    atol: float = 1e-7


def to_value(item):
    if isinstance(item, list):
        return [to_value(each) for each in item]
    if isinstance(item, onnx.TensorProto):
        return numpy_helper.to_array(item)
    return None if item is None else np.asarray(item)


def build_node_cases():
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings(action="ignore"):
        tests = load_model_tests(kind="node")
    for test in tests:
        data_sets = [(to_value(list(inputs)), to_value(list(outputs))) for inputs, outputs in test.data_sets]
        yield Case(test.name, test.model.SerializeToString(), data_sets, test.rtol, test.atol)


@cache
def node_cases():
    """The package computes these on every import, which is slow, so they are kept on disk."""
    CACHE.mkdir(parents=True, exist_ok=True)
    path = CACHE / f"node-cases-onnx-{onnx.__version__}-numpy-{np.__version__}.pickle"
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            partial = path.with_suffix(".partial")
            partial.write_bytes(pickle.dumps(list(build_node_cases())))
            partial.rename(path)
    return pickle.loads(path.read_bytes())


def read_values(folder, prefix, infos):
    values = []
    for i in range(len(list(folder.glob(f"{prefix}_*.pb")))):
        content = (folder / f"{prefix}_{i}.pb").read_bytes()
        if infos[i].type.HasField("sequence_type"):
            values.append(numpy_helper.to_list(onnx.SequenceProto.FromString(content)))
        else:
            values.append(numpy_helper.to_array(onnx.TensorProto.FromString(content)))
    return values


def folder_case(folder):
    """A model.onnx with test_data_set_N folders."""
    graph = onnx.load(folder / "model.onnx").graph
    data_sets = [
        (read_values(data, "input", graph.input), read_values(data, "output", graph.output))
        for data in sorted(folder.glob("test_data_set_*"))
    ]
    return Case(folder.name, folder / "model.onnx", data_sets)


@cache
def known_misses():
    lines = (Path(__file__).parent / "known_misses.txt").read_text().splitlines()
    return dict(line.split(": ", 1) for line in lines if line and not line.startswith("#"))


def marks_for(name):
    """A listed case must fail, unless it is a random draw that may match by chance."""
    reason = known_misses().get(name)
    return [pytest.mark.xfail(reason=reason, strict="bernoulli" not in name)] if reason else []


def assert_close(actual, expected, rtol, atol):
    """Shapes, types, strings and integers must be equal, and floats within the case's tolerance."""
    if expected is None:
        assert actual is None
    elif isinstance(expected, list):
        assert isinstance(actual, list)
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_close(actual_item, expected_item, rtol, atol)
    elif expected.dtype.kind in "OSU":
        assert (actual.dtype, actual.shape) == (object, expected.shape)
        assert list(actual.flat) == [s.decode() if isinstance(s, bytes) else s for s in expected.flat]
    else:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if "float" not in expected.dtype.name and expected.dtype.kind != "c":
            np.testing.assert_array_equal(actual, expected)
            return
        if expected.dtype.name == "bfloat16":
            # The standard's runner allows two steps of this type.
            rtol = max(rtol, 2**-6)
        wide = np.complex128 if expected.dtype.kind == "c" else np.float64
        np.testing.assert_allclose(actual.astype(wide), expected.astype(wide), rtol=rtol, atol=atol)


def check_case(case, level=sardonyx.GraphOptimizationLevel.ORT_ENABLE_ALL, providers=None):
    options = sardonyx.SessionOptions()
    options.graph_optimization_level = level
    session = sardonyx.InferenceSession(case.model, options, providers)
    names = [arg.name for arg in session.get_inputs()]
    assert case.data_sets
    for inputs, expected in case.data_sets:
        outputs = session.run(None, dict(zip(names, inputs, strict=True)))
        assert_close(outputs, expected, case.rtol, case.atol)
    return session
