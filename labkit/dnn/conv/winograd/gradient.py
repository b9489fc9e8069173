"""Winograd's algorithm backward to the weights: dW = Gᵀ (Σ Bᵀ x B ⊙ A dy Aᵀ) G, summed over the tiles.

    a task     mc input channels and nc output channels, over one part of the tiles
    L2 or L3   its sums, [plane][input][output], and the planes of a block of tiles, [plane][tile][channel]
    L1         a panel of one plane of dy

The sums are contracted once, at the task's end, and the parts are added in order. Every tile has a share in
every gradient, so unless all are tame (finite, and too small to overflow) the direct algorithm does the whole pass.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import typeof, types

from labkit.dnn.conv.gradient import NONE, backward_weights, bias_gradient
from labkit.dnn.conv.problem import Weighted
from labkit.dnn.conv.winograd import stages
from labkit.dnn.conv.winograd.stages import CHUNK, KC, NR, STAGE, WORDS, odd_lines
from labkit.dnn.conv.winograd.tiles import Cut, count_tiles, cuts, label, locate
from labkit.dnn.core.operation import Implementation, Run
from labkit.runtime import native, tile
from labkit.runtime.jit import Array, Kernel, Span, inlined, kernel
from labkit.runtime.memory import SCRATCH, TEAM, Pointer, View, any_array, corner, pointer, recast
from labkit.runtime.team import DYNAMIC, Team, share_out
from labkit.tuned.packing import Format


class Job(NamedTuple):
    """All that the kernel knows of a problem. Strides and places are in words."""

    shape: Span  # the spans
    src: tuple[Cut, Cut]
    dst: tuple[Cut, Cut]
    channels: tuple[int, int, int]  # groups, and the inputs and outputs of each
    tiles: int
    task: tuple[int, int, int, int]  # mc, nc, the tiles in a block, and the count of parts
    strides: tuple[int, int, int]  # of a row of x, one of dy or of the sums, and a plane of all three
    places: Span  # in scratch, of the first seat and between seats


@cache
def _summer(taps: int, job_type: Any) -> Kernel:
    expand_x, expand_dy = (stages.expander(name, taps, types.float32) for name in ("inputs", "outputs"))
    contract, multiply = stages.contractor("weights", taps, False), stages.multiplier(Format(np.float32))

    @inlined
    def sum_tiles(x: Pointer, dy: Pointer, m: int, n: int, tiles: Span, stage: Pointer, job: Job) -> bool:
        """Leave the sums after the stage, and return whether the tiles were tame."""
        (groups, ic, oc), (mc, _, block, _), (x_row, row, plane) = job.channels, job.task, job.strides
        sums, shape, down = stage + STAGE, job.shape, job.shape[1] * plane
        y, v = sums + mc * row, sums + (mc + block) * row
        for first in range(tiles[0], tiles[1], block):
            count = min(block, tiles[1] - first)
            for t in range(count):
                place = locate(x, groups * ic, job.src[0], job.src[1], first + t)
                if not expand_x(place, m, shape, stage, View(v + t * x_row, down, plane)):
                    return False
                place = locate(dy, groups * oc, job.dst[0], job.dst[1], first + t)
                if not expand_dy(place, n, shape, stage, View(y + t * row, down, plane)):
                    return False
            for p in range(0, shape[0] * down, plane):
                a, b, c = View(v + p, 1, x_row), View(y + p, row, NR), View(sums + p, row, 1)
                sizes, nothing = (m, -(-n // NR), count, KC), recast(x, types.uint8)
                multiply(a, b, c, sizes, first > tiles[0], b.data + plane, nothing, 0)
        return True

    @inlined
    def work(x: Pointer, dy: Pointer, dw: Pointer, job: Job, scratch: Array, seats: Span) -> None:
        (groups, ic, oc), (mc, nc, _, parts), (_, row, plane) = job.channels, job.task, job.strides
        stage = recast(pointer(scratch), types.float32) + (job.places[0] + seats[0] * job.places[1])
        while not scratch[1]:
            task, j = divmod(native.fetch_add(scratch, 0, 1), (oc + nc - 1) // nc)
            matrix, i = divmod(task, (ic + mc - 1) // mc)
            (part, g), i, j = divmod(matrix, groups), i * mc, j * nc
            if part >= parts:
                return
            m, n = min(mc, ic - i), min(nc, oc - j)
            tiles = job.tiles * part // parts, job.tiles * (part + 1) // parts
            if not sum_tiles(x + (g * ic + i), dy + (g * oc + j), m, n, tiles, stage, job):
                scratch[1] = 1
            target = View(dw + ((matrix * taps * taps * ic + i) * oc + j), taps * ic * oc, ic * oc)
            for r in range(m):
                for first in range(0, n, CHUNK):
                    planes = View(stage + (STAGE + r * row + first), job.shape[1] * plane, plane)
                    window = contract(planes, min(CHUNK, n - first), job.shape, stage)
                    for c in range(first, min(first + CHUNK, n), NR):
                        for k in range(taps):
                            line = tile.load(
                                tile.zeros(dw, taps, NR), corner(window, k, 0).data, c - first, CHUNK
                            )
                            tile.store_part(
                                line, corner(target, k, 0).data, r * oc + c, target.across, taps, n - c
                            )

    @kernel
    def add_up(team: Team, scratch: Array, x: Array, dy: Array, dw: Array, job: Job) -> bool:
        """Write a dW for each part, and return whether all of the tiles were tame."""
        scratch[0] = scratch[1] = 0  # the next task, and whether a tile was not tame
        entry, record = native.bind(work, (pointer(x), pointer(dy), pointer(dw), job, scratch))
        share_out(team, DYNAMIC, len(team), 1, entry, record)
        return not scratch[1]

    return add_up.compile((TEAM, SCRATCH, *[any_array(np.float32, 1)] * 3, job_type))


def gradient(
    op: Weighted, threads: int, shape: Span, mc: int, nc: int, block: int, parts: int
) -> Implementation:
    """A backward_weights pass, on tiles that span `shape`."""
    (_, groups, ic, oc, _), taps, size = op.geometry, op.weights.shape[-1], op.weights.size
    direct, bias = backward_weights(op, threads), bias_gradient(op.dst, threads)
    src, dst = cuts(op, shape)
    x_row, row = odd_lines(mc), odd_lines(nc)
    plane = odd_lines((mc + block) * row + block * x_row)
    places = WORDS + odd_lines(parts * size * (parts > 1)), STAGE + math.prod(shape) * plane + stages.GAP
    tiles, task = count_tiles(op, shape), (mc, nc, block, parts)
    job = Job(shape, src, dst, (groups, ic, oc), tiles, task, (x_row, row, plane), places)

    def prepare() -> Run:
        add_up, fallback = _summer(taps, typeof(job)), cache(direct.prepare)
        add_bias = bias.prepare() if op.bias else None

        def run(
            team: Team, scratch: Array, src: Array, diff_dst: Array, diff_weights: Array, **more: Array
        ) -> None:
            sums = scratch.view(np.float32)[WORDS : WORDS + parts * size] if parts > 1 else diff_weights
            if not add_up(team, scratch, src, diff_dst, sums, job):
                fallback()(team, scratch, src, diff_dst, diff_weights, **more)
                return
            if parts > 1:
                np.add.reduce(sums.reshape(parts, size), out=diff_weights[:size])
            if add_bias:
                add_bias(team, scratch, NONE, diff_dst, NONE, more["diff_bias"])

        return run

    nbytes = max(4 * (places[0] + threads * places[1]), direct.scratch_bytes, bias.scratch_bytes)
    return Implementation(label(shape, taps), direct.inputs, direct.outputs, prepare, direct.flops, nbytes)
