"""The options of sessions and runs."""

import enum
import operator
import os
import warnings
from collections.abc import Callable, Collection, Sequence, Sized
from dataclasses import dataclass, field, fields
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sardonyx import _core, _errors
from sardonyx._session import old_pickles, pickling
from sardonyx._session.custom_operators import CustomOperators, Function, ShapeRule
from sardonyx._session.ort_value import ElementType, OrtValue


class _Choice(enum.IntEnum):
    __str__ = enum.Enum.__str__


class GraphOptimizationLevel(_Choice):
    """How much a model is rewritten on loading. Each level includes those before it."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(_Choice):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(_Choice):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _refuse(feature: str) -> NoReturn:
    raise _errors.NotImplemented(f"Sardonyx does not support {feature}.")


def _look_up(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"There is no configuration entry {key!r}.")
    return entries[key]


def _as_array(value: OrtValue | ArrayLike) -> NDArray[Any]:
    return np.asarray(value.numpy() if isinstance(value, OrtValue) else value)


def _check_new_names(names: Sequence[str], taken: Collection[str], *lists: Sized) -> None:
    """Each of the lists must have an item for each name."""
    if isinstance(names, str):
        raise TypeError("The names must be a list.")
    for items in lists:
        if len(items) != len(names):
            raise _errors.InvalidArgument(
                f"There are {len(names)} names, but a list of {len(items)} for them."
            )
    seen = set(taken)
    for name in names:
        if name in seen:
            raise _errors.InvalidArgument(f"External data named {name!r} has already been added.")
        seen.add(name)


def _first_bytes(name: str, buffer: Any, length: int) -> bytes:
    view = memoryview(buffer)
    if not 0 <= length <= view.nbytes:
        raise _errors.InvalidArgument(f"The buffer for {name!r} has {view.nbytes} bytes, not {length}.")
    return (buffer if isinstance(buffer, bytes) else view.tobytes())[:length]


@dataclass(slots=True, eq=False, kw_only=True)
class SessionOptions:
    """Settings that are read once, when a session is made."""

    #: Threads for one run. Zero or less means one for each physical core that the process may use.
    intra_op_num_threads: int = 0
    #: False runs on the pool of set_global_thread_pool_sizes(), whatever `intra_op_num_threads` is.
    use_per_session_threads: bool = True
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL

    #: Where to save the model as standard ONNX, simplified unless the level is ORT_DISABLE_ALL.
    optimized_model_filepath: str = ""

    #: Records each run's steps, in a file whose name starts with the prefix. See end_profiling().
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"

    #: 1 describes the loading on stderr, and 0 adds the graph that runs. From 3 on, options that have no
    #: effect give no warning. -1 stands for the default logger's.
    log_severity_level: int = -1
    logid: str = ""

    # These tune parts that Sardonyx does not have, and have no effect.
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    log_verbosity_level: int = 0

    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _dimensions: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _initializers: dict[str, NDArray[Any]] = field(default_factory=dict, init=False, repr=False)
    _denotations: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _external_tensors: dict[str, NDArray[Any]] = field(default_factory=dict, init=False, repr=False)
    _external_files: dict[str, bytes] = field(default_factory=dict, init=False, repr=False)
    _operators: CustomOperators = field(default_factory=CustomOperators, init=False, repr=False)

    def add_free_dimension_override_by_name(self, name: str, length: int, /) -> None:
        """Fixes the inputs' dimensions of this name."""
        self._dimensions[name] = operator.index(length)

    def add_free_dimension_override_by_denotation(self, denotation: str, length: int, /) -> None:
        """Fixes the inputs' dimensions that the model marks in this way, such as "DATA_BATCH"."""
        self._denotations[denotation] = operator.index(length)

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str, /) -> str:
        return _look_up(self._entries, key)

    def add_initializer(self, name: str, value: OrtValue | ArrayLike, /) -> None:
        """Replaces the initializer of this name. The value is copied when a session is made."""
        if name in self._initializers:
            raise _errors.InvalidArgument(f"A value for the initializer {name!r} has already been added.")
        self._initializers[name] = _as_array(value)

    def add_external_initializers(
        self, names: Sequence[str], values: Sequence[OrtValue | ArrayLike], /
    ) -> None:
        """Gives the values of tensors that the model keeps in external data, in place of their files.

        They are copied when a session is made.
        """
        _check_new_names(names, self._external_tensors, values)
        self._external_tensors |= {name: _as_array(value) for name, value in zip(names, values, strict=True)}

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str | os.PathLike[str]], buffers: Sequence[Any], lengths: Sequence[int], /
    ) -> None:
        """Gives the contents of files of external data, by the names that the model has for them.

        A buffer is bytes, an array or the like. Its first `length` bytes are taken as they are now.
        """
        paths = names if isinstance(names, str) else [os.fsdecode(name) for name in names]
        _check_new_names(paths, self._external_files, buffers, lengths)
        self._external_files |= {
            path: _first_bytes(path, buffer, operator.index(length))
            for path, buffer, length in zip(paths, buffers, lengths, strict=True)
        }

    def register_custom_ops_library(self, path: str | os.PathLike[str], /) -> None:
        """Adds the operators of a library that was written for ONNX Runtime. This runs its code."""
        self._operators = self._operators.with_library(path)

    def register_custom_op(
        self,
        domain: str,
        op_type: str,
        function: Callable[..., Any],
        output_types: Sequence[ElementType] = (),
        output_shapes: ShapeRule | None = None,
    ) -> None:
        """Runs an operator's nodes as `function(*inputs, **attributes)`.

        It gives an array, or a tuple of them. Without `output_types`, they have the type of the first input.
        `output_shapes(*input_shapes, **attributes)` is called on loading, and lists the outputs' shapes.
        """
        self._operators = self._operators.with_function(
            Function(domain, op_type, function, tuple(output_types), output_shapes)
        )

    def __getstate__(self) -> pickling.State:
        own = [each.name for each in fields(SessionOptions)]
        return pickling.pack(self._describe(), pickling.attributes_of(self, left_out=own))

    def __setstate__(self, state: pickling.State) -> None:
        # A setting that is newer than the pickle keeps its default.
        SessionOptions.__init__(self)
        self._restore(pickling.unpack(self, old_pickles.upgrade_options(state)))

    def _describe(self) -> pickling.State:
        """Everything that is set, as a pickle holds it."""
        return {
            "settings": {each.name: getattr(self, each.name) for each in fields(SessionOptions) if each.init},
            "config_entries": dict(self._entries),
            "dimensions": dict(self._dimensions),
            "denotations": dict(self._denotations),
            "initializers": dict(self._initializers),
            "external_tensors": dict(self._external_tensors),
            "external_files": dict(self._external_files),
            "custom_operators": self._operators.describe(),
        }

    def _restore(self, description: pickling.State) -> None:
        for name, value in description["settings"].items():
            setattr(self, name, value)
        self._entries = description["config_entries"]
        self._dimensions = description["dimensions"]
        self._denotations = description["denotations"]
        self._initializers = description["initializers"]
        self._external_tensors = description["external_tensors"]
        self._external_files = description["external_files"]
        self._operators = CustomOperators.restored(description.get("custom_operators", {}))

    def _snapshot(self) -> "SessionOptions":
        """A copy that no later change reaches, whether to these options or to an initializer's array."""
        twin = SessionOptions()
        twin._restore(self._describe())
        twin._initializers = {name: value.copy() for name, value in self._initializers.items()}
        twin._external_tensors = {name: value.copy() for name, value in self._external_tensors.items()}
        return twin

    def _honoured_entries(self) -> dict[str, str]:
        return {key: str(value) for key, value in self._entries.items() if _core.is_session_key(str(key))}

    def _unsupported(self) -> list[str]:
        """What is set but will not be honoured."""
        honoured = self._honoured_entries()
        return [f"the configuration entry {key!r}" for key in self._entries if key not in honoured]


class RunOptions(_core.RunControl):
    """Setting `terminate`, from any thread, makes the runs with these options raise."""

    def __init__(self) -> None:
        super().__init__()
        # These have no effect.
        self.log_severity_level = -1
        self.log_verbosity_level = 0
        self.logid = ""
        self.only_execute_path_to_fetches = False
        self._entries: dict[str, str] = {}

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        self._entries[key] = value
        if _core.is_run_key(str(key)):
            self._set_entry(key, str(value or ""))
        else:
            warn_unsupported([f"the configuration entry {key!r}"])

    def add_active_adapter(self, adapter: object, /) -> None:
        _refuse("LoRA adapters")

    def get_run_config_entry(self, key: str, /) -> str:
        return _look_up(self._entries, key)


def warn_unsupported(features: list[str]) -> None:
    """Warns at the line that called the caller."""
    for feature in features:
        warnings.warn(f"Sardonyx does not support {feature}, so it has no effect.", stacklevel=3)
