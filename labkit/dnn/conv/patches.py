"""Direct convolution as a matrix product whose left operand is never built.

src and dst are channels-last. Weights lie in panels of a tile's width in output channels, each of which is
[kd, kh, kw, input channel, output channel]. The pixels of a patch use the same taps, so any of them can share
a tile, whichever row or image they are in.

    a task     a box of pixels and a slab of panels
    L2         the slab
    L1         the inputs of a tile's pixels
    registers  a tile of pixels × output channels, from the first tap to the epilogue

Tiles fetch the next tile's inputs. But where pixels are few, weights come from further away, and so they
share out the fetching of the next slab.

A depthwise panel is [kd, kh, kw, group], and each lane multiplies its own channel of src.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import from_dtype, types

from labkit.dnn.conv.walk import clipped, list_pixels, list_taps, steps_along
from labkit.runtime import native, tile
from labkit.runtime.algebra import fused
from labkit.runtime.jit import Array, Kernel, Matrix, Span, inlined, kernel
from labkit.runtime.memory import TEAM, Pointer, View, any_array, pointer, prefetch, recast, room, view
from labkit.runtime.team import DYNAMIC, Team, share_out
from labkit.tuned.packing import Format

SHORT = 4  # rows of the tile for a patch's last pixels


class Shape(NamedTuple):
    """A kernel's register tile, and what its lanes hold."""

    form: Format
    rows: int
    vectors: int
    depthwise: bool

    @property
    def width(self) -> int:
        return self.vectors * self.form.lanes


def _tile_kernel(shape: Shape, height: int, vectors: int, finish: Kernel) -> Kernel:
    """The kernel for a tile of `height` pixels, and the first `vectors` of a panel's width."""
    update, group, depthwise = shape.form.update, shape.form.group, shape.depthwise
    word, is_packed = from_dtype(np.dtype(shape.form.word)), group > 1
    factor, width = types.int16 if group == 2 else types.int8, vectors * shape.form.lanes
    run, step = group * width, group * shape.width

    @inlined
    def convolve_tile(
        a: View, b: Pointer, c: View, tail: View, runs: Any, panel: Pointer, soon: View
    ) -> None:
        """The rows of `a` and `c` are pixels, and `across` leads to the next tile's.

        Each step of the product fetches one more row of `soon`.
        """
        (taps, count, words), like, channel, cols = runs, recast(b, word), panel[2], panel[3]
        acc, row = tile.zeros(like, height, width), tile.zeros(like, 1, width)
        prefetch(acc, c.data, channel + c.across, c.down)
        if depthwise and cols == width:
            if count:
                prefetch(acc, a.data, taps[2 * count - 2] + a.across, a.down)
            for t in range(count):
                weights = tile.load(acc, b, taps[2 * t + 1], 0)
                acc = acc + tile.load(acc, a.data, taps[2 * t], a.down) * weights
        elif depthwise:
            for t in range(count):
                weights = tile.load(acc, b, taps[2 * t + 1], 0)
                acc = acc + tile.load_part(acc, a.data, taps[2 * t], a.down, height, cols) * weights
        else:
            near = soon.data
            for t in range(count):
                src, first = a.data + taps[2 * t], b + taps[2 * t + 1] * group
                for k in range(words):
                    if is_packed:  # this loop has no slot to spare for a prefetch
                        factors = tile.zeros(recast(b, factor), 1, run)
                        row = fused(row, tile.load(factors, first, k * step, 0))
                    else:
                        prefetch(tile.zeros(b, 1, 1), near, 0, 0)
                        near = near + soon.down
                        row = tile.load(row, first, k * step, 0)
                    acc = update(acc, src, k, a.down, row)
        finish(acc, tail, c.data, channel, c.down, channel, np.intp(height), cols)

    return convolve_tile


