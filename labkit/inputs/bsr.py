"""The block-sparse row matrix."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from labkit.inputs.checks import cast, check_compressed, check_size, check_sparse, positive, real_type
from labkit.runtime.jit import Array, Matrix

BLOCK_SIZES = (1, 2, 4, 8, 16)  # those that `block=None` chooses among; each divides the next


def block_cost(size: int) -> float:
    """The relative time that a product spends on one block: its multiply-adds, and the rows of B loaded."""
    return size * size + 2 * size


@dataclass(frozen=True, eq=False, repr=False)
class BSR:
    """A matrix stored as its R × C blocks that hold a non-zero, block row by block row.

    Block row i owns blocks[row_ptr[i] : row_ptr[i + 1]], and col_idx gives each one's block column, in
    ascending order. Blocks that overhang the matrix's edge are padded with zeros. Kernels rely on all this
    unchecked, so the constructor checks it, on read-only copies of the arrays.
    """

    shape: tuple[int, int]  # without the padding
    row_ptr: Array  # int32, one more than there are block rows
    col_idx: Array  # int32
    blocks: Array  # (stored blocks, R, C), C-contiguous

    def __post_init__(self) -> None:
        row_ptr, col_idx, blocks = map(np.asarray, (self.row_ptr, self.col_idx, self.blocks))
        check_size(self.shape, blocks.size)
        if blocks.ndim != 3 or 0 in blocks.shape[1:]:
            raise ValueError(f"blocks must have the shape (stored blocks, R, C), not {blocks.shape}")
        (rows, cols), (count, r, c) = cast(np.asarray(self.shape), np.int64).tolist(), blocks.shape
        check_compressed(row_ptr, col_idx, count, (-(-rows // r), -(-cols // c)))
        vars(self).update(
            shape=(rows, cols),
            row_ptr=_frozen(row_ptr, np.int32),
            col_idx=_frozen(col_idx, np.int32),
            blocks=_frozen(blocks, real_type(blocks.dtype)),
        )
        if not ascending(self.row_ptr, self.col_idx):
            raise ValueError("the column indices of each block row must ascend, without repeats")
        below = rows % r and blocks[row_ptr[-2] :, rows % r :].any()
        if below or (cols % c and blocks[col_idx == cols // c, :, cols % c :].any()):
            raise ValueError(f"blocks hold non-zeros beyond the edge of the {rows} × {cols} matrix")

    @classmethod
    def from_matrix(cls, m: Any, block: Any = None) -> "BSR":
        """A dense, SciPy sparse or BSR matrix in new blocks: a size, (R, C), or None to choose by fill."""
        csr = canonical(m)
        rows, cols = csr.shape
        r, c = block_shape(_cheapest_block(csr) if block is None else block)
        if csr.nnz * r * c > 1 << 26:  # worth counting the blocks before allocating them
            check_size(csr.shape, _coarsened(csr, r, c).nnz * r * c)
        csr.resize(rows + -rows % r, cols + -cols % c)
        blocked = csr.tobsr((r, c))
        blocked.sort_indices()
        return cls((rows, cols), blocked.indptr, blocked.indices, blocked.data)

    @property
    def block(self) -> tuple[int, int]:
        return self.blocks.shape[1], self.blocks.shape[2]

    @property
    def block_rows(self) -> int:
        return len(self.row_ptr) - 1

    @property
    def dtype(self) -> Any:
        return self.blocks.dtype

    @property
    def nnz(self) -> int:
        """How many elements are not zero."""
        return int(np.count_nonzero(self.blocks))

    @property
    def fill(self) -> float:
        """The share of the stored elements that are not zero; 1 when nothing is stored."""
        return self.nnz / self.blocks.size if self.blocks.size else 1.0

    def astype(self, dtype: Any) -> "BSR":
        """The same blocks as `dtype`. A value that an integer type cannot hold is a ValueError."""
        if self.dtype == dtype:
            return self
        return BSR(self.shape, self.row_ptr, self.col_idx, cast(self.blocks, dtype))

    def to_scipy(self) -> Any:
        """A new `scipy.sparse.csr_array` of the non-zeros alone."""
        import scipy.sparse

        (rows, cols), (r, c) = self.shape, self.block
        padded = rows + -rows % r, cols + -cols % c
        csr = scipy.sparse.bsr_array((self.blocks, self.col_idx, self.row_ptr), shape=padded).tocsr(copy=True)
        csr.eliminate_zeros()
        csr.resize(rows, cols)
        return csr

    def to_dense(self) -> Matrix:
        check_size(self.shape, self.shape[0] * self.shape[1])
        return self.to_scipy().toarray()

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and pickles go through the constructor, which makes their arrays read-only too."""
        return BSR, (self.shape, self.row_ptr, self.col_idx, self.blocks)

    def __repr__(self) -> str:
        (rows, cols), (r, c) = self.shape, self.block
        stored = f"{self.nnz:,} non-zeros in {len(self.blocks):,} blocks of {r}×{c}, {self.fill:.0%} full"
        return f"<BSR {rows}×{cols} {self.dtype}: {stored}>"


