"""Running a model before and after it is optimised, and telling whether the results agree."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from sardonyx import _progress
from sardonyx._errors import Error
from sardonyx._optimizing import steps
from sardonyx._optimizing.measure import Measure, Verdict, is_inexact, type_of, worst
from sardonyx._optimizing.runs import NOISE_OPERATORS, Feeds, Runner, Sample, TooMuchWork, work_limiter
from sardonyx._rewriting import Options
from sardonyx._session.session import InferenceSession
from sardonyx._tooling.samples import NoSample, harder_samples, samples_around

if TYPE_CHECKING:
    from sardonyx._core import OptimizerReport

_MOST_SIZES = 2
_TOLERANCE = 1e-4
_HALF_TOLERANCE = 5e-2


class CannotCompare(Exception):
    """The original model gives no results that the optimised one could be held to."""


@dataclass(frozen=True, kw_only=True)
class Comparison:
    #: Values for some or all inputs, or a function that makes them for a session. The rest are seeded.
    inputs: Feeds | Callable[[InferenceSession], Feeds] = field(default_factory=dict)
    #: For the seeded inputs only. The model keeps its dynamic axes.
    dimensions: Mapping[str, int] = field(default_factory=dict)
    input_shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    #: For a decoder: how many tokens its caches hold.
    context: int | None = None
    seed: int = 0
    #: Of each float's magnitude plus its tensor's mean magnitude, or with 16-bit floats of each row's norm.
    #: None is 1e-4 or 0.05, and lets a model that amplifies rounding be compared step by step.
    tolerance: float | None = None


class Baseline:
    """The results of the original model. No session is kept, so only one model is in memory at a time."""

    def __init__(
        self, path: str, options: Options, comparison: Comparison, report: "OptimizerReport"
    ) -> None:
        self._path, self._options = path, options
        is_narrow = report["has_narrow_floats"]
        usual = _HALF_TOLERANCE if is_narrow else _TOLERANCE
        self._measure = Measure(usual if comparison.tolerance is None else comparison.tolerance, is_narrow)
        # Rounding to float16 is small in every step, so only the outputs can tell what it costs.
        self._may_go_by_steps = comparison.tolerance is None and not (options.fp16 and is_narrow)
        self._draws_noise = not NOISE_OPERATORS.isdisjoint(report["operators_before"])
        try:
            original = self._load_original()
        except Error as error:
            raise CannotCompare(f"the original model does not load. {error.message}") from None
        session = original.session
        self._input_names = [value.name for value in session.get_inputs()]
        self._output_names = [value.name for value in session.get_outputs()]
        given = self._given_inputs(session, comparison)
        self.samples: list[Sample] = []
        with _progress.stage("Running the original"):
            is_seeded = any(name not in given for name in self._input_names)
            candidates = iter(self._candidates(session, given, comparison))
            if comparison.context is not None and (reason := self._add_sample(original, next(candidates))):
                raise CannotCompare(reason)
            self._choose_samples(original, candidates, is_limited=is_seeded)
            if options.fp16:
                for feeds in harder_samples(self.samples[0].feeds, given, report["tables"], comparison.seed):
                    self._add_sample(original, feeds)

    def judge(self, path: str) -> Verdict:
        try:
            optimized = self._load_optimized(path)
            verdicts = self._judge_each(optimized)
            failed = [sample for sample, one in zip(self.samples, verdicts, strict=True) if one.problem]
            if not (failed and self._may_go_by_steps):
                return worst(verdicts)
            recipes: steps.Recipes = {}
            for sample in failed:
                steps.note_recipes(optimized, sample, recipes)
            del optimized
            by_steps = self._judge_by_steps(path, failed, recipes)
        except Error as error:
            return Verdict(math.inf, f"the model no longer runs. {error.message}")
        if by_steps.problem:
            return worst(verdicts)
        return replace(worst([by_steps, *(one for one in verdicts if not one.problem)]), is_by_steps=True)

    def is_repeatable(self) -> bool:
        return worst(self._judge_each(self._load_original())).problem is None

    def find_overflow(self, path: str) -> str | None:
        """Says where a model that was converted to float16 first overflows, on inputs that make it differ."""
        converted = self._load_optimized(path)
        for sample in self.samples:
            try:
                if not self._judge_outputs(converted.run(sample), sample).problem:
                    continue
                counts = steps.infinite_values(converted, sample)
            except Error:
                continue
            if counts:
                del converted
                return steps.describe_overflow(self._load_original(), sample, counts)
        return None

    def _load_original(self) -> Runner:
        return Runner(self._path, self._options.initializers, None)

    def _load_optimized(self, path: str) -> Runner:
        return Runner(path, {}, self._input_names)

    def _given_inputs(self, session: InferenceSession, comparison: Comparison) -> Feeds:
        given = comparison.inputs(session) if callable(comparison.inputs) else comparison.inputs
        frozen = session.get_overridable_initializers() if self._options.freeze_initializers else []
        if fed := [value.name for value in frozen if value.name in given]:
            raise ValueError(
                f"The initializer {fed[0]!r} is to be frozen, so it cannot be given as an input."
            )
        return given

    def _candidates(self, session: InferenceSession, given: Feeds, comparison: Comparison) -> Iterable[Feeds]:
        dimensions = {**comparison.dimensions, **self._options.dimensions}
        shapes = {**comparison.input_shapes, **self._options.input_shapes}
        try:
            yield from samples_around(session, given, dimensions, shapes, comparison.seed, comparison.context)
        except NoSample as error:
            raise CannotCompare(str(error)) from None

    def _choose_samples(self, original: Runner, candidates: Iterable[Feeds], *, is_limited: bool) -> None:
        """Takes the first that work. Those that need much work are taken only if no others do."""
        reasons, costly = [], []
        for feeds in candidates:
            try:
                reasons.append(self._add_sample(original, feeds, is_limited=is_limited))
            except TooMuchWork:
                costly.append(feeds)
            if len(self.samples) == _MOST_SIZES:
                return
        if costly and not self.samples:
            self._choose_samples(original, costly, is_limited=False)
        if not self.samples:
            raise CannotCompare(reasons[0])

    def _add_sample(self, original: Runner, feeds: Feeds, *, is_limited: bool = False) -> str | None:
        """Returns why not, if the original is of no use on these inputs."""
        sample = Sample(feeds, noise=[] if self._draws_noise else None)
        try:
            sample.outputs = original.run(sample, work_limiter() if is_limited else None)
        except Error as error:
            return f"the original model fails on {_describe(feeds)}. {error.message}"
        if all(map(_is_all_nan, sample.outputs)):
            return f"the original model gives only NaN on {_describe(feeds)}."
        self.samples.append(sample)
        return None

    def _judge_each(self, runner: Runner) -> list[Verdict]:
        verdicts = []
        with _progress.stage("Comparing", total=len(self.samples)) as advance:
            for sample in self.samples:
                verdicts.append(self._judge_outputs(runner.run(sample), sample))
                advance()
        return verdicts

    def _judge_by_steps(self, path: str, samples: list[Sample], recipes: steps.Recipes) -> Verdict:
        verdicts = []
        with _progress.stage("Comparing step by step", total=2 * len(samples)) as advance:
            runner, wanted = self._load_original(), []
            for sample in samples:
                wanted.append(steps.rewritten_values(runner, sample, recipes))
                advance()
            del runner
            runner = self._load_optimized(path)
            for sample, values in zip(samples, wanted, strict=True):
                outputs, inside = steps.run_by_steps(runner, sample, values, self._measure)
                verdicts += [*inside, self._judge_outputs(outputs, sample)]
                advance()
        return worst(verdicts)

    def _judge_outputs(self, outputs: list[Any], sample: Sample) -> Verdict:
        verdicts = []
        for name, got, wanted in zip(self._output_names, outputs, sample.outputs, strict=True):
            verdict = self._measure.compare(got, wanted)
            verdicts.append(
                replace(verdict, problem=verdict.problem and f"the output '{name}' {verdict.problem}")
            )
        return worst(verdicts)


def _is_all_nan(value: object) -> bool:
    if not (isinstance(value, np.ndarray) and value.size and is_inexact(value)):
        return False
    return bool(np.all(value != value))


def _describe(feeds: Feeds) -> str:
    shown = [f"{name} {type_of(value)}" for name, value in itertools.islice(feeds.items(), 6)]
    return ", ".join(shown) + (", ..." if len(feeds) > len(shown) else "") or "no inputs"
