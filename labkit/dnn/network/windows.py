"""The operators that slide a window over an image."""

from typing import Any

import numpy as np

from labkit import dnn
from labkit.dnn.core.desc import MemoryDesc
from labkit.dnn.data.axes import axis_of
from labkit.dnn.network.graph import Graph, Tensor
from labkit.dnn.network.limits import known, require
from labkit.runtime.jit import Array


def conv(
    g: Graph, x: Tensor, w: Any, b: Any = None, *, group: int = 1, kernel_shape: Any = None,
    strides: Any = 1, dilations: Any = 1, pads: Any = None, auto_pad: str = "NOTSET",
) -> Tensor:  # fmt: skip
    w, x = known(w, "weights"), g.laid(x)
    b = np.zeros(len(w), np.float32) if b is None else known(b, "bias")
    if w.ndim != x.ndim or tuple(kernel_shape or w.shape[2:]) != w.shape[2:] or group < 1 or len(w) % group:
        raise ValueError(f"weights {w.shape} do not fit {x.shape}, {kernel_shape=} and {group=}")
    padding = _padding(x, w.shape[2:], strides, dilations, pads, auto_pad)
    w = w.reshape(group, -1, *w.shape[1:]) if group > 1 else w
    op = dnn.Convolution(x.desc, MemoryDesc(w.shape), MemoryDesc(b.shape), None, strides, padding, dilations)
    return g.add(op, [x], weights=w, bias=b)


def pool(
    algorithm: str, g: Graph, x: Tensor, *, kernel_shape: Any, strides: Any = 1, pads: Any = None,
    auto_pad: str = "NOTSET", ceil_mode: int = 0, count_include_pad: int = 0, dilations: Any = 1,
    storage_order: int = 0,  # of the indices, which are refused as an output
) -> Tensor:  # fmt: skip
    x, padding = g.laid(x), _padding(x, kernel_shape, strides, dilations, pads, auto_pad)
    if algorithm == "avg":
        algorithm += "_include_padding" if count_include_pad else "_exclude_padding"
    is_ceiled = bool(ceil_mode) and auto_pad == "NOTSET"
    is_disputed = is_ceiled and count_include_pad and np.max(dilations) > 1  # by ONNX and ONNX Runtime
    require(not is_disputed, ceil_mode=1, count_include_pad=1, dilations=dilations)
    return g.add(
        dnn.Pooling(x.desc, kernel_shape, strides, padding, algorithm, None, dilations, is_ceiled), [x]
    )


def global_pool(algorithm: str, g: Graph, x: Tensor) -> Tensor:
    return pool(algorithm, g, x, kernel_shape=x.shape[2:])


def mean(
    g: Graph, x: Tensor, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Tensor:
    """An average pooling, once the axes to reduce are all an image's."""
    axes = [] if axes is None else [axis_of(axis, x.ndim) for axis in known(axes, "axes", None)]
    if not axes and noop_with_empty_axes:
        return x
    axes = axes or range(x.ndim)
    first, kernel = min(*axes, 2), [size if i in axes else 1 for i, size in enumerate(x.shape)]
    shape = [1 if i in axes else size for i, size in enumerate(x.shape) if keepdims or i not in axes]
    if first == 0:
        g.mix("averaging")
    require(x.ndim - first <= 3 and shape, axes=list(axes), keepdims=keepdims, shape=x.shape)
    image = g.reshaped(x, (*x.shape[:first], *[1] * (2 - first), *x.shape[first:]))
    return g.reshaped(pool("avg", g, image, kernel_shape=kernel[first:]), shape)


def lrn(
    g: Graph, x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1
) -> Tensor:
    x = g.laid(x)
    return g.add(dnn.LRN(x.desc, size, alpha, beta, bias), [x])


def _padding(x: Tensor, kernel: Any, strides: Any, dilations: Any, pads: Any, auto_pad: str) -> Array:
    """(left, right) for each axis."""
    require(auto_pad in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), auto_pad=auto_pad)
    require(auto_pad == "NOTSET" or not np.any(pads), auto_pad=auto_pad, pads=pads)
    require(np.min(strides) > 0, strides=strides)
    require(min(pads or [0]) >= 0 and len(pads or []) in (0, 2 * len(kernel)), pads=pads)
    if not auto_pad.startswith("SAME"):
        return np.reshape(pads or [0] * 2 * len(kernel), (2, -1)).T
    both = np.maximum((np.array(kernel) - 1) * dilations - (np.array(x.shape[2:]) - 1) % strides, 0)
    left = (both + (auto_pad == "SAME_LOWER")) // 2
    return np.stack([left, both - left], 1)
