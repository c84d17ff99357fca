"""Every test here runs on the emulator, and again on a GPU where there is one."""

import os
import shutil
from pathlib import Path

import pytest

import sardonyx
from on_gpu import CUDA, Emulator

EMULATOR = (
    Path(__file__).parents[3] / os.environ.get("SARDONYX_BUILD_DIR", "build") / "libsardonyx_emulator.so"
)


@pytest.fixture(autouse=True, params=["emulator", "device"])
def backend(request, monkeypatch):
    if request.param == "emulator":
        monkeypatch.setenv("SARDONYX_CUDA_LIBRARY", str(EMULATOR))
        assert CUDA in sardonyx.get_available_providers(), f"{EMULATOR} has not been built"
    elif CUDA not in sardonyx.get_available_providers():
        pytest.skip("there is no GPU")
    return request.param


@pytest.fixture
def emulator(backend):
    if backend != "emulator":
        pytest.skip("only the emulator shows this")
    with Emulator(EMULATOR) as opened:
        yield opened


@pytest.fixture
def new_emulator(emulator, tmp_path, monkeypatch):
    """A GPU that this process has not opened yet."""
    path = shutil.copy(EMULATOR, tmp_path)
    monkeypatch.setenv("SARDONYX_CUDA_LIBRARY", path)
    with Emulator(path) as opened:
        yield opened
