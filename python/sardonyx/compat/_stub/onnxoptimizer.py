"""Stands in for onnxoptimizer, and forwards to Sardonyx."""

import importlib

# The stub beside this one knows how to find Sardonyx.
importlib.import_module("onnxruntime")
importlib.import_module("sardonyx.compat._importer").replace_stub(__name__)
