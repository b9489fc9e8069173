"""Pooling's kernels. Each pixel of the result gathers from a box of pixels, so that no two threads meet.

Forward, the box is a window of src; backward, it is the outputs whose windows hold the pixel.

    a task     a tile of one pixel's channels; the last steps back, so that none is ragged
    L2         in nchw, a few planes, transposed so that their channels lie side by side too
    registers  that tile, and for a maximum in training the tap that each lane came from
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import float32, float64

from labkit.dnn.core.window import Axis, Window
from labkit.dnn.layers import rules
from labkit.dnn.layers.layer import Layout, threaded
from labkit.runtime import cpu
from labkit.runtime.jit import Array, Kernel, Span, inlined
from labkit.runtime.memory import LINE, Pointer, View, pointer, recast
from labkit.tuned.transpose import band_transposer

FIRST, COUNT, TAP, DIVISOR = range(4)


class Walk(NamedTuple):
    """One axis. Its target t has table[t, COUNT] sources, from table[t, FIRST], which is tap table[t, TAP].

    Taps are numbered through the whole window. Output p of an average is divided by table[p, DIVISOR].
    """

    table: Array
    targets: int
    sources: int
    step: int
    tap_step: int


def taps_between(axis: Axis, low: int, high: int) -> tuple[Array, Array]:
    """For each output, the first of the taps that read an input in range(low, high), and their count."""
    start = np.arange(axis.outputs) * axis.stride - axis.left
    first, stop = (np.clip(-((start - end) // axis.dilation), 0, axis.kernel) for end in (low, high))
    return first, stop - first


def _walk(axis: Axis, forward: bool, tap: int, divisors: Array) -> Walk:
    """`tap` is how far apart the numbers of this axis's taps are."""
    inputs, outputs, _, stride, dilation, left = axis
    table = np.zeros((max(inputs, outputs), 4), np.int64)
    table[:outputs, DIVISOR] = divisors
    if forward:
        k, count = taps_between(axis, 0, inputs)
        table[:outputs, :DIVISOR] = np.c_[np.arange(outputs) * stride - left + k * dilation, count, k * tap]
        return Walk(table, outputs, inputs, dilation, tap)
    q, common = np.arange(inputs) + left, math.gcd(stride, dilation)  # solve p × stride + k × dilation = q
    step, least = dilation // common, np.maximum(-((axis.extent - 1 - q) // stride), 0)
    p = least + (q // common % step * pow(stride // common, -1, step) - least) % step
    count = np.maximum((np.minimum(q // stride, outputs - 1) - p) // step + 1, 0) * (q % common == 0)
    table[:inputs, :DIVISOR] = np.c_[p, count, (q - p * stride) // dilation * tap]
    return Walk(table, inputs, outputs, step, -stride // common * tap)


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
    def width(self) -> int:
        """The lanes of a tile: a power of two, that covers the channels at the least cost."""
        images, blocks, _, block, _ = self.layout
        register = cpu.SIMD.width // (self.dtype.itemsize if self.is_max else 4)
        if self.is_planar:
            return 1 << min(images * blocks, 2 * register).bit_length() - 1
        widths = [
            1 << i for i in range(min(block, (4 if self.marks is not None else 8) * register).bit_length())
        ]
        return min(widths, key=lambda width: -(-block // width) * (width + 2 * register))

    @property
    def rooms(self) -> tuple[int, ...]:
        """The words of scratch for the transposed planes of the source, the result and the workspace."""
        pixels = self.layout.pixels, math.prod(axis.outputs for axis in self.window)
        sizes = [count * self.dtype.itemsize for count in pixels[:: 1 if self.forward else -1]]
        sizes.append(pixels[1] * self.marks.itemsize if self.marks is not None else 0)
        return tuple(-(-size * self.width // LINE) * LINE // 8 for size in sizes)

    def scratch_bytes(self, threads: int) -> int:
        groups = -(-self.layout.images * self.layout.blocks // self.width)
        return min(threads, groups) * 8 * sum(self.rooms) if self.is_planar else 0

    def prepare(self, divisors: Sequence[Array]) -> Callable[..., None]:
        """`run(team, source, result, workspace, scratch)`."""
        (images, blocks, _, block, _), (_, h, w), width = self.layout, self.window, self.width
        taps = h.kernel * w.kernel, w.kernel, 1
        walks = tuple(map(_walk, self.window, [self.forward] * 3, taps, divisors))
        gather, marks = _gatherer(*self._rule(), width), np.dtype("u1") if self.marks is None else self.marks
        dtypes = self.dtype, self.dtype, marks, "i8"
        if self.is_planar:
            work = _by_planes(
                gather,
                width,
                self.dtype.itemsize,
                marks.itemsize if self.marks is not None else 0,
                self.forward,
            )
            return threaded(work, -(-images * blocks // width), dtypes, walks, images * blocks, self.rooms)
        count = images * blocks * math.prod(walk.targets for walk in walks) * -(-block // width)
        return threaded(_by_pixels(gather), count, dtypes, walks, block)

    def _rule(self) -> rules.Rule:
        if not self.forward:
            return rules.spread(self.width, self.is_max)
        if self.is_max:
            lowest = -np.inf if self.dtype.kind == "f" else int(np.iinfo(self.dtype).min)
            return rules.winner(self.width) if self.marks is not None else rules.maximum(self.width, lowest)
        is_exact = self.dtype.itemsize == 1 and math.prod(axis.kernel for axis in self.window) < 1 << 15
        return rules.mean(self.width, float32 if self.dtype.kind == "f" or is_exact else float64)


@cache
def _gatherer(begin: Kernel, add: Kernel, end: Kernel, width: int) -> Kernel:
    @inlined
    def gather(
        x: Pointer, y: Pointer, marks: Pointer, walks: tuple[Walk, ...], block: int, span: Span
    ) -> None:
        (d, h, w), tiles = walks, -(-block // width)
        row, column = divmod(span[0] // tiles, w.targets)
        for task in range(span[0] - span[0] % (tiles * w.targets), span[1], tiles * w.targets):
            image, line = divmod(row, d.targets * h.targets)
            zs, ys = pointer(d.table) + line // h.targets * 4, pointer(h.table) + line % h.targets * 4
            for target in range(column, min(w.targets, -((task - span[1]) // tiles))):
                xs, done = pointer(w.table) + target * 4, task + target * tiles
                for t in range(max(span[0] - done, 0), min(span[1] - done, tiles)):
                    c = min(t * width, block - width)
                    state = begin(x, zs[TAP] + ys[TAP] + xs[TAP])
                    for i in range(zs[COUNT]):
                        for j in range(ys[COUNT]):
                            z, v = zs[FIRST] + i * d.step, ys[FIRST] + j * h.step
                            start = ((image * d.sources + z) * h.sources + v) * w.sources
                            tap = zs[TAP] + i * d.tap_step + ys[TAP] + j * h.tap_step + xs[TAP]
                            for k in range(xs[COUNT]):
                                u = xs[FIRST] + k * w.step
                                cells = _divisor(d, z) * _divisor(h, v) * _divisor(w, u)
                                state = add(
                                    state, x, marks, (start + u) * block + c, tap + k * w.tap_step, cells
                                )
                    end(
                        state,
                        y,
                        marks,
                        (row * w.targets + target) * block + c,
                        zs[DIVISOR] * ys[DIVISOR] * xs[DIVISOR],
                    )
            row, column = row + 1, 0

    return gather


@inlined
def _divisor(walk: Walk, output: int) -> int:
    return pointer(walk.table)[output * 4 + DIVISOR]


@cache
def _by_pixels(gather: Kernel) -> Kernel:
    @inlined
    def work(
        x: Array,
        y: Array,
        marks: Array,
        _: Array,
        walks: tuple[Walk, ...],
        block: int,
        share: int,
        span: Span,
    ) -> None:
        gather(pointer(x), pointer(y), pointer(marks), walks, block, span)

    return work


@cache
def _by_planes(gather: Kernel, width: int, size: int, mark_size: int, forward: bool) -> Kernel:
    """A task is `width` planes. Elements have `size` bytes, and marks `mark_size`, or 0 if there are none."""
    turn, turn_marks = band_transposer(size), band_transposer(mark_size or size)

    @inlined
    def work(
        x: Array, y: Array, marks: Array, scratch: Array, walks: tuple[Walk, ...], planes: int, rooms: tuple[int, ...],
        share: int, span: Span,
    ) -> None:  # fmt: skip
        (d, h, w), room = walks, pointer(scratch) + span[0] // share * (rooms[0] + rooms[1] + rooms[2])
        xs, ys, ms = recast(room, x), recast(room + rooms[0], y), recast(room + (rooms[0] + rooms[1]), marks)
        m, n = d.sources * h.sources * w.sources, d.targets * h.targets * w.targets
        for task in range(*span):
            plane = min(task * width, planes - width)
            turn(View(pointer(x) + plane * m, m, 1), View(xs, width, 1), width, m, 0, (0, m))
            if mark_size and not forward:
                turn_marks(View(pointer(marks) + plane * m, m, 1), View(ms, width, 1), width, m, 0, (0, m))
            gather(xs, ys, ms, walks, width, (0, n))
            turn(View(ys, width, 1), View(pointer(y) + plane * n, n, 1), n, width, 0, (0, width))
            if mark_size and forward:
                turn_marks(
                    View(ms, width, 1), View(pointer(marks) + plane * n, n, 1), n, width, 0, (0, width)
                )

    return work
