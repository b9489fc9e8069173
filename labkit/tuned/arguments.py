"""The checks that every public function shares, so that the kernels behind them need none."""

import math
from typing import Any

import numpy as np

from labkit.runtime import cpu
from labkit.runtime.jit import Array, Matrix
from labkit.runtime.memory import LINE, aligned
from labkit.runtime.team import Team, checked_threads, team

PRODUCT_TYPES = frozenset(map(np.dtype, ("float32", "float64", "int32", "int64")))
WORTH_ALIGNING = 1 << 15  # elements; aligning an array costs a microsecond
WORTH_A_THREAD = 2_000  # nanoseconds of work; a launch and its cache traffic cost about one thousand


def numbers(value: Any, name: str) -> Array:
    """`value` as an array of real numbers, aligned and in native byte order; a copy only if needed."""
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not an array: {error}") from None
    if array is not value and np.ma.is_masked(value):
        raise TypeError(f"{name} has masked elements; choose their values with .filled()")
    dtype = array.dtype
    if dtype.kind not in "biuf":
        found = dtype if isinstance(value, np.ndarray) or array.ndim else type(value).__name__
        raise TypeError(f"{name} must be a dense array of real numbers, not {found}")
    return array if dtype.isnative and array.flags.aligned else array.astype(dtype.newbyteorder("="))


def matrix(value: Any, name: str) -> Matrix:
    """Like `numbers`, with two dimensions."""
    array = numbers(value, name)
    if array.ndim != 2:
        raise ValueError(f"{name} must have 2 dimensions, but its shape is {array.shape}")
    return array


def destination(out: Any, shape: tuple[int, ...], dtype: Any, *inputs: Array) -> Array:
    """Check `out`, and return the C-contiguous array for a kernel to fill; pass that to `delivered`.

    It is `out` itself, unless that is None, strided, or may overlap one of the `inputs`.
    """
    if out is None:
        return empty(shape, dtype)
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array, not {type(out).__name__}")
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {shape}")
    if out.dtype != dtype:
        raise ValueError(f"out has type {out.dtype}, but the result has type {np.dtype(dtype)}")
    if not out.flags.writeable:
        raise ValueError("out is read-only")
    for array in inputs:
        if np.may_share_memory(out, array):
            return empty(shape, dtype)
    return out if out.flags.carray and type(out) is np.ndarray else empty(shape, dtype)


def delivered(result: Array, out: Array | None) -> Array:
    """What a public function returns: `out` holding the result, if there is an `out`."""
    if out is None or out is result:
        return result
    np.copyto(out, result)
    return out


def empty(shape: tuple[int, ...], dtype: Any) -> Array:
    """Like `np.empty`, but a large array starts on a cache line, so that no vector straddles two."""
    try:
        return np.empty(shape, dtype) if math.prod(shape) < WORTH_ALIGNING else aligned(shape, dtype, LINE)
    except MemoryError:
        raise ValueError(
            f"a result of shape {shape} and type {np.dtype(dtype)} does not fit in memory"
        ) from None


def team_for(threads: Any, nanoseconds: float) -> Team:
    """The team that `threads` asks for. None is as many cores as pay, if one would take `nanoseconds`."""
    if threads is None:
        paying = int(nanoseconds // WORTH_A_THREAD)
        return team(min(paying, cpu.cores()) if paying > 1 else 1)
    return team(threads if type(threads) is int else checked_threads(threads))


def lined(array: Matrix) -> Matrix:
    """`array` if its rows or its columns are contiguous, which is all that kernels ask; otherwise a copy."""
    return array if array.itemsize in array.strides else array.copy()


def product_type(a: Any, b: Any) -> Any:
    """The type of a product of matrices of types `a` and `b`."""
    dtype = np.promote_types(a, b)
    if dtype not in PRODUCT_TYPES:
        raise TypeError(f"a is {a} and b is {b}; convert one to float32, float64, int32 or int64")
    return dtype
