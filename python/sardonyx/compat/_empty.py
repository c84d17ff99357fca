"""Stands for a package of ONNX Runtime of which only submodules are offered."""

__all__: list[str] = []
