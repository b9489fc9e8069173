"""Bytes of src, copied into the words that the register tile multiplies."""

from functools import cache
from typing import Any

import numpy as np
from numba import types

from labkit.runtime import native, tile
from labkit.runtime.algebra import fused
from labkit.runtime.jit import Array, Kernel, Span, inlined, kernel
from labkit.runtime.memory import TEAM, Pointer, any_array, pointer
from labkit.runtime.team import DYNAMIC, Team, share_out


@cache
def widener(source: Any, target: Any) -> Kernel:
    """`widen(team, src, dst, rows, cols, step)` copies the rows of a dense matrix to rows `step` apart."""

    @inlined
    def work(src: Pointer, dst: Pointer, cols: int, step: int, rows: Span) -> None:
        piece, near_end = tile.zeros(dst, 1, 16), max(rows[0], rows[1] - 16 // cols - 1)
        for i in range(rows[0], near_end):
            for j in range(0, cols, 16):
                tile.store(tile.load(piece, src, i * cols + j, 0), dst, i * step + j, 0)
        for i in range(near_end, rows[1]):
            for j in range(cols):
                dst[i * step + j] = src[i * cols + j]

    return _launcher(work, source, target)


@cache
def row_pairer(source: Any) -> Kernel:
    """`pair(team, src, dst, rows, height, cols)` makes words of each byte and the one below it.

    Each plane of dst is `height` rows high, one more than src's: its row y is made of rows y - 1 and y, with
    zeros for those outside. A convolution then takes two taps at a time.
    """

    @inlined
    def work(src: Pointer, dst: Pointer, height: int, cols: int, rows: Span) -> None:
        pairs, words = tile.zeros(dst, 2, 16), tile.zeros(dst, 1, 16)
        for i in range(*rows):
            y, above = i % height, src + (i - i // height - 1) * cols
            whole = cols & -16 if 0 < y < height - 1 else 0
            for j in range(0, whole, 16):
                tile.store(fused(words, tile.load(pairs, above, j, cols)), dst, i * cols + j, 0)
            for j in range(whole, cols):
                upper = np.int64(above[j]) if y > 0 else 0
                lower = np.int64(above[cols + j]) if y < height - 1 else 0
                dst[i * cols + j] = upper & 0xFFFF | lower << 16

    return _launcher(work, source, np.dtype(np.int32))


def _launcher(work: Kernel, source: Any, target: Any) -> Kernel:
    @kernel
    def copy(team: Team, src: Array, dst: Array, rows: int, first: int, second: int) -> None:
        entry, record = native.bind(work, (pointer(src), pointer(dst), first, second))
        share_out(team, DYNAMIC, rows, -(-rows // len(team)), entry, record)

    return copy.compile((TEAM, any_array(source, 1), any_array(target, 1), *[types.intp] * 3))
