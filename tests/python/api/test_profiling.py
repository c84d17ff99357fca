"""Traces in ONNX Runtime's format, and performance counters in them."""

import gc
import json
import re
import threading
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import sardonyx
from interpreter import python
from models import normal
from sardonyx import _core
from text_models import feeds_for, parse

TASK_CLOCK = "perf::PERF_COUNT_SW_TASK_CLOCK"
MODEL = parse("(float[N,4] x) => (float[N,4] y) <w: 4x4> { [product] t = MatMul(x, w) y = Softmax(t) }")
FEEDS = feeds_for(MODEL)


@pytest.fixture(autouse=True)
def in_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def profiled(model=MODEL, runtime=sardonyx, counters=None, threads=1):
    options = runtime.SessionOptions()
    options.enable_profiling, options.intra_op_num_threads = True, threads
    if counters is not None:
        options.add_session_config_entry("session.profiler.perf_config_file_name", "perf.json")
    if counters:
        Path("perf.json").write_text(counters if isinstance(counters, str) else json.dumps(counters))
    return runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def read(name):
    return json.loads(Path(name).read_bytes())


def node_events(session, feeds=FEEDS):
    session.run(None, feeds)
    return [event for event in read(session.end_profiling()) if event["cat"] == "Node"]


def test_the_trace_has_onnxruntimes_form():
    traces = []
    for runtime in (sardonyx, onnxruntime):
        session = profiled(runtime=runtime)
        session.run(None, FEEDS)
        name = session.end_profiling()
        assert re.fullmatch(r"onnxruntime_profile__\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d_\d{3}\.json", name)
        assert session.end_profiling() == ""
        traces.append(read(name))
    ours, theirs = traces
    assert [(e["cat"], e["name"], e["ph"]) for e in ours] == [(e["cat"], e["name"], e["ph"]) for e in theirs]
    for mine, other in zip(ours, theirs, strict=True):
        assert {key: type(value) for key, value in mine.items()} == {
            key: type(value) for key, value in other.items()
        }
    mine, other = ours[3]["args"], theirs[3]["args"]
    shared = ["op_name", "provider", "node_index", "activation_size", "parameter_size", "output_size"]
    for key in [*shared, "input_type_shape", "output_type_shape"]:
        assert mine[key] == other[key]
    run = ours[-1]
    assert all(run["ts"] <= e["ts"] <= e["ts"] + e["dur"] <= run["ts"] + run["dur"] for e in ours[2:])


def test_it_is_written_on_destruction_and_at_exit():
    session = profiled()
    session.run(None, FEEDS)
    [path] = Path().iterdir()
    assert path.read_text() == ""
    del session
    gc.collect()
    assert read(path)[-1]["name"] == "model_run"
    result = python(
        "-c",
        "import os, numpy, sardonyx as ort\n"
        "options = ort.SessionOptions(enable_profiling=True, profile_file_prefix='kept')\n"
        "session = ort.InferenceSession(ort.datasets.get_example('mul_1.onnx'), options)\n"
        "session.run(None, {'X': numpy.ones((3, 2), 'f')}); os.chdir('..')",
    )
    assert (result.returncode, result.stderr) == (0, "")
    [path] = Path().glob("kept_*.json")
    assert [event["name"] for event in read(path)][::4] == ["model_loading_uri", "model_run"]


def test_it_starts_and_stops_again():
    session = sardonyx.InferenceSession(MODEL)
    names = []
    for runs in (1, 3, 0):
        session.run(None, FEEDS)
        session.start_profiling("again")
        assert session.get_profiling_start_time_ns() > 0
        with pytest.raises(RuntimeError, match="already"):
            session.start_profiling()
        session.set_providers(["CPUExecutionProvider"])
        for _ in range(runs):
            session.run(None, FEEDS)
        names.append(session.end_profiling())
    assert [sum(event["name"] == "model_run" for event in read(name)) for name in names] == [1, 3, 0]


