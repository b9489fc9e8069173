"""Products with a matrix that already lies in panels, on GEMM's micro-kernel.

B is an array [gate, block, k, BLOCK]: packed weights, or packed gradients.

    L2         a band of A's rows, which meets every panel in turn
    L1         a sliver of A
    registers  MR rows of C, as in GEMM; a row or two that are left over take the panel's whole width, so
               that even a batch of one has enough sums in flight
"""

from functools import cache
from typing import Any

import numpy as np
from numba import types

from labkit.runtime import native
from labkit.runtime.jit import Array, Kernel, Matrix, Span, inlined, kernel
from labkit.runtime.memory import TEAM, View, any_array, corner, pointer, view
from labkit.runtime.team import DYNAMIC, STATIC, Team, share_out
from labkit.tuned.gemm import MR, SLAB, VECTORS, micro_kernel
from labkit.tuned.packing import Format, share

FLOATS = Format(np.float32)
LANES, WORD = FLOATS.lanes, 4  # every word, of floats or of int16 pairs, has four bytes
NR, BLOCK = VECTORS * LANES, 4 * LANES
DEEPEST = 1024  # words of k at a time
CACHED = 2 * SLAB // WORD  # the words of weights that a core's L2 holds
AHEAD = 10  # rows of a panel


@cache
def panel_kernel(form: Format, is_padded: bool) -> Kernel:
    """The kernel that multiplies rows of A by one panel. It needs no masks if C `is_padded` to a block."""
    tall, pair, lone = micro_kernel(form, MR, VECTORS), micro_kernel(form, 2, 4), micro_kernel(form, 1, 4)

    @inlined
    def multiply_panel(a: View, b: View, c: View, m: int, n: int, k: int, add: bool) -> None:
        """C = A B or C += A B. Each tile fetches the panel a little ahead of itself."""
        whole, ahead = m - m % MR, View(b.data + AHEAD * b.down, LANES, b.down)
        for i in range(0, whole, MR):
            for j in range(0, n, NR):
                soon = View(ahead.data + j, LANES, b.down)
                cols = min(NR, BLOCK if is_padded else n - j)
                tall(corner(a, i, 0), corner(b, 0, j), corner(c, i, j), soon, cols, k, add)
        for i in range(whole, m, 2):
            operands = corner(a, i, 0), b, corner(c, i, 0), ahead, np.intp(BLOCK if is_padded else n), k, add
            pair(*operands) if i + 1 < m else lone(*operands)

    return multiply_panel


@cache
def multiplier(form: Format) -> Kernel:
    """`multiply(team, a, b, c, add, batch)`, which sets or adds to c[:, gate, :] the product of a and b[gate].

    If the rows are steps of `batch` sequences, and B is small, each thread takes the sequences that it takes
    in a sweep: to pass C from one core to another would cost as much as to compute it. Other rows have batch 0.
    """
    multiply_panel = panel_kernel(form, is_padded=False)

    @inlined
    def work(a: View, b: View, c: View, apart: Any, plan: Any, add: bool, tasks: Span) -> None:
        """`apart` is how far apart B's gates and blocks lie, and C's gates. A has `steps` of m rows."""
        steps, m, n, k, gates, blocks, band = plan
        for task in range(*tasks):
            (part, step), gate, block = (
                divmod(task // blocks // gates, steps),
                task // blocks % gates,
                task % blocks,
            )
            i, rows, cols = step * m + part * band, min(band, m - part * band), min(BLOCK, n - block * BLOCK)
            panel = View(b.data + (gate * apart[0] + block * apart[1]), BLOCK, 1)
            target = View(c.data + (i * c.down + gate * apart[2] + block * BLOCK), c.down, 1)
            multiply_panel(corner(a, i, 0), panel, target, rows, cols, k, add)

    @kernel
    def multiply(team: Team, a: Matrix, b: Array, c: Array, add: bool, batch: int) -> None:
        (m, gates, n), k, seats = c.shape, a.shape[1], len(team)
        apart = b.strides[0] // WORD, b.strides[1] // WORD, c.strides[1] // WORD
        depth, blocks = -(-k // -(-k // DEEPEST)), -(-n // BLOCK)
        if 1 < seats <= batch // MR and gates * k * n <= CACHED:
            steps, m, band = m // batch, batch, -(-batch // seats)
            schedule, chunk = STATIC, steps * gates * blocks
        else:
            bands = max(-(-m * depth * WORD // SLAB), -(-seats // (gates * blocks)))
            steps, band = 1, share(m, bands, np.intp(MR))
            schedule, chunk = DYNAMIC, -(-bands * gates * blocks // (16 * seats))
        tasks, target = -(-m // band) * steps * gates * blocks, View(pointer(c), c.strides[0] // WORD, 1)
        for p in range(0, k, depth):
            left, right = corner(view(a), 0, p), View(pointer(b) + p * BLOCK, BLOCK, 1)
            plan = steps, m, n, min(depth, k - p), gates, blocks, band
            entry, record = native.bind(work, (left, right, target, apart, plan, add or p > 0))
            share_out(team, schedule, tasks, chunk, entry, record)

    arrays = (any_array(form.word, axes) for axes in (2, 4, 3))
    return multiply.compile((TEAM, *arrays, types.boolean, types.intp))
