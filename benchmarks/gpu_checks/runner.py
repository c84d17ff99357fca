"""Runs stages of steps, and ends by a deadline whatever they do."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress

from .report import Report
from .steps import Outcome, Stage, Step, Verdict

GRACE_SECONDS = 3
"""An interrupted step has this long to say what it has found."""
POLL_SECONDS = 0.02
KEPT_BYTES = 100_000
"""Of each end of a step's output."""


class Job:
    """A step that has started. It writes to a file, since a stray process could hold a pipe open."""

    def __init__(self, step: Step, now: float):
        self.step = step
        self._started = now
        self._interrupted: float | None = None
        self._reason = ""
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self._process = subprocess.Popen(
                step.command,
                env=os.environ | step.environment,
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=subprocess.STDOUT,
                process_group=0,
                # A shell has its background jobs ignore this signal, and their children would too.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        except OSError:
            self._output.close()
            raise

    def poll(self, now: float, is_late: bool) -> Outcome | None:
        status = self._process.poll()
        if self._interrupted is not None:
            if status is None and now < self._interrupted + GRACE_SECONDS:
                return None
            return self._finish(Verdict.STOPPED, self._reason, now)
        if status is None:
            if is_late or now >= self._started + self.step.seconds:
                self._reason = "the check had to end" if is_late else "it seems to hang"
                self._interrupted = now
                self._signal(signal.SIGINT)
            return None
        if status < 0:
            return self._finish(Verdict.CRASHED, signal.strsignal(-status), now)
        if status > 0:
            return self._finish(Verdict.FAILED, f"exit status {status}", now)
        return self._finish(Verdict.PASSED, "", now)

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)

    def _finish(self, verdict: Verdict, detail: str, now: float) -> Outcome:
        self._signal(signal.SIGKILL)
        # A process that is stuck in the driver cannot even be killed.
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(POLL_SECONDS)
        return Outcome(verdict, detail, now - self._started, self._read_output())

    def _read_output(self) -> str:
        with self._output as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(0)
            content = file.read(KEPT_BYTES)
            if size > 2 * KEPT_BYTES:
                content += b"\n[...]\n"
                file.seek(size - KEPT_BYTES)
            return (content + file.read(KEPT_BYTES)).decode(errors="replace")


class Runner:
    def __init__(
        self, report: Report, jobs: int, seconds: float, clock: Callable[[], float] = time.monotonic
    ):
        self._report, self._jobs, self._clock = report, jobs, clock
        self._closing_time = clock() + seconds - 2 * GRACE_SECONDS

    def stop(self) -> None:
        """Brings the deadline forward. A signal handler may call it."""
        self._closing_time = self._clock()

    def run(self, stage: Stage) -> None:
        waiting, running = list(stage.steps), []
        room = 1 if stage.is_serial else self._jobs
        while waiting or running:
            now = self._clock()
            is_late = now >= self._closing_time
            for job in list(running):
                if outcome := job.poll(now, is_late):
                    running.remove(job)
                    self._report.add(stage, job.step, outcome)
            for step in list(waiting):
                unfinished = {each.name for each in waiting} | {job.step.name for job in running}
                if len(running) < room and unfinished.isdisjoint(step.needs):
                    waiting.remove(step)
                    if job := self._start(stage, step, now, is_late):
                        running.append(job)
            if running:
                time.sleep(POLL_SECONDS)

    def _start(self, stage: Stage, step: Step, now: float, is_late: bool) -> Job | None:
        if is_late:
            outcome = Outcome(Verdict.NOT_RUN, "the check had to end")
        elif lacking := [name for name in step.needs if not self._report.has_passed(name)]:
            outcome = Outcome(Verdict.NOT_RUN, f"it needs '{lacking[0]}'")
        else:
            try:
                return Job(step, now)
            except OSError as error:
                outcome = Outcome(Verdict.FAILED, f"{step.command[0]} cannot be started: {error.strerror}")
        self._report.add(stage, step, outcome)
        return None
