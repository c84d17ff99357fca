"""Inputs for one step of a language model, whose tokens, mask, positions and caches must agree."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sardonyx._session.session import InferenceSession
from sardonyx._tooling import internals
from sardonyx._tooling.dtypes import numpy_dtype

USUAL_CONTEXT = 32

# These are the names that optimum, transformers.js and ONNX Runtime's exporters give.
_TOKENS = ("decoder_input_ids", "input_ids", "inputs_embeds")
_POSITIONS = ("position_ids", "cache_position")
_ENCODED = ("encoder_hidden_states", "encoder_attention_mask")
_CACHE = re.compile(r"past[_.]")
_CROSS_CACHE = re.compile(r"encoder|cross")
_LENGTH = re.compile(r"past|seq|len", re.IGNORECASE)
# A table of embeddings may have fewer rows than there are logits, which are often padded.
_MOST_TOKENS = 1000


@dataclass(frozen=True)
class Step:
    #: Of the inputs that belong to decoding. Any values will do for those that `values` lacks.
    shapes: dict[str, list[int]]
    values: dict[str, NDArray[Any]]


class Decoder:
    """A model that takes tokens and the caches of earlier ones, with the lengths that the user has set."""

    def __init__(self, session: InferenceSession, stated: dict[str, list[int | str | None]]) -> None:
        self._stated = stated
        self._dtypes = {port["name"]: str(port["dtype"]) for port in internals.input_ports(session)}
        self.tokens = next(name for name in _TOKENS if name in stated)
        self._mask = "decoder_attention_mask" if self.tokens == "decoder_input_ids" else "attention_mask"
        self._caches = [name for name in stated if _is_cache(name, stated[name])]
        found = internals.attention_caches(session)
        self._features = {cache["input"]: cache["features"] for cache in found if cache["features"]}
        self._windows = {cache["input"]: cache["window"] for cache in found if cache["window"]}
        logits = next((value.shape for value in session.get_outputs() if value.name == "logits"), None)
        self._vocabulary = min(logits[-1], _MOST_TOKENS) if logits and isinstance(logits[-1], int) else 2

    @classmethod
    def find(
        cls,
        session: InferenceSession,
        dimensions: Mapping[str, int],
        shapes: Mapping[str, Sequence[int]],
        context: int | None,
    ) -> Self | None:
        """None for another kind of model, for which a context is an error."""
        if context is not None and context < 0:
            raise ValueError(f"The context is {context}, but cannot be negative.")
        stated: dict[str, list[int | str | None]] = {}
        for port in internals.input_ports(session):
            shape = shapes.get(port["name"], port["shape"])
            if port["dtype"] is not None and shape is not None:
                stated[port["name"]] = [dimensions.get(n, n) if isinstance(n, str) else n for n in shape]
        tokens = next((stated[name] for name in _TOKENS if name in stated), [])
        if len(tokens) >= 2 and any(_is_cache(name, shape) for name, shape in stated.items()):
            return cls(session, stated)
        if context is not None:
            raise ValueError(
                "A context is only for a decoder, which has the input input_ids or inputs_embeds, and caches "
                "whose names begin with 'past'."
            )
        return None

    def step(
        self, random: "np.random.Generator", context: int | None, tokens: int = 1, batch: int = 1
    ) -> Step:
        """`tokens` new ones come after `context` earlier ones, unless the user's lengths say otherwise."""
        batch, tokens = self._length([self.tokens], 0, batch), self._length([self.tokens], 1, tokens)
        if context is None:
            context = self._stated_context(tokens)
        encoded = self._length([*_ENCODED, *filter(_CROSS_CACHE.search, self._caches)], None, USUAL_CONTEXT)
        shapes = {name: self._cache_shape(name, batch, context, encoded) for name in self._caches}
        shapes |= {name: self._shape(name, [batch, encoded]) for name in _ENCODED if name in self._stated}
        shapes[self.tokens] = self._shape(self.tokens, [batch, tokens])
        values: dict[str, Any] = {"use_cache_branch": context > 0, "past_sequence_length": context}
        values["encoder_attention_mask"] = 1
        if "int" in self._dtypes[self.tokens]:
            values[self.tokens] = random.integers(self._vocabulary, size=shapes[self.tokens])
        if len(self._stated.get(self._mask, [])) == 2:
            shapes[self._mask] = self._shape(self._mask, [batch, context + tokens])
            values[self._mask] = np.arange(shapes[self._mask][1]) < context + tokens
        for name in _POSITIONS:
            if rank := len(self._stated.get(name, [])):
                shapes[name] = self._shape(name, [1] * (rank - 2) + [batch, tokens][-rank:])
                values[name] = context + np.arange(shapes[name][-1])
        shapes |= {name: self._shape(name, []) for name in values if name in self._stated.keys() - shapes}
        arrays = {
            name: np.broadcast_to(value, shapes[name]).astype(numpy_dtype(self._dtypes[name]), order="C")
            for name, value in values.items()
            if name in shapes
        }
        return Step(shapes, arrays)

    def _stated_context(self, tokens: int) -> int:
        growing = [name for name in self._caches if self._is_growing(name)]
        past = self._length(growing, None, USUAL_CONTEXT)
        return max(self._length([self._mask], 1, past + tokens) - tokens, 0)

    def _is_growing(self, cache: str) -> bool:
        is_state = cache.endswith(("conv", "recurrent"))
        return not (is_state or cache in self._windows or _CROSS_CACHE.search(cache))

    def _cache_shape(self, name: str, batch: int, context: int, encoded: int) -> list[int]:
        guess = [batch] + [1] * (len(self._stated[name]) - 1)
        guess[-1] = self._features.get(name, 1)
        length = encoded if _CROSS_CACHE.search(name) else self._windows.get(name, context)
        guess[self._length_axis(name)] = length
        if self._stated[name][0] == 2 and len(guess) == 5:  # Keys and values in one tensor.
            guess[1] = batch
        return self._shape(name, guess)

    def _length_axis(self, name: str) -> int:
        if name not in self._caches:
            return 1
        last = self._stated[name][-1]
        return -1 if isinstance(last, str) and _LENGTH.search(last) else -2

    def _length(self, names: Sequence[str], axis: int | None, usual: int) -> int:
        """The first that is set, along `axis` or else along each input's positions."""
        for name in names:
            shape = self._stated.get(name, [])
            length = shape[self._length_axis(name) if axis is None else axis] if len(shape) > 1 else None
            if isinstance(length, int):
                return length
        return usual

    def _shape(self, name: str, guess: Sequence[int]) -> list[int]:
        stated = self._stated[name]
        padded = [*guess, *[1] * len(stated)]
        return [n if isinstance(n, int) else padded[axis] for axis, n in enumerate(stated)]


def _is_cache(name: str, shape: Sequence[object]) -> bool:
    return len(shape) >= 3 and _CACHE.match(name) is not None
