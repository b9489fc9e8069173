"""What a matrix must satisfy before unchecked code, ours or SciPy's, may follow its indices."""

import operator
from typing import Any

import numpy as np

from labkit.runtime.jit import Array

MAX_SIDE = 1 << 24  # rows or columns
MAX_VALUES = 1 << 30  # stored values, the padding in blocks included


def check_size(shape: tuple[int, ...], values: int = 0) -> None:
    """Refuse a shape, or a number of stored values, that is impossible or past the limits."""
    if len(shape) != 2:
        raise ValueError(f"a matrix has two dimensions, not shape {shape}")
    if not 0 <= min(shape) <= max(shape) <= MAX_SIDE:
        raise ValueError(f"a matrix has 0 to {MAX_SIDE:,} rows and columns, not {shape[0]:,} × {shape[1]:,}")
    if not 0 <= values <= MAX_VALUES:
        raise ValueError(f"a matrix stores 0 to {MAX_VALUES:,} values, not {values:,}")


def positive(value: Any, name: str) -> int:
    """`value` as an int of at least 1."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if value < 1:
        raise ValueError(f"{name} must be at least 1, not {value}")
    return operator.index(value)


def real_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type in which values of `dtype` are kept: in native byte order, and float32 for float16."""
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise TypeError(f"values must be real numbers of up to 64 bits, not {dtype}")
    return np.dtype(np.float32) if dtype.char == "e" else dtype.newbyteorder("=")


def cast(values: Array, dtype: Any) -> Array:
    """`values` as `dtype`. A float type rounds them; an integer type must hold every one exactly."""
    with np.errstate(invalid="ignore"):
        result = values.astype(dtype, copy=False)
    if result.dtype.kind in "iu" and not np.can_cast(values.dtype, dtype) and (result != values).any():
        raise ValueError(f"{result.dtype} cannot hold the value {values[result != values][0]}")
    return result


def check_sparse(m: Any) -> None:
    """Refuse a SciPy sparse matrix, of any format, whose arrays disagree with each other or its shape."""
    check_size(m.shape)
    real_type(m.dtype)
    rows, cols = m.shape
    if m.format in ("csr", "csc", "bsr"):
        if m.data.ndim != (3 if m.format == "bsr" else 1) or 0 in m.data.shape[1:]:
            raise ValueError(f"a {m.format} matrix cannot have values of shape {m.data.shape}")
        r, c = m.data.shape[1:] or (1, 1)
        if rows % r or cols % c:
            raise ValueError(f"blocks of {r} × {c} do not divide the shape {rows} × {cols}")
        if m.format == "csc":
            check_compressed(m.indptr, m.indices, len(m.data), (cols, rows), ("column", "row"))
        else:
            check_compressed(m.indptr, m.indices, len(m.data), (rows // r, cols // c))
    elif m.format == "coo":
        for indices, limit, axis in zip(m.coords, m.shape, ("row", "column"), strict=True):
            _check_indices(indices, m.data.size, limit, axis)
    elif m.format == "lil":
        if len(m.rows) != rows or list(map(len, m.rows)) != list(map(len, m.data)):
            raise ValueError("a lil matrix needs a list for each row, and as many values as columns in each")
        indices = np.array([j for row in m.rows for j in row], np.int64)
        _check_indices(indices, len(indices), cols, "column")
    elif m.format == "dia":  # this and "dok" are safe to rebuild, and SciPy's constructors check them
        type(m)((m.data, m.offsets), shape=m.shape)
    else:
        m.tocoo()


def check_compressed(
    pointers: Array,
    indices: Array,
    count: int,
    shape: tuple[int, int],
    axes: tuple[str, str] = ("row", "column"),
) -> None:
    """Refuse pointers and indices that do not place `count` entries in a grid of `shape`."""
    if pointers.dtype.kind not in "iu" or pointers.shape != (shape[0] + 1,):
        raise ValueError(f"expected {shape[0] + 1} integer {axes[0]} pointers, not {_described(pointers)}")
    if (pointers[1:] < pointers[:-1]).any():
        raise ValueError(f"the {axes[0]} pointers are out of order")
    if pointers[0] != 0 or pointers[-1] != count:
        raise ValueError(f"the {axes[0]} pointers run from {pointers[0]} to {pointers[-1]}, not 0 to {count}")
    _check_indices(indices, count, shape[1], axes[1])


def _check_indices(indices: Array, count: int, limit: int, axis: str) -> None:
    if indices.shape != (count,) or (count and indices.dtype.kind not in "iu"):
        raise ValueError(f"expected {count} integer {axis} indices, not {_described(indices)}")
    for index in (indices.min(), indices.max()) if count else ():
        if not 0 <= index < limit:
            raise ValueError(f"{axis} index {index} is out of range: it must be from 0 to {limit - 1}")


def _described(array: Array) -> str:
    return f"{array.dtype} of shape {array.shape}"
