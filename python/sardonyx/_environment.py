"""What this build can do on this machine, and the settings of the process."""

import importlib.util
import operator
import warnings
from pathlib import Path

from sardonyx import _core, _tensorrt


def get_all_providers() -> list[str]:
    """The names that Sardonyx knows, in order of preference."""
    return _core.all_providers()


def get_available_providers() -> list[str]:
    """The providers that can be used on this machine, in order of preference."""
    return ([_tensorrt.NAME] if _tensorrt.is_available() else []) + _core.available_providers()


def get_device() -> str:
    """Either "GPU", if a provider can use one, or "CPU"."""
    return "CPU" if get_available_providers() == ["CPUExecutionProvider"] else "GPU"


def get_version_string() -> str:
    return _core.VERSION


def get_build_info() -> str:
    """One line with the version, the compiler and the instruction set in use."""
    cpu = _core.summarize_cpu()
    return (
        f"Sardonyx {_core.VERSION}, built with {_core.COMPILER}; instruction set {cpu['isa']} "
        f"(available: {', '.join(cpu['available_isas'])}); {cpu['default_threads']} threads by default"
    )


def set_seed(seed: int, /) -> None:
    """Seeds the random nodes that have no seed of their own, in the sessions that are made from now on."""
    _core.set_seed(seed)


def set_global_thread_pool_sizes(intra_op_num_threads: int = 0, inter_op_num_threads: int = 0) -> None:
    """Sizes the pool that the sessions made from now on share, if `use_per_session_threads` is False.

    Zero or less means one thread for each physical core. The second number has no effect.
    """
    _core.set_shared_threads(max(operator.index(intra_op_num_threads), 0))


def set_default_logger_verbosity(verbosity: int, /) -> None:
    """Has no effect: the verbose severity has no degrees."""


def disable_telemetry_events() -> None:
    """Has no effect: Sardonyx has no telemetry."""


def enable_telemetry_events() -> None:
    """Has no effect: Sardonyx has no telemetry."""


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """Loads cuBLASLt and cuDNN from `directory`, or else from NVIDIA's pip packages, if they are there."""
    import ctypes

    packages = importlib.util.find_spec("nvidia")
    roots = list(packages.submodule_search_locations or []) if packages else []
    for is_wanted, package, name in ((cuda, "cu13", "libcublasLt.so.13"), (cudnn, "cudnn", "libcudnn.so.9")):
        places = (
            [Path(directory, name)] if directory else [Path(root, package, "lib", name) for root in roots]
        )
        path = next((place for place in places if place.is_file()), None)
        if not is_wanted or path is None:
            continue
        try:
            ctypes.CDLL(str(path.absolute()))
        except OSError as error:
            warnings.warn(f"'{path}' cannot be loaded: {error}", stacklevel=2)
