"""InferenceSession and its options."""

import os
import pickle
import queue
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import sardonyx
from interpreter import succeeds
from models import LEVELS, assert_same, load, make_model, normal
from sardonyx.capi import onnxruntime_pybind11_state as state
from sardonyx.datasets import get_example

CPU = "CPUExecutionProvider"
MUL = get_example("mul_1.onnx")
ONES = {"X": np.ones((3, 2), np.float32)}
FACTORS = np.arange(1, 7, dtype=np.float32).reshape(3, 2)

pytestmark = pytest.mark.filterwarnings("error")


def floats(name, shape):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def typed_model(nodes, inputs, outputs, constants=None, ir_version=10):
    initializers = [numpy_helper.from_array(array, name) for name, array in (constants or {}).items()]
    graph = helper.make_graph(nodes, "typed", inputs, outputs, initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=ir_version)


def described(args):
    return [(arg.name, arg.type, arg.shape) for arg in args]


@pytest.mark.parametrize(
    "source",
    [MUL, Path(MUL), Path(MUL).read_bytes(), bytearray(Path(MUL).read_bytes()), onnx.load(MUL)],
    ids=type,
)
def test_a_model_is_a_path_bytes_or_a_proto(source):
    session = sardonyx.InferenceSession(source)
    for names in (None, [], ["Y"], ("Y",)):
        assert_same(session.run(names, ONES), [FACTORS])
    assert session._model_path == (MUL if isinstance(source, str | Path) else None)


def test_a_session_outlives_its_file_whatever_the_name(tmp_path):
    path = tmp_path / os.fsdecode(b"mod\xe8le.onnx")
    path.write_bytes(Path(MUL).read_bytes())
    session = sardonyx.InferenceSession(path)
    path.write_bytes(b"")
    assert_same(session.run(None, ONES), [FACTORS])


def test_the_examples():
    x = normal(0, 3, 4, 5)
    assert_same(
        sardonyx.InferenceSession(get_example("sigmoid.onnx")).run(["y"], {"x": x}), [1 / (1 + np.exp(-x))]
    )

    iris = sardonyx.InferenceSession(get_example("logreg_iris.onnx"))
    assert iris.get_outputs()[1].type == "seq(map(int64,tensor(float)))"
    labels, probabilities = iris.run(None, {"float_input": [[5.0, 3.5], [5.8, 2.6], [7.5, 3.0]]})
    assert labels.tolist() == [max(row, key=row.get) for row in probabilities] == [0, 1, 2]
    assert [sum(row.values()) for row in probabilities] == pytest.approx([1, 1, 1])

    with pytest.raises(FileNotFoundError, match=r"sigmoid\.onnx"):
        get_example("../__init__.py")


def test_outputs_come_in_the_order_asked_for():
    x = normal(0, 3)
    nodes = [helper.make_node("Neg", ["x"], ["a"]), helper.make_node("Abs", ["x"], ["b"])]
    session = load(make_model(nodes, {"x": x}, ["a", "b"]))
    assert_same(session.run(output_names=["b", "a", "b"], input_feed={"x": x}), [abs(x), -x, abs(x)])


def test_shapes_merge_what_is_stated_with_what_is_inferred():
    outputs = {"unstated": None, "renamed": ["rows", None, "columns"], "stale": ["batch", 7, 5]}
    nodes = [helper.make_node("Relu", ["x"], [name]) for name in outputs]
    inputs = [floats("x", ["batch", -1, 4]), floats("scalar", []), floats("any", None)]
    session = load(typed_model(nodes, inputs, [floats(*item) for item in outputs.items()]))
    assert [arg.shape for arg in session.get_inputs()] == [["batch", None, 4], [], []]
    assert described(session.get_outputs()) == [
        ("unstated", "tensor(float)", ["batch", None, 4]),
        ("renamed", "tensor(float)", ["rows", None, 4]),
        ("stale", "tensor(float)", ["batch", 7, 4]),
    ]


@pytest.mark.parametrize("constants", [{}, {"scale": np.float32(5)}])
def test_a_scalar_input_takes_one_element_of_any_rank(constants):
    nodes = [helper.make_node("Mul", ["x", "scale"], ["y"])]
    session = load(typed_model(nodes, [floats("x", [2]), floats("scale", [])], [floats("y", [2])], constants))
    x = np.float32([1, 2])
    for scale in (3, [3], np.float32([[3]])):
        assert_same(session.run(None, {"x": x, "scale": scale}), [3 * x])
    for scale, given in [(x, r"float32\[2\]"), (x[:0], r"float32\[0\]"), (np.ones(1), r"float64\[1\]")]:
        with pytest.raises(sardonyx.InvalidArgument, match=rf"must be float32\[\], but was given {given}"):
            session.run(None, {"x": x, "scale": scale})


