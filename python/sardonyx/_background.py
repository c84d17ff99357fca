"""The threads behind run_async."""

import functools
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias

from sardonyx import _errors

Callback: TypeAlias = Callable[[list[Any], Any, str], object]

#: Each run has its session's threads and an arena of its own, so more would only take memory.
_RUNS_AT_ONCE = 4


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_RUNS_AT_ONCE, "sardonyx-run")


os.register_at_fork(after_in_child=_pool.cache_clear)


def start(run: Callable[[], list[Any]], callback: Callback, user_data: object) -> None:
    if not callable(callback):
        raise TypeError(f"The callback must be callable, not {type(callback).__name__}.")

    def work() -> None:
        try:
            results, problem = run(), ""
        except Exception as error:
            results, problem = [], error.message if isinstance(error, _errors.Error) else repr(error)
        try:
            callback(results, user_data, problem)
        except Exception as error:
            sys.excepthook(type(error), error, error.__traceback__)

    _pool().submit(work)
