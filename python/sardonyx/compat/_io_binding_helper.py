"""The part of onnxruntime.transformers.io_binding_helper that other packages import."""

import importlib
from typing import Any

import numpy as np

__all__ = ["TypeHelper"]

_RENAMED = {"float": "float32", "double": "float64"}
_SAME = {"bool", "float16", "int8", "int16", "int32", "int64", "uint8"}


def _element_name(ort_type: str, others: frozenset[str] = frozenset()) -> str:
    name = ort_type.removeprefix("tensor(").removesuffix(")")
    if name not in _RENAMED.keys() | _SAME | others:
        raise ValueError(f"There is no counterpart of the type {ort_type}.")
    return _RENAMED.get(name, name)


class TypeHelper:
    """Between the types that NodeArg.type names and those of NumPy and PyTorch."""

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> type[Any]:
        return np.dtype(_element_name(ort_type)).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return getattr(importlib.import_module("torch"), _element_name(ort_type, frozenset({"bfloat16"})))
