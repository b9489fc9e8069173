"""C = A B, in the loops of Goto and BLIS around one register tile.

A is m × k and B is k × n, each with contiguous rows or contiguous columns. C has contiguous rows.

    a task     a block of C, mc × nc, which one thread takes from start to end
    L2         a slab of B, kc × nc, in panels NR wide
    L1         a sliver of A, MR × kc
    registers  a tile of C, MR × NR

Packing is skipped where it would not pay: for an A with contiguous rows, and for a B that few rows of A meet.
"""

import math
from functools import cache
from typing import Any

import numpy as np
from numba import from_dtype, types

from labkit.runtime import cpu, memory, native, tile
from labkit.runtime.jit import Array, Kernel, Matrix, Span, inlined, kernel
from labkit.runtime.memory import LINE, View, any_array, corner, pointer, prefetch, recast, view
from labkit.runtime.team import DYNAMIC, Team, share_out
from labkit.tuned.packing import Format, packer, share

MR = 6
VECTORS = cpu.SIMD.registers // 8  # across a tile, so that C takes three quarters of the registers
SLAB = min(cpu.caches()[1].size // 2, 1 << 20)  # bytes
SLIVER = min(cpu.caches()[0].size // (2 * MR), SLAB // 128) & -LINE  # bytes in one of its rows
SEAT = LINE + SLAB + 48 * SLIVER  # bytes of scratch for each thread: a slab, and a band of A
FLAT, FLAT_DEPTH = 8 * MR, 48  # up to so many rows of A, B streams from where it lies, so many rows at a time


@cache
def micro_kernel(form: Format, height: int, vectors: int) -> Kernel:
    """The kernel for a tile of `height` rows of `vectors` registers."""
    update, width = form.update, vectors * form.lanes

    @inlined
    def multiply_tile(a: View, b: View, c: View, soon: View, cols: int, words: int, add: bool) -> None:
        """C = A B or C += A B, over `words` steps of k, while fetching a column of `soon` at each step."""
        acc, row = tile.zeros(b.data, height, width), tile.zeros(b.data, 1, width)
        if words > FLAT_DEPTH:
            prefetch(acc, c.data, 0, c.down)
        for k in range(words):
            prefetch(tile.zeros(b.data, vectors, 1), soon.data, k * soon.across, soon.down)
            values = tile.load_part(row, b.data, k * b.down, 0, 1, cols)
            acc = update(acc, a.data, k * a.across, a.down, values)
        total = tile.converted(acc, c.data)
        if add:
            total = total + tile.load_part(total, c.data, 0, c.down, height, cols)
        tile.store_part(total, c.data, 0, c.down, height, cols)

    return multiply_tile


@cache
def macro_kernel(form: Format) -> Kernel:
    """The kernel that multiplies rows of A by a slab of B, tile by tile."""
    lanes, nr = form.lanes, VECTORS * form.lanes
    tall1, tall2, tall3, tall4 = (micro_kernel(form, MR, min(v, VECTORS)) for v in (1, 2, 3, 4))
    flat1, flat2, flat3, flat4 = (micro_kernel(form, 2, min(v, VECTORS)) for v in (1, 2, 3, 4))

    @inlined
    def multiply_slab(a: View, b: View, c: View, m: int, n: int, words: int, add: bool) -> None:
        """C = A B or C += A B. B's rows are b.down apart, and its panels b.across."""
        i = 0
        while i < m:
            rows = MR if m - i >= MR else min(m - i, 2)
            apart = rows > 1  # a lone row is done twice over, by a step of zero
            sliver = View(a.data + i * a.down, a.down * apart, a.across)
            for p in range((n + nr - 1) // nr):
                panel, cols = corner(b, 0, p), min(nr, n - p * nr)
                target = View(c.data + (i * c.down + p * nr), c.down * apart, 1)
                soon = corner(a, i + MR + min(p * VECTORS, MR - VECTORS), 0)  # the next sliver
                if b.across == nr and i == 0:  # B is not packed, and so not yet in the cache
                    soon = View(panel.data + 2 * nr, lanes, b.down)
                operands = sliver, panel, target, soon, cols, words, add
                if cols > 3 * lanes:
                    tall4(*operands) if rows == MR else flat4(*operands)
                elif cols > 2 * lanes:
                    tall3(*operands) if rows == MR else flat3(*operands)
                elif cols > lanes:
                    tall2(*operands) if rows == MR else flat2(*operands)
                else:
                    tall1(*operands) if rows == MR else flat1(*operands)
            i += rows

    return multiply_slab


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
def gemm(source: Any, form: Format | None, target: Any) -> Kernel:
    """`multiply(team, scratch, a, b, c, most)`, from the type `source`, through `form` if any, to `target`.

    At most `most` terms are summed in `form` before they join C. No size may be zero, and `scratch` has SEAT
    bytes for each thread.
    """
    form = form or Format(source.type)
    pack, multiply_slab = packer(form), macro_kernel(form)
    word, size = from_dtype(np.dtype(form.word)), np.dtype(form.word).itemsize
    group, lanes, nr = form.group, form.lanes, VECTORS * form.lanes
    band = math.lcm(MR, lanes)  # rows of A packed at a time
    converts = source != form.word or group > 1

    @inlined
    def work(a: View, b: View, c: View, plan: Any, scratch: Array, seats: Span) -> None:
        """Take tasks until none is left, packing into this seat's own part of the scratch space."""
        m, n, k, mc, nc, kc, packs_a, packs_b = plan
        slab = recast(pointer(scratch) + (seats[0] * SEAT + LINE) // 8, word)
        slivers, down = slab + SLAB // size, (m + mc - 1) // mc
        while True:
            task = native.fetch_add(scratch, 0, 1)
            top, j = task % down * mc, task // down * nc
            if j >= n:
                return
            bottom, cols = min(top + mc, m), min(nc, n - j)
            for p in range(0, k, kc):
                depth, block = min(kc, k - p), corner(b, p, j)
                right, words = View(recast(block.data, word), b.down, nr), (depth + group - 1) // group
                if packs_b:
                    right = View(slab, nr, pack(block, depth, cols, slab, np.intp(nr)))
                for i in range(top, bottom, band if packs_a else mc):
                    rows, block = min(band if packs_a else mc, bottom - i), corner(a, i, p)
                    left = View(recast(block.data, word), a.down, a.across)
                    if packs_a:
                        pack(View(block.data, a.across, a.down), depth, rows, slivers, np.intp(band))
                        left = View(slivers, 1, band)
                    multiply_slab(left, right, corner(c, i, j), rows, cols, words, p > 0)

    @kernel
    def multiply(team: Team, scratch: Array, a: Matrix, b: Matrix, c: Matrix, most: int) -> None:
        (m, k), n, left, right = a.shape, b.shape[1], view(a), view(b)
        packs_a = converts or (left.across != 1 and m * k > SLIVER)
        packs_b = converts or right.across != 1 or m > FLAT
        deepest = SLIVER // size * group
        if packs_a:  # A is packed anew for each slab, so slabs should be wide, not deep
            deepest //= 4
        if not packs_b and k * n * size > SLAB:
            deepest = FLAT_DEPTH
        deepest = min(deepest, most)
        kc = min(share(k, (k + deepest - 1) // deepest, group * lanes), deepest)
        panels = SLAB // (share(kc, 1, group * lanes) // group * nr * size)
        mc, nc = task_shape(m, n, panels * nr, nr, len(team))
        scratch[0] = 0  # the next task
        plan = m, n, k, mc, nc, kc, packs_a, packs_b
        entry, record = native.bind(work, (left, right, view(c), plan, scratch))
        share_out(team, DYNAMIC, len(team), 1, entry, record)

    matrices = map(any_array, (source, source, target))
    return multiply.compile((memory.TEAM, memory.SCRATCH, *matrices, types.intp))
