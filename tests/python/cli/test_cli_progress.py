import json
import sys
import threading
import warnings

import numpy as np
import pytest

import sardonyx
from cli_models import save_identity
from labelled_data import ranked, save_flatten, save_folders
from sardonyx.cli._shared import progress_line

ERASE = "\r\x1b[K"


@pytest.fixture
def slow_cli(cli, monkeypatch):
    """Each run of a model lasts until progress has been shown twice more, and then warns."""
    shown = threading.Condition()
    write, run = progress_line._write, sardonyx.InferenceSession.run

    def noted_write(text):
        write(text)
        with shown:
            shown.notify_all()

    def slow_run(*arguments):
        with shown:
            assert shown.wait(20) and shown.wait(20)
        warnings.warn("slow", stacklevel=1)
        return run(*arguments)

    for name in ["_SECONDS_OF_SILENCE", "_SECONDS_BETWEEN_BARS", "_SECONDS_BETWEEN_LINES"]:
        monkeypatch.setattr(progress_line, name, 0.001)
    monkeypatch.setattr(progress_line, "_write", noted_write)
    monkeypatch.setattr(sardonyx.InferenceSession, "run", slow_run)
    return cli


@pytest.mark.parametrize(
    ("arguments", "line"),
    [
        (["bench", "--warmup", 0, "--runs", 2, "--provider", "CPUExecutionProvider"], "Provider 2/3"),
        (["evaluate", "data", "--stretch", "--batch-size", 1], r"Evaluating \x1b.onnx 1/2"),
        (["classify", "data/0/0.png", "data/1/1.png"], "Classifying 1/2"),
        (["run", "x.npy"], "Running"),
    ],
)
def test_a_log_gets_plain_lines(slow_cli, arguments, line):
    save_folders(ranked([0, 1], [0, 0]), [0, 1])
    np.save("x.npy", np.ones((1, 1, 1, 7), np.float32))
    outcome = slow_cli(arguments[0], save_flatten("\x1b.onnx"), *arguments[1:], "--json")
    assert outcome.status == 0 and json.loads(outcome.out)
    assert f"{line} (0:" in outcome.err
    assert all(each.startswith("sardonyx: ") and each.isprintable() for each in outcome.err.splitlines())


def test_a_terminal_gets_a_bar_that_leaves_nothing_behind(slow_cli, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    outcome = slow_cli("bench", save_identity(), "--warmup", 0, "--runs", 1, "--json")
    assert json.loads(outcome.out)["runs"] == 1
    assert f"1/2 [{'#' * 10:20}] 0:" in outcome.err
    left = [line.split(ERASE)[-1] for line in outcome.err.split("\n")]
    assert set(left) == {"sardonyx: warning: slow", ""}
