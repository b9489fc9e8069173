"""Canny's edge detector in its four plain steps, on any implementation of correlation."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from labkit.runtime.jit import Array, Matrix, kernel
from labkit.textbook.filters import SOBEL, bell

WHITE = {np.uint8: 255, np.uint16: 65535}  # in an image of any other type, white is 1
ROUNDING = 2.0**-19  # a gradient this small, beside its pixel, is float32's rounding and no edge


def canny(
    image: Matrix,
    correlate: Callable[[Matrix, Matrix, str], Matrix],
    *,
    sigma: float = 1.4,
    low: float = 0.1,
    high: float = 0.2,
) -> Matrix:
    """The edges of a grey image, as booleans. Every filter runs on `correlate(image, weights, mode)`."""
    from scipy.ndimage import binary_propagation

    check_settings(sigma, low, high)
    if image.ndim != 2:
        raise ValueError(f"image must have 2 dimensions, but its shape is {image.shape}")
    if min(image.shape) < 3:  # all border, where no edge is reported
        return np.zeros(image.shape, bool)

    def filtered(pixels: Matrix, weights: Matrix, mode: str) -> Matrix:
        return correlate(pixels.astype(np.float32, "C"), weights.astype(np.float32, "C"), mode)

    (down, row_gains), (along, col_gains) = (blur(sigma, length) for length in image.shape)
    grey = image / WHITE.get(image.dtype.type, 1)
    smooth = filtered(filtered(grey, down[:, None], "constant"), along[None, :], "constant")
    smooth = smooth * np.outer(row_gains, col_gains)
    gx, gy = filtered(smooth, SOBEL, "nearest"), filtered(smooth, SOBEL.T, "nearest")
    strength = np.hypot(gx, gy)
    strength[strength <= ROUNDING * abs(smooth)] = 0
    crest = crests(strength, gx, gy)
    weak = (crest > 0) & (crest >= low)
    return binary_propagation(weak & (crest >= high), np.ones((3, 3)), mask=weak)


@kernel
def crests(strength: Matrix, gx: Matrix, gy: Matrix) -> Matrix:
    """The gradient's strength where it is no less than one step ahead and one step behind; elsewhere 0.

    A step along the gradient lands between a straight neighbour and a diagonal one, and mixes the two.
    """
    crest = np.zeros_like(strength)
    for i in range(1, strength.shape[0] - 1):
        for j in range(1, strength.shape[1] - 1):
            x, y = abs(gx[i, j]), abs(gy[i, j])
            di, dj = 1 if gy[i, j] > 0 else -1, 1 if gx[i, j] > 0 else -1
            si, sj, slant = (di, 0, x / y) if y > x else (0, dj, y / x)
            ahead, behind = strength[i + si, j + sj], strength[i - si, j - sj]
            ahead += slant * (strength[i + di, j + dj] - ahead)
            behind += slant * (strength[i - di, j - dj] - behind)
            if strength[i, j] >= ahead and strength[i, j] >= behind:
                crest[i, j] = strength[i, j]
    return crest


def blur(sigma: float, length: int) -> tuple[Array, Array]:
    """A Gaussian for lines of `length` pixels, and for each pixel the gain that undoes a border of zeros."""
    radius = int(min(4 * sigma + 0.5, length - 1))
    weights = bell(sigma, radius)
    return weights, 1 / np.convolve(np.ones(length), weights)[radius : radius + length]


def check_settings(sigma: Any, low: Any, high: Any) -> None:
    """Raise an error that names the setting that makes no sense, if one does."""
    for name, value in ("sigma", sigma), ("low", low), ("high", high):
        if not isinstance(value, float | Real):
            raise TypeError(f"{name} must be a number, not {value!r}")
        if not 0 <= float(value) < math.inf:
            raise ValueError(f"{name} must be finite and not negative, not {value}")
    if low > high:
        raise ValueError(f"low must not exceed high, but they are {low} and {high}")
