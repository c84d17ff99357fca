"""How much a session says. The severities are 0 verbose, 1 info, 2 warning, 3 error and 4 fatal."""

from numbers import Integral

from sardonyx import _core

VERBOSE, INFO, WARNING, ERROR, FATAL = range(5)


def _severity_or(default: int, given: object) -> int:
    """No value is refused, since a setting of the log should not stop a program."""
    return min(int(given), FATAL) if isinstance(given, Integral) and int(given) >= VERBOSE else default


def set_default_logger_severity(severity: int, /) -> None:
    """For later sessions whose options leave log_severity_level at -1."""
    _core.set_default_log_severity(_severity_or(WARNING, severity))


def effective_severity(given: object) -> int:
    """What a log_severity_level stands for now."""
    return _severity_or(_core.default_log_severity(), given)
