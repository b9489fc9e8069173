"""Batch normalisation's kernels.

    a task     a band of one block's pixels
    L1         that band, gone through in strips: runs of tiles that have the same channels in the same lanes
    registers  a strip's factors, or its sums

The sums are Σu and Σu(x - c), in float64. Forward, u is x - c, and the centre c is the channel's first
element, so that no digits cancel however large the mean. Backward, u is dy, and c is the mean. The result
is slope × (x - c) + offset, and backward also + gain × dy.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import typeof

from labkit.dnn.layers.layer import LANES, WIDEST, Layout, first
from labkit.runtime import lanes, native, tile
from labkit.runtime.jit import Array, Kernel, Span, inlined, kernel
from labkit.runtime.memory import SCRATCH, TEAM, Pointer, any_array, pointer, recast
from labkit.runtime.team import DYNAMIC, Team, share_out

CENTRE, SLOPE, OFFSET, GAIN = range(4)  # the rows of the table of factors


def scratch_bytes(layout: Layout, threads: int) -> int:
    """Room for the factors, and for each thread's two rows of sums."""
    return _pitch(layout.channels) * (4 * 4 + threads * 2 * 8)


@inlined
def _pitch(channels: int) -> int:
    """The length of a row of either: a whole tile may start at any channel."""
    return channels + -channels % WIDEST + WIDEST


