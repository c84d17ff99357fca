"""Makes `import onnxruntime` and `import onnxoptimizer` give Sardonyx, so that their users run unchanged."""

import sys

from sardonyx.compat._importer import STUB_FOLDER, VERSIONS, take_over

__all__ = ["install"]


def install() -> None:
    """Call this before anything imports onnxruntime. It holds for the process and its workers."""
    for package in VERSIONS:
        take_over(package)
    # A spawned worker inherits sys.path, but not the importer. The folder also answers importlib.metadata,
    # for packages that would otherwise install ONNX Runtime. The first entry stays the script's folder.
    if str(STUB_FOLDER) not in sys.path:
        sys.path.insert(1, str(STUB_FOLDER))
