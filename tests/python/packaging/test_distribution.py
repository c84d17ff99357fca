"""What the packager puts in the sdist and the wheel. `make test-installs` also compiles and runs them."""

import json
import shlex
import subprocess
import sys
import zipfile

import pytest

from c_library import BUILD, ROOT, call


@pytest.mark.slow
def test_a_wheel_built_from_the_sdist_has_every_file_of_the_package(tmp_path):
    options = ["--no-isolation", "-Cwheel.cmake=false", "-Cwheel.py-api=py3", "--outdir", tmp_path]
    subprocess.run([sys.executable, "-m", "build", *options, ROOT], check=True)
    [wheel] = tmp_path.glob("*.whl")
    tracked = subprocess.check_output(["git", "ls-files", "sardonyx"], cwd=ROOT / "python", text=True).split()
    assert "sardonyx/__init__.py" in tracked
    with zipfile.ZipFile(wheel) as archive:
        assert set(tracked) - set(archive.namelist()) == set()


@pytest.mark.slow
def test_the_extension_keeps_to_the_stable_abi():
    # nanobind's headers allow it with any version of Python if its own library is declared to be elsewhere.
    defines = ["Py_LIMITED_API=0x030B0000", "NB_BACKEND_MODULE=elsewhere"]
    commands = json.loads((BUILD / "compile_commands.json").read_text())
    units = [each for each in commands if "/_core.dir/" in each["command"]]
    assert units
    for unit in units:
        compiler = shlex.split(unit["command"].partition(" -o ")[0])
        call(*compiler, "-fsyntax-only", *(f"-D{each}" for each in defines), unit["file"], cwd=BUILD)
