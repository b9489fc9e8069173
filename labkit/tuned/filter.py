"""Correlation and convolution of an image with a filter of any size."""

import math
from functools import cache
from typing import Any

import numpy as np
from numba import types

from labkit.runtime import cpu
from labkit.runtime.jit import Kernel, Matrix, Span, inlined, kernel
from labkit.runtime.memory import LINE, any_array, corner, view
from labkit.runtime.team import DYNAMIC
from labkit.textbook.border import VALID, mode_number, output_shape
from labkit.tuned.arguments import delivered, destination, matrix, team_for
from labkit.tuned.window import COLS, ROWS, gather, launcher, new_window, round_up, sweep

BLOCK_ROWS = 16  # L1 holds three blocks of float32: the window, its result, and the pixels to come
BLOCK_COLS = max(cpu.caches()[0].size // (3 * 4 * BLOCK_ROWS * COLS), 1) * COLS
WAY = 4096  # bytes between addresses that share a set of L1, on most processors
LARGE = 1 << 18  # pixels; in a smaller image each thread keeps to one share, and so to its own cache
NEGLIGIBLE = np.finfo(np.float64).eps  # SciPy skips weights up to this size, whatever pixel they meet


def correlate(
    image: Any, kernel: Any, *, mode: str = "reflect", out: Matrix | None = None, threads: int | None = None
) -> Matrix:
    """Slide `kernel` over a two-dimensional `image`, as `scipy.ndimage.correlate` does.

    `mode` is "reflect", "mirror", "nearest", "wrap" or "constant" (zeros), or "valid" for only the pixels
    that need no border. A float64 image gives float64; any other gives float32, unclipped.
    """
    return _filtered(image, kernel, False, mode, out, threads)


def convolve(
    image: Any, kernel: Any, *, mode: str = "reflect", out: Matrix | None = None, threads: int | None = None
) -> Matrix:
    """Like `correlate`, with the kernel flipped, as `scipy.ndimage.convolve` does."""
    return _filtered(image, kernel, True, mode, out, threads)


def _filtered(image: Any, weights: Any, flip: bool, mode: str, out: Matrix | None, threads: Any) -> Matrix:
    image, weights, border = matrix(image, "image"), matrix(weights, "kernel"), mode_number(mode)
    if not weights.size:
        raise ValueError(f"kernel must hold at least one weight, but its shape is {weights.shape}")
    height, width = shape = output_shape(image.shape, weights.shape, mode)
    launch, pixel_type, result_type = _plan(image.dtype)
    result = destination(out, shape, result_type, image, weights)
    kh, kw = weights.shape
    team = team_for(threads, height * width * (kh + kw) / 60)
    if result.size:
        above, before = (0, 0) if border == VALID else ((kh - flip) // 2, (kw - flip) // 2)
        weights = (weights[::-1, ::-1] if flip else weights).astype(np.float64, copy=False)
        arguments = image.astype(pixel_type, copy=False), weights, above, before, border, 0.0, result
        shares = len(team) * (4 if result.size > LARGE else 1)
        launch(team, DYNAMIC, height, -(-height // (shares * BLOCK_ROWS)) * BLOCK_ROWS, arguments)
    return delivered(result, out)


@cache
def _plan(dtype: np.dtype[Any]) -> tuple[Kernel, np.dtype[Any], np.dtype[Any]]:
    """For images of one type: the compiled launch, the type of its pixels, and the result's type.

    Integers that float32 would round are summed in float64.
    """
    sums = types.float32 if np.can_cast(dtype, np.float32) else types.float64
    result = sums if dtype.kind == "f" else types.float32
    others = any_array(np.float64), *[types.intp] * 3, sums, result[:, ::1]
    return *launcher(_filter_rows, dtype, *others), np.dtype(result.name)


@kernel
def _filter_rows(
    image: Matrix, weights: Matrix, above: int, before: int, mode: int, zero: float, out: Matrix, span: Span
) -> None:
    """Fill a span of `out`'s rows, block by block. The filter reaches `above` and `before` each pixel.

    Sums have the type of `zero`. The image and `out` stream through memory once. A block's window stays in
    L1, where a separable filter makes its pass down the columns in place. A filter of 3 × 3 or less does too
    little work to repay that copy: it reads the image directly, wherever whole tiles lie inside it.
    """
    (height, width), (kh, kw) = out.shape, weights.shape
    whole = np.empty((kw, kh), type(zero))
    down, along = np.empty((1, kh), type(zero)), np.empty((kw, 1), type(zero))
    for y in range(kh):
        for x in range(kw):
            whole[x, y] = weights[y, x] if abs(weights[y, x]) > NEGLIGIBLE else 0
    separable = kh * kw > 2 * (kh + kw) and _factorise(whole, down, along)
    window = new_window(whole, min(height, BLOCK_ROWS), min(width, BLOCK_COLS), kh, kw)
    pixels, copy = view(image), view(window)
    crowded = (image.strides[0] + LINE) % WAY < 2 * LINE  # a tile's rows would fight over one set of L1
    small = kh <= 3 and kw <= 3 and pixels.across == 1 and not crowded
    for top in range(span[0], span[1], BLOCK_ROWS):
        rows, left, y = min(BLOCK_ROWS, height - top), 0, top - above
        inside = small and 0 <= y <= len(image) - (BLOCK_ROWS + kh - 1)
        while left < width:
            x = left - before
            direct = min(image.shape[1] - x - (kw - 1), BLOCK_COLS) // COLS * COLS if inside and x >= 0 else 0
            cols = direct or min(width - left, COLS if inside else BLOCK_COLS)
            target, ahead = (
                corner(view(out), top, left),
                left + min(width, 2 * COLS if inside else BLOCK_COLS),
            )
            coming = corner(pixels, y + kh - 1 + ahead // width * BLOCK_ROWS, ahead % width)
            if direct:
                finite = sweep(corner(pixels, y, x), whole, rows, cols, target, coming)
            else:
                gather(image, y, x, rows + kh - 1, cols + kw - 1, mode, window)
                if separable:
                    sweep(copy, down, round_up(rows, ROWS), round_up(cols + kw - 1, COLS), copy, coming)
                finite = sweep(copy, along if separable else whole, rows, cols, target, coming)
            if not finite:
                gather(image, y, x, rows + kh - 1, cols + kw - 1, mode, window)
                _repair(window, weights, out[top : top + rows, left : left + cols])
            left += cols


@kernel
def _factorise(whole: Matrix, down: Matrix, along: Matrix) -> bool:
    """Try to write whole[x, y] as along[x, 0] * down[0, y], with every weight right to its last bits.

    The largest weight's line is divided by its greatest common divisor, so whole numbers stay whole.
    """
    (kw, kh), px, py = whole.shape, 0, 0
    for x in range(kw):
        for y in range(kh):
            if abs(whole[x, y]) > abs(whole[px, py]):
                px, py = x, y
    if not 0 < abs(whole[px, py]) < np.inf:
        return False
    unit, divisor = math.ldexp(1.0, math.frexp(whole[px, py])[1] - 24), 0
    for y in range(kh):
        divisor = math.gcd(divisor, int(whole[px, y] / unit))
    for y in range(kh):
        down[0, y] = whole[px, y] / math.frexp(float(divisor))[0]
    tolerance = 4 * np.finfo(whole.dtype).eps
    for x in range(kw):
        along[x, 0] = whole[x, py] / down[0, py]
        for y in range(kh):
            if not abs(along[x, 0] * down[0, y] - whole[x, y]) <= tolerance * abs(whole[x, y]):
                return False
    return True


@inlined
def _repair(window: Matrix, weights: Matrix, block: Matrix) -> None:
    """Sum again, in SciPy's way, each pixel that came out as NaN or infinity.

    `sweep` multiplies by zero weights too, and its partial sums can overflow where float64's do not.
    """
    for i in range(block.shape[0]):
        for j in range(block.shape[1]):
            if not np.isfinite(block[i, j]):
                total = 0.0
                for y in range(weights.shape[0]):
                    for x in range(weights.shape[1]):
                        if abs(weights[y, x]) > NEGLIGIBLE:
                            total += weights[y, x] * window[i + y, j + x]
                    if np.isnan(total):
                        break
                block[i, j] = total
