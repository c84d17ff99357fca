"""Packages built on ONNX Runtime give the same results, unchanged, where only Sardonyx is installed."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import sardonyx

pytestmark = pytest.mark.slow

JOBS = Path(__file__).with_name("package_jobs.py")
PYTHON = Path(sys.prefix, "packages/bin/python")
#: One that has optimum and PyTorch, but not ONNX Runtime, and for whose version Sardonyx has been built.
OPTIMUM_PYTHON = os.environ.get("SARDONYX_OPTIMUM_PYTHON")


def files_for(job, folder):
    from skimage import data

    from real.real_models import VOICE, from_hub, speech

    if job == "magika":
        return [argparse.__file__, sys.executable, Path(data.data_dir, "astronaut.png")]
    if job == "rapidocr":
        return [Path(data.data_dir, "page.png")]
    if job == "piper":
        from_hub("rhasspy/piper-voices", f"{VOICE}.json")
        return [from_hub("rhasspy/piper-voices", VOICE)]
    if job == "faster_whisper":
        np.save(folder / "sound.npy", speech(16000))
        return [folder / "sound.npy"]
    names = [
        "onnx/model.onnx",
        "tokenizer.json",
        "tokenizer_config.json",
        "special_tokens_map.json",
        "config.json",
    ]
    return [[from_hub("Xenova/all-MiniLM-L6-v2", name) for name in names][-1].parent]


def run(python, arguments, library):
    paths = os.pathsep.join(filter(None, [str(library), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": paths, "ORT_DISABLE_TELEMETRY": "1"}
    result = subprocess.run([python, "-P", *arguments], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


def peer_for(python, folder):
    """A folder with ONNX Runtime alone, in the version that the other tests use."""
    import onnxruntime

    target = folder / "peer"
    pip = [python, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--target", target]
    subprocess.run([*pip, f"onnxruntime=={onnxruntime.__version__}"], check=True, capture_output=True)
    return target


@pytest.mark.parametrize("job", ["magika", "rapidocr", "piper", "faster_whisper", "fastembed", "optimum"])
def test_a_package_does_its_main_job(job, tmp_path):
    python = OPTIMUM_PYTHON if job == "optimum" else PYTHON
    if not python:
        pytest.skip("it needs PyTorch: set SARDONYX_OPTIMUM_PYTHON")
    assert subprocess.run([python, "-c", "import onnxruntime"], capture_output=True).returncode != 0
    arguments = [JOBS, job, *files_for(job, tmp_path)]
    ours = run(python, ["-m", "sardonyx.compat", *arguments], Path(sardonyx.__file__).parents[1])
    theirs = run(python, arguments, peer_for(python, tmp_path))
    assert (ours["runtime"], theirs["runtime"]) == ("sardonyx", "onnxruntime")
    assert ours["exact"] == theirs["exact"] != []
    np.testing.assert_allclose(ours["numbers"], theirs["numbers"], atol=1e-3 if job == "piper" else 1e-4)
