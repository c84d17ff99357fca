"""How far a value is from the one that it should be."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_LEAST_MASK = 1e4
_SHORTEST_ROW = 32


@dataclass(frozen=True)
class Verdict:
    #: The largest difference, on the scale of the tolerance.
    difference: float
    #: What differs too much, or None.
    problem: str | None = None
    #: Whether the model amplifies rounding, so that its rewritten steps were compared one by one.
    is_by_steps: bool = False


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=lambda one: (one.problem is not None, one.difference), default=Verdict(0))


@dataclass(frozen=True)
class Measure:
    tolerance: float
    #: In 16 bits, one of many values is always far off, and a few close decisions go the other way. So floats
    #: are judged by the norm of each row, and other values by the share that differs.
    is_narrow: bool

    def compare(self, got: Any, wanted: Any) -> Verdict:
        if isinstance(wanted, dict) and isinstance(got, dict) and got.keys() == wanted.keys():
            return self.compare(*(np.array([side[key] for key in wanted]) for side in (got, wanted)))
        if isinstance(wanted, list) and isinstance(got, list) and len(got) == len(wanted):
            return worst(self.compare(*pair) for pair in zip(got, wanted, strict=True))
        if not (isinstance(wanted, np.ndarray) and isinstance(got, np.ndarray)):
            return Verdict(0) if got is wanted is None else Verdict(math.inf, "has another structure.")
        if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
            return Verdict(math.inf, f"is {type_of(got)}, and was {type_of(wanted)}.")
        if np.array_equal(got, wanted):
            return Verdict(0)
        if is_inexact(wanted):
            errors, sizes, mean_size = _errors_and_sizes(got, wanted)
            differences = _ratios(errors, sizes + mean_size)
            largest = float((_row_differences(errors, sizes) if self.is_narrow else differences).max())
        else:
            differences = np.where(got == wanted, 0, math.inf)
            largest = float(np.mean(got != wanted)) if self.is_narrow else math.inf
        if largest <= self.tolerance:
            return Verdict(largest)
        count = max(np.count_nonzero(differences > self.tolerance), 1)
        place = np.unravel_index(differences.argmax(), differences.shape)
        return Verdict(
            largest,
            f"differs in {count} of {got.size} values. "
            f"At {list(map(int, place))} it is {got[place]}, and was {wanted[place]}.",
        )


def is_inexact(array: NDArray[Any]) -> bool:
    return "float" in array.dtype.name or array.dtype.kind == "c"


def type_of(value: Any) -> str:
    return f"{value.dtype}{list(value.shape)}" if isinstance(value, np.ndarray) else type(value).__name__


def _errors_and_sizes(got: NDArray[Any], wanted: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any], float]:
    """An error is infinite where other than finite floats differ. NaN equals NaN."""
    wide = np.complex128 if wanted.dtype.kind == "c" else np.float64
    got, wanted = got.astype(wide), wanted.astype(wide)
    with np.errstate(all="ignore"):
        is_same = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
        errors = np.where(is_same, 0, np.nan_to_num(np.abs(got - wanted), nan=math.inf, posinf=math.inf))
        sizes = np.abs(wanted)
        # The huge values with which models mask their outputs would hide any error in the others.
        counts = np.isfinite(sizes) & ~(is_same & (sizes >= _LEAST_MASK))
        sizes = np.where(counts, sizes, 0)
        return errors, sizes, sizes.sum() / max(np.count_nonzero(counts), 1)


def _ratios(errors: NDArray[Any], scales: NDArray[Any]) -> NDArray[Any]:
    with np.errstate(all="ignore"):
        return np.where(errors == 0, 0, np.nan_to_num(errors / scales, nan=math.inf, posinf=math.inf))


def _row_differences(errors: NDArray[Any], sizes: NDArray[Any]) -> NDArray[Any]:
    """A row is the last axis, or as many of the last as make it long enough to average over."""
    length = 1
    for axis_length in reversed(errors.shape):
        length *= axis_length if length < _SHORTEST_ROW else 1
    with np.errstate(over="ignore"):
        error_norms, norms = (np.linalg.norm(side.reshape(-1, length), axis=1) for side in (errors, sizes))
    return _ratios(error_norms, np.maximum(norms, norms.mean()))
