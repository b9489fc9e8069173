"""Products with a vector, or a few: too thin for a tile, and bound by one pass over the big matrix.

Several of its rows are read side by side, which keeps more of memory busy than one would. Sums are kept in
the result's type, which may be wider than that of the operands.
"""

from functools import cache
from typing import Any

import numpy as np

from labkit.runtime import native, tile
from labkit.runtime.algebra import rank1, row_sums
from labkit.runtime.jit import Kernel, Matrix, Span, inlined, kernel
from labkit.runtime.lanes import folded
from labkit.runtime.memory import LINE, TEAM, Pointer, View, any_array, corner, prefetch, view
from labkit.runtime.team import DYNAMIC, Team, share_out
from labkit.tuned.gemm import VECTORS
from labkit.tuned.packing import Format, share

DOT_ROWS, SUM_ROWS = 8, 4
DEEP = 64  # rows of B for each thread, beyond which threads share out rows rather than columns
AHEAD = 256  # elements


def _dot_kernel(height: int, width: int) -> Kernel:
    @inlined
    def dot(rows: View, y: Pointer, k: int, sums: Pointer) -> None:
        zero, whole = tile.zeros(sums, height, width), k - k % width
        acc = tile.load_part(zero, rows.data, whole, rows.down, height, k - whole)
        acc = acc * tile.load_part(zero, y, whole, 0, height, k - whole)
        for p in range(0, whole, width):
            acc = acc + tile.load(zero, rows.data, p, rows.down) * tile.load(zero, y, p, 0)
        tile.store(row_sums(acc), sums, 0, 0)

    return dot


@cache
def dots(source: Any, target: Any) -> Kernel:
    """`multiply(team, a, b, c)` by dot products. A's rows are contiguous, and so are B's and C's columns."""
    lanes = Format(target).lanes
    several, one = _dot_kernel(DOT_ROWS, lanes), _dot_kernel(1, VECTORS * lanes)

    @inlined
    def work(a: View, b: View, c: View, n: int, k: int, rows: Span) -> None:
        i, stop = rows
        while i < stop:
            for j in range(n):
                operands = corner(a, i, 0), corner(b, 0, j).data, k, corner(c, i, j).data
                several(*operands) if i + DOT_ROWS <= stop else one(*operands)
            i += DOT_ROWS if i + DOT_ROWS <= stop else 1

    @kernel
    def multiply(team: Team, a: Matrix, b: Matrix, c: Matrix) -> None:
        entry, record = native.bind(work, (view(a), view(b), view(c), b.shape[1], len(b)))
        share_out(team, DYNAMIC, len(a), share(len(a), len(team), DOT_ROWS), entry, record)

    return multiply.compile((TEAM, any_array(source), any_array(source), any_array(target)))


def _sum_kernel(height: int, width: int) -> Kernel:
    @inlined
    def add_rows(a: View, b: View, apart: int, c: Pointer, start: int, stop: int) -> None:
        """c += a[0, p] * b[p, :], for `height` values of p that lie `apart`."""
        zero, row = tile.zeros(c, height, width), tile.zeros(c, 1, width)
        weights = rank1(zero, a.data, 0, apart * a.across, row + 1)
        for j in range(start, stop, width):
            prefetch(zero, b.data, j + AHEAD, apart * b.down)
            terms = weights * tile.load_part(zero, b.data, j, apart * b.down, height, stop - j)
            tile.store_part(tile.load_part(row, c, j, 0, 1, stop - j) + folded(terms), c, j, 0, 1, stop - j)

    return add_rows


@cache
def weighted_rows(source: Any, target: Any) -> Kernel:
    """`multiply(team, a, b, c)` for an A of one row. B's and C's rows are contiguous."""
    lanes = Format(target).lanes
    several, one = (_sum_kernel(height, VECTORS * lanes) for height in (SUM_ROWS, 1))

    @inlined
    def work(a: View, b: View, c: View, k: int, n: int, team: int, by_rows: bool, seats: Span) -> None:
        for seat in range(*seats):
            sums, first, last, start, stop = c.data, 0, k, n * seat // team, n * (seat + 1) // team
            if by_rows:
                sums, start, stop = corner(c, seat, 0).data, 0, n
                first, last = k * seat // team, k * (seat + 1) // team
            for j in range(start, stop):
                sums[j] = 0
            apart = (last - first) // SUM_ROWS  # so that each stream runs on from one row into the next
            for p in range(first, first + apart):
                several(corner(a, 0, p), corner(b, p, 0), apart, sums, start, stop)
            for p in range(first + apart * SUM_ROWS, last):
                one(corner(a, 0, p), corner(b, p, 0), apart, sums, start, stop)

    @kernel
    def multiply(team: Team, a: Matrix, b: Matrix, c: Matrix) -> None:
        (k, n), seats, target = b.shape, len(team), view(c)
        by_rows = seats > 1 and k > DEEP * seats  # then each seat has sums of its own, a line from the next's
        parts = np.empty((seats * by_rows, n + LINE), c.dtype)
        sums = view(parts) if by_rows else target
        entry, record = native.bind(work, (view(a), view(b), sums, k, n, seats, by_rows))
        share_out(team, DYNAMIC, seats, 1, entry, record)
        for seat in range(len(parts)):
            for j in range(n):
                target.data[j] = target.data[j] + parts[seat, j] if seat else parts[seat, j]

    return multiply.compile((TEAM, any_array(source), any_array(source), any_array(target)))
