"""What a chunk of output pixels adds to the gradient of the weights: dW += Xᵀ dY.

A row of X is the patch of x that one pixel's window covers, tap by tap, and a row of dY is that pixel's
gradient. Both images are channels-last, and dW has a row for each tap and input channel.

    L2         a slab of dY, KC × nc, in panels; and a block of X, KC × MC, gathered from x
    L1         a sliver of that block, KC × MR
    registers  a tile of dW
"""

from typing import Any, NamedTuple

import numpy as np

from labkit.dnn.core.window import Window
from labkit.runtime import cpu, tile
from labkit.runtime.jit import Span, inlined
from labkit.runtime.memory import LINE, Pointer, View, corner
from labkit.tuned.gemm import MR, SLAB, VECTORS, macro_kernel
from labkit.tuned.packing import Format, packer

FLOATS = Format(np.float32)
LANES, NR = FLOATS.lanes, VECTORS * FLOATS.lanes
WIDE = 4 * LANES  # the channels that are summed side by side
KC = min(cpu.caches()[0].size // (2 * LINE), 256) * 3 // 4  # each pixel takes a line of X and one of dY
MC = 16 * MR
PITCH = MC + 16  # room for a vector to overhang; and an odd number of lines, which spread over all sets
SEAT = SLAB // 4 + KC * PITCH  # floats of scratch for each thread

pack, multiply_slab = packer(FLOATS), macro_kernel(FLOATS)


class Image(NamedTuple):
    """The `ic` channels of a group in x, whose pixels are `step` apart, and the window that slides over it."""

    data: Pointer
    ic: int
    step: int
    window: Window


@inlined
def _line(x: Image, row: int, tap: int) -> int:
    """Where the line of x starts that a row of taps lays over a row of outputs; -1 if it is padding."""
    d, h, w = x.window
    (plane, oh), (kd, kh) = divmod(row, h.outputs), divmod(tap, h.kernel)
    n, od = divmod(plane, d.outputs)
    z, y = od * d.stride - d.left + kd * d.dilation, oh * h.stride - h.left + kh * h.dilation
    is_inside = 0 <= z < d.inputs and 0 <= y < h.inputs
    return ((n * d.inputs + z) * h.inputs + y) * w.inputs * x.step if is_inside else -1


@inlined
def _copy_runs(line: Pointer, length: int, at: int, hop: int, runs: int, count: int, block: Pointer) -> None:
    """block[i, :count] = line[at + i × hop :], which is zero outside its `length`. Up to a vector more is written."""
    zero, four = tile.zeros(line, 1, LANES), tile.zeros(line, 4, LANES)
    i, last = 0, length - ((count + LANES - 1) & -LANES) - 3 * hop
    while i < runs:
        start, target = at + i * hop, block + i * PITCH
        if 0 <= start <= last and i + 4 <= runs:
            for j in range(0, count, LANES):
                tile.store(tile.load(four, line, start + j, hop), target, j, PITCH)
            i += 4
            continue
        stop = min(length - start, count)
        if start < 0 or stop < count:
            for j in range(0, count, LANES):
                tile.store(zero, target, j, 0)
        for j in range(max(-start, 0), stop, LANES):
            tile.store(tile.load_part(zero, line, start + j, 0, 1, stop - j), target, j, 0)
        i += 1


@inlined
def _gather(x: Image, pixels: Span, columns: Span, block: Pointer) -> None:
    """block = X[pixels, columns], in runs that are contiguous in x: a tap's channels, or a row of taps."""
    w, (m, end) = x.window.w, columns
    run = x.ic * w.kernel if x.ic == x.step and w.dilation == 1 else x.ic
    while m < end:
        (tap, within), count = divmod(m, x.ic * w.kernel), min(run - m % run, end - m)
        shift = (within // x.ic * w.dilation - w.left) * x.step + within % x.ic
        for row in range(pixels[0] // w.outputs, (pixels[1] - 1) // w.outputs + 1):
            line, first = _line(x, row, tap), row * w.outputs
            length = (w.inputs - 1) * x.step + x.ic if line >= 0 else 0
            p, stop, hop = max(first, pixels[0]), min(first + w.outputs, pixels[1]), w.stride * x.step
            target = block + ((p - pixels[0]) * PITCH + m - columns[0])
            _copy_runs(x.data + line, length, (p - first) * hop + shift, hop, stop - p, count, target)
        m += count


@inlined
def add_dense(
    x: Image, dy: View, dw: View, pixels: Span, rows: Span, n: int, add: bool, seat: Pointer
) -> None:
    """dW[rows, :n] = Xᵀ dY over these pixels, or += if `add`."""
    depth, block = pixels[1] - pixels[0], seat + SLAB // 4
    slab = View(seat, NR, pack(corner(dy, pixels[0], 0), depth, n, seat, np.intp(NR)))
    for m in range(rows[0], rows[1], MC):
        end = min(m + MC, rows[1])
        _gather(x, pixels, (m, end), block)
        multiply_slab(View(block, 1, PITCH), slab, corner(dw, m, 0), end - m, n, depth, add)


@inlined
def add_depthwise(
    x: Image, dy: View, dw: View, pixels: Span, rows: Span, n: int, add: bool, seat: Pointer
) -> None:
    """The same where each channel meets only itself: a row of dW is a tap, and its lanes are channels."""
    w, zero = x.window.w, tile.zeros(dy.data, 1, WIDE)
    for row in range(pixels[0] // w.outputs, (pixels[1] - 1) // w.outputs + 1):
        first, tap = row * w.outputs, rows[0]
        while tap < rows[1]:
            line, kw = _line(x, row, tap // w.kernel), tap % w.kernel
            taps, length = min(3, w.kernel - kw, rows[1] - tap), w.inputs if line >= 0 else 0
            for j in range(0, n, WIDE):
                a, b, c, source = zero, zero, zero, View(x.data + (line + j), x.step, 1)
                for p in range(max(first, pixels[0]), min(first + w.outputs, pixels[1])):
                    q = (p - first) * w.stride - w.left + kw * w.dilation
                    scales = tile.load_part(zero, dy.data, p * dy.down + j, 0, 1, n - j)
                    a = _add_pixel(a, scales, source, q, length, n - j)
                    b = _add_pixel(b, scales, source, q + w.dilation, length, n - j)
                    c = _add_pixel(c, scales, source, q + 2 * w.dilation, length, n - j)
                for i, total in enumerate((a, b, c)):
                    if i < taps:
                        _deposit(total, corner(dw, tap + i, j).data, n - j, add or first > pixels[0])
            tap += taps


@inlined
def _add_pixel(total: Any, scales: Any, line: View, q: int, length: int, count: int) -> Any:
    if np.uintp(q) < np.uintp(length):
        return total + scales * tile.load_part(total, line.data, q * line.down, 0, 1, count)
    return total


@inlined
def add_columns(dy: View, db: Pointer, pixels: Span, n: int, add: bool) -> None:
    """db[:n] = the sums of dY's columns over these pixels, or += if `add`."""
    for j in range(0, n, WIDE):
        total = tile.zeros(db, 1, WIDE)
        for p in range(*pixels):
            total = total + tile.load_part(total, dy.data, p * dy.down + j, 0, 1, n - j)
        _deposit(total, db + j, n - j, add)


@inlined
def _deposit(total: Any, target: Pointer, count: int, add: bool) -> None:
    if add:
        total = total + tile.load_part(total, target, 0, 0, 1, count)
    tile.store_part(total, target, 0, 0, 1, count)
