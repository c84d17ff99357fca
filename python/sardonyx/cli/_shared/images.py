"""From a photo to a classifier's input."""

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

import sardonyx
from sardonyx.cli._shared.command import Array, CommandError, concerning, input_dtype, number_type
from sardonyx.cli._shared.display import shape_text

_DEFAULT_SIZE = 224
# Pillow warns above this and refuses twice as many. Its own limit refuses a phone's 200-megapixel photos.
_MANY_PIXELS = 250_000_000
_RESAMPLING = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}


def add_preprocessing_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("preprocessing (the defaults are ImageNet's)")
    group.add_argument(
        "--size",
        type=number_type(int, 1),
        metavar="N",
        help=f"the side, where the model leaves it open (default: {_DEFAULT_SIZE})",
    )
    group.add_argument(
        "--crop",
        type=number_type(float, 0.01, 1),
        default=0.875,
        metavar="SHARE",
        help="keep this much of the centre (default: %(default)s)",
    )
    group.add_argument("--stretch", action="store_true", help="resize the whole photo instead of cropping it")
    group.add_argument("--resample", choices=_RESAMPLING, default="bilinear", help="default: %(default)s")
    group.add_argument(
        "--max-value",
        type=number_type(float, 0),
        default=1,
        metavar="X",
        help="scale white to this, before --mean and --std (default: 1)",
    )
    group.add_argument(
        "--mean", type=_per_channel, default="0.485,0.456,0.406", metavar="R,G,B", help="default: %(default)s"
    )
    group.add_argument(
        "--std", type=_per_channel, default="0.229,0.224,0.225", metavar="R,G,B", help="default: %(default)s"
    )
    group.add_argument("--bgr", action="store_true", help="put blue first, after --mean and --std")
    group.add_argument("--layout", choices=["nchw", "nhwc"], help="default: from the model's input shape")


def asks_for_preprocessing(options: argparse.Namespace) -> bool:
    parser = argparse.ArgumentParser()
    add_preprocessing_arguments(parser)
    defaults = vars(parser.parse_args([]))
    return any(np.any(getattr(options, name) != default) for name, default in defaults.items())


def _per_channel(text: str) -> Array:
    try:
        return np.broadcast_to(np.array(text.split(","), np.float32), 3)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected one number, or three with commas between, not '{text}'"
        ) from None


@dataclass
class ImageInput:
    """What a model takes."""

    name: str
    dtype: np.dtype[Any]
    channels_last: bool
    batch: int
    channels: int
    height: int
    width: int


def describe_input(session: sardonyx.InferenceSession, options: argparse.Namespace) -> ImageInput:
    inputs = session.get_inputs()
    listed = ", ".join(f"'{value.name}' {shape_text(value.shape)}" for value in inputs) or "nothing"
    mismatch = CommandError(
        f"expected a model that takes one batch of grey or RGB images, and this one takes {listed}"
    )
    # An input of unknown rank has an empty shape.
    if len(inputs) != 1 or len(inputs[0].shape) not in (0, 4):
        raise mismatch
    batch, *dims = [dim if isinstance(dim, int) else None for dim in inputs[0].shape or [None] * 4]
    channels_last = (
        options.layout == "nhwc" if options.layout else dims[0] not in (1, 3) and dims[2] in (1, 3)
    )
    channels, height, width = [dims[2], *dims[:2]] if channels_last else dims
    if channels not in (None, 1, 3):
        raise mismatch
    if options.size and height and width and (height, width) != (options.size, options.size):
        raise CommandError(f"--size is {options.size}, and the model takes only {height} by {width} pixels")
    size = options.size or height or width or _DEFAULT_SIZE
    dtype = input_dtype(session, inputs[0].name)
    if dtype != np.uint8 and "float" not in dtype.name:
        raise CommandError(f"input '{inputs[0].name}' is {dtype}, and images are given as floats or as uint8")
    return ImageInput(
        inputs[0].name, dtype, channels_last, batch or 1, channels or 3, height or size, width or size
    )


def preprocess(path: Path, target: ImageInput, options: argparse.Namespace) -> Array:
    """A whole input from one file. A fixed batch is filled with copies."""
    with concerning(path):
        photo = open_upright_rgb(path)
    return np.stack([to_sample(photo, target, options)] * target.batch)


def to_sample(photo: Image.Image, target: ImageInput, options: argparse.Namespace) -> Array:
    """One row of a batch. A model that takes uint8 gets the pixels as they are."""
    if target.channels == 1:
        photo = photo.convert("L")
    box = None if options.stretch else _centre_box(photo, target, options.crop)
    photo = photo.resize((target.width, target.height), _RESAMPLING[options.resample], box)
    pixels: Array = np.atleast_3d(np.asarray(photo))
    if target.dtype != np.uint8:
        mean, std = (
            values if target.channels == 3 else values.mean() for values in (options.mean, options.std)
        )
        if not np.all(std > 0):
            raise CommandError("--std must be positive")
        pixels = (pixels.astype(np.float32) * (options.max_value / 255) - mean) / std
    if options.bgr:
        pixels = pixels[..., ::-1]
    if not target.channels_last:
        pixels = pixels.transpose(2, 0, 1)
    return np.ascontiguousarray(pixels, target.dtype)


def open_upright_rgb(path: Path) -> Image.Image:
    Image.MAX_IMAGE_PIXELS = _MANY_PIXELS
    with Image.open(path) as opened:
        # Pillow also reads a 16-bit PNG or PGM as "I".
        if opened.mode == "F" or (opened.mode == "I" and opened.format not in ("PNG", "PPM")):
            raise CommandError("its pixels have no known white level: save it as unsigned 8 or 16 bits")
        photo = ImageOps.exif_transpose(opened)
    if photo.mode.startswith("I"):
        # Pillow would clip 16-bit grey instead of scaling it.
        photo = Image.fromarray((np.asarray(photo).clip(0, 65535) >> 8).astype(np.uint8))
    if photo.has_transparency_data:
        photo = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo.convert("RGBA"))
    return photo.convert("RGB")


def _centre_box(photo: Image.Image, target: ImageInput, share: float) -> tuple[float, float, float, float]:
    scale = share * min(photo.width / target.width, photo.height / target.height)
    left = max(0, (photo.width - scale * target.width) / 2)
    top = max(0, (photo.height - scale * target.height) / 2)
    return left, top, photo.width - left, photo.height - top
