"""The races of `correlate` and `canny`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from matplotlib.cbook import get_sample_data
from numpy.random import Generator
from scipy import ndimage
from skimage import data, feature

import labkit as lk
from benchmarks.race import Problem, Suite, between, prime
from labkit.runtime.jit import Matrix
from labkit.textbook.filters import bell

SIGMA, LOW, HIGH = 1.4, 0.1, 0.2
REFLECT = cv2.BORDER_REFLECT  # SciPy's "reflect"
SLOW_PIXELS = 1e6  # beyond which scikit-image's Canny is not worth timing


def filtering(image: Matrix, size: int, separable: bool, rng: Generator) -> Problem:
    """A Gaussian or random weights. Only OpenCV is told the Gaussian's factors; all results are float32."""
    line = bell(size / 4, size // 2).astype(np.float32)
    weights = np.outer(line, line) if separable else rng.random((size, size), np.float32)
    peers = {"OpenCV filter2D": lambda x, w: cv2.filter2D(x, cv2.CV_32F, w, borderType=REFLECT)}
    if separable:
        peers["OpenCV sepFilter2D"] = lambda x, _: cv2.sepFilter2D(
            x, cv2.CV_32F, line, line, borderType=REFLECT
        )
    return Problem(
        f"{image.shape[0]}×{image.shape[1]} {image.dtype}, {size}×{size}{' separable' * separable}",
        (image, weights),
        lk.correlate,
        peers,
        expect=ndimage.correlate(image, weights, np.float32),
        traffic=(image.nbytes, 4 * image.size),
        operations=2 * image.size * (2 * size if separable else size**2),
    )


def filters(rng: Generator, folder: Path | None) -> Iterator[Problem]:
    """Each shape and type meets a dense and a separable filter; the sizes take turns."""
    draw = partial(between, rng)
    for dtype in (np.float32, np.uint8):
        squares = [(n, n) for n in (256, int(rng.choice([512, 1024, 2048])), 4096, prime(rng, 256, 1500))]
        shapes = *squares, (draw(1500, 4096), draw(256, 3000))
        sizes = (rng.permutation([3, 5, 7, 9, 11]).tolist() for _ in range(2))
        for shape, dense, separable in zip(shapes, *sizes, strict=True):
            image = rng.uniform(0, 256, shape).astype(dtype)
            yield filtering(image, dense, False, rng)
            yield filtering(image, separable, True, rng)


def opencv_canny(image: Matrix, exact_norm: bool) -> Matrix:
    blurred = cv2.GaussianBlur(image, (0, 0), SIGMA)
    return cv2.Canny(blurred, 255 * LOW, 255 * HIGH, L2gradient=exact_norm)


def resembles(expected: Matrix, edges: Any) -> bool:
    """Ours must match 98% of scikit-image's edge pixels within one pixel, both ways round.

    OpenCV, whose edges are uint8, rounds its blur and does not interpolate, so it need only find most.
    """
    found, around = edges > 0, np.ones((3, 3), np.uint8)
    recall, precision = (
        cv2.dilate(a.view(np.uint8), around)[b].mean() for a, b in ((found, expected), (expected, found))
    )
    return min(recall, precision) >= 0.98 if edges.dtype == bool else recall >= 0.7


def photographs(rng: Generator, folder: Path | None) -> Iterator[Problem]:
    """Grey uint8 photographs of 0.3 to 16 megapixels: as they are, and then enlarged."""
    paths = [
        Path(get_sample_data("grace_hopper.jpg", asfileobj=False)),
        *sorted(folder.glob("*.jpg") if folder else ()),
    ]
    pictures = {path.stem: np.round(255 * lk.read_image(path)).astype(np.uint8) for path in paths}
    for name in ("hubble_deep_field", "retina", "rocket", "coffee"):
        pictures[name] = cv2.cvtColor(getattr(data, name)(), cv2.COLOR_RGB2GRAY)
    cases = [(name, image) for name, image in pictures.items() if image.size >= 300_000]
    sharp = rng.permutation(["grace_hopper", "hubble_deep_field", "rocket", "coffee"])
    for name, limits in zip(sharp, ((300, 1000), (1000, 4000), (4000, 12000), (15000, 16000)), strict=True):
        zoom = (1000 * between(rng, *limits) / pictures[name].size) ** 0.5
        cases.append(
            (name, cv2.resize(pictures[name], None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC))
        )
    for name, image in cases:
        reference = partial(feature.canny, sigma=SIGMA)  # its default thresholds are LOW and HIGH
        yield Problem(
            f"{name} {image.shape[0]}×{image.shape[1]}",
            (image,),
            lk.canny,
            {
                f"OpenCV, L{1 + exact} norm": partial(opencv_canny, exact_norm=exact)
                for exact in (False, True)
            },
            expect=partial(resembles, reference(image)),
            traffic=(image.size, image.size),
            operations=2 * image.size * 2 * len(bell(SIGMA)),  # the blur alone
            shown={"scikit-image's `canny`": reference} if image.size < SLOW_PIXELS else {},
        )


SUITES = [
    Suite("correlate", "`correlate`, 3×3 to 11×11", "OpenCV `filter2D`, `sepFilter2D`", (2, 1.2), filters),
    Suite("canny", "`canny`, 0.3–16 megapixels", "OpenCV `GaussianBlur` + `Canny`", (2, 1.2), photographs),
]
