"""One side of a diff: a dump, or a model that is run in a certain way."""

import contextlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from sardonyx import _core, _progress
from sardonyx._errors import Error
from sardonyx._session.options import GraphOptimizationLevel, SessionOptions
from sardonyx._session.session import InferenceSession
from sardonyx._session.values import Feeds, Seen, watch
from sardonyx._tooling import internals
from sardonyx._tooling.precision import precision_options

if TYPE_CHECKING:
    from sardonyx._core import SeenValue

_CPU = "CPUExecutionProvider"
_TENSORRT = "TensorrtExecutionProvider"
_NARROW_TYPES = {"fp16": "float16", "bf16": "bfloat16"}


@dataclass(frozen=True)
class Side:
    #: A model's file, or the folder of a dump, to which the other fields do not apply.
    path: str | os.PathLike[str]
    provider: str = _CPU
    precision: Literal["fp32", "fp16", "bf16"] = "fp32"
    level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    provider_options: Mapping[str, Any] = field(default_factory=dict)
    #: 0 is one for each usable physical core.
    threads: int = 0


def _cpu_has(precision: str) -> bool:
    return precision == "bf16" and _core.summarize_cpu()["has_bfloat16"]


class ModelSide:
    def __init__(self, side: Side) -> None:
        if side.precision not in ("fp32", *_NARROW_TYPES) or (side.provider, side.precision) == (
            _TENSORRT,
            "bf16",
        ):
            raise ValueError(f"{side.provider} has no precision {side.precision!r}.")
        model: str | bytes = os.fsdecode(side.path)
        provider_options = dict(side.provider_options)
        if side.provider == _CPU and not _cpu_has(side.precision):
            # Widened to float32, a 16-bit model would hide the overflows that a diff is there to find.
            provider_options.setdefault("round_each_node", 1)
            if side.precision != "fp32":
                model = _core.convert_model(model, _NARROW_TYPES[side.precision])
        elif side.precision != "fp32":
            provider_options |= precision_options(side.provider, side.precision)
        options = SessionOptions(graph_optimization_level=side.level, intra_op_num_threads=side.threads)
        with _progress.stage("Loading the model"):
            self.session = InferenceSession(
                model, options, [(side.provider, provider_options)], enable_fallback=False
            )
        self.input_names = [value.name for value in self.session.get_inputs()]
        self.output_names = [value.name for value in self.session.get_outputs()]
        self.is_on_cpu = side.provider == _CPU
        self._provider = side.provider

    def values(self, feeds: Feeds, *, keeps_first: bool, draws: Mapping[str, Seen]) -> dict[str, Seen]:
        """Those that a run stores, with its fusions left on. The CPU takes random numbers from `draws`."""
        if self.is_on_cpu:
            return watch(internals.native(self.session), feeds, keeps_first=keeps_first, draws=draws)
        if self._provider == _TENSORRT:
            return dict(zip(self.output_names, map(Seen, self.session.run(None, feeds)), strict=True))
        # A GPU shows only outputs. What the CPU stores lies between the fusions that the two share.
        values = watch(internals.load_on_cpu(self.session), feeds)
        on_device = watch(internals.load_exposing(self.session, list(values)), feeds)
        return {
            name: replace(seen, value=on_device[name].value)
            for name, seen in values.items()
            if name in on_device
        }

    def isolate(
        self, feeds: Feeds, references: Mapping[str, Any], observe: Callable[[str, NDArray[Any]], None]
    ) -> set[str]:
        """Runs with each result replaced by its reference, and shows `observe` what the steps made of those.

        Returns the names of the values that equalled their references when later steps read them.
        """
        observed: set[str] = set()
        equal: set[str] = set()

        def visit(seen: "SeenValue", read: Callable[[], NDArray[Any]]) -> NDArray[Any] | None:
            wanted = references.get(seen["name"])
            if seen["name"] in observed or not isinstance(wanted, np.ndarray):
                return None
            observed.add(seen["name"])
            observe(seen["name"], got := read())
            advance()
            is_float = all("float" in array.dtype.name for array in (got, wanted))
            if got.shape != wanted.shape or not (is_float or got.dtype == wanted.dtype):
                return None
            with np.errstate(over="ignore"):
                wanted = wanted.astype(got.dtype, copy=False)
            if seen["is_replaceable"] or np.array_equal(got, wanted, equal_nan=is_float):
                equal.update(seen["aliases"])
            return wanted if seen["is_replaceable"] else None

        if self.is_on_cpu:
            # The other side's values may be of no use to this model. What was found up to there still holds.
            with (
                contextlib.suppress(Error),
                _progress.stage("Isolating each step", len(references)) as advance,
            ):
                internals.native(self.session).watch_values(feeds, visit)
        return equal
