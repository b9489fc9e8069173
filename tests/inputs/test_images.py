import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from labkit.inputs.images import SUFFIXES, photograph, read_image

RAMP = np.arange(0, 240, 5, dtype=np.uint8).reshape(6, 8)
DEEP = RAMP.astype(np.uint16) * 271


def reread(image, path, **options):
    image.save(path, **options)
    grey = read_image(path)
    assert (grey.dtype, grey.flags.c_contiguous, grey.flags.writeable) == (np.float32, True, True)
    return grey


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".PNG"])
def test_every_suffix(tmp_path, suffix):
    grey = reread(Image.fromarray(RAMP), tmp_path / f"é {{a}}{suffix}", lossless=True)
    np.testing.assert_allclose(grey, RAMP / 255, atol=0.04 if "j" in suffix else 1e-7)


@pytest.mark.parametrize(
    ("mode", "name"),
    [("RGB", "a.png"), ("P", "a.png"), ("RGBA", "a.tif"), ("CMYK", "a.tif"), ("CMYK", "a.jpg")],
)
def test_colours_become_their_luma(tmp_path, mode, name):
    image = Image.new("RGB", (1, 3), (255, 102, 0)).convert(mode)
    grey = reread(image, tmp_path / name, progressive=True)
    np.testing.assert_allclose(grey, np.full((3, 1), 0.299 + 0.587 * 0.4), atol=0.005)


@pytest.mark.parametrize(
    ("name", "pixels"), [("a.jpg", RAMP), ("a.png", DEEP), ("a.tif", RAMP), ("a.tif", DEEP)]
)
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, -1)])
def test_exif_rotation_is_undone(tmp_path, name, pixels, orientation, turns):
    exif = Image.Exif()
    exif[274] = orientation
    grey = reread(Image.fromarray(np.rot90(pixels, turns)), tmp_path / name, exif=exif)
    np.testing.assert_allclose(grey, pixels / np.iinfo(pixels.dtype).max, atol=0.04)


@pytest.mark.parametrize(
    ("name", "pixels"),
    [("a.png", DEEP), ("a.pgm", DEEP), ("a.tif", DEEP.astype(">u2")), ("a.tif", np.float32(DEEP / 65535))],
)
def test_deep_grey_keeps_every_bit(tmp_path, name, pixels):
    np.testing.assert_allclose(reread(Image.fromarray(pixels), tmp_path / name), DEEP / 65535, atol=1e-7)


def test_transparency_shows_white(tmp_path):
    grey = reread(Image.fromarray(np.dstack([RAMP * 0, RAMP])), tmp_path / "a.png")
    np.testing.assert_allclose(grey, 1 - RAMP / 255, atol=1e-7)
    for image in (Image.fromarray(RAMP).convert("P"), Image.fromarray(DEEP)):
        grey = reread(image, tmp_path / "a.png", transparency=0)
        assert grey[0, :2] == pytest.approx([1, 0.02], abs=0.001)


def test_bad_files_are_named_with_the_cause(tmp_path):
    Image.fromarray(np.float32(RAMP)).save(path := tmp_path / "bad.png", "TIFF")
    unscaled = path.read_bytes()
    Image.fromarray(RAMP).save(path)
    png = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", 10**5, 10**5) + png[24:29]
    vast = png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
    causes = {
        b"": "empty",
        b"text": "not a readable",
        png[:45]: "truncated",
        vast: "limit",
        unscaled: "scale",
    }
    for contents, cause in causes.items():
        path.write_bytes(contents)
        with pytest.raises(ValueError, match=rf"bad\.png: .*{cause}"):
            read_image(path)


def test_the_photograph():
    grey = photograph()
    assert (grey.shape, grey.dtype) == ((600, 512), np.float32)
    assert 0 <= grey.min() < 0.1 < 0.9 < grey.max() <= 1
