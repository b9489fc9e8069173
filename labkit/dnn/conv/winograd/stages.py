"""The three stages of every pass: expand a window into planes, multiply the planes, and contract them.

A window is a View whose elements are runs of channels, and so is one tile's place in the planes. A transform
goes down the columns and then along the rows, for CHUNK channels at a time, on a `stage` that stays in L1.
The two spans are chosen at run time, so one compiled kernel serves every size of tile.
Expanding also checks that a window is tame: finite, and too small to overflow. Any other is wild.
"""

from functools import cache
from typing import Any

import numpy as np
from numba import from_dtype, types

from labkit.dnn.conv.winograd.matrices import POINTS, WIDEST, butterflies, matrices, spans
from labkit.runtime import lanes, tile
from labkit.runtime.algebra import linear_map
from labkit.runtime.jit import Kernel, Span, inlined
from labkit.runtime.memory import LINE, Pointer, View, corner, prefetch, recast
from labkit.runtime.native import linked
from labkit.tuned.gemm import MR, VECTORS, micro_kernel
from labkit.tuned.packing import PLAIN, Format

NR = VECTORS * PLAIN.lanes
KC = min(128, 4096 // NR)  # the most terms summed in registers, so that their panel stays in L1
CHUNK, WORDS = 64, LINE // 4  # channels on the stage; words in a cache line
STAGE_ROW = max(POINTS) * CHUNK + 2 * WORDS
STAGE = max(POINTS) * STAGE_ROW
GAP = 1 << 16  # words after a seat's planes, or a prefetcher that runs past them takes the next seat's lines
TAME = 2.0**80  # no transform or product of windows whose squares sum to less than this can overflow

INT, SPAN, BYTES = types.intp, types.UniTuple(types.intp, 2), types.CPointer(types.uint8)


def view_of(dtype: Any) -> Any:
    """The Numba type of a View."""
    return types.NamedTuple((types.CPointer(dtype), INT, INT), View)


def place_in(dtype: Any) -> Any:
    """The Numba type of what `locate` returns."""
    return types.Tuple((view_of(dtype), SPAN, SPAN))


def terms(shape: Span, words: int) -> int:
    """How many products to sum in registers. The widest tiles magnify rounding most, so their sums are short."""
    return KC if sum(shape) < WIDEST else min(64, max(32, -(-words // 2)))


def odd_lines(words: int) -> int:
    """At least so many words, in an odd count of cache lines: such a stride visits every set of a cache."""
    return (-(-words // WORDS) | 1) * WORDS


def _sweeper(*factors: Any) -> Kernel:
    apply, height = linear_map(*(factor.tolist() for factor in factors)), factors[0].shape[1]

    @inlined
    def sweep(source: View, target: View, columns: int, count: int) -> Any:
        """Transform each column. Return the sums of their squares, which are compiled away if unused."""
        like, squares = lanes.registers(source.data, height, 1), lanes.registers(source.data, 1, 1)
        for j in range(columns):
            for c in range(0, count, lanes.count(like)):
                column = tile.load(like, source.data, j * source.across + c, source.down)
                squares = squares + lanes.folded(column * column)
                tile.store(apply(column), target.data, j * target.across + c, target.down)
        return squares

    return sweep


@cache
def _transformer(name: str, taps: int, exact: bool, transposed: bool) -> tuple[Kernel, tuple[int, ...]]:
    """The kernel for one of the `Matrices`, and the side of that matrix's window for each span."""
    known, sweeps, sides = spans(taps, exact), {}, [0] * (max(POINTS) + 1)
    for span in known:
        halves, sums = butterflies(getattr(matrices(span, taps, exact), name))
        sweeps[span] = _sweeper(sums.T, halves.T) if transposed else _sweeper(halves, sums)
        sides[span] = halves.shape[1]
    sweep4, sweep5, sweep6, sweep7, sweep8, sweep9 = (sweeps[span if span in known else 6] for span in POINTS)
    planes = view_of(types.float32 if not exact else types.int32 if transposed else types.int16)
    checks = not (exact or transposed)

    @inlined
    def sweep(span: int, source: View, target: View, columns: int, count: int) -> Any:
        operands = source, target, columns, count
        if span == 4:
            return sweep4(*operands)
        if span == 5:
            return sweep5(*operands)
        if span == 6:
            return sweep6(*operands)
        if span == 7:
            return sweep7(*operands)
        return sweep8(*operands) if span == 8 else sweep9(*operands)

    @linked(planes, planes, planes, SPAN, SPAN, INT, INT)
    @inlined
    def transform(
        source: View, stage: View, target: View, shape: Span, cols: Span, rows: int, count: int
    ) -> bool:
        """Sweep the source's `cols` to the stage, and its `rows` to the target. Return whether all was tame."""
        left, right = cols
        squares = sweep(shape[0], corner(source, 0, left), corner(stage, 0, left), right - left, count)
        turned = View(stage.data, stage.across, stage.down), View(target.data, target.across, target.down)
        sweep(shape[1], turned[0], turned[1], rows, count)
        return not checks or lanes.total(squares) < TAME

    return transform, tuple(sides)


@cache
def expander(name: str, taps: int, dtype: Any) -> Kernel:
    """The kernel that takes a window of inputs, weights or outputs to the planes."""
    exact = dtype != types.float32
    (transform, sides), factor = _transformer(name, taps, exact, False), types.int16 if exact else dtype

    @linked(place_in(dtype), INT, SPAN, types.CPointer(factor), view_of(factor))
    @inlined
    def expand(place: Any, count: int, shape: Span, memory: Pointer, planes: View) -> bool:
        """Transform `count` channels, and zeros up to a whole register. Return whether they were all tame.

        The window is read where it lies, unless it has to be widened, or lacks some rows or lanes.
        """
        (window, rows, cols), stage = place, View(memory, STAGE_ROW, CHUNK)
        height, width, like = sides[shape[0]], sides[shape[1]], lanes.registers(memory, 1, 1)
        cols, is_tame = (max(cols[0], 0), min(cols[1], width)), True
        for first in range(0, count, CHUNK):
            chunk, source = min(CHUNK, count - first), View(recast(window.data + first, factor), *window[1:])
            for j in range(width):
                if not cols[0] <= j < cols[1]:
                    for i in range(shape[0]):
                        tile.store(tile.zeros(memory, 1, CHUNK), corner(stage, i, j).data, 0, 0)
            if exact or rows[0] > 0 or rows[1] < height or chunk % lanes.count(like):
                source = stage
                for i in range(height):
                    for j in range(*cols):
                        pixel, copy = corner(window, i, j).data + first, corner(stage, i, j).data
                        if rows[0] <= i < rows[1]:
                            for c in range(0, chunk, lanes.count(like)):
                                tile.store(tile.load_part(like, pixel, c, 0, 1, chunk - c), copy, c, 0)
                        else:
                            tile.store(tile.zeros(memory, 1, CHUNK), copy, 0, 0)
            target = View(planes.data + first, planes.down, planes.across)
            is_tame &= transform(source, stage, target, shape, cols, shape[0], chunk)
        return is_tame

    return expand


@cache
def contractor(name: str, taps: int, exact: bool) -> Kernel:
    """The kernel that takes the planes back to a window of outputs or weights."""
    transform, sides = _transformer(name, taps, exact, True)

    @inlined
    def contract(planes: View, count: int, shape: Span, memory: Pointer) -> View:
        """Transform up to CHUNK channels, and return the window on the stage."""
        stage = View(memory, STAGE_ROW, CHUNK)
        transform(planes, stage, stage, shape, (0, shape[1]), sides[shape[0]], count)
        return stage

    return contract


@cache
def multiplier(form: Format) -> Kernel:
    """The kernel for one plane's product, whose few rows are shared evenly among the register tiles."""
    rows2, rows3, rows4, rows5, rows6 = (micro_kernel(form, rows, VECTORS) for rows in range(2, MR + 1))
    word = from_dtype(np.dtype(form.word))

    @linked(*[view_of(word)] * 3, types.UniTuple(INT, 4), types.boolean, types.CPointer(word), BYTES, INT)
    @inlined
    def multiply(
        a: View, b: View, c: View, sizes: Any, add: bool, soon: Pointer, later: Pointer, lines: int
    ) -> None:
        """C = A B or C += A B, for m rows of A and n panels of B, which are k × NR and b.across apart.

        It sums kc terms at a time. Meanwhile it fetches as many words as B has from `soon`, and so many
        `lines` from `later`.
        """
        (m, n, k, kc), line = sizes, 0
        slivers = (m + MR - 1) // MR
        (height, taller), pace = divmod(m, slivers), (NR + slivers - 1) // slivers
        burst = lines // (n * slivers * ((k + kc - 1) // kc)) + 1
        for q in range(n):
            for p in range(0, k, kc):
                depth, i, fetched = min(kc, k - p), 0, soon + (q * k + p) * NR
                while i < m:
                    rows = height + (i < taller * (height + 1))
                    apart = rows > 1  # a lone row is done twice over, by a step of zero
                    left = View(corner(a, i, p).data, a.down * apart, a.across)
                    target = View(corner(c, i, q * NR).data, c.down * apart, 1)
                    for _ in range(min(burst, lines - line)):
                        prefetch(tile.zeros(later, 1, 1), later, line * LINE, 0)
                        line += 1
                    ahead = View(fetched, pace // VECTORS if NR > WORDS else 0, pace)
                    operands = left, corner(b, p, q), target, ahead, NR, depth, add or p > 0
                    if rows == MR:
                        rows6(*operands)
                    elif rows == 5:
                        rows5(*operands)
                    elif rows == 4:
                        rows4(*operands)
                    elif rows == 3:
                        rows3(*operands)
                    else:
                        rows2(*operands)
                    i, fetched = i + rows, fetched + depth * pace

    return multiply
