"""The direct gradient of weights and bias: a sum over all output pixels, shared out among the team.

A task is a block of dW over one part of the pixels. Each part has a sum of its own, and these are added in
order at the end. So the result does not depend on who took which task, and rounding errors stay small:
registers sum a chunk of pixels, a part sums its chunks, and the result sums the parts.
"""

import math
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numba import float32, typeof

from labkit.dnn.conv.gradient_kernels import KC, LANES, NR, SEAT, Image, add_columns, add_dense, add_depthwise
from labkit.dnn.conv.problem import Geometry, Weighted
from labkit.dnn.core import formats
from labkit.dnn.core.desc import MemoryDesc
from labkit.dnn.core.operation import Implementation, Run
from labkit.dnn.core.window import Axis, Window
from labkit.runtime import memory, native
from labkit.runtime.jit import Array, Kernel, Span, inlined, kernel
from labkit.runtime.memory import LINE, Pointer, View, any_array, pointer, recast
from labkit.runtime.team import DYNAMIC, Team, share_out
from labkit.tuned.gemm import MR, SLAB
from labkit.tuned.packing import share

PART = 32 * KC  # pixels
PARTIAL_SUMS = 2 << 20  # floats, beyond which parts grow longer instead of more
NONE = np.empty(0, np.float32)


class Tasks(NamedTuple):
    """dW is `groups` matrices of m × n, summed over k pixels. A task takes mc × nc of one, over `part` pixels."""

    groups: int
    m: int
    n: int
    k: int
    mc: int
    nc: int
    part: int
    parts: int


