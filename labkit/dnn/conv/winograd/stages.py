"""The three stages of every pass: expand a window into planes, multiply the planes, and contract them.

A window is a View whose elements are runs of channels, and so is one tile's place in the planes. A transform
goes down the columns and then along the rows, for CHUNK channels at a time, on a `stage` that stays in L1.
The two spans are chosen at run time, so one compiled kernel serves every size of tile.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import from_dtype, types

from labkit.dnn.conv.problem import Weighted
from labkit.dnn.conv.winograd.matrices import POINTS, butterflies, matrices, spans
from labkit.runtime import lanes, tile
from labkit.runtime.algebra import linear_map
from labkit.runtime.jit import Kernel, Span, inlined
from labkit.runtime.memory import LINE, Pointer, View, corner
from labkit.runtime.native import linked
from labkit.tuned.gemm import MR, VECTORS, micro_kernel
from labkit.tuned.packing import PLAIN, Format

NR = VECTORS * PLAIN.lanes
KC = 128  # terms summed in registers: few enough for a panel to stay in L1, and for rounding to stay small
CHUNK, WORDS = 64, LINE // 4  # channels on the stage; words in a cache line
STAGE_ROW = max(POINTS) * CHUNK + 2 * WORDS
STAGE = max(POINTS) * STAGE_ROW
TAME = 2.0**80  # no transform or product of windows whose squares sum to less than this can overflow

INT, SPAN = types.intp, types.UniTuple(types.intp, 2)


def view_of(dtype: Any) -> Any:
    """The Numba type of a View."""
    return types.NamedTuple((types.CPointer(dtype), INT, INT), View)


def place_in(dtype: Any) -> Any:
    """The Numba type of what `locate` returns."""
    return types.Tuple((view_of(dtype), SPAN, SPAN))


class Cut(NamedTuple):
    """Along one axis, tile i reads a window from i * step - left, in an image of this size."""

    size: int
    left: int
    step: int
    tiles: int


def cuts(op: Weighted, shape: Span) -> tuple[tuple[Cut, Cut], tuple[Cut, Cut]]:
    """How tiles that span `shape` cut the image that a pass reads, and the one that it writes."""
    reads, writes, is_forward = [], [], op.prop != "backward_data"
    for axis, span in zip(op.geometry.window[1:], shape, strict=True):
        step, (inputs, outputs) = span - axis.kernel + 1, axis[:2] if is_forward else axis[1::-1]
        left = axis.left if is_forward else axis.kernel - 1 - axis.left
        reads.append(Cut(inputs, left, step, -(-outputs // step)))
        writes.append(Cut(outputs, 0, step, -(-outputs // step)))
    return (reads[0], reads[1]), (writes[0], writes[1])


def count_tiles(op: Weighted, shape: Span) -> int:
    """At least one, so that an empty batch has a plan."""
    (h, w), _ = cuts(op, shape)
    return max(op.geometry.batch, 1) * h.tiles * w.tiles


def label(shape: Span, taps: int) -> str:
    """An implementation's name, with the outputs in one of its tiles."""
    return f"winograd_{shape[0] - taps + 1}x{shape[1] - taps + 1}"


