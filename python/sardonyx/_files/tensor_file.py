"""Files that hold one ONNX TensorProto, such as the input_0.pb of a model's test data."""

import os
from typing import Any

from numpy.typing import ArrayLike, NDArray

from sardonyx import _core


def load_tensor(path: str | os.PathLike[str]) -> NDArray[Any]:
    return _core.load_named_tensor(path)[1]


def save_tensor(path: str | os.PathLike[str], array: ArrayLike, name: str = "") -> None:
    _core.save_tensor(path, array, name)
