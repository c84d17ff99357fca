"""The threads behind run_async."""

import atexit
import os
import sys
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

from sardonyx import _errors

Callback: TypeAlias = Callable[[list[Any], Any, str], object]

#: Each run has its session's threads and an arena of its own, so more would only take memory.
_RUNS_AT_ONCE = 4


@dataclass
class _Backlog:
    jobs: deque[Callable[[], None]] = field(default_factory=deque)
    threads: int = 0


class _Workers:
    """A ThreadPoolExecutor refuses work once the main thread has returned, and outlasts Ctrl-C."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._changed = threading.Condition()
        #: Only those of the sessions that have work.
        self._backlogs: dict[int, _Backlog] = {}

    def submit(self, key: int, job: Callable[[], None]) -> None:
        with self._changed:
            backlog = self._backlogs.get(key, _Backlog())
            if backlog.threads < _RUNS_AT_ONCE:
                try:
                    threading.Thread(target=self._serve, args=[key], name="sardonyx-run", daemon=True).start()
                    backlog.threads += 1
                except RuntimeError:
                    # Python 3.12 starts no thread while it exits, but one that is there can take the job.
                    if not backlog.threads:
                        raise
            backlog.jobs.append(job)
            self._backlogs[key] = backlog

    def finish(self) -> None:
        """Waits for every callback, unless Ctrl-C has ended the program."""
        if not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
            with self._changed:
                self._changed.wait_for(lambda: not self._backlogs)

    def _serve(self, key: int) -> None:
        while job := self._take(key):
            try:
                job()
            except BaseException as error:
                sys.excepthook(type(error), error, error.__traceback__)

    def _take(self, key: int) -> Callable[[], None] | None:
        """A thread that gets no job must end."""
        with self._changed:
            backlog = self._backlogs.get(key)
            if backlog is None:
                return None
            if backlog.jobs:
                return backlog.jobs.popleft()
            backlog.threads -= 1
            if not backlog.threads:
                del self._backlogs[key]
                self._changed.notify_all()
            return None


_WORKERS = _Workers()
os.register_at_fork(after_in_child=_WORKERS.forget)
atexit.register(_WORKERS.finish)


def _run_and_call(run: Callable[[], list[Any]], callback: Callback, user_data: object) -> None:
    try:
        results, problem = run(), ""
    except Exception as error:
        results, problem = [], error.message if isinstance(error, _errors.Error) else repr(error)
    callback(results, user_data, problem)


def start(session: object, run: Callable[[], list[Any]], callback: Callback, user_data: object) -> None:
    if not callable(callback):
        raise TypeError(f"The callback must be callable, not {type(callback).__name__}.")
    _WORKERS.submit(id(session), partial(_run_and_call, run, callback, user_data))
