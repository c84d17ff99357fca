"""Pairing the tensors of two sides, and finding the node at which they part."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from sardonyx import _core
from sardonyx._errors import Error
from sardonyx._samples import samples_around
from sardonyx._session import InferenceSession
from sardonyx._values import Feeds, Seen, as_arrays
from sardonyx.debug._dumps import file_stem, is_dump, read_dump
from sardonyx.debug._measure import Measure, has_specials, measure
from sardonyx.debug._sides import ModelSide, Side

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


def diff(
    a: Side | str | os.PathLike[str],
    b: Side | str | os.PathLike[str],
    inputs: Feeds | Callable[[InferenceSession], Feeds] | None = None,
    *,
    dimensions: Mapping[str, int] | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
) -> Report:
    """Compares two models, two dumps, or one of each. Inputs not given or in a dump are seeded."""
    sides = [side if isinstance(side, Side) else Side(side) for side in (a, b)]
    default = _TOLERANCE if {side.precision for side in sides} == {"fp32"} else _NARROW_TOLERANCE
    tolerances = (default if rtol is None else rtol, default if atol is None else atol)
    runs = _run_sides(sides, inputs, dimensions or {}, input_shapes or {})
    pairs = _pair(runs[0].values, runs[1].values, [run.outputs for run in runs])
    if all(first in runs[0].inputs or second in runs[1].inputs for first, second in pairs):
        raise ValueError("The two sides have no computed tensor in common.")
    rows, first_non_finite = _differences(runs, pairs, *tolerances)

    paired = [{pair[index] for pair in pairs} for index in (0, 1)]
    lone = [
        [name for name in run.values if name not in known] for run, known in zip(runs, paired, strict=True)
    ]
    alone = [(name, run) for names, run in zip(lone, runs, strict=True) for name in names]
    missing = [name for name, run in alone if _is_part(name, run.outputs)]
    return Report(
        passed=all(row.close for row in rows) and not missing,
        rtol=tolerances[0],
        atol=tolerances[1],
        tensors=sorted(rows, key=lambda row: (row.close, -row.diff, row.order)),
        first_divergence=next((row for row in rows if not row.close), None),
        first_non_finite=first_non_finite,
        only_in_a=lone[0],
        only_in_b=lone[1],
        missing_outputs=missing,
        non_finite_alone=[name for name, run in alone if has_specials(run.values[name].value)],
    )


@dataclass
class _Run:
    #: None for a dump.
    model: ModelSide | None
    values: dict[str, Seen]
    #: The feeds that are among the values.
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    feeds: Feeds = field(default_factory=dict)

    @classmethod
    def of(cls, side: Side) -> "_Run":
        if not is_dump(Path(side.path)):
            return cls(ModelSide(side), {})
        found = read_dump(Path(side.path))
        return cls(None, found.values, found.inputs, found.outputs)

    def insight(self) -> tuple[bool, bool]:
        return bool(self.model), any(seen.node for seen in self.values.values())


def _run_sides(
    sides: list[Side],
    inputs: Feeds | Callable[[InferenceSession], Feeds] | None,
    dimensions: Mapping[str, int],
    shapes: Mapping[str, Sequence[int]],
) -> list[_Run]:
    runs = [_Run.of(side) for side in sides]
    first = runs[0].model or runs[1].model
    if not first:
        if inputs:
            raise ValueError("Two dumps take no inputs.")
        return runs
    dumped = runs[0].values | runs[1].values
    given = inputs(first.session) if callable(inputs) else inputs or {}
    feeds = _choose_feeds(first.session, given, dumped, dimensions, shapes)
    if isinstance(first.session._session, _core.Session):
        feeds = as_arrays(first.session._session, feeds)
    for run in runs:
        if run.model:
            run.feeds, run.outputs = _renamed(feeds, first.session, run.model.session), run.model.output_names
            run.inputs = [name for name in run.feeds if _find(dumped, name)]
            # A loop's first iteration shows where an error starts, but a dump has only the last.
            values = {name: Seen(run.feeds[name]) for name in run.inputs}
            values |= run.model.values(run.feeds, keeps_first=not dumped)
            run.values = dict(part for item in values.items() for part in _tensors(*item))
    return runs


def _differences(
    runs: list[_Run], pairs: list[tuple[str, str]], rtol: float, atol: float
) -> tuple[list[Difference], Difference | None]:
    """In the order of execution; and the first with a NaN or an infinity on one side."""
    # The order and the names are those of the side that tells more, or else B's.
    lead = int(runs[1].insight() >= runs[0].insight())
    leader = runs[lead]
    partners = {pair[lead]: runs[1 - lead].values[pair[1 - lead]] for pair in pairs}
    references = {name: seen.value for name, seen in partners.items()}
    isolated = leader.model.values_from(leader.feeds, references.get) if leader.model else {}

    def compare(own: Any, name: str) -> Measure:
        a, b = (references[name], own) if lead else (own, references[name])
        return measure(a, b, rtol, atol)

    rows: dict[str, Difference] = {}
    # The diff of each value, which for one without a partner is the largest among its inputs.
    carried: dict[str, float] = {}
    first_non_finite = None
    for name, seen in leader.values.items():
        if name not in partners:
            carried[name] = max((carried.get(source, 0.0) for source in seen.inputs), default=0.0)
            continue
        whole = compare(seen.value, name)
        own = compare(isolated[name], name) if name in isolated else None
        # If either side has fused several nodes, the error may come from any of them.
        step = max(seen, partners[name], key=lambda side: len(side.origins))
        inherited = max((carried.get(source, 0.0) for source in [*step.inputs, *seen.inputs]), default=0.0)
        carried[name] = whole.diff
        rows[name] = Difference(
            tensor=name,
            node=step.node or name,
            origins=step.origins,
            order=len(rows),
            diff=whole.diff,
            close=whole.close,
            inherited=inherited if step.node else None,
            own=own.diff if own else None,
            own_close=own.close if own else None,
            note=whole.note,
        )
        first_non_finite = first_non_finite or (rows[name] if whole.has_lone_special else None)
    return list(rows.values()), first_non_finite


def _find(values: Mapping[str, Seen], name: str) -> Seen | None:
    return values.get(name) or values.get(file_stem(name))


def _choose_feeds(
    session: InferenceSession,
    given: Feeds,
    dumped: Mapping[str, Seen],
    dimensions: Mapping[str, int],
    shapes: Mapping[str, Sequence[int]],
) -> Feeds:
    ports = session._session.inputs()
    feedable = ports + session._session.overridable_initializers()
    feeds = {port["name"]: seen.value for port in feedable if (seen := _find(dumped, port["name"]))} | dict(
        given
    )
    missing = [port for port in ports if port["name"] not in feeds]
    if missing and dumped:
        raise ValueError(
            f"The dump lacks the input '{missing[0]['name']}', so give the value that it was made with."
        )
    errors = []
    for sample in samples_around(session, feeds, dimensions, shapes, seed=0):
        try:
            session.run(None, sample)
            return sample
        except Error as error:
            if not missing:
                raise
            errors.append(error.message)
    raise ValueError(f"The model fails on made-up inputs, so give real ones or their lengths. {errors[0]}")


def _renamed(feeds: Feeds, source: InferenceSession, target: InferenceSession) -> Feeds:
    """Inputs whose names differ are paired in order."""
    old, new = ([value.name for value in session.get_inputs()] for session in (source, target))
    names = dict(zip([n for n in old if n not in new], [n for n in new if n not in old], strict=False))
    return {names.get(name, name): value for name, value in feeds.items()}


def _tensors(name: str, seen: Seen) -> Iterator[tuple[str, Seen]]:
    """The items of a sequence are compared one by one, and a map by its keys and values."""
    if isinstance(seen.value, list):
        for index, item in enumerate(seen.value):
            yield from _tensors(f"{name}[{index}]", replace(seen, value=item))
    elif isinstance(seen.value, dict):
        for part, items in [("keys", seen.value), ("values", seen.value.values())]:
            array = np.array(list(items))
            yield (
                f"{name}[{part}]",
                replace(seen, value=array.astype(object) if array.dtype.kind == "U" else array),
            )
    elif seen.value is not None:
        yield name, seen


def _is_part(name: str, outputs: list[str]) -> bool:
    return any(name == output or name.startswith(f"{output}[") for output in outputs)


def _pair(a: Mapping[str, Seen], b: Mapping[str, Seen], outputs: list[list[str]]) -> list[tuple[str, str]]:
    """By name; then by the name of a dump's file; then the models' outputs in order."""
    pairs = {name: name for name in a if name in b}
    stems = {file_stem(name): name for name in b if name not in a}
    for name in a:
        if (
            name not in pairs
            and file_stem(name) in (name, stems.get(file_stem(name)))
            and file_stem(name) in stems
        ):
            pairs[name] = stems.pop(file_stem(name))
    taken = set(pairs.values())
    left = [name for name in outputs[0] if name in a and name not in pairs]
    pairs.update(zip(left, [name for name in outputs[1] if name in b and name not in taken], strict=False))
    return list(pairs.items())
