"""Image files, as the grey pictures that filters work on."""

import io
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from labkit.inputs.files import PathLike, atomic_write, blaming, reading
from labkit.runtime.jit import Matrix

SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".gif", ".webp", ".pgm", ".ppm", ".pbm")
FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP", "PPM")  # Pillow's names; the contents decide which
MAX_SIDES = {".jpg": 65_500, ".jpeg": 65_500, ".gif": 65_535, ".webp": 16_383}  # pixels
BITS_PER_SAMPLE, PHOTOMETRIC, WHITE_IS_ZERO = 258, 262, 0  # TIFF's tags, and a value of the second


def read_image(path: PathLike) -> Matrix:
    """The picture in a file, upright and on white, as grey float32 in [0, 1]. A bad file is a ValueError."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    with reading(path) as file, warnings.catch_warnings(action="ignore"):  # of odd metadata and great size
        try:
            image = Image.open(file, formats=FORMATS)
        except UnidentifiedImageError:
            raise ValueError(f"this is not a readable image in any of {', '.join(FORMATS)}") from None
        ImageOps.exif_transpose(image, in_place=True)
        return _deep_grey(image) if image.mode[0] in "IF" else _grey(image)


def write_edges(path: PathLike, edges: Matrix) -> None:
    """Write a boolean image whole, white on black, in the format that the extension names."""
    from PIL import Image

    suffix = Path(path).suffix.lower()
    if suffix in MAX_SIDES and max(edges.shape) > MAX_SIDES[suffix]:
        raise ValueError(f"{path}: this format has at most {MAX_SIDES[suffix]:,} pixels a side; write .png")
    image = Image.fromarray(edges).convert({".pbm": "1", ".ppm": "RGB"}.get(suffix, "L"))
    encoded = io.BytesIO()  # on a real file, Pillow overlooks a write that a full disk cuts short
    with blaming(path), atomic_write(path) as temporary:
        image.save(encoded, Image.registered_extensions().get(suffix), lossless=True)  # JPEG ignores it
        temporary.write_bytes(encoded.getbuffer())


def photograph() -> Matrix:
    """Matplotlib's sample portrait of Grace Hopper, 600 × 512, as `read_image` gives it."""
    import matplotlib

    return read_image(Path(matplotlib.get_data_path(), "sample_data", "grace_hopper.jpg"))


def _grey(image: Any) -> Matrix:
    """The luma of an image with up to 8 bits a channel."""
    if not image.has_transparency_data:
        return np.asarray(image.convert("RGB").convert("F")) / np.float32(255)
    image = image.convert("RGBA")
    opacity = np.asarray(image.getchannel("A")) / np.float32(255)
    return _grey(image.convert("RGB")) * opacity + (1 - opacity)


def _deep_grey(image: Any) -> Matrix:
    """A grey image of more than 8 bits, which Pillow's own conversions would clip."""
    pixels, tags = np.asarray(image), getattr(image, "tag_v2", {})
    white = 1 if image.mode == "F" else 4095 if tags.get(BITS_PER_SAMPLE) == (12,) else 65535
    if not 0 <= pixels.min() <= pixels.max() <= white:
        raise ValueError(f"its pixels run from {pixels.min()} to {pixels.max()}: scale them to [0, {white}]")
    grey = pixels.astype(np.float32) / np.float32(white)
    if "transparency" in image.info:
        grey[pixels == image.info["transparency"]] = 1
    return 1 - grey if tags.get(PHOTOMETRIC) == WHITE_IS_ZERO else grey
