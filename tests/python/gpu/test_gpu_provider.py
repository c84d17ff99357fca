"""Where nodes run, what crosses to the device, and the provider's options and errors."""

import concurrent.futures

import numpy as np
import pytest

import sardonyx
from formulas import formula_model
from models import LEVELS, assert_same, ints, load, normal
from on_gpu import CUDA, load_on_gpu, step_types
from sardonyx._tooling.internals import gpu_activity

CONSTANTS = {"m": normal(1, 16, 16) / 4, "b": normal(2, 16), "w": normal(3, 16, 16, 3, 3) / 12, "flat": [-1]}
CONSTANTS |= {"zero": np.int64(0), "one": np.int64(1), "axis": np.int64(1), "many": normal(4, 600, 16)}
ROWS = {"x": normal(0, 3, 16)}
LAYER = "p = MatMul(x, m)  s = Add(p, b)  y = Tanh(s)"
TRAFFIC = ["uploaded_bytes", "downloaded_bytes"]


def model_of(text, feeds=ROWS, outputs=("y",)):
    return formula_model(text, feeds, CONSTANTS, outputs, symbols={3: "rows"})


def checked(text, feeds=ROWS, outputs=("y",), **options):
    model = model_of(text, feeds, outputs)
    session = load_on_gpu(model, **options)
    for _ in range(3):
        assert_same(session.run(None, feeds), load(model).run(None, feeds))
    return session


@pytest.mark.parametrize("level", LEVELS)
def test_the_device_is_used_at_every_level(level):
    session = checked(LAYER, level=level)
    assert step_types(session, ROWS) == ["Region"]
    assert session.get_providers() == [CUDA, "CPUExecutionProvider"]


def test_a_profile_records_each_steps_provider():
    steps = checked("c = CumSum(x, axis)  y = Tanh(c)")._profile_steps(ROWS)
    assert [(step["op_type"], step["provider"]) for step in steps] == [
        ("CumSum", "CPUExecutionProvider"),
        ("Region", CUDA),
    ]


def test_a_provider_after_the_cpu_gets_nothing():
    session = sardonyx.InferenceSession(model_of(LAYER), providers=["CPUExecutionProvider", CUDA])
    assert "Region" not in step_types(session, ROWS)


MIXED = "a = Tanh(x)  k = Exp(x)  c = CumSum(a, axis)  d = Relu(c)  y = Add(d, k)"


def test_another_operator_runs_on_the_cpu_between_two_regions():
    assert step_types(checked(MIXED), ROWS) == ["Region", "CumSum", "Region"]


def test_only_what_the_host_reads_leaves_the_device(emulator):
    session = checked(MIXED)
    size = ROWS["x"].nbytes
    # x and c go up, a and y come down, and k stays.
    assert emulator.count(lambda: session.run(None, ROWS), *TRAFFIC, "device_copies") == {
        "uploaded_bytes": 2 * size,
        "downloaded_bytes": 2 * size,
        "device_copies": 0,
    }


def test_independent_branches_share_regions():
    text = "a = Tanh(x)  c = CumSum(a, axis)  e = Relu(c)  f = Exp(x)  g = CumSum(f, zero)  y = Add(e, g)"
    assert step_types(checked(text), ROWS) == ["Region", "CumSum", "CumSum", "Region"]


ARITHMETIC = """t = Tanh(x)  shape = Shape(t)  rows = Gather(shape, zero)  steps = Range(zero, rows, one)
                picked = Gather(many, steps)  s = Add(t, picked)
                target = Mul(shape, one)  y = Reshape(s, target)"""


@pytest.mark.parametrize("level", [LEVELS[0], LEVELS[-1]])
@pytest.mark.parametrize("rows", [0, 1, 600])
def test_shape_arithmetic_does_not_split_a_region(rows, level):
    model, feeds = model_of(ARITHMETIC), {"x": normal(5, rows, 16)}
    session = load_on_gpu(model, level)
    assert step_types(session, feeds) == ["Region"]
    assert_same(session.run(None, feeds), load(model).run(None, feeds))


def test_a_steady_run_is_one_replay_and_moves_only_inputs_and_outputs(emulator):
    session = checked(ARITHMETIC)
    size = ROWS["x"].nbytes
    counts = emulator.count(lambda: session.run(None, ROWS), *TRAFFIC, "replays", "recordings", "allocations")
    assert counts == {
        "uploaded_bytes": size,
        "downloaded_bytes": size,
        "replays": 1,
        "recordings": 0,
        "allocations": 0,
    }


def test_captures_and_replays_are_counted():
    activity = gpu_activity(checked(LAYER))
    assert (activity["captures"], activity["replays"], activity["failed_captures"]) == (1, 2, 0)
    assert not any(gpu_activity(checked(LAYER, enable_cuda_graph=False)).values())
    assert not any(gpu_activity(load(model_of(LAYER))).values())


