"""The library's profiler and trace, with their warnings as Python's."""

import os
import warnings

from sardonyx import _core
from sardonyx._text import as_text


def new_profiler(counters_file: str | os.PathLike[str] | None = None) -> _core.Profiler:
    profiler = _core.Profiler(counters_file or "", _core.MOST_EVENTS)
    _warn(profiler)
    return profiler


def take_profile(profiler: _core.Profiler) -> "_core.Profile":
    profile = profiler.take()
    _warn(profiler)
    return profile


def write_trace(trace: _core.Trace) -> str:
    name = trace.write()
    # A forked child writes nothing.
    if name:
        _warn(trace.profiler())
    return name


def _warn(profiler: _core.Profiler) -> None:
    for problem in profiler.take_warnings():
        warnings.warn(as_text(problem), stacklevel=3)
