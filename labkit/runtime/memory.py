"""Raw memory for tuned kernels: pointers, matrices of any strides, and scratch space.

A pointer counts no references and knows no layout, so one compiled kernel serves every kind of array. It is
indexed and added to in elements, and is valid as long as the array it came from.
"""

import ctypes
import math
import operator
import threading
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, type_callable
from numpy.lib.array_utils import byte_bounds

from labkit.runtime.emitter import INT, Emitter, emits, spacing
from labkit.runtime.jit import Array

Pointer: TypeAlias = Any

LINE = 64  # bytes in a cache line, and in the widest register
RAW = np.dtype("V1")  # the type of the memory behind an aligned array
HUGE_PAGE = 2 << 20
KEPT = 16 * HUGE_PAGE  # the most scratch that a thread holds on to between calls
TEAM, SCRATCH = types.int64[:, ::1], types.int64[::1]  # their Numba types


class View(NamedTuple):
    """A matrix whose element (i, j) is data[i * down + j * across]."""

    data: Pointer
    down: int
    across: int


def any_array(dtype: Any, dimensions: int = 2) -> Any:
    """The Numba type that stands for every array of this kind, whatever its strides or writability.

    `kernel.compile(types)` returns a function that trusts its arguments to be of those types. It is compiled
    once, and is quicker to call than the kernel.
    """
    return types.Array(from_dtype(np.dtype(dtype)), dimensions, "A", readonly=True)


@intrinsic
def pointer(typing: Any, array: Any) -> Any:
    """A pointer to an array's first element."""

    def body(e: Emitter, value: Any) -> Any:
        return e.context.make_array(array)(e.context, e.builder, value).data

    return types.CPointer(array.dtype)(array), emits(body)


@intrinsic
def view(typing: Any, matrix: Any) -> Any:
    """A View of a two-dimensional array."""
    result = types.NamedTuple((types.CPointer(matrix.dtype), types.intp, types.intp), View)

    def body(e: Emitter, value: Any) -> Any:
        array = e.context.make_array(matrix)(e.context, e.builder, value)
        steps = [e.builder.sdiv(s, s.type(matrix.dtype.bitwidth // 8)) for s in e.rows(array.strides)]
        return e.context.make_tuple(e.builder, result, [array.data, *steps])

    return result(matrix), emits(body)


@intrinsic
def corner(typing: Any, matrix: Any, i: Any, j: Any) -> Any:
    """The View matrix[i:, j:]."""

    def body(e: Emitter, value: Any, i: Any, j: Any) -> Any:
        data, down, across = (e.builder.extract_value(value, field) for field in range(3))
        offset = e.builder.add(e.builder.mul(i, down), e.builder.mul(j, across))
        return e.builder.insert_value(value, e.builder.gep(data, [offset]), 0)

    return matrix(matrix, types.intp, types.intp), emits(body)


@intrinsic
def pointer_at(typing: Any, address: Any, like: Any) -> Any:
    """An address, as a pointer to a Numba number type."""
    result = types.CPointer(like.dtype)
    return result(types.intp, like), emits(
        lambda e, at, _: e.builder.inttoptr(at, e.context.get_value_type(result))
    )


@intrinsic
def recast(typing: Any, memory: Any, like: Any) -> Any:
    """The same address, as a pointer to a Numba number type, or to the element type of another pointer."""
    result = types.CPointer(like.dtype)
    return result(memory, like), emits(
        lambda e, at, _: e.builder.bitcast(at, e.context.get_value_type(result))
    )


@intrinsic
def room(typing: Any, like: Any) -> Any:
    """A pointer to room on the stack for a tile of this type, valid until the function that asks returns."""

    def body(e: Emitter, _: Any) -> Any:
        element = e.context.get_data_type(like.dtype)
        return cgutils.alloca_once(e.builder, element, like.rows * like.cols)

    return types.CPointer(like.dtype)(like), emits(body)


@intrinsic
def prefetch(typing: Any, like: Any, memory: Any, at: Any, step: Any) -> Any:
    """Start fetching the cache lines that `tile.load` would read. Any address is harmless."""

    def body(e: Emitter, _: Any, data: Any, at: Any, step: Any) -> None:
        for row in e.addresses(memory, data, at, step, like.rows):
            for j in range(0, like.cols, 8 * LINE // memory.dtype.bitwidth):
                line = e.builder.bitcast(e.builder.gep(row, [INT(j)]), ir.IntType(8).as_pointer())
                e.llvm("llvm.prefetch.p0", ir.VoidType(), line, INT(0), INT(3), INT(1))  # read, keep, data

    return types.void(like, memory, types.intp, spacing(step)), emits(body)


@type_callable(operator.add)
def _pointer_plus_integer(typing: Any) -> Any:
    return lambda memory, count: memory(memory, types.intp) if isinstance(memory, types.CPointer) else None


lower_builtin(operator.add, types.CPointer, types.intp)(
    emits(lambda e, at, count: e.builder.gep(at, [count]))
)


def origin(owner: Array) -> int:
    """The address where an array's data begins: for the memory behind `aligned`, that of its first line."""
    address = byte_bounds(owner)[0]
    return address + -address % LINE * (owner.dtype == RAW)


def aligned(shape: Any, dtype: Any, boundary: int = LINE) -> Array:
    """Like `np.empty`, with the first element at a multiple of `boundary` bytes."""
    memory = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + boundary, RAW)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory.data))  # much quicker than memory.ctypes.data
    return np.ndarray(shape, dtype, memory, -address % boundary)


def aligned_copy(array: Array, dtype: Any = None) -> Array:
    """A C-contiguous copy that starts on a cache line, so that its speed does not depend on the allocator."""
    copy = aligned(array.shape, dtype or array.dtype)
    copy[...] = array
    return copy


class _Scratch(threading.local):
    memory: Array = np.empty(0, np.int64)


_scratch = _Scratch()


def scratch(size: int) -> Array:
    """At least `size` bytes, as int64, that are this Python thread's until it asks again.

    They are kept, since fresh pages cost more than a small product, and lie on huge pages where NumPy asks
    for those, so that a packed block spreads evenly over the sets of L2.
    """
    memory = _scratch.memory
    if memory.nbytes < size:
        memory = aligned([(size + -size % HUGE_PAGE) // 8], np.int64, HUGE_PAGE)
        if size <= KEPT:
            _scratch.memory = memory
    return memory
