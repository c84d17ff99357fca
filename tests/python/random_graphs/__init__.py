"""Seeded random graphs, with the outputs that onnx.reference gives for them."""

from random_graphs.graph import RandomGraph, Rejected
from random_graphs.steps import generate

__all__ = ["RandomGraph", "Rejected", "generate"]
