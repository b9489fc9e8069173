"""Convolutions and `linear`. uint8 or int8 data with int8 weights give exact int32; all else gives float32."""

import math
from typing import Any

import numpy as np

from labkit import dnn
from labkit.dnn.core.checks import one_of, whole
from labkit.dnn.core.desc import MemoryDesc
from labkit.dnn.core.formats import row_major, spatial
from labkit.dnn.core.window import per_axis
from labkit.dnn.functional.arrays import batched, contiguous, floats
from labkit.dnn.functional.calls import call, call_in_parts, engine, reworded
from labkit.runtime.jit import Array
from labkit.tuned.arguments import numbers
from labkit.tuned.matmul import matmul

TORCH, OURS = {"src": "input", "weights": "weight"}, {"src": "x", "weights": "w"}


def conv1d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Array:
    """Like `conv2d`, along one axis."""
    return _convolve(1, TORCH, input, weight, bias, _convolution, groups, stride, padding, dilation)


def conv2d(
    x: Any, w: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1
) -> Array:
    """The convolution of x, ([N,] C, H, W), with w, (O, C / groups, KH, KW). `padding` may be "same" or "valid"."""
    return _convolve(2, OURS, x, w, bias, _convolution, groups, stride, padding, dilation)


def conv3d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Array:
    """Like `conv2d`, along three axes."""
    return _convolve(3, TORCH, input, weight, bias, _convolution, groups, stride, padding, dilation)


def conv_transpose2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Array:
    """The deconvolution of input, ([N,] C, H, W), with weight, (C, O / groups, KH, KW)."""
    return _convolve(
        2, TORCH, input, weight, bias, _deconvolution, groups, stride, padding, dilation, output_padding
    )


def conv_transpose3d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Array:
    """Like `conv_transpose2d`, along three axes."""
    return _convolve(
        3, TORCH, input, weight, bias, _deconvolution, groups, stride, padding, dilation, output_padding
    )


def conv2d_backward(
    grad: Any, x: Any, w: Any, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1
) -> tuple[Array, Array, Array]:
    """The gradients (dx, dw, dbias), given `grad`, that of the result of `conv2d`."""
    grad, x, w = floats(grad, "grad"), floats(x, "x"), floats(w, "w")
    src, dy, settings = batched(x, 2, "x"), batched(grad, 2, "grad"), (groups, stride, padding, dilation)
    try:
        _check_axes(w, 4)
        data = call(_gradient, ("backward_data", src.shape, w.shape, *settings), diff_dst=dy, weights=w)
        learned = call(_gradient, ("backward_weights", src.shape, w.shape, *settings), diff_dst=dy, src=src)
    except ValueError as error:
        raise reworded(error, **OURS, dst="grad") from None
    return data["diff_src"].reshape(x.shape), learned["diff_weights"].reshape(w.shape), learned["diff_bias"]


def linear(input: Any, weight: Any, bias: Any = None) -> Array:
    """input · weightᵀ + bias, for input (..., I) and weight (O, I) or (I,)."""
    x, w, b = _operands(TORCH, input, weight, bias)
    if not x.ndim or w.ndim not in (1, 2) or x.shape[-1] != w.shape[-1]:
        raise ValueError(
            f"input and weight must have shapes (..., I) and (O, I), not {x.shape} and {w.shape}"
        )
    if b is not None and b.shape not in ((), (1,), w.shape[:-1]):
        raise ValueError(f"bias must have shape {w.shape[:-1]}, not {b.shape}")
    rows, columns = (a.reshape(math.prod(a.shape[:-1]), a.shape[-1]) for a in (x, w))
    if x.dtype.kind == "f":  # the GEMM packs the weights on their way through L2: no reorder is cheaper
        y = matmul(rows, columns.T, threads=engine().threads)
        y = y if b is None else np.add(y, b, out=y)
    else:
        b = None if b is None else np.resize(b, len(columns))
        try:
            y = call(_inner_product, (), src=rows, weights=columns, bias=b)["dst"]
        except ValueError as error:
            raise reworded(error, **TORCH) from None
    return y.reshape(x.shape[:-1] + w.shape[:-1])


