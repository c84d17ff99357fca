"""The modules in which ONNX Runtime keeps its classes, for code that imports them from there."""

from sardonyx.capi import onnxruntime_pybind11_state

__all__ = ["onnxruntime_pybind11_state"]