def test_dimensions_of_one_name_may_differ():
    nodes = [helper.make_node("Shape", ["a"], ["sa"]), helper.make_node("Shape", ["b"], ["sb"])]
    nodes.append(helper.make_node("Sub", ["sa", "sb"], ["y"]))
    model = typed_model(nodes, [floats("a", ["n"]), floats("b", ["n"])], [onnx.ValueInfoProto(name="y")])
    assert load(model).run(None, {"a": normal(0, 5), "b": normal(0, 2)})[0].tolist() == [3]


def test_a_free_dimension_can_be_fixed():
    model = typed_model(
        [helper.make_node("Relu", ["x"], ["y"])], [floats("x", ["n", "m"])], [floats("y", ["n", "m"])]
    )
    options = sardonyx.SessionOptions()
    options.add_free_dimension_override_by_name("n", 2)
    session = sardonyx.InferenceSession(model, options)
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [2, "m"]
    with pytest.raises(sardonyx.InvalidArgument, match="Axis 0 must have length 2, not 3"):
        session.run(None, {"x": normal(0, 3, 1)})


@pytest.mark.parametrize("level", LEVELS)
def test_an_initializer_that_is_an_input_can_be_fed(level):
    x, w, b, other = normal(0, 2, 3), normal(1, 3, 4), normal(2, 4), normal(3, 3, 4)
    nodes = [helper.make_node("MatMul", ["x", "w"], ["p"]), helper.make_node("Add", ["p", "b"], ["y"])]
    inputs = [floats("w", [3, 4]), floats("x", [2, 3]), floats("b", [4])]
    session = load(typed_model(nodes, inputs, [floats("y", None)], {"w": w, "b": b}), level)
    assert [arg.name for arg in session.get_inputs()] == ["x"]
    assert [arg.name for arg in session.get_overridable_initializers()] == ["w", "b"]
    assert_same(session.run(None, {"x": x, "w": other}), [x @ other + b])
    assert_same(session.run(None, {"x": x}), [x @ w + b])
    assert_same(session.run(None, {"b": -b, "x": x}), [x @ w - b])
    with pytest.raises(sardonyx.InvalidArgument, match=r"'b' must be float32\[4\]"):
        session.run(None, {"x": x, "b": x})


def test_before_ir_4_an_initializer_cannot_be_fed():
    w = normal(0, 2)
    node = helper.make_node("Neg", ["w"], ["y"])
    session = load(typed_model([node], [floats("w", [2])], [floats("y", [2])], {"w": w}, ir_version=3))
    assert session.get_inputs() == session.get_overridable_initializers() == []
    assert_same(session.run(None, {}), [-w])


def test_metadata():
    model = onnx.load(MUL)
    model.domain, model.model_version, model.doc_string, model.graph.doc_string = (
        "org.test",
        7,
        "outer",
        "inner",
    )
    helper.set_model_props(model, {"names": "žluť"})
    meta = sardonyx.InferenceSession(model).get_modelmeta()
    assert (meta.producer_name, meta.graph_name, meta.domain, meta.version) == (
        "sardonyx",
        "mul_1",
        "org.test",
        7,
    )
    assert (meta.description, meta.graph_description) == ("outer", "inner")
    assert meta.custom_metadata_map == {"names": "žluť"}


def test_a_newer_opset_loads_with_a_warning():
    model = onnx.load(MUL)
    model.opset_import[0].version = 999
    with pytest.warns(UserWarning, match="999"):
        assert_same(sardonyx.InferenceSession(model).run(None, ONES), [FACTORS])


def test_the_environment():
    assert sardonyx.get_all_providers() == ["TensorrtExecutionProvider", "CUDAExecutionProvider", CPU]
    assert (sardonyx.get_available_providers(), sardonyx.get_device()) == ([CPU], "CPU")
    assert f"Sardonyx {sardonyx.__version__}" in sardonyx.get_build_info()


