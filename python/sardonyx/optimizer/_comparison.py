"""Running a model before and after it is optimised, and telling whether the results agree."""

import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from sardonyx._errors import Error
from sardonyx._options import GraphOptimizationLevel, SessionOptions
from sardonyx._rewriting import Options
from sardonyx._samples import NoSample, samples_around
from sardonyx._session import InferenceSession

Feeds: TypeAlias = Mapping[str, Any]

_MOST_SAMPLES = 2
_LEAST_MASK = 1e4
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
    seed: int = 0
    #: Of each float's magnitude plus its tensor's mean magnitude. None is 1e-4, or 0.05 for 16-bit floats.
    tolerance: float | None = None


@dataclass(frozen=True)
class Verdict:
    #: The largest difference, on the scale of the tolerance.
    difference: float
    #: What differs too much, or None.
    problem: str | None = None


class Baseline:
    """The results of the original model. No session is kept, so only one model is in memory at a time."""

    def __init__(
        self, path: str, options: Options, comparison: Comparison, *, has_narrow_floats: bool
    ) -> None:
        self._path, self._options = path, options
        usual = _HALF_TOLERANCE if has_narrow_floats else _TOLERANCE
        self._tolerance = usual if comparison.tolerance is None else comparison.tolerance
        try:
            session = self._load_original()
        except Error as error:
            raise CannotCompare(f"the original model does not load. {error.message}") from None
        self._input_names = [value.name for value in session.get_inputs()]
        self._output_names = [value.name for value in session.get_outputs()]
        self.samples: list[tuple[Feeds, list[Any]]] = []
        reasons = []
        for feeds in self._candidates(session, comparison):
            try:
                outputs = session.run(None, feeds)
            except Error as error:
                reasons.append(f"the original model fails on {_describe(feeds)}. {error.message}")
                continue
            if all(map(_is_all_nan, outputs)):
                reasons.append(f"the original model gives only NaN on {_describe(feeds)}.")
                continue
            self.samples.append((feeds, outputs))
            if len(self.samples) == _MOST_SAMPLES:
                break
        if not self.samples:
            raise CannotCompare(reasons[0])

    def judge(self, path: str) -> Verdict:
        try:
            return self._judge(_load(path, SessionOptions()))
        except Error as error:
            return Verdict(math.inf, f"the model no longer runs. {error.message}")

    def is_repeatable(self) -> bool:
        return self._judge(self._load_original()).problem is None

    def _load_original(self) -> InferenceSession:
        options = SessionOptions()
        for name, value in self._options.initializers.items():
            options.add_initializer(name, value)
        return _load(self._path, options)

    def _candidates(self, session: InferenceSession, comparison: Comparison) -> Iterable[Feeds]:
        given = comparison.inputs(session) if callable(comparison.inputs) else comparison.inputs
        frozen = session.get_overridable_initializers() if self._options.freeze_initializers else []
        if fed := [value.name for value in frozen if value.name in given]:
            raise ValueError(
                f"The initializer {fed[0]!r} is to be frozen, so it cannot be given as an input."
            )
        dimensions = {**comparison.dimensions, **self._options.dimensions}
        shapes = {**comparison.input_shapes, **self._options.input_shapes}
        try:
            yield from samples_around(session, given, dimensions, shapes, comparison.seed)
        except NoSample as error:
            raise CannotCompare(str(error)) from None

    def _judge(self, session: InferenceSession) -> Verdict:
        # Some passes rename the inputs or narrow their types.
        ports = dict(zip(self._input_names, session._session.inputs(), strict=True))
        largest = 0.0
        for feeds, expected in self.samples:
            adapted = {name: value for name, value in feeds.items() if name not in ports}
            for name, port in ports.items():
                value = feeds[name]
                adapted[port["name"]] = np.asarray(value, np.int32) if port["dtype"] == "int32" else value
            for name, got, wanted in zip(
                self._output_names, session.run(None, adapted), expected, strict=True
            ):
                verdict = self._compare(got, wanted)
                if verdict.problem:
                    return Verdict(verdict.difference, f"the output '{name}' {verdict.problem}")
                largest = max(largest, verdict.difference)
        return Verdict(largest)

    def _compare(self, got: Any, wanted: Any) -> Verdict:
        if isinstance(wanted, dict) and isinstance(got, dict) and got.keys() == wanted.keys():
            return self._compare(*(np.array([side[key] for key in wanted]) for side in (got, wanted)))
        if isinstance(wanted, list) and isinstance(got, list) and len(got) == len(wanted):
            verdicts = [self._compare(*pair) for pair in zip(got, wanted, strict=True)]
            return max(
                verdicts, key=lambda one: (one.problem is not None, one.difference), default=Verdict(0)
            )
        if not (isinstance(wanted, np.ndarray) and isinstance(got, np.ndarray)):
            return Verdict(0) if got is wanted is None else Verdict(math.inf, "has another structure.")
        if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
            return Verdict(math.inf, f"is {_type_of(got)}, and was {_type_of(wanted)}.")
        differences = _relative_differences(got, wanted)
        largest = float(differences.max(initial=0))
        if largest <= self._tolerance:
            return Verdict(largest)
        worst = np.unravel_index(differences.argmax(), differences.shape)
        return Verdict(
            largest,
            f"differs in {np.count_nonzero(differences > self._tolerance)} of {got.size} values. "
            f"At {list(map(int, worst))} it is {got[worst]}, and was {wanted[worst]}.",
        )


def _load(path: str, options: SessionOptions) -> InferenceSession:
    # The runtime shares rules with the optimizer, and would make the same mistake on both sides.
    options.graph_optimization_level = GraphOptimizationLevel.ORT_DISABLE_ALL
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return InferenceSession(path, options)


def _is_inexact(array: np.ndarray[Any, Any]) -> bool:
    return "float" in array.dtype.name or array.dtype.kind == "c"


def _relative_differences(got: np.ndarray[Any, Any], wanted: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """Infinite where other than finite floats differ. NaN equals NaN."""
    if not _is_inexact(wanted):
        return np.where(got == wanted, 0, math.inf)
    wide = np.complex128 if wanted.dtype.kind == "c" else np.float64
    got, wanted = got.astype(wide), wanted.astype(wide)
    with np.errstate(all="ignore"):
        magnitudes = np.abs(wanted)
        is_same = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
        # The huge values with which models mask their outputs would hide any error in the others.
        typical = np.asarray(magnitudes)[np.isfinite(magnitudes) & ~(is_same & (magnitudes >= _LEAST_MASK))]
        ratios = np.abs(got - wanted) / (magnitudes + (typical.mean() if typical.size else 0))
        return np.where(is_same, 0, np.nan_to_num(ratios, nan=math.inf, posinf=math.inf))


def _is_all_nan(value: object) -> bool:
    if not (isinstance(value, np.ndarray) and value.size and _is_inexact(value)):
        return False
    return bool(np.all(value != value))


def _type_of(value: Any) -> str:
    return f"{value.dtype}{list(value.shape)}" if isinstance(value, np.ndarray) else type(value).__name__


def _describe(feeds: Feeds) -> str:
    shown = [f"{name} {_type_of(value)}" for name, value in itertools.islice(feeds.items(), 6)]
    return ", ".join(shown) + (", ..." if len(feeds) > len(shown) else "") or "no inputs"
