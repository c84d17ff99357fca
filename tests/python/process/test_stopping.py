"""A run can be stopped, and runs out of memory gracefully. Either way the session stays usable."""

import functools
import signal
import threading

import numpy as np
import pytest
from onnx import TensorProto, helper

import sardonyx
from formulas import formula_model
from interpreter import succeeds
from models import load, make_model, normal


def long_loop():
    """The session, feeds that take minutes, and quick ones with their result."""
    scalar = lambda name, kind: helper.make_tensor_value_info(name, kind, [])  # noqa: E731
    body = helper.make_graph(
        [helper.make_node("Identity", ["go"], ["go_on"]), helper.make_node("Neg", ["v"], ["w"])],
        "body",
        [scalar("i", TensorProto.INT64), scalar("go", TensorProto.BOOL), scalar("v", TensorProto.FLOAT)],
        [scalar("go_on", TensorProto.BOOL), scalar("w", TensorProto.FLOAT)],
    )
    feeds = {"count": np.array(3), "x": np.array(1, np.float32)}
    model = make_model([helper.make_node("Loop", ["count", "", "x"], ["y"], body=body)], feeds, ["y"])
    return load(model), feeds | {"count": 10**9}, feeds, -1


def long_step(threads):
    """One node, so that only a check within it can stop the run."""
    feeds = {"q": np.ones((1, 1, 2, 64), np.float32)}
    model = formula_model("y = Attention(q, q, q)", feeds, symbols={2: "n"}, opset=24)
    return load(model, threads=threads), {"q": np.ones((1, 1, 150_000, 64), np.float32)}, feeds, 1


def distinct_boxes(count):
    corners = np.arange(count, dtype=np.float32)[None, :, None] + np.float32([0, 0, 0.5, 0.5])
    return {"boxes": corners, "scores": np.ones((1, 1, count), np.float32), "most": np.array([count])}


def recurrence(steps):
    weights = np.zeros((1, 1000, 1000))
    return {"x": np.zeros((steps, 1, 1)), "w": weights[:, :, :1], "r": weights}


# Each takes seconds or more on one thread, and has a single line, matrix or list to work on.
INDIVISIBLE_STEPS = {
    "y = NonMaxSuppression(boxes, scores, most)": lambda: distinct_boxes(200_000),
    "y, i = TopK(x, k)": lambda: {"x": normal(0, 10**7, dtype=np.float64), "k": np.array([10**7])},
    "y = Unique(x)": lambda: {"x": normal(0, 10**7, dtype=np.float64)},
    "y = Det(x)": lambda: {"x": normal(0, 3000, 3000)},
    "y = RNN <hidden_size = 1000> (x, w, r)": lambda: recurrence(10_000),
    "y = RoiAlign <sampling_ratio = 2000, output_height = 2, output_width = 2> (x, region, image)": lambda: {
        "x": normal(0, 1, 500, 8, 8, dtype=np.float64),
        "region": np.float64([[0, 0, 8, 8]]),
        "image": np.array([0]),
    },
    "y = RoiAlign <sampling_ratio = 10000000000000> (x, outside, image)": lambda: {
        "x": normal(0, 1, 1, 8, 8),
        "outside": np.float32([[20, 20, 30, 30]]),
        "image": np.array([0]),
    },
}


@pytest.mark.parametrize("text", INDIVISIBLE_STEPS)
def test_a_step_that_threads_cannot_divide_is_stopped_too(text):
    feeds = INDIVISIBLE_STEPS[text]()
    session, options = load(formula_model(text, feeds)), sardonyx.RunOptions()
    threading.Timer(0.1, setattr, (options, "terminate", True)).start()
    with pytest.raises(sardonyx.Fail, match="terminate"):
        session.run(None, feeds, options)


@pytest.mark.parametrize("value", [1, 0, np.True_, np.False_])
def test_terminate_takes_any_truth_value(value):
    options = sardonyx.RunOptions()
    options.terminate = value
    assert options.terminate is bool(value)


@pytest.fixture
def set_handler(request):
    def until_the_end(number, handler):
        request.addfinalizer(functools.partial(signal.signal, number, signal.signal(number, handler)))

    return until_the_end


