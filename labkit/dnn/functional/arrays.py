"""Whatever a caller passes, as the C-contiguous arrays that the functions work on."""

import math
from typing import Any

import numpy as np

from labkit.dnn.core.desc import DTYPES
from labkit.dnn.core.formats import row_major
from labkit.dnn.core.memory import Memory
from labkit.dnn.functional.calls import engine
from labkit.runtime.jit import Array
from labkit.tuned.arguments import WORTH_ALIGNING, numbers

FLOAT = np.dtype(np.float32)
STORED = frozenset(DTYPES.values())


def floats(value: Any, name: str) -> Array:
    """`value` as a C-contiguous float32 array; a copy only if needed."""
    if type(value) is np.ndarray and value.dtype is FLOAT and value.flags.carray:
        return value
    array = numbers(value, name)
    return contiguous(array) if array.dtype == FLOAT else array.astype(FLOAT, "C")


def storable(value: Any, name: str) -> Array:
    """Like `floats`, but the integers that memory can hold keep their type."""
    array = numbers(value, name)
    return contiguous(array) if array.dtype in STORED else array.astype(FLOAT, "C")


def contiguous(array: Array) -> Array:
    """An array in C order; a copy only if needed."""
    if array.flags.c_contiguous:
        return array
    if array.size < WORTH_ALIGNING or array.ndim > 8 or min(array.strides) < 0 or array.dtype not in STORED:
        return array.copy()
    return Memory.from_numpy(array, row_major(array.ndim), engine()).to_numpy()


def around(array: Array, axis: int) -> Array:
    """A C-contiguous array with three axes: all those before `axis`, that one, and all those after."""
    shape = array.shape or (1,)
    return array.reshape(math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]))


def batched(array: Array, dimensions: int, name: str) -> Array:
    """Images of so many dimensions, as a batch: a lone one gains an axis."""
    if array.ndim not in (dimensions + 1, dimensions + 2):
        axes = ", ".join("DHW"[3 - dimensions :])
        raise ValueError(f"{name} must have shape (N, C, {axes}) or (C, {axes}), not {array.shape}")
    return array if array.ndim == dimensions + 2 else array[None]
