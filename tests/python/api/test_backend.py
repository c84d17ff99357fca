"""sardonyx.backend, driven by the standard's own runner and directly."""

import unittest

import numpy as np
import onnx.backend.test
import pytest
from onnx import helper

import sardonyx
import sardonyx.backend
from models import assert_same, ints
from standard_cases import known_misses


@pytest.mark.filterwarnings("ignore")
def test_the_standard_runner_fails_only_known_misses():
    runner = onnx.backend.test.BackendTest(sardonyx.backend, __name__)
    result = unittest.TestResult()
    for name, cases in runner.test_cases.items():
        # The "real" models are the light ones, for which this runner would write to the home folder.
        if "Real" not in name:
            unittest.defaultTestLoader.loadTestsFromTestCase(cases).run(result)
    failed = {test.id().rpartition(".")[2]: trace for test, trace in result.errors + result.failures}
    assert result.testsRun - len(result.skipped) > 2000
    # The runner cannot compare a scalar in a sequence, whoever computed it.
    assert "len() of unsized object" in failed.pop("test_loop16_seq_none_cpu")
    assert {
        name: trace for name, trace in failed.items() if name.removesuffix("_cpu") not in known_misses()
    } == {}


def test_inputs_come_as_a_list_a_dict_or_alone_and_outputs_go_by_name():
    prepared = sardonyx.backend.prepare(sardonyx.datasets.get_example("mul_1.onnx"), intra_op_num_threads=1)
    x = np.ones((3, 2), np.float32)
    for inputs in ([x], {"X": x}, x):
        assert prepared.run(inputs)["Y"].tolist() == [[1, 2], [3, 4], [5, 6]]
    with pytest.raises(sardonyx.InvalidArgument, match="takes 1 inputs, but was given 2"):
        prepared.run([x, x])


def test_a_session_or_no_device_is_taken_as_onnxruntime_takes_them():
    path = sardonyx.datasets.get_example("mul_1.onnx")
    for model in (path, sardonyx.InferenceSession(path)):
        assert sardonyx.backend.run(model, np.ones((3, 2), np.float32), None)[0].sum() == 21


def test_run_node_honours_the_opset():
    node = helper.make_node("Unsqueeze", ["x"], ["y"], axes=[0])
    assert_same(sardonyx.backend.run_node(node, [ints(1, 2)], opset_version=11)[0], ints(1, 2)[None])
    node = helper.make_node("Unsqueeze", ["x", "axes"], ["y"])
    assert_same(sardonyx.backend.run_node(node, [ints(1, 2), ints(1)])[0], ints(1, 2)[:, None])


def test_a_device_that_is_not_there_is_refused():
    assert sardonyx.backend.supports_device("CPU")
    assert not sardonyx.backend.supports_device("TPU:0")
    with pytest.raises(sardonyx.EPFail, match="TPU"):
        sardonyx.backend.prepare(sardonyx.datasets.get_example("mul_1.onnx"), "TPU:0")
