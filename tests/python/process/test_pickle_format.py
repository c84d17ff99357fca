"""A pickle has a versioned state that names only public classes, and those of version 1 still open."""

import copy
import io
import pickle
import threading
from pathlib import Path

import numpy as np
import pytest

import sardonyx
from interpreter import succeeds
from sardonyx import GraphOptimizationLevel as Level
from sardonyx import debug, optimizer

OLD = Path(__file__).parent / "pickles_v1"
FEEDS = {"x": np.float32([[1, 2]])}
PLAIN_RESULT, RESULT_WITH_OPTIONS = [[7, 10, 13]], [[16, 29, 42]]
MODEL = sardonyx.datasets.get_example("mul_1.onnx")


def classes_in(content):
    found = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            if module.partition(".")[0] == "sardonyx":
                found.add(f"{module}.{name}")
            return super().find_class(module, name)

    Recorder(io.BytesIO(content)).load()
    return found


def again(value, protocol=None):
    return pickle.loads(pickle.dumps(value, protocol))


@pytest.fixture(params=["as it is", "pickled again"])
def old(request, monkeypatch):
    monkeypatch.syspath_prepend(OLD)

    def load(name):
        value = pickle.loads((OLD / f"{name}.pickle").read_bytes())
        return value if request.param == "as it is" else again(value)

    return load


def assert_has_the_old_settings(options):
    assert (options.intra_op_num_threads, options.log_severity_level, options.logid) == (1, 3, "mine")
    assert options.execution_mode is sardonyx.ExecutionMode.ORT_PARALLEL
    assert options.execution_order is sardonyx.ExecutionOrder.PRIORITY_BASED
    assert (options.enable_mem_pattern, options.enable_mem_reuse) == (False, True)
    assert options.get_session_config_entry("some.key") == "some value"


def assert_ran_with_the_old_options(session):
    assert session.run(None, FEEDS)[0].tolist() == RESULT_WITH_OPTIONS
    assert session.get_inputs()[0].shape == [1, 2]
    assert {step["kernel"] for step in session._profile_steps(FEEDS)} == {"portable"}


@pytest.mark.parametrize(
    ("name", "path"), [("from_bytes", None), ("from_path", "whole.onnx"), ("external_data", "split.onnx")]
)
def test_an_old_session_opens(old, name, path):
    session = old(name)
    assert (type(session), session._model_path) == (sardonyx.InferenceSession, path)
    assert session.run(None, FEEDS)[0].tolist() == PLAIN_RESULT
    session.set_providers(["CPUExecutionProvider"])
    assert session.fetch(["p"], FEEDS)[0].tolist() == [[6, 9, 12]]
    assert len(session.__getstate__()) == 1


def test_an_old_session_keeps_its_options(old):
    session = old("with_options")
    assert_ran_with_the_old_options(session)
    assert_has_the_old_settings(session.get_session_options())


def test_old_options_open(old):
    options = old("options")
    assert_has_the_old_settings(options)
    assert_ran_with_the_old_options(sardonyx.InferenceSession(old("from_bytes")._model_bytes, options))


def test_an_old_subclass_keeps_its_attributes_and_the_options_as_they_were_read(old):
    session = old("subclass_with_changed_options")
    options = session.get_session_options()
    assert (type(session).__name__, session.label, options.label) == ("LabelledSession", "session", "options")
    assert options.graph_optimization_level is Level.ORT_ENABLE_ALL
    assert_ran_with_the_old_options(session)
    with pytest.raises(sardonyx.EPFail):
        session.set_providers(["NoSuchProvider"])


def test_old_descriptions_open(old):
    value, metadata, device = old("small_values")
    assert value == sardonyx.NodeArg("x", "tensor(float)", ["n", "k"])
    assert (metadata.graph_name, device) == ("layer", sardonyx.OrtDevice.make("cuda", 1))


def test_the_optimizers_old_options_and_results_open(old):
    options, comparison, result = old("optimizer")
    assert (options.fp16, comparison.tolerance) == (True, 0.5)
    assert (result.operators_after, result.compared_by_steps) == ({"Sigmoid": 1}, False)


def test_an_old_pickle_opens_before_sardonyx_is_imported():
    succeeds(f"""
import pathlib, pickle, sys
assert "sardonyx" not in sys.modules
assert pickle.loads(pathlib.Path({str(OLD / "options.pickle")!r}).read_bytes()).logid == "mine"
""")


def test_a_pickle_names_only_public_classes(tmp_path):
    options = sardonyx.SessionOptions(enable_profiling=True, profile_file_prefix=str(tmp_path / "trace"))
    session = sardonyx.InferenceSession(MODEL, options)
    assert len(session.__getstate__()) == len(options.__getstate__()) == 1
    others = [session.get_inputs(), session.get_modelmeta(), sardonyx.OrtDevice.make("cpu", 0)]
    others += [sardonyx.NotImplemented("no"), optimizer.Options(), optimizer.Comparison(), debug.Side(MODEL)]
    names = classes_in(pickle.dumps([session, others]))
    assert {"sardonyx.InferenceSession", "sardonyx.SessionOptions", "sardonyx.optimizer.Options"} <= names
    assert [name for name in names if "._" in name] == []


class Slotted(sardonyx.InferenceSession):
    __slots__ = ("count", "never_set")


class SlottedOptions(sardonyx.SessionOptions):
    __slots__ = ("count",)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_a_subclass_keeps_its_slots_and_its_references(protocol):
    options = SlottedOptions(logid="mine")
    session = Slotted(MODEL, options)
    options.count, session.count, session.itself, session.options = 1, 2, session, options
    twin = again(session, protocol)
    assert (twin.options.count, twin.options.logid, twin.count) == (1, "mine", 2)
    assert twin.itself is twin
    assert twin.options is twin.get_session_options()
    assert not hasattr(twin, "never_set")


class Locked(sardonyx.InferenceSession):
    def __getstate__(self):
        state = super().__getstate__()
        del state["lock"]
        return state


def test_a_subclass_may_leave_an_attribute_out():
    session = Locked(MODEL)
    session.lock, session.label = threading.Lock(), "mine"
    twin = again(session)
    assert (twin.label, hasattr(twin, "lock")) == ("mine", False)


def test_a_copy_of_options_is_independent():
    options = sardonyx.SessionOptions()
    copy.copy(options).add_session_config_entry("key", "value")
    with pytest.raises(RuntimeError, match="no configuration entry"):
        options.get_session_config_entry("key")


@pytest.mark.parametrize("make", [sardonyx.SessionOptions, lambda: sardonyx.InferenceSession(MODEL)])
def test_a_newer_format_is_refused_by_name(make):
    value = make()
    state = value.__getstate__()
    state["sardonyx.state"] = {"format_version": 99, "written_by": "7.0.0"}
    with pytest.raises(pickle.UnpicklingError, match=r"by Sardonyx 7\.0\.0 in format version 99.*Upgrade"):
        type(value).__new__(type(value)).__setstate__(state)
