"""libsardonyx_cuda.so, as far as it can be tested without a GPU."""

import ctypes
import os
import struct
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
LIBRARY = ROOT / os.environ.get("SARDONYX_BUILD_DIR", "build") / "libsardonyx_cuda.so"
PTX, MACHINE_CODE = 1, 2

pytestmark = pytest.mark.skipif(not LIBRARY.exists(), reason="Sardonyx was built without a CUDA toolkit")


def call(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def has_driver():
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def test_it_holds_code_from_turing_to_blackwell_and_ptx_for_jetsons_and_later_gpus(tmp_path):
    call("objcopy", "-O", "binary", "--only-section=.nv_fatbin", LIBRARY, tmp_path / "fatbin")
    data = (tmp_path / "fatbin").read_bytes()
    magic, offset, size = struct.unpack_from("<I2xHQ", data)
    assert magic == 0xBA55ED50
    end, images = offset + size, set()
    while offset < end:
        kind, header_size, size, architecture = struct.unpack_from("<H2xIQ12xI", data, offset)
        images.add((kind, architecture))
        offset += header_size + size
    assert images == {(MACHINE_CODE, gpu) for gpu in (75, 80, 90, 100, 120)} | {(PTX, 80), (PTX, 90)}


def test_it_exports_only_its_entry():
    assert call("nm", "-D", "--defined-only", "-j", LIBRARY).split() == ["sardonyx_open_backend"]


@pytest.mark.skipif(has_driver(), reason="this machine has an NVIDIA driver")
def test_without_a_driver_it_warns_once_and_the_cpu_runs():
    script = """
import warnings, numpy, sardonyx
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    model = sardonyx.datasets.get_example("mul_1.onnx")
    session = sardonyx.InferenceSession(model, providers=["CUDAExecutionProvider"])
    print(session.get_providers(), session.run(None, {"X": numpy.ones((3, 2), "f")})[0].sum())
print(*(warning.message for warning in caught), sep="\\n")
"""
    # In a process of its own, so that it finds the library as a user's does.
    environment = {name: value for name, value in os.environ.items() if name != "SARDONYX_CUDA_LIBRARY"}
    outcome, *warnings = call(sys.executable, "-c", script, env=environment).splitlines()
    assert outcome == "['CPUExecutionProvider'] 21.0"
    assert len(warnings) == 1
    assert "'CUDAExecutionProvider'" in warnings[0]
    assert "No NVIDIA driver was found" in warnings[0]
