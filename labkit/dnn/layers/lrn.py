"""Local response normalisation, across channels or within them.

a task     a slab of the tensor that no window leaves: the channels of a few pixels, or the pixels of a
           few channels
L1 or L2   its squares, with zeros around them, so that every window is the same list of offsets
registers  a vector of a row, which is a contiguous run of the slab
"""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from labkit.dnn.core.attr import Attr
from labkit.dnn.core.checks import one_of, real, whole
from labkit.dnn.core.desc import MemoryDesc
from labkit.dnn.core.operation import Implementation, Run
from labkit.dnn.layers.elementary import Tile, exp, log
from labkit.dnn.layers.layer import LANES, Layer, Layout, first, implementation, in_blocks, threaded
from labkit.runtime import lanes, tile
from labkit.runtime.jit import Array, Kernel, Span, inlined
from labkit.runtime.memory import Pointer, pointer, recast

RUN = 4 * LANES  # the length of a row, where there is a choice


class Slab(NamedTuple):
    """Slabs start `run` apart, within the first `extent` elements of each `period` of the buffer."""

    period: int
    extent: int
    run: int
    rows: Array  # for each: its place in the buffer and in scratch, and its length
    taps: Array  # the window, as offsets in scratch


@dataclass(frozen=True)
class LRN(Layer):
    """dst = src × (k + alpha × the mean of src² over a window) ^ -beta.

    The window has `size` cells along each of its axes, `before` of them ahead of the centre.
    """

    kind = "lrn"

    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 1.0
    algorithm: str = "across_channels"
    before: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of(self.algorithm, ("across_channels", "within_channel"), "algorithm")
        self.check_src(*(2, 5) if self.algorithm == "across_channels" else (4, 4))
        for name in "alpha", "beta", "k":
            real(getattr(self, name), name)
        size = whole(self.size, "size")
        before = (size - 1) // 2 if self.before is None else whole(self.before, "before")
        if not 0 <= before < size:
            raise ValueError(
                f"size must be at least 1, and before from 0 to size - 1, not {size} and {before}"
            )
        self.settle(size=size, before=before)

    @property
    def auxiliary(self) -> str:
        window = f"alg:{self.algorithm} size:{self.size} before:{self.before}"
        return f"{window} alpha:{self.alpha:g} beta:{self.beta:g} k:{self.k:g}"

    def implement(self, threads: int, attr: Attr, hint: Implementation | None) -> Implementation:
        data, across = in_blocks(self.given(hint)), self.algorithm == "across_channels"
        period, extent, run, rows, taps = (self._across if across else self._within)(data)
        margin = _in_vectors(int(abs(taps).max()))
        room = _in_vectors(2 * margin + int((rows[:, 1] + rows[:, 2]).max(initial=0)) + LANES)

        def prepare() -> Run:
            k, window = (self.k, taps) if self.beta else (1, taps[:0])  # even NaN to the power of 0 is 1
            numbers = np.array([k, self.alpha / self.size ** (1 if across else 2), self.beta], "f4")
            settings = (period, extent, run, margin, room), _vectors(rows), window, *numbers
            work, count = _kernel(self.is_forward, self.beta == 0.75), data.span // period * -(-extent // run)
            launch = threaded(work, count, ["f4", "f4", "f4", "i8"], *settings)
            if self.is_forward:
                return lambda team, scratch, src, dst: launch(team, src, src, dst, scratch)
            return lambda team, scratch, src, diff_dst, diff_src: launch(
                team, src, diff_dst, diff_src, scratch
            )

        reads, result = (["src"], "dst") if self.is_forward else (["src", "diff_dst"], "diff_src")
        costs = {"flops": (len(taps) + 20) * data.size, "scratch_bytes": threads * 2 * 4 * room}
        return implementation("slabs", dict.fromkeys(reads, data), {result: data}, prepare, **costs)

    def _offsets(self, length: int) -> Array:
        """The window along an axis, without the cells that are never on it."""
        furthest = max(length - 1, 0)
        return np.arange(-min(self.before, furthest), min(self.size - 1 - self.before, furthest) + 1)

    def _across(self, data: MemoryDesc) -> Slab:
        _, blocks, pixels, block, channels = Layout.of(data)
        run, plane, i = RUN if block == 1 else block, pixels * block, np.arange(blocks)
        rows = _table(i * plane, i * run, RUN if block == 1 else np.minimum(channels - i * block, block))
        return Slab(blocks * plane, plane, run, rows, self._offsets(channels) * (RUN if block == 1 else 1))

    def _within(self, data: MemoryDesc) -> Slab:
        (height, width), block = data.shape[2:], Layout.of(data).block
        down, across = self._offsets(height), self._offsets(width)
        cell = 1 if block == 1 else min(_in_vectors(block), RUN)
        line, (i, j) = (
            _in_vectors((width + len(across)) * cell),
            np.ogrid[:height, : 1 if block == 1 else width],
        )
        extent, run = (width, width) if block == 1 else (block, cell)
        rows = _table((i * width + j) * block, i * line + j * cell, run)
        return Slab(
            height * width * block, extent, run, rows, np.add.outer(down * line, across * cell).ravel()
        )


