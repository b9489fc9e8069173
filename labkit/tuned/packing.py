"""Packing: a block of a matrix, copied into the order and number format that the register tile reads."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from labkit.runtime import cpu, tile
from labkit.runtime.algebra import fused, rank1, rank2, rank4, transposed
from labkit.runtime.jit import Kernel, inlined
from labkit.runtime.memory import Pointer, View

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


PAIRS = Format(np.int32, 2)  # int16 × int16
QUADS = Format(np.int32, 4)  # uint8 × int8


@cache
def packer(form: Format) -> Kernel:
    """The kernel that packs into this format, from matrices of any type."""
    group, lanes = form.group, form.lanes
    run = group * lanes

    @inlined
    def pack(source: View, depth: int, width: int, panels: Pointer, panel_width: int) -> int:
        """Copy source[:depth, :width] into panels of `panel_width` columns; return the words in a panel.

        The source has contiguous rows or contiguous columns. A panel is row-major, padded with zeros to whole
        words and vectors, and has room for a multiple of `lanes` rows.
        """
        data, down, across = source
        vector, square = tile.zeros(panels, 1, lanes), tile.zeros(panels, lanes, lanes)
        words = (depth + group - 1) // group
        size = ((words + lanes - 1) & -lanes) * panel_width
        streams = STREAMS if across == 1 else words
        first = 0
        while first < words:
            panel, column, j = panels, 0, 0
            while j < width:
                w = first
                while across == 1 and w < min(first + streams, words):
                    k = w * group
                    rows = tile.load_part(
                        tile.zeros(data, group, lanes), data, k * down + j, down, depth - k, width - j
                    )
                    tile.store(fused(vector, rows), panel, w * panel_width + column, 0)
                    w += 1
                while across != 1 and w < words:
                    k, at = w * group, w * panel_width + column
                    for i in range(lanes):
                        line = tile.load_part(
                            tile.zeros(data, 1, run), data, (j + i) * across + k, 0, width - j - i, depth - k
                        )
                        tile.store(fused(vector, line), panel, at + i * panel_width, 0)
                    tile.store(transposed(tile.load(square, panel, at, panel_width)), panel, at, panel_width)
                    w += lanes
                j, column = j + lanes, column + lanes
                if column == panel_width:
                    panel, column = panel + size, 0
            first += streams
        return size

    return pack
