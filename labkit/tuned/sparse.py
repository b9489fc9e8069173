"""C = A B for a block-sparse A: the dense tile's outer products, with k running over the stored blocks alone.

B and C have contiguous rows.

    a thread   an even share of the stored blocks, in whole block rows
    L2         a panel of B, k × NR, packed if its rows are read often enough to repay that
    L1         a slice of that panel, if blocks are many and too low to hide the wait for L2
    registers  a tile of C, a block high (or a strip of a high block) and NR wide

Nothing is added to C, so tiles may overlap: one that would overhang the right edge steps back instead.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import from_dtype, types

from labkit.runtime import cpu, memory, native, tile
from labkit.runtime.algebra import has_nan, rank1
from labkit.runtime.jit import Array, Kernel, Matrix, Span, inlined, kernel
from labkit.runtime.memory import LINE, Pointer, View, any_array, corner, pointer, prefetch, recast, view
from labkit.runtime.team import DYNAMIC, Team, share_out
from labkit.tuned.packing import Format, packer, share

SAW_NAN = 0  # the word at the start of the scratch space
LOW, MANY = 3, 16  # blocks up to so high are done in slices, if a block row reads so many rows of each
SLICE = cpu.caches()[0].size * 5 // 6  # bytes
LARGE, AHEAD = 64, 768  # blocks of so many values go by too fast for the prefetchers: fetch so many ahead
BATCH = 128  # block rows that take turns at a slice
PAUSED = BATCH * (8 + LOW * 4 * cpu.SIMD.width)  # bytes for each one's next block, and its tile so far


class Blocks(NamedTuple):
    """An m × k matrix in the arrays of a BSR."""

    row_ptr: Pointer
    col_idx: Pointer
    values: Pointer
    m: int
    k: int


def tile_shape(block_height: int) -> tuple[int, int]:
    """A tile's rows, and the most registers across it that leave room for a row of B and a value of A."""
    strips = -(-block_height // (cpu.SIMD.registers // 4))
    height = -(-block_height // strips)
    return height, 8 if height == 1 else min(4, (cpu.SIMD.registers - 1) // (height + 1))


@cache
def panel_kernel(block: tuple[int, int], lanes: int, width: int, ragged: bool) -> Kernel:
    """The kernel for a panel `width` wide. C may have fewer columns, and so may B if it is `ragged`."""
    (r, c), height = block, tile_shape(block[0])[0]
    ahead = -(-AHEAD // (r * c)) * r * c
    sliced = r <= LOW and width > 2 * lanes
    narrow = height * width <= 4 * lanes  # too few sums to hide an addition's latency: three take turns

    @inlined
    def multiply_panel(a: Blocks, b: View, out: View, cols: int, rows: Span, ks: Span, paused: Any) -> bool:
        """These block rows of out = a b, over the slice `ks`. Return whether a NaN came of it.

        Between one slice and the next, each block row's state waits in `paused`.
        """
        row_ptr, col_idx, blocks, m, k = a
        row, zero, saw_nan = tile.zeros(blocks, 1, width), tile.zeros(blocks, height, width), False
        for i in range(*rows):
            so_far = recast(paused + BATCH, blocks) + i % BATCH * height * width
            for strip in range(0, r, height):
                top, q, acc, second, third = min(strip, r - height), np.intp(row_ptr[i]), zero, zero, zero
                if sliced and ks[0] > 0:
                    q, acc = paused[i % BATCH], tile.load(zero, so_far, 0, width)
                while q < row_ptr[i + 1] and not (sliced and col_idx[q] * c >= ks[1]):
                    p, at = col_idx[q] * c, (q * r + top) * c
                    for step in range(c):
                        safe = min(p + step, k - 1) if step else p  # past B's last row, A holds only zeros
                        x = tile.load_part(row, b.data, safe * b.down, 0, 1, cols if ragged else width)
                        acc = rank1(acc, blocks, at + step, c, x)
                        if r * c >= LARGE:
                            prefetch(tile.zeros(blocks, 1, 1), blocks, at + step * height + ahead, 0)
                        if narrow:
                            acc, second, third = second, third, acc
                    q += 1
                if narrow:
                    acc = acc + second + third
                if sliced and ks[1] < k:
                    paused[i % BATCH] = q
                    tile.store(acc, so_far, 0, width)
                else:
                    tile.store_part(acc, out.data, (i * r + top) * out.down, out.down, m - i * r - top, cols)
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
    """`multiply(team, scratch, room, (row_ptr, col_idx, blocks), b, c)`, true if it saw NaN; and NR.

    `scratch` has a cache line, then `room` bytes for each thread: PAUSED and a panel, or 0 to pack nothing.
    """
    form, word, size, vectors = Format(dtype.type), from_dtype(dtype), dtype.itemsize, tile_shape(block[0])[1]
    pack, lanes, nr, (height, depth) = packer(form), form.lanes, vectors * form.lanes, block
    w1, w2, w3, w4 = (min(v, vectors) * lanes for v in (1, 2, 4 if vectors > 4 else 3, vectors))
    panel1, panel2, panel3, panel4 = (panel_kernel(block, lanes, width, False) for width in (w1, w2, w3, w4))
    slack = lanes if vectors > 4 else 0  # one idle register costs less than another pass over A
    panel0 = panel_kernel(block, lanes, lanes, True)

    @inlined
    def work(
        a: Blocks, b: View, c: View, n: int, room: int, scratch: Pointer, team: int, seats: Span
    ) -> None:
        rows, paused = (a.m + height - 1) // height, scratch + (LINE + seats[0] * room) // 8
        first, last = row_at(a.row_ptr, rows, seats[0], team), row_at(a.row_ptr, rows, seats[1], team)
        panel, density, j = recast(paused + PAUSED // 8, word), a.row_ptr[rows] * depth / (rows * a.k), 0
        reach = share(n, 1, lanes) if room else n  # packing fills up the last register with zeros
        while j < n:
            want = min(n - j + lanes - 1 + (slack if n - j > w2 else 0), reach)
            width = w4 if want >= w4 else w3 if want >= w3 else w2 if want >= w2 else min(w1, want)
            j = min(j, reach - width)
            source, target, cols, kc = (
                corner(b, 0, j),
                corner(c, 0, j),
                min(width, n - j),
                SLICE // (width * size),
            )
            if room:
                pack(source, a.k, cols, panel, width)
                source = View(panel, width, 1)
            if not (room and height <= LOW and width > w2 and density * kc >= MANY):
                kc = a.k
            for i in range(first, last, BATCH):
                for p in range(0, a.k, kc):
                    operands = a, source, target, cols, (i, min(i + BATCH, last)), (p, p + kc), paused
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
    def multiply(team: Team, scratch: Array, room: int, arrays: Any, b: Matrix, c: Matrix) -> bool:
        a = Blocks(pointer(arrays[0]), pointer(arrays[1]), pointer(arrays[2]), len(c), len(b))
        scratch[SAW_NAN] = 0
        entry, record = native.bind(
            work, (a, view(b), view(c), c.shape[1], room, pointer(scratch), len(team))
        )
        share_out(team, DYNAMIC, len(team), 1, entry, record)
        return scratch[SAW_NAN] != 0

    arrays = types.Tuple([any_array(np.int32, 1), any_array(np.int32, 1), any_array(dtype, 3)])
    signature = memory.TEAM, memory.SCRATCH, types.intp, arrays, any_array(dtype), any_array(dtype)
    return multiply.compile(signature), nr


@kernel
def well_formed(row_ptr: Array, col_idx: Array, columns: int) -> bool:
    """Whether these pointers and indices are safe to follow."""
    wrong = row_ptr[0] != 0 or row_ptr[-1] != len(col_idx)
    for i in range(len(row_ptr) - 1):
        wrong |= row_ptr[i] > row_ptr[i + 1]
    for q in range(len(col_idx)):
        wrong |= np.uint32(col_idx[q]) >= np.uint32(columns)
    return not wrong
