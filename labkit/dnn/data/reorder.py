"""Reorder: a tensor, copied into another format, and perhaps scaled and rounded into another type."""

from dataclasses import dataclass
from typing import Any

from labkit.dnn.core import formats
from labkit.dnn.core.attr import Attr, PostSum
from labkit.dnn.core.checks import checked
from labkit.dnn.core.desc import DTYPES, MemoryDesc
from labkit.dnn.core.memory import Memory
from labkit.dnn.core.operation import Implementation, Operation, Run, Unsupported, dimensions, tensor
from labkit.dnn.core.plan import PrimitiveDesc
from labkit.dnn.core.primitive import Primitive, source
from labkit.dnn.data.axes import unblocked
from labkit.dnn.data.blending import blender
from labkit.dnn.data.copying import copier

IN_PLACE = [("src", "dst")]


@dataclass(frozen=True)
class Reordering(Operation):
    """The operation that a `Reorder` does: dst = Q(scales × src + β × dst), with β from a PostSum."""

    kind = "reorder"
    props = ("inference",)
    attributes = frozenset({"scales", "mask", "rounding", "post_ops"})

    src: MemoryDesc
    dst: MemoryDesc

    def __post_init__(self) -> None:
        super().__post_init__()
        tensor(self.dst, "dst", DTYPES, tensor(self.src, "src", DTYPES).shape)

    @property
    def problem(self) -> str:
        return dimensions(self.src)

    def implement(self, threads: int, attr: Attr, hint: Implementation | None) -> Implementation:
        if not all(isinstance(op, PostSum) for op in attr.post_ops):
            raise Unsupported("a reorder takes no post_ops but PostSum")
        scales, beta = attr.scales_for(self.src.shape), sum(op.scale for op in attr.post_ops)
        if self.src.dtype != self.dst.dtype or beta or (scales != 1).any():
            return self._converting(scales, beta, attr.rounding == "down")

        def prepare() -> Run:
            copy = copier(self.src, self.dst)
            return lambda team, scratch, src, dst: copy(team, src, dst)

        return Implementation("copy", {"src": self.src}, {"dst": self.dst}, prepare, in_place=IN_PLACE)

    def _converting(self, scales: Any, beta: float, down: bool) -> Implementation:
        """The arithmetic is done in one format, and the plan stages the tensor that has fewer bytes to move."""
        narrows = self.src.numpy_dtype.itemsize > self.dst.numpy_dtype.itemsize * (2 if beta else 1)
        form = self.src.format if narrows else self.dst.format
        if scales.size > 1:
            form = unblocked(self.src.as_(form))
            scales = scales.transpose(formats.parse(form).order)
        src, dst = self.src.as_(form), self.dst.as_(form)
        dtypes, factors = ([src.dtype, dst.dtype], [scales, beta]) if beta else ([src.dtype], [scales])

        def prepare() -> Run:
            blend = blender([*dtypes, dst.dtype], [part.size for part in dst.parts], factors, down)
            return lambda team, scratch, src, dst: blend(team, (src, dst, dst) if beta else (src, dst))

        updates = ["dst"] if beta else []
        return Implementation(
            "blend", {"src": src}, {"dst": dst}, prepare, updates=updates, in_place=IN_PLACE
        )


class Reorder(Primitive):
    """The primitive that copies `src`, which is an input as for any Primitive, into the Memory `dst`."""

    def __init__(self, src: Any, dst: Memory, attr: Attr | None = None) -> None:
        op = Reordering(source(src, "src").memory.desc, checked(dst, Memory, "dst").desc)
        super().__init__(PrimitiveDesc(op, dst.engine, attr), src=src, dst=dst)
