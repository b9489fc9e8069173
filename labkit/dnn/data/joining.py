"""Sum and concat, which make one tensor of several. Their inputs are src0, src1, and so on."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from labkit.dnn.core import formats
from labkit.dnn.core.attr import Attr
from labkit.dnn.core.checks import checked
from labkit.dnn.core.desc import DTYPES, MemoryDesc
from labkit.dnn.core.operation import Implementation, Operation, Run, dimensions, tensor
from labkit.dnn.data.axes import axis_of
from labkit.dnn.data.blending import blender
from labkit.dnn.data.copying import finisher, placer
from labkit.dnn.data.stitching import NARROWEST, stitcher
from labkit.runtime.jit import Array
from labkit.runtime.team import Team


@dataclass(frozen=True)
class Joining(Operation):
    """What the two share. Where a format is "any", it is dst's, or else that of most of the data."""

    props = ("inference", "training")

    srcs: Sequence[MemoryDesc]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not checked(self.srcs, Sequence, "srcs"):
            raise ValueError("srcs must have at least one descriptor")
        self.settle(srcs=tuple(tensor(src, name, DTYPES) for name, src in self.sources.items()))

    @property
    def sources(self) -> dict[str, MemoryDesc]:
        return {f"src{i}": src for i, src in enumerate(self.srcs)}

    @property
    def is_empty(self) -> bool:
        return not any(src.size for src in self.srcs)

    @property
    def problem(self) -> str:
        return ":".join(map(dimensions, self.srcs))

    def wanted(self, argument: str) -> MemoryDesc | None:
        return self.sources.get(argument) or super().wanted(argument)

    def formatted(self, dst: MemoryDesc) -> MemoryDesc:
        known = [src for src in self.srcs if not src.is_any]
        share = {src.format: sum(x.size for x in known if x.format == src.format) for src in known}
        return dst.or_(max(share, key=share.__getitem__, default=formats.channels_last(dst.ndim)))


@dataclass(frozen=True)
class Sum(Joining):
    """dst = Q(Σ scales[i] × srcs[i]), rounded once. By default it has the sources' type, or f32 if they differ."""

    kind = "sum"
    attributes = frozenset({"rounding"})

    scales: Sequence[float] | None = None
    dst: MemoryDesc | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, src in self.sources.items():
            tensor(src, name, DTYPES, self.srcs[0].shape)
        scales = Attr([1] * len(self.srcs) if self.scales is None else self.scales).scales
        if len(scales) != len(self.srcs):
            raise ValueError(
                f"scales must have a number for each of {len(self.srcs)} srcs, not {len(scales)}"
            )
        if self.dst is not None:
            tensor(self.dst, "dst", DTYPES, self.srcs[0].shape)
        self.settle(scales=scales)

    def implement(self, threads: int, attr: Attr, hint: Implementation | None) -> Implementation:
        first, *others = self.srcs
        dtype = first.dtype if all(src.dtype == first.dtype for src in others) else "f32"
        given = self.formatted(self.dst or first.as_("any", dtype))
        inputs, dst = (
            {name: src.as_(given.format) for name, src in self.sources.items()},
            given.as_(given.format),
        )
        in_order, dtypes = operator.itemgetter(*inputs, "dst"), [desc.dtype for desc in (*self.srcs, dst)]

        def prepare() -> Run:
            blend = blender(dtypes, [dst.span], self.scales or (), attr.rounding == "down")
            return lambda team, scratch, **buffers: blend(team, in_order(buffers))

        flops, in_place = 2 * len(inputs) * dst.size, [(name, "dst") for name in inputs]
        return Implementation("blend", inputs, {"dst": dst}, prepare, flops, in_place=in_place)


@dataclass(frozen=True)
class Concat(Joining):
    """The sources, one after another along `axis`."""

    kind = "concat"

    axis: int = 1
    dst: MemoryDesc | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        first = self.srcs[0]
        self.settle(axis=axis_of(self.axis, first.ndim))
        for name, src in self.sources.items():
            tensor(src, name, [first.dtype], self._shape(sum(src.shape[self.axis : self.axis + 1])))
        if self.dst is not None:
            tensor(self.dst, "dst", [first.dtype], self._whole)

    @property
    def auxiliary(self) -> str:
        return f"axis:{self.axis}"

    @property
    def _whole(self) -> tuple[int, ...]:
        return self._shape(sum(src.shape[self.axis] for src in self.srcs))

    def _shape(self, length: int) -> tuple[int, ...]:
        return tuple(length if axis == self.axis else size for axis, size in enumerate(self.srcs[0].shape))

    def implement(self, threads: int, attr: Attr, hint: Implementation | None) -> Implementation:
        dst = self.formatted(self.dst or MemoryDesc(self._whole, self.srcs[0].dtype))
        inputs = {name: src.or_(dst.format) for name, src in self.sources.items()}
        filled = {name: src for name, src in inputs.items() if src.size}
        prepare = self._stitching(filled, dst) or partial(self._placing, filled, dst)
        return Implementation("copy", inputs, {"dst": dst}, prepare)

    def _stitching(self, srcs: dict[str, MemoryDesc], dst: MemoryDesc) -> Callable[[], Run] | None:
        """The way for tensors that are all dense in dst's format, with long rows of whole blocks."""
        form, in_order = formats.parse(dst.format), operator.itemgetter(*srcs, "dst")
        rows = math.prod(part.size for part in dst.parts[: form.order.index(self.axis)])
        for desc in *srcs.values(), dst:
            is_alike = desc == desc.as_(dst.format) and desc.shape[self.axis] % form.block(self.axis) == 0
            if not is_alike or desc.nbytes < rows * NARROWEST:
                return None

        def prepare() -> Run:
            stitch = stitcher(rows, [src.nbytes // rows for src in srcs.values()], dst.numpy_dtype.itemsize)
            return lambda team, scratch, **buffers: stitch(team, in_order(buffers))

        return prepare

    def _placing(self, srcs: dict[str, MemoryDesc], dst: MemoryDesc) -> Run:
        """The way for any others: each is reordered into its place."""
        corner, places, finish = [0] * dst.ndim, {}, finisher(dst)
        for name, src in srcs.items():
            places[name] = placer(src, dst, corner)
            corner[self.axis] += src.shape[self.axis]

        def run(team: Team, scratch: Array, dst: Array, **buffers: Array) -> None:
            for name, place in places.items():
                place(team, buffers[name], dst)
            finish(team, dst)

        return run
