"""Running one model over labelled data."""

import argparse
import contextlib
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sardonyx.cli._evaluation.class_numbers import LabelFile
from sardonyx.cli._evaluation.dataset import Batch, Dataset, Part
from sardonyx.cli._evaluation.marking import Marker, Tally
from sardonyx.cli._shared.command import Array, concerning, open_session, timed
from sardonyx.cli._shared.scores import choose_outputs, find_answers, find_ranked_answers


@dataclass
class Job:
    model: Path
    dataset: Dataset
    label_file: LabelFile | None
    options: argparse.Namespace


class Runner:
    def __init__(self, job: Job, resources: contextlib.ExitStack) -> None:
        self._job = job
        with concerning(job.model):
            self._session = open_session(job.model, job.options)
            self._read = resources.enter_context(job.dataset.reader(self._session, job.options))
        lengths = [value.shape[0] for value in self._session.get_inputs() if value.shape]
        self._fixed_batch = next((length for length in lengths if isinstance(length, int)), 0)
        self.batch_size: int = self._fixed_batch or job.options.batch_size
        self._marker: Marker | None = None
        self._find_answers = find_answers
        names = [value.name for value in self._session.get_outputs()]
        self._outputs = [name for name in names if name in job.options.output] or names

    def run(self, parts: Iterable[Part]) -> Iterator[Tally]:
        """A tally for each part, which is read while the model runs on the one before it."""
        with concerning(self._job.model), ThreadPoolExecutor(1) as background:
            current: Future[Batch] | None = None
            for part in parts:
                following = background.submit(self._read, part)
                if current:
                    yield self._run_batch(current.result())
                current = following
            if current:
                yield self._run_batch(current.result())

    def _run_batch(self, batch: Batch) -> Tally:
        if not batch.classes:
            return Tally(unreadable=batch.unreadable)
        rows = self._fixed_batch or len(batch.classes)
        feeds = {name: _pad(array, rows) for name, array in batch.feeds.items()}
        if self._marker is None:
            # The first run also plans, which is no part of the throughput.
            named = dict(zip(self._outputs, self._session.run(self._outputs, feeds), strict=True))
            self._outputs, is_ranked = choose_outputs(named, rows, self._job.model)
            self._find_answers = find_ranked_answers if is_ranked else find_answers
            example = self._find_answers([named[name] for name in self._outputs], rows)
            self._marker = Marker(self._job.dataset.class_names, self._job.label_file, example)
        outputs, milliseconds = timed(self._session.run, self._outputs, feeds)
        tally = self._marker.mark(self._find_answers(outputs, rows), batch.classes)
        tally.add(
            Tally(model_seconds=milliseconds / 1e3, batch_size=self.batch_size, unreadable=batch.unreadable)
        )
        return tally


def _pad(array: Array, rows: int) -> Array:
    """Repeats real samples, since zeros could be invalid or move the range of a dynamic quantizer."""
    return array if len(array) == rows else np.resize(array, (rows, *array.shape[1:]))


@contextlib.contextmanager
def run_here(jobs: list[Job]) -> Iterator[list[Iterator[Tally]]]:
    """The tallies of each job, which runs as they are taken."""
    with contextlib.ExitStack() as resources:
        passes = []
        for job in jobs:
            runner = Runner(job, resources)
            # A fault in the last model should not wait until the others have seen all the data.
            list(runner.run([next(job.dataset.parts(runner.batch_size))]))
            passes.append(runner.run(job.dataset.parts(runner.batch_size)))
        yield passes
