"""`evaluate --ray` counts what the plain run counts."""

import contextlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from labelled_data import counts, ranked, save_flatten, save_folders
from ray_cluster import ADDRESS, UNSHARE, two_workers

pytestmark = pytest.mark.slow

TRUTHS, RANKS = np.random.default_rng(0).integers(0, 7, (2, 203))
PIXELS = ranked(TRUTHS, RANKS)
COUNTS = (203, (RANKS == 0).sum(), (RANKS < 5).sum())


@pytest.fixture(scope="module")
def cluster():
    trial = subprocess.run([*UNSHARE, "true"], capture_output=True, text=True)
    if trial.returncode:
        pytest.skip(f"namespaces are not permitted here: {trial.stderr.strip()}")
    with two_workers() as started:
        yield started


def start(cluster, *arguments):
    return cluster.start("-m", "sardonyx", "evaluate", "--ray", ADDRESS, "--json", *arguments)


def finish(job, status=0):
    out, err = job.communicate(timeout=300)
    assert job.returncode == status, err
    assert "Traceback" not in err and "sardonyx: warning" not in err
    return json.loads(out)


def without_speeds(report):
    rows = [{key: row[key] for key in row if "second" not in key} for row in report["models"]]
    return report | {"models": rows}


def wait_for(job, attempt):
    """The first true result of `attempt`, which must come while the job runs."""
    while job.poll() is None:
        with contextlib.suppress(OSError):
            if result := attempt():
                return result
        time.sleep(0.05)
    pytest.fail(f"the job ended first: {job.communicate()}")


def test_two_models_on_an_npz(cli, cluster):
    np.savez_compressed("data.npz", x=PIXELS.astype(np.float32), y=TRUTHS)
    arguments = [save_flatten(), save_flatten("fixed.onnx", (5, 7)), "data.npz", "--batch-size", 3]
    report = finish(start(cluster, *arguments))
    assert counts(report) == [COUNTS] * 2
    assert without_speeds(report) == without_speeds(cli.json("evaluate", *arguments))


def test_a_worker_is_killed_in_the_middle_of_its_task(cli, cluster):
    arguments = [save_flatten(), save_folders(PIXELS, TRUTHS), "--stretch", "--batch-size", 3]
    Path("data/2/broken.png").touch()
    plain = cli.json("evaluate", *arguments)
    assert (counts(plain), len(plain["unreadable"])) == ([COUNTS], 1)

    # An image becomes a pipe, which holds the worker that opens it. Its task has finished batches by then.
    files = [Path(entry.path).absolute() for name in range(7) for entry in os.scandir(f"data/{name}")]
    gate = files[4 * 24 + 13]
    gate.rename("image.png")
    os.mkfifo(gate)
    job = start(cluster, *arguments)
    pipe = wait_for(job, lambda: os.open(gate, os.O_WRONLY | os.O_NONBLOCK))
    (worker,) = wait_for(job, lambda: cluster.processes_reading(gate))
    assert Path(f"/proc/{worker}/cmdline").read_bytes().startswith(b"ray::MapWorker")
    Path("image.png").replace(gate)
    os.kill(worker, signal.SIGKILL)
    # Nothing was written to the pipe, so only a second attempt at the task can count this image.
    report = finish(job)
    os.close(pipe)
    assert without_speeds(report) == without_speeds(plain)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            [],
            "on a Ray worker: {}/m.onnx: the data has the class '7', "
            "and the model's 7 classes go from 0 to 6",
        ),
        (["--threads", 2], "a worker needs 2 CPU, and no node of the Ray cluster has that"),
        (["--ray", "127.0.0.1:1"], "Ray at 127.0.0.1:1: Connection refused"),
    ],
    ids=["worker", "resources", "address"],
)
def test_an_error_names_its_cause(cli, cluster, options, message):
    np.savez("data.npz", x=PIXELS, y=TRUTHS + 1)
    job = start(cluster, save_flatten(), "data.npz", *options)
    assert finish(job, status=2) == {"error": message.format(Path.cwd())}
