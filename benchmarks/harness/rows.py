"""The rows of the table, and the ratio of ONNX Runtime's time to ours that each aims for."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .models import make_feeds, write_sigmoid
from .workloads import Decode, NewLengths, Repeat, Workload

HEADLINE = {
    "resnet18": 1.7,
    "vgg11": 1.7,
    "resnet50": 1.25,
    "efficientnet_b0": 1.25,
    "mobilenet_v2": 1.2,
    "convnext_tiny": 1.15,
    "bert_base": 1.1,
    "minilm_l6": 1.1,
    "vit_b_16": 1.1,
}
HEADLINE_MEAN = 1.35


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
    target: float = 1.0


def list_rows(folder: Path, scratch: Path) -> list[Row]:
    """The standard rows whose models are in `folder`, then a row for each other model there."""
    write_sigmoid(scratch / "sigmoid.onnx")
    rows = [Row(name, folder / f"{name}.onnx", target=target) for name, target in HEADLINE.items()]
    for name, batch in [("resnet50", 32), ("mobilenet_v2", 32), ("minilm_l6", 32), ("vgg11_cifar", 100)]:
        rows.append(Row(f"{name} batch {batch}", folder / f"{name}.onnx", partial(repeat, batch=batch)))
    rows += [
        Row("minilm_l6 new lengths", folder / "minilm_l6.onnx", new_lengths),
        Row("distilgpt2 decoding", folder / "distilgpt2.onnx", decode),
        Row("sigmoid call", scratch / "sigmoid.onnx", partial(repeat, calls=1000), target=2.0),
    ]
    rows += [Row(path.stem, path) for path in sorted(folder.glob("*.onnx")) if path.stem not in HEADLINE]
    return [row for row in rows if row.path.exists()]
