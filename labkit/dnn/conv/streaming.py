"""The inner product of a small batch, whose time goes into reading the weights.

Memory serves several streams faster than one, so three panels are read side by side. The first images bring a
stretch of them into L1, where the others find it; and meanwhile they all fetch the next stretch.

    a task     three panels of weights, each [input, output channel]
    L1         a stretch of them, and the sums of every image
    registers  for each panel, a tile of two images × output channels
"""

from functools import cache

import numpy as np
from numba import types

from labkit.dnn.conv.epilogue import Epilogue
from labkit.dnn.conv.problem import Weighted
from labkit.dnn.core import formats
from labkit.dnn.core.attr import Attr
from labkit.dnn.core.operation import Implementation, Run
from labkit.runtime import cpu, native, tile
from labkit.runtime.algebra import rank1
from labkit.runtime.jit import Array, Kernel, Matrix, Span, inlined, kernel
from labkit.runtime.memory import TEAM, Pointer, View, any_array, pointer, prefetch, room, view
from labkit.runtime.team import DYNAMIC, Team, share_out
from labkit.tuned.gemm import VECTORS

CACHED = cpu.caches()[-1].size // 8  # bytes of weights that are likely to stay there from run to run
FEW, MOST = 4, 16  # images, with such weights and with larger ones
STREAMS = 3
WIDTH = VECTORS * cpu.SIMD.width // 4  # of a panel
SUMS = STREAMS * WIDTH
STRETCH = 512 // WIDTH  # inputs


def streaming(op: Weighted, attr: Attr) -> Implementation | None:
    """This implementation of an inner product, if it applies."""
    batch, _, ic, oc, _ = op.geometry
    most = FEW if 4 * op.weights.size <= CACHED else MOST
    if op.is_int8 or not op.is_forward or batch > most or oc < SUMS:
        return None
    epilogue, packed = Epilogue(op, attr), op.weights.as_(f"O{formats.spatial(op.src.ndim - 2)}i{WIDTH}o")
    depth = ic * op.geometry.taps

    def prepare() -> Run:
        multiply = _multiplier(epilogue.finish)
        return lambda team, scratch, src, weights, dst, bias=None: multiply(
            team, src, weights, dst, epilogue.tail(bias), batch, oc, depth
        )

    return Implementation("streaming", *op.natives(packed), prepare, op.geometry.flops, 0, epilogue.updates)


@inlined
def _add_stretch(
    sums: Pointer, images: View, panels: tuple[Pointer, ...], length: int, soon: Pointer
) -> None:
    """Add the products of so many inputs to two rows of `sums`, while fetching as many rows from `soon`."""
    (a, b, c), like, row = panels, tile.zeros(sums, 2, WIDTH), tile.zeros(sums, 1, WIDTH)
    left, middle = tile.load(like, sums, 0, SUMS), tile.load(like, sums, WIDTH, SUMS)
    right = tile.load(like, sums, 2 * WIDTH, SUMS)
    for k in range(length):
        prefetch(row, soon, k * WIDTH, 0)
        left = rank1(left, images.data, k, images.down, tile.load(row, a, k * WIDTH, 0))
        middle = rank1(middle, images.data, k, images.down, tile.load(row, b, k * WIDTH, 0))
        right = rank1(right, images.data, k, images.down, tile.load(row, c, k * WIDTH, 0))
    tile.store(left, sums, 0, SUMS)
    tile.store(middle, sums, WIDTH, SUMS)
    tile.store(right, sums, 2 * WIDTH, SUMS)


@cache
def _multiplier(finish: Kernel) -> Kernel:
    @inlined
    def work(
        operands: tuple[Pointer, Pointer, Pointer, View], m: int, n: int, depth: int, tasks: Span
    ) -> None:
        src, weights, dst, tail = operands
        sums, row = room(tile.zeros(src, MOST, SUMS)), tile.zeros(src, 1, WIDTH)
        for task in range(*tasks):
            first, last = task * SUMS, (n - 1) & -WIDTH  # a stream with no panel of its own reads the last
            second, third = min(first + WIDTH, last), min(first + 2 * WIDTH, last)
            for j in range(0, (m + m % 2) * SUMS, WIDTH):
                tile.store(row, sums, j, 0)
            for k in range(0, depth, STRETCH):
                stretch = weights + k * WIDTH
                panels = stretch + first * depth, stretch + second * depth, stretch + third * depth
                for i in range(0, m, 2):
                    images = View(src + (i * depth + k), depth * (i + 1 < m), 1)
                    soon = panels[i // 2 % STREAMS] + STRETCH * WIDTH
                    _add_stretch(sums + i * SUMS, images, panels, min(STRETCH, depth - k), soon)
            for i in range(m):
                for j in range(first, min(first + SUMS, n), WIDTH):
                    finish(
                        tile.load(row, sums, i * SUMS + j - first, 0), tail, dst, i * n + j, 0, j, 1, n - j
                    )

    @kernel
    def multiply(
        team: Team, src: Array, weights: Array, dst: Array, tail: Matrix, m: int, n: int, depth: int
    ) -> None:
        operands = pointer(src), pointer(weights), pointer(dst), view(tail)
        entry, record = native.bind(work, (operands, m, n, depth))
        share_out(team, DYNAMIC, -(-n // SUMS), 1, entry, record)

    return multiply.compile((TEAM, *[any_array(np.float32, 1)] * 3, any_array(np.float32), *[types.intp] * 3))
