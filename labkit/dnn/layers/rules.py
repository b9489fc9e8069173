"""What each pass of pooling does with a box of pixels, `width` channels at a time.

A rule is the kernel `rule(x, y, marks, box, at, to)`. It reads a tile from each cell of the box,
the first at x[at], and writes one at y[to]. `marks` is the workspace, laid out like dst.
"""

from functools import cache
from typing import Any

import numpy as np

from labkit.dnn.layers.boxes import ELEMENT, PIXEL, TAP, WORDS, Box
from labkit.dnn.layers.layer import LANES
from labkit.runtime import lanes, tile
from labkit.runtime.algebra import has_nan
from labkit.runtime.jit import Kernel, inlined
from labkit.runtime.memory import Pointer
from labkit.runtime.rounding import quantized


@inlined
def _cell(box: Box, cell: int, word: int) -> int:
    return box.cells[WORDS * cell + word]


@cache
def along(rule: Kernel, width: int, narrow_rule: Kernel, narrow: int) -> Kernel:
    """The rule for a run of at least `width` elements.

    The last tile steps back, so that none is ragged, and is a `narrow` one if there is such and that will do.
    """

    @inlined
    def sweep(x: Pointer, y: Pointer, marks: Pointer, box: Box, at: int, to: int, length: int) -> None:
        done = 0
        while done < length - narrow:
            done = min(done, length - width)
            rule(x, y, marks, box, at + done, to + done)
            done += width
        if narrow and done < length:
            narrow_rule(x, y, marks, box, at + length - narrow, to + length - narrow)

    return sweep


@cache
def maximum(width: int, lowest: float) -> Kernel:
    """The largest, or NaN if there is one. Summing the cells is the cheapest way to learn that there may be."""
    rows = 2 if lowest == -np.inf and width > LANES else 1  # so that the sum takes half as many registers
    cols = width // rows

    @inlined
    def rule(x: Pointer, y: Pointer, marks: Pointer, box: Box, at: int, to: int) -> None:
        zero = tile.zeros(x, rows, cols)
        if not box.size:
            tile.store(lanes.filled(zero, lowest), y, to, cols)
            return
        top = tile.load(zero, x, at, cols)
        total = lanes.folded(top)
        for cell in range(1, box.size):
            values = tile.load(top, x, at + _cell(box, cell, ELEMENT), cols)
            top, total = lanes.maximum(values, top), total + lanes.folded(values)
        for cell in range(box.size if has_nan(total) else 0):
            values = tile.load(top, x, at + _cell(box, cell, ELEMENT), cols)
            top = lanes.where(values != values, values, top)
        tile.store(top, y, to, cols)

    return rule


@cache
def winner(width: int) -> Kernel:
    """The same, marking the first tap that has it, or as PyTorch does the last NaN."""

    @inlined
    def rule(x: Pointer, y: Pointer, marks: Pointer, box: Box, at: int, to: int) -> None:
        top = lanes.filled(tile.zeros(x, 1, width), -np.inf)
        taps = lanes.filled(tile.zeros(np.int32, 1, width), box.tap)
        for cell in range(box.size):
            values = tile.load(top, x, at + _cell(box, cell, ELEMENT), 0)
            wins = (values > top) | (values != values)
            top, taps = (
                lanes.where(wins, values, top),
                lanes.where(wins, box.tap + _cell(box, cell, TAP), taps),
            )
        tile.store(top, y, to, 0)
        tile.store(taps, marks, to, 0)

    return rule


@cache
def mean(width: int, number: Any, divides: bool) -> Kernel:
    """The mean, or only the sum, worked out in this type. An integer is the nearest, with ties to even."""

    @inlined
    def rule(x: Pointer, y: Pointer, marks: Pointer, box: Box, at: int, to: int) -> None:
        zero = tile.zeros(number, 1, width)
        total = tile.load(zero, x, at, 0) if box.size else zero
        for cell in range(1, box.size):
            total = total + tile.load(total, x, at + _cell(box, cell, ELEMENT), 0)
        if divides:
            tile.store(quantized(total / box.divisors[box.target], y, False), y, to, 0)
        else:
            tile.store(total, y, to, 0)

    return rule


@cache
def spread(width: int, to_winners: bool) -> Kernel:
    """Backward: the gradient of each output goes to the tap that is marked, or to all in equal parts."""

    @inlined
    def rule(dy: Pointer, dx: Pointer, marks: Pointer, box: Box, at: int, to: int) -> None:
        total = tile.zeros(dy, 1, width)
        for cell in range(box.size):
            place = at + _cell(box, cell, ELEMENT)
            values = tile.load(total, dy, place, 0)
            if to_winners:
                taps = tile.load(tile.zeros(np.int32, 1, width), marks, place, 0)
                total = total + lanes.where(taps == box.tap + _cell(box, cell, TAP), values, 0.0)
            else:
                total = total + values * (np.float32(1) / box.divisors[box.pixel + _cell(box, cell, PIXEL)])
        tile.store(total, dx, to, 0)

    return rule
