"""What happens to a tile of sums on its way to dst: bias, scales, post-ops, rounding and saturation.

A tile's columns are channels. A sum followed by a clamp, such as ReLU, is done in registers; any other chain
of post-ops is interpreted, on a copy of the tile in L1. All of the settings travel in one small matrix, the
tail, so that a kernel is compiled for each type of dst and not for each Attr.
"""

import math
import threading
from functools import cache
from typing import Any

import numpy as np

from labkit.dnn.conv.problem import Weighted
from labkit.dnn.core.attr import FUNCTIONS, Attr, PostEltwise, PostSum
from labkit.dnn.core.operation import Unsupported
from labkit.dnn.layers.functions import apply
from labkit.runtime import lanes, tile
from labkit.runtime.jit import Array, Kernel, Matrix, inlined, kernel
from labkit.runtime.memory import Pointer, View, room
from labkit.runtime.rounding import store_quantized

SETTINGS, BIAS, SCALES = range(3)  # the tail's rows
ROUNDS_DOWN, HAS_BIAS, HAS_SCALES, HAS_SUM, SUM_SCALE, HAS_CLAMP, LEAST, MOST, STEPS, CHAIN = range(10)
SUM = -1  # each step of the chain is (this or an index into FUNCTIONS, alpha, beta, scale)
MARGIN = 128  # columns after the last channel, so that a ragged tile's are there to be read


class Epilogue:
    """The epilogue of a forward pass, or the plain store of a backward one.

    A kernel calls `finish(sums, view(tail), dst, at, step, channel, rows, cols)`, which is `tile.store_part`
    for float32 or int32 sums whose first column is `channel`. `tail(bias)` is asked for in each run.
    """

    def __init__(self, op: Weighted, attr: Attr) -> None:
        if attr.mask not in (0, 2):
            raise Unsupported(f"{op.kind} takes a mask of 0, or 2 for each output channel, not {attr.mask}")
        dst = op.dst if op.is_forward else op.src
        self.updates = ("dst",) if attr.sums else ()
        self._channels = dst.shape[1]
        self._scales = attr.scales_for(dst.shape).ravel()
        is_exact = dst.dtype == "s32" and not attr.used & {"scales", "post_ops"}
        self.dtype = np.dtype(np.float64 if is_exact else np.float32)  # the tail's; float64 holds any int32
        self._settings = _settings(attr)
        self._settings[HAS_BIAS] = op.is_forward and op.bias is not None
        self._variant = is_exact, bool(self._settings[STEPS])
        self._own = _Own()

    @property
    def finish(self) -> Kernel:
        return _finisher(*self._variant)

    def tail(self, bias: Array | None) -> Matrix:
        own, channels = self._own, self._channels
        if own.tail is None:
            own.tail = np.zeros((3, channels + MARGIN), self.dtype)
            own.tail[SETTINGS, : len(self._settings)] = self._settings
            own.tail[SCALES, :channels], own.bias = self._scales, own.tail[BIAS, :channels]
        if bias is not None:
            own.bias[...] = bias if len(bias) == channels else bias[:channels]
        return own.tail


class _Own(threading.local):
    """A tail for each Python thread, since several may run one plan at once, each with its own bias."""

    tail: Any = None
    bias: Any = None


def _settings(attr: Attr) -> list[float]:
    settings, chain = [0.0] * CHAIN, list(attr.post_ops)
    settings[ROUNDS_DOWN], settings[HAS_SCALES] = attr.rounding == "down", "scales" in attr.used
    if chain and isinstance(chain[0], PostSum):
        settings[HAS_SUM], settings[SUM_SCALE] = True, chain.pop(0).scale
    if chain and (bounds := _bounds(chain[-1])):
        settings[HAS_CLAMP], settings[LEAST], settings[MOST] = True, *bounds
        chain.pop()
    settings[STEPS] = len(chain)
    for op in chain:
        step = (SUM, 0, 0) if isinstance(op, PostSum) else (FUNCTIONS.index(op.algorithm), op.alpha, op.beta)
        settings += [*step, op.scale]
    return settings


def _bounds(op: PostSum | PostEltwise) -> tuple[float, float] | None:
    """The range to which a post-op clamps, if that is all that it does."""
    if isinstance(op, PostSum) or op.scale != 1:
        return None
    if op.algorithm == "bounded_relu":
        return 0.0, op.alpha
    return (0.0, math.inf) if op.algorithm == "relu" and not op.alpha else None


@kernel
def _interpret(settings: Pointer, values: Pointer, old: Pointer, count: int) -> None:
    like = lanes.registers(values, 1, 1)
    for i in range(int(settings[STEPS])):
        step = settings + (CHAIN + 4 * i)
        for at in range(0, count, lanes.count(like)):
            t = tile.load(like, values, at, 0)
            if step[0] == SUM:
                t = t + tile.load(like, old, at, 0) * step[3]
            else:
                t = apply(int(step[0]), t, step[1], step[2]) * step[3]
            tile.store(t, values, at, 0)


@cache
def _finisher(is_exact: bool, has_chain: bool) -> Kernel:
    @inlined
    def finish(
        sums: Any, tail: View, dst: Pointer, at: int, step: Any, channel: int, rows: int, cols: int
    ) -> None:
        settings = tail.data
        if is_exact and not settings[HAS_BIAS]:
            tile.store_part(sums, dst, at, step, rows, cols)
            return
        t = tile.converted(sums, settings)
        t = t + tile.load(t, settings, BIAS * tail.down + channel, 0)
        if not is_exact:
            if settings[HAS_SCALES]:
                t = t * tile.load(t, settings, SCALES * tail.down + channel, 0)
            if settings[HAS_SUM]:
                t = t + tile.load_part(t, dst, at, step, rows, cols) * settings[SUM_SCALE]
            if has_chain:
                values, old, width = room(t), room(t), lanes.count(t)
                tile.store(t, values, 0, width)
                tile.store(tile.load_part(t, dst, at, step, rows, cols), old, 0, width)
                _interpret(settings, values, old, rows * width)
                t = tile.load(t, values, 0, width)
            if settings[HAS_CLAMP]:
                t = lanes.minimum(lanes.maximum(t, settings[LEAST]), settings[MOST])
        store_quantized(t, dst, at, step, rows, cols, settings[ROUNDS_DOWN] != 0)

    return finish
