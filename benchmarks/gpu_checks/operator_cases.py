"""One case for each kind of work that our own GPU kernels do, at sizes that real models have."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch.nn import functional

Shape = tuple[int, ...]

TEXT, SCORES, LOGITS = (32, 512, 768), (8, 12, 197, 197), (64, 50257)
IMAGE, LATENT, CLASSES = (32, 256, 56, 56), (2, 320, 128, 128), (8, 21, 512, 512)
PIXELS = (32, 112, 112, 64)
"""An image with its channels last."""


@dataclass
class Case:
    name: str
    nodes: str
    """In ONNX's syntax. They make `y`."""
    inputs: dict[str, Shape]
    in_pytorch: Callable[..., torch.Tensor]
    """Takes the inputs, and then the weights."""
    weights: dict[str, Shape] = field(default_factory=dict)


def ints(name: str, *values: int) -> str:
    return f"{name} = Constant<value_ints = {list(values)}>()  "


def transposition(name: str, shape: Shape, *order: int) -> Case:
    nodes = f"y = Transpose<perm = {list(order)}>(x)"
    return Case(name, nodes, {"x": shape}, lambda x: x.permute(order).contiguous())


def softmax(name: str, shape: Shape, axis: int) -> Case:
    return Case(name, f"y = Softmax<axis = {axis}>(x)", {"x": shape}, lambda x: x.softmax(axis))


def mean(name: str, shape: Shape, *axes: int) -> Case:
    nodes = ints("axes", *axes) + "y = ReduceMean<keepdims = 0>(x, axes)"
    return Case(name, nodes, {"x": shape}, lambda x: x.mean(axes))


def layer_norm(name: str, shape: Shape) -> Case:
    def normalize(x: torch.Tensor, scale: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        return functional.layer_norm(x, shape[-1:], scale, bias)

    weights = {"scale": shape[-1:], "bias": shape[-1:]}
    return Case(name, "y = LayerNormalization(x, scale, bias)", {"x": shape}, normalize, weights)


def group_norm(name: str, shape: Shape, groups: int) -> Case:
    nodes = f"y = GroupNormalization<num_groups = {groups}>(x, scale, bias)"
    weights = {"scale": shape[1:2], "bias": shape[1:2]}
    return Case(name, nodes, {"x": shape}, lambda x, *more: functional.group_norm(x, groups, *more), weights)


def on_pixels(
    name: str, nodes: str, shape: Shape, function: Callable[..., torch.Tensor], **weights: Shape
) -> Case:
    """The nodes make `z` of `image`, and both have their channels last in memory."""

    def in_pytorch(x: torch.Tensor, *more: torch.Tensor) -> torch.Tensor:
        return function(x.permute(0, 3, 1, 2), *more).permute(0, 2, 3, 1).contiguous()

    nodes = f"image = Transpose<perm = [0, 3, 1, 2]>(x)  {nodes}  y = Transpose<perm = [0, 2, 3, 1]>(z)"
    return Case(name, nodes, {"x": shape}, in_pytorch, weights)


def depthwise(width: int, shape: Shape) -> Case:
    channels, pad = shape[-1], width // 2
    return on_pixels(
        f"depthwise {width}x{width}",
        f"z = Conv<group = {channels}, pads = {[pad] * 4}>(image, w)",
        shape,
        lambda x, w: functional.conv2d(x, w, padding=pad, groups=channels),
        w=(channels, 1, width, width),
    )


def resize(mode: str, torch_mode: str) -> list[Case]:
    def nodes(source: str, target: str) -> str:
        scales = "scales = Constant<value_floats = [1.0, 1.0, 2.0, 2.0]>()"
        return f'{scales}  {target} = Resize<mode = "{mode}">({source}, "", scales)'

    def enlarge(x: torch.Tensor) -> torch.Tensor:
        return functional.interpolate(x, scale_factor=2, mode=torch_mode)

    return [
        Case(f"resize {mode}, planar", nodes("x", "y"), {"x": (8, 128, 80, 80)}, enlarge),
        on_pixels(f"resize {mode}, channels last", nodes("image", "z"), (8, 80, 80, 128), enlarge),
    ]


def attention(name: str, shape: Shape, is_causal: bool = False) -> Case:
    return Case(
        name,
        f"y = Attention<is_causal = {int(is_causal)}>(q, k, v)",
        dict.fromkeys("qkv", shape),
        lambda *inputs: functional.scaled_dot_product_attention(*inputs, is_causal=is_causal),
    )


CASES = [
    Case("gelu", "y = Gelu(x)", {"x": TEXT}, functional.gelu),
    Case("add", "y = Add(a, b)", {"a": TEXT, "b": TEXT}, torch.add),
    Case("add a row", "y = Add(a, b)", {"a": TEXT, "b": TEXT[-1:]}, torch.add),
    Case("scale planes", "y = Mul(a, b)", {"a": IMAGE, "b": (32, 256, 1, 1)}, torch.mul),
    Case("scale small planes", "y = Mul(a, b)", {"a": (128, 2048, 7, 7), "b": (2048, 1, 1)}, torch.mul),
    Case("scale pixels", "y = Mul(a, b)", {"a": PIXELS, "b": (32, 1, 1, 64)}, torch.mul),
    Case(
        "gated unit",
        "s = Swish(a)  y = Mul(s, b)",
        {"a": TEXT, "b": TEXT},
        lambda a, b: functional.silu(a) * b,
    ),
    transposition("channels last", IMAGE, 0, 2, 3, 1),
    transposition("channels first", PIXELS, 0, 3, 1, 2),
    transposition("three channels last", (64, 3, 224, 224), 0, 2, 3, 1),
    transposition("split heads", (32, 512, 12, 64), 0, 2, 1, 3),
    Case("concat", "y = Concat<axis = -1>(a, b)", {"a": TEXT, "b": TEXT}, lambda *both: torch.cat(both, -1)),
    softmax("softmax of 512", (8, 12, 512, 512), -1),
    softmax("softmax of 197", SCORES, -1),
    softmax("softmax of a vocabulary", LOGITS, -1),
    softmax("softmax of classes", CLASSES, 1),
    layer_norm("layer norm of 768", TEXT),
    layer_norm("layer norm of 96", (32, 56, 56, 96)),
    layer_norm("layer norm of 4096", (4096, 4096)),
    group_norm("group norm", LATENT, 32),
    group_norm("instance norm", (1, 32, 512, 512), 32),
    mean("mean of rows", TEXT, 2),
    mean("mean of tokens", TEXT, 1),
    mean("mean of small planes", (128, 2048, 7, 7), 2, 3),
    mean("mean of pixels", PIXELS, 1, 2),
    mean("mean of one image", (1, 256, 256, 64), 1, 2),
    mean("mean of everything", TEXT, 0, 1, 2),
    Case(
        "max pool, planar",
        "y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)",
        {"x": IMAGE},
        lambda x: functional.max_pool2d(x, 2),
    ),
    on_pixels(
        "max pool, channels last",
        "z = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(image)",
        PIXELS,
        lambda x: functional.max_pool2d(x, 3, 2, 1),
    ),
    depthwise(3, (32, 56, 56, 144)),
    depthwise(5, (32, 28, 28, 240)),
    depthwise(7, (32, 56, 56, 96)),
    *resize("nearest", "nearest"),
    *resize("linear", "bilinear"),
    attention("attention of 128", (32, 12, 128, 64)),
    attention("attention of 197", (32, 12, 197, 64)),
    attention("attention of 4096", (2, 8, 4096, 40)),
    attention("causal attention of 2048", (1, 32, 2048, 128), is_causal=True),
]
