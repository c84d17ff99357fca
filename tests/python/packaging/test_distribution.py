"""What the packager puts in the sdist and the wheel. `make test-installs` also compiles and runs them."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]


@pytest.mark.slow
def test_a_wheel_built_from_the_sdist_has_every_file_of_the_package(tmp_path):
    options = ["--no-isolation", "-Cwheel.cmake=false", "--outdir", tmp_path]
    subprocess.run([sys.executable, "-m", "build", *options, ROOT], check=True)
    [wheel] = tmp_path.glob("*.whl")
    tracked = subprocess.check_output(["git", "ls-files", "sardonyx"], cwd=ROOT / "python", text=True).split()
    assert "sardonyx/__init__.py" in tracked
    with zipfile.ZipFile(wheel) as archive:
        assert set(tracked) - set(archive.namelist()) == set()
