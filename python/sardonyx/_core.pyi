"""The extension module. It is private, and the TypedDicts exist only for type checkers."""

import enum
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypedDict

from numpy.typing import ArrayLike, DTypeLike, NDArray

_Path: TypeAlias = str | os.PathLike[str]
_Providers: TypeAlias = list[tuple[str, dict[str, str]]]
# ONNX's number, or NumPy's type.
_ElementType: TypeAlias = int | DTypeLike

VERSION: str
COMPILER: str
COUNTERS_FILE_KEY: str
MOST_EVENTS: int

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
    has_bfloat16: bool

class GpuSelfTest(TypedDict):
    gpu: str
    capability: int
    checks: list[str]
    seconds: float
    failure: str

class GpuActivity(TypedDict):
    captures: int
    failed_captures: int
    replays: int
    capture_failure: str
    refusals: int
    refusal: str
    plain_sum_nodes: list[str]
    last_resort_nodes: list[str]

class Step(TypedDict):
    label: str
    name: str
    op_type: str
    domain: str
    origins: list[str]
    kernel: str
    provider: str
    index: int
    depth: int
    # ONNX's name for the type, and the shape.
    inputs: list[tuple[str, list[int]] | None]
    outputs: list[tuple[str, list[int]] | None]
    activation_bytes: int
    parameter_bytes: int
    output_bytes: int
    scratch_bytes: int
    moved_bytes: int
    multiply_adds: int

class Profile(TypedDict):
    steps: list[Step]
    # Columns: the step or -1 for a whole run, the thread, the start, the duration, and each count or -1.
    events: NDArray[Any]
    dropped_events: int
    arena_bytes: int
    counter_problems: list[str]

class Profiler:
    def __init__(self, counters_file: _Path, most_events: int, /) -> None: ...
    def start_time(self) -> int: ...
    def counter_labels(self) -> list[str]: ...
    def take(self) -> Profile: ...
    def take_warnings(self) -> list[str]: ...

class Trace:
    def __init__(self, profiler: Profiler, prefix: _Path, /) -> None: ...
    def profiler(self) -> Profiler: ...
    def note_loading(self, session: Session, /) -> None: ...
    def write(self) -> str: ...

class SeenValue(TypedDict):
    name: str
    aliases: list[str]
    label: str
    op_type: str
    origins: list[str]
    input_names: list[str]
    is_replaceable: bool
    is_random: bool
    size: int

class StoredNode(TypedDict):
    label: str
    op_type: str
    inputs: list[str]
    outputs: list[str]

class StoredGraph(TypedDict):
    inputs: list[str]
    nodes: list[StoredNode]
    external_files: list[bytes]

class AttentionCache(TypedDict):
    input: str
    features: int
    window: int

class DeclinedRewrite(TypedDict):
    rule: str
    node: str
    op_type: str
    reason: str

class NodePlace(TypedDict):
    label: str
    op_type: str
    origins: list[str]
    provider: str
    # Empty on a GPU.
    reason: str

class ModelCheck(TypedDict):
    faults: list[str]
    unchecked: list[str]
    warnings: list[str]

class PassInfo(TypedDict):
    name: str
    is_fuse_or_elimination: bool
    is_simplification: bool

class OptimizerReport(TypedDict):
    steps: list[str]
    problems: list[str]
    unknown_initializers: list[str]
    unknown_dimensions: list[str]
    overridable_count: int
    operators_before: dict[str, int]
    operators_after: dict[str, int]
    bytes_before: int
    bytes_after: int
    fits_one_file: bool
    has_narrow_floats: bool
    tables: dict[str, tuple[int, list[int]]]

class OptimizedModel:
    def report(self) -> OptimizerReport: ...
    def to_bytes(self) -> bytes: ...

class StagedModel:
    def __init__(self, destination: _Path, external_data: bool, /) -> None: ...
    def write(self, model: OptimizedModel, /) -> None: ...
    def readable_path(self) -> str: ...
    def data_file(self) -> str: ...
    def commit(self) -> None: ...
    def discard(self) -> None: ...

class OrtValue:
    """A value on a device: the number of a CUDA device, or -1 for the host. A new one is empty."""

    @staticmethod
    def from_python(array: ArrayLike, /) -> OrtValue: ...
    @staticmethod
    def from_pointer(
        pointer: int, element_type: _ElementType, shape: Sequence[int], device: int, /
    ) -> OrtValue: ...
    @staticmethod
    def from_dlpack(source: object, /) -> OrtValue: ...
    @staticmethod
    def allocate(element_type: _ElementType, shape: Sequence[int], device: int, /) -> OrtValue: ...
    @property
    def kind(self) -> Literal["none", "tensor", "sequence", "map"]: ...
    @property
    def type(self) -> str: ...
    @property
    def device(self) -> int: ...
    @property
    def is_writable(self) -> bool: ...
    @property
    def element_type(self) -> int: ...
    @property
    def dtype(self) -> str: ...
    @property
    def shape(self) -> list[int]: ...
    @property
    def byte_size(self) -> int: ...
    @property
    def pointer(self) -> int: ...
    def reinterpreted(self, element_type: _ElementType, /) -> OrtValue: ...
    def to_device(self, device: int, /) -> OrtValue: ...
    def numpy(self) -> Any: ...
    def copy_from(self, other: OrtValue, /) -> None: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object: ...

