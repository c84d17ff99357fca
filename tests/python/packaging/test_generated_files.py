"""The files that tools/ generates are current."""

import runpy
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[3] / "tools"


@pytest.mark.parametrize(
    "script", ["generate_signatures.py", "generate_operator_table.py", "generate_surface.py"]
)
def test_is_current(script):
    generator = runpy.run_path(str(TOOLS / script))
    advice = f"run tools/{script}, with the release of onnx that requirements/ names"
    assert generator["OUTPUT"].read_text() == generator["render"](), advice
