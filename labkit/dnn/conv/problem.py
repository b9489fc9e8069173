"""What convolution, deconvolution and inner product share: their arguments, and one geometry."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from labkit.dnn.core import formats
from labkit.dnn.core.desc import DTYPES, MemoryDesc
from labkit.dnn.core.operation import Operation, Run, Unsupported, tensor
from labkit.dnn.core.window import Window
from labkit.runtime.jit import Array
from labkit.runtime.team import Team

LARGEST_PRODUCT = {"u8": 255 * 128, "s8": 128 * 128}


class Geometry(NamedTuple):
    """A convolution in three dimensions, from `ic` channels to `oc` channels in each group."""

    batch: int
    groups: int
    ic: int
    oc: int
    window: Window

    @property
    def taps(self) -> int:
        return math.prod(axis.kernel for axis in self.window)

    @property
    def is_depthwise(self) -> bool:
        return self.groups > 1 and self.ic == self.oc == 1

    @property
    def flops(self) -> int:
        """Two for each product that meets no padding."""
        pairs = 1
        for a in self.window:
            starts = np.arange(a.kernel, dtype=float) * a.dilation - a.left
            first, last = (np.clip(-((starts - end) // a.stride), 0, a.outputs) for end in (0, a.inputs))
            pairs *= int((last - first).sum())
        return 2 * self.batch * self.groups * self.ic * self.oc * pairs


@dataclass(frozen=True)
class Weighted(Operation):
    """dst = weights · src + bias. Once checked, it has a `dst` and a `geometry`.

    If it is `transposed`, the geometry is that of the convolution which leads from dst back to src.
    """

    props = ("inference", "training", "backward_data", "backward_weights")
    attributes = frozenset({"scales", "mask", "rounding", "post_ops"})
    transposed: ClassVar[bool] = False

    src: MemoryDesc
    weights: MemoryDesc
    bias: MemoryDesc | None = None
    dst: Any = None
    geometry: Geometry = field(init=False, repr=False, compare=False)

    @property
    def is_int8(self) -> bool:
        return self.src.dtype != "f32"

    @property
    def is_grouped(self) -> bool:
        """Whether the weights have an axis for groups."""
        return self.weights.ndim > self.src.ndim

    @property
    def problem(self) -> str:
        batch, groups, _, _, window = self.geometry
        sizes = f"mb{batch}_g{groups}ic{self.src.shape[1]}oc{self.dst.shape[1]}"
        return f"{sizes}_{window.problem(self.src.ndim - 2)}".rstrip("_")

    def natives(self, weights: MemoryDesc) -> tuple[dict[str, MemoryDesc], dict[str, MemoryDesc]]:
        """This pass's inputs and outputs, for a kernel that takes these weights and channels-last data."""
        src, dst = (desc.as_(formats.channels_last(desc.ndim)) for desc in (self.src, self.dst))
        learned = {"weights": weights} | ({"bias": self.bias.as_("x")} if self.bias else {})
        if self.is_forward:
            return {"src": src, **learned}, {"dst": dst}
        if self.prop == "backward_data":
            return {"diff_dst": dst, "weights": weights}, {"diff_src": src}
        return {"src": src, "diff_dst": dst}, {f"diff_{name}": desc for name, desc in learned.items()}

    def named(self, run: Run) -> Run:
        """A kernel from `src` to `dst`, under the names that a forward or backward_data pass has for them."""

        def backward(team: Team, scratch: Array, diff_dst: Array, weights: Array, diff_src: Array) -> None:
            run(team, scratch, diff_dst, weights, diff_src)

        return run if self.is_forward else backward

    def check_operands(self, fewest: int, may_group: bool) -> tuple[int, int, int, tuple[int, ...]]:
        """Check src, of `fewest` to 5 axes, and weights. Return their groups, outputs, inputs and kernel."""
        src = tensor(self.src, "src", ["f32", "u8", "s8"] if self.prop == "inference" else ["f32"])
        shape = tensor(self.weights, "weights", ["s8" if self.is_int8 else "f32"]).shape
        if not fewest <= src.ndim <= 5:
            raise ValueError(f"src must have {fewest} to 5 axes, but its shape is {src.shape}")
        if len(shape) not in (src.ndim, src.ndim + may_group):
            more = ", or one more for groups" * may_group
            raise ValueError(
                f"weights must have the {src.ndim} axes of src{more}, but their shape is {shape}"
            )
        if 0 in shape:
            raise ValueError(f"weights must not be empty, but their shape is {shape}")
        groups, outputs, inputs, *kernel = shape if self.is_grouped else (1, *shape)
        if src.shape[1] != groups * inputs:
            raise ValueError(
                f"src has {src.shape[1]} channels, but weights of shape {shape} take {groups * inputs}"
            )
        terms = inputs * math.prod(kernel)
        if self.is_int8 and terms * LARGEST_PRODUCT[src.dtype] >= 2**31:
            raise Unsupported(
                f"weights of shape {shape} make sums of {terms:,} products, which could leave int32:"
                f" a {src.dtype} src allows {(2**31 - 1) // LARGEST_PRODUCT[src.dtype]:,}"
            )
        return groups, outputs, inputs, tuple(kernel)

    def check_results(self, geometry: Geometry, channels: int, image: tuple[int, ...]) -> None:
        """Check bias and dst, which has these channels and this image, and settle the geometry."""
        dtypes, shape = DTYPES if self.is_int8 else ["f32"], (geometry.batch, channels, *image)
        if self.bias is not None:
            tensor(self.bias, "bias", dtypes, (channels,))
        dst = MemoryDesc(shape, "s32" if self.is_int8 else "f32") if self.dst is None else self.dst
        self.settle(geometry=geometry, dst=tensor(dst, "dst", dtypes, shape))
