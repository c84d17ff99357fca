"""Looking inside two models whose outputs differ, by the names that their values share."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from sardonyx._optimizing.measure import Measure, Verdict, is_inexact
from sardonyx._optimizing.runs import Reader, Runner, Sample

if TYPE_CHECKING:
    from sardonyx._core import SeenValue

#: For each value, its operator and then the computed values that it reads.
Recipes: TypeAlias = dict[str, tuple[str, ...]]
Values: TypeAlias = dict[str, NDArray[Any]]

_LARGEST_FLOAT16 = float(np.finfo(np.float16).max)


def _recipe(seen: "SeenValue") -> tuple[str, ...]:
    return (seen["op_type"], *seen["input_names"])


def note_recipes(optimized: Runner, sample: Sample, recipes: Recipes) -> None:
    def visit(seen: "SeenValue", _: Reader) -> None:
        if seen["is_replaceable"]:
            recipes.setdefault(seen["name"], _recipe(seen))

    optimized.run(sample, visit)


def rewritten_values(original: Runner, sample: Sample, recipes: Recipes) -> Values:
    """Those that the optimised model makes in another way. The rest follow from them, bit for bit."""
    unseen, values = dict(recipes), {}

    def visit(seen: "SeenValue", read: Reader) -> None:
        if unseen.pop(seen["name"], None) not in (None, _recipe(seen)):
            values[seen["name"]] = read()

    original.run(sample, visit)
    return values


def run_by_steps(
    optimized: Runner, sample: Sample, wanted: Values, measure: Measure
) -> tuple[list[Any], list[Verdict]]:
    """Judges each rewritten value and goes on with the original's, so that no rounding is amplified."""
    unseen, verdicts = dict(wanted), []

    def visit(seen: "SeenValue", read: Reader) -> NDArray[Any] | None:
        value = unseen.pop(seen["name"], None)
        if value is None:
            return None
        verdicts.append(measure.compare(read(), value))
        return None if verdicts[-1].problem else value

    return optimized.run(sample, visit), verdicts


def infinite_values(converted: Runner, sample: Sample) -> dict[str, int]:
    """How many elements are not finite in each float16 value that has such, by its name in the original."""
    counts: dict[str, int] = {}

    def visit(seen: "SeenValue", read: Reader) -> None:
        value = read()
        if value.dtype == np.float16 and np.isinf(value).any():
            counts.setdefault(seen["name"].removesuffix("_float16"), int(np.sum(~np.isfinite(value))))

    converted.run(sample, visit)
    return counts


def describe_overflow(original: Runner, sample: Sample, counts: Mapping[str, int]) -> str | None:
    """The first of those values that had fewer such elements in the original."""
    found: dict[str, str] = {}

    def note(name: str, value: NDArray[Any], subject: str) -> None:
        if not is_inexact(value):
            return
        finite = np.abs(value[np.isfinite(value)])
        if finite.size and value.size - finite.size < counts[name]:
            found[name] = f"{subject} reaches {finite.max():.3g}, and float16 ends at {_LARGEST_FLOAT16:.0f}"

    def visit(seen: "SeenValue", read: Reader) -> None:
        name = seen["name"]
        if name in counts and name not in found:
            note(name, read(), f"the node '{seen['origins'][0]}' overflows: its result '{name}'")

    for name in counts.keys() & sample.feeds.keys():
        note(name, np.asarray(sample.feeds[name]), f"the input '{name}' overflows: it")
    original.run(sample, visit)
    return next((found[name] for name in counts if name in found), None)
