"""Batch normalisation's two passes over the data: one sums each channel, and the other applies its factors.

a task     a band of one block's pixels
L1 or L2   to sum, that band, gone through in strips: tiles that have the same channels in the same lanes
registers  a strip's sums, in float32, since it is short; or to apply, the next tile of the buffer
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numba import typeof

from labkit.dnn.layers.elementary import Tile
from labkit.dnn.layers.factors import (
    CENTRE,
    FACTORS,
    GAIN,
    OFFSET,
    SLOPE,
    backward_factors,
    centres,
    forward_factors,
    pitch_of,
    wrap,
)
from labkit.dnn.layers.layer import LANES, WIDEST, Layout, first
from labkit.runtime import lanes, native, tile
from labkit.runtime.jit import Array, Kernel, Span, inlined, kernel
from labkit.runtime.memory import SCRATCH, TEAM, Pointer, any_array, pointer, prefetch, recast
from labkit.runtime.team import DYNAMIC, Team, share_out

STRIP = 32  # tiles, at most
BAND = 8192  # elements: a band and the next, of both x and dy, stay well within L2; x alone may have more


class Operands(NamedTuple):
    x: Pointer
    dy: Pointer
    result: Pointer
    mask: Pointer
    table: Pointer
    rings: Pointer
    sums: Pointer
    layout: Layout
    relu: bool
    is_plain: bool  # forward, no mask is kept; backward, the statistics do not depend on x


def scratch_bytes(layout: Layout, threads: int) -> int:
    """Room for each thread's two rows of sums, and for the factors, both as a table and as rings."""
    rings = layout.blocks * (layout.block + WIDEST) if layout.block > 1 else 0
    return pitch_of(layout.channels) * (threads * 2 * 8 + FACTORS * 4) + FACTORS * 4 * rings


def normaliser(
    layout: Layout, forward: bool, is_global: bool, relu: bool, epsilon: float
) -> Callable[..., None]:
    """`run(team, scratch, x, dy, result, workspace, mean, variance, scaleshift, diff_scaleshift)`.

    An output that is not wanted is empty.
    """
    if layout.blocks == 1:  # then nothing tells one image from the next
        layout = layout._replace(images=1, pixels=layout.images * layout.pixels)
    planar = layout.block == 1
    if planar:
        width = LANES * (2 if layout.pixels > 16 * LANES else 1)
    else:
        width = min(LANES * (4 if layout.block >= 8 * LANES else 2), 1 << layout.block.bit_length() - 1)
    run = _compiled(width, planar, forward)
    return lambda *buffers: run(*buffers, layout, is_global, relu, epsilon)


@inlined
def _passed(like: Tile, on: Operands, at: int, cols: int) -> Tile:
    """dy, where the ReLU let the forward pass through."""
    values = tile.load_part(like, on.dy, at, 0, 1, cols)
    if on.relu:
        mask = tile.load_part(tile.converted(like, np.int32), on.mask, at, 0, 1, cols)
        return lanes.where(mask != 0, values, 0.0)
    return values


def _strip_adder(width: int, planar: bool, forward: bool) -> Kernel:
    @inlined
    def add(
        on: Operands, sums: Pointer, channel: int, start: int, pixels: int, ahead: int, done: int
    ) -> None:
        """Add a strip to the sums, but for the lanes that are `done`, and fetch as much again from `ahead`.

        Forward, each lane is summed about its own first element, since the channel's centre may be an outlier.
        """
        zero, block = tile.zeros(on.x, 1, width), on.layout.block
        centre = lanes.filled(zero, on.table[channel]) if planar else tile.load(zero, on.table, channel, 0)
        near, ones, twos, stop = centre, zero, zero, start + pixels * block
        if forward:
            near = tile.load_part(zero, on.x, start, 0, 1, min(pixels, width) if planar else width)
            near = first(centre, done, lanes.where(lanes.absolute(near) < np.inf, near, centre))
        at = start
        while at < stop:
            cols = min(stop - at, width) if planar else width
            values = tile.load_part(zero, on.x, at, 0, 1, cols)
            deviation = (values if cols == width else first(values, cols, near)) - near
            u = deviation if forward else _passed(zero, on, at, cols)
            ones, twos = ones + u, twos + u * deviation
            if not planar:
                prefetch(zero, on.x, ahead, 0)
                if not forward:
                    prefetch(zero, on.dy, ahead, 0)
            at, ahead = at + (width if planar else block), ahead + width
        one, two = (
            tile.converted(first(zero, done, ones), sums),
            tile.converted(first(zero, done, twos), sums),
        )
        if forward:
            shift = tile.converted(near, sums) - tile.converted(centre, sums)
            rows, rest = divmod(pixels, width if planar else 1)
            moved = one + shift * tile.converted(first(zero + (rows + 1), rest, rows), sums)
            one, two = moved, two + shift * (one + moved)
        for place, total in (channel, one), (channel + pitch_of(on.layout.channels), two):
            if planar:
                sums[place] += lanes.total(total)
            else:
                tile.store(tile.load(total, sums, place, 0) + total, sums, place, 0)

    return add


