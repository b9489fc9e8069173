"""The two steps of every tuned image kernel: gather a window of the image, and sweep a filter over it.

A window is a small C-contiguous array of floats that holds a block of the image and the margin that a
filter reads around it. Borders, strides and pixel types end at `gather`, so `sweep` meets none of them.
"""

from typing import Any

import numpy as np
from numba import from_dtype, types

from labkit.runtime import cpu, lanes, tile
from labkit.runtime.jit import Matrix, inlined, kernel
from labkit.textbook.border import OUTSIDE, source
from labkit.tuned.arguments import LINE

ROWS, ACROSS = cpu.SIMD.registers // 4, 2  # the tile of sums takes half of the registers
COLS = ACROSS * cpu.SIMD.width // 4  # its width in float32, and a multiple of that in float64


def any_layout(dtype: Any) -> types.Array:
    """The Numba type that lets one compiled kernel read matrices of any strides and writability."""
    return types.Array(from_dtype(np.dtype(dtype)), 2, "A", readonly=True)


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
    (height, width), pitch = image.shape, window.shape[1]
    vector = lanes.registers(window, 1, 1)
    step = lanes.count(vector)
    start, stop = max(-left, 0), min(width - left, cols)  # the window's columns inside the image
    whole_vectors = image.strides[1] == image.itemsize and stop - start >= step
    for i in range(rows):
        y = source(top + i, height, mode)
        if y == OUTSIDE:
            for j in range(0, cols, step):
                tile.store(vector, window, i * pitch + j, 0)
        elif whole_vectors:
            line = image[y]
            for j in range(start, stop - step, step):
                tile.store(tile.load(vector, line, left + j, 0), window, i * pitch + j, 0)
            tile.store(tile.load(vector, line, left + stop - step, 0), window, i * pitch + stop - step, 0)
        else:
            for j in range(start, stop):
                window[i, np.uintp(j)] = image[y, np.uintp(left + j)]
    for outside in range(cols - (stop - start)):
        j = outside if outside < start else outside + stop - start
        x = source(left + j, width, mode)
        if x == OUTSIDE:
            for i in range(rows):
                window[i, j] = 0
        elif start <= x - left < stop:
            for i in range(rows):
                window[i, j] = window[i, x - left]
        else:
            for i in range(rows):
                y = source(top + i, height, mode)
                window[i, j] = 0 if y == OUTSIDE else image[y, x]


@kernel
def sweep(window: Matrix, weights: Matrix, rows: int, cols: int, out: Matrix, corner: int) -> bool:
    """Correlate the window with a filter, into the rows × cols block at element `corner` of `out`.

    `weights` is the filter transposed, so that the taps down a column are adjacent. A tile of sums stays
    in registers for the whole filter. It reads nothing above it or to its left, so `out` may be the window
    itself. The result is False if any sum may be NaN or infinite.
    """
    (kw, kh), pitch, out_pitch = weights.shape, window.shape[1], out.shape[1]
    zeros = lanes.registers(window, ROWS, ACROSS)
    total, step = lanes.folded(zeros), lanes.count(zeros)
    for i in range(0, rows, ROWS):
        for j in range(0, cols, step):
            acc, at, y = zeros, i * pitch + j, 0
            while kh - y >= 3:
                for x in range(kw):
                    acc = lanes.taps(acc, 3, weights, x * kh + y, window, at + y * pitch + x, pitch)
                y += 3
            if kh - y == 2:
                for x in range(kw):
                    acc = lanes.taps(acc, 2, weights, x * kh + y, window, at + y * pitch + x, pitch)
            elif kh - y == 1:
                for x in range(kw):
                    acc = lanes.taps(acc, 1, weights, x * kh + y, window, at + y * pitch + x, pitch)
            if i + ROWS <= rows and j + step <= cols:
                tile.store(acc, out, corner + i * out_pitch + j, out_pitch)
            else:
                tile.store_part(acc, out, corner + i * out_pitch + j, out_pitch, rows - i, cols - j)
            total = total + lanes.folded(acc)
    spoilt = total - total  # zero, or NaN
    return lanes.bits(lanes.at_least(spoilt, spoilt)) == (1 << step) - 1
