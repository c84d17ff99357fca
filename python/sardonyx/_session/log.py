"""How much a session says. The severities are 0 verbose, 1 info, 2 warning, 3 error and 4 fatal."""

import sys
from dataclasses import dataclass
from numbers import Integral

from sardonyx._text import as_text

VERBOSE, INFO, WARNING = range(3)
_default_severity = WARNING


def _severity_or(default: int, given: object) -> int:
    """No value is refused, since a setting of the log should not stop a program."""
    return int(given) if isinstance(given, Integral) and int(given) >= VERBOSE else default


def set_default_logger_severity(severity: int, /) -> None:
    """For later sessions whose options leave log_severity_level at -1."""
    global _default_severity
    _default_severity = _severity_or(WARNING, severity)


@dataclass
class Logger:
    severity: int = -1
    name: str = ""

    def __post_init__(self) -> None:
        self.severity = _severity_or(_default_severity, self.severity)

    def shows(self, severity: int) -> bool:
        return severity >= self.severity

    def write(self, severity: int, *lines: str) -> None:
        if self.shows(severity):
            message = "\n".join(map(as_text, lines))
            print(f"[{'VIWEF'[severity]}:sardonyx:{self.name}] {message}", file=sys.stderr)
