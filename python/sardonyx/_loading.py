"""Loading a model onto the first provider that can take it. TensorRT is reached from here, not from C++."""

from dataclasses import dataclass, replace
from typing import TypeAlias

from sardonyx import _core, _tensorrt
from sardonyx._errors import EPFail
from sardonyx._options import GraphOptimizationLevel

Choices: TypeAlias = list[tuple[str, dict[str, str]]]
Session: TypeAlias = _core.Session | _tensorrt.TensorrtSession

_CPU = "CPUExecutionProvider"


@dataclass(frozen=True)
class Source:
    """A model, and the settings that were read when its session was made."""

    model: str | bytes
    threads: int
    optimization: int
    dimensions: dict[str, int]

    def load(self, choices: Choices, enable_fallback: bool) -> _core.Session:
        return _core.Session.load(
            self.model, self.threads, self.optimization, choices, enable_fallback, self.dimensions
        )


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
        session = _tensorrt.TensorrtSession(source.model, options, lambda: plain.load([], False))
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
