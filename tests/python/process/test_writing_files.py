"""A file that Sardonyx writes is the old one or the new one, whole, and nothing else is left behind."""

import contextlib
import io
import os
import resource
import signal
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import sardonyx
from formulas import formula_model
from interpreter import python, succeeds
from models import load, normal
from sardonyx import debug
from sardonyx.cli import main

X = normal(0, 3000)


@pytest.fixture(autouse=True)
def in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(formula_model("y = Add(x, w)", {"x": X}, {"w": X}), "m.onnx")
    np.save("x.npy", X)


def contents():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@contextlib.contextmanager
def limited(kind, most):
    old = resource.getrlimit(kind)
    resource.setrlimit(kind, (most, old[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, old)


def chain(length, last="Neg(t{})"):
    steps = " ".join(f"t{index + 1} = Sin(t{index})" for index in range(length))
    return load(
        formula_model(f"t0 = Cos(x) {steps} y = {last.format(length)}", {"x": X[:4]}, {"w": X[:, None]})
    )


@pytest.mark.parametrize(
    "command",
    [
        *(f"run m.onnx x.npy -o {output}" for output in ["y.npy", "y.npz", "y.pb", "folder"]),
        "run m.onnx x.npy --dump folder",
        "profile m.onnx --runs 1 --html page.html",
    ],
)
def test_a_full_disk_loses_nothing(command, capsys, monkeypatch):
    monkeypatch.setattr(sardonyx._core, "measure_cpu_limits", lambda _: (1e9, 1e9))
    assert main(command.split()) == 0
    np.save("x.npy", -X)
    before = contents()
    with limited(resource.RLIMIT_FSIZE, 1000):
        status = main(command.split())
    assert (status, contents()) == (2, before)
    error = capsys.readouterr().err
    assert f"Cannot write '{command.split()[-1]}" in error and "File too large" in error


def test_a_trace_is_never_left_in_part():
    session = sardonyx.InferenceSession("m.onnx", sardonyx.SessionOptions(enable_profiling=True))
    session.run(None, {"x": X})
    before = contents()
    with limited(resource.RLIMIT_FSIZE, 100), pytest.raises(sardonyx.Fail, match="File too large"):
        session.end_profiling()
    assert contents() == before


@pytest.mark.parametrize("has_few_descriptors", [False, True])
def test_a_dump_is_replaced_as_a_whole(has_few_descriptors):
    most = max(map(int, os.listdir("/proc/self/fd"))) + (10 if has_few_descriptors else 200)
    with limited(resource.RLIMIT_NOFILE, most):
        debug.dump(chain(30), {"x": X[:4]}, "dump")
        Path("dump/mine.tensorproto").write_text("not in the index")
        before, large_at_last = contents(), chain(25, "Mul(t{}, w)")
        with limited(resource.RLIMIT_FSIZE, 10_000), pytest.raises(sardonyx.Fail, match=r"y\.tensorproto"):
            debug.dump(large_at_last, {"x": X[4:8]}, "dump")
        assert contents() == before
        paths = debug.dump(chain(20), {"x": X[4:8]}, "dump")
    assert set(os.listdir("dump")) == {
        "index.json",
        "mine.tensorproto",
        *(path.name for path in paths.values()),
    }
    assert sardonyx.load_tensor(paths["x"]).tolist() == X[4:8].tolist()


def test_outputs_of_an_earlier_run_are_pointed_out(capsys):
    Path("folder").mkdir()
    Path("folder/output_1.pb").write_text("old")
    assert main(["run", "m.onnx", "x.npy", "-o", "folder"]) == 0
    assert "not from this run: output_1.pb" in capsys.readouterr().err
    assert Path("folder/output_1.pb").read_text() == "old"


@pytest.mark.parametrize(
    ("number", "options"),
    [
        (signal.SIGKILL, []),
        (signal.SIGTERM, []),
        (signal.SIGTERM, ["--external-data"]),
        (signal.SIGHUP, ["--external-data"]),
    ],
)
def test_a_signal_leaves_nothing_of_a_model_that_is_being_compared(number, options):
    before = contents()
    code = f"""
import os, signal, threading, sardonyx.cli
from sardonyx._files.staged_model import StagedModel
signal.signal(signal.SIGHUP, signal.SIG_DFL)
StagedModel.commit = lambda _: (os.kill(os.getpid(), {number:d}), threading.Event().wait(60))
sardonyx.cli.main(["optimize", "m.onnx", "m.onnx", *{options}])
"""
    assert (python("-c", code).returncode, contents()) == (-number, before)


def test_signals_stay_the_programs_own():
    succeeds("""
import os, pathlib, signal
from sardonyx._files.writing import FileSet
def handled(): return [line for line in open("/proc/self/status") if line.startswith("SigCgt")]
heard = []
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # nohup would have it ignored.
signal.signal(signal.SIGTERM, lambda *_: heard.append(1))
before = handled()
with FileSet() as files:
    files.add(pathlib.Path("kept")).take_provisional_name()
    os.kill(os.getpid(), signal.SIGTERM)
    if (child := os.fork()) == 0:
        signal.raise_signal(signal.SIGHUP)
        os._exit(0)
    assert os.WIFSIGNALED(os.waitpid(child, 0)[1])
assert heard and handled() == before and os.path.exists("kept")
""")


def test_permissions_and_links_are_kept():
    Path("deep").mkdir()
    Path("link").symlink_to("deep/link")
    Path("deep/link").symlink_to("../" + (name := "n" * 255))
    sardonyx.save_tensor("link", X[:1])
    assert Path(name).stat().st_mode == Path("x.npy").stat().st_mode
    Path(name).chmod(0o604)
    with open(name, "rb") as reader:
        sardonyx.save_tensor("link", X)
        assert len(reader.read()) < 100
    assert sardonyx.load_tensor(name).tolist() == X.tolist()
    assert Path("link").is_symlink() and stat.S_IMODE(Path(name).stat().st_mode) == 0o604


def test_a_read_only_file_is_refused_and_a_closed_folder_is_no_obstacle():
    Path("closed").mkdir()
    for name, permissions in {"closed/open.pb": 0o666, "read_only.pb": 0o444}.items():
        Path(name).write_bytes(bytes(50_000))
        Path(name).chmod(permissions)
    Path("closed").chmod(0o555)
    Path().chmod(0o777)
    succeeds("""
import os, numpy as np, pytest, sardonyx
folder = os.open(".", os.O_RDONLY)
sardonyx.save_tensor(os.devnull, np.arange(3))
if os.getuid() == 0:
    os.seteuid(65534)
sardonyx.save_tensor(f"/proc/self/fd/{folder}/closed/open.pb", np.arange(3))
with pytest.raises(sardonyx.Fail, match="Permission denied"):
    sardonyx.save_tensor(f"/proc/self/fd/{folder}/read_only.pb", np.arange(3))
""")
    assert sardonyx.load_tensor("closed/open.pb").tolist() == [0, 1, 2]
    assert Path("read_only.pb").read_bytes() == bytes(50_000)


def test_pipes_and_descriptors_are_written_in_place():
    os.mkfifo("pipe.npz")
    with ThreadPoolExecutor() as pool:
        received = pool.submit(Path("pipe.npz").read_bytes)
        assert main(["run", "m.onnx", "x.npy", "-o", "pipe.npz"]) == 0
    assert np.load(io.BytesIO(received.result()))["y"].tolist() == (X + X).tolist()
    assert Path("pipe.npz").is_fifo()
    with open("held", "w+b") as held:
        sardonyx.save_tensor(f"/dev/fd/{held.fileno()}", X, "name")
        assert onnx.TensorProto.FromString(held.read()).name == "name"


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("absent/t.pb", "No such file"),
        (".", "Is a directory"),
        ("n" * 256, "too long"),
        ("loop", "symbolic links"),
        ("", "No such file"),
    ],
)
def test_bad_destinations(path, cause):
    Path("loop").symlink_to("loop")
    before = contents()
    with pytest.raises(sardonyx.Fail, match=cause):
        sardonyx.save_tensor(path, X)
    assert contents() == before
