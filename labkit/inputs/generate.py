"""Seeded matrices like the course's: int32, with values from 1 to 10."""

import math
from typing import Any

import numpy as np

from labkit.inputs.bsr import BSR, block_shape
from labkit.inputs.checks import check_size, positive
from labkit.runtime.jit import Array, Matrix

SKEW = 7 / 8  # the share of a skewed matrix's blocks that lie in its top half


def dense(rows: int, cols: int, *, seed: int = 0) -> Matrix:
    """A matrix with no zeros."""
    return _values(np.random.default_rng(seed), _non_zeros(rows, cols, 1)).reshape(rows, cols)


def scattered(rows: int, cols: int, density: float, *, block: Any = 2, seed: int = 0) -> BSR:
    """A matrix in which the share `density` of the elements, chosen at random, are not zero."""
    rng, count = np.random.default_rng(seed), _non_zeros(rows, cols, density)
    return _filled(rng, (rows, cols), np.divmod(_sample(rng, rows * cols, count), cols), block)


def clustered(
    rows: int, cols: int, density: float, *, cluster: int = 16, block: Any = 2, seed: int = 0
) -> BSR:
    """Full, aligned cluster × cluster squares, cut off at the edges: the number nearest `density`, or one."""
    rng, count = np.random.default_rng(seed), _non_zeros(rows, cols, density)
    height, width = min(positive(cluster, "cluster"), rows), min(cluster, cols)
    down, across = -(-rows // height), -(-cols // width)
    enough = min(count // (height * width) + down + across, down * across)  # even if all the cut ones come up
    top, left = np.divmod(rng.permutation(_sample(rng, down * across, enough)), across)
    top, left = top * height, left * width
    covered = np.cumsum(np.minimum(height, rows - top) * np.minimum(width, cols - left))
    chosen = np.s_[: abs(covered - count).argmin() + 1, None, None]
    i, j = np.broadcast_arrays(top[chosen] + np.arange(height)[:, None], left[chosen] + np.arange(width))
    inside = (i < rows) & (j < cols)
    return _filled(rng, (rows, cols), (i[inside], j[inside]), block)


def skewed(rows: int, cols: int, density: float, *, block: Any = 2, seed: int = 0) -> BSR:
    """Like `scattered`, but with 7/8 of the stored blocks, and so of a product's work, in the top half.

    Past a density of about a half, the top half is full and its share falls.
    """
    rng, count = np.random.default_rng(seed), _non_zeros(rows, cols, density)
    r, c = block_shape(block)
    upper = min(max(-(-rows // r) // 2, 1) * r, rows) * cols  # elements in the top half of the block rows
    lower = rows * cols - upper
    below = np.linspace(
        max(count - upper, 0), min(count, lower), 10_001
    ).round()  # the ways to share them out
    halves = (count - below, upper), (below, lower)
    top, bottom = (size * (1 - (1 - n / max(size, 1)) ** (r * c)) for n, size in halves)  # expected storage
    n = int(below[abs(top - SKEW * (top + bottom)).argmin()])
    cells = np.concatenate([_sample(rng, upper, count - n), upper + _sample(rng, lower, n)])
    return _filled(rng, (rows, cols), np.divmod(cells, cols), block)


def _non_zeros(rows: int, cols: int, density: float) -> int:
    if not 0 <= density <= 1:
        raise ValueError(f"density must be a share from 0 to 1, not {density}")
    count = round(positive(rows, "rows") * positive(cols, "cols") * density)
    check_size((rows, cols), count)
    return count


def _values(rng: np.random.Generator, count: int) -> Array:
    return rng.integers(1, 10, count, np.int32, endpoint=True)


def _sample(rng: np.random.Generator, total: int, count: int) -> Array:
    """`count` distinct numbers below `total`, ascending, in memory proportional to `count` alone.

    Random gaps pick each number with the same chance, set a little high; the surplus is then dropped.
    """
    margin = 4 * math.isqrt(count) + 16
    while count:
        picks = rng.geometric(min((count + margin) / total, 1), count + 2 * margin).cumsum() - 1
        found = int(picks.searchsorted(total))
        if count <= found < len(picks):
            return np.delete(picks[:found], rng.choice(found, found - count, replace=False))
    return np.empty(0, np.int64)


def _filled(rng: np.random.Generator, shape: tuple[int, int], places: tuple[Array, Array], block: Any) -> BSR:
    import scipy.sparse

    return BSR.from_matrix(scipy.sparse.coo_array((_values(rng, len(places[0])), places), shape), block)