def normaliser(
    layout: Layout, forward: bool, is_global: bool, relu: bool, epsilon: float
) -> Callable[..., None]:
    """`run(team, scratch, x, dy, result, workspace, mean, variance, scaleshift, diff_scaleshift)`.

    An output that is not wanted is empty.
    """
    planar = layout.block == 1
    width = LANES * (2 if layout.block > LANES or (planar and layout.pixels > 16 * LANES) else 1)
    width = min(width, layout.block) if not planar and layout.block in (4, 8) else width
    band = 4096 if planar else max(8, 1024 // layout.block)
    run = _compiled(width, planar, forward)
    return lambda *buffers: run(*buffers, layout, band, is_global, relu, epsilon)


def _walker(strip: Kernel, width: int, planar: bool) -> Kernel:
    """The kernel that calls `strip(operands, seat, channel, start, stop, step, cols)` on each strip of its tasks."""

    @inlined
    def work(operands: Any, layout: Layout, band: int, share: int, span: Span) -> None:
        (_, blocks, pixels, block, channels), seat = layout, span[0] // share
        plane, top = divmod(span[0], -(-pixels // band))
        top, channel = top * band, plane % blocks * block
        for _ in range(*span):
            start, stop = (plane * pixels + top) * block, (plane * pixels + min(top + band, pixels)) * block
            if planar:
                strip(operands, seat, channel, start, stop, width, width)
            else:
                for j in range(0, min(block, channels - channel), width):
                    strip(operands, seat, channel + j, start + j, stop, block, min(block - j, width))
            top += band
            if top >= pixels:
                plane, top, channel = plane + 1, 0, channel + block if channel + block < channels else 0

    return work


def _strips(width: int, planar: bool, forward: bool) -> tuple[Kernel, Kernel]:
    @inlined
    def factor(table: Pointer, at: int) -> Any:
        row = tile.zeros(table, 1, width)
        return lanes.filled(row, table[at]) if planar else tile.load(row, table, at, 0)

    @inlined
    def passed(dy: Pointer, mask: Pointer, relu: bool, at: int, cols: int) -> Any:
        """dy, where the ReLU let the forward pass through."""
        values = tile.load_part(tile.zeros(dy, 1, width), dy, at, 0, 1, cols)
        if relu:
            values = lanes.where(
                tile.load_part(tile.zeros(np.int32, 1, width), mask, at, 0, 1, cols) != 0, values, 0.0
            )
        return values

    @inlined
    def add_up(operands: Any, seat: int, channel: int, start: int, stop: int, step: int, most: int) -> None:
        x, dy, _, mask, table, sums, pitch, relu, _ = operands
        middle = factor(table, CENTRE * pitch + channel)
        centre, ones, twos = (
            tile.converted(middle, sums),
            tile.zeros(sums, 1, width),
            tile.zeros(sums, 1, width),
        )
        for at in range(start, stop, step):
            cols = min(stop - at, width) if planar else most
            values = tile.load_part(middle, x, at, 0, 1, cols)
            deviation = (
                tile.converted(values if cols == width else first(values, cols, middle), sums) - centre
            )
            u = deviation if forward else tile.converted(passed(dy, mask, relu, at, cols), sums)
            ones, twos = ones + u, twos + u * deviation
        at = 2 * seat * pitch + channel
        if planar:
            sums[at] += lanes.total(ones)
            sums[at + pitch] += lanes.total(twos)
        else:
            tile.store_part(tile.load(ones, sums, at, 0) + ones, sums, at, 0, 1, most)
            tile.store_part(tile.load(twos, sums, at + pitch, 0) + twos, sums, at + pitch, 0, 1, most)

    @inlined
    def apply(operands: Any, seat: int, channel: int, start: int, stop: int, step: int, most: int) -> None:
        x, dy, result, mask, table, _, pitch, relu, is_plain = operands
        centre, slope = factor(table, CENTRE * pitch + channel), factor(table, SLOPE * pitch + channel)
        offset, gain = factor(table, OFFSET * pitch + channel), factor(table, GAIN * pitch + channel)
        for at in range(start, stop, step):
            cols = min(stop - at, width) if planar else most
            if forward:
                y = (tile.load_part(centre, x, at, 0, 1, cols) - centre) * slope + offset
                if relu:
                    y = lanes.maximum(y, 0.0)
                    if not is_plain:
                        tile.store_part(
                            lanes.where(y > 0.0, 1, tile.zeros(np.int32, 1, width)), mask, at, 0, 1, cols
                        )
            else:
                y = passed(dy, mask, relu, at, cols) * gain
                if not is_plain:
                    y = y + ((tile.load_part(centre, x, at, 0, 1, cols) - centre) * slope + offset)
            tile.store_part(y, result, at, 0, 1, cols)

    return add_up, apply


@cache
def _compiled(width: int, planar: bool, forward: bool) -> Kernel:
    add_up, apply = (_walker(strip, width, planar) for strip in _strips(width, planar, forward))

    @kernel
    def run(
        team: Team, scratch: Array, x: Array, dy: Array, result: Array, mask: Array, mean: Array, variance: Array,
        scaleshift: Array, learnt: Array, layout: Layout, band: int, is_global: bool, relu: bool, epsilon: float,
    ) -> None:  # fmt: skip
        pitch, count = _pitch(layout.channels), layout.images * layout.blocks * -(-layout.pixels // band)
        table, sums = recast(pointer(scratch), np.float32), recast(pointer(scratch) + 2 * pitch, np.float64)
        is_plain, share = len(mask) == 0 if forward else is_global, -(-count // len(team))
        operands = pointer(x), pointer(dy), pointer(result), pointer(mask), table, sums, pitch, relu, is_plain
        stats = pointer(mean), pointer(variance), pointer(scaleshift)
        _centre(table, pointer(x), stats[0], layout, forward and not is_global)
        if not is_global or len(learnt):
            for i in range(2 * pitch * len(team)):
                sums[i] = 0
            entry, record = native.bind(add_up, (operands, layout, band, share))
            share_out(team, DYNAMIC, count, share, entry, record)
            for i in range(2 * pitch, 2 * pitch * len(team), 2 * pitch):
                for j in range(2 * pitch):
                    sums[j] += sums[i + j]
        if forward:
            _forward_factors(table, sums, *stats, layout, epsilon, is_global, len(mean) > 0)
        else:
            _backward_factors(
                table, sums, stats[1], stats[2], pointer(learnt), layout, epsilon, len(learnt) > 0
            )
        entry, record = native.bind(apply, (operands, layout, band, share))
        share_out(team, DYNAMIC, count, share, entry, record)

    floats, settings = any_array("f4", 1), (Layout(0, 0, 0, 0, 0), 0, False, False, 0.0)
    return run.compile(
        (TEAM, SCRATCH, *[floats] * 3, any_array("u1", 1), *[floats] * 4, *map(typeof, settings))
    )


@kernel
def _centre(table: Pointer, x: Pointer, mean: Pointer, layout: Layout, is_unknown: bool) -> None:
    _, blocks, pixels, block, channels = layout
    if is_unknown:
        for i in range(blocks):
            for j in range(block):
                value = x[i * pixels * block + j]
                table[i * block + j] = value if np.isfinite(value) else 0
    else:
        for c in range(channels):
            table[c] = mean[c]


@kernel
def _forward_factors(
    table: Pointer, sums: Pointer, mean: Pointer, variance: Pointer, scaleshift: Pointer, layout: Layout,
    epsilon: float, is_global: bool, is_wanted: bool,
) -> None:  # fmt: skip
    channels, pitch, count = layout.channels, _pitch(layout.channels), layout.images * layout.pixels
    if is_global:
        for c in range(channels):
            table[SLOPE * pitch + c] = scaleshift[c] / np.sqrt(variance[c] + np.float32(epsilon))
            table[OFFSET * pitch + c] = scaleshift[channels + c]
        return
    for c in range(channels):
        drift = sums[c] / count
        middle, spread = table[c] + drift, max(sums[pitch + c] / count - drift * drift, 0.0)
        slope, table[c] = scaleshift[c] / np.sqrt(spread + epsilon), middle
        table[SLOPE * pitch + c] = slope
        table[OFFSET * pitch + c] = scaleshift[channels + c] + slope * (
            table[c] - middle
        )  # what rounding lost
        if is_wanted:
            mean[c], variance[c] = middle, spread


@kernel
def _backward_factors(
    table: Pointer, sums: Pointer, variance: Pointer, scaleshift: Pointer, learnt: Pointer, layout: Layout,
    epsilon: float, is_wanted: bool,
) -> None:  # fmt: skip
    channels, pitch, count = layout.channels, _pitch(layout.channels), layout.images * layout.pixels
    for c in range(channels):
        r = 1 / np.sqrt(variance[c] + epsilon)
        gain, d_scale, d_shift = scaleshift[c] * r, sums[pitch + c] * r, sums[c]
        table[GAIN * pitch + c] = gain
        table[SLOPE * pitch + c], table[OFFSET * pitch + c] = (
            -gain * r * d_scale / count,
            -gain * d_shift / count,
        )
        if is_wanted:
            learnt[c], learnt[channels + c] = d_scale, d_shift
