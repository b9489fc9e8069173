from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage.feature import canny

from labkit.commands.canny import TEXTBOOK
from labkit.inputs import images

PIXELS = np.round(255 * images.photograph()[150:270, 180:330]).astype(np.uint8)


def disagreement(path, sigma=1.4, low=0.1, high=0.2):
    """The pixels that differ from scikit-image's edges, as a share of those edges."""
    expected = canny(PIXELS / 255, sigma, low, high)
    with Image.open(path) as image:
        return (np.asarray(image.convert("L")) != 255 * expected).sum() / expected.sum()


@pytest.mark.parametrize("kernel", ["tuned", *TEXTBOOK, "tiled --tile 7 --threads 2 --schedule dynamic"])
def test_every_kernel_finds_the_edges(labkit, kernel):
    Image.fromarray(PIXELS).save("in.png")
    labkit(f"canny in.png -o edges.png --kernel {kernel}")
    assert disagreement("edges.png") < 0.01


def test_the_course_spelling_and_the_settings(labkit):
    Image.fromarray(PIXELS).save("in.png")
    labkit("canny --path in.png -o in.png --sigma 2 --low 0.2 --high 0.4")
    assert disagreement("in.png", 2, 0.2, 0.4) < 0.01


@pytest.mark.parametrize("suffix", images.SUFFIXES)
def test_every_format_keeps_the_edges(tmp_path, suffix):
    edges, path = canny(PIXELS), tmp_path / f"edges{suffix.upper()}"
    images.write_edges(path, edges)
    assert abs(images.read_image(path) - edges).max() < (0.5 if "jp" in suffix else 1e-6)


@pytest.mark.parametrize("suffix", images.SUFFIXES)
def test_a_full_disk_leaves_the_old_image(tmp_path, suffix):
    resource = pytest.importorskip("resource")
    edges, path = canny(PIXELS), tmp_path / f"edges{suffix}"
    path.write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        with pytest.raises(OSError, match=path.name):
            images.write_edges(path, edges)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o old.png", "IMAGE is required"),
        ("old.png -o old.png", "old.png: this is not a readable image"),
        ("in.png -o edges.bin", "edges.bin: the output's name must end in"),
        ("in.png -o old.png --sigma -1", "sigma must be finite and not negative"),
        ("in.png -o old.png --low 0.5", "low must not exceed high"),
        ("in.png -o old.png --kernel sequential --tile 4", "--tile is for tiled kernels"),
        ("wide.png -o edges.jpg", "edges.jpg: this format has at most 65,500 pixels a side"),
        ("wide.png -o old.png --kernel im2col --sigma 1e4", "wide.png: im2col's matrix would hold more"),
        ("wide.png -o old.png --kernel sequential --sigma 1e6", "would take about 2.2 hours"),
    ],
)
def test_bad_input(refused, arguments, message):
    Image.fromarray(PIXELS).save("in.png")
    Image.new("1", (2_000_000, 1)).save("wide.png")
    Path("old.png").write_text("an earlier result")
    assert message in refused(f"canny {arguments}")
