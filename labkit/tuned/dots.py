"""C = A B for a B of few columns, too few to fill a register: the lanes run along k instead.

A's rows and the columns of B and C are contiguous. A passes through the caches once, ROWS rows at a time.
"""

from functools import cache
from typing import Any

from numba import types

from labkit.runtime import native, tile
from labkit.runtime.algebra import row_sums
from labkit.runtime.jit import Kernel, Matrix, Span, kernel
from labkit.runtime.memory import View, any_array, corner, view
from labkit.runtime.team import DYNAMIC, Team, share_out
from labkit.tuned.packing import Format

ROWS = 8


@cache
def dots(dtype: Any) -> Kernel:
    """`multiply(team, a, b, c)`, for matrices of this type."""
    lanes = Format(dtype).lanes

    @kernel
    def work(a: View, b: View, c: View, m: int, n: int, k: int, rows: Span) -> None:
        zero, vector, whole = tile.zeros(a.data, ROWS, lanes), tile.zeros(a.data, 1, lanes), k - k % lanes
        i = rows[0]
        while i < rows[1]:
            count = ROWS if i + ROWS <= rows[1] else 1
            for j in range(n):
                x, y = corner(a, i, 0).data, corner(b, 0, j).data
                if count == ROWS:
                    acc = tile.load_part(zero, x, whole, a.down, ROWS, k - whole)
                    acc = acc * tile.load_part(zero, y, whole, 0, ROWS, k - whole)
                    for p in range(0, whole, lanes):
                        acc = acc + tile.load(zero, x, p, a.down) * tile.load(zero, y, p, 0)
                    tile.store(row_sums(acc), c.data, j * c.across + i, 0)
                else:
                    one = tile.load_part(vector, x, whole, 0, 1, k - whole)
                    one = one * tile.load_part(vector, y, whole, 0, 1, k - whole)
                    for p in range(0, whole, lanes):
                        one = one + tile.load(vector, x, p, 0) * tile.load(vector, y, p, 0)
                    tile.store(row_sums(one), c.data, j * c.across + i, 0)
            i += count

    @kernel
    def multiply(team: Team, a: Matrix, b: Matrix, c: Matrix) -> None:
        (m, k), n = a.shape, b.shape[1]
        chunk = m // (2 * len(team) * ROWS) * ROWS + ROWS if m >= ROWS else 1
        entry, record = native.bind(work, (view(a), view(b), view(c), m, n, k))
        share_out(team, DYNAMIC, m, chunk, entry, record)

    return multiply.compile((types.int64[:, ::1], *[any_array(dtype, 2)] * 3))