def _in_vectors(floats: int) -> int:
    return floats + -floats % LANES


def _table(*columns: Any) -> Array:
    return np.stack(np.broadcast_arrays(*columns), -1).reshape(-1, len(columns))


def _vectors(rows: Array) -> Array:
    """For each vector of the rows: its two places, the lanes left in its row, and its place in that."""
    (at, place, length), j = rows.T[:, :, None], np.arange(0, rows[:, 2].max(), LANES)
    vectors = _table(at + j, place + j, length - j, j)
    return vectors[vectors[:, 2] > 0]


@inlined
def _window(memory: Pointer, place: int, taps: Array, sign: int) -> Tile:
    total = tile.zeros(memory, 1, LANES)
    for tap in range(len(taps)):
        total = total + tile.load(total, memory, place + sign * taps[tap], 0)
    return total


@cache
def _kernel(forward: bool, usual: bool) -> Kernel:
    """With ω = k + scale × Σx², y = xω^-β, and dx = dy ω^-β - 2β scale × x Σ′(dy x ω^(-β-1)).

    Σ′ is over the mirrored window. The `usual` β is ¾.
    """

    @inlined
    def work(
        x: Array, dy: Array, result: Array, scratch: Array, sizes: tuple[int, ...], vectors: Array, taps: Array,
        k: float, scale: float, beta: float, share: int, span: Span,
    ) -> None:  # fmt: skip
        (period, extent, run, margin, room), zero = sizes, tile.zeros(x, 1, LANES)
        squares = recast(pointer(scratch), np.float32) + (span[0] // share * 2 * room + margin)
        shares = squares + room
        for place in range(0, room if forward else 2 * room, LANES):
            tile.store(zero, squares, place - margin, 0)
        for task in range(*span):
            image, slab = divmod(task, -(-extent // run))
            start, left = image * period + slab * run, extent - slab * run
            for stage in (0, 1) if forward else (0, 1, 2):
                for v in range(len(vectors)):
                    at, place, cols = (
                        start + vectors[v, 0],
                        vectors[v, 1],
                        min(vectors[v, 2], left - vectors[v, 3], LANES),
                    )
                    if cols <= 0:
                        continue
                    values = tile.load_part(zero, x, at, 0, 1, cols)
                    if stage == 0:
                        tile.store(values * values, squares, place, 0)
                        continue
                    if forward or stage == 1:
                        omega = _window(squares, place, taps, 1) * scale + k
                        divisor = (
                            lanes.sqrt(omega) * lanes.sqrt(lanes.sqrt(omega))
                            if usual
                            else exp(log(omega) * beta)
                        )
                        y = (values if forward else tile.load_part(zero, dy, at, 0, 1, cols)) / divisor
                        if not forward:
                            tile.store(first(y * values / omega, cols, 0.0), shares, place, 0)
                    else:
                        y = tile.load_part(zero, result, at, 0, 1, cols)
                        y = y - values * _window(shares, place, taps, -1) * (2 * beta * scale)
                    tile.store_part(y, result, at, 0, 1, cols)

    return work
