"""The runs of run_async, and the end of the program."""

import queue
import signal
import threading

import numpy as np

import sardonyx
from interpreter import python, succeeds

MUL = sardonyx.datasets.get_example("mul_1.onnx")
FEEDS = {"X": np.ones((3, 2), np.float32)}
PRELUDE = f"""
import signal, threading, numpy as np, sardonyx
signal.alarm(120)
session, feeds = sardonyx.InferenceSession({MUL!r}), {{"X": np.ones((3, 2), np.float32)}}
"""


def test_a_thread_that_outlives_the_main_one_is_served():
    result = succeeds(f"""{PRELUDE}
def serve():
    threading.main_thread().join()
    session.run_async(None, feeds, lambda results, *_: print(results[0].sum()), None)
threading.Thread(target=serve).start()
""")
    assert (result.stdout, result.stderr) == ("21.0\n", "")


def test_the_exit_waits_for_runs_that_callbacks_start():
    result = succeeds(f"""{PRELUDE}
def go_on(results, left, error):
    threading.main_thread().join()
    session.run_async(None, feeds, go_on, left - 1) if left else print("done")
session.run_async(None, feeds, go_on, 50)
""")
    assert (result.stdout, result.stderr) == ("done\n", "")


def test_ctrl_c_does_not_wait():
    code = f"""{PRELUDE}
session.run_async(None, feeds, lambda *_: threading.Event().wait(), None)
raise KeyboardInterrupt
"""
    assert python("-c", code).returncode == -signal.SIGINT


def test_a_busy_session_holds_up_no_other_and_loses_no_run():
    busy, other = sardonyx.InferenceSession(MUL), sardonyx.InferenceSession(MUL)
    release, answers = threading.Event(), queue.Queue()
    for number in range(20):
        busy.run_async(None, FEEDS, lambda _, label, __: (release.wait(), answers.put(label)), number)
    other.run_async(None, FEEDS, lambda _, label, __: answers.put(label), "other")
    try:
        assert answers.get(timeout=60) == "other"
    finally:
        release.set()
    assert sorted(answers.get(timeout=60) for _ in range(20)) == list(range(20))


def test_a_callback_that_raises_is_reported_and_later_ones_are_called():
    result = succeeds(f"""{PRELUDE}
for _ in range(8):
    session.run_async(None, feeds, lambda *_: 1 / 0, None)
session.run_async(None, feeds, lambda *_: print("called"), None)
""")
    assert result.stdout == "called\n"
    assert result.stderr.count("ZeroDivisionError") == 8
