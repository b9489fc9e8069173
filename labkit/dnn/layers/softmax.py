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
from labkit.dnn.layers.elementary import Tile, exp
from labkit.dnn.layers.layer import LANES, Layer, dense, first, implementation, in_blocks, threaded
from labkit.runtime import lanes, tile
from labkit.runtime.jit import Array, Kernel, Span, inlined
from labkit.runtime.memory import Pointer, pointer


class Lines(NamedTuple):
    """Lines of `steps` tiles, `step` apart. Each `slab` of the buffer has `count` of them, side by side."""

    steps: int
    step: int
    slab: int
    count: int
    length: int  # of the axis, if the lanes lie along it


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
            width, lines = _lines(data, self.axis)
            work = (_forward if self.is_forward else _backward)(width, lines.length > 0)
            dtypes = ["f4"] * (2 if self.is_forward else 3)
            run = threaded(work, data.span // lines.slab * lines.count, dtypes, lines)
            if self.is_forward:
                return lambda team, scratch, src, dst: run(team, src, dst)
            return lambda team, scratch, dst, diff_dst, diff_src: run(team, dst, diff_dst, diff_src)

        reads, result = (["src"], "dst") if self.is_forward else (["dst", "diff_dst"], "diff_src")
        pairs = [(name, result) for name in reads]
        return implementation(
            "lines", dict.fromkeys(reads, data), {result: data}, prepare, flops=20 * data.size, in_place=pairs
        )


def _lines(data: MemoryDesc, axis: int) -> tuple[int, Lines]:
    """The width of a tile, and the lines."""
    length, step, block = data.shape[axis], data.steps[axis], formats.parse(data.format).block(axis)
    steps = -(-length // block)
    if block > 1:
        return block, Lines(steps, step, steps * step, step // block, length)
    width = LANES * (4 if (length if step == 1 else step) >= 16 * LANES else 1)
    if step == 1:
        return width, Lines(-(-length // width), width, length, 1, length)
    return width, Lines(steps, step, steps * step, -(-step // width), 0)


@cache
def _access(width: int, along: bool) -> tuple[Kernel, ...]:
    @inlined
    def start(lines: Lines, task: int) -> tuple[int, int]:
        """Where a line begins, and how many lanes it has to fill."""
        slab, line = divmod(task, lines.count) if lines.count > 1 else (task, 0)
        return slab * lines.slab + line * width, lines.length if along else lines.step - line * width

    @inlined
    def read(memory: Pointer, at: int, step: int, cols: int, i: int, rest: float) -> Tile:
        cols = min(cols - along * i * width, width)
        values = tile.load_part(tile.zeros(memory, 1, width), memory, at + i * step, 0, 1, cols)
        return values if cols == width else first(values, cols, rest)

    @inlined
    def write(values: Tile, memory: Pointer, at: int, step: int, cols: int, i: int) -> None:
        tile.store_part(values, memory, at + i * step, 0, 1, min(cols - along * i * width, width))

    return start, read, write


@cache
def _forward(width: int, along: bool) -> Kernel:
    start, read, write = _access(width, along)

    @inlined
    def work(src: Array, dst: Array, lines: Lines, _: int, span: Span) -> None:
        x, y, zero, step = pointer(src), pointer(dst), tile.zeros(src, 1, width), lines.step
        for task in range(*span):
            at, cols = start(lines, task)
            top, total, last = lanes.filled(zero, -np.inf), zero, zero
            for i in range(lines.steps):
                top = lanes.maximum(top, read(x, at, step, cols, i, -np.inf))
            if along:
                top = lanes.filled(zero, lanes.largest(top))
            for i in range(lines.steps):
                last = exp(read(x, at, step, cols, i, -np.inf) - top)
                total = total + last
                if i < lines.steps - 1:  # a ragged tile would be slow to read back
                    write(last, y, at, step, cols, i)
            scale = 1.0 / (lanes.filled(zero, lanes.total(total)) if along else total)
            for i in range(lines.steps - 1):
                write(read(y, at, step, cols, i, 0.0) * scale, y, at, step, cols, i)
            write(last * scale, y, at, step, cols, lines.steps - 1)

    return work


@cache
def _backward(width: int, along: bool) -> Kernel:
    start, read, write = _access(width, along)

    @inlined
    def work(dst: Array, diff_dst: Array, diff_src: Array, lines: Lines, _: int, span: Span) -> None:
        y, dy, dx, step = pointer(dst), pointer(diff_dst), pointer(diff_src), lines.step
        for task in range(*span):
            (at, cols), total = start(lines, task), tile.zeros(dst, 1, width)
            for i in range(lines.steps):
                total = total + read(y, at, step, cols, i, 0.0) * read(dy, at, step, cols, i, 0.0)
            if along:
                total = lanes.filled(total, lanes.total(total))
            for i in range(lines.steps):
                change = read(y, at, step, cols, i, 0.0) * (read(dy, at, step, cols, i, 0.0) - total)
                write(change, dx, at, step, cols, i)

    return work
