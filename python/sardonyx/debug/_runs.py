"""Running the sides of a diff on the same inputs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from sardonyx import _progress
from sardonyx._errors import Error
from sardonyx._session.session import InferenceSession
from sardonyx._session.values import Feeds, Seen, as_arrays
from sardonyx._tooling import internals
from sardonyx._tooling.samples import samples_around
from sardonyx.debug._dumps import file_stem, is_dump, read_dump
from sardonyx.debug._sides import ModelSide, Side

#: After a name, it stands for an empty sequence or optional.
NOTHING = "[]"
MADE_UP_ADVICE = "fails on made-up inputs, so give real ones or their lengths."


@dataclass
class Run:
    #: None for a dump and for ONNX Runtime.
    model: ModelSide | None
    #: Tensors only, in the order of execution.
    values: dict[str, Seen]
    #: The names of the model's inputs, as far as they are known.
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    feeds: Feeds = field(default_factory=dict)
    #: What makes each value, where more is known than `values` tells.
    nodes: dict[str, Seen] = field(default_factory=dict)

    def insight(self) -> tuple[bool, bool]:
        return bool(self.model), any(seen.node for seen in self.values.values())


@dataclass
class Inputs:
    """What the caller has said about the feeds."""

    given: Feeds | Callable[[InferenceSession], Feeds] | None
    dimensions: Mapping[str, int]
    shapes: Mapping[str, Sequence[int]]
    context: int | None = None
    #: The shapes of the inputs that are made up in the latest candidate.
    seeded: dict[str, list[int]] = field(default_factory=dict)

    def candidates(self, session: InferenceSession, dumped: Mapping[str, Seen]) -> Iterator[Feeds]:
        """Feeds to try in turn."""
        required = [value.name for value in session.get_inputs()]
        feedable = required + [value.name for value in session.get_overridable_initializers()]
        feeds = {name: seen.value for name in feedable if (seen := _find(dumped, name))}
        feeds.update(self.given(session) if callable(self.given) else self.given or {})
        missing = [name for name in required if name not in feeds]
        if missing and dumped:
            raise ValueError(
                f"The dump lacks the input '{missing[0]}', so give the value that it was made with."
            )
        for sample in samples_around(
            session, feeds, self.dimensions, self.shapes, seed=0, context=self.context
        ):
            self.seeded = {name: list(sample[name].shape) for name in missing}
            yield as_arrays(internals.native(session), sample) if internals.is_native(session) else sample


def run_sides(sides: Sequence[Side], inputs: Inputs) -> list[Run]:
    runs = [_open(side) for side in sides]
    first = runs[0].model or runs[1].model
    if not first:
        if inputs.given:
            raise ValueError("Two dumps take no inputs.")
        return runs
    dumped = runs[0].values | runs[1].values
    feeds = _working_feeds(first.session, inputs, dumped)
    # Only the CPU can take the other side's random numbers, so it comes last.
    for index in [0, 1] if runs[1].model and runs[1].model.is_on_cpu else [1, 0]:
        if model := runs[index].model:
            own_feeds = renamed(feeds, first.input_names, model.input_names)
            runs[index] = run_model(model, own_feeds, dumped, draws=runs[1 - index].values)
    return runs


def run_model(model: ModelSide, feeds: Feeds, dumped: Mapping[str, Seen], draws: Mapping[str, Seen]) -> Run:
    values = {name: Seen(value) for name, value in feeds.items() if _find(dumped, name)}
    # A loop's first iteration shows where an error starts, but a dump has only the last.
    with _progress.stage("Collecting the values of a run"):
        values |= model.values(feeds, keeps_first=not dumped, draws=draws)
    defaults = [value.name for value in model.session.get_overridable_initializers()]
    return Run(model, tensors_of(values), [*feeds, *defaults], model.output_names, feeds)


def renamed(feeds: Feeds, old: Sequence[str], new: Sequence[str]) -> Feeds:
    """Inputs whose names differ are paired in order."""
    names = dict(zip([n for n in old if n not in new], [n for n in new if n not in old], strict=False))
    return {names.get(name, name): value for name, value in feeds.items()}


def tensors_of(values: Mapping[str, Seen]) -> dict[str, Seen]:
    """The items of a sequence are compared one by one, and a map by its keys and values."""
    return {
        part: replace(seen, value=tensor)
        for name, seen in values.items()
        for part, tensor in _parts(name, seen.value)
    }


def is_part(name: str, wholes: Sequence[str]) -> bool:
    return any(name == whole or name.startswith(f"{whole}[") for whole in wholes)


def _parts(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list) and value:
        for index, item in enumerate(value):
            yield from _parts(f"{name}[{index}]", item)
    elif isinstance(value, dict):
        keys = sorted(value)
        for part, items in [("keys", keys), ("values", [value[key] for key in keys])]:
            array = np.array(items)
            yield f"{name}[{part}]", array.astype(object) if array.dtype.kind == "U" else array
    elif isinstance(value, list) or value is None:
        yield name + NOTHING, np.empty(0)
    else:
        yield name, value


def _open(side: Side) -> Run:
    if not is_dump(Path(side.path)):
        return Run(ModelSide(side), {})
    found = read_dump(Path(side.path))
    return Run(None, found.values, found.inputs, found.outputs)


def _find(values: Mapping[str, Seen], name: str) -> Seen | None:
    return values.get(name) or values.get(file_stem(name))


def _working_feeds(session: InferenceSession, inputs: Inputs, dumped: Mapping[str, Seen]) -> Feeds:
    errors = []
    for feeds in inputs.candidates(session, dumped):
        try:
            with _progress.stage("Trying the inputs"):
                session.run(None, feeds)
            return feeds
        except Error as error:
            if not inputs.seeded:
                raise
            errors.append(error.message)
            if inputs.context is not None:
                break
    raise ValueError(f"The model {MADE_UP_ADVICE} {errors[0]}")
