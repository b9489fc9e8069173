"""Bytes of src, copied into the words that the register tile multiplies."""

from functools import cache
from typing import Any

from numba import types

from labkit.runtime import native, tile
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

    @kernel
    def widen(team: Team, src: Array, dst: Array, rows: int, cols: int, step: int) -> None:
        entry, record = native.bind(work, (pointer(src), pointer(dst), cols, step))
        share_out(team, DYNAMIC, rows, -(-rows // len(team)), entry, record)

    return widen.compile((TEAM, any_array(source, 1), any_array(target, 1), *[types.intp] * 3))