@cache
def convolver(shape: Shape, finish: Kernel, source: Any, stored: Any, target: Any, real: Any) -> Kernel:
    """`convolve(team, src, weights, dst, tail, layout, boxes)`, for arrays of these four types.

    `layout` is what `direct.py` tabulates, and each row of `boxes` is (start, stop) along n, d, h and w.
    """
    height, group = shape.rows, shape.form.group
    tall, short = (_tile_kernel(shape, rows, shape.vectors, finish) for rows in (height, SHORT))
    narrow = _tile_kernel(shape, height, max(shape.vectors // 2, 1), finish)
    has_short, has_narrow = height > SHORT, shape.vectors % 2 == 0 and not shape.depthwise
    width = shape.width

    @inlined
    def convolve_patch(operands: Any, steps: Any, patch: Any, panels: Any, runs: Any) -> None:
        (src, weights, dst, tail), sw, (n, d, h, w) = operands, steps[3], patch
        table, first, last, ahead = panels
        reads, writes = room(tile.zeros(table, 1, height)), room(tile.zeros(table, 1, height))
        dst = dst + (n.dst + d.dst + h.dst + w.dst)
        left, cursor = n.outputs * d.outputs * h.outputs * w.outputs, (0, 0, 0, 0, 0, 0)
        taps, count, words = runs
        newest, fetches_weights = taps[2 * count - 2] if count else 0, ahead > 0 and left > 2 * height
        if fetches_weights:  # the pace is in bytes for each step of a product
            pace = -(-4 * width // -(-left // height))
        else:
            pace = -(-4 * height * sw.src // max(count * words * (last - first), 1))
        soon = recast(weights + (table[4 * first + 1] + ahead), types.int8)
        while left:
            is_short = has_short and (left <= SHORT or height < left <= 2 * SHORT)
            rows = min(left, SHORT if is_short else height)
            cursor, left = list_pixels(reads, writes, rows, height, cursor, steps, patch), left - rows
            read, write = cursor[4], cursor[5]
            if not fetches_weights:
                soon, pace = recast(src + (newest + read * (left > 0)), types.int8), pace * (left > 0)
            c = View(dst, writes, write - writes[0])
            for p in range(first, last):
                panel = table + 4 * p
                a, b = View(src + panel[0], reads, read - reads[0]), weights + panel[1] * group
                if is_short:
                    short(a, b, c, tail, runs, panel, View(soon, pace, 0))
                elif has_narrow and 2 * panel[3] <= width:
                    narrow(a, b, c, tail, runs, panel, View(soon, pace, 0))
                else:
                    tall(a, b, c, tail, runs, panel, View(soon, pace, 0))
                soon = soon + pace * count * words

    @inlined
    def work(operands: Any, layout: Pointer, boxes: Pointer, tasks: Span) -> None:
        words, count, slabs, axes = layout[0], layout[1], layout[2], layout + 5
        steps = sn, sd, sh, sw = (
            steps_along(axes, 0),
            steps_along(axes, 1),
            steps_along(axes, 2),
            steps_along(axes, 3),
        )
        table = axes + 4 * 7
        bands, taps = table + 4 * count, np.empty(2 * layout[3], np.int64)
        for task in range(*tasks):
            box, slab = boxes + task // slabs * 8, task % slabs
            panels = table, count * slab // slabs, count * (slab + 1) // slabs, layout[4]
            n = clipped(bands, sn.first, sn, box)
            for i in range(sd.first, sd.last):
                d = clipped(bands, i, sd, box + 2)
                for j in range(sh.first, sh.last if d.outputs > 0 else 0):
                    h = clipped(bands, j, sh, box + 4)
                    for k in range(sw.first, sw.last if h.outputs > 0 else 0):
                        w = clipped(bands, k, sw, box + 6)
                        if w.outputs > 0:
                            runs = list_taps(pointer(taps), steps, (n, d, h, w), words)
                            convolve_patch(operands, steps, (n, d, h, w), panels, runs)

    @kernel
    def convolve(
        team: Team, src: Array, weights: Array, dst: Array, tail: Matrix, layout: Array, boxes: Matrix
    ) -> None:
        operands = pointer(src), pointer(weights), pointer(dst), view(tail)
        entry, record = native.bind(work, (operands, pointer(layout), pointer(boxes)))
        share_out(team, DYNAMIC, len(boxes) * layout[2], 1, entry, record)

    buffers = (any_array(dtype, 1) for dtype in (source, stored, target))
    return convolve.compile((TEAM, *buffers, any_array(real), any_array(np.int64, 1), any_array(np.int64)))
