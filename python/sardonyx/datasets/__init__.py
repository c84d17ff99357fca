"""Tiny example models: sigmoid.onnx, mul_1.onnx and logreg_iris.onnx."""

from pathlib import Path

__all__ = ["get_example"]


def get_example(name: str) -> str:
    """The absolute path of an example."""
    examples = {path.name: path for path in Path(__file__).resolve().parent.glob("*.onnx")}
    if name not in examples:
        raise FileNotFoundError(f"There is no example {name!r}; there are {', '.join(sorted(examples))}.")
    return str(examples[name])
