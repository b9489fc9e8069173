"""Canny's edge detector, fused: between the image and the result, only two bitmaps leave the cache."""

from functools import cache, lru_cache
from typing import Any

import numpy as np
from numba import types

from labkit.runtime import cpu, lanes, tile
from labkit.runtime.jit import Array, Kernel, Matrix, Span, inlined, kernel
from labkit.runtime.memory import Pointer, corner, pointer, view
from labkit.runtime.team import DYNAMIC
from labkit.textbook.border import CONSTANT
from labkit.textbook.canny import ROUNDING, WHITE, blur, check_settings
from labkit.tuned.arguments import matrix, team_for
from labkit.tuned.hysteresis import WORD, follow
from labkit.tuned.window import COLS, ROWS, gather, launcher, new_window, round_up, sweep

LANES = cpu.SIMD.width // 4
MARGIN = 2  # a crest is judged by its neighbours' gradients, and those by their neighbours' pixels
TINY = float(np.finfo(np.float32).tiny)  # the least threshold: where there is no gradient, there is no edge
RING = 9  # lines of float32: three each of the gradient's strength, gx and gy
BLOCK_ROWS = 64 - 2 * MARGIN
# The ring, and the three lines that feed it, take half of L1.
BLOCK_COLS = max(cpu.caches()[0].size // (2 * 4 * (RING + 3) * WORD), 1) * WORD


def canny(
    image: Any, *, sigma: float = 1.4, low: float = 0.1, high: float = 0.2, threads: int | None = None
) -> Matrix:
    """The edges of a grey image as booleans, as `skimage.feature.canny` finds them.

    After a Gaussian blur of `sigma` pixels, an edge is a chain of crests in the gradient's strength, all
    at least `low` and one at least `high`. These thresholds suit an image in [0, 1]; uint8 and uint16
    images are scaled to that.
    """
    image = matrix(image, "image")
    check_settings(sigma, low, high)
    (height, width), team = image.shape, team_for(threads, image.size)
    if height < 3 or width < 3:  # all border, where no edge is reported
        return np.zeros(image.shape, bool)
    launch, pixel_type = _plan(image.dtype)
    blurring = _blurring(float(sigma), height, width, WHITE.get(image.dtype.type, 1))
    marks = np.zeros((2, height + 1, -(-width // WORD)), np.uint64)  # the bitmaps that `follow` takes
    blocks = -(-height // BLOCK_ROWS) * -(-width // BLOCK_COLS)
    arguments = image.astype(pixel_type, copy=False), blurring, max(float(low), TINY), float(high), marks
    launch(team, DYNAMIC, blocks, -(-blocks // (4 * len(team))), arguments)
    follow(marks[0].ravel(), marks[1].ravel(), width)
    return np.unpackbits(marks[1, :height].view(np.uint8), 1, width, "little").view(bool)


@cache
def _plan(dtype: np.dtype[Any]) -> tuple[Kernel, np.dtype[Any]]:
    blurring = types.UniTuple(types.float32[:, ::1], 4)
    return launcher(_find_crests, dtype, blurring, types.float32, types.float32, types.uint64[:, :, ::1])


@lru_cache(maxsize=16)
def _blurring(sigma: float, height: int, width: int, white: int) -> tuple[Matrix, ...]:
    """The Gaussian's two passes as `sweep` takes them, and the gains of the rows and the padded columns."""
    (down, row_gains), (along, col_gains) = blur(sigma, height), blur(sigma, width)
    arrays = down, along[:, None], row_gains / white, np.pad(col_gains, (MARGIN, MARGIN + COLS))
    return tuple(np.array(array, np.float32, ndmin=2) for array in arrays)


@kernel
def _find_crests(image: Matrix, blurring: Any, low: float, high: float, marks: Array, blocks: Span) -> None:
    """Mark the crests of at least `high` in marks[1], and the others of at least `low` in marks[0].

    Blocks are numbered along the image's rows. A block's window stays in L2, and is blurred in place. Its
    gradients never leave L1: they pass through a ring of lines, kept below the window. As row y is mended,
    row y - 1 gets its gradient, and row y - 2 its marks.
    """
    down, along, row_gains, col_gains = blurring
    (height, width), kh, kw = image.shape, down.size, along.size
    tallest, widest = min(height, BLOCK_ROWS), min(round_up(width, WORD), BLOCK_COLS)
    window = new_window(down, tallest + 2 * MARGIN, widest + 2 * MARGIN, kh + RING, kw)
    across, copy, pitch = -(-width // BLOCK_COLS), view(window), window.shape[1]
    for block in range(*blocks):
        top, left = block // across * BLOCK_ROWS - MARGIN, block % across * BLOCK_COLS - MARGIN
        rows = min(BLOCK_ROWS + 2 * MARGIN, height + MARGIN - top)
        cols = min(BLOCK_COLS + 2 * MARGIN, width + MARGIN - left)
        gather(image, top - kh // 2, left - kw // 2, rows + kh - 1, cols + kw - 1, np.intp(CONSTANT), window)
        coming = corner(view(image), (block + 1) // across * BLOCK_ROWS, (block + 1) % across * BLOCK_COLS)
        sweep(copy, down, round_up(rows, ROWS), round_up(cols + kw - 1, COLS), copy, coming)
        sweep(copy, along, round_up(rows, ROWS), round_up(cols, COLS), copy, coming)
        ring = copy.data + (len(window) - RING) * pitch
        for y in range(max(top, 0), min(top + rows, height + 1)):
            line = copy.data + (y - top) * pitch
            if y < height:
                _mend(line, cols, row_gains[0, y], pointer(col_gains) + left + MARGIN, -left, width - left)
            if y >= max(top + 2, 1):  # at the image's top and bottom, Sobel reads the outermost row twice
                above, below = line + -min(y, 2) * pitch, line + -(y == height) * pitch
                _gradients(above, line + -pitch, below, cols - 2, ring + (y - 1) % 3 * pitch, 3 * pitch)
            if y >= max(top + 4, 3):
                weak = pointer(marks) + (y - 2) * marks.shape[2] + (left + MARGIN) // WORD
                _mark(ring, pitch, y - 2, cols - 4, low, high, weak, weak + marks.size // 2)


@inlined
def _mend(line: Pointer, cols: int, gain: float, gains: Pointer, start: int, stop: int) -> None:
    """Undo the darkening by the zeros outside the image's columns start to stop, and repeat the outermost."""
    vector = lanes.registers(line, 1, 1)
    for j in range(0, cols, LANES):
        tile.store(tile.load(vector, line, j, 0) * tile.load(vector, gains, j, 0) * gain, line, j, 0)
    if start > 0:
        line[start - 1] = line[start]
    if stop < cols:
        line[stop] = line[stop - 1]


@inlined
def _three(line: Pointer, j: int) -> Any:
    """The vectors that start at line[j] and at the next two pixels."""
    like = lanes.registers(line, 1, 1)
    return tile.load(like, line, j, 0), tile.load(like, line, j + 1, 0), tile.load(like, line, j + 2, 0)


@inlined
def _gradients(above: Pointer, level: Pointer, below: Pointer, cols: int, out: Pointer, apart: int) -> None:
    """Sobel's gradient along a line: its strength, gx and gy, into three lines that lie `apart`."""
    zero = lanes.registers(level, 1, 1)
    for j in range(0, cols, LANES):
        (nw, n, ne), (w, x, e), (sw, s, se) = _three(above, j), _three(level, j), _three(below, j)
        falling, rising = se - nw, ne - sw
        gx, gy = falling + rising + (e - w) * 2, falling - rising + (s - n) * 2
        strength, noise = lanes.sqrt(gx * gx + gy * gy), lanes.absolute(x) * ROUNDING
        tile.store(lanes.where(noise >= strength, zero, strength), out, j, 0)
        tile.store(gx, out, apart + j, 0)
        tile.store(gy, out, 2 * apart + j, 0)


@inlined
def _mark(
    ring: Pointer, pitch: int, y: int, cols: int, low: float, high: float, weak: Pointer, edges: Pointer
) -> None:
    """Mark the crests of row y, as `textbook.canny.crests` finds them. Words with no gradient are skipped."""
    above, level, below = ring + (y - 1) % 3 * pitch, ring + y % 3 * pitch, ring + (y + 1) % 3 * pitch
    zero, word = lanes.registers(ring, 1, 1), tile.zeros(ring, 1, WORD)
    for first in range(0, cols, WORD):
        strengths = tile.load(word, level, first + 1, 0)
        steep, crests = lanes.bits(strengths >= word + low), np.uint64(0)
        if not steep:
            continue
        for j in range(first, first + WORD, LANES):
            (nw, n, ne), (w, strength, e), (sw, s, se) = _three(above, j), _three(level, j), _three(below, j)
            gx, gy = _three(level + 3 * pitch, j)[1], _three(level + 6 * pitch, j)[1]
            run, rise = lanes.absolute(gx), lanes.absolute(gy)
            flat, falling = run >= rise, gx * gy >= zero
            slant = lanes.where(flat, rise, run) / lanes.where(flat, run, rise)
            ahead = lanes.where(flat, lanes.where(falling, e, w), s)
            behind = lanes.where(flat, lanes.where(falling, w, e), n)
            ahead = ahead + slant * (lanes.where(falling, se, sw) - ahead)
            behind = behind + slant * (lanes.where(falling, nw, ne) - behind)
            crest = (strength >= ahead) & (strength >= behind)
            crests |= lanes.bits(crest) << np.uint64(j - first)
        strong = lanes.bits(strengths >= word + high)
        weak[first // WORD], edges[first // WORD] = crests & steep & ~strong, crests & steep & strong
