"""How far one tensor is from another."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_LARGEST_FLOAT16 = 65504


@dataclass(frozen=True)
class Measure:
    #: The mean of |b - a| / (|b| + 1e-6). Infinite if the shapes differ, or a value that is not finite does.
    diff: float
    close: bool
    note: str = ""
    #: Whether a NaN or an infinity is on one side only.
    has_lone_special: bool = False


def measure(a: NDArray[Any], b: NDArray[Any], rtol: float, atol: float) -> Measure:
    if a.shape != b.shape:
        return Measure(math.inf, False, f"the shape is {list(a.shape)} in A and {list(b.shape)} in B")
    if object in (a.dtype, b.dtype):
        count = int(np.count_nonzero(a.astype(object) != b.astype(object)))
        return (
            Measure(count / a.size, False, f"{count:,} of {a.size:,} elements differ")
            if count
            else Measure(0.0, True)
        )
    wide = np.complex128 if "c" in (a.dtype.kind, b.dtype.kind) else np.float64
    x, y = a.astype(wide).ravel(), b.astype(wide).ravel()
    is_finite = np.isfinite(x) & np.isfinite(y)
    notes = []
    if not is_finite.all():
        notes = _specials("A", a, x, y) + _specials("B", b, y, x)
        if np.any(~is_finite & (x != y) & ~(np.isnan(x) & np.isnan(y))):
            return Measure(math.inf, False, "; ".join(notes), True)
        x, y = x[is_finite], y[is_finite]
    with np.errstate(over="ignore"):
        distances, sizes = np.abs(y - x), np.abs(y)
        diff = float(np.mean(distances / (sizes + 1e-6))) if y.size else 0.0
    is_exact = not any("float" in array.dtype.name or array.dtype.kind == "c" for array in (a, b))
    if count := int(np.count_nonzero(a != b if is_exact else distances > atol + rtol * sizes)):
        extent = f"by up to {distances.max():.2g} in values up to {sizes.max():.3g}"
        notes.append(f"{count:,} of {a.size:,} elements differ, {extent}")
    return Measure(diff, count == 0, "; ".join(notes))


def has_specials(array: NDArray[Any]) -> bool:
    return array.dtype != object and not np.isfinite(array).all()


def _specials(side: str, array: NDArray[Any], own: NDArray[Any], other: NDArray[Any]) -> list[str]:
    # An output is widened again before it is seen. Rounding may push a value that just fits over the edge.
    may_be_float16 = array.dtype == np.float16 or (
        np.abs(own[np.isfinite(own)]).max(initial=0) <= _LARGEST_FLOAT16
        and np.abs(other) > 0.9 * _LARGEST_FLOAT16
    )
    is_overflow = np.isinf(own) & np.isfinite(other) & may_be_float16
    notes = []
    if count := np.count_nonzero(np.isnan(own)):
        notes.append(f"{count:,} NaN in {side}")
    if count := np.count_nonzero(np.isinf(own)):
        notes.append(f"{count:,} infinite in {side}")
    if is_overflow.any():
        notes.append(
            f"fp16 overflow in {side}, where the other side reaches {np.abs(other[is_overflow]).max():.3g}"
        )
    return notes
