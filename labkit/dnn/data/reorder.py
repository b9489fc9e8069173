"""Reorder: a tensor, copied into another format."""

from dataclasses import dataclass
from typing import Any

from labkit.dnn.core.attr import Attr
from labkit.dnn.core.checks import checked
from labkit.dnn.core.desc import DTYPES, MemoryDesc
from labkit.dnn.core.memory import Memory
from labkit.dnn.core.operation import Implementation, Operation, Run, dimensions, tensor
from labkit.dnn.core.plan import PrimitiveDesc
from labkit.dnn.core.primitive import Primitive, source
from labkit.dnn.data.copying import copier


@dataclass(frozen=True)
class Reordering(Operation):
    """The operation that a `Reorder` does."""

    kind = "reorder"
    props = ("inference",)

    src: MemoryDesc
    dst: MemoryDesc

    def __post_init__(self) -> None:
        super().__post_init__()
        tensor(self.dst, "dst", [tensor(self.src, "src", DTYPES).dtype], self.src.shape)

    @property
    def problem(self) -> str:
        return dimensions(self.src)

    def implement(self, threads: int, attr: Attr, hint: Implementation | None) -> Implementation:
        def prepare() -> Run:
            copy = copier(self.src, self.dst)
            return lambda team, scratch, src, dst: copy(team, src, dst)

        return Implementation("copy", {"src": self.src}, {"dst": self.dst}, prepare)


class Reorder(Primitive):
    """The primitive that copies `src`, which is an input as for any Primitive, into the Memory `dst`."""

    def __init__(self, src: Any, dst: Memory, attr: Attr | None = None) -> None:
        op = Reordering(source(src, "src").memory.desc, checked(dst, Memory, "dst").desc)
        super().__init__(PrimitiveDesc(op, dst.engine, attr), src=src, dst=dst)
