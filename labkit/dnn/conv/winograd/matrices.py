"""The matrices of Winograd's algorithm, made by Cook and Toom's method from a few points.

Along one axis, a filter g of r taps turns a *span* of m + r − 1 inputs d into m outputs with one product for
each input: y = Aᵀ (G g ⊙ Bᵀ d). A and G evaluate a polynomial at the points and at infinity, and B
interpolates one. A point is a pair (p, q) that stands for p / q, so that infinity is (1, 0).
"""

import itertools
import math
from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from labkit.runtime.jit import Matrix

# For each span, the points that lose the fewest digits of those tried. Pairs ±p share half of their sums.
POINTS = {
    4: (0, 1, -1),
    5: (0, 3 / 4, -3 / 4, 2),
    6: (0, 3 / 4, -3 / 4, 3 / 2, -3 / 2),
    7: (1 / 4, -1 / 4, 7 / 8, -7 / 8, 7 / 4, -7 / 4),
    8: (0, 1, -1, 1 / 2, -1 / 2, 2, -2),
    9: (1 / 4, -1 / 4, 11 / 16, -11 / 16, 9 / 8, -9 / 8, 17 / 8, -17 / 8),
}
WIDEST = 16  # the largest sum of a tile's two spans: beyond it, rounding errors would reach 2e-5
# With these, 8-bit data and weights stay in int16 along two axes, and the scale is only twice an odd number.
EXACT_POINTS = {4: (0, 1, -1), 5: (0, 1, -1, 2), 6: (0, 1, -1, 2, -1 / 2)}


class Matrices(NamedTuple):
    """Bᵀ, G and A, each with a row for each point. Their y is `scale` times the convolution."""

    inputs: Matrix
    weights: Matrix
    outputs: Matrix
    scale: int


def spans(taps: int, exact: bool) -> list[int]:
    """The spans that there are matrices for."""
    return [span for span in (EXACT_POINTS if exact else POINTS) if span > taps]


@cache
def matrices(span: int, taps: int, exact: bool) -> Matrices:
    """If they are `exact`, they hold whole numbers: A takes the denominators that G otherwise would."""
    finite = [p.as_integer_ratio() for p in EXACT_POINTS[span]] if exact else [(p, 1) for p in POINTS[span]]
    points = [*finite, (1, 0)]

    def powers(count: int) -> Matrix:
        return np.array([[p**j * q ** (count - 1 - j) for j in range(count)] for p, q in points])

    roots = [np.array([p, -q]) for p, q in points]
    lagrange = np.array([reduce(np.convolve, roots[:i] + roots[i + 1 :]) for i in range(span)])
    denominators = (lagrange * powers(span)).sum(axis=1, keepdims=True)
    if not exact:
        return Matrices(lagrange, powers(taps) / denominators, powers(span - taps + 1), 1)
    scale = math.lcm(*denominators.flat)
    return Matrices(lagrange, powers(taps), powers(span - taps + 1) * (scale // denominators), scale)


def butterflies(matrix: Matrix) -> tuple[Matrix, Matrix]:
    """`halves` and `sums` with sums @ halves = matrix: rows for ±p are an even half ± an odd half."""
    halves, sums = matrix.copy(), np.eye(len(matrix), dtype=matrix.dtype)
    for i, j in itertools.combinations(range(len(matrix)), 2):
        if (abs(matrix[i]) == abs(matrix[j])).all():
            halves[i], halves[j] = (matrix[i] + matrix[j]) / 2, (matrix[i] - matrix[j]) / 2
            sums[np.ix_((i, j), (i, j))] = (1, 1), (1, -1)
    return halves, sums