class Summation(NamedTuple):
    """The sums for one geometry, planned for so many threads. With no input channels it has only a bias."""

    geometry: Geometry
    threads: int

    @property
    def tasks(self) -> Tasks:
        """Threads divide the longer side of X, since parts repeat dW, and bands of rows repeat dY."""
        batch, groups, ic, n, window = self.geometry
        m, k = self.geometry.taps * ic, max(batch, 1) * math.prod(window.outputs(3))
        if self.geometry.is_depthwise:
            groups, n = 1, groups
        widest = SLAB // (4 * share(min(k, KC), 1, LANES) * NR) * NR
        nc = share(n, -(-n // widest), NR)
        blocks = groups * -(-n // nc)
        ways = 1 if blocks >= 8 * self.threads else self.threads // math.gcd(self.threads, blocks)
        parts = max(min(k // PART, PARTIAL_SUMS // (groups * (m + 1) * n)), 1)
        bands, parts = (1, share(parts, 1, ways)) if k > m else (ways, parts)
        part = -(-k // parts)
        return Tasks(groups, m, n, k, max(share(m, bands, MR), 1), nc, part, -(-k // part))

    @property
    def scratch_bytes(self) -> int:
        groups, m, n, *_, parts = self.tasks
        return LINE + 4 * (self.threads * SEAT + (parts - 1) * groups * (m + 1) * n)

    def prepare(self) -> Run:
        """`run(team, scratch, x, dy, dw, db)`, where NONE for db asks for no bias."""
        summer = _summer(add_depthwise if self.geometry.is_depthwise else add_dense)
        return partial(summer, self.tasks, self.geometry.window)


class Bundled(NamedTuple):
    """Groups too narrow to fill a tile, summed `size` at a time as one group whose diagonal is kept."""

    geometry: Geometry
    threads: int
    size: int

    @property
    def whole(self) -> Summation:
        (batch, groups, ic, oc, window), size = self.geometry, self.size
        return Summation(Geometry(batch, groups // size, size * ic, size * oc, window), self.threads)

    @property
    def scratch_bytes(self) -> int:
        groups, m, n, *_ = self.whole.tasks
        return self.whole.scratch_bytes + share(4 * groups * m * n, 1, LINE)

    def prepare(self) -> Run:
        (_, groups, ic, oc, _), size, taps = self.geometry, self.size, self.geometry.taps
        sum_whole, start = self.whole.prepare(), self.whole.scratch_bytes // 4

        def run(team: Team, scratch: Array, x: Array, dy: Array, dw: Array, db: Array) -> None:
            blocks = scratch.view(np.float32)[start : start + size * groups * taps * ic * oc]
            sum_whole(team, scratch, x, dy, blocks, db)
            diagonal = np.einsum("btgigo->bgtio", blocks.reshape(-1, taps, size, ic, size, oc))
            dw[: diagonal.size].reshape(diagonal.shape)[...] = diagonal

        return run


def _summation(geometry: Geometry, threads: int) -> Summation | Bundled:
    sizes = [size for size in range(2, NR // geometry.oc + 1) if geometry.groups % size == 0]
    if sizes and not geometry.is_depthwise:
        return Bundled(geometry, threads, sizes[-1])
    return Summation(geometry, threads)


def backward_weights(op: Weighted, threads: int) -> Implementation:
    """For a deconvolution, src and diff_dst change places, and so do the weights' inputs and outputs."""
    geometry, taps = op.geometry, formats.spatial(op.src.ndim - 2)
    matrix = taps + ("oi" if op.transposed else "io")
    form = taps + "igo" if geometry.is_depthwise else "g" * op.is_grouped + matrix
    weights, bias = _summation(geometry, threads), bias_gradient(op.dst, threads)

    def prepare() -> Run:
        sum_weights = weights.prepare()
        sum_bias = bias.prepare() if op.transposed and op.bias else None

        def run(
            team: Team, scratch: Array, src: Array, diff_dst: Array, diff_weights: Array, **more: Array
        ) -> None:
            db = more.get("diff_bias", NONE)
            if op.transposed:
                sum_weights(team, scratch, diff_dst, src, diff_weights, NONE)
            else:
                sum_weights(team, scratch, src, diff_dst, diff_weights, db)
            if sum_bias:
                sum_bias(team, scratch, NONE, diff_dst, NONE, db)

        return run

    name = "depthwise" if geometry.is_depthwise else "direct"
    scratch_bytes = max(weights.scratch_bytes, bias.scratch_bytes)
    return Implementation(name, *op.natives(op.weights.as_(form)), prepare, geometry.flops, scratch_bytes)


def bias_gradient(dst: MemoryDesc, threads: int) -> Summation:
    """The sum of each channel of a channels-last tensor."""
    batch, channels, *image = dst.shape
    return Summation(Geometry(batch * math.prod(image), 1, 0, channels, Window(*[Axis()] * 3)), threads)


@inlined
def _add_parts(total: Pointer, others: Pointer, count: int, size: int, span: Span) -> None:
    """Add to `total` `count` other arrays, which lie `size` apart."""
    for other in range(count):
        target, source = total + span[0], others + (other * size + span[0])
        for i in range(span[1] - span[0]):
            target[i] += source[i]


@cache
def _summer(add_chunk: Kernel) -> Kernel:
    is_depthwise = add_chunk is add_depthwise

    @inlined
    def work(tasks: Tasks, window: Window, arrays: Any, has_bias: bool, scratch: Array, seats: Span) -> None:
        """Take tasks until none is left. The first part is summed in place, and the others in `sums`."""
        (groups, m, n, k, mc, nc, part, parts), (x, dy, dw, db, sums) = tasks, arrays
        seat, size = recast(pointer(scratch), float32) + (LINE // 4 + seats[0] * SEAT), groups * m * n
        ic = m // (window.d.kernel * window.h.kernel * window.w.kernel)
        while True:
            task, band = divmod(native.fetch_add(scratch, 0, 1), max(-(-m // mc), 1))
            task, column = divmod(task, -(-n // nc))
            (index, g), j = divmod(task, groups), column * nc
            if index >= parts:
                return
            own = sums + (index - 1) * (size + groups * n)
            weights, bias = (own, own + size) if index else (dw, db)
            channel, step = (j, n) if is_depthwise else (g * ic, groups * ic)
            image = Image(x + channel, ic, step, window)
            right, block = View(dy + (g * n + j), groups * n, 1), View(weights + (g * m * n + j), n, 1)
            rows, cols = (band * mc, min(band * mc + mc, m)), min(nc, n - j)
            start, stop = index * part, min(index * part + part, k)
            kc = share(stop - start, -((start - stop) // KC), 1)
            for p in range(start, stop, kc):
                pixels = p, min(p + kc, stop)
                if m:
                    add_chunk(image, right, block, pixels, rows, cols, p > start, seat)
                if has_bias and band == 0:
                    add_columns(right, bias + (g * n + j), pixels, cols, p > start)

    @kernel
    def run(
        tasks: Tasks, window: Window, team: Team, scratch: Array, x: Array, dy: Array, dw: Array, db: Array
    ) -> None:
        sums = recast(pointer(scratch), float32) + (LINE // 4 + len(team) * SEAT)
        arrays = pointer(x), pointer(dy), pointer(dw), pointer(db), sums
        scratch[0] = 0  # the next task
        entry, record = native.bind(work, (tasks, window, arrays, len(db) > 0, scratch))
        share_out(team, DYNAMIC, len(team), 1, entry, record)
        size, channels = tasks.groups * tasks.m * tasks.n, tasks.groups * tasks.n
        for total, others, count in (
            (pointer(dw), sums, size),
            (pointer(db), sums + size, min(len(db), channels)),
        ):
            if tasks.parts > 1 and count:
                entry, record = native.bind(_add_parts, (total, others, tasks.parts - 1, size + channels))
                share_out(team, DYNAMIC, count, 4096, entry, record)

    plan = typeof(Tasks(*[0] * len(Tasks._fields))), typeof(Window(*[Axis()] * 3))
    return run.compile((*plan, memory.TEAM, memory.SCRATCH, *[any_array(np.float32, 1)] * 4))