def odd_lines(words: int) -> int:
    """At least so many words, in an odd count of cache lines: such a stride visits every set of a cache."""
    return (-(-words // WORDS) | 1) * WORDS


@inlined
def locate(image: Pointer, channels: int, h: Cut, w: Cut, index: int) -> tuple[View, Span, Span]:
    """A tile's window on a channels-last image, and the range of its rows and columns that the image has."""
    row, x = divmod(index, w.tiles)
    n, y = divmod(row, h.tiles)
    top, left = y * h.step - h.left, x * w.step - w.left
    window = corner(View(image, w.size * channels, channels), n * h.size + top, left)
    return window, (-top, h.size - top), (-left, w.size - left)


def _sweeper(*factors: Any) -> Kernel:
    apply, height = linear_map(*(factor.tolist() for factor in factors)), factors[0].shape[1]

    @inlined
    def sweep(source: View, target: View, columns: int, count: int) -> None:
        like = lanes.registers(source.data, height, 1)
        for j in range(columns):
            for c in range(0, count, lanes.count(like)):
                column = tile.load(like, source.data, j * source.across + c, source.down)
                tile.store(apply(column), target.data, j * target.across + c, target.down)

    return sweep


@cache
def _transformer(name: str, taps: int, exact: bool, transposed: bool) -> tuple[Kernel, tuple[int, ...]]:
    """The kernel for one of the `Matrices`, and the side of that matrix's window for each span."""
    known, sweeps, sides = spans(taps, exact), {}, [0] * (max(POINTS) + 1)
    for span in known:
        halves, sums = butterflies(getattr(matrices(span, taps, exact), name))
        sweeps[span] = _sweeper(sums.T, halves.T) if transposed else _sweeper(halves, sums)
        sides[span] = halves.shape[1]
    sweep4, sweep5, sweep6, sweep7, sweep8 = (sweeps[span if span in known else 6] for span in POINTS)
    planes = view_of(types.float32 if not exact else types.int32 if transposed else types.int16)

    @linked(planes, planes, planes, SPAN, SPAN, INT)
    @inlined
    def transform(source: View, stage: View, target: View, shape: Span, columns: Span, count: int) -> None:
        between = stage
        for axis in range(2):
            span, operands = shape[axis], (source, between, columns[axis], count)
            if span == 4:
                sweep4(*operands)
            elif span == 5:
                sweep5(*operands)
            elif span == 6:
                sweep6(*operands)
            elif span == 7:
                sweep7(*operands)
            else:
                sweep8(*operands)
            source = View(stage.data, stage.across, stage.down)
            between = View(target.data, target.across, target.down)

    return transform, tuple(sides)


@cache
def expander(name: str, taps: int, dtype: Any) -> Kernel:
    """The kernel that takes a window of inputs, weights or outputs to the planes."""
    exact = dtype != types.float32
    (transform, sides), factor = _transformer(name, taps, exact, False), types.int16 if exact else dtype

    @linked(place_in(dtype), INT, SPAN, types.CPointer(factor), view_of(factor))
    @inlined
    def expand(place: Any, count: int, shape: Span, memory: Pointer, planes: View) -> bool:
        """Transform `count` channels, and zeros up to a whole register. Return whether they were all tame."""
        (window, rows, cols), stage = place, View(memory, STAGE_ROW, CHUNK)
        zero = squares = lanes.registers(memory, 1, 1)
        for first in range(0, count, CHUNK):
            chunk = min(CHUNK, count - first)
            for i in range(sides[shape[0]]):
                for j in range(sides[shape[1]]):
                    source, target, pixel = corner(window, i, j).data + first, corner(stage, i, j).data, zero
                    if rows[0] <= i < rows[1] and cols[0] <= j < cols[1]:
                        for c in range(0, chunk, lanes.count(zero)):
                            x = tile.load_part(zero, source, c, 0, 1, chunk - c)
                            tile.store(x, target, c, 0)
                            pixel = pixel + x * x
                        squares = squares + pixel
                    else:
                        tile.store(tile.zeros(memory, 1, CHUNK), target, 0, 0)
            result = View(planes.data + first, planes.down, planes.across)
            transform(stage, stage, result, shape, (sides[shape[1]], shape[0]), chunk)
        return exact or lanes.total(squares) < TAME

    return expand


@cache
def contractor(name: str, taps: int, exact: bool) -> Kernel:
    """The kernel that takes the planes back to a window of outputs or weights."""
    transform, sides = _transformer(name, taps, exact, True)

    @inlined
    def contract(planes: View, count: int, shape: Span, memory: Pointer) -> View:
        """Transform up to CHUNK channels, and return the window on the stage."""
        stage = View(memory, STAGE_ROW, CHUNK)
        transform(planes, stage, stage, shape, (shape[1], sides[shape[0]]), count)
        return stage

    return contract


@cache
def multiplier(form: Format) -> Kernel:
    """The kernel for one panel of a plane's product. Its few rows are shared evenly among the tiles."""
    rows6, rows5, rows4, rows2 = (micro_kernel(form, rows, VECTORS) for rows in (MR, 5, 4, 2))
    word = from_dtype(np.dtype(form.word))

    @linked(*[view_of(word)] * 3, types.CPointer(word), INT, INT, types.boolean)
    @inlined
    def multiply(a: View, b: View, c: View, soon: Pointer, m: int, k: int, add: bool) -> None:
        """C = A B or C += A B, for a B of k × NR, while fetching as many words from `soon`."""
        slivers = (m + MR - 1) // MR
        (height, taller), pace = divmod(m, slivers), (NR + slivers - 1) // slivers
        for p in range(0, k, KC):
            depth, i, sliver = min(KC, k - p), 0, 0
            while i < m:
                rows = min(height + (sliver < taller), m - i)
                rows = rows if rows >= 4 else min(rows, 2)
                apart = rows > 1  # a lone row is done twice over, by a step of zero
                left = View(corner(a, i, p).data, a.down * apart, a.across)
                target = View(corner(c, i, 0).data, c.down * apart, 1)
                fetched = View(soon + (p * NR + sliver * depth * NR // slivers), 0, pace)
                operands = left, corner(b, p, 0), target, fetched, NR, depth, add or p > 0
                if rows == MR:
                    rows6(*operands)
                elif rows == 5:
                    rows5(*operands)
                elif rows == 4:
                    rows4(*operands)
                else:
                    rows2(*operands)
                i, sliver = i + rows, sliver + 1

    return multiply
