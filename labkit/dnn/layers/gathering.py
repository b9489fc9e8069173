"""Pooling's kernels. Each pixel of the result gathers from its own box, so that no two threads meet.

a task     a pixel, whose channels are gone through in tiles
L2         in nchw, a few planes, transposed so that their channels lie side by side too
L1         where windows overlap, a line: the rows that they cover, pooled into one, once for all of them
registers  a tile, and for a maximum in training the tap that each lane came from
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np
from numba import from_dtype

from labkit.dnn.core.window import Window
from labkit.dnn.layers import rules
from labkit.dnn.layers.boxes import COUNT, FIRST, RUN, TAP, WORDS, Box, Walk, list_box, walks_of
from labkit.dnn.layers.layer import Layout, threaded
from labkit.runtime import cpu
from labkit.runtime.jit import Array, Kernel, Span, inlined, kernel
from labkit.runtime.memory import LINE, Pointer, View, pointer, recast
from labkit.tuned.transpose import band_transposer

SHORT_SUM = 1 << 12  # the most cells that are summed in float32


@dataclass(frozen=True)
class Gathering:
    """One pass of pooling over a src of this layout. `marks` is the type of its workspace, if it has one."""

    layout: Layout
    window: Window
    dtype: Any
    marks: Any
    is_max: bool
    forward: bool

    @property
    def is_planar(self) -> bool:
        return self.layout.block == 1 < self.layout.images * self.layout.blocks

    @property
    def block(self) -> int:
        """The channels that lie side by side when they are pooled."""
        images, blocks, _, block, _ = self.layout
        return 1 << min(images * blocks, 2 * self._register).bit_length() - 1 if self.is_planar else block

    @property
    def has_line(self) -> bool:
        """Whether rows are pooled first. That saves loads, and suits narrow blocks, but forgets the winners."""
        d, h, w = self.window
        pays = w.kernel >= w.stride * (1 if self.block < 4 * self._register else 2)
        fits = d.kernel * h.kernel > 1 and w.inputs * self.block >= 8 * self._register
        return self.forward and self.marks is None and pays and fits

    @property
    def rooms(self) -> tuple[int, ...]:
        """Where a thread's list of cells, line, and planes of source, result and marks end, in words of scratch."""
        inputs, outputs = self.layout.pixels, math.prod(axis.outputs for axis in self.window)
        cells = math.prod(min(a.kernel, a.inputs if self.forward else a.outputs) for a in self.window)
        line = self.has_line * self.window.w.inputs * self.block * self._number.itemsize
        pixels = (inputs, outputs) if self.forward else (outputs, inputs)
        sizes = *(count * self.dtype.itemsize for count in pixels), outputs * self._mark_size
        planes = (self.is_planar * size * self.block for size in sizes)
        return tuple(accumulate(-(-size // LINE) * LINE // 8 for size in (8 * WORDS * cells, line, *planes)))

    def scratch_bytes(self, threads: int) -> int:
        return min(threads, self._tasks) * 8 * self.rooms[-1]

    def prepare(self, divisors: Array) -> Callable[..., None]:
        """`run(team, source, result, workspace, scratch)`. An average has `divisors`, one for each output."""
        sweep = self._sweep(self.block, True)
        fold = self._sweep(8 * self._register, False) if self.has_line else None
        gather = _gatherer(sweep, fold, from_dtype(self._number), self.forward)
        dtypes = self.dtype, self.dtype, "u1" if self.marks is None else self.marks, "i8"
        settings = walks_of(self.window, self.forward), divisors, self.rooms
        if not self.is_planar:
            return threaded(_by_pixels(gather), self._tasks, dtypes, *settings, self.block)
        work = _by_planes(gather, self.block, self.dtype.itemsize, self._mark_size, self.forward)
        return threaded(work, self._tasks, dtypes, *settings, self.layout.images * self.layout.blocks)

    @property
    def _number(self) -> Any:
        """The type that the pooling is worked out in."""
        is_short = self.dtype != np.int32 and math.prod(axis.kernel for axis in self.window) <= SHORT_SUM
        return self.dtype if self.is_max else np.dtype("f4" if is_short else "f8")

    @property
    def _register(self) -> int:
        return cpu.SIMD.width // (self.dtype.itemsize if self.is_max else 4)

    @property
    def _mark_size(self) -> int:
        return 0 if self.marks is None else self.marks.itemsize

    @property
    def _tasks(self) -> int:
        planes = self.layout.images * self.layout.blocks
        if self.is_planar:
            return -(-planes // self.block)
        return planes * math.prod(axis.outputs if self.forward else axis.inputs for axis in self.window)

    def _sweep(self, length: int, is_final: bool) -> Kernel:
        """The kernel that pools so many elements: in the widest tiles that fit, and perhaps a narrower last one."""
        most = self._register * (4 if self.forward and self.marks is not None else 8)
        width = 1 << min(length, most).bit_length() - 1
        rest = length % width
        narrow = max(1 << (rest - 1).bit_length(), self._register) % width if rest else 0
        return rules.along(self._rule(width, is_final), width, self._rule(narrow or width, is_final), narrow)

    def _rule(self, width: int, is_final: bool) -> Kernel:
        if not self.forward:
            return rules.spread(width, self.is_max)
        if not self.is_max:
            return rules.mean(width, from_dtype(self._number), is_final)
        if self.marks is not None:
            return rules.winner(width)
        return rules.maximum(width, -np.inf if self.dtype.kind == "f" else int(np.iinfo(self.dtype).min))


@cache
def _gatherer(sweep: Kernel, fold: Kernel | None, number: Any, forward: bool) -> Kernel:
    """`sweep` pools the box of one target. Before that, `fold` may pool whole rows into a line of this type."""

    @inlined
    def pool_row(
        x: Pointer, y: Pointer, marks: Pointer, rows: Box, counts: tuple[int, int], walks: tuple[Walk, ...],
        block: int, at: int, to: int, columns: Span,
    ) -> None:  # fmt: skip
        """`rows` is the box of the row's start, as if that were all of its width, and is `counts` deep and high.

        Forward, a box is listed row by row, since the first tie wins. Backward, neighbours differ in width: the
        widest is listed, by columns, and the others are the start of that.
        """
        (d, h, w), (column, stop), listed = walks, columns, 0
        steps, tap_steps = (d.step * h.sources * w.sources, h.step * w.sources), (d.tap_step, h.tap_step)
        if not forward:
            list_box(rows.cells, (w.most, *counts), (w.step, *steps), (w.tap_step, *tap_steps), block)
        while column < stop:
            xs = pointer(w.table) + column * WORDS
            if forward and xs[COUNT] != listed:
                listed = xs[COUNT]
                list_box(rows.cells, (*counts, listed), (*steps, w.step), (*tap_steps, w.tap_step), block)
            size, pixel, tap = counts[0] * counts[1] * xs[COUNT], rows.pixel + xs[FIRST], rows.tap + xs[TAP]
            box = Box(rows.cells, size, pixel, tap, rows.target + column, rows.divisors)
            run = min(xs[RUN], stop - column) if forward else 1
            pieces, length = (1, run * block) if w.stride == 1 else (run, block)
            for i in range(pieces):
                sweep(
                    x,
                    y,
                    marks,
                    box,
                    at + (xs[FIRST] + i * w.stride) * block,
                    to + (column + i) * block,
                    length,
                )
            column += run

    @inlined
    def gather(
        x: Pointer, y: Pointer, marks: Pointer, cells: Pointer, line: Pointer, walks: tuple[Walk, ...],
        divisors: Pointer, block: int, span: Span,
    ) -> None:  # fmt: skip
        d, h, w = walks
        plane = h.sources * w.sources
        for row in range(span[0] // w.targets, -(-span[1] // w.targets)):
            (image, i), start = divmod(row, d.targets * h.targets), row * w.targets
            zs, ys = pointer(d.table) + i // h.targets * WORDS, pointer(h.table) + i % h.targets * WORDS
            counts, pixel = (zs[COUNT], ys[COUNT]), zs[FIRST] * plane + ys[FIRST] * w.sources
            rows = Box(cells, zs[COUNT] * ys[COUNT], pixel, zs[TAP] + ys[TAP], i * w.targets, divisors)
            at, to = (image * d.sources * plane + pixel) * block, start * block
            columns = max(span[0] - start, 0), min(span[1] - start, w.targets)
            if fold is None:
                pool_row(x, y, marks, rows, counts, walks, block, at, to, columns)
            else:
                list_box(cells, (*counts, 1), (d.step * plane, h.step * w.sources, 0), (0, 0, 0), block)
                fold(x, recast(line, number), marks, rows, at, 0, w.sources * block)
                pool_row(recast(line, number), y, marks, rows, (1, 1), walks, block, 0, to, columns)

    return gather


@cache
def _by_pixels(gather: Kernel) -> Kernel:
    @inlined
    def work(
        x: Array, y: Array, marks: Array, scratch: Array, walks: tuple[Walk, ...], divisors: Array,
        rooms: tuple[int, ...], block: int, share: int, span: Span,
    ) -> None:  # fmt: skip
        cells = pointer(scratch) + span[0] // share * rooms[-1]
        gather(
            pointer(x),
            pointer(y),
            pointer(marks),
            cells,
            cells + rooms[0],
            walks,
            pointer(divisors),
            block,
            span,
        )

    return work


@cache
def _by_planes(gather: Kernel, width: int, size: int, mark_size: int, forward: bool) -> Kernel:
    """A task is `width` planes. Elements have `size` bytes, and marks `mark_size`, or 0 if there are none."""
    turn, turn_marks = _turner(size), _turner(mark_size or size)

    @inlined
    def work(
        x: Array, y: Array, marks: Array, scratch: Array, walks: tuple[Walk, ...], divisors: Array,
        rooms: tuple[int, ...], planes: int, share: int, span: Span,
    ) -> None:  # fmt: skip
        d, h, w = walks
        m, n = d.sources * h.sources * w.sources, d.targets * h.targets * w.targets
        cells = pointer(scratch) + span[0] // share * rooms[-1]
        xs, ys, ms = recast(cells + rooms[1], x), recast(cells + rooms[2], y), recast(cells + rooms[3], marks)
        for task in range(*span):
            plane = min(task * width, planes - width)
            turn(pointer(x) + plane * m, xs, width, m)
            if mark_size and not forward:
                turn_marks(pointer(marks) + plane * m, ms, width, m)
            gather(xs, ys, ms, cells, cells + rooms[0], walks, pointer(divisors), width, (0, n))
            turn(ys, pointer(y) + plane * n, n, width)
            if mark_size and forward:
                turn_marks(ms, pointer(marks) + plane * n, n, width)

    return work


@cache
def _turner(size: int) -> Kernel:
    band = band_transposer(size)

    @kernel
    def turn(a: Pointer, b: Pointer, m: int, n: int) -> None:
        """Set b to the transpose of a, which is m × n."""
        band(View(a, n, 1), View(b, m, 1), m, n, 0, (0, n))

    return turn
