"""The two libraries that offer ONNX Runtime's C API, and its own header."""

import asyncio
import functools
import importlib.util
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import sardonyx

ROOT = Path(__file__).resolve().parents[3]
BUILD = ROOT / os.environ.get("SARDONYX_BUILD_DIR", "build")
OURS = Path(sardonyx.__file__).parent / "capi/libonnxruntime.so.1"
HEADER_VERSION = "1.24.2"

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sardonyx-tests"


def call(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def theirs():
    [library] = Path(importlib.util.find_spec("onnxruntime").origin).parent.glob("capi/libonnxruntime.so*")
    return library


async def _install_package(folder):
    import rattler

    wanted = [f"onnxruntime-cpp =={HEADER_VERSION} *_cpu"]
    gateway = rattler.Gateway(cache_dir=folder / "cache")
    # The headers are the same on every processor.
    [records] = await gateway.query(["conda-forge"], ["linux-64"], wanted, recursive=False)
    await rattler.install(records[:1], folder / "env", cache_dir=folder / "cache", show_progress=False)


@functools.cache
def header_folder():
    """The headers of conda-forge's onnxruntime-cpp, which are fetched once."""
    folder = _CACHE / f"onnxruntime-headers-{HEADER_VERSION}"
    if folder.exists():
        return folder
    _CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=_CACHE) as scratch:
        asyncio.run(_install_package(Path(scratch)))
        shutil.copytree(f"{scratch}/env/include/onnxruntime/core/session", f"{scratch}/headers")
        try:
            Path(scratch, "headers").rename(folder)
        except OSError:
            # Another process of the tests may have been quicker.
            if not folder.exists():
                raise
    return folder
