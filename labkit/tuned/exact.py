"""Exact integer products: the bounds that let a kernel wrap around safely, and what to do beyond them."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import from_dtype, types

from labkit.runtime.jit import Array, Kernel, Matrix, kernel

LIMITS = {np.dtype(np.int32): 1 << 31, np.dtype(np.int64): 1 << 63}
EXACT_FLOATS = 1 << 53  # float64 holds every integer up to here


def extremes(a: Array, b: Array) -> tuple[int, int, int, int]:
    """The least and the greatest of a and zero, then of b and zero."""
    return _scanner(a.dtype)(a.ravel("K"), b.ravel("K"))


@cache
def _scanner(dtype: Any) -> Kernel:
    number = from_dtype(dtype)

    @kernel
    def scan(a: Array, b: Array) -> tuple[int, int, int, int]:
        a_low = a_high = b_low = b_high = number(0)
        for i in range(len(a)):
            a_low, a_high = min(a_low, a[i]), max(a_high, a[i])
        for i in range(len(b)):
            b_low, b_high = min(b_low, b[i]), max(b_high, b[i])
        return a_low, a_high, b_low, b_high

    return scan.compile((types.Array(number, 1, "C", readonly=True),) * 2)


def checked_product(
    multiply: Callable[[Array, Matrix], Matrix],
    entry: Callable[[int, int], int],
    a: Array,
    b: Matrix,
    terms: int,
    bound: int,
) -> Matrix:
    """The product of integers that might overflow, or OverflowError if it does.

    `multiply` takes values in place of a's and b's, as float64 or as int64 that wrap. `entry(i, j)` is one
    result in Python's integers. A result has at most `terms` terms, whose magnitudes total at most `bound`.
    """
    x, y = a.astype(np.float64), b.astype(np.float64)
    estimate, limit = multiply(x, y), LIMITS[b.dtype]
    if bound <= EXACT_FLOATS:
        return _fitted(estimate, b.dtype)
    error = multiply(np.abs(x, out=x), np.abs(y, out=y)) * ((terms + 4) * 2.0**-52)
    # A wrapped result is off by a multiple of 2⁶⁴, which an estimate within 2⁶² of the truth reveals.
    wrapped = multiply(a.astype(np.int64, copy=False), b.astype(np.int64, copy=False))
    if (np.abs(estimate - wrapped) > error + 2.0**62).any():
        raise _overflow(b.dtype)
    if any(not -limit <= entry(i, j) < limit for i, j in np.argwhere(error > 2.0**62)):
        raise _overflow(b.dtype)
    return _fitted(wrapped, b.dtype)


def exact_dot(x: Array, y: Array) -> int:
    return sum(p * q for p, q in zip(x.tolist(), y.tolist(), strict=True))


def _fitted(result: Matrix, dtype: Any) -> Matrix:
    if not -LIMITS[dtype] <= int(result.min()) <= int(result.max()) < LIMITS[dtype]:
        raise _overflow(dtype)
    return result


def _overflow(dtype: Any) -> OverflowError:
    wider = "int64 or float64" if dtype == np.int32 else "float64"
    return OverflowError(f"the product of a and b does not fit {dtype}; convert them to {wider}")
