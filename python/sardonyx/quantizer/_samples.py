"""The feeds on which a model is calibrated, judged and timed."""

import contextlib
import itertools
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sardonyx._errors import Error
from sardonyx._session.options import SessionOptions
from sardonyx._session.session import InferenceSession
from sardonyx._tooling import internals
from sardonyx._tooling.decoders import Decoder
from sardonyx._tooling.dtypes import numpy_dtype
from sardonyx._tooling.samples import NoSample, samples_around

Arrays: TypeAlias = dict[str, NDArray[Any]]

_MADE_UP_SAMPLES = 4
_MADE_UP_TOKENS = 32


@runtime_checkable
class DataReader(Protocol):
    """As ONNX Runtime's CalibrationDataReader."""

    def get_next(self) -> Mapping[str, ArrayLike] | None: ...


@dataclass(frozen=True)
class Samples:
    feeds: list[Arrays]
    timed: Arrays
    #: The output with a language model's logits, or "".
    token_scores: str


def prepare_samples(
    model: Path, data: Iterable[Mapping[str, ArrayLike]] | DataReader | None, most: int, threads: int
) -> Samples:
    if most < 2:
        raise ValueError(f"max_samples is {most}, but it takes one sample to calibrate and another to judge.")
    options = SessionOptions()
    options.intra_op_num_threads = threads
    session = InferenceSession(model, options, ["CPUExecutionProvider"])
    decoder = Decoder.find(session, {}, {}, None)
    if data is None:
        feeds = [_made_up(session, decoder, seed) for seed in range(_MADE_UP_SAMPLES)]
    else:
        feeds = [_as_arrays(session, sample) for sample in itertools.islice(_each_of(data), most)]
        if not feeds:
            raise ValueError("The data has no samples.")
    if not decoder:
        by_size = sorted(feeds, key=lambda sample: sum(array.size for array in sample.values()))
        return Samples(feeds, by_size[len(by_size) // 2], "")
    feeds = [_as_prompt(session, decoder, sample) for sample in feeds]
    has_logits = any(value.name == "logits" for value in session.get_outputs())
    # A decoder spends its time on one token after another.
    return Samples(feeds, _first_that_runs(session, {}, 0), "logits" if has_logits else "")


def _each_of(data: Iterable[Mapping[str, ArrayLike]] | DataReader) -> Iterable[Mapping[str, ArrayLike]]:
    if isinstance(data, str | os.PathLike | Mapping | np.ndarray):
        raise TypeError(f"data is a {type(data).__name__}, and should give a dict of feeds for each sample.")
    if not isinstance(data, DataReader):
        yield from data
        return
    while sample := data.get_next():
        yield sample


def _as_arrays(session: InferenceSession, sample: Mapping[str, ArrayLike]) -> Arrays:
    """Arrays are copied, since a reader may fill the same ones again. Lists take their input's type."""
    if not isinstance(sample, Mapping):
        raise TypeError(f"A sample is a {type(sample).__name__}, and should be a dict of feeds.")
    dtypes = {port["name"]: port["dtype"] for port in internals.input_ports(session)}
    arrays = {}
    for name, value in sample.items():
        dtype = None if isinstance(value, np.ndarray) else dtypes.get(name)
        arrays[name] = np.array(value, numpy_dtype(dtype) if dtype else None, order="C")
    return arrays


def _as_prompt(session: InferenceSession, decoder: Decoder, sample: Arrays) -> Arrays:
    """Gives a decoder's tokens the mask, the positions and the empty caches that go with them."""
    tokens = sample.get(decoder.tokens)
    if tokens is None or tokens.ndim < 2:
        return sample
    step = decoder.step(np.random.default_rng(0), 0, tokens.shape[1], batch=len(tokens))
    dtypes = {port["name"]: str(port["dtype"]) for port in internals.input_ports(session)}
    empty = {
        name: np.zeros(shape, numpy_dtype(dtypes[name])) for name, shape in step.shapes.items() if 0 in shape
    }
    return empty | step.values | sample


def _made_up(session: InferenceSession, decoder: Decoder | None, seed: int) -> Arrays:
    prompt = decoder.step(np.random.default_rng(seed), 0, _MADE_UP_TOKENS).values if decoder else {}
    return _first_that_runs(session, prompt, seed, 0 if decoder else None)


def _first_that_runs(
    session: InferenceSession, given: Arrays, seed: int, context: int | None = None
) -> Arrays:
    try:
        for sample in samples_around(session, given, {}, {}, seed, context):
            with contextlib.suppress(Error):
                session.run(None, sample)
                return dict(sample)
    except NoSample as reason:
        raise ValueError(f"No inputs can be made up for this model, since {reason} Give it data.") from None
    raise ValueError("The model refuses the inputs that were made up for it. Give it data.")
