"""A plugin for pytest with xdist, which keeps one test's fault from the others.

After some errors, CUDA fails every later call of the process. A worker in that state exits, as does one
that hangs, and xdist gives the remaining tests to a new one.
"""

import faulthandler
import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pytest

import sardonyx

from .report import state_finding


def device_fault() -> str | None:
    try:
        sardonyx.OrtValue.ortvalue_from_numpy(np.ones(1, np.float32), "cuda").numpy()
    except sardonyx.Error as error:
        return str(error)
    return None


class Worker:
    def __init__(self, hang_seconds: float):
        self._hang_seconds = hang_seconds
        self._has_failed = False
        self._stderr = os.dup(2)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._has_failed |= report.failed

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self) -> Iterator[None]:
        self._has_failed = False
        with self._watchdog():
            result = yield
        # A failure has cancelled the first watchdog.
        with self._watchdog():
            if self._has_failed and device_fault():
                os._exit(1)
        return result

    @contextmanager
    def _watchdog(self) -> Iterator[None]:
        faulthandler.dump_traceback_later(self._hang_seconds, exit=True, file=self._stderr)
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()


class Controller:
    def __init__(self, title: str):
        self._title = title
        self._outcomes: dict[str, str] = {}

    def pytest_sessionstart(self) -> None:
        if fault := device_fault():
            pytest.exit(fault, pytest.ExitCode.TESTS_FAILED)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            # pytest explains failures only at its end, which it may not reach.
            print(f"\nFAILED {report.nodeid}\n{report.longreprtext}", flush=True)
        if report.when == "call" or not report.passed:
            self._outcomes[report.nodeid] = report.outcome

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        outcomes = list(self._outcomes.values())
        passed, failed, skipped = map(outcomes.count, ["passed", "failed", "skipped"])
        print()
        state_finding(f"{self._title}: {passed} passed, {failed} failed, {skipped} skipped")
        if skipped > passed and session.exitstatus == pytest.ExitCode.OK:
            print("Most tests were skipped, which is no success.")
            session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--title", default="tests", help="what the report calls these tests")
    parser.addoption("--hang-seconds", type=float, default=60, help="how long one test may take")


def pytest_configure(config: pytest.Config) -> None:
    if hasattr(config, "workerinput"):
        config.pluginmanager.register(Worker(config.getoption("hang_seconds")))
    else:
        config.pluginmanager.register(Controller(config.getoption("title")))
