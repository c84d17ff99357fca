"""Loading a model onto the first provider that can take it. TensorRT is reached from here, not from C++."""

import operator
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypeAlias

from numpy.typing import NDArray

from sardonyx import _core, _errors, _tensorrt
from sardonyx._errors import EPFail
from sardonyx._files.staged_model import StagedModel
from sardonyx._rewriting import Options, rewrite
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
    optimization: int
    dimensions: dict[str, int]
    denotations: dict[str, int]
    initializers: dict[str, NDArray[Any]]
    #: Values to make outputs of too; None for all that the main graph computes.
    exposed: list[str] | None = field(default_factory=list)
    flush_denormals: bool = False
    #: Once a path has been loaded, this gets the files that outlast it.
    held: Sequence[ModelFiles] = ()

    @classmethod
    def of(cls, model: str | bytes | ModelFiles, options: SessionOptions) -> Self:
        """The options must not change afterwards."""
        return cls(
            model,
            threads=max(operator.index(options.intra_op_num_threads), 0),
            optimization=GraphOptimizationLevel(options.graph_optimization_level).value,
            dimensions=options._dimensions,
            denotations=options._denotations,
            initializers=options._initializers,
            flush_denormals=options._flushes_denormals(),
        )

    def load(self, choices: Choices, enable_fallback: bool) -> _core.Session:
        with self._opened() as model:
            return _core.Session.load(
                model,
                self.threads,
                self.optimization,
                choices,
                enable_fallback,
                self.dimensions,
                self.denotations,
                self.initializers,
                self.exposed,
                self.flush_denormals,
                self._lend,
            )

    def _lend(self, use: Callable[[str | bytes], None]) -> None:
        """For a run whose shapes need the model to be prepared again."""
        with self.held[0].opened() if self.held else self._opened() as model:
            use(model)

    def with_initializers_inside(self) -> AbstractContextManager[str | bytes]:
        """The model, for an engine that reads only a file."""
        if not self.initializers:
            return self._opened()
        return nullcontext(self._rewritten(Options(passes=[], infer_shapes=False)).to_bytes())

    def save_optimized(self, path: str) -> None:
        if Path(path).suffix == ".ort":
            raise _errors.NotImplemented(
                f"Sardonyx saves only ONNX files, and '{path}' asks for the ORT format."
            )
        options = Options(dimensions=self.dimensions)
        if self.optimization == GraphOptimizationLevel.ORT_DISABLE_ALL:
            options = replace(options, passes=[], infer_shapes=False)
        with StagedModel(path) as staged:
            staged.write(self._rewritten(options))
            staged.commit()

    def _rewritten(self, options: Options) -> _core.OptimizedModel:
        with self._opened() as model:
            return rewrite(
                model,
                replace(options, initializers=self.initializers),
                denotations=self.denotations,
                keeps_inputs=True,
            )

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
    session = source.load(choices, enable_fallback)
    return Loaded(session, session.providers(), session.warnings(), choices)


def _runs_on(provider: str) -> str:
    return f" The model runs on {'the CPU' if provider == _CPU else provider}."
