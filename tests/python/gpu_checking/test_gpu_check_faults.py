"""`make gpu-check` notices each kind of fault, which the emulator is told to have."""

import os
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from formulas import formula_model
from gpu_checks import compare, self_test
from models import normal
from on_gpu import Emulator

ROOT = Path(__file__).parents[3]
EMULATOR = ROOT / os.environ.get("SARDONYX_BUILD_DIR", "build") / "libsardonyx_emulator.so"


@pytest.fixture(autouse=True)
def emulator(monkeypatch, capsys):
    monkeypatch.setenv("SARDONYX_CUDA_LIBRARY", str(EMULATOR))
    assert self_test.main() == 0
    capsys.readouterr()
    with Emulator(EMULATOR) as opened:
        yield opened


def passes(folder, text="y = MatMul(x, w)"):
    model = formula_model(text, {"x": normal(0, 2, 8)}, {"w": normal(1, 8, 8), "axis": [1]})
    onnx.save(model, folder / "layer.onnx")
    return compare.check(folder / "layer.onnx", length=8)


def python(*arguments, cwd=None):
    paths = os.pathsep.join(str(ROOT / folder) for folder in ("python", "benchmarks"))
    environment = os.environ | {"PYTHONPATH": paths, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, check=False)


def run_isolated(folder, tests, *options):
    (folder / "test_it.py").write_text(f"import os, time, pytest, sardonyx\n{tests}")
    plugins = ["-p", "xdist.plugin", "--numprocesses=1", "-p", "gpu_checks.isolation"]
    return python("-m", "pytest", "-q", *plugins, *options, cwd=folder)


def test_a_sound_model_passes(tmp_path, capsys):
    assert passes(tmp_path)
    assert [line.partition(": error ")[0] for line in capsys.readouterr().out.splitlines()] == [
        "* layer fp32",
        "* layer fp16",
    ]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("switch", "value", "complaints"),
    [
        ("refuses_recording", 1, ["a graph could NOT be recorded", "NO graph was replayed"]),
        ("refusal", 2, ["SLOW: plain sums in 1 nodes"]),
        ("works_badly", 1, ["SLOW: cuDNN's last resort in 1 nodes"]),
        ("spoils_libraries", 1, ["WRONG"]),
        ("spoils_replays", 1, ["WRONG"]),
    ],
)
def test_a_faulty_device_fails_a_model(switch, value, complaints, emulator, tmp_path, capsys):
    emulator.set(switch, value)
    assert not passes(tmp_path)
    printed = capsys.readouterr().out
    assert [complaint for complaint in complaints if complaint not in printed] == []


def test_a_node_on_the_host_fails_a_model(tmp_path, capsys):
    assert not passes(tmp_path, "p = MatMul(x, w) y = ReduceProd(p, axis)")
    assert "NOT wholly on the device: its steps are ReduceProd, Region" in capsys.readouterr().out


def test_a_failed_self_test_fails_its_step():
    spoil = f"word = ctypes.CDLL({str(EMULATOR)!r}).sardonyx_emulator_word; word.restype = ctypes.c_void_p"
    spoil += "; ctypes.c_int64.from_address(word(b'spoils_libraries')).value = 1"
    done = python("-c", f"import ctypes; {spoil}; from gpu_checks import self_test; exit(self_test.main())")
    assert (done.returncode, done.stdout[:2], "checks passed" in done.stdout) == (1, "* ", False)


def test_a_lasting_error_costs_only_its_test(tmp_path):
    tests = """
def test_plain_failure():
    os.environ["IS_THE_SAME_PROCESS"] = "1"
    assert 1 == 2

def test_lasting_error():
    assert "IS_THE_SAME_PROCESS" in os.environ
    os.environ["SARDONYX_CUDA_LIBRARY"] = "absent"
    pytest.fail("an illegal address")

def test_the_next():
    assert sardonyx.get_device() == "GPU"
"""
    done = run_isolated(tmp_path, tests)
    assert (done.returncode, "* tests: 1 passed, 2 failed, 0 skipped" in done.stdout) == (1, True)
    assert "Failed: an illegal address" in done.stdout


def test_a_hang_costs_only_its_test(tmp_path):
    tests = "def test_hang(): time.sleep(600)\ndef test_the_next(): pass"
    done = run_isolated(tmp_path, tests, "--hang-seconds=2")
    assert (done.returncode, "* tests: 1 passed, 1 failed, 0 skipped" in done.stdout) == (1, True)
    assert "in test_hang" in done.stderr


def test_skipped_tests_are_no_success(tmp_path):
    done = run_isolated(tmp_path, "def test_it(): pytest.skip('there is no GPU')")
    assert (done.returncode, "Most tests were skipped" in done.stdout) == (1, True)
