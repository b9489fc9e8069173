"""Pooling: the largest or the mean of each window."""

import math
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

from labkit.dnn.core.attr import Attr
from labkit.dnn.core.checks import one_of, whole
from labkit.dnn.core.desc import MemoryDesc
from labkit.dnn.core.operation import Implementation, Run, Unsupported, tensor
from labkit.dnn.core.window import Window, paddings, per_axis
from labkit.dnn.layers.boxes import taps_between
from labkit.dnn.layers.gathering import Gathering
from labkit.dnn.layers.layer import Layer, Layout, implementation, in_blocks
from labkit.runtime.jit import Array

ALGORITHMS = "max", "avg_include_padding", "avg_exclude_padding"
MOST_CELLS = 1 << 22  # in a window: float64 sums so many int32 exactly


@dataclass(frozen=True)
class Pooling(Layer):
    """The windows are `stride` apart, by default `kernel`. Padding never wins a maximum.

    `ceil_mode` adds a last window that overhangs the padding, unless it would start beyond the image. A
    `divisor` replaces every average's count of cells.
    """

    kind = "pooling"

    kernel: Any
    stride: Any = None
    padding: Any = 0
    algorithm: str = "max"
    dst: MemoryDesc | None = None
    dilation: Any = 1
    ceil_mode: bool = False
    divisor: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of(self.algorithm, ALGORITHMS, "algorithm")
        self.check_src(3, 5, integers=True)
        if self.divisor is not None and (
            self.algorithm == "max" or not 0 < abs(whole(self.divisor, "divisor")) < 1 << 31
        ):
            raise ValueError(
                f"divisor is for averages, and must be a 32-bit integer other than 0, not {self.divisor}"
            )
        if self.cells > MOST_CELLS:
            raise Unsupported(f"a window may have at most {MOST_CELLS:,} cells, not {self.cells:,}")
        if self.dst is not None:
            tensor(self.dst, "dst", [self.src.dtype], self.shape)

    @cached_property
    def window(self) -> Window:
        image = self.src.shape[2:]
        kernel = per_axis(self.kernel, len(image), "kernel")
        strides = kernel if self.stride is None else per_axis(self.stride, len(image), "stride")
        sides = paddings(self.padding, len(image))
        if not self.ceil_mode:
            return Window.over(image, kernel, strides, self.dilation, sides)
        wider = [(left, right + stride - 1) for (left, right), stride in zip(sides, strides, strict=True)]
        axes = Window.over(image, kernel, strides, self.dilation, wider)
        return Window(
            *(a._replace(outputs=a.outputs - ((a.outputs - 1) * a.stride >= a.inputs + a.left)) for a in axes)
        )

    @property
    def cells(self) -> int:
        return math.prod(axis.kernel for axis in self.window)

    @property
    def shape(self) -> tuple[int, ...]:
        """That of dst."""
        return self.src.shape[:2] + self.window.outputs(self.src.ndim - 2)

    @property
    def problem(self) -> str:
        return "mb{}ic{}_".format(*self.shape) + self.window.problem(self.src.ndim - 2)

    @property
    def auxiliary(self) -> str:
        return f"alg:{self.algorithm}" + (f" divisor:{self.divisor}" if self.divisor else "")

    def implement(self, threads: int, attr: Attr, hint: Implementation | None) -> Implementation:
        is_max = self.algorithm == "max"
        src = in_blocks(hint.inputs["src"] if hint and is_max else self.given(hint))
        dst = MemoryDesc(self.shape, src.dtype, src.format)
        marks = dst.as_(dst.format, "u8" if self.cells <= 256 else "s32")
        kept = {"workspace": marks} if is_max and self.prop != "inference" else {}
        job = Gathering(
            Layout.of(src),
            self.window,
            src.numpy_dtype,
            marks.numpy_dtype if kept else None,
            is_max,
            self.is_forward,
        )

        def prepare() -> Run:
            run = job.prepare(np.empty(0, np.float32) if is_max else self._divisors())
            none = np.empty(0, np.uint8)
            if self.is_forward:
                return lambda team, scratch, src, dst, workspace=none: run(team, src, dst, workspace, scratch)
            return lambda team, scratch, diff_dst, diff_src, workspace=none: run(
                team, diff_dst, diff_src, workspace, scratch
            )

        inputs, outputs = {"src": src}, {"dst": dst} | kept
        if not self.is_forward:
            inputs, outputs = {"diff_dst": dst} | kept, {"diff_src": src}
        costs = {"flops": 4 * self.cells * dst.size, "scratch_bytes": job.scratch_bytes(threads)}
        return implementation("planes" if job.is_planar else "pixels", inputs, outputs, prepare, **costs)

    def _divisors(self) -> Array:
        """How many cells of each window an average counts; 1 if there are none."""
        if self.divisor:
            return np.full(math.prod(self.shape[2:]), self.divisor, np.float32)
        rights = [0] * (5 - self.src.ndim) + [right for _, right in paddings(self.padding, self.src.ndim - 2)]
        counts = []
        for axis, right in zip(self.window, rights, strict=True):
            ends = (
                (-axis.left, axis.inputs + right)
                if self.algorithm == "avg_include_padding"
                else (0, axis.inputs)
            )
            counts.append(np.maximum(taps_between(axis, *ends)[1], 1).astype(np.float32))
        return reduce(np.multiply.outer, counts).ravel()
