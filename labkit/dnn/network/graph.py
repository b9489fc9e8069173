"""A network as a list of layers, each of which is one primitive, and the tensors that pass between them.

Shapes are those of the model's own batch size, or of one image if it leaves that free. Unless a layer mixes
images, the first axis of every tensor grows with the batch, and so the same layers serve any part of one.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from labkit.dnn.core import formats
from labkit.dnn.core.attr import Attr, PostEltwise, PostSum
from labkit.dnn.core.desc import MemoryDesc
from labkit.dnn.core.engine import Engine
from labkit.dnn.core.operation import Unsupported
from labkit.dnn.core.plan import PrimitiveDesc
from labkit.dnn.data.reorder import Reordering
from labkit.runtime.jit import Array


@dataclass(eq=False)
class Tensor:
    desc: MemoryDesc
    viewed: "Tensor | None" = None  # the tensor whose numbers these are, under another shape
    unshaped: "Tensor | None" = None  # the one that this is a reshaping of
    value: Array | None = None  # of a constant

    @property
    def shape(self) -> tuple[int, ...]:
        return self.desc.shape

    @property
    def ndim(self) -> int:
        return self.desc.ndim

    @property
    def base(self) -> "Tensor":
        return self.viewed.base if self.viewed else self


@dataclass(eq=False)
class Layer:
    """`op` from `srcs` to `dst`. Its `parameters` are arrays, until they are packed into Memory."""

    nodes: list[str]
    op: Any
    srcs: list[Tensor]
    dst: Tensor
    parameters: dict[str, Any]
    post_ops: list[PostSum | PostEltwise] = field(default_factory=list)
    addend: Tensor | None = None  # what a PostSum adds, and dst overwrites

    @property
    def reads(self) -> list[Tensor]:
        return [tensor.base for tensor in (*self.srcs, self.addend) if tensor]


class Graph:
    def __init__(self, engine: Engine, opset: int, shapes: dict[str, Any]) -> None:
        batches = {shape[0] for shape in shapes.values()}
        if not batches or (None in batches and len(batches) > 1):
            raise Unsupported("a model needs inputs, and all or none of them must have a free batch size")
        self.engine, self.opset = engine, opset
        self.is_free = None in batches
        self.fixed_by = "" if self.is_free else "the shape of its input"
        self.mixes_images = len(batches) > 1
        self.inputs = {name: plain((shape[0] or 1, *shape[1:])) for name, shape in shapes.items()}
        self.batch = next(iter(self.inputs.values())).shape[0]
        self.layers: list[Layer] = []
        self.outputs: list[Tensor] = []
        self.node = ""  # the one being traced
        self._copies: dict[tuple[Tensor, str], Tensor] = {}

    def add(self, op: Any, srcs: Sequence[Tensor], **parameters: Array) -> Tensor:
        """Append a layer, and return its result."""
        dst = Tensor(PrimitiveDesc(op, self.engine).dst)
        self.layers.append(Layer([self.node], op, list(srcs), dst, parameters))
        return dst

    def laid(self, x: Tensor, form: str | None = None) -> Tensor:
        """`x` in a format, by default channels last: itself if it can be, or else its one copy."""
        desc = x.desc.as_(form or formats.channels_last(x.ndim))
        if desc != x.desc and (x, desc.format) not in self._copies:
            self._copies[x, desc.format] = self.add(Reordering(x.desc, desc), [x])
        return self._copies.get((x, desc.format), x)

    def reshaped(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        if tuple(shape) == x.shape:
            return x
        if math.prod(shape) != x.desc.size:
            raise ValueError(f"shape {x.shape} cannot become {tuple(shape)}")
        desc = plain(shape).desc
        if desc.shape[0] % self.batch:
            self.mix("reshaping")
        return Tensor(desc, self.laid(x, formats.row_major(x.ndim)), x.unshaped or x)

    def mix(self, how: str) -> None:
        """Note that the images of a batch can no longer be run apart."""
        if self.is_free:
            raise Unsupported(f"{how} across the batch axis is not supported while the batch size is free")
        self.mixes_images = True

    def sized(self, desc: MemoryDesc, images: int) -> MemoryDesc:
        """A tensor's descriptor, for so many images."""
        return replace(desc, shape=(desc.shape[0] * images // self.batch, *desc.shape[1:]))

    def plan(self, layer: Layer, images: int) -> PrimitiveDesc:
        srcs = [self.sized(src.desc, images) for src in layer.srcs]
        changes: dict[str, Any] = {"srcs": srcs} if hasattr(layer.op, "srcs") else {"src": srcs[0]}
        if hasattr(layer.op, "dst"):
            changes["dst"] = self.sized(layer.dst.desc, images)
        return PrimitiveDesc(layer.op.replace(**changes), self.engine, Attr(post_ops=layer.post_ops))


def plain(shape: Sequence[int], value: Array | None = None) -> Tensor:
    """A C-contiguous tensor."""
    return Tensor(MemoryDesc(tuple(shape), "f32", formats.row_major(len(shape))), value=value)