def test_default_threads_keep_within_the_affinity_mask():
    mask = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(mask)])
    try:
        assert sardonyx._core.summarize_cpu()["default_threads"] == 1
    finally:
        os.sched_setaffinity(0, mask)


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"providers": [(CPU, {"use_arena": 0})]},
        {"providers": [CPU, CPU], "provider_options": [{}, {}]},
        {"providers": [(CPU, None)]},
        {"providers": [CPU], "provider_options": [None]},
        {"providers": [CPU], "provider_options": {"use_arena": 0, "other": 1}},
    ],
)
def test_providers_are_names_or_pairs(arguments):
    session = sardonyx.InferenceSession(MUL, **arguments)
    assert (session.get_providers(), session.get_provider_options()) == ([CPU], {CPU: {}})


@pytest.mark.parametrize(
    ("provider", "reason"),
    [("CUDAExecutionProvider", "there is no absent.so"), ("Abacus", "no such provider")],
)
def test_an_unusable_provider_warns_once_or_raises(provider, reason, monkeypatch):
    monkeypatch.setenv("SARDONYX_CUDA_LIBRARY", "absent.so")
    with pytest.warns(UserWarning, match=f"'{provider}'.*{reason}") as caught:
        session = sardonyx.InferenceSession(MUL, providers=[(provider, {"device_id": 0}), provider])
    assert [warning.filename for warning in caught] == [__file__]
    assert session.get_providers() == [CPU]
    with pytest.warns(UserWarning, match=reason):
        session.set_providers([provider])
    assert_same(session.run(None, ONES), [FACTORS])

    session.disable_fallback()
    with pytest.raises(sardonyx.EPFail, match=reason):
        session.set_providers([provider])
    with pytest.raises(RuntimeError, match=reason):
        sardonyx.InferenceSession(MUL, providers=[provider], enable_fallback=False)


def test_habits_that_onnxruntime_allows():
    sardonyx.preload_dlls(directory="")
    session = sardonyx.InferenceSession(MUL, sardonyx.SessionOptions(intra_op_num_threads=-1))
    assert_same(session.run(None, ONES), [FACTORS])
    assert {arg: arg.name for arg in session.get_inputs()}[session.get_inputs()[0]] == "X"
    assert (session.get_profiling_start_time_ns(), session.end_profiling()) == (0, "")


def test_provider_options_of_the_wrong_length():
    with pytest.warns(UserWarning, match="1 providers but 2 provider_options"):
        sardonyx.InferenceSession(MUL, None, [CPU], [{}, {}])
    with pytest.raises(ValueError, match="1 providers but 2 provider_options"):
        sardonyx.InferenceSession(MUL, None, [CPU], [{}, {}], enable_fallback=False)


def test_what_is_not_supported_warns_or_is_refused():
    options = sardonyx.SessionOptions()
    options.add_session_config_entry("a.key", "1")
    with pytest.warns(UserWarning, match="no effect") as caught:
        sardonyx.InferenceSession(MUL, options, disabled_optimizers=["ConstantFolding"])
    names = ["a.key", "disabled_optimizers"]
    assert all(name in str(warning.message) for name, warning in zip(names, caught, strict=True))
    assert options.get_session_config_entry("a.key") == "1"

    with pytest.warns(UserWarning, match="b.key"):
        sardonyx.RunOptions().add_run_config_entry("b.key", "1")
    with pytest.raises(state.Fail, match=r"custom operators cannot be loaded: ops\.so"):
        options.register_custom_ops_library("ops.so")
    with pytest.raises(AttributeError):
        options.intra_op_threads = 1


def test_errors_carry_the_peers_prefix_and_can_be_pickled():
    with pytest.raises(state.InvalidArgument) as caught:
        sardonyx.InferenceSession(MUL).run(["Z"], ONES)
    error = pickle.loads(pickle.dumps(caught.value))
    assert str(error) == f"[ONNXRuntimeError] : 2 : INVALID_ARGUMENT : {caught.value.message}"


def test_a_subclass_can_add_to_the_session():
    class Tagged(sardonyx.InferenceSession):
        def __init__(self, path, **kwargs):
            super().__init__(path, **kwargs)
            self.tag = (self._providers, self._provider_options)

    assert Tagged(MUL, providers=[CPU]).tag == ([CPU], {CPU: {}})


def test_dimensions_are_fixed_by_their_denotation():
    x = floats("x", [None, "channels", 2])
    for dimension, denotation in zip(
        x.type.tensor_type.shape.dim, ["DATA_BATCH", "", "DATA_TIME"], strict=True
    ):
        dimension.denotation = denotation
    model = typed_model([helper.make_node("Neg", ["x"], ["y"])], [x], [floats("y", None)])
    options = sardonyx.SessionOptions()
    options.add_free_dimension_override_by_denotation("data_batch", 5)
    session = sardonyx.InferenceSession(model, options)
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [5, "channels", 2]
    options.add_free_dimension_override_by_denotation("DATA_TIME", 3)
    with pytest.raises(sardonyx.InvalidArgument, match="'DATA_TIME' cannot be set to 3, since it is 2"):
        sardonyx.InferenceSession(model, options)


