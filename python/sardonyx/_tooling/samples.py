"""Seeded inputs for a model about which nothing is known but its inputs' types."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from sardonyx._session.session import InferenceSession
from sardonyx._tooling import internals
from sardonyx._tooling.decoders import Decoder
from sardonyx._tooling.dtypes import numpy_dtype

if TYPE_CHECKING:
    from sardonyx._core import Port

# The length of a first axis, and the lengths that the other axes take in turn. Image models need multiples of
# 32, and some models need lengths of different names to be equal.
_SIZES = [(2, [32, 64]), (1, [32]), (1, [224]), (1, [8]), (1, [1])]

_PROMPT_TOKENS = 16

# How many rows of a table are worth looking up, and in how many runs.
_WANTED_ROWS = 512
_FEWEST_RUNS, _MOST_RUNS = 2, 16


class NoSample(ValueError):
    """An input for which no value can be made up."""


def samples_around(
    session: InferenceSession,
    given: Mapping[str, Any],
    dimensions: Mapping[str, int],
    shapes: Mapping[str, Sequence[int]],
    seed: int,
    context: int | None = None,
) -> Iterator[Mapping[str, Any]]:
    """`given`, with the other inputs seeded. It makes a few guesses, since a model may refuse some.

    For a decoder, the first is a step after `context` tokens, and the second is a prompt. If the caller
    has asked for that context, no other sample may stand in for the first.
    """
    inputs = session.get_inputs()
    known = {value.name for value in inputs} | {dim for value in inputs for dim in value.shape}
    for name in [*dimensions, *shapes]:
        if name not in known:
            raise ValueError(f"The model has no input or dimension named {name!r}.")
    lengths = dict(dimensions)
    for value in inputs:
        shape = (
            np.shape(given[value.name]) if value.name in given and value.shape else shapes.get(value.name, [])
        )
        lengths |= {dim: n for dim, n in zip(value.shape, shape, strict=False) if isinstance(dim, str)}
    missing = [port for port in internals.input_ports(session) if port["name"] not in given]
    given_shapes = {name: value.shape for name, value in given.items() if isinstance(value, np.ndarray)}
    decoder = Decoder.find(session, lengths, {**shapes, **given_shapes}, context) if missing else None
    if decoder:
        random = np.random.default_rng(seed)
        for step in decoder.step(random, context), decoder.step(random, 0, _PROMPT_TOKENS, batch=2):
            yield {**next(_seeded(missing, lengths, {**shapes, **step.shapes}, seed)), **step.values, **given}
    for sample in _seeded(missing, lengths, shapes, seed) if missing else [{}]:
        yield {**sample, **given}


def harder_samples(
    sample: Mapping[str, Any], given: Collection[str], tables: Mapping[str, tuple[int, list[int]]], seed: int
) -> Iterator[Mapping[str, Any]]:
    """Changes a sample's seeded inputs, to look up more of each table and to mask whole rows.

    `tables` has, for each input that is an index, the length of its table and that table's largest rows.
    """
    random = np.random.default_rng(seed)
    seeded = {name: value for name, value in sample.items() if name not in given and value.size}
    indices = {
        name: _covering(random, value, *tables[name])
        for name, value in seeded.items()
        if name in tables and value.dtype.kind in "iuf" and tables[name][0] > 0
    }
    for run in range(max(map(len, indices.values()), default=0)):
        yield {**sample, **{name: np.asarray(runs[run % len(runs)]) for name, runs in indices.items()}}
    masks = {
        name: value
        for name, value in seeded.items()
        if name not in tables and value.ndim and (value.dtype.kind in "biu" or _is_float_mask(name, value))
    }
    # Some masks hide with 0, and some with 1.
    for filler in (0, 1) if masks else ():
        yield {**sample, **{name: _with_whole_rows(random, mask, filler) for name, mask in masks.items()}}


def _covering(
    random: np.random.Generator, like: NDArray[Any], length: int, largest: list[int]
) -> NDArray[Any]:
    """Indices for several runs: every row of a short table, or else its largest rows and others in turn."""
    if like.dtype.kind != "f":
        length = min(length, np.iinfo(like.dtype).max + 1)
    worthwhile = min(max(_WANTED_ROWS // like.size, _FEWEST_RUNS), _MOST_RUNS)
    runs = min(math.ceil(length / like.size), worthwhile)
    rows = random.choice(length, min(length, runs * like.size), replace=False)
    if len(rows) < length:
        chosen = [row for row in largest if row < length][: len(rows[::2])]
        rows[: 2 * len(chosen) : 2] = chosen
    return np.resize(rows, (runs, *like.shape)).astype(like.dtype)


def _is_float_mask(name: str, value: NDArray[Any]) -> bool:
    return value.dtype.kind == "f" and "mask" in name.lower()


def _with_whole_rows(random: np.random.Generator, like: NDArray[Any], filler: int) -> NDArray[Any]:
    mask = np.full_like(like, filler)
    if mask.ndim > 1 and len(mask) > 1:
        mask[0] = random.integers(0, 2, mask.shape[1:])
    return mask


def _seeded(
    ports: "Sequence[Port]", dimensions: Mapping[str, int], shapes: Mapping[str, Sequence[int]], seed: int
) -> Iterator[dict[str, NDArray[Any]]]:
    random = np.random.default_rng(seed)
    for index, (first, others) in enumerate(_SIZES):
        lengths = dict(dimensions)
        sample = {}
        for port in ports:
            if port["dtype"] is None:
                raise NoSample(f"the input '{port['name']}' is a {port['type']}, not a tensor.")
            stated = shapes.get(port["name"], port["shape"])
            if stated is None:
                raise NoSample(f"the input '{port['name']}' has no stated rank.")
            shape = []
            for axis, dim in enumerate(stated):
                guess = first if axis == 0 else others[(len(lengths) if dim else axis) % len(others)]
                shape.append(
                    lengths.setdefault(dim, guess) if isinstance(dim, str) else guess if dim is None else dim
                )
            sample[port["name"]] = _values(random, port["dtype"], shape, is_mild=index > 0)
        yield sample


def _values(random: np.random.Generator, dtype: str, shape: list[int], *, is_mild: bool) -> NDArray[Any]:
    """0 and 1 are valid as nearly any index or mask. Mild values also suit lengths and roots."""
    if dtype == "string":
        return np.asarray(random.choice(["a", "b", "1"], shape)).astype(object)
    numbers: NDArray[Any]
    if "float" in dtype or "complex" in dtype:
        numbers = random.uniform(0.1, 1, shape) if is_mild else random.standard_normal(shape)
    elif dtype == "uint8" and not is_mild:
        numbers = random.integers(0, 256, shape)
    else:
        numbers = random.integers(int(is_mild), 2, shape)
    return np.asarray(numbers).astype(numpy_dtype(dtype))
