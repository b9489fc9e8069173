"""The last step of Canny's detector, 64 pixels at a time.

A bitmap has a row of 64-bit words for each row of the image, with pixel j in bit j % 64 of word j // 64.
"""

from typing import Any

import numpy as np

from labkit.runtime.jit import Array, inlined, kernel

WORD = 64
ONE, LAST = np.uint64(1), np.uint64(WORD - 1)


@kernel
def follow(weak: Array, edges: Array, width: int) -> None:
    """Move to `edges` every weak pixel that a chain of weak pixels joins to one.

    Both bitmaps are flat, with the image's first and last rows blank, and a spare row after those. The first
    and last columns are blanked here, with all beyond them, so that no chain leaves the image. One scan
    then visits each word; a word that it has passed goes on a stack if an edge grows up to it.
    """
    pitch, inside = -(-width // WORD), (ONE << np.uint64((width - 1) % WORD)) - ONE
    for first in range(0, len(weak), pitch):
        for at, keep in (first, ~ONE), (first + pitch - 1, inside):
            weak[at] &= keep
            edges[at] &= keep
    stack, stacked = np.zeros(len(weak), np.intp), np.zeros(len(weak), np.bool_)
    for scan in range(len(weak)):
        if not weak[scan]:
            continue
        stack[0], depth = scan, 1
        while depth:
            depth -= 1
            at = stack[depth]
            stacked[at] = False
            near = _spread(_column(edges, at, pitch))
            near |= _column(edges, at - 1, pitch) >> LAST | _column(edges, at + 1, pitch) << LAST
            new = weak[at] & near
            if not new:
                continue
            while _spread(new) & weak[at] != new:
                new = _spread(new) & weak[at]
            weak[at] ^= new
            edges[at] |= new
            for side, touched in ((-1, new << LAST), (0, _spread(new)), (1, new >> LAST)):
                if touched:
                    for other in (at + side - pitch, at + side, at + side + pitch):
                        if other <= scan and weak[other] & touched and not stacked[other]:
                            stack[depth], stacked[other] = other, True
                            depth += 1


@inlined
def _column(bitmap: Array, at: int, pitch: int) -> Any:
    return bitmap[at - pitch] | bitmap[at] | bitmap[at + pitch]


@inlined
def _spread(word: Any) -> Any:
    return word | word << ONE | word >> ONE
