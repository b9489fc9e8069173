"""Convolution, deconvolution and inner product: their shapes, and which kernel runs each pass."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from labkit.dnn.conv.depthwise import depthwise
from labkit.dnn.conv.direct import direct
from labkit.dnn.conv.gradient import backward_weights
from labkit.dnn.conv.problem import Geometry, Weighted
from labkit.dnn.conv.streaming import streaming
from labkit.dnn.conv.winograd.choice import winograd
from labkit.dnn.core.attr import Attr
from labkit.dnn.core.checks import checked, one_of, whole_numbers
from labkit.dnn.core.desc import MemoryDesc
from labkit.dnn.core.operation import Implementation
from labkit.dnn.core.window import Axis, Window, paddings, per_axis


def _implement(op: Weighted, threads: int, attr: Attr, algorithm: str) -> Implementation:
    if algorithm != "direct" and (found := winograd(op, threads, attr, insist=algorithm == "winograd")):
        return found
    if op.prop == "backward_weights":
        return backward_weights(op, threads)
    return depthwise(op, attr) or direct(op, attr)


@dataclass(frozen=True)
class Convolution(Weighted):
    """dst[n, o, p] = bias[o] + Σ src[n, i, p × stride − left + k × dilation] × weights[o, i, k].

    Images have 1 to 3 axes, and weights with one more axis than src are ([groups,] o, i, kernel...).
    `padding` is one number, or for each axis a number or (left, right).
    """

    kind = "convolution"

    stride: Any = 1
    padding: Any = 0
    dilation: Any = 1
    algorithm: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of(self.algorithm, ("auto", "direct", "winograd"), "algorithm")
        groups, oc, ic, kernel = self.check_operands(3, may_group=True)
        batch, _, *image = self.src.shape
        window = Window.over(image, kernel, self.stride, self.dilation, self.padding)
        self.check_results(Geometry(batch, groups, ic, oc, window), groups * oc, window.outputs(len(image)))

    def implement(self, threads: int, attr: Attr, hint: Implementation | None) -> Implementation:
        return _implement(self, threads, attr, self.algorithm)


@dataclass(frozen=True)
class Deconvolution(Weighted):
    """dst[n, o, p × stride − left + k × dilation] += src[n, i, p] × weights[o, i, k], on top of bias[o].

    `output_padding` lengthens dst at its far end. If it is 0, a given `dst` may imply it.
    """

    kind = "deconvolution"
    transposed = True

    stride: Any = 1
    padding: Any = 0
    dilation: Any = 1
    output_padding: Any = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        groups, oc, ic, kernel = self.check_operands(3, may_group=True)
        axes = self._axes(kernel)
        geometry = Geometry(self.src.shape[0], groups, oc, ic, Window(*[Axis()] * (3 - len(axes)), *axes))
        self.check_results(geometry, groups * oc, tuple(axis.inputs for axis in axes))

    def _axes(self, kernel: tuple[int, ...]) -> list[Axis]:
        image, count, axes = self.src.shape[2:], len(kernel), []
        extras = whole_numbers(np.ravel(self.output_padding).tolist(), "output_padding")
        if len(extras) not in (1, count):
            raise ValueError(f"output_padding must have 1 or {count} values, not {self.output_padding}")
        extras *= count // len(extras)
        given = () if self.dst is None or any(extras) else checked(self.dst, MemoryDesc, "dst").shape[2:]
        strides = per_axis(self.stride, count, "stride")
        dilations = per_axis(self.dilation, count, "dilation")
        for i, (left, right) in enumerate(paddings(self.padding, count)):
            axis = Axis(0, image[i], kernel[i], strides[i], dilations[i], left)
            least, choices = axis.right - right, range(max(axis.stride, axis.dilation))
            if extras[i] not in choices:
                raise ValueError(
                    f"output_padding must be 0 or more, and below the stride or dilation, not {extras}"
                )
            size = given[i] if len(given) == count and given[i] - least in choices else least + extras[i]
            if min(size, image[i]) < 1:
                raise ValueError(f"src of shape {self.src.shape} with padding {self.padding} leaves no dst")
            axes.append(axis._replace(inputs=size))
        return axes

    def implement(self, threads: int, attr: Attr, hint: Implementation | None) -> Implementation:
        return _implement(self, threads, attr, "direct")


@dataclass(frozen=True)
class InnerProduct(Weighted):
    """dst[n, o] = bias[o] + Σ src[n, ...] × weights[o, ...]: a convolution whose kernel is the whole image."""

    kind = "inner_product"

    def __post_init__(self) -> None:
        super().__post_init__()
        _, oc, ic, kernel = self.check_operands(2, may_group=False)
        if kernel != self.src.shape[2:]:
            raise ValueError(
                f"weights of shape {self.weights.shape} do not cover src of shape {self.src.shape}"
            )
        window = Window.over(kernel, kernel or 1, 1, 1, 0)
        self.check_results(Geometry(self.src.shape[0], 1, ic, oc, window), oc, ())

    def implement(self, threads: int, attr: Attr, hint: Implementation | None) -> Implementation:
        return streaming(self, attr) or _implement(self, threads, attr, "direct")
