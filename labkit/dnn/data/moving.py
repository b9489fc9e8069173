"""The kernel that moves a box of elements, one tile at a time.

    a task     a block of the three innermost loops, which stays in L1 or L2; any others take one step
    registers  parts of runs that are contiguous on both sides; a square, transposed; two to four rows,
               woven into one or out of it; or else a single element

Only the tile is compiled in: the loops are a table. A tile that would overhang an edge steps back.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import types

from labkit.dnn.data.boxes import Box, Loop, merged
from labkit.runtime import cpu, native, tile
from labkit.runtime.algebra import transposed, unwoven, woven
from labkit.runtime.jit import Array, Kernel, Span, inlined, kernel
from labkit.runtime.memory import LINE, TEAM, Pointer, any_array, pointer, prefetch
from labkit.runtime.team import DYNAMIC, Team, share_out
from labkit.tuned.packing import share

SIZE, SRC, DST, BLOCK, BLOCKS = range(5)  # the columns of a table of loops
WORTH_COMPILING = 2048  # elements; smaller boxes all share the kernel that moves one at a time
TASK = 32 << 10  # bytes
AHEAD = 2048  # bytes: how far in front of a long run to prefetch
ONCE = Loop(1, 0, 0)


@inlined
def _as_it_is(values: Any) -> Any:
    return values


class Move(NamedTuple):
    """A tile that spans `rows` steps of one loop and `cols` of the innermost, and what is done to it."""

    rows: int = 1
    cols: int = 1
    turn: Any = _as_it_is


def mover(box: Box, itemsize: int) -> Callable[[Team, Array, Array], None]:
    """`move(team, src, dst)`, for flat buffers."""
    loops = [ONCE] * 3 + merged(box.loops)
    inner = loops.pop()
    across = min(loops, key=lambda loop: loop.src or math.inf)
    move = _move_for(inner, loops[-1], across, itemsize) if box.size >= WORTH_COMPILING else Move()
    middle = loops[-1] if move.turn is _as_it_is else across
    loops.remove(middle)
    if move == Move() and inner.size < min(middle.size, 8):
        middle, inner = inner, middle
    outer = min(loops, key=lambda loop: min(loop.src, loop.dst) or math.inf)
    loops.remove(outer)

    room, is_scattered = TASK // itemsize, move.turn is _as_it_is and 0 < outer.src < middle.src
    cols = _block(inner, _strip(middle, inner, itemsize) if move.turn is transposed else room, move.cols)
    streams = 8 if _clashes(middle.src, itemsize) else 16  # runs of the source to read side by side
    rows = _block(middle, streams if is_scattered else room // cols, move.rows)
    blocks = [(loop, 1) for loop in loops if loop != ONCE]
    blocks += (outer, _block(outer, room // (rows * cols), 1)), (middle, rows), (inner, cols)
    table = np.array([(*loop, block, -(-loop.size // block)) for loop, block in blocks])
    run, tasks, (_, first, to) = _kernel(itemsize, *move), int(table[:, BLOCKS].prod()), box
    return lambda team, src, dst: run(team, tasks, table, src, first, dst, to)


def _move_for(inner: Loop, second: Loop, across: Loop, itemsize: int) -> Move:
    """The best tile, given the destination's two innermost loops, and the source's among all but the first."""
    lanes, line = min(cpu.SIMD.width // itemsize, 16), LINE // itemsize
    if inner.src == inner.dst == 1:
        return Move(4 if inner.size <= line and second.size >= 4 else 1, _power_of_two(min(inner.size, line)))
    if across.src == inner.dst == 1:
        if across.dst == inner.size <= 4 and across.size >= lanes:
            return Move(lanes, inner.size, woven)
        if inner.src == across.size <= 4 and inner.size >= lanes:
            return Move(across.size, lanes, unwoven)
        if (side := _power_of_two(min(across.size, inner.size, lanes))) >= 4:
            return Move(side, side, transposed)
    return Move()


def _strip(middle: Loop, inner: Loop, itemsize: int) -> int:
    """How many rows of the source to transpose side by side. Each piece of a row of dst is that long."""
    if inner.src * itemsize <= LINE:  # they are one stream
        return TASK // (inner.src * itemsize or 1)
    lines = (1 if _clashes(inner.src, itemsize) else 4) * (2 if _clashes(middle.dst, itemsize) else 1)
    return min(lines * LINE // itemsize, 128)


def _clashes(stride: int, itemsize: int) -> bool:
    """Whether rows that lie so far apart crowd into a few sets of each cache."""
    return stride * itemsize % 1024 == 0


def _power_of_two(most: int) -> int:
    return 1 << most.bit_length() - 1


def _block(loop: Loop, most: int, unit: int) -> int:
    """The size of even blocks of about `most` steps, in whole tiles."""
    return share(loop.size, -(-loop.size // max(most, 1)), unit)


@cache
def _kernel(itemsize: int, rows: int, cols: int, turn: Any) -> Kernel:
    by_columns, weaves, unweaves = turn in (transposed, woven), turn is woven, turn is unwoven
    ahead = AHEAD // itemsize if (rows, cols * itemsize) == (1, LINE) else 0
    height, width = (cols, rows) if by_columns else (rows, cols)

    @inlined
    def work(loops: Pointer, count: int, src: Pointer, dst: Pointer, tasks: Span) -> None:
        like, inner = tile.zeros(src, height, width), loops + 5 * (count - 1)
        middle, outer = inner + -5, inner + -10
        m, a_down, b_down = middle[SIZE], middle[SRC], middle[DST]
        n, a_across, b_across = inner[SIZE], inner[SRC], inner[DST]
        for task in range(tasks[0], tasks[1]):
            a, b, rest, first, top, left = src, dst, task, 0, 0, 0
            for level in range(count):
                loop = inner + -5 * level
                start, rest = rest % loop[BLOCKS] * loop[BLOCK], rest // loop[BLOCKS]
                if level < 3:
                    left, top, first = top, first, start
                else:
                    a, b = a + start * loop[SRC], b + start * loop[DST]
            bottom, right = min(top + middle[BLOCK], m), min(left + inner[BLOCK], n)
            for k in range(first, min(first + outer[BLOCK], outer[SIZE])):
                plane, target = a + k * outer[SRC], b + k * outer[DST]
                row = top
                while row < bottom:
                    i, column = min(row, m - rows), left
                    while column < right:
                        j = min(column, n - cols)
                        at, to = i * a_down + j * a_across, i * b_down + j * b_across
                        if ahead:
                            prefetch(like, plane, at + ahead, 0)
                            prefetch(like, target, to + ahead, 0)
                        values = tile.load(
                            like, plane, at, width if unweaves else a_across if by_columns else a_down
                        )
                        tile.store(turn(values), target, to, width if weaves else b_down)
                        column += cols
                    row += rows

    @kernel
    def run(team: Team, tasks: int, table: Array, src: Array, first: int, dst: Array, to: int) -> None:
        entry, record = native.bind(
            work, (pointer(table), len(table), pointer(src) + first, pointer(dst) + to)
        )
        share_out(team, DYNAMIC, tasks, -(-tasks // len(team)), entry, record)

    items, index = any_array(f"u{itemsize}", 1), types.intp
    return run.compile((TEAM, index, any_array(np.int64), items, index, items, index))
