"""Canny's edge detector, fused: only the image and two bits a pixel ever leave the cache.

A bitmap has a row of 64-bit words for each row of the image, with pixel j in bit j % 64 of word j // 64.
"""

from functools import cache, lru_cache
from typing import Any

import numpy as np
from numba import types

from labkit.runtime import lanes, tile
from labkit.runtime.jit import Array, Kernel, Matrix, Span, inlined, kernel
from labkit.runtime.team import DYNAMIC, parallel
from labkit.textbook.border import CONSTANT
from labkit.textbook.canny import WHITE, blur, check_settings
from labkit.tuned.arguments import matrix, team_for
from labkit.tuned.window import COLS, ROWS, any_layout, gather, new_window, round_up, sweep

MARGIN = 2  # a crest is judged by its neighbours' gradients, and those by their neighbours' pixels
BLOCK_ROWS, BLOCK_COLS = 64 - 2 * MARGIN, 512
WORD = 64
NONE, ALL, ONE, LAST = np.uint64(0), ~np.uint64(0), np.uint64(1), np.uint64(WORD - 1)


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
    blurs = _blurs(float(sigma), height, width, WHITE.get(image.dtype.type, 1))
    shape = height + 1, -(-width // WORD)  # `_follow` looks one word past the last row
    weak, edges = np.zeros(shape, np.uint64), np.zeros(shape, np.uint64)
    blocks = -(-height // BLOCK_ROWS) * -(-width // BLOCK_COLS)
    arguments = image.astype(pixel_type, copy=False), *blurs, float(low), float(high), weak, edges
    launch(team, DYNAMIC, blocks, -(-blocks // (4 * len(team))), arguments)
    _follow(weak.ravel(), edges.ravel(), shape[1])
    return np.unpackbits(edges[:height].view(np.uint8), 1, width, "little").view(bool)


@cache
def _plan(dtype: np.dtype[Any]) -> tuple[Kernel, Any]:
    """For images of one type: the compiled launch, and the type of pixel that it reads."""
    pixels = dtype if dtype in (np.uint8, np.uint16, np.float64) else np.dtype(np.float32)
    weights, gains, bitmap = types.float32[:, ::1], types.float32[::1], types.uint64[:, ::1]
    arguments = (
        any_layout(pixels),
        weights,
        weights,
        gains,
        gains,
        types.float32,
        types.float32,
        bitmap,
        bitmap,
    )
    signature = types.int64[:, ::1], *[types.intp] * 3, types.StarArgTuple(arguments)
    return parallel(_find_crests).compile(signature), pixels


@lru_cache(maxsize=16)
def _blurs(sigma: float, height: int, width: int, white: int) -> list[Array]:
    """The Gaussian's two passes as `sweep` takes them, and the gains, which start MARGIN pixels early."""
    (down, row_gains), (along, col_gains) = blur(sigma, height), blur(sigma, width)
    gains = np.pad(row_gains / white, MARGIN), np.pad(col_gains, (MARGIN, MARGIN + COLS))
    return [array.astype(np.float32) for array in (down[None, :], along[:, None], *gains)]


@kernel
def _find_crests(
    image: Matrix,
    down: Matrix,
    along: Matrix,
    row_gains: Array,
    col_gains: Array,
    low: float,
    high: float,
    weak: Matrix,
    edges: Matrix,
    blocks: Span,
) -> None:
    """Mark the crests of at least `high` in `edges`, and the others of at least `low` in `weak`.

    Blocks are numbered along the image's rows. A block's window stays in L2, and is blurred in place. Its
    gradients never leave L1: they pass through a ring of three lines, each with strength, gx and gy.
    """
    (height, width), kh, kw = image.shape, down.size, along.size
    most_rows, most_cols = min(height, BLOCK_ROWS), min(round_up(width, WORD), BLOCK_COLS)
    window = new_window(down, most_rows + 2 * MARGIN, most_cols + COLS, kh, kw + 2)
    ring = new_window(down, 9, most_cols + COLS, 1, 1)
    across = -(-width // BLOCK_COLS)
    for block in range(*blocks):
        top, left = block // across * BLOCK_ROWS, block % across * BLOCK_COLS
        rows, cols = min(BLOCK_ROWS, height - top), min(BLOCK_COLS, width - left)
        tall, wide = rows + 2 * MARGIN, cols + 2 * MARGIN
        y, x = top - MARGIN - kh // 2, left - MARGIN - kw // 2
        gather(image, y, x, tall + kh - 1, wide + kw - 1, np.intp(CONSTANT), window)
        sweep(window, down, round_up(tall, ROWS), round_up(wide + kw - 1, COLS), window, np.intp(0))
        sweep(window, along, round_up(tall, ROWS), round_up(wide, COLS), window, np.intp(0))
        _mend_border(window, tall, wide, row_gains, col_gains, top, left, height, width)
        for i in range(rows + 2):
            _gradients(window, i, cols + 2, ring)
            if i >= 2 and 0 < top + i - 2 < height - 1:
                _mark(ring, i - 1, low, high, left, left + cols, width, weak[top + i - 2], edges[top + i - 2])


@inlined
def _mend_border(
    window: Matrix,
    rows: int,
    cols: int,
    row_gains: Array,
    col_gains: Array,
    top: int,
    left: int,
    height: int,
    width: int,
) -> None:
    """Undo the darkening by the zeros around the image, and repeat its outermost pixels for Sobel."""
    vector, pitch = lanes.registers(window, 1, 1), window.shape[1]
    for i in range(rows):
        y = min(max(top + i, MARGIN), height + MARGIN - 1)
        for j in range(0, cols, lanes.count(vector)):
            gain = tile.load(vector, col_gains, left + j, 0) * row_gains[y]
            tile.store(tile.load(vector, window, i * pitch + j, 0) * gain, window, i * pitch + j, 0)
        if left == 0:
            window[i, MARGIN - 1] = window[i, MARGIN]
        if width - left + MARGIN < cols:
            window[i, width - left + MARGIN] = window[i, width - left + MARGIN - 1]
    for j in range(cols):
        if top == 0:
            window[MARGIN - 1, j] = window[MARGIN, j]
        if height - top + MARGIN < rows:
            window[height - top + MARGIN, j] = window[height - top + MARGIN - 1, j]


@inlined
def _neighbours(vector: Any, memory: Matrix, above: int, level: int, below: int) -> Any:
    """Three rows of three vectors, one lane apart: north-west, north, north-east, west, and so on."""
    return (
        tile.load(vector, memory, above, 0),
        tile.load(vector, memory, above + 1, 0),
        tile.load(vector, memory, above + 2, 0),
        tile.load(vector, memory, level, 0),
        tile.load(vector, memory, level + 1, 0),
        tile.load(vector, memory, level + 2, 0),
        tile.load(vector, memory, below, 0),
        tile.load(vector, memory, below + 1, 0),
        tile.load(vector, memory, below + 2, 0),
    )


@inlined
def _gradients(window: Matrix, i: int, cols: int, ring: Matrix) -> None:
    """Sobel's gradient of the window's rows i to i + 2, into line i of the ring."""
    vector, pitch, line = lanes.registers(window, 1, 1), window.shape[1], ring.shape[1]
    for j in range(0, cols, lanes.count(vector)):
        at = i * pitch + j
        nw, n, ne, w, _, e, sw, s, se = _neighbours(vector, window, at, at + pitch, at + 2 * pitch)
        falling, rising = se - nw, ne - sw
        gx, gy = falling + rising + (e - w) * 2, falling - rising + (s - n) * 2
        tile.store(lanes.sqrt(gx * gx + gy * gy), ring, i % 3 * line + j, 0)
        tile.store(gx, ring, (3 + i % 3) * line + j, 0)
        tile.store(gy, ring, (6 + i % 3) * line + j, 0)


@inlined
def _mark(
    ring: Matrix,
    i: int,
    low: float,
    high: float,
    start: int,
    stop: int,
    width: int,
    weak: Array,
    edges: Array,
) -> None:
    """Mark the crests in line i of the ring, as `textbook.canny.crests` finds them, a vector at a time."""
    zero, line = lanes.registers(ring, 1, 1), ring.shape[1]
    above, level, below = (i + 2) % 3 * line, i % 3 * line, (i + 1) % 3 * line
    for first in range(start, stop, WORD):
        crests, strong = NONE, NONE
        for bit in range(0, WORD, lanes.count(zero)):
            j = first - start + bit
            nw, n, ne, w, strength, e, sw, s, se = _neighbours(zero, ring, above + j, level + j, below + j)
            gx = tile.load(zero, ring, 3 * line + level + j + 1, 0)
            gy = tile.load(zero, ring, 6 * line + level + j + 1, 0)
            x, y = lanes.absolute(gx), lanes.absolute(gy)
            flat, falling = lanes.at_least(x, y), lanes.at_least(gx * gy, zero)
            slant = lanes.where(flat, y, x) / lanes.where(flat, x, y)
            ahead = lanes.where(flat, lanes.where(falling, e, w), s)
            behind = lanes.where(flat, lanes.where(falling, w, e), n)
            ahead = ahead + slant * (lanes.where(falling, se, sw) - ahead)
            behind = behind + slant * (lanes.where(falling, nw, ne) - behind)
            crest = lanes.at_least(strength, ahead) & lanes.at_least(strength, behind)
            crests |= lanes.bits(crest & lanes.at_least(strength, zero + low)) << np.uint64(bit)
            strong |= lanes.bits(lanes.at_least(strength, zero + high)) << np.uint64(bit)
        if first == 0:
            crests &= ~ONE
        if width - 1 - first < WORD:
            crests &= (ONE << np.uint64(width - 1 - first)) - ONE
        weak[first // WORD], edges[first // WORD] = crests & ~strong, crests & strong


@kernel
def _follow(weak: Array, edges: Array, pitch: int) -> None:
    """Hysteresis: move to `edges` every weak pixel that a chain of weak pixels joins to one.

    The bitmaps are flat, `pitch` words a row. Their border is blank, so no chain runs off a row's end.
    One scan visits each word; a word that it has passed goes on a stack if an edge then grows up to it.
    """
    stack, stacked = np.empty(len(weak), np.intp), np.zeros(len(weak), np.bool_)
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
