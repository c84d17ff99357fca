import json
from dataclasses import dataclass

import huggingface_hub
import pytest

from sardonyx.cli import main


@dataclass
class Outcome:
    status: int
    out: str
    err: str


class Command:
    """Runs the command line in this process."""

    def __init__(self, capsys):
        self.capsys = capsys

    def __call__(self, *arguments):
        status = main([str(argument) for argument in arguments])
        return Outcome(status, *self.capsys.readouterr())

    def json(self, *arguments, status=0):
        outcome = self(*arguments, "--json")
        assert outcome.status == status, outcome
        return json.loads(outcome.out, parse_constant=pytest.fail)

    def error(self, *arguments):
        """The message of a command that must fail with one line."""
        outcome = self(*arguments)
        assert (outcome.status, outcome.out) == (2, "")
        (line,) = outcome.err.splitlines()
        assert line.startswith("sardonyx: error: ")
        return line


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """The command line, in an empty working folder and cut off from Hugging Face."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    for name in ["list_repo_files", "snapshot_download"]:
        monkeypatch.setattr(huggingface_hub, name, lambda *_, **__: pytest.fail("the hub was asked"))
    return Command(capsys)
