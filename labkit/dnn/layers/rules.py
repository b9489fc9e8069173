"""What each pass of pooling does with the pixels that it gathers, `width` channels at a time.

A rule is three steps. `begin(x, tap)` gives a state, for a box whose first tap is that. `add(state, x, marks,
at, tap, cells)` takes in the pixel at x[at], and `end(state, y, marks, at, cells)` stores the result. `marks`
is the workspace, and `cells` is the divisor of an average.
"""

from functools import cache
from typing import Any, TypeAlias

import numpy as np

from labkit.dnn.layers.elementary import Tile
from labkit.runtime import lanes, tile
from labkit.runtime.jit import Kernel, inlined
from labkit.runtime.memory import Pointer
from labkit.runtime.rounding import quantized

Rule: TypeAlias = tuple[Kernel, Kernel, Kernel]


@cache
def maximum(width: int, lowest: float) -> Rule:
    """The largest, or NaN if there is one."""
    has_nan = lowest == -np.inf

    @inlined
    def begin(x: Pointer, tap: int) -> Tile:
        return lanes.filled(tile.zeros(x, 1, width), lowest)

    @inlined
    def add(top: Tile, x: Pointer, marks: Pointer, at: int, tap: int, cells: int) -> Tile:
        values = tile.load(top, x, at, 0)
        if has_nan:  # this NaN has every bit set, so that choosing it is an OR
            nan = lanes.reinterpreted(lanes.filled(tile.zeros(np.int32, 1, width), -1), x)
            return lanes.where(values != values, nan, lanes.maximum(top, values))
        return lanes.maximum(top, values)

    @inlined
    def end(top: Tile, y: Pointer, marks: Pointer, at: int, cells: int) -> None:
        tile.store(top, y, at, 0)

    return begin, add, end


@cache
def winner(width: int) -> Rule:
    """The same, marking the first tap that has it."""

    @inlined
    def begin(x: Pointer, tap: int) -> Tile:
        return lanes.filled(tile.zeros(x, 1, width), -np.inf), lanes.filled(
            tile.zeros(np.int32, 1, width), tap
        )

    @inlined
    def add(state: Any, x: Pointer, marks: Pointer, at: int, tap: int, cells: int) -> Tile:
        (top, taps), values = state, tile.load(state[0], x, at, 0)
        stays = (values <= top) | (top != top)
        return lanes.where(stays, top, values), lanes.where(stays, taps, tap)

    @inlined
    def end(state: Any, y: Pointer, marks: Pointer, at: int, cells: int) -> None:
        tile.store(state[0], y, at, 0)
        tile.store(state[1], marks, at, 0)

    return begin, add, end


@cache
def mean(width: int, number: Any) -> Rule:
    """The mean, worked out in this type. An integer is the nearest, with ties to even."""

    @inlined
    def begin(x: Pointer, tap: int) -> Tile:
        return tile.zeros(number, 1, width)

    @inlined
    def add(total: Tile, x: Pointer, marks: Pointer, at: int, tap: int, cells: int) -> Tile:
        return total + tile.load(total, x, at, 0)

    @inlined
    def end(total: Tile, y: Pointer, marks: Pointer, at: int, cells: int) -> None:
        tile.store(quantized(total / cells, y, False), y, at, 0)

    return begin, add, end


@cache
def spread(width: int, to_winners: bool) -> Rule:
    """Backward: the gradient of each output goes to the tap that is marked, or to all in equal parts."""

    @inlined
    def add(total: Tile, dy: Pointer, marks: Pointer, at: int, tap: int, cells: int) -> Tile:
        if to_winners:
            won = tile.load(tile.zeros(np.int32, 1, width), marks, at, 0) == tap
            return total + lanes.where(won, tile.load(total, dy, at, 0), 0.0)
        return total + tile.load(total, dy, at, 0) * (np.float32(1) / np.float32(cells))

    begin, _, end = maximum(width, 0)
    return begin, add, end
