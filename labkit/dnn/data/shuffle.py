"""Shuffle: one axis, read as a matrix and transposed."""

from dataclasses import dataclass

from labkit.dnn.core import formats
from labkit.dnn.core.attr import Attr
from labkit.dnn.core.checks import whole
from labkit.dnn.core.desc import DTYPES, MemoryDesc
from labkit.dnn.core.operation import Implementation, Operation, Run, dimensions, tensor
from labkit.dnn.data.axes import axis_of, unblocked
from labkit.dnn.data.boxes import Box, Loop
from labkit.dnn.data.moving import mover


@dataclass(frozen=True)
class Shuffle(Operation):
    """dst[j × groups + i] = src[i × group_size + j] along `axis`. The backward pass undoes that."""

    kind = "shuffle"

    src: MemoryDesc
    group_size: int
    axis: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        axis = axis_of(self.axis, tensor(self.src, "src", DTYPES).ndim)
        size, length = whole(self.group_size, "group_size"), self.src.shape[axis]
        if size < 1 or length % size:
            raise ValueError(f"group_size must divide the {length} indices of axis {axis}, but it is {size}")
        self.settle(group_size=size, axis=axis)

    @property
    def problem(self) -> str:
        return dimensions(self.src)

    @property
    def auxiliary(self) -> str:
        return f"axis:{self.axis} group_size:{self.group_size}"

    def wanted(self, argument: str) -> MemoryDesc | None:
        """The result has the format of `src`, without the gaps of a view."""
        is_result = argument in ("dst", "diff_dst")
        return self.src.as_(self.src.format) if is_result else super().wanted(argument)

    def implement(self, threads: int, attr: Attr, hint: Implementation | None) -> Implementation:
        given = self.src.or_(hint.inputs["src"].format if hint else formats.channels_last(self.src.ndim))
        data = given.as_(unblocked(given))

        def prepare() -> Run:
            size, groups, step = (
                self.group_size,
                data.shape[self.axis] // self.group_size,
                data.steps[self.axis],
            )
            rows, cols = (groups, size) if self.is_forward else (size, groups)
            others = [
                Loop(part.size, part.stride, part.stride) for part in data.parts if part.axis != self.axis
            ]
            box = Box((*others, Loop(rows, cols * step, step), Loop(cols, step, rows * step)))
            move = mover(box, data.numpy_dtype.itemsize)
            return lambda team, scratch, **buffers: move(team, buffers[source], buffers[target])

        source, target = ("src", "dst") if self.is_forward else ("diff_dst", "diff_src")
        return Implementation("copy", {source: data}, {target: data}, prepare)
