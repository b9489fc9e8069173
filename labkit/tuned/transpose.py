"""Transposition, square by square in registers."""

from functools import cache
from typing import Any

import numpy as np
from numba import types

from labkit.runtime import cpu, native, tile
from labkit.runtime.algebra import transposed
from labkit.runtime.jit import Kernel, Matrix, Span, kernel
from labkit.runtime.memory import View, any_array, view
from labkit.runtime.team import DYNAMIC, Team, share_out
from labkit.tuned.arguments import delivered, destination, matrix, team_for


def transpose(a: Any, *, out: Matrix | None = None, threads: int | None = None) -> Matrix:
    """The transpose of `a`, as a C-contiguous copy or in `out`."""
    a = matrix(a, "a")
    result = destination(out, a.shape[::-1], a.dtype, a)
    team = team_for(threads, a.nbytes / 50)
    if a.strides[1] == a.itemsize <= 8:
        transposer(a.itemsize)(team, a, result)
    else:
        np.copyto(result, a.T)
    return delivered(result, out)


@cache
def transposer(size: int) -> Kernel:
    """`run(team, a, b)`, which sets b to a's transpose. Both have contiguous rows of `size`-byte items."""
    side = min(cpu.SIMD.width // size, 16)

    @kernel
    def work(a: View, b: View, m: int, columns: Span) -> None:
        square = tile.zeros(a.data, side, side)
        start, stop = columns
        for j in range(start, stop, side):
            for i in range(0, m, side):
                block = tile.load_part(square, a.data, i * a.down + j, a.down, m - i, stop - j)
                tile.store_part(transposed(block), b.data, j * b.down + i, b.down, stop - j, m - i)

    @kernel
    def run(team: Team, a: Matrix, b: Matrix) -> None:
        entry, record = native.bind(work, (view(a), view(b), len(a)))
        share_out(team, DYNAMIC, len(b), 64, entry, record)

    return run.compile((types.int64[:, ::1], *[any_array(f"u{size}", 2)] * 2))
