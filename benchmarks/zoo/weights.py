"""Random weights that behave like trained ones.

A fresh model has zero biases, unit scales and activations that fade with depth. A runtime could drop
those terms, or meet denormals, and an output check would not notice.
"""

import torch
from torch import nn

from .recipe import Recipe


@torch.no_grad()
def randomize(recipe: Recipe) -> None:
    module = recipe.module.eval()
    for name, parameter in module.named_parameters():
        if name.endswith("layer_scale"):
            parameter.uniform_(0.1, 0.5)
        elif name.endswith("bias"):
            parameter.normal_(0, 0.1)
        elif parameter.ndim == 1:
            parameter.uniform_(0.7, 1.3)
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
        elif isinstance(layer, nn.Linear):
            nn.init.normal_(layer.weight, 0, layer.in_features**-0.5)
    _calibrate_batch_norms(recipe)


def _calibrate_batch_norms(recipe: Recipe) -> None:
    def take_statistics(norm: nn.BatchNorm2d, inputs: tuple[torch.Tensor]) -> None:
        # Centring fully would make a deep random network chaotic, amplifying rounding errors at each layer.
        norm.running_mean.copy_(0.25 * inputs[0].mean((0, 2, 3)))
        power = inputs[0].square().mean((0, 2, 3))
        norm.running_var.copy_((power + power.mean()) / 2)

    norms = [layer for layer in recipe.module.modules() if isinstance(layer, nn.BatchNorm2d)]
    hooks = [norm.register_forward_pre_hook(take_statistics) for norm in norms]
    if hooks:
        recipe.module(*recipe.example)
    for hook in hooks:
        hook.remove()
