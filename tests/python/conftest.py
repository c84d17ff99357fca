import pytest

from sardonyx.cli._shared import progress_line


@pytest.fixture(autouse=True)
def no_progress(monkeypatch):
    """Otherwise what a command prints would depend on how busy the machine is."""
    monkeypatch.setattr(progress_line, "_SECONDS_OF_SILENCE", 3600)
