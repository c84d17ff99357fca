"""Stands in for ONNX Runtime, and forwards to Sardonyx."""

import importlib.machinery
import importlib.util
import sys
from pathlib import Path


def _import_enclosing_sardonyx() -> None:
    """`sardonyx exec` also reaches Pythons in which Sardonyx is not installed."""
    package = Path(__file__).parent.joinpath("../../..").resolve()
    if not any(Path(package, f"_core{suffix}").exists() for suffix in importlib.machinery.EXTENSION_SUFFIXES):
        raise ImportError(f"This onnxruntime forwards to Sardonyx. Install that for {sys.executable}.")
    spec = importlib.util.spec_from_file_location("sardonyx", package / "__init__.py")
    assert spec is not None and spec.loader is not None
    sys.modules["sardonyx"] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


if importlib.util.find_spec("sardonyx") is None:
    _import_enclosing_sardonyx()
importlib.import_module("sardonyx.compat._importer").replace_stub(__name__)
