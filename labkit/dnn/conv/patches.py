"""Direct convolution as a matrix product whose left operand is never built.

src and dst are channels-last. Weights lie in panels of a tile's width in output channels, each of which is
[kd, kh, kw, input channel, output channel]. A patch is the pixels of a box that share a band along each axis,
and so use the same taps: any of them can share a tile, whichever row or image they are in.

    a task     a box of pixels and a slab of panels
    L2         the slab
    L1         the inputs of a tile's pixels
    registers  a tile of pixels × output channels, from the first tap to the epilogue

A depthwise panel is [kd, kh, kw, group], and each lane multiplies its own channel of src.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import from_dtype, types

from labkit.runtime import native, tile
from labkit.runtime.algebra import fused
from labkit.runtime.jit import Array, Kernel, Matrix, Span, inlined, kernel
from labkit.runtime.memory import TEAM, Pointer, View, any_array, pointer, recast, room, view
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


class Steps(NamedTuple):
    """How to move along one axis, in words of src and weights and elements of dst."""

    first: int  # its rows in the table of bands
    last: int
    spacing: int  # the outputs from one in a band to the next
    src: int  # from one output in a band to the next
    dst: int
    tap_src: int  # from one tap to the next
    tap_weights: int


class Band(NamedTuple):
    """So many outputs that use so many taps, and where the first of each lies."""

    outputs: int
    taps: int
    src: int
    weights: int
    dst: int


@inlined
def _steps(axes: Pointer, axis: int) -> Steps:
    a = axes + 7 * axis
    return Steps(a[0], a[1], a[2], a[3], a[4], a[5], a[6])


@inlined
def _clipped(bands: Pointer, index: int, steps: Steps, bounds: Pointer) -> Band:
    """The part of a band from output bounds[0] up to bounds[1]."""
    band, round_up = bands + 6 * index, steps.spacing - 1
    start = max(bounds[0] - band[0] + round_up, 0) // steps.spacing
    stop = min(max(bounds[1] - band[0] + round_up, 0) // steps.spacing, band[1])
    return Band(stop - start, band[2], band[3] + start * steps.src, band[4], band[5] + start * steps.dst)


def _tile_kernel(shape: Shape, height: int, finish: Kernel) -> Kernel:
    update, group, width, depthwise = shape.form.update, shape.form.group, shape.width, shape.depthwise
    word, is_packed = from_dtype(np.dtype(shape.form.word)), group > 1
    factor, run = types.int16 if group == 2 else types.int8, group * width

    @inlined
    def convolve_tile(a: Any, b: Pointer, c: Any, tail: View, taps: Any, channel: int, cols: int) -> None:
        (kd, kh, kw), (d, h, w), words = taps
        like = recast(b, word)
        acc, row = tile.zeros(like, height, width), tile.zeros(like, 1, width)
        for z in range(kd):
            for y in range(kh):
                for x in range(kw):
                    src = a.data + (z * d.tap_src + y * h.tap_src + x * w.tap_src)
                    panel = b + (z * d.tap_weights + y * h.tap_weights + x * w.tap_weights) * group
                    if depthwise:
                        values = tile.load_part(acc, src, 0, a.down, height, cols)
                        acc = acc + values * tile.load(acc, panel, 0, 0)
                    else:
                        for k in range(words):
                            if is_packed:
                                factors = tile.zeros(recast(b, factor), 1, run)
                                row = fused(row, tile.load(factors, panel, k * run, 0))
                            else:
                                row = tile.load(row, panel, k * width, 0)
                            acc = update(acc, src, k, a.down, row)
        finish(acc, tail, c.data, channel, c.down, channel, height, cols)

    return convolve_tile


@cache
def convolver(shape: Shape, finish: Kernel, source: Any, stored: Any, target: Any, real: Any) -> Kernel:
    """`convolve(team, src, weights, dst, tail, layout, boxes)`, for arrays of these four types.

    `layout` is what `direct.py` tabulates, and each row of `boxes` is (start, stop) along n, d, h and w.
    """
    height, group = shape.rows, shape.form.group
    tall, short = (_tile_kernel(shape, rows, finish) for rows in (height, min(height, SHORT)))
    has_short = height > SHORT

    @inlined
    def convolve_patch(operands: Any, steps: Any, patch: Any, panels: Any, words: int) -> None:
        (src, weights, dst, tail), (sn, sd, sh, sw), (n, d, h, w) = operands, steps, patch
        table, first, last = panels
        reads, writes = room(tile.zeros(table, 1, height)), room(tile.zeros(table, 1, height))
        taps = (d.taps, h.taps, w.taps), (sd, sh, sw), words
        if sw.tap_src == words:  # a row of taps meets one run of src
            taps = (d.taps, h.taps, 1), (sd, sh, sw), words * w.taps
        src, dst = src + (n.src + d.src + h.src + w.src), dst + (n.dst + d.dst + h.dst + w.dst)
        weights = weights + (d.weights + h.weights + w.weights) * group
        left, i, z, y, x, read, write = n.outputs * d.outputs * h.outputs * w.outputs, 0, 0, 0, 0, 0, 0
        while left:
            is_short = has_short and (left <= SHORT or height < left <= 2 * SHORT)
            rows = min(left, SHORT if is_short else height)
            for r in range(rows):
                reads[r], writes[r] = read, write
                x, read, write = x + 1, read + sw.src, write + sw.dst
                if x == w.outputs:
                    x, y = 0, y + 1
                    if y == h.outputs:
                        y, z = 0, z + 1
                        if z == d.outputs:
                            z, i = 0, i + 1
                    read, write = i * sn.src + z * sd.src + y * sh.src, i * sn.dst + z * sd.dst + y * sh.dst
            for r in range(rows, height):  # spare rows do the first pixel over again
                reads[r], writes[r] = reads[0], writes[0]
            for p in range(first, last):
                panel = table + 4 * p
                a, b, c = View(src + panel[0], reads, 1), weights + panel[1] * group, View(dst, writes, 1)
                if is_short:
                    short(a, b, c, tail, taps, panel[2], panel[3])
                else:
                    tall(a, b, c, tail, taps, panel[2], panel[3])
            left -= rows

    @inlined
    def work(operands: Any, layout: Pointer, boxes: Pointer, tasks: Span) -> None:
        words, count, slabs, axes = layout[0], layout[1], layout[2], layout + 3
        steps = sn, sd, sh, sw = _steps(axes, 0), _steps(axes, 1), _steps(axes, 2), _steps(axes, 3)
        table = axes + 4 * 7
        bands = table + 4 * count
        for task in range(*tasks):
            box, slab = boxes + task // slabs * 8, task % slabs
            panels = table, count * slab // slabs, count * (slab + 1) // slabs
            n = _clipped(bands, sn.first, sn, box)
            for i in range(sd.first, sd.last):
                d = _clipped(bands, i, sd, box + 2)
                for j in range(sh.first, sh.last if d.outputs > 0 else 0):
                    h = _clipped(bands, j, sh, box + 4)
                    for k in range(sw.first, sw.last if h.outputs > 0 else 0):
                        w = _clipped(bands, k, sw, box + 6)
                        if w.outputs > 0:
                            convolve_patch(operands, steps, (n, d, h, w), panels, words)

    @kernel
    def convolve(
        team: Team, src: Array, weights: Array, dst: Array, tail: Matrix, layout: Array, boxes: Matrix
    ) -> None:
        operands = pointer(src), pointer(weights), pointer(dst), view(tail)
        entry, record = native.bind(work, (operands, pointer(layout), pointer(boxes)))
        share_out(team, DYNAMIC, len(boxes) * layout[2], 1, entry, record)

    buffers = (any_array(dtype, 1) for dtype in (source, stored, target))
    return convolve.compile((TEAM, *buffers, any_array(real), any_array(np.int64, 1), any_array(np.int64)))


@cache
def widener(source: Any, target: Any) -> Kernel:
    """`widen(team, src, dst, rows, cols, step)` copies the rows of a dense matrix to rows `step` apart."""

    @inlined
    def work(src: Pointer, dst: Pointer, cols: int, step: int, rows: Span) -> None:
        for i in range(*rows):
            for j in range(cols):
                dst[i * step + j] = src[i * cols + j]

    @kernel
    def widen(team: Team, src: Array, dst: Array, rows: int, cols: int, step: int) -> None:
        entry, record = native.bind(work, (pointer(src), pointer(dst), cols, step))
        share_out(team, DYNAMIC, rows, -(-rows // len(team)), entry, record)

    return widen.compile((TEAM, any_array(source, 1), any_array(target, 1), *[types.intp] * 3))