def test_its_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(_core, "MOST_EVENTS", 160)
    session = profiled()
    for _ in range(100):
        session.run(None, FEEDS)
    with pytest.warns(UserWarning, match="last 140 events are missing"):
        session.end_profiling()
    session.start_profiling()
    for length in range(1, 20):
        session.run(None, {"x": normal(0, length, 4)})
    with pytest.warns(UserWarning, match="full"):
        assert len(read(session.end_profiling())) < 30


def test_concurrent_runs_and_failed_ones():
    session = profiled()
    with pytest.raises(sardonyx.InvalidArgument):
        session.run(None, {})
    threads = [
        threading.Thread(target=lambda: [session.run(None, FEEDS) for _ in range(50)]) for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    events = [event for event in read(session.end_profiling()) if event["cat"] == "Node"]
    assert (len(events), {event["tid"] for event in events}) == (
        400,
        {thread.native_id for thread in threads},
    )


def test_steps_of_subgraphs_are_there():
    model = parse("""(float[4] x) => (float[4] y) <int64 n = {3}, bool on = {1}> { [loop] y = Loop<body = b
        (int64 i, bool go, float[4] p) => (bool go, float[4] q) { [inner] q = Softmax(p) }>(n, on, x) }""")
    names = [event["name"] for event in node_events(profiled(model), feeds_for(model))]
    assert names == ["inner_kernel_time"] * 3 + ["loop_kernel_time"]


def counting(*arguments, **options):
    Path("probe.json").write_text(json.dumps({TASK_CLOCK: "cpu_ns"}))
    for problem in _core.Profiler("probe.json", 1).take_warnings():
        if "libpfm4" not in problem:
            pytest.skip(f"this machine counts nothing: {problem}")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        session = profiled(*arguments, **options)
    return session, [str(warning.message) for warning in caught]


def test_counts_are_summed_over_the_workers():
    """Each thread faults in the pages that it writes first, so the sum does not depend on the threads."""
    model = parse("(float[N,4096] x) => (float[N,4096] y) { y = Softmax(x) }")
    feeds = {"x": np.ones((8192, 4096), np.float32)}
    totals = []
    for threads in (1, 4):
        counters = {TASK_CLOCK: "cpu_ns", "perf::PERF_COUNT_SW_PAGE_FAULTS": "faults"}
        session, problems = counting(model, counters=counters, threads=threads)
        [event] = node_events(session, feeds)
        assert (problems, int(event["args"]["cpu_ns"]) > 0) == ([], True)
        totals.append(int(event["args"]["faults"]))
    assert totals[1] > 0.8 * totals[0] > 0


def test_a_counter_that_cannot_be_had_is_absent():
    counters = {"NO_SUCH_EVENT": "unknown", TASK_CLOCK: "cpu_ns", "perf::PERF_COUNT_SW_CPU_CLOCK": "op_name"}
    session, [problem] = counting(counters=counters)
    assert "'NO_SUCH_EVENT': libpfm4 does not know it" in problem
    assert "label 'op_name' is in use" in problem
    for event in node_events(session):
        assert ("unknown" in event["args"], event["args"]["cpu_ns"].isdigit()) == (False, True)


def test_a_hardware_counter_counts_or_is_absent():
    session, problems = counting(counters={"perf::PERF_COUNT_HW_INSTRUCTIONS": "instructions"})
    counts = [event["args"].get("instructions") for event in node_events(session)]
    assert counts == [None, None] if problems else "0" not in counts


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("", "No such file"),
        ("{", "not JSON.*line 1, column 2"),
        ('["a"]', "one object"),
        ('{"a": 1}', "one object"),
    ],
)
def test_a_file_of_counters_that_cannot_be_read(content, reason):
    with pytest.warns(UserWarning, match=f"'perf.json' cannot be read: .*{reason}") as caught:
        session = profiled(counters=content)
    assert (len(caught), len(node_events(session))) == (1, 2)
