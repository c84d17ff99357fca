"""The rows of the table: a model, and the calls that are timed on it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .models import make_feeds, write_sigmoid
from .workloads import Decode, NewLengths, Repeat, Workload

HEADLINE = [
    "resnet18",
    "vgg11",
    "resnet50",
    "efficientnet_b0",
    "mobilenet_v2",
    "convnext_tiny",
    "bert_base",
    "minilm_l6",
    "vit_b_16",
]


def repeat(path: Path, batch: int = 1, calls: int = 1) -> Workload:
    return Repeat(make_feeds(path, batch), calls)


def new_lengths(path: Path) -> Workload:
    return NewLengths(make_feeds(path, length=NewLengths.longest))


def decode(path: Path) -> Workload:
    return Decode(make_feeds(path, length=Decode.longest, past=Decode.longest))


@dataclass
class Row:
    name: str
    path: Path
    make_workload: Callable[[Path], Workload] = repeat


def list_rows(folder: Path, scratch: Path) -> list[Row]:
    """The standard rows whose models are in `folder`, then a row for each other model there."""
    write_sigmoid(scratch / "sigmoid.onnx")
    rows = [Row(name, folder / f"{name}.onnx") for name in HEADLINE]
    for name, batch in [("resnet50", 32), ("mobilenet_v2", 32), ("minilm_l6", 32), ("vgg11_cifar", 100)]:
        rows.append(Row(f"{name} batch {batch}", folder / f"{name}.onnx", partial(repeat, batch=batch)))
    rows += [
        Row("minilm_l6 new lengths", folder / "minilm_l6.onnx", new_lengths),
        Row("distilgpt2 decoding", folder / "distilgpt2.onnx", decode),
        Row("sigmoid call", scratch / "sigmoid.onnx", partial(repeat, calls=1000)),
    ]
    rows += [Row(path.stem, path) for path in sorted(folder.glob("*.onnx")) if path.stem not in HEADLINE]
    return [row for row in rows if row.path.exists()]