def test_a_failed_capture_is_counted_and_gives_one_warning(emulator):
    emulator.set("refuses_recording", 1)
    with pytest.warns(UserWarning, match="not be captured.*the emulator does not record") as caught:
        session = checked(MIXED)
    assert [warning.filename for warning in caught] == [__file__]
    activity = gpu_activity(session)
    assert (activity["captures"], activity["replays"], activity["failed_captures"]) == (0, 0, 4)
    assert activity["capture_failure"] == "the emulator does not record."
    emulator.set("refuses_recording", 0)
    session.run(None, ROWS)
    assert gpu_activity(session)["replays"] == 2


@pytest.mark.filterwarnings("error")
def test_that_warning_may_be_an_error_or_be_silenced(emulator):
    emulator.set("refuses_recording", 1)
    with pytest.raises(UserWarning, match="not be captured"):
        checked(LAYER)
    quiet = sardonyx.InferenceSession(model_of(LAYER), sardonyx.SessionOptions(log_severity_level=3), [CUDA])
    for _ in range(2):
        quiet.run(None, ROWS)
    assert gpu_activity(quiet)["failed_captures"] == 1


def test_shapes_may_grow_and_return():
    model = model_of(LAYER)
    session, plain = load_on_gpu(model), load(model)
    for seed, rows in enumerate([2, 2, 2, 5, 2, 5, 400, 2, 2, 400, 5, 0, 2]):
        feeds = {"x": normal(seed, rows, 16)}
        assert_same(session.run(None, feeds), plain.run(None, feeds))


def test_shapes_that_depend_on_data():
    text = "a = Relu(x)  found = NonZero(a)  f = Cast<to = 1>(found)  y = Sqrt(f)"
    assert step_types(checked(text), ROWS) == ["Region", "NonZero", "Region"]


def test_a_loop_body_has_its_own_region(emulator):
    text = """y = Loop(count, "", x)
              <body = body (int64 i, bool going, float[rows, 16] h) => (bool on, float[rows, 16] next) {
                on = Identity(going)  p = MatMul(h, m)  next = Tanh(p) }>  unused = Identity(m)"""
    feeds = ROWS | {"count": np.array(4)}
    session = checked(text, feeds)
    assert emulator.count(lambda: session.run(None, feeds), "library_calls") == {"library_calls": 4}


def test_outputs_share_no_memory():
    session = checked(
        "y = Tanh(x)  same = Identity(y)  view = Reshape(y, flat)  plain = Reshape(x, flat)",
        outputs=["y", "same", "view", "plain"],
    )
    arrays = [ROWS["x"], *session.run(None, ROWS), *session.run(None, ROWS)]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])


def test_concurrent_runs_each_get_their_own_answer():
    model = model_of(MIXED)
    session, plain = load_on_gpu(model), load(model)
    feeds = [{"x": normal(seed, 1 + seed % 3, 16)} for seed in range(120)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda feed: session.run(None, feed), feeds))
    assert_same(results, [plain.run(None, feed) for feed in feeds])


def test_an_index_out_of_range_names_its_node_and_spoils_nothing():
    feeds = ROWS | {"picks": ints(2, 0)}
    session = checked("t = Tanh(x)  y = Gather(t, picks)", feeds)
    with pytest.raises(sardonyx.InvalidArgument, match=r"In Gather node 'y'.*out of range.*\[3\]"):
        session.run(None, feeds | {"picks": ints(0, 3)})
    assert_same(session.run(None, feeds), [np.tanh(ROWS["x"])[[2, 0]]])


def test_the_arena_reuses_memory():
    """Twenty values of 1 MB pass through less than 6."""
    text = "  ".join(f"v{i + 1} = MatMul(v{i}, m)" for i in range(20)) + "  y = Identity(v20)"
    checked(text, {"v0": normal(0, 16384, 16) / 1000}, gpu_mem_limit=6 << 20)


def test_a_split_arena_has_blocks_for_its_values_and_is_replayed(emulator, monkeypatch):
    text = (
        "p = MatMul(x, m)  r = Reshape(p, flat)  s = Softmax(r)  t = Concat<axis = 0>(s, r)  y = Softmax(t)"
    )
    whole = emulator.count(lambda: checked(text), "allocations", "replays")
    monkeypatch.setenv("SARDONYX_CUDA_SPLIT_ARENA", "1")
    split = emulator.count(lambda: checked(text), "allocations", "replays")
    # For x, p, s, t and y.
    assert split["allocations"] >= whole["allocations"] + 5
    assert split["replays"] >= 2


def test_the_memory_limit_is_kept_and_named():
    session = checked(LAYER, gpu_mem_limit=100_000)
    with pytest.raises(sardonyx.EPFail, match="gpu_mem_limit is 100000"):
        session.run(None, {"x": normal(0, 2000, 16)})
    assert session.run(None, ROWS)[0].shape == (3, 16)


