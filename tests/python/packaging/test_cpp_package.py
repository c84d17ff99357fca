"""The C++ example, built against the installed package as a user would build it."""

import os
import subprocess
from pathlib import Path

import numpy as np

import sardonyx

ROOT = Path(__file__).resolve().parents[3]
BUILD = ROOT / os.environ.get("SARDONYX_BUILD_DIR", "build")


def call(*command):
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_example_builds_against_the_installed_package(tmp_path):
    prefix, build = tmp_path / "prefix", tmp_path / "build"
    call("cmake", "--install", BUILD, "--prefix", prefix)
    call("cmake", "-G", "Ninja", "-S", ROOT / "examples/cpp", "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    call("cmake", "--build", build)

    sardonyx.save_tensor(tmp_path / "x.pb", np.full((3, 2), 2, np.float32))
    printed = call(build / "run_model", sardonyx.datasets.get_example("mul_1.onnx"), tmp_path / "x.pb")
    assert printed == "Y: tensor(float) 2 4 6 8 10 12\n"


def test_the_extension_leaves_the_choice_of_the_cpp_runtime_to_the_interpreter():
    entries = call("readelf", "--dynamic", sardonyx._core.__file__)
    assert "(RPATH)" in entries
    assert "(RUNPATH)" not in entries
