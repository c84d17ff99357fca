"""`sardonyx stand-in`, with its wheel installed by pip where ONNX Runtime is not."""

import json
import sys
import venv
from pathlib import Path

import numpy as np
import pytest

import sardonyx
from c_library import call
from interpreter import python

#: As onnxruntime-genai finds the library before it imports the package, and embed-anything afterwards.
LIBRARIES = """
import ctypes, glob, importlib.util, os
def release(folder):
    library = ctypes.CDLL(glob.glob(os.path.join(folder, "capi", "libonnxruntime.so*"))[0])
    library.OrtGetApiBase.restype = ctypes.POINTER(ctypes.CFUNCTYPE(ctypes.c_char_p))
    return library.OrtGetApiBase()[1]().decode()
print(release(importlib.util.find_spec("onnxruntime").submodule_search_locations[0]))
import onnxruntime
print(release(importlib.util.find_spec("onnxruntime").submodule_search_locations[0]))
print(release(os.path.dirname(onnxruntime.__file__)), onnxruntime.__version__)
print("libsardonyx.so" in open("/proc/self/maps").read())
"""
FOUND = "1.32.0\n1.32.0\n1.32.0 1.32.0\nTrue\n"


def pip(folder, *arguments):
    return call(sys.executable, "-m", "pip", "--python", folder / "bin/python", *arguments)


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stand-in")
    report = json.loads(
        python("-m", "sardonyx", "stand-in", folder / "new", "--version", "1.22.0", "--json").stdout
    )
    assert Path(report["wheel"]).name.startswith("onnxruntime-1.22.0+sardonyx-py3-none-linux_")
    venv.create(folder, symlinks=True)
    [packages] = folder.glob("lib/*/site-packages")
    for module in (np, sardonyx):
        (packages / module.__name__).symlink_to(Path(module.__file__).parent)
    (packages / "dependant.egg-info").write_text(
        "Metadata-Version: 2.1\nName: dependant\nVersion: 1\nRequires-Dist: onnxruntime==1.22.0\n"
    )
    pip(folder, "install", "--no-index", report["wheel"])
    return folder


def test_it_satisfies_a_dependant(environment):
    assert "No broken requirements" in pip(environment, "check")
    assert "already satisfied" in pip(environment, "install", "--no-index", "onnxruntime==1.22.0")


def test_it_forwards_that_package_alone(environment):
    code = """
from onnxruntime.capi.onnxruntime_pybind11_state import Fail
import importlib.metadata, importlib.util, onnxruntime, sardonyx
assert Fail is sardonyx.Fail and onnxruntime.InferenceSession is sardonyx.InferenceSession
print(importlib.metadata.version("onnxruntime"), importlib.util.find_spec("onnxoptimizer"))
"""
    assert call(environment / "bin/python", "-c", code) == "1.22.0+sardonyx None\n"


def test_dependants_find_the_library_in_it(environment):
    assert call(environment / "bin/python", "-c", LIBRARIES) == FOUND


def test_dependants_find_the_library_under_the_launchers(tmp_path):
    (tmp_path / "script.py").write_text(LIBRARIES)
    assert python("-m", "sardonyx.compat", tmp_path / "script.py").stdout == FOUND
    assert python("-m", "sardonyx", "exec", sys.executable, tmp_path / "script.py").stdout == FOUND


@pytest.mark.parametrize("module", ["tools", "transformers.optimizer"])
def test_a_module_that_is_not_there_says_what_to_do(environment, module):
    code = f"try: import onnxruntime.{module}\nexcept ImportError as error: print(error)"
    assert f"has no onnxruntime.{module} of its own. Install ONNX" in call(
        environment / "bin/python", "-c", code
    )


@pytest.mark.parametrize("version", ["1.2+x", "../1", "1.02", "1\nName: other", ""])
def test_a_wrong_version_is_refused(tmp_path, version):
    result = python("-m", "sardonyx", "stand-in", tmp_path, "--version", version)
    assert (result.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "is not a release" in result.stderr
