"""The block-sparse row matrix."""

from dataclasses import dataclass
from typing import Any

from labkit.runtime.jit import Array, Matrix


@dataclass(frozen=True, eq=False, repr=False)
class BSR:
    """A matrix stored as its R × C blocks that hold a non-zero, block row by block row.

    Block row i owns blocks[row_ptr[i] : row_ptr[i + 1]], and col_idx gives each one's block column, in
    ascending order. Blocks that overhang the matrix's edge are padded with zeros.
    """

    shape: tuple[int, int]  # without the padding
    row_ptr: Array  # int32, one more than there are block rows
    col_idx: Array  # int32
    blocks: Array  # (stored blocks, R, C), C-contiguous

    @property
    def block(self) -> tuple[int, int]:
        return self.blocks.shape[1], self.blocks.shape[2]

    @property
    def dtype(self) -> Any:
        return self.blocks.dtype

    @classmethod
    def from_matrix(cls, m: Any, block: Any = None) -> "BSR":
        import numpy as np
        import scipy.sparse

        r, c = (2, 2) if block is None else (block, block) if isinstance(block, int) else block
        s = scipy.sparse.csr_array(m.to_dense() if isinstance(m, BSR) else m, copy=True)
        shape = s.shape
        s.resize(-(-shape[0] // r) * r, -(-shape[1] // c) * c)
        s = s.tobsr((r, c))
        s.sort_indices()
        return cls(shape, s.indptr.astype(np.int32), s.indices.astype(np.int32), s.data)

    def to_dense(self) -> Matrix:
        import scipy.sparse

        r, c = self.block
        padded = -(-self.shape[0] // r) * r, -(-self.shape[1] // c) * c
        dense = scipy.sparse.bsr_array((self.blocks, self.col_idx, self.row_ptr), shape=padded).toarray()
        return dense[: self.shape[0], : self.shape[1]].copy()