def block_shape(block: Any) -> tuple[int, int]:
    """A size or a pair of sizes, as (R, C)."""
    sides = [positive(side, "block") for side in (block if np.iterable(block) else (block, block))]
    if len(sides) != 2 or max(sides) > 1 << 12:
        raise ValueError(f"block must be a size or a pair (R, C) of sizes up to {1 << 12}, not {block!r}")
    return sides[0], sides[1]


def ascending(row_ptr: Array, col_idx: Array) -> bool:
    """Whether the columns rise within every row: they may fall only where a row starts."""
    rises = np.ones(len(col_idx) + 1, bool)
    rises[1:-1] = col_idx[1:] > col_idx[:-1]
    rises[row_ptr] = True
    return bool(rises.all())


def dense_matrix(m: Any) -> Matrix:
    """`m` as a two-dimensional array of real numbers."""
    try:
        array = np.asarray(m)
    except ValueError as error:
        raise ValueError(f"the matrix is not an array: {error}") from None
    dtype = real_type(array.dtype)
    check_size(array.shape, array.size)
    return array.astype(dtype, copy=False)


def canonical(m: Any) -> Any:
    """A new SciPy CSR array equal to any matrix `m`: columns sorted, duplicates summed, no zeros stored."""
    import scipy.sparse

    if isinstance(m, BSR):
        return m.to_scipy()
    if not scipy.sparse.issparse(m):
        return scipy.sparse.csr_array(dense_matrix(m))
    check_sparse(m)
    csr = scipy.sparse.csr_array(m, copy=True)
    csr.sum_duplicates()
    if csr.dtype.kind in "iu" and m.format in ("coo", "csr", "csc", "bsr") and csr.nnz < m.nnz:
        entries = m.tocoo()  # sums in floating point are inexact, but cannot wrap round
        rough = scipy.sparse.csr_array((entries.data.astype(float), entries.coords), m.shape)
        if (abs(rough.data - csr.data) > np.iinfo(csr.dtype).max // 2).any():
            raise ValueError(f"the sum of duplicate entries overflows {csr.dtype}")
    csr.eliminate_zeros()
    return csr


def _cheapest_block(csr: Any) -> int:
    costs = {1: csr.nnz * block_cost(1)}
    for size in BLOCK_SIZES[1:]:
        csr = _coarsened(csr, size // max(costs), size // max(costs))
        costs[size] = csr.nnz * block_cost(size)
    return min(costs, key=costs.__getitem__)


def _coarsened(csr: Any, r: int, c: int) -> Any:
    """A CSR array with one entry for each r × c block in which `csr` has any."""
    import scipy.sparse

    pointers = np.append(csr.indptr[:-1:r], csr.indptr[-1])
    shape = len(pointers) - 1, -(-csr.shape[1] // c)
    repeated = scipy.sparse.csr_array((np.ones(csr.nnz, bool), csr.indices // c, pointers), shape)
    return repeated @ scipy.sparse.eye_array(shape[1], dtype=bool, format="csr")  # merges without sorting


def _frozen(array: Array, dtype: Any) -> Array:
    copy = np.array(array, dtype, order="C")
    copy.flags.writeable = False
    return copy.view()  # unlike its owner, a view cannot be made writable again
