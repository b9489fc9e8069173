"""`spmm`: the checks, and sparse matrices of every format as compressed rows of blocks."""

from typing import Any, NamedTuple

import numpy as np

from labkit.inputs.bsr import BSR
from labkit.inputs.checks import MAX_SIDE, check_size, check_sparse
from labkit.runtime.jit import Array, Matrix
from labkit.runtime.memory import LINE, scratch
from labkit.runtime.team import Team
from labkit.tuned import exact
from labkit.tuned.arguments import (
    PRODUCT_TYPES,
    delivered,
    destination,
    empty,
    numbers,
    product_type,
    team_for,
)
from labkit.tuned.sparse import PAUSED, sparse_gemm, well_formed
from labkit.tuned.transpose import transpose

INDEX = np.dtype(np.int32)
REUSE = 6  # how often each of two or more threads must read a row of B, for packing to pay


class Rows(NamedTuple):
    """The contiguous arrays of a BSR matrix, whose columns may come in any order, and more than once."""

    row_ptr: Array
    col_idx: Array
    blocks: Array


def spmm(a: Any, b: Any, *, out: Array | None = None, threads: int | None = None) -> Array:
    """The product of a sparse `a` (a BSR, or any SciPy sparse matrix) and a dense matrix or vector `b`.

    Integer products are exact. A NaN or infinity in `b` meets only the non-zeros of a BSR, and, as in SciPy,
    only the stored values of a SciPy matrix.
    """
    b = numbers(b, "b")
    if b.ndim not in (1, 2):
        raise ValueError(f"b must have 1 or 2 dimensions, but its shape is {b.shape}")
    rows = a if isinstance(a, BSR) else _scipy_rows(a, b)
    if a.shape[1] != len(b):
        raise ValueError(f"a has {a.shape[1]} columns, but b has {len(b)} rows")
    dtype = product_type(rows.blocks.dtype, b.dtype)
    result = destination(out, (a.shape[0], *b.shape[1:]), dtype, b, rows.blocks, rows.col_idx, rows.row_ptr)
    b, c = (b, result) if b.ndim == 2 else (b[:, None], result[:, None])
    team = team_for(threads, (rows.blocks.size + 4 * len(c)) * (c.shape[1] + 16) * dtype.itemsize / 200)
    values, b = rows.blocks.astype(dtype, copy=False), b.astype(dtype, copy=False)
    if not (c.size and values.size):
        c.fill(0)
    elif dtype.kind == "i":
        _multiply_integers(team, rows, values, b, c)
    elif _multiply(team, rows, values, b, c) and isinstance(a, BSR) and not np.isfinite(b).all():
        rows = _scipy_rows(a.to_scipy(), b)  # again, without the zeros that pad the blocks
        _multiply(team, rows, rows.blocks.astype(dtype, copy=False), b, c)
    return delivered(result, out)


def _scipy_rows(a: Any, b: Array) -> Rows:
    """Exactly the entries that SciPy would multiply by `b`, duplicates and stored zeros included."""
    import scipy.sparse

    if not scipy.sparse.issparse(a):
        raise TypeError(f"a must be a BSR or a SciPy sparse matrix, not {type(a).__name__}")
    if a.format == "csr" and _is_plain(a.shape, a.indptr, a.indices, a.data):
        return Rows(a.indptr, a.indices, a.data[:, None, None])
    try:
        check_sparse(a)
        check_size(a.shape, a.nnz)
    except (TypeError, ValueError) as error:
        raise type(error)(f"a: {error}") from None
    if a.format == "coo":
        kept = a.data != 0 if b.size > len(b) else slice(None)  # SciPy skips its zeros, unless b is a vector
        a = scipy.sparse.coo_array((a.data[kept], (a.row[kept], a.col[kept])), a.shape)
        a.has_canonical_format = True  # or else duplicates would be summed, and might wrap round
    if a.format == "dia":  # converting would drop the zeros on its diagonals, so their places are converted
        places = np.arange(1, a.data.size + 1).reshape(a.data.shape)
        values, a = a.data.ravel(), scipy.sparse.dia_array((places, a.offsets), a.shape).tocsr()
        a.data = values[a.data - 1]
    if a.format not in ("csr", "bsr"):
        a = a.tocsr()
    blocks = numbers(a.data if a.format == "bsr" else a.data[:, None, None], "a")
    row_ptr, col_idx = (np.ascontiguousarray(indices, np.int32) for indices in (a.indptr, a.indices))
    return Rows(row_ptr, col_idx, np.ascontiguousarray(blocks))


def _is_plain(shape: tuple[int, ...], row_ptr: Array, col_idx: Array, values: Array) -> bool:
    """Whether CSR arrays are fit to use as they are. This is much quicker than finding what is wrong."""
    return (
        len(shape) == 2
        and shape[1] <= MAX_SIDE
        and row_ptr.shape == (shape[0] + 1,)
        and row_ptr.dtype == col_idx.dtype == INDEX
        and row_ptr.strides == col_idx.strides == (4,)
        and values.shape == col_idx.shape
        and values.dtype in PRODUCT_TYPES
        and values.flags.carray
        and well_formed(row_ptr, col_idx, shape[1])
    )


def _multiply_integers(team: Team, a: BSR | Rows, values: Array, b: Matrix, c: Matrix) -> None:
    a_low, a_high, b_low, b_high = exact.extremes(team, values, b)
    largest, (_, height, width) = max(-a_low, a_high) * max(-b_low, b_high), values.shape
    terms = len(values) * width
    if terms * largest >= exact.LIMITS[c.dtype]:  # worth a closer look
        terms = int(np.diff(a.row_ptr).max()) * width
    if terms * largest < exact.LIMITS[c.dtype]:
        _multiply(team, a, values, b, c)
        return

    def multiply(x: Array, y: Matrix) -> Matrix:
        product = empty(c.shape, x.dtype)
        _multiply(team, a, x, y, product)
        return product

    def entry(i: int, j: int) -> int:
        stored = slice(*a.row_ptr[i // height : i // height + 2])
        columns = a.col_idx[stored, None] * width + np.arange(width)
        return exact.exact_dot(values[stored, i % height].ravel(), b[:, j].take(columns.ravel(), mode="clip"))

    if terms * largest < 1 << 63:
        c[...] = exact.fitted(multiply(values.astype(np.int64), b.astype(np.int64)), c.dtype)
    else:
        c[...] = exact.checked_product(multiply, entry, values, b, terms)


def _multiply(team: Team, a: BSR | Rows, values: Array, b: Matrix, c: Matrix) -> bool:
    """c = a b, with these values in a's blocks; return whether padding may have made a NaN. Integers wrap."""
    (k, n), size = b.shape, b.itemsize
    if b.strides[1] != size and n > 1:
        b = transpose(b.T, threads=len(team))
    multiply, nr = sparse_gemm(b.dtype, values.shape[1:])
    room, reads = PAUSED + (k + LINE) * nr * size, len(values) * values.shape[2] / max(len(team), 2)
    if reads < REUSE * k or n * size < LINE or len(team) * room > b.nbytes + (2 << 20):
        room = 0
    return multiply(team, scratch(LINE + len(team) * room), room, (a.row_ptr, a.col_idx, values), b, c)
