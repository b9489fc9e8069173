"""Packing: a block of a matrix, copied into the order and number format that the register tile reads."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from labkit.runtime import cpu, tile
from labkit.runtime.algebra import fused, rank1, rank2, rank4, transposed
from labkit.runtime.jit import Kernel, inlined
from labkit.runtime.memory import Pointer, View, prefetch

STREAMS = 8  # rows of words read side by side: enough to keep memory busy, few enough for the prefetchers


class Format(NamedTuple):
    """What one lane of a register holds: a word of type `word`, made of `group` neighbours along k."""

    word: Any
    group: int = 1

    @property
    def lanes(self) -> int:
        return cpu.SIMD.width // np.dtype(self.word).itemsize

    @property
    def update(self) -> Any:
        """The outer product that multiplies such words."""
        return {1: rank1, 2: rank2, 4: rank4}[self.group]


WIDE = Format(np.int64)
PLAIN = Format(np.int32)
PAIRS = Format(np.int32, 2)  # int16 × int16
QUADS = Format(np.int32, 4)  # uint8 × int8


@inlined
def share(total: int, parts: int, unit: int) -> int:
    """The size of each of `parts` even shares of `total`, rounded up to whole units."""
    return (total + parts * unit - 1) // (parts * unit) * unit


@cache
def packer(form: Format) -> Kernel:
    """The kernel that packs into this format, from matrices of any type."""
    group, lanes = form.group, form.lanes
    run = group * lanes  # the values along k in a vector of words

    @inlined
    def pack(source: View, depth: int, width: int, panels: Pointer, nr: int) -> int:
        """Copy source[:depth, :width] into panels of `nr` columns; return how many words apart they lie.

        The source has contiguous rows or contiguous columns. A panel is row-major, with its words filled up
        by zeros. It has room for a multiple of `lanes` rows.
        """
        data, down, across = source
        vector, square = tile.zeros(panels, 1, lanes), tile.zeros(panels, lanes, lanes)
        rows, column = tile.zeros(data, group, lanes), tile.zeros(data, 1, run)
        words = (depth + group - 1) // group
        size, streams = ((words + lanes - 1) & -lanes) * nr, STREAMS if across == 1 else words
        for first in range(0, words, streams):
            for j in range(0, width, lanes):
                target = panels + (j // nr * size + j % nr)
                if across == 1:
                    for w in range(first, min(first + streams, words)):
                        k = w * group
                        prefetch(rows, data, (k + STREAMS * group) * down + j, down)
                        values = tile.load_part(rows, data, k * down + j, down, depth - k, width - j)
                        tile.store(fused(vector, values), target, w * nr, 0)
                else:  # a square goes in column by column, and is then turned over where it lies
                    for w in range(0, words, lanes):
                        for i in range(lanes):
                            at = min(j + i, width - 1) * across + w * group
                            line = tile.load_part(column, data, at, 0, 1, depth - w * group)
                            tile.store(fused(vector, line), target, (w + i) * nr, 0)
                        tile.store(transposed(tile.load(square, target, w * nr, nr)), target, w * nr, nr)
        return size

    return pack
