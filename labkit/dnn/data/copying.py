"""Copying a tensor from one format to another."""

import math
from collections.abc import Callable

import numpy as np

from labkit.dnn.core.desc import MemoryDesc
from labkit.runtime.jit import Array
from labkit.runtime.team import Team


def copier(src: MemoryDesc, dst: MemoryDesc) -> Callable[[Team, Array, Array], None]:
    """`copy(team, src_buffer, dst_buffer)`, which also zeroes dst's padding and derives what follows it."""

    def logical(desc: MemoryDesc, buffer: Array) -> tuple[Array, list[int]]:
        order = sorted(range(len(desc.parts)), key=lambda i: desc.parts[i].axis)
        padded = [math.prod(p.size for p in desc.parts if p.axis == axis) for axis in range(desc.ndim)]
        return desc.array(buffer).transpose(order), padded

    def copy(team: Team, source: Array, target: Array) -> None:
        (old, old_shape), (new, new_shape) = logical(src, source), logical(dst, target)
        values = old.reshape(old_shape)[tuple(map(slice, src.shape))]
        padding = [(0, padded - size) for padded, size in zip(new_shape, dst.shape, strict=True)]
        new[...] = np.pad(values, padding).reshape(new.shape)
        if dst.derived:
            dst.derived.derive(team, dst, target)

    return copy
