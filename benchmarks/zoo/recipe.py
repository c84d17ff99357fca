"""A model together with what the exporters need to know about it."""

from dataclasses import dataclass

import torch
from torch import nn

Axes = dict[int, str]
"""The names of a tensor's dynamic axes."""


@dataclass
class Recipe:
    module: nn.Module
    inputs: dict[str, tuple[torch.Tensor, Axes]]
    outputs: dict[str, Axes]

    @property
    def example(self) -> tuple[torch.Tensor, ...]:
        return tuple(tensor for tensor, _ in self.inputs.values())
