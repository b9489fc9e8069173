"""Transposition in registers.

    a task     a band of the source's columns, which are whole rows of the result
    L2         a block of that band, gone through column by column, so that few rows are written at a time
    registers  a tile, each of whose rows is a register of the result

Tiles may overlap: one that would overhang an edge steps back instead.
"""

from functools import cache
from typing import Any

import numpy as np

from labkit.runtime import cpu, native, tile
from labkit.runtime.algebra import load_transposed
from labkit.runtime.jit import Kernel, Matrix, Span, inlined, kernel
from labkit.runtime.memory import LINE, TEAM, View, any_array, prefetch, view
from labkit.runtime.team import DYNAMIC, Team, share_out
from labkit.tuned.arguments import delivered, destination, matrix, team_for
from labkit.tuned.packing import share

BAND, BLOCK = 512, 128  # columns and rows of the source
CROWDED_STRIDE, CROWDED_BLOCK = 512, 32  # rows a multiple of so many bytes apart fall into few sets of L1
CACHED = cpu.caches()[-1].size // 4  # bytes of a source that needs no prefetching


def transpose(a: Any, *, out: Matrix | None = None, threads: int | None = None) -> Matrix:
    """The transpose of `a`, as a C-contiguous copy or in `out`."""
    a = matrix(a, "a")
    result = destination(out, a.shape[::-1], a.dtype, a)
    team = team_for(threads, a.nbytes / 40)
    if a.size and a.strides[0] != a.itemsize <= 8:
        transposer(a.itemsize)(team, a, result)
    else:
        np.copyto(result, a.T)
    return delivered(result, out)


@cache
def transposer(size: int) -> Kernel:
    """`run(team, a, b)`, which sets b to a's transpose. Items have `size` bytes; b is contiguous."""
    height = min(cpu.SIMD.width // size, 16)  # of the piece of the source that makes one tile
    width, line = min(height, 8), LINE // size

    @inlined
    def work(a: View, b: View, m: int, far: bool, columns: Span) -> None:
        like, (start, stop) = tile.zeros(a.data, width, height), columns
        block = CROWDED_BLOCK if a.down * size % CROWDED_STRIDE == 0 else BLOCK
        for left in range(start, stop, BAND):
            right = min(left + BAND, stop)
            for top in range(0, m, block):
                bottom = min(top + block, m)
                if m < height or stop < width or a.across != 1:
                    for j in range(left, right):
                        for i in range(top, bottom):
                            b.data[j * b.down + i] = a.data[i * a.down + j * a.across]
                    continue
                for column in range(left, right, width):
                    for row in range(top, bottom, height):
                        i, j = min(row, m - height), min(column, stop - width)
                        if far:  # the tiles that share a line of the source take turns at its rows
                            prefetch(
                                tile.zeros(a.data, width, 1),
                                a.data,
                                (i + j % height) * a.down + j + 2 * line,
                                a.down,
                            )
                        tile.store(
                            load_transposed(like, a.data, i * a.down + j, a.down),
                            b.data,
                            j * b.down + i,
                            b.down,
                        )

    @kernel
    def run(team: Team, a: Matrix, b: Matrix) -> None:
        n = len(b)
        entry, record = native.bind(work, (view(a), view(b), len(a), a.size * size > CACHED))
        share_out(team, DYNAMIC, n, share(n, len(team) * (n // (len(team) * BAND) + 1), line), entry, record)

    return run.compile((TEAM, any_array(f"u{size}"), any_array(f"u{size}")))
