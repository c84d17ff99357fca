"""What this build can do on this machine, and the settings of the process."""

from sardonyx import _core


def get_all_providers() -> list[str]:
    """The names that Sardonyx knows, in order of preference."""
    return _core.all_providers()


def get_available_providers() -> list[str]:
    """The providers that can be used on this machine, in order of preference."""
    return _core.available_providers()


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


def set_default_logger_severity(severity: int, /) -> None:
    """Has no effect: Sardonyx writes no log, and warns through the warnings module."""


def set_default_logger_verbosity(verbosity: int, /) -> None:
    """Has no effect: Sardonyx writes no log."""


def disable_telemetry_events() -> None:
    """Has no effect: Sardonyx has no telemetry."""


def enable_telemetry_events() -> None:
    """Has no effect: Sardonyx has no telemetry."""


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """Has no effect: the CPU provider needs no other library."""