def test_exhausted_memory_is_named(emulator):
    session = checked(LAYER)
    emulator.set("capacity", 1000)
    with pytest.raises(sardonyx.EPFail, match="GPU 0 is out of memory"):
        session.run(None, {"x": normal(0, 2000, 16)})


NETWORK = """c = Conv<pads = [1, 1, 1, 1]>(image, w, b)  r = Relu(c)  g = ReduceMean<keepdims = 0>(r, pixels)
             n = LayerNormalization(g, b)  p = MatMul(n, m)  y = Softmax(p)"""
IMAGE = {"image": normal(0, 4, 16, 8, 8)}


def network():
    return formula_model(NETWORK, IMAGE, CONSTANTS | {"pixels": [2, 3]})


@pytest.mark.parametrize(
    ("options", "least", "most"),
    [
        ({}, 0, 2e-6),
        ({"use_tf32": True}, 0, 5e-3),
        ({"precision": "fp16"}, 1e-5, 5e-3),
        ({"precision": "bf16"}, 1e-4, 5e-2),
    ],
)
def test_precision(options, least, most):
    (expected,) = load(network()).run(None, IMAGE)
    (y,) = load_on_gpu(network(), **options).run(None, IMAGE)
    assert y.dtype == np.float32
    assert least <= np.linalg.norm(y - expected) / np.linalg.norm(expected) < most


@pytest.mark.parametrize(
    ("text", "feeds"),
    [
        ("e = Exp(x)  s = CumSum(e, axis)  y = Div(e, s)", {"x": np.float32([[12, 13, 14, 15]])}),
        ("n = Add(x, x)  y = Range(start, n, step)", {"x": np.array(1500.5, np.float32)}),
        ("n = Add(x, x)  y = Cast<to = 12>(n)", {"x": np.float32([50000])}),
        (
            "p = MatMul(x, m)  s = Add(p, mask)  y = Softmax(s)",
            ROWS | {"mask": np.full(16, -1e9, np.float32)},
        ),
    ],
    ids=["overflow", "count", "large integer", "fed mask"],
)
def test_float16_spares_values_that_would_not_survive_it(text, feeds):
    model = formula_model(text, feeds, CONSTANTS | {"start": 0.0, "step": 1.0})
    actual = load_on_gpu(model, precision="fp16").run(None, feeds)
    assert_same(actual, load(model).run(None, feeds), rtol=1e-3, atol=1e-3)


def test_options_reach_the_libraries(emulator):
    (exact,) = load_on_gpu(network()).run(None, IMAGE)
    assert not np.array_equal(load_on_gpu(network(), use_tf32=1).run(None, IMAGE)[0], exact)
    for search, count in [("EXHAUSTIVE", 1), ("HEURISTIC", 0)]:
        session = load_on_gpu(network(), cudnn_conv_algo_search=search)
        assert emulator.count(lambda session=session: session.run(None, IMAGE), "searches") == {
            "searches": count
        }


def test_options_are_reported():
    session = load_on_gpu(
        model_of(LAYER), use_tf32=True, gpu_mem_limit=1 << 30, arena_extend_strategy="kSameAsRequested"
    )
    assert session.get_provider_options()[CUDA] == {
        "device_id": "0",
        "gpu_mem_limit": str(1 << 30),
        "cudnn_conv_algo_search": "HEURISTIC",
        "enable_cuda_graph": "1",
        "use_tf32": "1",
        "precision": "fp32",
        "user_compute_stream": "0",
    }


@pytest.mark.parametrize(
    ("name", "value"),
    [("device_id", "first"), ("gpu_mem_limit", "-1"), ("precision", "fp8"), ("use_tf32", "2")],
)
def test_a_bad_value_names_its_option(name, value):
    with pytest.raises(sardonyx.InvalidArgument, match=f"{name} must be .*, not '{value}'"):
        load_on_gpu(model_of(LAYER), **{name: value})


def test_an_unknown_option_warns():
    with pytest.warns(UserWarning, match="'use_tf23'.*Did you mean 'use_tf32'"):
        load_on_gpu(model_of(LAYER), use_tf23=1)


def test_a_missing_device_warns_once_and_leaves_the_cpu():
    with pytest.warns(UserWarning, match="99.*runs on the CPU") as caught:
        session = sardonyx.InferenceSession(model_of(LAYER), providers=[(CUDA, {"device_id": 99})])
    assert (len(caught), session.get_providers()) == (1, ["CPUExecutionProvider"])


@pytest.mark.parametrize(
    ("content", "reason"), [(None, "there is no .*absent.so"), (b"text", "cannot be loaded: .*absent.so")]
)
def test_a_missing_or_broken_library_is_named(content, reason, tmp_path, monkeypatch):
    if content:
        (tmp_path / "absent.so").write_bytes(content)
    monkeypatch.setenv("SARDONYX_CUDA_LIBRARY", str(tmp_path / "absent.so"))
    with pytest.raises(sardonyx.EPFail, match=reason):
        load_on_gpu(model_of(LAYER))
