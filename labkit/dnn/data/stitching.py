"""The kernel that concatenates dense tensors of one layout.

Each is a matrix of bytes, and a row of dst is a row of each in turn. So dst is written from start to end.
"""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from numba import types

from labkit.dnn.data.blending import locator
from labkit.runtime import native, tile
from labkit.runtime.jit import Array, Kernel, Span, inlined, kernel
from labkit.runtime.memory import LINE, TEAM, Pointer, any_array, pointer, pointer_at
from labkit.runtime.team import DYNAMIC, Team, share_out
from labkit.tuned.packing import share

NARROWEST, TASK = LINE, 16 << 10  # bytes


def stitcher(rows: int, widths: Sequence[int], itemsize: int) -> Callable[..., None]:
    """`stitch(team, *srcs, dst)`, for sources whose rows have so many bytes, at least NARROWEST."""
    run, locate, table = _kernel(), locator(itemsize), np.array([*widths, sum(widths)])
    return lambda team, *buffers: run(team, rows, table, np.array([*map(locate, buffers)]))


@inlined
def _work(count: int, widths: Pointer, addresses: Pointer, span: Span) -> None:
    dst, (start, stop) = pointer_at(addresses[count], np.uint8), span
    line, row = tile.zeros(dst, 1, LINE), start // widths[count]
    to = row * widths[count]
    while to < stop:
        for i in range(count):
            n = widths[i]
            src, j, end = pointer_at(addresses[i] + row * n, np.uint8), max(start - to, 0), min(stop - to, n)
            skew = (to + j) % LINE  # after the first store, each is one cache line
            while j < end:
                at = min(j, n - LINE)
                tile.store(tile.load(line, src, at, 0), dst, to + at, 0)
                j, skew = j + LINE - skew, 0
            to += n
        row += 1


@kernel
def _stitch(team: Team, rows: int, widths: Array, addresses: Array) -> None:
    entry, record = native.bind(_work, (len(widths) - 1, pointer(widths), pointer(addresses)))
    size = rows * widths[-1]
    share_out(team, DYNAMIC, size, share(size, len(team), TASK), entry, record)


@cache
def _kernel() -> Kernel:
    return _stitch.compile((TEAM, types.intp, any_array(np.int64, 1), any_array(np.int64, 1)))
