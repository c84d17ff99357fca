"""The extension module. It is private, and the TypedDicts exist only for type checkers."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, TypedDict

from numpy.typing import ArrayLike, NDArray

_Path: TypeAlias = str | os.PathLike[str]
_Providers: TypeAlias = list[tuple[str, dict[str, str]]]

VERSION: str
COMPILER: str

class Port(TypedDict):
    name: str
    type: str
    # NumPy's name, or None for what is not a tensor.
    dtype: str | None
    # None for an unknown rank.
    shape: list[int | str | None] | None

class Metadata(TypedDict):
    producer_name: str
    producer_version: str
    domain: str
    version: int
    description: str
    graph_name: str
    graph_description: str
    custom_metadata_map: dict[str, str]

class ModelSummary(Metadata):
    ir_version: int
    opsets: dict[str, int]
    inputs: list[Port]
    outputs: list[Port]
    operators: dict[str, int]
    unsupported_operators: list[str]
    parameter_count: int
    parameter_bytes: int

class CpuSummary(TypedDict):
    isa: str
    available_isas: list[str]
    default_threads: int

class Step(TypedDict):
    label: str
    op_type: str
    domain: str
    origins: list[str]
    kernel: str
    input_shapes: list[list[int] | None]
    output_shapes: list[list[int] | None]
    nanoseconds: int

class RunControl:
    terminate: bool

class Session:
    @staticmethod
    def load(
        model: str | bytes,
        threads: int,
        optimization: int,
        providers: _Providers,
        enable_fallback: bool,
        dimension_overrides: dict[str, int],
        /,
    ) -> Session: ...
    def run(
        self, output_names: Sequence[str] | None, feeds: Mapping[str, Any], control: RunControl | None, /
    ) -> list[Any]: ...
    def profile_steps(self, feeds: Mapping[str, Any], /) -> list[Step]: ...
    def inputs(self) -> list[Port]: ...
    def outputs(self) -> list[Port]: ...
    def overridable_initializers(self) -> list[Port]: ...
    def metadata(self) -> Metadata: ...
    def providers(self) -> dict[str, dict[str, str]]: ...
    def warnings(self) -> list[str]: ...

def all_providers() -> list[str]: ...
def available_providers() -> list[str]: ...
def select_providers(
    providers: _Providers, enable_fallback: bool, /
) -> tuple[dict[str, dict[str, str]], list[str]]: ...
def load_named_tensor(path: _Path, /) -> tuple[str, NDArray[Any]]: ...
def save_tensor(path: _Path, array: ArrayLike, name: str, /) -> None: ...
def summarize_model(path: _Path, /) -> ModelSummary: ...
def summarize_cpu() -> CpuSummary: ...
def registered_operators() -> list[tuple[str, str]]: ...
