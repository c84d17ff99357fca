"""Shows the stages of long work on standard error: as a bar on a terminal, and otherwise as occasional lines.

A thread of its own does it, since the main one may be in C++. It takes only microseconds at a time, so that
it does not disturb what is being timed.
"""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator

from rich.cells import cell_len, set_cell_size

from sardonyx import _progress
from sardonyx._text import as_text

_SECONDS_OF_SILENCE = 2.0
_SECONDS_BETWEEN_BARS = 0.25
_SECONDS_BETWEEN_LINES = 10.0
_BAR_WIDTH = 20
_ERASE = "\r\x1b[K"

_lock = threading.RLock()
_is_bar_drawn = False
_is_terminal_lent = False


@contextlib.contextmanager
def shown() -> Iterator[None]:
    finished = threading.Event()
    thread = threading.Thread(target=_show_until, args=[finished], daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
        _erase()


@contextlib.contextmanager
def hidden() -> Iterator[None]:
    """For printing a line to standard error."""
    with _lock:
        _erase()
        yield


@contextlib.contextmanager
def off_the_terminal() -> Iterator[None]:
    """For a library that draws bars there itself."""
    global _is_terminal_lent
    with hidden():
        _is_terminal_lent = True
    try:
        yield
    finally:
        _is_terminal_lent = False


def _show_until(finished: threading.Event) -> None:
    global _is_bar_drawn
    start, pause = time.monotonic(), _SECONDS_OF_SILENCE
    while not finished.wait(pause) and sys.stderr:
        minutes, seconds = divmod(int(time.monotonic() - start), 60)
        stages = _progress.under_way() or [_progress.Stage("Working")]
        titles = as_text(": ".join(stage.title + _count(stage) for stage in stages))
        has_bar = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        pause = _SECONDS_BETWEEN_BARS if has_bar else _SECONDS_BETWEEN_LINES
        with _lock:
            if not has_bar:
                _write(f"sardonyx: {titles} ({minutes}:{seconds:02})\n")
            elif not _is_terminal_lent:
                _write(_ERASE + _fitted(titles, f" {_bar(stages)}{minutes}:{seconds:02}"))
                _is_bar_drawn = True


def _count(stage: _progress.Stage) -> str:
    return f" {stage.done}/{stage.total}" if stage.total else ""


def _bar(stages: list[_progress.Stage]) -> str:
    """Of the outermost stage that knows its total."""
    for stage in stages:
        if stage.total:
            filled = _BAR_WIDTH * min(stage.done, stage.total) // stage.total
            return f"[{'#' * filled:{_BAR_WIDTH}}] "
    return ""


def _fitted(titles: str, ending: str) -> str:
    """A line that wraps could not be erased."""
    width = 80
    with contextlib.suppress(OSError):
        width = os.get_terminal_size(sys.stderr.fileno()).columns or width
    room = max(0, width - 1 - len(ending))
    return (titles if cell_len(titles) <= room else set_cell_size(titles, room)) + ending[: width - 1]


def _erase() -> None:
    global _is_bar_drawn
    if _is_bar_drawn:
        _write(_ERASE)
        _is_bar_drawn = False


def _write(text: str) -> None:
    # The work goes on when nobody reads the log any more.
    with contextlib.suppress(OSError):
        sys.stderr.write(text)
        sys.stderr.flush()
