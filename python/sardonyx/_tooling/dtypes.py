"""NumPy's types by name. ml_dtypes is slow to import, so only a model with one of its types waits for it."""

from typing import Any

import numpy as np


def register_narrow_types() -> None:
    """Teaches NumPy the names of bfloat16 and the other narrow types."""
    import ml_dtypes  # noqa: F401


def numpy_dtype(name: str) -> np.dtype[Any]:
    if name not in np.sctypeDict:
        register_narrow_types()
    return np.dtype(name)
