"""`matmul`: the checks, and the choice of kernel and number format."""

from typing import Any

import numpy as np

from labkit.runtime.algebra import HAS_PAIRS, HAS_QUADS
from labkit.runtime.jit import Array, Matrix
from labkit.runtime.memory import scratch
from labkit.runtime.team import Team
from labkit.tuned import exact
from labkit.tuned.arguments import delivered, destination, empty, lined, numbers, product_type, team_for
from labkit.tuned.dots import dots
from labkit.tuned.gemm import SEAT, gemm
from labkit.tuned.packing import PAIRS, QUADS, Format
from labkit.tuned.transpose import transposer

FEW = 6  # columns that are too few to fill a register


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
        _multiply_integers(team, a, b, c)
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


def _multiply_integers(team: Team, a: Matrix, b: Matrix, c: Matrix) -> None:
    """Multiply in the narrowest format that is sure to be exact."""
    a_low, a_high, b_low, b_high = exact.extremes(a, b)
    bound = len(b) * max(-a_low, a_high) * max(-b_low, b_high)
    if bound >= exact.LIMITS[c.dtype]:

        def multiply(x: Matrix, y: Matrix) -> Matrix:
            return _multiply(team, x, y, empty(c.shape, x.dtype))

        c[...] = exact.checked_product(
            multiply, lambda i, j: exact.exact_dot(a[i], b[:, j]), a, b, len(b), bound
        )
    elif bound >= 1 << 31 or min(c.shape) <= FEW:
        _multiply(team, a, b, c)
    elif HAS_QUADS and a_low == 0 and a_high < 256 and b_low >= -128 and b_high < 128:
        _multiply(team, a, b, c, QUADS)
    elif HAS_PAIRS and min(a_low, b_low) >= -(1 << 15) and max(a_high, b_high) < 1 << 15:
        _multiply(team, a, b, c, PAIRS)
    else:
        _multiply(team, a, b, c, Format(np.int32))


def _multiply(team: Team, a: Matrix, b: Matrix, c: Matrix, form: Format | None = None) -> Matrix:
    """c = a b, by the kernel that suits their shapes and layouts. Integers wrap."""
    (m, n), dtype, size = c.shape, c.dtype, c.itemsize
    a, b = lined(a), lined(b)
    if n <= FEW and len(b) > 4 * n and a.strides[1] == size:
        flipped = c.T if n == 1 else empty((n, m), dtype)
        dots(dtype)(team, a, np.asfortranarray(b), flipped.T)
        if n > 1:
            transposer(size)(team, flipped, c)
    elif m <= FEW and len(b) > 4 * m and b.strides[0] == size:
        dots(dtype)(team, b.T, np.asfortranarray(a.T), c.T)
    elif n <= FEW < m and a.strides[0] == size:
        flipped = _multiply(team, b.T, a.T, c.T if n == 1 else empty((n, m), dtype))
        if n > 1:
            transposer(size)(team, flipped, c)
    else:
        gemm(dtype, form)(team, scratch(len(team) * SEAT), a, b, c)
    return c
