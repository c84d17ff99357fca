"""The same evaluation, spread over a Ray cluster."""

import argparse
import contextlib
import logging
import pickle
import re
import socket
import sys
import warnings
from collections.abc import Iterator
from dataclasses import replace

import ray
import ray.data

from sardonyx.cli._evaluation.dataset import Part
from sardonyx.cli._evaluation.marking import Tally
from sardonyx.cli._evaluation.runner import Job, Runner
from sardonyx.cli._shared.command import CPU, CommandError, concerning

# Enough to overlap decoding with inference, and little to repeat when a worker dies.
_BATCHES_PER_TASK = 8
_CONNECT_SECONDS = 10


@contextlib.contextmanager
def run_on_ray(jobs: list[Job], address: str) -> Iterator[list[Iterator[Tally]]]:
    """The tallies of each job, which runs as they are taken."""
    # Ray reports a worker's death on standard output, which is kept for the report.
    with contextlib.redirect_stdout(sys.stderr):
        with concerning(f"Ray at {address}"):
            if match := re.fullmatch(r"([\w.-]+):(\d+)", address):
                # Ray would keep trying a wrong address for minutes.
                socket.create_connection((match[1], int(match[2])), _CONNECT_SECONDS).close()
            ray.init(address, include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR)
        try:
            logging.getLogger("ray.data").setLevel(logging.CRITICAL)
            ray.data.DataContext.get_current().enable_progress_bars = False
            yield [_run(job) for job in jobs]
        finally:
            ray.shutdown()


def _run(job: Job) -> Iterator[Tally]:
    threads = job.options.threads or 1
    needs = {"CPU": threads, "GPU": int(job.options.provider not in (None, CPU))}
    options = argparse.Namespace(**vars(job.options) | {"threads": threads})
    parts = job.dataset.parts(job.options.batch_size * _BATCHES_PER_TASK)
    # Arrow has no type for a range, or for a file name that is not Unicode.
    tasks = [{"part": pickle.dumps(part)} for part in parts]
    workers = min(_count_workers(needs), len(tasks))
    results = ray.data.from_items(tasks, override_num_blocks=len(tasks)).map(
        _Worker,
        fn_constructor_args=[replace(job, model=job.model.absolute(), options=options)],
        compute=ray.data.ActorPoolStrategy(min_size=1, initial_size=workers, max_size=workers),
        num_cpus=needs["CPU"],
        num_gpus=needs["GPU"],
    )
    for row in results.iter_rows():
        outcome, messages = pickle.loads(row["result"])
        for message in messages:
            warnings.warn(message, stacklevel=1)
        if isinstance(outcome, str):
            raise CommandError(f"on a Ray worker: {outcome}")
        yield outcome


def _count_workers(needs: dict[str, int]) -> int:
    workers = sum(
        min(int(node["Resources"].get(name, 0) // amount) for name, amount in needs.items() if amount)
        for node in ray.nodes()
        if node["Alive"]
    )
    if not workers:
        listed = " and ".join(f"{amount} {name}" for name, amount in needs.items() if amount)
        raise CommandError(f"a worker needs {listed}, and no node of the Ray cluster has that")
    return workers


class _Worker:
    """Keeps no counts between tasks, so a task that Ray runs again is still counted once."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._resources = contextlib.ExitStack()
        self._runner: Runner | None = None

    def __call__(self, task: dict[str, bytes]) -> dict[str, bytes]:
        outcome: Tally | str
        with warnings.catch_warnings(record=True) as caught:
            try:
                outcome = self._evaluate(pickle.loads(task["part"]))
            except CommandError as error:
                # Returned, since Ray would bury a raised one in a traceback.
                outcome = str(error)
        return {"result": pickle.dumps((outcome, [str(warning.message) for warning in caught]))}

    def _evaluate(self, part: Part) -> Tally:
        self._runner = self._runner or Runner(self._job, self._resources)
        size, total = self._runner.batch_size, Tally()
        for tally in self._runner.run(part[first : first + size] for first in range(0, len(part), size)):
            total.add(tally)
        return total
