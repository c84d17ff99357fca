"""Sessions on the GPU, and how near their outputs must be."""

from pathlib import Path

import sardonyx

CUDA = "CUDAExecutionProvider"
TOLERANCES = {"fp32": 1e-4, "fp16": 2e-2}
"""Of the relative L2 error against a reference in fp32, for each precision."""


def open_session(path: Path | str, **options: str) -> sardonyx.InferenceSession:
    """Raises if the provider cannot be used, lest the CPU pass in its place."""
    return sardonyx.InferenceSession(path, providers=[(CUDA, options)], enable_fallback=False)


if __name__ == "__main__":
    open_session(sardonyx.datasets.get_example("mul_1.onnx"))
