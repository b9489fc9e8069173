"""The kernel that concatenates dense tensors of one layout.

Each is a matrix of bytes, and a row of dst is a row of each in turn. So dst is written from start to end.
"""

from collections.abc import Callable, Sequence

import numpy as np

from labkit.dnn.data.moving import AHEAD
from labkit.dnn.data.several import launcher
from labkit.runtime import native, tile
from labkit.runtime.jit import Array, Span, inlined, kernel
from labkit.runtime.memory import LINE, Pointer, pointer, pointer_at, prefetch
from labkit.runtime.team import DYNAMIC, Team, share_out
from labkit.tuned.packing import share

NARROWEST, TASK = 16, 16 << 10  # bytes


def stitcher(rows: int, widths: Sequence[int], itemsize: int) -> Callable[..., None]:
    """`stitch(team, (*srcs, dst))`, for sources whose rows have so many bytes, at least NARROWEST."""
    return launcher(_stitch, [itemsize] * (len(widths) + 1), rows, np.array([*widths, sum(widths)]))


@inlined
def _copy(src: Pointer, dst: Pointer, count: int, skew: int) -> None:
    """So many bytes, to a dst that starts `skew` into a cache line. Only the two end stores straddle one."""
    line, last = tile.zeros(dst, 1, LINE), count - LINE
    if last < 0:
        for i in range(LINE // NARROWEST):
            at = min(i * NARROWEST, count - NARROWEST)
            tile.store(tile.load(tile.zeros(dst, 1, NARROWEST), src, at, 0), dst, at, 0)
        return
    if skew:
        tile.store(tile.load(line, src, 0, 0), dst, 0, 0)
    at = -skew % LINE
    while at < last:
        prefetch(line, src, at + AHEAD, 0)
        prefetch(line, dst, at + AHEAD, 0)
        tile.store(tile.load(line, src, at, 0), dst, at, 0)
        at += LINE
    tile.store(tile.load(line, src, last, 0), dst, last, 0)


@inlined
def _work(count: int, widths: Pointer, addresses: Pointer, span: Span) -> None:
    (start, stop), width, dst = span, widths[count], addresses[count]
    for row in range(start // width, -(-stop // width)):
        to = row * width
        is_whole = start <= to <= stop - width
        for i in range(count):
            first, end = 0, widths[i]
            if not is_whole:  # a part that is too short to copy grows into its neighbour's
                first, end = max(start - to, 0), min(stop - to, end)
                if first < end:
                    first = min(first, widths[i] - NARROWEST)
                    end = max(end, first + NARROWEST)
            if first < end:
                src, at = pointer_at(addresses[i] + row * widths[i] + first, np.uint8), dst + to + first
                _copy(src, pointer_at(at, np.uint8), end - first, at % LINE)
            to += widths[i]


@kernel
def _stitch(team: Team, addresses: Array, rows: int, widths: Array) -> None:
    entry, record = native.bind(_work, (len(widths) - 1, pointer(widths), pointer(addresses)))
    size = rows * widths[-1]
    share_out(team, DYNAMIC, size, share(size, len(team), TASK), entry, record)
