"""Opens the pickles of format version 1, which were dumps of private attributes.

No other module knows the private names that they hold.
"""

import sys
from collections.abc import Mapping
from types import ModuleType, SimpleNamespace
from typing import Any

from sardonyx._session import pickling
from sardonyx._session.pickling import State

_PUBLIC_CLASSES = {
    "sardonyx._session": ["InferenceSession", "ModelMetadata", "NodeArg"],
    "sardonyx._options": ["ExecutionMode", "ExecutionOrder", "GraphOptimizationLevel", "SessionOptions"],
    "sardonyx._ort_value": ["OrtDevice"],
}
#: Only their attributes are needed, so each is read as a plain namespace.
_PRIVATE_CLASSES = {
    "sardonyx._loading": ["Source"],
    "sardonyx._logging": ["Logger"],
    "sardonyx._model_files": ["ModelFiles", "_File"],
}
_OPTIMIZER_CLASSES = {
    "sardonyx.optimizer._comparison": ["Comparison"],
    "sardonyx.optimizer._files": ["Result"],
}
_SETTINGS = (
    "intra_op_num_threads",
    "graph_optimization_level",
    "optimized_model_filepath",
    "enable_profiling",
    "profile_file_prefix",
    "log_severity_level",
    "logid",
    "inter_op_num_threads",
    "execution_mode",
    "execution_order",
    "enable_cpu_mem_arena",
    "enable_mem_pattern",
    "enable_mem_reuse",
    "use_per_session_threads",
    "use_deterministic_compute",
    "log_verbosity_level",
)


def provide_old_names(public: Mapping[str, Any]) -> None:
    """Lets pickle find each class where it used to be. It imports the package before it looks for them."""
    for module_name, names in (_PUBLIC_CLASSES | _PRIVATE_CLASSES).items():
        module = sys.modules.setdefault(module_name, ModuleType(module_name))
        for name in names:
            setattr(module, name, public[name] if module_name in _PUBLIC_CLASSES else SimpleNamespace)


def provide_old_optimizer_names(public: Mapping[str, Any]) -> None:
    for module_name, names in _OPTIMIZER_CLASSES.items():
        module = sys.modules.setdefault(module_name, ModuleType(module_name))
        vars(module).update({name: public[name] for name in names})


def upgrade_options(state: Any) -> State:
    if pickling.is_versioned(state):
        return dict(state)
    old = pickling.flatten(state)
    description = {
        "settings": {name: old.pop(name) for name in _SETTINGS},
        "config_entries": old.pop("_entries"),
        "dimensions": old.pop("_dimensions"),
        "denotations": old.pop("_denotations"),
        "initializers": old.pop("_initializers"),
        "external_tensors": {},
        "external_files": {},
    }
    return pickling.pack(description, attributes=old)


def upgrade_session(state: State) -> State:
    if pickling.is_versioned(state):
        return state
    old = dict(state)
    options, source = old.pop("_sess_options"), old.pop("_source")
    logger = old.pop("_InferenceSession__logger")
    # The options may have been changed after the session read them. What it read is in the other two.
    as_read = options._describe()
    as_read["settings"].update(
        intra_op_num_threads=source.threads,
        graph_optimization_level=source.optimization,
        log_severity_level=logger.severity,
        logid=logger.name,
    )
    as_read.update(
        dimensions=source.dimensions, denotations=source.denotations, initializers=source.initializers
    )
    description = {
        "model": source.model if isinstance(source.model, bytes) else _describe_files(source.model),
        "model_path": old.pop("_model_path"),
        "options": options,
        "options_as_read": as_read,
        "providers": old.pop("_InferenceSession__choices"),
        "enable_fallback": old.pop("_enable_fallback"),
    }
    # Loading finds these again.
    for name in ("_providers", "_provider_options", "_other_choices"):
        old.pop(name, None)
    return pickling.pack(description, attributes=old)


def _describe_files(files: SimpleNamespace) -> State:
    return {"path": str(files._path), "files": {name: file._content for name, file in files._files.items()}}
