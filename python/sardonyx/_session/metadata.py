"""What a session says about its model."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class NodeArg:
    """An input or output of a model."""

    name: str
    #: As ONNX writes it: "tensor(float)", "seq(map(int64,tensor(float)))".
    type: str
    #: A length, a name or None for each axis. Empty for a scalar, an unknown rank, a sequence or a map.
    shape: list[Any] = field(hash=False)


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    producer_version: str
    domain: str
    version: int
    description: str
    graph_name: str
    graph_description: str
    custom_metadata_map: dict[str, str]
