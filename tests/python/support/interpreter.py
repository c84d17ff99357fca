"""Running a fresh Python that imports the Sardonyx under test."""

import os
import subprocess
import sys
from pathlib import Path

import sardonyx


def python(*arguments, cwd=None):
    environment = os.environ | {"PYTHONPATH": str(Path(sardonyx.__file__).parents[1])}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, check=False)


def succeeds(code):
    result = python("-c", code)
    assert result.returncode == 0, result.stderr
    return result