def _summer(width: int, planar: bool, forward: bool) -> Kernel:
    add = _strip_adder(width, planar, forward)

    @inlined
    def add_up(on: Operands, band: int, share: int, span: Span) -> None:
        _, blocks, pixels, block, channels = on.layout
        sums = on.sums + span[0] // share * 2 * pitch_of(channels)
        plane, top = divmod(span[0], -(-pixels // band))
        top, channel = top * band, plane % blocks * block
        for _ in range(*span):
            start, rows = (plane * pixels + top) * block, min(band, pixels - top)
            for j in range(0, 1 if planar else block, width):
                back = 0 if planar else max(j + width - block, 0)  # so that the last strip is not ragged
                add(on, sums, channel + j - back, start + j - back, rows, start + (block + j) * rows, back)
            top += band
            if top >= pixels:
                plane, top, channel = plane + 1, 0, channel + block if channel + block < channels else 0

    return add_up


def _applier(width: int, planar: bool, forward: bool) -> Kernel:
    @inlined
    def factor(row: Pointer, at: int) -> Tile:
        zero = tile.zeros(row, 1, width)
        return lanes.filled(zero, row[at]) if planar else tile.load(zero, row, at, 0)

    @inlined
    def apply_to_tile(on: Operands, row: Pointer, pitch: int, at: int, cols: int) -> None:
        """The tile's first factor is row[0], and the others are `pitch` apart."""
        y = tile.zeros(on.x, 1, width)
        if forward or not on.is_plain:
            deviation = tile.load_part(y, on.x, at, 0, 1, cols) - factor(row, CENTRE * pitch)
            y = deviation * factor(row, SLOPE * pitch) + factor(row, OFFSET * pitch)
        if not forward:
            y = y + _passed(y, on, at, cols) * factor(row, GAIN * pitch)
        elif on.relu:
            y = lanes.maximum(y, 0.0)
            if not on.is_plain:
                passes = lanes.where(y > 0.0, 1, tile.zeros(np.int32, 1, width))
                tile.store_part(passes, on.mask, at, 0, 1, cols)
        tile.store_part(y, on.result, at, 0, 1, cols)

    @inlined
    def apply(on: Operands, span: Span) -> None:
        _, blocks, pixels, block, channels = on.layout
        size, pitch, turn = pixels * block, pitch_of(channels) if planar else block + width, width % block
        i, phase = span[0] // size % blocks, span[0] % block
        for start in range(span[0] - span[0] % size, span[1], size):
            row = on.table + i if planar else on.rings + i * FACTORS * pitch
            stop = min(start + size, span[1])
            for at in range(max(start, span[0]), stop, width):
                apply_to_tile(on, row + phase, pitch, at, min(stop - at, width))
                phase += turn - (block if phase + turn >= block else 0)
            i, phase = i + 1 if i + 1 < blocks else 0, 0

    return apply


@cache
def _compiled(strip_width: int, planar: bool, forward: bool) -> Kernel:
    width = strip_width if planar else 4 * LANES
    most = BAND * (4 if forward else 1)
    add_up, apply = _summer(strip_width, planar, forward), _applier(width, planar, forward)

    @kernel
    def run(
        team: Team, scratch: Array, x: Array, dy: Array, result: Array, mask: Array, mean: Array, variance: Array,
        scaleshift: Array, learnt: Array, layout: Layout, is_global: bool, relu: bool, epsilon: float,
    ) -> None:  # fmt: skip
        (images, blocks, pixels, block, channels), seats = layout, len(team)
        pitch, sums = pitch_of(channels), recast(pointer(scratch), np.float64)
        table, is_plain = (
            recast(sums + 2 * pitch * seats, np.float32),
            len(mask) == 0 if forward else is_global,
        )
        data = pointer(x), pointer(dy), pointer(result), pointer(mask)
        on = Operands(*data, table, table + FACTORS * pitch, sums, layout, relu, is_plain)
        given = pointer(variance), pointer(scaleshift)
        centres(table, on.x, pointer(mean), layout, forward and not is_global)
        if not is_global or len(learnt):
            for i in range(2 * pitch * seats):
                sums[i] = 0
            band = STRIP * width if planar else min(max(most // block, STRIP // 4), STRIP)
            count = images * blocks * -(-pixels // band)
            entry, record = native.bind(add_up, (on, band, -(-count // seats)))
            share_out(team, DYNAMIC, count, -(-count // seats), entry, record)
            for i in range(2 * pitch, 2 * pitch * seats, 2 * pitch):
                for j in range(2 * pitch):
                    sums[j] += sums[i + j]
        if forward:
            forward_factors(table, sums, pointer(mean), *given, layout, epsilon, is_global, len(mean) > 0)
        else:
            backward_factors(table, sums, *given, pointer(learnt), layout, epsilon, len(learnt) > 0)
        if not planar:
            wrap(table, on.rings, layout, width)
        count = images * blocks * pixels * block
        entry, record = native.bind(apply, (on,))
        share_out(team, DYNAMIC, count, -(-count // (seats * WIDEST)) * WIDEST, entry, record)

    floats, settings = any_array("f4", 1), (Layout(0, 0, 0, 0, 0), False, False, 0.0)
    return run.compile(
        (TEAM, SCRATCH, *[floats] * 3, any_array("u1", 1), *[floats] * 4, *map(typeof, settings))
    )
