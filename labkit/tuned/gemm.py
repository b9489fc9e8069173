"""C = A B, in the loops of Goto and BLIS around one register tile.

A is m × k and B is k × n, each with contiguous rows or contiguous columns. C has contiguous rows.

    a task    a block of C, mc × nc, which one thread takes from start to end
    L2        a slab of B, kc × nc, packed in panels NR wide
    L1        a sliver of A, MR × kc, read where it lies if its rows are contiguous and need no narrowing
    registers a tile of C, MR × NR
"""

import math
from functools import cache
from typing import Any

import numpy as np
from numba import from_dtype, types

from labkit.runtime import cpu, native, tile
from labkit.runtime.jit import Array, Kernel, Matrix, Span, inlined, kernel
from labkit.runtime.memory import LINE, View, any_array, corner, pointer, prefetch, recast, view
from labkit.runtime.team import DYNAMIC, Team, share_out
from labkit.tuned.packing import Format, packer

MR = 6
VECTORS = cpu.SIMD.registers // 8  # across a tile; three quarters of the registers hold C
SLAB = min(cpu.caches()[1].size // 2, 1 << 19)  # bytes
SLIVER = min(SLAB // 128, 1 << 12)  # bytes in a row of it
T = (1 << 15, 1 << 17, 12, 2048, 16, 256)
SEAT = LINE + SLAB + 48 * SLIVER  # bytes of scratch for each thread


@cache
def micro_kernel(form: Format, height: int, vectors: int) -> Kernel:
    """The kernel for a tile of `height` rows of `vectors` registers."""
    update, width = form.update, vectors * form.lanes

    @inlined
    def multiply_tile(a: View, b: View, c: View, cols: int, words: int, add: bool) -> None:
        acc, row = tile.zeros(b.data, height, width), tile.zeros(b.data, 1, width)
        if words > 32:
            prefetch(acc, c.data, 0, c.down)
        for k in range(words):
            acc = update(acc, a.data, k * a.across, a.down, tile.load(row, b.data, k * b.down, 0))
        if add:
            acc = acc + tile.load_part(acc, c.data, 0, c.down, height, cols)
        tile.store_part(acc, c.data, 0, c.down, height, cols)

    return multiply_tile


@cache
def macro_kernel(form: Format) -> Kernel:
    """The kernel that multiplies rows of A by a slab of B, tile by tile."""
    lanes, nr = form.lanes, VECTORS * form.lanes
    tall1, tall2, tall3, tall4 = (micro_kernel(form, MR, min(v, VECTORS)) for v in (1, 2, 3, 4))
    flat1, flat2, flat3, flat4 = (micro_kernel(form, 2, min(v, VECTORS)) for v in (1, 2, 3, 4))

    @kernel
    def multiply_slab(a: View, b: View, edge: View, c: View, m: int, n: int, words: int, add: bool) -> None:
        """C = A B, or C += A B. B's panels lie b.across apart; if the last is ragged, it is `edge`."""
        i = 0
        while i < m:
            rows = MR if m - i >= MR else min(m - i, 2)
            again = rows > 1  # a lone row is done twice over, by a step of zero
            sliver, panel = View(a.data + i * a.down, a.down * again, a.across), b
            for j in range(0, n, nr):
                cols = min(nr, n - j)
                target = View(c.data + (i * c.down + j), c.down * again, 1)
                operands = sliver, edge if cols % lanes else panel, target, cols, words, add
                if cols > 3 * lanes:
                    tall4(*operands) if rows == MR else flat4(*operands)
                elif cols > 2 * lanes:
                    tall3(*operands) if rows == MR else flat3(*operands)
                elif cols > lanes:
                    tall2(*operands) if rows == MR else flat2(*operands)
                else:
                    tall1(*operands) if rows == MR else flat1(*operands)
                panel = corner(panel, 0, 1)
            i += rows

    return multiply_slab


@inlined
def share(total: int, parts: int, unit: int) -> int:
    """The size of each of `parts` even shares of `total`, rounded up to whole units."""
    return (total + parts * unit - 1) // (parts * unit) * unit


@inlined
def task_shape(m: int, n: int, widest: int, nr: int, seats: int) -> tuple[int, int]:
    """The mc × nc blocks of C with which the team ends soonest; packing counts as 16 more rows."""
    fewest, best = (n + widest - 1) // widest, (math.inf, m, n)
    for across in range(fewest, fewest + seats):
        nc = min(share(n, across, nr), n)
        for down in range(1, seats + 1):
            mc = share(m, down, MR)
            rounds = (((m + mc - 1) // mc) * ((n + nc - 1) // nc) + seats - 1) // seats
            time = float(rounds * (mc + 16) * (nc + 4))
            if time < best[0]:
                best = time, mc, nc
    return best[1], best[2]


@cache
def gemm(dtype: Any, narrow: Format | None) -> Kernel:
    """`multiply(team, scratch, a, b, c)`, for matrices of this type, in it or in a `narrow` format.

    No size may be zero, and `scratch` has SEAT bytes for each thread.
    """
    form = narrow or Format(dtype.type)
    pack, multiply_slab = packer(form), macro_kernel(form)
    word, size = from_dtype(np.dtype(form.word)), np.dtype(form.word).itemsize
    group, lanes, nr = form.group, form.lanes, VECTORS * form.lanes
    band = math.lcm(MR, lanes)  # rows of A packed at a time
    converts = dtype != form.word or group > 1

    @kernel
    def work(a: View, b: View, c: View, plan: Any, scratch: Array, seats: Span) -> None:
        m, n, k, mc, nc, kc, packs_a, packs_b = plan
        mine = pointer(scratch) + (seats[0] * SEAT + LINE) // 8
        slab = recast(mine, word)
        sliver = slab + SLAB // size
        down = (m + mc - 1) // mc
        while True:
            task = native.fetch_add(scratch, 0, 1)
            i0, j = task % down * mc, task // down * nc
            if j >= n:
                return
            i1, cols = min(i0 + mc, m), min(nc, n - j)
            for p in range(0, k, kc):
                depth = min(kc, k - p)
                whole = 0 if packs_b else cols if cols % lanes == 0 else cols - cols % nr
                apart = pack(corner(b, p, j + whole), depth, cols - whole, slab, nr)
                edge = View(slab + (cols - whole) // nr * apart, nr, 0)
                panels = (
                    View(slab, nr, apart) if packs_b else View(recast(corner(b, p, j).data, word), b.down, nr)
                )
                for i in range(i0, i1, band if packs_a else mc):
                    rows, block = min(band if packs_a else mc, i1 - i), corner(a, i, p)
                    left = View(recast(block.data, word), a.down, a.across)
                    if packs_a:
                        pack(View(block.data, a.across, a.down), depth, rows, sliver, band)
                        left = View(sliver, 1, band)
                    words = (depth + group - 1) // group
                    multiply_slab(left, panels, edge, corner(c, i, j), rows, cols, words, p > 0)

    @kernel
    def multiply(team: Team, scratch: Array, a: Matrix, b: Matrix, c: Matrix) -> None:
        (m, k), n, left, right = a.shape, b.shape[1], view(a), view(b)
        packs_a = converts or (left.across != 1 and m * k * size > T[0])
        small = k * abs(right.down) * size <= T[1] and right.down * size % 512 != 0
        packs_b = converts or right.across != 1 or (m > T[2] and not small)
        deepest = T[3] // size * group if packs_b or small or n < T[5] else T[4]
        kc = share(k, (k + deepest - 1) // deepest, group * lanes)
        mc, nc = task_shape(m, n, SLAB // (kc // group * nr * size) * nr, nr, len(team))
        scratch[0] = 0  # the next task
        entry, record = native.bind(
            work, (left, right, view(c), (m, n, k, mc, nc, kc, packs_a, packs_b), scratch)
        )
        share_out(team, DYNAMIC, len(team), 1, entry, record)

    return multiply.compile((types.int64[:, ::1], types.int64[::1], *[any_array(dtype, 2)] * 3))
