"""`matmul`: the checks, and the choice of kernel and number format."""

from typing import Any

import numpy as np

from labkit.runtime.algebra import HAS_PAIRS, HAS_QUADS
from labkit.runtime.jit import Array, Matrix
from labkit.runtime.memory import scratch
from labkit.runtime.team import Team
from labkit.tuned import exact
from labkit.tuned.arguments import delivered, destination, empty, lined, numbers, product_type, team_for
from labkit.tuned.gemm import SEAT, gemm
from labkit.tuned.packing import PAIRS, PLAIN, QUADS, WIDE
from labkit.tuned.thin import dots, weighted_rows
from labkit.tuned.transpose import transposer

FEW = 8  # rows or columns that are too few to fill a tile
BAND_ROWS, BAND_SIZE = 64, 1 << 17  # the least rows and elements of C to check for overflow at a time
SHORTEST_SUM = 32  # terms that must fit int32, for it to pay to multiply in that type and total in int64


def matmul(a: Any, b: Any, *, out: Array | None = None, threads: int | None = None) -> Array:
    """The matrix product a @ b, in float32, float64, int32 or int64. Either may be a vector.

    Integer products are exact: they raise OverflowError if a result does not fit its type.
    """
    a, b = numbers(a, "a"), numbers(b, "b")
    if a.ndim != 2 or b.ndim != 2:
        return _with_vectors(a, b, out, threads)
    (m, k), (depth, n), dtype = a.shape, b.shape, product_type(a.dtype, b.dtype)
    if k != depth:
        raise ValueError(f"a has {k} columns, but b has {depth} rows")
    c = destination(out, (m, n), dtype, a, b)
    team = team_for(threads, (m + 8) * (n + 8) * k * dtype.itemsize / 400)
    if a.dtype is not dtype or b.dtype is not dtype:
        a, b = a.astype(dtype, copy=False), b.astype(dtype, copy=False)
    if not (m and n and k):
        c.fill(0)
    elif dtype.kind == "f":
        _multiply(team, a, b, c)
    else:
        c = _multiply_integers(team, a, b, c, keep=c is out)
    return delivered(c, out)


def _with_vectors(a: Array, b: Array, out: Array | None, threads: int | None) -> Array:
    for name, array in ("a", a), ("b", b):
        if array.ndim not in (1, 2):
            raise ValueError(f"{name} must have 1 or 2 dimensions, but its shape is {array.shape}")
    shape = a.shape[:-1] + b.shape[1:]
    c = destination(out, shape, product_type(a.dtype, b.dtype), a, b)
    a, b = a if a.ndim == 2 else a[None], b if b.ndim == 2 else b[:, None]
    matmul(a, b, out=c.reshape(len(a), b.shape[1]), threads=threads)
    return delivered(c, out)


def _multiply_integers(team: Team, a: Matrix, b: Matrix, c: Matrix, keep: bool) -> Matrix:
    """The exact product, in c; or in a new array, if it might overflow and c is one to `keep` intact."""
    a_low, a_high, b_low, b_high = exact.extremes(team, a, b)
    largest = max(-a_low, a_high, 1) * max(-b_low, b_high, 1)
    bound, most = len(b) * largest, ((1 << 31) - 1) // largest  # so many terms are sure to fit int32
    if most < min(len(b), SHORTEST_SUM):  # choose the narrowest format that is sure to be exact
        form, most = WIDE, len(b)
    elif HAS_QUADS and a_low == 0 and a_high < 256 and b_low >= -128 and b_high < 128:
        form = QUADS
    elif HAS_PAIRS and min(a_low, b_low) >= -(1 << 15) and max(a_high, b_high) < 1 << 15:
        form = PAIRS
    else:
        form = PLAIN
    if bound < exact.LIMITS[c.dtype]:
        return _multiply(team, a, b, c, form, most)

    c, height = empty(c.shape, c.dtype) if keep else c, max(BAND_ROWS, BAND_SIZE // c.shape[1], len(b) // 4)
    for top in range(0, len(c), height):  # in bands, which keep the wider temporaries small
        band, result = a[top : top + height], c[top : top + height]
        if bound < 1 << 63:
            totals = _multiply(team, band, b, empty(result.shape, np.int64), form, most)
            result[...] = exact.fitted(totals, c.dtype)
        else:
            result[...] = _beyond_int64(team, band, b)
    return c


def _beyond_int64(team: Team, a: Matrix, b: Matrix) -> Matrix:
    def multiply(x: Matrix, y: Matrix) -> Matrix:
        return _multiply(team, x, y, empty((len(a), b.shape[1]), x.dtype))

    return exact.checked_product(multiply, lambda i, j: exact.exact_dot(a[i], b[:, j]), a, b, len(b))


def _multiply(team: Team, a: Matrix, b: Matrix, c: Matrix, form: Any = None, most: int = 1 << 62) -> Matrix:
    """c = a b, by the kernel that suits their shapes and layouts. `form` and `most` are as for `gemm`."""
    (m, n), size, a, b = c.shape, a.itemsize, lined(a), lined(b)
    if n <= FEW < m and (a.strides[0] == size or len(b) > 4 * n):  # Cᵀ = Bᵀ Aᵀ has few rows instead
        flipped = c.T if n == 1 else empty((n, m), c.dtype)
        _multiply(team, b.T, a.T, flipped, PLAIN if form is QUADS else form, most)  # QUADS is not symmetric
        if n > 1:
            transposer(c.itemsize)(team, flipped, c)
    elif m <= FEW and b.strides[0] == size and len(b) > 4 * m:
        dots(a.dtype, c.dtype)(team, b.T, np.asfortranarray(a.T), c.T)
    elif m == 1 and b.strides[1] == size:
        weighted_rows(a.dtype, c.dtype)(team, a, b, c)
    else:
        gemm(a.dtype, form, c.dtype)(team, scratch(len(team) * SEAT), a, b, c, most)
    return c
