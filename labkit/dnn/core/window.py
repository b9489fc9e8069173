"""The sliding window of convolution and pooling. One and two dimensions are cases of three."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from labkit.dnn.core.checks import whole_numbers

FURTHEST = 1 << 24  # the largest kernel, stride, dilation or padding


class Axis(NamedTuple):
    """Along one axis, tap k of output p reads input p * stride - left + k * dilation, if there is one."""

    inputs: int = 1
    outputs: int = 1
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    left: int = 0

    @property
    def extent(self) -> int:
        """The inputs from a window's first tap to its last."""
        return (self.kernel - 1) * self.dilation + 1

    @property
    def right(self) -> int:
        """The padding that the last window reaches; negative if it stops short of the end."""
        return (self.outputs - 1) * self.stride + self.extent - self.inputs - self.left


class Window(NamedTuple):
    d: Axis
    h: Axis
    w: Axis

    @classmethod
    def over(cls, inputs: Sequence[int], kernel: Any, stride: Any, dilation: Any, padding: Any) -> "Window":
        """The window on an image of the size `inputs`. The rest are as for `per_axis` and `paddings`."""
        count, axes = len(inputs), []
        named = {"kernel": kernel, "stride": stride, "dilation": dilation}
        settings = (per_axis(value, count, name) for name, value in named.items())
        for size, k, s, d, (left, right) in zip(inputs, *settings, paddings(padding, count), strict=True):
            axis = Axis(size, 1, k, s, d, left)
            if size < 1 or right <= -s:
                raise ValueError(
                    f"an image of size {tuple(inputs)} with padding {padding} loses whole windows"
                )
            if size + left + right < axis.extent:
                raise ValueError(
                    f"a window {axis.extent} wide does not fit a size of {size} with padding {left} and {right}"
                )
            axes.append(axis._replace(outputs=(size + left + right - axis.extent) // s + 1))
        return cls(*[Axis()] * (3 - count), *axes)

    def outputs(self, dimensions: int) -> tuple[int, ...]:
        """The size of the output image."""
        return tuple(axis.outputs for axis in self[3 - dimensions :])

    def problem(self, dimensions: int) -> str:
        """As benchdnn writes it, where a dilation of 0 is dense."""
        return "_".join(
            f"i{x}{a.inputs}o{x}{a.outputs}k{x}{a.kernel}s{x}{a.stride}d{x}{a.dilation - 1}p{x}{a.left}"
            for x, a in list(zip("dhw", self, strict=True))[3 - dimensions :]
        )


def per_axis(value: Any, count: int, name: str) -> tuple[int, ...]:
    """A positive number for each of `count` axes, from one for all or one for each."""
    values = whole_numbers(_each(value, count, name), name)
    if not all(1 <= number <= FURTHEST for number in values):
        raise ValueError(f"{name} must be from 1 to {FURTHEST:,}, not {value}")
    return values


def paddings(padding: Any, count: int) -> tuple[tuple[int, ...], ...]:
    """(left, right) for each axis, from one number for all, or a number or such a pair for each."""
    pairs = tuple(
        whole_numbers(_each(sides, 2, "padding"), "padding") for sides in _each(padding, count, "padding")
    )
    if not all(0 <= left <= FURTHEST and abs(right) <= FURTHEST for left, right in pairs):
        raise ValueError(f"padding must be from 0 to {FURTHEST:,}, not {padding}")
    return pairs


def _each(value: Any, count: int, name: str) -> Sequence[Any]:
    values = list(value) if isinstance(value, tuple | list) or np.ndim(value) else [value]
    if len(values) not in (1, count):
        raise ValueError(f"{name} must have 1 or {count} values, not {value}")
    return values * (count // len(values))