def test_run_async_gives_the_results_or_the_error_to_the_callback():
    session, answers = sardonyx.InferenceSession(MUL), queue.Queue()
    for label, rows in (("good", 3), ("bad", 4)):
        feeds = {"X": np.ones((rows, 2), np.float32)}
        session.run_async(["Y"], feeds, lambda *answer: answers.put(answer), label)
        feeds.clear()
    given = {label: (results, error) for results, label, error in (answers.get(timeout=60) for _ in range(2))}
    assert given["good"][0][0].sum() == 21
    assert given["good"][1] == ""
    assert given["bad"][0] == []
    assert "must have length 3, not 4" in given["bad"][1]
    with pytest.raises(TypeError, match="callable"):
        session.run_async(None, {}, None, None)


@pytest.mark.parametrize(
    ("severity", "starts"),
    [(0, ["[I:sardonyx:mine]", "[V:sardonyx:mine]"]), (1, ["[I:sardonyx:mine]"]), (2, [])],
)
def test_low_severities_describe_the_loading(severity, starts, capsys):
    sardonyx.InferenceSession(MUL, sardonyx.SessionOptions(log_severity_level=severity, logid="mine"))
    assert re.findall(r"\[.:sardonyx:\w*]", capsys.readouterr().err) == starts


def test_a_high_severity_hides_idle_options_but_not_a_fallback(request):
    request.addfinalizer(lambda: sardonyx.set_default_logger_severity(2))
    sardonyx.set_default_logger_severity(3)
    with pytest.warns(UserWarning) as caught:
        sardonyx.InferenceSession(MUL, None, ["NoSuchProvider"], disabled_optimizers=["ConstantFolding"])
    assert ["NoSuchProvider" in str(warning.message) for warning in caught] == [True]


@pytest.mark.parametrize(("severity", "warnings"), [(5, 0), (np.int64(3), 0), (-2, 1), (None, 1)])
def test_no_severity_is_refused(severity, warnings, request, recwarn):
    request.addfinalizer(lambda: sardonyx.set_default_logger_severity(2))
    sardonyx.set_default_logger_severity(severity)
    sardonyx.InferenceSession(MUL, sardonyx.SessionOptions(log_severity_level=severity), unknown=True)
    assert len(recwarn) == warnings


def test_python_exits_cleanly_while_daemon_threads_run_a_model():
    succeeds("""
import threading, time, sardonyx
session = sardonyx.InferenceSession(sardonyx.datasets.get_example("mul_1.onnx"))
def serve():
    while True:
        session.run(None, {"X": [[1, 2]] * 3})
for _ in range(3):
    threading.Thread(target=serve, daemon=True).start()
time.sleep(0.05)
""")


def test_a_model_that_cannot_run_can_be_summarized(tmp_path):
    nodes = [
        helper.make_node("Constant", [], ["c"], value=numpy_helper.from_array(np.zeros(5, np.int16))),
        helper.make_node("Relu", ["x"], ["a"]),
        helper.make_node("Relu", ["a"], ["b"]),
        helper.make_node("Magic", ["b", "w", "c"], ["y"], domain="org.test"),
    ]
    onnx.save(
        make_model(nodes, {"x": normal(0, 2)}, ["y"], {"w": normal(1, 3, 4)}, opset=17), tmp_path / "m.onnx"
    )
    summary = sardonyx._core.summarize_model(tmp_path / "m.onnx")
    assert (summary["ir_version"], summary["opsets"]) == (10, {"ai.onnx": 17, "org.test": 1})
    assert summary["inputs"] == [{"name": "x", "type": "tensor(float)", "dtype": "float32", "shape": [2]}]
    assert summary["operators"] == {"Constant": 1, "Relu": 2, "org.test.Magic": 1}
    assert summary["unsupported_operators"] == ["org.test.Magic"]
    assert (summary["parameter_count"], summary["parameter_bytes"]) == (17, 58)


def test_registered_operators_are_only_those_that_a_file_may_use():
    operators = sardonyx._core.registered_operators()
    assert {("", "Relu"), ("ai.onnx.ml", "ZipMap")} <= set(operators)
    assert "ai.sardonyx" not in dict(operators)