def _convolve(dimensions: int, names: Any, x: Any, w: Any, bias: Any, build: Any, *settings: Any) -> Array:
    x, w, bias = _operands(names, x, w, bias)
    try:
        _check_axes(w, dimensions + 2)
        bias = bias if bias is None or bias.ndim else bias[None]
        y = call_in_parts(build, settings, batched(x, dimensions, "src"), weights=w, bias=bias)
    except ValueError as error:
        raise reworded(error, **names, dst="result") from None
    return y if y.ndim == x.ndim else y[0]


def _operands(names: Any, x: Any, w: Any, bias: Any) -> tuple[Array, Array, Array | None]:
    """Bytes stay as they are if both are, and then so do the whole numbers of a bias."""
    x, w = numbers(x, names["src"]), numbers(w, names["weights"])
    if w.dtype.char != "b" or x.dtype.char not in "bB":
        return (
            floats(x, names["src"]),
            floats(w, names["weights"]),
            None if bias is None else floats(bias, "bias"),
        )
    if bias is not None:
        given = numbers(bias, "bias")
        bias = given.astype(np.float32 if given.dtype.kind == "f" else np.int32, "C")
        if given.dtype.kind != "f" and (bias != given).any():
            raise ValueError("bias has whole numbers that do not fit int32")
    return contiguous(x), contiguous(w), bias


def _check_axes(w: Array, count: int) -> None:
    if w.ndim != count:
        raise ValueError(f"weights must have {count} axes, but the shape is {w.shape}")


def _check_channels(src: MemoryDesc, needed: int, weights: MemoryDesc, groups: int) -> None:
    """The primitive would refuse this too, but by a shape of the weights that the caller has never seen."""
    if src.shape[1] != needed:
        raise ValueError(
            f"src has {src.shape[1]} channels, but must have {needed} for weights of shape {weights.shape}"
            f" and groups={groups}"
        )


def _convolution(groups: Any, stride: Any, padding: Any, dilation: Any, **descs: Any) -> Any:
    kernel = descs["weights"].shape[2:]
    if isinstance(padding, str):
        one_of(padding, ("same", "valid"), "padding")
        if padding == "same" and max(per_axis(stride, len(kernel), "stride")) > 1:
            raise ValueError(f"padding 'same' needs a stride of 1, not {stride}")
        totals = (np.array(kernel) - 1) * per_axis(dilation, len(kernel), "dilation") * (padding == "same")
        padding = [(total // 2, total - total // 2) for total in totals]
    given, descs["weights"] = descs["weights"], _grouped(descs["weights"], groups)
    _check_channels(descs["src"], int(groups) * given.shape[1], given, groups)
    return _plain(dnn.Convolution(**descs, stride=stride, padding=padding, dilation=dilation))


def _deconvolution(
    groups: Any, *settings: Any, src: MemoryDesc, weights: MemoryDesc, bias: Any = None
) -> Any:
    _check_channels(src, weights.shape[0], weights, groups)
    weights = _grouped(weights, groups)
    *group, ic, oc = weights.shape[: 2 - src.ndim]
    form = "g" * len(group) + "io" + spatial(src.ndim - 2)
    swapped = MemoryDesc((*group, oc, ic, *weights.shape[2 - src.ndim :]), weights.dtype, form)
    return _plain(dnn.Deconvolution(src, swapped, bias, None, *settings))


def _inner_product(**descs: Any) -> Any:
    return _plain(dnn.InnerProduct(**descs))


def _gradient(prop: str, x: Any, w: Any, *settings: Any, diff_dst: MemoryDesc, **_: MemoryDesc) -> Any:
    src, weights, bias = (MemoryDesc(shape, "f32", row_major(len(shape))) for shape in (x, w, w[:1]))
    return _convolution(*settings, src=src, weights=weights, bias=bias).replace(prop=prop, dst=diff_dst)


def _grouped(weights: MemoryDesc, groups: Any) -> MemoryDesc:
    """The same weights, with their first axis split into groups if there are several."""
    count, (first, *rest) = whole(groups, "groups"), weights.shape
    if count < 1 or first % count:
        raise ValueError(
            f"groups must divide the first axis of weights of shape {weights.shape}, but is {count}"
        )
    shape = (count, first // count, *rest) if count > 1 else weights.shape
    return MemoryDesc(shape, weights.dtype, row_major(len(shape)))


def _plain(op: Any) -> Any:
    """The operation with a row-major dst, which is float32 if the bias is."""
    return op.replace(dst=op.dst.as_(row_major(op.dst.ndim), op.bias and op.bias.dtype))
