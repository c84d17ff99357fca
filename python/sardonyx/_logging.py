"""How much a session says. The severities are 0 verbose, 1 info, 2 warning, 3 error and 4 fatal."""

import operator
import sys
from dataclasses import dataclass

from sardonyx import _errors

VERBOSE, INFO, WARNING = range(3)
_FATAL = 4
_default_severity = WARNING


def _checked(severity: int) -> int:
    if not VERBOSE <= operator.index(severity) <= _FATAL:
        raise _errors.InvalidArgument(f"A severity is from 0 (verbose) to 4 (fatal), not {severity}.")
    return severity


def set_default_logger_severity(severity: int, /) -> None:
    """For later sessions whose options leave log_severity_level at -1."""
    global _default_severity
    _default_severity = _checked(severity)


@dataclass
class Logger:
    severity: int = -1
    name: str = ""

    def __post_init__(self) -> None:
        self.severity = _default_severity if self.severity == -1 else _checked(self.severity)

    def shows(self, severity: int) -> bool:
        return severity >= self.severity

    def write(self, severity: int, message: str) -> None:
        if self.shows(severity):
            print(f"[{'VIWEF'[severity]}:sardonyx:{self.name}] {message}", file=sys.stderr)
