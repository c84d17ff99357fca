"""Comparing the tensors of two sides, and finding the node at which they part."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from sardonyx import _progress
from sardonyx._session.session import InferenceSession
from sardonyx._session.values import Feeds
from sardonyx.debug._against import Runs, run_against
from sardonyx.debug._measure import Measure, has_specials, measure
from sardonyx.debug._pairing import Lineage, pair
from sardonyx.debug._runs import NOTHING, Inputs, Run, is_part, run_sides
from sardonyx.debug._sides import Side

_TOLERANCE = 1e-4
_NARROW_TOLERANCE = 5e-2


@dataclass(frozen=True)
class Difference:
    tensor: str
    #: The step that makes the tensor, and the nodes of the file that the step stands for.
    node: str
    origins: list[str]
    #: The tensor's position in the order of execution.
    order: int
    diff: float
    close: bool
    #: The largest diff among the step's inputs, if they are known.
    inherited: float | None
    #: The diff, and whether it is close, when the step is given the other side's inputs, if that can be done.
    own: float | None
    own_close: bool | None
    note: str
    #: The step's inputs that have no partner. If there are any, the error may come from an earlier node.
    unpaired_inputs: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Report:
    passed: bool
    rtol: float
    atol: float
    #: Worst first.
    tensors: list[Difference]
    #: In the order of execution: the first that is not close, and the first with NaN or infinity on one side.
    first_divergence: Difference | None
    first_non_finite: Difference | None
    only_in_a: list[str]
    only_in_b: list[str]
    #: The models' outputs among those. They alone count as a mismatch.
    missing_outputs: list[str]
    #: Those among them that hold a NaN or an infinity.
    non_finite_alone: list[str]
    #: The shapes of the inputs that were made up.
    seeded_inputs: dict[str, list[int]] = field(default_factory=dict)
    #: The random nodes whose numbers one side took from the other, and those that drew on each side.
    shared_draws: list[str] = field(default_factory=list)
    separate_draws: list[str] = field(default_factory=list)
    #: The name and version of the other runtime, if side B is one.
    against: str | None = None
    #: Then: the outputs, against those that it gives with no inner value exposed. They alone decide `passed`.
    outputs: list[Difference] = field(default_factory=list)


@dataclass(frozen=True)
class _Rules:
    rtol: float
    atol: float
    #: Then a node reads the same values on both sides, whichever of them each side stores.
    is_one_model: bool
    is_converted: bool


def diff(
    a: Side | str | os.PathLike[str],
    b: Side | str | os.PathLike[str] | None = None,
    inputs: Feeds | Callable[[InferenceSession], Feeds] | None = None,
    *,
    against: Literal["onnxruntime"] | None = None,
    dimensions: Mapping[str, int] | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    context: int | None = None,
    rtol: float | None = None,
    atol: float | None = None,
) -> Report:
    """Compares two models, two dumps, or one of each. Inputs not given or in a dump are seeded.

    With `against`, the installed ONNX Runtime runs side B, which by default is A's model. `context` is the
    number of tokens in a decoder's caches.
    """
    if against not in (None, "onnxruntime"):
        raise ValueError(f"against must be 'onnxruntime', not {against!r}.")
    first = a if isinstance(a, Side) else Side(a)
    if b is None and not against:
        raise ValueError("Give a second side, or against='onnxruntime'.")
    second = b if isinstance(b, Side) else Side(first.path if b is None else b, threads=first.threads)
    given = Inputs(inputs, dimensions or {}, input_shapes or {}, context)

    def rules(*, is_narrow: bool) -> _Rules:
        is_converted = {first.precision, second.precision} != {"fp32"}
        default = _NARROW_TOLERANCE if is_narrow or is_converted else _TOLERANCE
        return _Rules(
            rtol=default if rtol is None else rtol,
            atol=default if atol is None else atol,
            is_one_model=Path(first.path).resolve() == Path(second.path).resolve(),
            is_converted=is_converted,
        )

    if against:
        runs = run_against(first, second, given)
        # Two runtimes round a 16-bit model in different places.
        is_narrow = any(seen.value.dtype.name.endswith("float16") for seen in runs.ours.values.values())
        report = _compare_against(runs, rules(is_narrow=is_narrow))
    else:
        report = _compare(run_sides([first, second], given), rules(is_narrow=False))
    return replace(report, seeded_inputs=given.seeded)


def _compare_against(runs: Runs, rules: _Rules) -> Report:
    inner = _compare([runs.ours, runs.exposed], rules)
    results = {name: seen for name, seen in runs.ours.values.items() if is_part(name, runs.ours.outputs)}
    outer = _compare([Run(None, results, outputs=runs.ours.outputs), runs.untouched], rules)
    # How far the peer is from itself tells whether a mismatch is more than this model's rounding.
    unoptimized = None if outer.passed else runs.run_unoptimized()
    outputs = []
    for row in outer.tensors:
        notes = [row.note] if row.note else []
        if not row.close and unoptimized and row.tensor in unoptimized.values:
            plain, usual = (run.values.get(row.tensor) for run in (unoptimized, runs.untouched))
            if (
                plain
                and usual
                and not (own := measure(plain.value, usual.value, rules.rtol, rules.atol)).close
            ):
                notes.append(f"B without its optimisations has a Diff of {own.diff:.2g} from B")
        outputs.append(replace(row, inherited=None, unpaired_inputs=[], note="; ".join(notes)))
    return replace(
        inner,
        passed=outer.passed,
        missing_outputs=outer.missing_outputs,
        against=runs.peer_name,
        outputs=outputs,
    )


def _compare(runs: list[Run], rules: _Rules) -> Report:
    pairs = pair(*runs)
    paired = [{names[index] for names in pairs} for index in (0, 1)]
    lone = [
        [name for name in run.values if name not in known] for run, known in zip(runs, paired, strict=True)
    ]
    alone = [(name, run) for names, run in zip(lone, runs, strict=True) for name in names]
    is_computed = any(first not in runs[0].inputs and second not in runs[1].inputs for first, second in pairs)
    if not (is_computed or all(run.outputs for run in runs)):
        raise ValueError("The two sides have no computed tensor in common.")
    rows, first_non_finite = _differences(runs, pairs, rules)
    missing = [name for name, run in alone if is_part(name, run.outputs) and not name.endswith(NOTHING)]
    drawing = [seen for run in runs for seen in run.values.values() if seen.draw]
    shared = {seen.node for seen in drawing if seen.draw == "given"}
    return Report(
        passed=all(row.close for row in rows) and not missing,
        rtol=rules.rtol,
        atol=rules.atol,
        tensors=sorted(rows, key=lambda row: (row.close, -row.diff, row.order)),
        first_divergence=next((row for row in rows if not row.close), None),
        first_non_finite=first_non_finite,
        only_in_a=lone[0],
        only_in_b=lone[1],
        missing_outputs=missing,
        non_finite_alone=[name for name, run in alone if has_specials(run.values[name].value)],
        shared_draws=sorted(shared),
        separate_draws=sorted({seen.node for seen in drawing} - shared),
    )


def _origins(run: Run) -> set[str]:
    return {origin for seen in (run.values | run.nodes).values() for origin in seen.origins}


def _differences(
    runs: list[Run], pairs: list[tuple[str, str]], rules: _Rules
) -> tuple[list[Difference], Difference | None]:
    """In the order of execution; and the first with a NaN or an infinity on one side."""
    # The order and the names are those of the side that tells more, or else B's.
    lead = int(runs[1].insight() >= runs[0].insight())
    leader, other = runs[lead], runs[1 - lead]
    partners = {names[lead]: names[1 - lead] for names in pairs}
    references = {name: other.values[partner].value for name, partner in partners.items()}
    added = _origins(leader) - _origins(other) if rules.is_one_model and rules.is_converted else set()
    lineage, other_lineage = Lineage(leader, partners.keys(), added), Lineage(other, partners.values())

    def compare(own: Any, name: str) -> Measure:
        a, b = (references[name], own) if lead else (own, references[name])
        return measure(a, b, rules.rtol, rules.atol)

    isolated: dict[str, Measure] = {}

    def observe(name: str, value: Any) -> None:
        isolated[name] = compare(value, name)

    equal = leader.model.isolate(leader.feeds, references, observe) if leader.model else set()

    rows: list[Difference] = []
    wholes: dict[str, Measure] = {}
    with _progress.stage("Comparing", len(partners)) as advance:
        for name in partners:
            wholes[name] = compare(leader.values[name].value, name)
            advance()
    diffs = {name: whole.diff for name, whole in wholes.items()}
    first_non_finite = None
    for name, seen in leader.values.items():
        if name not in partners:
            continue
        whole, partner = wholes[name], other.values[partners[name]]
        # If either side has fused several nodes, the error may come from any of them.
        step = max(seen, partner, key=lambda side: len(set(side.origins) - added))
        sources, unpaired = lineage.sources(name, step.origins)
        if not rules.is_one_model:
            unpaired += other_lineage.sources(partners[name], step.origins)[1]
        is_traced = bool(step.node) and not unpaired
        own = isolated.get(name) if is_traced and equal.issuperset(sources) and not seen.draw else None
        rows.append(
            Difference(
                tensor=name,
                node=step.node or name,
                origins=step.origins,
                order=len(rows),
                diff=whole.diff,
                close=whole.close,
                inherited=max((diffs.get(s, 0.0) for s in sources), default=0.0) if is_traced else None,
                own=own.diff if own else None,
                own_close=own.close if own else None,
                note=whole.note,
                unpaired_inputs=list(dict.fromkeys(unpaired)),
            )
        )
        first_non_finite = first_non_finite or (rows[-1] if whole.has_lone_special else None)
    return rows, first_non_finite
