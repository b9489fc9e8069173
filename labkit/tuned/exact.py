"""Exact integer products: the bounds that let a kernel wrap around safely, and what to do beyond them."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import from_dtype, types

from labkit.runtime import native
from labkit.runtime.jit import Array, Kernel, Matrix, Span, inlined, kernel
from labkit.runtime.memory import TEAM, Pointer, pointer
from labkit.runtime.team import DYNAMIC, Team, share_out

LIMITS = {np.dtype(np.int32): 1 << 31, np.dtype(np.int64): 1 << 63}
SHARE = 1 << 15  # the fewest values worth another thread's scan


def extremes(team: Team, a: Array, b: Array) -> tuple[int, int, int, int]:
    """The least and the greatest of a and zero, then of b and zero."""
    return _scanner(a.dtype)(team, a.ravel("K"), b.ravel("K"))


@cache
def _scanner(dtype: Any) -> Kernel:
    number = from_dtype(dtype)

    @inlined
    def scan_chunk(values: Pointer, limits: Array, side: int, chunk: int, span: Span) -> None:
        low = high = number(0)
        for i in range(*span):
            low, high = min(low, values[i]), max(high, values[i])
        limits[span[0] // chunk, side], limits[span[0] // chunk, side + 1] = low, high

    @kernel
    def scan(team: Team, a: Array, b: Array) -> tuple[int, int, int, int]:
        limits = np.empty((len(team), 4), np.int64)  # a row for each chunk
        limits[:] = 0
        for side, values in (0, a), (2, b):
            chunk = max(len(values) // len(team) + 1, SHARE)
            entry, record = native.bind(scan_chunk, (pointer(values), limits, side, chunk))
            share_out(team, DYNAMIC, len(values), chunk, entry, record)
        a_low = a_high = b_low = b_high = 0
        for i in range(len(limits)):
            a_low, a_high = min(a_low, limits[i, 0]), max(a_high, limits[i, 1])
            b_low, b_high = min(b_low, limits[i, 2]), max(b_high, limits[i, 3])
        return a_low, a_high, b_low, b_high

    return scan.compile((TEAM, *[types.Array(number, 1, "C", readonly=True)] * 2))


def checked_product(
    multiply: Callable[[Array, Matrix], Matrix],
    entry: Callable[[int, int], int],
    a: Array,
    b: Matrix,
    terms: int,
) -> Matrix:
    """The product of integers that might overflow even int64, or OverflowError if it does not fit b's type.

    `multiply` takes values in place of a's and b's, as float64 or as int64 that wrap. `entry(i, j)` is one
    result in Python's integers. A result has at most `terms` terms.
    """
    x, y = a.astype(np.float64), b.astype(np.float64)
    estimate, limit = multiply(x, y), LIMITS[b.dtype]
    error = multiply(np.abs(x, out=x), np.abs(y, out=y)) * ((terms + 4) * 2.0**-52)
    # A wrapped result is off by a multiple of 2⁶⁴, which an estimate within 2⁶² of the truth reveals.
    wrapped = multiply(a.astype(np.int64, copy=False), b.astype(np.int64, copy=False))
    if (np.abs(estimate - wrapped) > error + 2.0**62).any():
        raise _overflow(b.dtype)
    if any(not -limit <= entry(i, j) < limit for i, j in np.argwhere(error > 2.0**62)):
        raise _overflow(b.dtype)
    return fitted(wrapped, b.dtype)


def exact_dot(x: Array, y: Array) -> int:
    return sum(p * q for p, q in zip(x.tolist(), y.tolist(), strict=True))


def fitted(result: Matrix, dtype: Any) -> Matrix:
    """`result`, or OverflowError if `dtype` cannot hold it."""
    if not -LIMITS[dtype] <= int(result.min()) <= int(result.max()) < LIMITS[dtype]:
        raise _overflow(dtype)
    return result


def _overflow(dtype: Any) -> OverflowError:
    wider = "int64 or float64" if dtype == np.int32 else "float64"
    return OverflowError(f"the product of a and b does not fit {dtype}; convert them to {wider}")
