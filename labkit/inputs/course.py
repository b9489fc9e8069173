"""The course's .bin files: little-endian int32 words in one of two layouts, with no magic number.

dense   rows cols count | values, row-major
BCSR    rows cols block n_row_ptr n_blocks n_values | row_ptr | col_idx | values, each block row-major
"""

import os
from typing import BinaryIO

import numpy as np

from labkit.inputs.bsr import BSR, ascending
from labkit.inputs.checks import cast, check_compressed, check_size
from labkit.runtime.jit import Array, Matrix

WORD = np.dtype("<i4")
ADVICE = "write .npy or .mtx instead"


def read(file: BinaryIO) -> Matrix | BSR:
    """The matrix in `file`, in the layout whose header agrees with itself and with the file's length."""
    size = os.fstat(file.fileno()).st_size
    header = _words(file, min(6, size // 4)).tolist()
    rows, cols, block, pointers, blocks, values = header + [-1] * (6 - len(header))
    dense = 4 * (3 + block) if min(rows, cols) >= 0 and block == rows * cols else None
    sparse = None
    if min(rows, cols, blocks) >= 0 < block and (pointers, values) == (rows // block + 1, blocks * block**2):
        sparse = 4 * (6 + pointers + blocks + values)
    if size == dense:
        check_size((rows, cols), rows * cols)
        file.seek(4 * 3)
        return _words(file, rows * cols).reshape(rows, cols)
    if size == sparse:
        check_size((rows, cols), values)
        if rows % block or cols % block:
            raise ValueError(f"its blocks of {block} do not divide its shape, {rows} × {cols}")
        row_ptr, col_idx = _words(file, pointers), _words(file, blocks)
        return _sparse((rows, cols), row_ptr, col_idx, _words(file, values).reshape(blocks, block, block))
    if claimed := sparse or dense:
        fault = "is truncated" if size < claimed else "has extra bytes"
        raise ValueError(f"the file {fault}: its header claims {claimed:,} bytes, and it holds {size:,}")
    if len(header) < 6:
        raise ValueError(f"the file is truncated: its {size} bytes hold no whole header")
    raise ValueError(f"its header, {header}, is neither a dense nor a BCSR matrix's")


def write(file: BinaryIO, m: Matrix | BSR) -> None:
    rows, cols = m.shape
    try:
        values = cast(m.blocks if isinstance(m, BSR) else m, WORD)
    except ValueError as error:
        raise ValueError(f"a .bin file's {error}; {ADVICE}") from None
    parts: list[Array | list[int]] = [[rows, cols, values.size], values]
    if isinstance(m, BSR):
        r, c = m.block
        if r != c or rows % r or cols % c:
            raise ValueError(
                f"a .bin file needs square blocks that divide the shape, not {r} × {c} in {rows} × {cols}; "
                f"change the block size, or {ADVICE}"
            )
        parts = [[rows, cols, r, len(m.row_ptr), len(m.col_idx), values.size], m.row_ptr, m.col_idx, values]
    for part in parts:
        file.write(np.ascontiguousarray(part, WORD).ravel().data)


def _words(file: BinaryIO, count: int) -> Array:
    return np.fromfile(file, WORD, count).astype(np.int32, copy=False)


def _sparse(shape: tuple[int, int], row_ptr: Array, col_idx: Array, blocks: Array) -> BSR:
    """The blocks exactly as stored, unless their columns need sorting."""
    count, size, _ = blocks.shape
    check_compressed(row_ptr, col_idx, count, (shape[0] // size, shape[1] // size))
    if ascending(row_ptr, col_idx):
        return BSR(shape, row_ptr, col_idx, blocks)
    import scipy.sparse

    return BSR.from_matrix(scipy.sparse.bsr_array((blocks, col_idx, row_ptr), shape), size)
