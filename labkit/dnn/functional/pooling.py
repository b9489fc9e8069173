"""Max and average pooling. uint8, int8 and int32 keep their types."""

from functools import lru_cache
from typing import Any

import numpy as np

from labkit import dnn
from labkit.dnn.core.desc import MemoryDesc
from labkit.dnn.core.window import per_axis
from labkit.dnn.functional.arrays import FLOAT, batched, storable
from labkit.dnn.functional.calls import call, frozen, reworded
from labkit.runtime.jit import Array


def max_pool2d(
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The largest of each window of input, ([N,] C, H, W), and perhaps its place in the flattened image."""
    return _maxima(2, input, return_indices, kernel_size, stride, padding, dilation, ceil_mode)


def max_pool3d(
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Like `max_pool2d`, along three axes."""
    return _maxima(3, input, return_indices, kernel_size, stride, padding, dilation, ceil_mode)


def avg_pool2d(
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Array:
    """The mean of each window of input, ([N,] C, H, W). That of integers is rounded, with ties to even."""
    return _means(2, input, count_include_pad, divisor_override, kernel_size, stride, padding, 1, ceil_mode)


def avg_pool3d(
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Array:
    """Like `avg_pool2d`, along three axes."""
    return _means(3, input, count_include_pad, divisor_override, kernel_size, stride, padding, 1, ceil_mode)


def _means(dimensions: int, input: Any, counts_padding: bool, divisor: Any, *window: Any) -> Array:
    x, algorithm = storable(input, "input"), f"avg_{'include' if counts_padding else 'exclude'}_padding"
    y = call(_pooling, (algorithm, "inference", divisor, *window), src=batched(x, dimensions, "input"))["dst"]
    return y if y.ndim == x.ndim else y[0]


def _maxima(dimensions: int, input: Any, return_indices: bool, *window: Any) -> Any:
    x = storable(input, "input")
    src, images = batched(x, dimensions, "input"), slice(None) if x.ndim == dimensions + 2 else 0
    if not return_indices:
        return call(_pooling, ("max", "inference", None, *window), src=src)["dst"][images]
    if x.dtype == np.int32:  # only a training pass, in float32, says which tap won
        raise TypeError("return_indices needs input that float32 holds exactly, not int32")
    results = call(_pooling, ("max", "training", None, *window), src=src.astype(FLOAT, copy=False))
    corners, offsets = _places(src.shape[2:], frozen(window))
    indices = offsets.take(results["workspace"][images])
    return results["dst"][images].astype(x.dtype, copy=False), np.add(indices, corners, out=indices)


@lru_cache(16)
def _places(image: tuple[int, ...], window: tuple[Any, Any, Any, Any, bool]) -> tuple[Array, Array]:
    """In the flattened image: where each window starts, and how far from there each of its taps lies."""
    op = _pooling("max", "inference", None, *window, MemoryDesc((1, 1, *image)))
    corners = offsets = np.zeros((), np.int64)
    for axis in op.window[3 - len(image) :]:
        starts = np.arange(axis.outputs) * axis.stride - axis.left
        corners = np.add.outer(corners * axis.inputs, starts)
        offsets = np.add.outer(offsets * axis.inputs, np.arange(axis.kernel) * axis.dilation)
    return corners, offsets.ravel()


def _pooling(
    algorithm: str, prop: str, divisor: Any, kernel: Any, stride: Any, padding: Any, dilation: Any,
    ceil_mode: bool, src: MemoryDesc,
) -> Any:  # fmt: skip
    kernel, stride = per_axis(kernel, src.ndim - 2, "kernel_size"), None if stride == () else stride
    try:
        op = dnn.Pooling(
            src, kernel, stride, padding, algorithm, None, dilation, ceil_mode, divisor, prop=prop
        )
    except (ValueError, TypeError) as error:
        raise reworded(error, src="input", divisor="divisor_override") from None
    if any(2 * axis.left > axis.kernel for axis in op.window):
        raise ValueError(f"padding must be at most half of kernel_size {kernel}, not {padding}")
    return op
