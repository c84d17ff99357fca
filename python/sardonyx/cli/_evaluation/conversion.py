"""From the rows of a stored array to a model's input."""

import argparse
import math
import warnings
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

import sardonyx
from sardonyx.cli._evaluation.npz_rows import Rows
from sardonyx.cli._shared.command import Array, CommandError, input_dtype
from sardonyx.cli._shared.display import shape_text
from sardonyx.cli._shared.images import asks_for_preprocessing, describe_input, to_sample


def choose_conversion(
    rows: Rows, session: sardonyx.InferenceSession, name: str, options: argparse.Namespace
) -> Callable[[Array], Array]:
    """Pictures are preprocessed as files are, and anything else is taken to be ready for the model."""
    inputs = session.get_inputs()
    wanted = next(value.shape for value in inputs if value.name == name)
    dtype = input_dtype(session, name)
    shape = _fit_shape(rows.shape[1:], wanted[1:]) if wanted else rows.shape[1:]
    is_ready = dtype == np.uint8 and shape is not None and not asks_for_preprocessing(options)
    if _holds_pictures(rows) and len(inputs) == 1 and len(wanted) == 4 and not is_ready:
        target = describe_input(session, options)
        return lambda array: np.stack([to_sample(_to_photo(pixels), target, options) for pixels in array])

    stored = f"'{rows.key}' is {rows.dtype} {shape_text(rows.shape)}"
    allowed_kinds = "SU" if dtype.kind in "OU" else "biuf" if "float" in dtype.name else "biu"
    if shape is None or rows.dtype.kind not in allowed_kinds:
        raise CommandError(f"{stored}, and input '{name}' is {dtype} {shape_text(wanted or None)}")
    if asks_for_preprocessing(options):
        warnings.warn(f"{stored} and goes to the model without preprocessing", stacklevel=1)

    def convert(array: Array) -> Array:
        converted = (array.astype(str) if array.dtype.kind == "S" else array).astype(dtype)
        if dtype.kind in "biu" and not np.array_equal(converted, array):
            raise CommandError(f"{stored}, and has values that {dtype} cannot hold")
        return converted.reshape(len(array), *shape)

    return convert


def _fit_shape(stored: tuple[int, ...], wanted: Sequence[int | str | None]) -> tuple[int, ...] | None:
    """Only axes of length one and flattening may differ, since any other reshape would scramble a sample."""
    if len(stored) == len(wanted) and all(
        not isinstance(dim, int) or dim == length for length, dim in zip(stored, wanted, strict=True)
    ):
        return stored
    fixed = tuple(dim for dim in wanted if isinstance(dim, int))
    if len(fixed) != len(wanted) or math.prod(fixed) != math.prod(stored):
        return None
    before, after = ([dim for dim in shape if dim != 1] for shape in (stored, fixed))
    return fixed if before == after or 1 in (len(before), len(after)) else None


def _holds_pictures(rows: Rows) -> bool:
    has_channels = len(rows.shape) == 4 and bool({rows.shape[1], rows.shape[3]} & {1, 3})
    return rows.dtype == np.uint8 and (len(rows.shape) == 3 or has_channels)


def _to_photo(pixels: Array) -> Image.Image:
    pixels = np.atleast_3d(pixels)
    if pixels.shape[2] not in (1, 3):
        pixels = pixels.transpose(1, 2, 0)
    return Image.fromarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)))
