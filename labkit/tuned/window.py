"""The two steps of every tuned image kernel: gather a window of the image, and sweep a filter over it.

A window is a small C-contiguous array of floats that holds a block of the image and the margin that a
filter reads around it. Borders, strides and pixel types end at `gather`, so `sweep` meets none of them.
"""

from typing import Any

import numpy as np
from numba import types

from labkit.runtime import cpu, lanes, tile
from labkit.runtime.algebra import has_nan
from labkit.runtime.jit import Kernel, Matrix, inlined, kernel
from labkit.runtime.memory import LINE, View, any_array, prefetch, view
from labkit.runtime.team import parallel
from labkit.textbook.border import OUTSIDE, source

ROWS, ACROSS = cpu.SIMD.registers // 4, 2  # the tile of sums takes half of the registers
COLS = ACROSS * cpu.SIMD.width // 4  # its width in float32, and a multiple of that in float64
SHUFFLING_PAYS = cpu.SIMD.width == LINE  # then every shifted load straddles two lines, and costs double


def launcher(work: Kernel, dtype: np.dtype[Any], *others: Any) -> tuple[Kernel, np.dtype[Any]]:
    """`parallel(work)`, compiled for an image of any layout and for arguments of the Numba types `others`.

    With it comes the type of pixel that it reads: `dtype`, or the nearest one that tiles can load.
    """
    pixels = np.dtype({"?": "u1", "e": "f4", "g": "f8"}.get(dtype.char, dtype))
    arguments = types.StarArgTuple((any_array(pixels), *others))
    return parallel(work).compile((types.int64[:, ::1], *[types.intp] * 3, arguments)), pixels


@inlined
def round_up(n: int, unit: int) -> int:
    return (n + unit - 1) // unit * unit


@inlined
def new_window(like: Matrix, rows: int, cols: int, kh: int, kw: int) -> Matrix:
    """Room to sweep a kh × kw filter over rows × cols in whole tiles, with rows starting on cache lines."""
    height, pitch = round_up(rows, ROWS) + kh - 1, round_up(cols, COLS) + round_up(kw - 1, COLS)
    memory = np.zeros(height * pitch + LINE, like.dtype)
    first = -np.intp(memory.ctypes.data) % LINE // memory.itemsize
    return memory[first : first + height * pitch].reshape(height, pitch)


@kernel
def gather(image: Matrix, top: int, left: int, rows: int, cols: int, mode: int, window: Matrix) -> None:
    """Copy the rows × cols pixels from (top, left) on, which may lie outside the image, into the window."""
    (height, width), (pixels, down, across), (data, pitch, _) = image.shape, view(image), view(window)
    zeros = lanes.registers(window, 1, ACROSS)
    step = lanes.count(zeros)
    start, stop = max(-left, 0), min(width - left, cols)  # the window's columns inside the image
    for i in range(rows):
        y = source(top + i, height, mode)
        line, copy = pixels + (y * down + left * across), data + i * pitch
        if y == OUTSIDE:
            for j in range(0, cols, step):
                tile.store(zeros, copy, j, 0)
        elif across == 1 and stop - start >= step:
            for j in range(round_up(start, step), stop - step, step):
                tile.store(tile.load(zeros, line, j, 0), copy, j, 0)
            tile.store(
                tile.load(zeros, line, start, 0), copy, start, 0
            )  # the ends overlap the aligned middle
            tile.store(tile.load(zeros, line, stop - step, 0), copy, stop - step, 0)
        else:
            for j in range(start, stop):
                copy[j] = line[j * across]
    for outside in range(cols - (stop - start)):
        j = outside if outside < start else outside + stop - start
        x = source(left + j, width, mode)
        if x != OUTSIDE and start <= x - left < stop:
            for at in range(0, rows * pitch, pitch):
                data[at + j] = data[at + x - left]
            continue
        for i in range(rows):
            y = source(top + i, height, mode)
            data[i * pitch + j] = 0 if x == OUTSIDE or y == OUTSIDE else pixels[y * down + x * across]


@kernel
def sweep(pixels: View, weights: Matrix, rows: int, cols: int, out: View, coming: View) -> bool:
    """Correlate `pixels` with a filter, into rows × cols of `out`; False if a sum may not be finite.

    `weights` is the filter transposed, so that the taps down a column are adjacent. A tile of sums stays in
    registers for the whole filter. It reads a whole tile of pixels even at a ragged edge, but none above it
    or to its left, so `out` may be `pixels`. Meanwhile the `coming` pixels are on their way from memory.
    """
    if weights.shape[1] == 1:  # compiled apart, since the other loops would crowd this one's registers
        return _sweep(pixels, weights, 1, rows, cols, out, coming)
    return _sweep(pixels, weights, weights.shape[1], rows, cols, out, coming)


@inlined
def _sweep(pixels: View, weights: Matrix, kh: int, rows: int, cols: int, out: View, coming: View) -> bool:
    kw, (data, pitch, _) = len(weights), pixels
    zeros = lanes.registers(weights, ROWS, ACROSS)
    total, step = lanes.folded(zeros), lanes.count(zeros)
    for i in range(0, rows, ROWS):
        for j in range(0, cols, step):
            if kw > 1:  # not in both passes of a separable filter
                prefetch(zeros, coming.data, i * coming.down + j, coming.down)
                prefetch(zeros, out.data, i * out.down + j + 2 * step, out.down)
            acc, at, y = zeros, i * pitch + j, 0
            while kh - y >= 3:
                for x in range(kw):
                    acc = lanes.three_down(acc, weights, x * kh + y, data, at + y * pitch + x, pitch)
                y += 3
            if kh - y == 2:
                for x in range(kw):
                    acc = lanes.two_down(acc, weights, x * kh + y, data, at + y * pitch + x, pitch)
            elif kh - y == 1:
                shuffled = kw // 4 * 4 if SHUFFLING_PAYS and kh == 1 else 0
                for x in range(0, shuffled, 4):
                    acc = lanes.four_along(acc, weights, x, data, at + x, pitch)
                for x in range(shuffled, kw):
                    acc = lanes.one_tap(acc, weights, x * kh + y, data, at + y * pitch + x, pitch)
            if i + ROWS <= rows and j + step <= cols:
                tile.store(acc, out.data, i * out.down + j, out.down)
            else:
                tile.store_part(acc, out.data, i * out.down + j, out.down, rows - i, cols - j)
            total = total + lanes.folded(acc)
    return not has_nan(total - total)