every_long_run = pytest.mark.parametrize(
    "make", [long_loop, lambda: long_step(1), lambda: long_step(2)], ids=["loop", "step", "shared step"]
)


@every_long_run
def test_another_thread_terminates_a_run(make):
    session, slow, quick, expected = make()
    options = sardonyx.RunOptions()
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    with pytest.raises(sardonyx.Fail, match="terminate"):
        session.run(None, slow, options)
    options.terminate = False
    assert (session.run(None, quick, options)[0] == expected).all()


@every_long_run
def test_ctrl_c_stops_a_run(make, tmp_path, set_handler):
    session, slow, quick, expected = make()
    # A shell makes its background jobs ignore the signal.
    set_handler(signal.SIGINT, signal.default_int_handler)
    session.start_profiling(str(tmp_path / "trace"))
    threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        session.run(None, slow)
    # Python would also raise after a run that had gone on to its end.
    with open(session.end_profiling()) as trace:
        assert "model_run" not in trace.read()
    assert (session.run(None, quick)[0] == expected).all()


def test_a_signal_whose_handler_returns_lets_the_run_go_on(set_handler):
    session, slow, quick, _ = long_loop()
    options, seen = sardonyx.RunOptions(), []

    def handle(*_):
        seen.append(session.run(None, quick))
        threading.Timer(0.05, setattr, (options, "terminate", True)).start()

    set_handler(signal.SIGUSR1, handle)
    threading.Timer(0.05, signal.raise_signal, [signal.SIGUSR1]).start()
    with pytest.raises(sardonyx.Fail, match="terminate"):
        session.run(None, slow, options)
    assert seen == [[-1]]


def test_a_handler_keeps_its_denormals(set_handler):
    session, slow, _, _ = long_step(1)
    least = 5e-324

    def handle(*_):
        raise TimeoutError(least + least)

    set_handler(signal.SIGUSR1, handle)
    threading.Timer(0.05, signal.raise_signal, [signal.SIGUSR1]).start()
    with pytest.raises(TimeoutError, match="1e-323"):
        session.run(None, slow)


def test_no_handler_runs_under_the_locks_of_a_second_preparation(tmp_path):
    """There a handler that used the session would hang, as would a fork in any thread."""
    text = """c = Expand(one, lengths)  p = MatMul(c, c)  q = MatMul(p, c)  r = MatMul(q, c)  s = MatMul(r, c)
              greatest = ReduceMax(s)  sign = Sign(greatest)  t = Add(x, w)  y = Add(sign, t)"""
    constants = {"one": np.float32(1), "lengths": np.array([1400, 1400]), "w": normal(1, 1)}
    model = formula_model(text, {"x": normal(0, 1)}, constants)
    model.graph.input.append(helper.make_tensor_value_info("w", TensorProto.FLOAT, [1]))
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    succeeds(f"""
import faulthandler, signal, numpy as np, sardonyx
faulthandler.dump_traceback_later(300, exit=True)
session = sardonyx.InferenceSession({str(tmp_path / "model.onnx")!r})
signal.signal(signal.SIGALRM, lambda *_: session.release_memory())
signal.setitimer(signal.ITIMER_REAL, 0.02)
assert session.run(None, dict.fromkeys("xw", np.ones(1, np.float32)))[0] == 3
signal.setitimer(signal.ITIMER_REAL, 0)
""")


def test_running_out_of_memory_raises(tmp_path):
    feeds = {"x": normal(0, 2, 1)}
    model = formula_model("t = Transpose(x)  s = Add(x, t)  y = ReduceMax(s)", feeds, symbols={2: "n"})
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    succeeds(f"""
import resource, numpy as np, pytest, sardonyx
session = sardonyx.InferenceSession({str(tmp_path / "model.onnx")!r})
resource.setrlimit(resource.RLIMIT_AS, (2**34, 2**34))
with pytest.raises(MemoryError):
    session.run(None, {{"x": np.ones((100_000, 1), np.float32)}})
assert session.run(None, {{"x": np.ones((1000, 1), np.float32)}})[0] == 2
""")
