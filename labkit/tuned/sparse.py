"""C = A B for a block-sparse A: the dense tile's outer products, with k running over the stored blocks alone.

B and C have contiguous rows.

    a task    some block rows of one panel of C
    L2        a panel of B, k × NR, packed if its rows are used often enough to repay that
    registers a tile of C, a block high (or a strip of a high block) and NR wide

Nothing is added to C, so tiles may overlap: one that would overhang an edge steps back instead.
"""

from functools import cache
from typing import Any

import numpy as np
from numba import from_dtype, types

from labkit.runtime import cpu, native, tile
from labkit.runtime.algebra import has_nan, rank1
from labkit.runtime.jit import Array, Kernel, Matrix, Span, inlined, kernel
from labkit.runtime.memory import LINE, SCRATCH, TEAM, Pointer, View, any_array, corner, pointer, recast, view
from labkit.runtime.team import DYNAMIC, Team, share_out
from labkit.tuned.packing import Format, packer

NEXT_TASK, SAW_NAN = range(2)  # words at the start of the scratch space


def tile_shape(block_height: int) -> tuple[int, int]:
    """A tile's rows, and the most registers across it that leave room for a row of B and a value of A."""
    strips = -(-block_height // (cpu.SIMD.registers // 4))
    height = -(-block_height // strips)
    return height, 8 if height == 1 else min(4, (cpu.SIMD.registers - 1) // (height + 1))


@cache
def panel_kernel(block: tuple[int, int], width: int, ragged: bool) -> Kernel:
    """The kernel for a panel `width` wide. Only a `ragged` one may have fewer columns."""
    (r, c), height = block, tile_shape(block[0])[0]

    @inlined
    def multiply_panel(a: Any, b: View, out: View, cols: int, first: int, last: int) -> bool:
        """Block rows `first` to `last` of out = a b; return whether a NaN came of it."""
        row_ptr, col_idx, blocks, m, k = a
        row, saw_nan = tile.zeros(blocks, 1, width), False
        for i in range(first, last):
            for strip in range(0, r, height):
                top, acc = min(strip, r - height), tile.zeros(blocks, height, width)
                for q in range(row_ptr[i], row_ptr[i + 1]):
                    p = col_idx[q] * c
                    for step in range(c if c == 1 or p + c <= k else k - p):
                        at = (p + step) * b.down
                        x = tile.load_part(row, b.data, at, 0, 1, cols if ragged else width)
                        acc = rank1(acc, blocks, (q * r + top) * c + step, c, x)
                top += i * r
                tile.store_part(acc, out.data, top * out.down, out.down, m - top, cols if ragged else width)
                saw_nan |= r * c > 1 and has_nan(acc)
        return saw_nan

    return multiply_panel


@inlined
def row_at(row_ptr: Pointer, rows: int, part: int, parts: int) -> int:
    """The block row that starts one of `parts` even shares of the work; a row costs as much as two blocks."""
    low, high, goal = 0, rows, (row_ptr[rows] + 2 * rows) * part // parts
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if row_ptr[middle] + 2 * middle < goal else (low, middle)
    return low


@cache
def sparse_gemm(dtype: Any, block: tuple[int, int]) -> tuple[Kernel, int]:
    """`multiply(team, scratch, room, row_ptr, col_idx, blocks, b, c)`, true if it saw NaN; and NR.

    `scratch` has a cache line, and then `room` bytes for each thread: for a panel, or 0 to pack nothing.
    """
    form, word, vectors = Format(dtype.type), from_dtype(dtype), tile_shape(block[0])[1]
    pack, lanes, nr = packer(form), form.lanes, vectors * form.lanes
    w1, w2, w3, w4 = (min(v, vectors) * lanes for v in (1, 2, 4 if vectors > 4 else 3, vectors))
    panel1, panel2, panel3, panel4 = (panel_kernel(block, width, False) for width in (w1, w2, w3, w4))
    panel0 = panel_kernel(block, lanes, True)

    @inlined
    def work(a: Any, b: View, c: View, plan: Any, scratch: Array, seats: Span) -> None:
        rows, k, n, parts, room = plan
        panel, packed = recast(pointer(scratch) + (LINE + seats[0] * room) // 8, word), -1
        while True:
            task = native.fetch_add(scratch, NEXT_TASK, 1)
            part, j = task % parts, task // parts * nr
            if j >= n:
                return
            first, last, end = (
                row_at(a[0], rows, part, parts),
                row_at(a[0], rows, part + 1, parts),
                min(j + nr, n),
            )
            while j < end:
                want = min(end - j + lanes - 1, n)
                width = w4 if want >= w4 else w3 if want >= w3 else w2 if want >= w2 else min(w1, n)
                j = min(j, n - width)
                source = corner(b, 0, j)
                if room:
                    if packed != j:
                        pack(source, k, width, panel, width)
                    source, packed = View(panel, width, 1), j
                operands = a, source, corner(c, 0, j), width, first, last
                if width < w1:
                    saw_nan = panel0(*operands)
                elif width <= w2:
                    saw_nan = panel1(*operands) if width == w1 else panel2(*operands)
                else:
                    saw_nan = panel3(*operands) if width == w3 else panel4(*operands)
                if saw_nan:
                    scratch[SAW_NAN] = 1
                j += width

    @kernel
    def multiply(
        team: Team,
        scratch: Array,
        room: int,
        row_ptr: Array,
        col_idx: Array,
        blocks: Array,
        b: Matrix,
        c: Matrix,
    ) -> bool:
        (m, n), k, seats = c.shape, len(b), len(team)
        parts = 1 if seats == 1 or n >= 4 * seats * nr or n % (seats * nr) == 0 else 2 * seats
        a = pointer(row_ptr), pointer(col_idx), pointer(blocks), m, k
        scratch[NEXT_TASK] = scratch[SAW_NAN] = 0
        entry, record = native.bind(
            work, (a, view(b), view(c), (len(row_ptr) - 1, k, n, parts, room), scratch)
        )
        share_out(team, DYNAMIC, seats, 1, entry, record)
        return scratch[SAW_NAN] != 0

    arrays = *[any_array(np.int32, 1)] * 2, any_array(dtype, 3), *[any_array(dtype)] * 2
    return multiply.compile((TEAM, SCRATCH, types.intp, *arrays)), nr
