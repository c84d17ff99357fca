"""One side of a diff: a dump, or a model that is run in a certain way."""

import contextlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from sardonyx import _core
from sardonyx._errors import Error
from sardonyx._options import GraphOptimizationLevel, SessionOptions
from sardonyx._precision import precision_options
from sardonyx._session import InferenceSession
from sardonyx._values import Feeds, Seen, watch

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
        options = SessionOptions(graph_optimization_level=side.level)
        self.session = InferenceSession(
            model, options, [(side.provider, provider_options)], enable_fallback=False
        )
        self.output_names = [value.name for value in self.session.get_outputs()]
        self._provider = side.provider

    def values(self, feeds: Feeds, *, keeps_first: bool) -> dict[str, Seen]:
        """Those that a run stores, with its fusions left on."""
        if self._provider == _CPU:
            return watch(self.session._native_session(), feeds, keeps_first=keeps_first)
        if self._provider == _TENSORRT:
            return dict(zip(self.output_names, map(Seen, self.session.run(None, feeds)), strict=True))
        # A GPU shows only outputs. What the CPU stores lies between the fusions that the two share.
        source = self.session._source
        values = watch(source.load([], False), feeds)
        on_device = watch(
            replace(source, exposed=list(values)).load(self.session._other_choices, False), feeds
        )
        return {
            name: replace(seen, value=on_device[name].value)
            for name, seen in values.items()
            if name in on_device
        }

    def values_from(self, feeds: Feeds, reference: Callable[[str], Any]) -> dict[str, NDArray[Any]]:
        """What each step gives from the reference's values, and so without any inherited error."""
        values: dict[str, NDArray[Any]] = {}

        def visit(seen: "SeenValue", read: Callable[[], NDArray[Any]]) -> NDArray[Any] | None:
            wanted = reference(seen["name"])
            if seen["name"] in values or not (seen["is_replaceable"] and isinstance(wanted, np.ndarray)):
                return None
            got = values[seen["name"]] = read()
            return (
                wanted
                if wanted.dtype == got.dtype or all("float" in a.dtype.name for a in (got, wanted))
                else None
            )

        if self._provider == _CPU:
            # The other side's values may be of no use to this model. What was found up to there still holds.
            with contextlib.suppress(Error):
                self.session._native_session().watch_values(feeds, visit)
        return values
