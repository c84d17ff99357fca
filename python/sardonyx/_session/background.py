"""What run_async does on the library's background threads, and the wait for them at exit."""

import atexit
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from sardonyx import _core, _errors

Callback: TypeAlias = Callable[[list[Any], Any, str], object]


@atexit.register
def _finish() -> None:
    """Waits for every callback, unless Ctrl-C has ended the program."""
    if not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        _core.wait_for_background_jobs()


def _outcome(run: Callable[[], list[Any]]) -> tuple[list[Any], str]:
    try:
        return run(), ""
    except Exception as error:
        return [], error.message if isinstance(error, _errors.Error) else repr(error)


def _run_and_call(run: Callable[[], list[Any]], callback: Callback, user_data: object) -> None:
    try:
        results, problem = _outcome(run)
        callback(results, user_data, problem)
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)


def start(session: object, run: Callable[[], list[Any]], callback: Callback, user_data: object) -> None:
    if not callable(callback):
        raise TypeError(f"The callback must be callable, not {type(callback).__name__}.")
    _core.run_in_background(session, partial(_run_and_call, run, callback, user_data))
