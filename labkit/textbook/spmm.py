"""C += A B, with A block-sparse and B dense."""

from typing import Any

from labkit.inputs.bsr import BSR
from labkit.runtime.jit import Array, Kernel, Matrix, Span, kernel
from labkit.runtime.job import Job, Phases


@kernel
def gustavson(row_ptr: Array, col_idx: Array, blocks: Array, b: Matrix, c: Matrix, rows: Span) -> None:
    """Gustavson's order over A's stored blocks: each of their elements scales a row of B into a row of C."""
    _, height, width = blocks.shape
    for row in range(*rows):
        for q in range(row_ptr[row], row_ptr[row + 1]):
            top, left = row * height, col_idx[q] * width
            for i in range(min(height, len(c) - top)):
                for k in range(min(width, len(b) - left)):
                    scale = blocks[q, i, k]
                    for j in range(b.shape[1]):
                        c[top + i, j] += scale * b[left + k, j]


def plan(a: BSR, b: Matrix, c: Matrix, block: Any = None, loops: Kernel = gustavson) -> Phases:
    """Share out A's block rows, after re-blocking it if a `block` is given."""
    if block is not None:
        a = BSR.from_matrix(a, block)
    return {"multiply": Job(loops, (a.row_ptr, a.col_idx, a.blocks, b, c), a.block_rows)}
