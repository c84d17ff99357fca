"""The decoder behind the ImageDecoder operator."""

import io

from PIL import Image

# The operator's own list. Some of Pillow's other formats would run outside programs.
_FORMATS = ("BMP", "JPEG", "JPEG2000", "TIFF", "PNG", "WEBP", "PPM")


def decode(file: bytes, channels: int) -> tuple[int, int, bytes]:
    """The height, width and pixels; none at all for a damaged file, as the standard asks."""
    try:
        image = Image.open(io.BytesIO(file), formats=_FORMATS).convert("L" if channels == 1 else "RGB")
    except (OSError, SyntaxError, ValueError):
        return 0, 0, b""
    return image.height, image.width, image.tobytes()
