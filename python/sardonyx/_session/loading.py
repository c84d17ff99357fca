"""Loading a model onto the first provider that can take it. TensorRT is reached from here, not from C++."""

import operator
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias

from numpy.typing import NDArray

from sardonyx import _core, _tensorrt
from sardonyx._errors import EPFail
from sardonyx._files.staged_model import check_destination
from sardonyx._session import log
from sardonyx._session.custom_operators import CustomOperators
from sardonyx._session.model_files import ModelFiles
from sardonyx._session.options import GraphOptimizationLevel, SessionOptions

Choices: TypeAlias = list[tuple[str, dict[str, str]]]
Session: TypeAlias = _core.Session | _tensorrt.TensorrtSession

_CPU = "CPUExecutionProvider"


@dataclass(frozen=True)
class Source:
    """A model, and the settings that were read when its session was made."""

    model: str | bytes | ModelFiles
    threads: int
    shares_threads: bool
    optimization: int
    dimensions: dict[str, int]
    denotations: dict[str, int]
    initializers: dict[str, NDArray[Any]]
    external_tensors: dict[str, NDArray[Any]]
    external_files: dict[str, bytes]
    config: dict[str, str]
    log_severity: int
    log_id: str
    operators: CustomOperators
    #: Values to make outputs of too; None for all that the main graph computes.
    exposed: list[str] | None = field(default_factory=list)
    #: Once a path has been loaded, this gets the files that outlast it.
    held: Sequence[ModelFiles] = ()

    @classmethod
    def of(cls, model: str | bytes | ModelFiles, options: SessionOptions) -> Self:
        """The options must not change afterwards."""
        return cls(
            model,
            threads=max(operator.index(options.intra_op_num_threads), 0),
            shares_threads=not options.use_per_session_threads,
            optimization=GraphOptimizationLevel(options.graph_optimization_level).value,
            dimensions=options._dimensions,
            denotations=options._denotations,
            initializers=options._initializers,
            external_tensors=options._external_tensors,
            external_files=options._external_files,
            config=options._honoured_entries(),
            log_severity=options.log_severity_level,
            log_id=str(options.logid),
            operators=options._operators,
        )

    def load(self, choices: Choices, enable_fallback: bool, logs: bool = False) -> _core.Session:
        """`logs` is for the session that the user runs, as opposed to those that tools load beside it.

        The session's custom operators last only as long as this object's `operators`.
        """
        severity = self.log_severity if logs else log.WARNING
        lent = replace(self, operators=self.operators.weakly())
        with self._opened() as model:
            return _core.load_session(model, lent, choices, enable_fallback, severity, lent._lend)

    def _lend(self, use: Callable[[str | bytes], None]) -> None:
        """For a run whose shapes need the model to be prepared again."""
        with self.held[0].opened() if self.held else self._opened() as model:
            use(model)

    def with_initializers_inside(self) -> AbstractContextManager[str | bytes]:
        """The model, for an engine that reads only a file."""
        if not (self.initializers or self.external_tensors or self.external_files):
            return self._opened()
        with self._opened() as model:
            return nullcontext(_core.self_contained_model(model, self))

    def save_optimized(self, path: str) -> None:
        check_destination(path)
        with self._opened() as model:
            _core.save_optimized_model(model, self, path)

    def _opened(self) -> AbstractContextManager[str | bytes]:
        return self.model.opened() if isinstance(self.model, ModelFiles) else nullcontext(self.model)


@dataclass(frozen=True)
class Loaded:
    session: Session
    #: The providers in use, with their options.
    providers: dict[str, dict[str, str]]
    #: What to warn of.
    problems: list[str]
    #: What was asked for, without TensorRT.
    others: Choices


def load(source: Source, choices: Choices, enable_fallback: bool) -> Loaded:
    names = [name for name, _ in choices]
    others = [choice for choice in choices if choice[0] != _tensorrt.NAME]
    if _tensorrt.NAME not in names:
        return _load_natively(source, others, enable_fallback)
    position = names.index(_tensorrt.NAME)
    given = choices[position][1]
    options = _tensorrt.Options.parse(given)
    chosen, problems = _core.select_providers(others, enable_fallback)
    if earlier := [name for name in names[:position] if name in chosen]:
        loaded = _load_natively(source, others, enable_fallback)
        problem = f"The provider '{_tensorrt.NAME}' is not used, since '{earlier[0]}' comes before it."
        return replace(loaded, problems=[problem, *loaded.problems])

    plain = replace(source, threads=1, optimization=GraphOptimizationLevel.ORT_DISABLE_ALL.value)
    try:
        with source.with_initializers_inside() as model:
            session = _tensorrt.TensorrtSession(model, options, lambda: plain.load([], False))
    except _tensorrt.Unusable as reason:
        return yield_to_others(source, others, enable_fallback, reason)
    name = source.model if isinstance(source.model, str) else "A model"
    _core.log_info(source.log_severity, source.log_id, f"{name} is loaded on {_tensorrt.NAME}.")
    report = options.report()
    problems = [problem.removesuffix(_runs_on(next(iter(chosen)))) for problem in problems]
    problems += [
        f"Sardonyx does not support the option {option!r} of {_tensorrt.NAME}, so it has no effect."
        for option in given
        if option not in report
    ]
    return Loaded(session, {_tensorrt.NAME: report, **chosen}, problems + session.warnings(), others)


def yield_to_others(
    source: Source, others: Choices, enable_fallback: bool, reason: _tensorrt.Unusable
) -> Loaded:
    if not enable_fallback:
        raise EPFail(reason.problem()) from None
    loaded = _load_natively(source, others, enable_fallback)
    return replace(
        loaded, problems=[reason.problem() + _runs_on(next(iter(loaded.providers))), *loaded.problems]
    )


def _load_natively(source: Source, choices: Choices, enable_fallback: bool) -> Loaded:
    session = source.load(choices, enable_fallback, True)
    return Loaded(session, session.providers(), session.warnings(), choices)


def _runs_on(provider: str) -> str:
    return f" The model runs on {'the CPU' if provider == _CPU else provider}."
