"""Softmax along one axis.

a task     a line of tiles, gone through two or three times while it is in cache
registers  if the axis is innermost, neighbours along it, which are reduced across lanes in the end;
           otherwise neighbouring softmaxes, one in each lane
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from labkit.dnn.core import formats
from labkit.dnn.core.attr import Attr
from labkit.dnn.core.desc import MemoryDesc
from labkit.dnn.core.operation import Implementation, Run
from labkit.dnn.data.axes import axis_of
from labkit.dnn.layers.elementary import Tile, decay
from labkit.dnn.layers.layer import LANES, RANKS, Layer, dense, implementation, in_blocks, threaded
from labkit.runtime import lanes, tile
from labkit.runtime.jit import Array, Kernel, Span, inlined
from labkit.runtime.memory import Pointer, pointer, prefetch


class Lines(NamedTuple):
    """Lines of `steps` tiles, `step` apart, and then a `last`. Each `slab` has so many `abreast`.

    Only the `fresh` lanes of the last tile count. The others are padding, or overlap the tile before.
    """

    steps: int
    step: int
    last: int
    fresh: Span
    slab: int
    abreast: int


@dataclass(frozen=True)
class Softmax(Layer):
    """dst = exp(src) / Σ exp(src), and diff_src = dst × (diff_dst - Σ diff_dst × dst)."""

    kind = "softmax"

    axis: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_src()
        self.settle(axis=axis_of(self.axis, self.src.ndim))

    @property
    def auxiliary(self) -> str:
        return f"axis:{self.axis}"

    def implement(self, threads: int, attr: Attr, hint: Implementation | None) -> Implementation:
        data = dense(self.given(hint))
        if formats.parse(data.format).block(self.axis) > 1:
            data = in_blocks(data)

        def prepare() -> Run:
            width, along, lines = _lines(data, self.axis)
            work = (_forward if self.is_forward else _backward)(width, along)
            dtypes = ["f4"] * (2 if self.is_forward else 3)
            run = threaded(work, data.span // lines.slab * lines.abreast, dtypes, lines)
            if self.is_forward:
                return lambda team, scratch, src, dst: run(team, src, dst)
            return lambda team, scratch, dst, diff_dst, diff_src: run(team, dst, diff_dst, diff_src)

        reads, result = (["src"], "dst") if self.is_forward else (["dst", "diff_dst"], "diff_src")
        pairs = [(name, result) for name in reads]
        return implementation(
            "lines", dict.fromkeys(reads, data), {result: data}, prepare, flops=20 * data.size, in_place=pairs
        )


def _lines(data: MemoryDesc, axis: int) -> tuple[int, bool, Lines]:
    """The width of a tile, whether its lanes lie along the axis, and the lines."""
    length, step, block = data.shape[axis], data.steps[axis], formats.parse(data.format).block(axis)
    steps = (length - 1) // block
    if block > 1:
        fresh = 0, length - steps * block
        return block, True, Lines(steps, step, steps * step, fresh, (steps + 1) * step, step // block)
    if step > 1:
        width = LANES * (4 if step >= 16 * LANES else 1)
        return width, False, Lines(steps, step, steps * step, (0, width), length * step, -(-step // width))
    width = 4 * LANES if length >= 12 * LANES else min(2 * LANES, 1 << length.bit_length() - 1)
    return (
        width,
        True,
        Lines((length - 1) // width, width, length - width, (-length % width, width), length, 1),
    )


@cache
def _access(width: int, along: bool) -> tuple[Kernel, ...]:
    @inlined
    def start(lines: Lines, task: int) -> tuple[int, int]:
        """Where a line begins, and how many lanes it has."""
        slab, line = divmod(task, lines.abreast) if lines.abreast > 1 else (task, 0)
        return slab * lines.slab + line * width, width if along else min(lines.step - line * width, width)

    @inlined
    def read(memory: Pointer, at: int, cols: int) -> Tile:
        return tile.load_part(tile.zeros(memory, 1, width), memory, at, 0, 1, cols)

    @inlined
    def fresh(values: Tile, lines: Lines, rest: float) -> Tile:
        """The last tile, with `rest` in the lanes that do not count."""
        ranks = tile.load(values, RANKS, 0, 0)
        return (
            lanes.where((ranks >= lines.fresh[0]) & (ranks < lines.fresh[1]), values, rest)
            if along
            else values
        )

    return start, read, fresh


@cache
def _forward(width: int, along: bool) -> Kernel:
    start, read, fresh = _access(width, along)

    @inlined
    def work(src: Array, dst: Array, lines: Lines, _: int, span: Span) -> None:
        x, y, ahead = pointer(src), pointer(dst), lines.slab if lines.abreast == 1 else width
        for task in range(*span):
            at, cols = start(lines, task)
            last = read(x, at + lines.last, cols)
            top = fresh(last, lines, -np.inf)
            for i in range(lines.steps):
                top = lanes.maximum(read(x, at + i * lines.step, cols), top)
            if along:
                top = lanes.filled(top, lanes.largest(top))
            last = decay(last - top)
            total = fresh(last, lines, 0.0)
            for i in range(lines.steps):
                place = at + i * lines.step
                prefetch(top, x, place + ahead, 0)  # the next line arrives while this one's powers are taken
                powers = decay(read(x, place, cols) - top)
                total = total + powers
                tile.store_part(powers, y, place, 0, 1, cols)
            scale = lanes.filled(total, np.float32(1) / lanes.total(total)) if along else 1.0 / total
            for i in range(lines.steps):
                place = at + i * lines.step
                tile.store_part(read(y, place, cols) * scale, y, place, 0, 1, cols)
            tile.store_part(last * scale, y, at + lines.last, 0, 1, cols)

    return work


@cache
def _backward(width: int, along: bool) -> Kernel:
    start, read, fresh = _access(width, along)

    @inlined
    def work(dst: Array, diff_dst: Array, diff_src: Array, lines: Lines, _: int, span: Span) -> None:
        y, dy, dx = pointer(dst), pointer(diff_dst), pointer(diff_src)
        for task in range(*span):
            at, cols = start(lines, task)
            last_y, last_dy = read(y, at + lines.last, cols), read(dy, at + lines.last, cols)
            total = fresh(last_y * last_dy, lines, 0.0)
            for i in range(lines.steps):
                total = total + read(y, at + i * lines.step, cols) * read(dy, at + i * lines.step, cols)
            if along:
                total = lanes.filled(total, lanes.total(total))
            for i in range(lines.steps):
                place = at + i * lines.step
                tile.store_part(read(y, place, cols) * (read(dy, place, cols) - total), dx, place, 0, 1, cols)
            tile.store_part(last_y * (last_dy - total), dx, at + lines.last, 0, 1, cols)

    return work
