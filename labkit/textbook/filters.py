"""The named filters, as weights to correlate an image with."""

import numpy as np

from labkit.runtime.jit import Array, Matrix


def bell(sigma: float, radius: int | None = None) -> Array:
    """A one-dimensional Gaussian that sums to one; by default cut off at four sigmas, as SciPy's is."""
    radius = int(4 * sigma + 0.5) if radius is None else radius
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2) if radius else np.ones(1)
    return weights / weights.sum()


def box(size: int = 3) -> Matrix:
    return np.full((size, size), 1 / size**2)


def gaussian(size: int = 3, sigma: float | None = None) -> Matrix:
    """A blur of odd `size`, whose default sigma is a quarter of that."""
    if size < 1 or size % 2 == 0:
        raise ValueError(f"a Gaussian filter's size must be odd and positive, not {size}")
    line = bell(sigma or size / 4, size // 2)
    return np.outer(line, line)


SHARPEN = np.array([[0, -1, 0], [-1, 5, -1], [0, -1, 0]])
EMBOSS = np.array([[-2, -1, 0], [-1, 1, 1], [0, 1, 2]])
SOBEL = np.array([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]])  # the gradient along rows; transposed, down columns
LAPLACIAN = np.array([[0, 1, 0], [1, -4, 1], [0, 1, 0]])


def named(name: str, size: int = 3) -> Matrix:
    """A filter by name. Box and Gaussian come in any size; the others are 3 × 3."""
    sized = {"box": box, "gaussian": gaussian}
    fixed = {"sharpen": SHARPEN, "emboss": EMBOSS, "sobel": SOBEL, "laplacian": LAPLACIAN}
    if name in sized:
        return sized[name](size)
    if name not in fixed:
        raise ValueError(f"no filter is called {name!r}; there are {', '.join(sized | fixed)}")
    if size != 3:
        raise ValueError(f"the {name} filter is 3 × 3, not {size} × {size}")
    return fixed[name].copy()
