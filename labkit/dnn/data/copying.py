"""Copying tensors from one format to another, bit for bit."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from labkit.dnn.core.desc import MemoryDesc
from labkit.dnn.data.boxes import padding_boxes, tensor_boxes
from labkit.dnn.data.moving import mover
from labkit.runtime.jit import Array
from labkit.runtime.team import Team

Copy = Callable[[Team, Array, Array], None]


@lru_cache(1024)
def copier(src: MemoryDesc, dst: MemoryDesc) -> Copy:
    """`copy(team, src_buffer, dst_buffer)`, which also zeroes dst's padding and derives what follows it."""
    if (src.shape, src.dtype) != (dst.shape, dst.dtype):
        raise ValueError(f"a copy cannot make {dst} of {src}")
    place, finish = placer(src, dst, [0] * dst.ndim), finisher(dst)
    if not dst.derived and dst.span == dst.size:
        return place

    def copy(team: Team, source: Array, target: Array) -> None:
        place(team, source, target)
        finish(team, target)

    return copy


def placer(src: MemoryDesc, dst: MemoryDesc, corner: Sequence[int]) -> Copy:
    """Like `copier`, for just the part of `dst` that starts at the index `corner`."""
    moves = [mover(box, dst.numpy_dtype.itemsize) for box in tensor_boxes(src, dst, corner)]

    def place(team: Team, source: Array, target: Array) -> None:
        for move in moves:
            move(team, source, target)

    return moves[0] if len(moves) == 1 else place


def finisher(dst: MemoryDesc) -> Callable[[Team, Array], None]:
    """`finish(team, dst_buffer)`, which zeroes the padding and derives what follows the tensor."""
    zero = np.zeros(1, dst.numpy_dtype)
    moves = [mover(box, zero.itemsize) for box in padding_boxes(dst)]

    def finish(team: Team, target: Array) -> None:
        for move in moves:
            move(team, zero, target)
        if dst.derived:
            dst.derived.derive(team, dst, target)

    return finish
