"""The operators that only move the numbers of a computed tensor, or tell its shape."""

from typing import Any

import numpy as np

from labkit import dnn
from labkit.dnn.core import formats
from labkit.dnn.core.desc import MemoryDesc
from labkit.dnn.data.axes import axis_of
from labkit.dnn.network.constants import RESHAPINGS, Batch
from labkit.dnn.network.graph import Graph, Tensor, plain
from labkit.dnn.network.limits import known
from labkit.runtime.jit import Array


def concat(g: Graph, *parts: Any, axis: int) -> Tensor:
    srcs = [g.laid(x if isinstance(x, Tensor) else _fixed(g, known(x, "part"))) for x in parts]
    if (axis := axis_of(axis, srcs[0].ndim)) == 0:
        g.mix("concatenating")
    return g.add(dnn.Concat([x.desc for x in srcs], axis), srcs)


def transpose(g: Graph, x: Tensor, *, perm: Any = None) -> Tensor:
    """The same buffer, under the format in which its axes then lie."""
    shape = _hollow(x.shape).transpose(perm).shape
    axes = [axis_of(axis, x.ndim) for axis in perm or reversed(range(x.ndim))]
    if axes[0]:
        g.mix("transposing")
    letters = (formats.row_major(x.ndim)[axes.index(axis)] for axis in formats.parse(x.desc.format).order)
    return Tensor(MemoryDesc(shape, "f32", "".join(letters)), x)


def reshaping(operator: str, g: Graph, x: Tensor, *settings: Any, **attributes: Any) -> Tensor:
    """Flatten, Reshape, Squeeze or Unsqueeze. With a free batch, a second image must only lengthen axis 0."""

    def shape_for(images: int) -> tuple[int, ...]:
        given = [known(s, "shape or axes", None) for s in settings if s is not None]
        sizes = [[n.times * images if isinstance(n, Batch) else n for n in s.ravel()] for s in given]
        return RESHAPINGS[operator](_hollow(g.sized(x.desc, images).shape), *sizes, **attributes).shape

    shape = shape_for(g.batch)
    if g.is_free and operator == "Reshape" and shape[:1] == (1,) == tuple(settings[0][:1]):
        g.fixed_by = g.fixed_by or f"its Reshape node {g.node!r}"
    elif g.is_free and (not shape or shape_for(2) != (2 * shape[0], *shape[1:])):
        g.mix("reshaping")
    return g.reshaped(x, shape)


def shape_of(g: Graph, x: Any, *, start: int = 0, end: int | None = None) -> Array:
    is_free = g.is_free and isinstance(x, Tensor)
    return np.array([Batch(x.shape[0]), *x.shape[1:]] if is_free else np.int64(x.shape))[start:end]


def _fixed(g: Graph, value: Array) -> Tensor:
    g.mix(f"repeating a constant of shape {value.shape}")
    return plain(value.shape, value)


def _hollow(shape: tuple[int, ...]) -> Array:
    """An array that takes no memory, for NumPy to work out shapes on."""
    return np.broadcast_to(False, shape)