class WriteMode(enum.Enum):
    WRITE_THROUGH = ...
    REPLACE_NAME = ...
    CREATE = ...

class StagedFile:
    def __init__(self, path: _Path, mode: WriteMode, /) -> None: ...
    def write(self, content: bytes | memoryview, /) -> None: ...
    def write_tensor(self, array: ArrayLike, name: str, /) -> None: ...
    def seek(self, offset: int, whence: int, /) -> int: ...
    def finish(self) -> None: ...
    def take_provisional_name(self) -> None: ...
    def discard(self) -> None: ...

class FileRecord:
    def size(self) -> int: ...
    def is_in_place(self) -> bool: ...
    def read(self) -> bytes | None: ...
    def let_go(self) -> None: ...
    def has_read_the_same(self, other: FileRecord, /) -> bool: ...

class FileRecorder:
    def __enter__(self) -> None: ...
    def __exit__(self, *details: object) -> None: ...
    def find(self, path: _Path, /) -> FileRecord | None: ...

class RunControl:
    terminate: bool
    def _set_entry(self, key: str, value: str, /) -> None: ...

class Session:
    def run(
        self, output_names: Sequence[str] | None, feeds: Mapping[str, Any], control: RunControl | None, /
    ) -> list[Any]: ...
    def release_memory(self) -> None: ...
    def external_files(self) -> list[bytes]: ...
    def run_bound(
        self,
        feeds: Mapping[str, OrtValue],
        bindings: dict[str, OrtValue | int],
        control: RunControl | None,
        /,
    ) -> list[OrtValue]: ...
    def declined_rewrites(self) -> list[DeclinedRewrite]: ...
    def graph_text(self) -> list[str]: ...
    def node_places(self) -> list[NodePlace]: ...
    def set_profiler(self, profiler: Profiler | None, /) -> None: ...
    def watch_values(
        self,
        feeds: Mapping[str, Any],
        visitor: Callable[[SeenValue, Callable[[], NDArray[Any]]], NDArray[Any] | None],
        /,
    ) -> list[Any]: ...
    def inputs(self) -> list[Port]: ...
    def outputs(self) -> list[Port]: ...
    def overridable_initializers(self) -> list[Port]: ...
    def metadata(self) -> Metadata: ...
    def providers(self) -> dict[str, dict[str, str]]: ...
    def warnings(self) -> list[str]: ...

# A `source` has the fields of sardonyx._session.loading.Source.
def load_session(
    model: str | bytes,
    source: object,
    providers: _Providers,
    enable_fallback: bool,
    log_severity: int,
    lend: Callable[[Callable[[str | bytes], None]], None],
    /,
) -> Session: ...
def save_optimized_model(model: str | bytes, source: object, path: _Path, /) -> None: ...
def self_contained_model(model: str | bytes, source: object, /) -> bytes: ...
def check_custom_operators(operators: object, /) -> None: ...
def is_session_key(key: str, /) -> bool: ...
def is_run_key(key: str, /) -> bool: ...
def default_log_severity() -> int: ...
def set_default_log_severity(severity: int, /) -> None: ...
def log_info(least_severity: int, log_id: str, line: str, /) -> None: ...
def run_in_background(owner: object, job: Callable[[], None], /) -> None: ...
def wait_for_background_jobs() -> None: ...
def synchronize_device(device: int, /) -> None: ...
def set_shared_threads(threads: int, /) -> None: ...
def set_seed(seed: int, /) -> None: ...
def all_providers() -> list[str]: ...
def available_providers() -> list[str]: ...
def select_providers(
    providers: _Providers, enable_fallback: bool, /
) -> tuple[dict[str, dict[str, str]], list[str]]: ...
def load_named_tensor(path: _Path, /) -> tuple[str, NDArray[Any]]: ...
def save_tensor(path: _Path, array: ArrayLike, name: str, /) -> None: ...
def commit_files(files: list[StagedFile], obsolete: Sequence[_Path], /) -> None: ...
def convert_model(model: _Path | bytes, precision: _ElementType, /) -> bytes: ...
def check_run(
    session: Session,
    output_names: Sequence[str] | None,
    feeds: Mapping[str, Any],
    control: RunControl | None,
    /,
) -> tuple[dict[str, NDArray[Any]], list[int]]: ...
def optimize_model(
    model: _Path | bytes,
    options: object,
    passes: list[str],
    most_steps: int | None,
    /,
) -> OptimizedModel: ...
def optimizer_passes() -> list[PassInfo]: ...
def check_model(path: _Path, /) -> ModelCheck: ...
def read_stored_graph(path: _Path, /) -> StoredGraph: ...
def find_attention_caches(model: str | bytes, /) -> list[AttentionCache]: ...
def stored_graph_text(path: _Path, /) -> list[str]: ...
def summarize_model(path: _Path, /) -> ModelSummary: ...
def measure_cpu_limits(threads: int, /) -> tuple[float, float]: ...
def summarize_cpu() -> CpuSummary: ...
def gpu_self_test(device: int, /) -> GpuSelfTest: ...
def gpu_activity(session: Session, /) -> GpuActivity: ...
def registered_operators() -> list[tuple[str, str]]: ...
