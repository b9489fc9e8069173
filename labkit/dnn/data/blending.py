"""The kernel that converts, scales and adds: dst = Q(Σ scaleᵢ × srcᵢ), for dense tensors of one layout.

A tile of the sum stays in registers while every term streams past, so it is rounded once, and dst may be
one of the terms. Types are told apart as it runs, so that one compiled kernel serves them all.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from labkit.dnn.core.desc import DTYPES
from labkit.dnn.data.moving import AHEAD
from labkit.dnn.data.several import launcher
from labkit.runtime import cpu, native, tile
from labkit.runtime.jit import Array, Kernel, Span, inlined, kernel
from labkit.runtime.memory import Pointer, pointer, pointer_at, prefetch
from labkit.runtime.rounding import quantized
from labkit.runtime.team import DYNAMIC, Team, share_out
from labkit.tuned.packing import share

TYPES = "f32", "s32", "s8", "u8"
F32, S32, S8, U8 = range(4)
SHORTEST_RUN, TASK = 128, 4096  # elements


def blender(
    dtypes: Sequence[str], shape: Sequence[int], scales: Sequence[Any], down: bool = False
) -> Callable[..., None]:
    """`blend(team, (*srcs, dst))`, for buffers of these types that hold C-contiguous arrays of this shape.

    There is a scale for each source. The first may be an array that broadcasts to `shape`.
    """
    table, run = _spread(np.asarray(scales[0], np.float32), shape)
    factors, kinds = np.array([1, *scales[1:]], np.float32), np.array([TYPES.index(name) for name in dtypes])
    is_whole = "f32" not in dtypes and not (table % 1).any() and not (factors % 1).any()
    blend = _kernel(np.float64 if is_whole and "s32" in dtypes else np.float32, down)  # which has 24 bits
    return launcher(
        blend, [DTYPES[name].itemsize for name in dtypes], math.prod(shape), kinds, factors, table, run
    )


def _spread(scales: Array, shape: Sequence[int]) -> tuple[Array, int]:
    """A table and a run, such that element e has the scale table[e // run % len(table)]."""
    varying = [axis for axis, size in enumerate(scales.shape) if size > 1]
    if not varying:
        return scales.reshape(1), math.prod(shape)
    first, stop = varying[0], varying[-1] + 1
    run = math.prod(shape[stop:])
    table = np.broadcast_to(scales.reshape(scales.shape[first:stop]), shape[first:stop]).flatten()
    if run >= SHORTEST_RUN:
        return table, run
    return np.tile(table.repeat(run), SHORTEST_RUN if table.size * run < SHORTEST_RUN else 1), 1


@inlined
def _load(like: Any, place: int, kind: int, at: int) -> Any:
    if kind == F32:
        prefetch(like, pointer_at(place + AHEAD, np.float32), at, 0)
        return tile.load(like, pointer_at(place, np.float32), at, 0)
    if kind == S32:
        return tile.load(like, pointer_at(place, np.int32), at, 0)
    if kind == S8:
        return tile.load(like, pointer_at(place, np.int8), at, 0)
    return tile.load(like, pointer_at(place, np.uint8), at, 0)


@inlined
def _store(values: Any, place: int, kind: int, at: int, down: bool) -> None:
    words, signed, unsigned = (
        pointer_at(place, np.int32),
        pointer_at(place, np.int8),
        pointer_at(place, np.uint8),
    )
    if kind == F32:
        prefetch(values, pointer_at(place + AHEAD, np.float32), at, 0)
        tile.store(values, pointer_at(place, np.float32), at, 0)
    elif kind == S32:
        tile.store(quantized(values, words, down), words, at, 0)
    elif kind == S8:
        tile.store(quantized(values, signed, down), signed, at, 0)
    else:
        tile.store(quantized(values, unsigned, down), unsigned, at, 0)


@cache
def _kernel(real: Any, down: bool) -> Kernel:
    wide = 8 * cpu.SIMD.width // np.dtype(real).itemsize

    @inlined
    def tiles(like: Any, width: int, terms: Any, scales: Pointer, varies: bool, at: int, stop: int) -> int:
        """Do as many whole tiles as fit, and return where they end."""
        count, addresses, kinds, factors = terms
        src, src_kind, dst, dst_kind = addresses[0], kinds[0], addresses[count], kinds[count]
        while at + width <= stop:
            total = _load(like, src, src_kind, at)
            total = total * tile.load(like, scales, at, 0) if varies else total * scales[0]
            for i in range(1, count):
                total = total + _load(like, addresses[i], kinds[i], at) * factors[i]
            _store(total, dst, dst_kind, at, down)
            at += width
        return at

    @inlined
    def work(terms: Any, table: Pointer, length: int, run: int, elements: Span) -> None:
        (at, last), varies, like = elements, run == 1, pointer_at(0, real)
        period = length if varies else run
        while at < last:
            start = at - at % period
            scales, stop = table + (-start if varies else at // run % length), min(start + period, last)
            at = tiles(tile.zeros(like, 1, wide), wide, terms, scales, varies, at, stop)
            at = tiles(tile.zeros(like, 1, 8), 8, terms, scales, varies, at, stop)
            at = tiles(tile.zeros(like, 1, 1), 1, terms, scales, varies, at, stop)

    @kernel
    def blend(
        team: Team, addresses: Array, size: int, kinds: Array, factors: Array, table: Array, run: int
    ) -> None:
        terms = len(factors), pointer(addresses), pointer(kinds), pointer(factors)
        entry, record = native.bind(work, (terms, pointer(table), len(table), run))
        share_out(team, DYNAMIC, size, share(size, len(team), TASK), entry, record)

    return blend
