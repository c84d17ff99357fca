"""What there is to run, and how it can end."""

import enum
import math
from dataclasses import dataclass, field
from pathlib import Path

Command = list[str | Path]


@dataclass
class Step:
    name: str
    command: Command
    seconds: float = math.inf
    """After this long it counts as hung."""
    needs: list[str] = field(default_factory=list)
    """The earlier steps that must have passed."""
    environment: dict[str, str] = field(default_factory=dict)


@dataclass
class Stage:
    """It starts when the stage before it has ended."""

    name: str
    steps: list[Step]
    is_serial: bool = False


class Verdict(enum.StrEnum):
    PASSED = "passed"
    FAILED = "FAILED"
    CRASHED = "CRASHED"
    STOPPED = "STOPPED"
    NOT_RUN = "NOT RUN"


@dataclass
class Outcome:
    verdict: Verdict
    detail: str = ""
    seconds: float = 0
    output: str = ""
