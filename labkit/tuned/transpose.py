"""Transposition in registers.

    a task     a band of the source's columns, which are whole rows of the result
    L2         a block of that band, gone through column by column, so that few rows are written at a time
    L1         a line from each of a few rows, used up at once: at some strides it would not survive
    registers  a square tile

Tiles start where the source's cache lines do. They may overlap: one that would overhang an edge steps back.
"""

from functools import cache
from typing import Any

import numpy as np

from labkit.runtime import cpu, native, tile
from labkit.runtime.algebra import transposed
from labkit.runtime.jit import Kernel, Matrix, Span, inlined, kernel
from labkit.runtime.memory import LINE, TEAM, View, any_array, prefetch, view
from labkit.runtime.team import DYNAMIC, Team, share_out
from labkit.tuned.arguments import delivered, destination, matrix, team_for
from labkit.tuned.packing import share

BAND, BLOCK = 512, 128  # columns and rows of the source


def transpose(a: Any, *, out: Matrix | None = None, threads: int | None = None) -> Matrix:
    """The transpose of `a`, as a C-contiguous copy or in `out`."""
    a = matrix(a, "a")
    result = destination(out, a.shape[::-1], a.dtype, a)
    team = team_for(threads, a.nbytes / 80)
    if a.size and a.strides[0] != a.itemsize <= 8:
        transposer(a.itemsize)(team, a, result)
    else:
        np.copyto(result, a.T)
    return delivered(result, out)


@cache
def band_transposer(size: int) -> Kernel:
    """The kernel that turns some columns of the m × n matrix a into rows of b. Items have `size` bytes."""
    side, line = min(cpu.SIMD.width // size, 16), LINE // size

    @inlined
    def work(a: View, b: View, m: int, n: int, skew: int, columns: Span) -> None:
        square, start, stop = tile.zeros(a.data, side, side), columns[0] - skew, columns[1] - skew
        for left in range(start, stop, BAND):
            right = min(left + BAND, stop)
            for top in range(0, m, BLOCK):
                bottom = min(top + BLOCK, m)
                if min(m, n) < side or a.across != 1:  # no tile fits
                    for j in range(max(left, 0), right):
                        for i in range(top, bottom):
                            b.data[j * b.down + i] = a.data[i * a.down + j * a.across]
                    continue
                for column in range(left, right, line):
                    for row in range(top, bottom, side):
                        i = min(row, m - side)
                        prefetch(square, a.data, i * a.down + column + 2 * line, a.down)
                        for offset in range(0, line, side):
                            if -side < column + offset < right:
                                j = max(min(column + offset, n - side), 0)
                                values = tile.load(square, a.data, i * a.down + j, a.down)
                                tile.store(transposed(values), b.data, j * b.down + i, b.down)

    return work


@cache
def transposer(size: int) -> Kernel:
    """`run(team, a, b)`, which sets b to a's transpose. Items have `size` bytes; b is contiguous."""
    work, line = band_transposer(size), LINE // size

    @kernel
    def run(team: Team, a: Matrix, b: Matrix) -> None:
        (m, n), skew = a.shape, np.intp(a.ctypes.data) // size % line
        bands = len(team) * (n // (len(team) * BAND) + 1)
        entry, record = native.bind(work, (view(a), view(b), m, n, skew))
        share_out(team, DYNAMIC, n + skew, share(n + skew, bands, line), entry, record)

    return run.compile((TEAM, any_array(f"u{size}"), any_array(f"u{size}")))
