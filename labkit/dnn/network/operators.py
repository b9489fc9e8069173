"""ONNX's operators on tensors that are computed as the network runs, each as layers added to a graph.

Parameters are as in `constants`. One that an operator does not have is an attribute that it refuses.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from labkit import dnn
from labkit.dnn.core.desc import MemoryDesc
from labkit.dnn.core.operation import Unsupported
from labkit.dnn.data.axes import axis_of
from labkit.dnn.network.constants import RESHAPINGS
from labkit.dnn.network.graph import Graph, Tensor
from labkit.dnn.network.limits import known, require
from labkit.dnn.network.shapes import concat, reshaping, shape_of, transpose
from labkit.dnn.network.windows import conv, global_pool, lrn, mean, pool


def gemm(
    g: Graph, x: Tensor, w: Any, c: Any = None, *,
    alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0,
) -> Tensor:  # fmt: skip
    w = known(w, "second factor")
    if x.ndim != 2 or w.ndim != 2:
        raise Unsupported(f"only matrices are supported, not shapes {x.shape} and {w.shape}")
    x, w = transpose(g, x) if transA else x, w if transB else w.T
    if (
        (image := x.unshaped)
        and image.shape[0] == x.shape[0]
        and x.shape[1] == w.shape[1]
        and image.ndim == 4
    ):
        x, w = image, w.reshape(len(w), *image.shape[1:])
    x, w, b = g.laid(x), w if alpha == 1 else w * alpha, np.zeros(len(w), np.float32)
    y = g.add(dnn.InnerProduct(x.desc, MemoryDesc(w.shape), MemoryDesc(b.shape)), [x], weights=w, bias=b)
    return y if c is None or beta == 0 else total(g, y, c, scales=(1, beta))


def batch_norm(
    g: Graph, x: Tensor, *statistics: Any, epsilon: float = 1e-5, spatial: int = 1, training_mode: int = 0,
    momentum: float = 0.9,  # of training
) -> Tensor:  # fmt: skip
    require(not training_mode, training_mode=training_mode)
    require(spatial == 1, spatial=spatial)
    gamma, beta, mu, variance = (known(s, "statistics").astype(np.float64) for s in statistics)
    if any(s.shape != x.shape[1:2] for s in statistics):
        raise ValueError(f"the statistics must have a number for each channel of {x.shape}")
    scale = gamma / np.sqrt(variance + epsilon)
    return affine(g, x, *(each.reshape(-1, *[1] * (x.ndim - 2)) for each in (scale, beta - mu * scale)))


def total(g: Graph, *terms: Any, scales: Any = None) -> Tensor:
    """Σ scale × term, where constants broadcast."""
    pairs = list(zip(scales or [1] * len(terms), terms, strict=True))
    scales, xs = zip(*((scale, x) for scale, x in pairs if isinstance(x, Tensor)), strict=True)
    if len(shapes := {x.shape for x in xs}) > 1:
        raise Unsupported(
            f"broadcasting computed tensors is not supported: their shapes are {sorted(shapes)}"
        )
    shifts = [scale * known(x, "term") for scale, x in pairs if not isinstance(x, Tensor)]
    if len(xs) == 1:
        return affine(g, xs[0], scales[0], sum(shifts)) if shifts else xs[0]
    srcs = [g.laid(x) for x in xs]
    y = g.add(dnn.Sum([x.desc for x in srcs], scales), srcs)
    return affine(g, y, 1, sum(shifts)) if shifts else y


def multiply(g: Graph, a: Any, b: Any) -> Tensor:
    x, factor = (a, b) if isinstance(a, Tensor) else (b, a)
    return affine(g, x, known(factor, "factor"), 0)


def affine(g: Graph, x: Tensor, scale: Any, shift: Any) -> Tensor:
    """scale × x + shift, as a batch norm whose statistics change nothing.

    If the two vary along any axis but the channels', then each element becomes a channel.
    """
    shape = np.broadcast_shapes(np.shape(scale), np.shape(shift), (1,) * x.ndim)
    require(np.broadcast_shapes(shape, x.shape) == x.shape, shape=x.shape, constant=shape)
    varying = {axis for axis, size in enumerate(shape) if size > 1}
    if 0 in varying:
        g.mix("a constant that varies")
    if x.ndim > 1 and varying <= {1}:
        src, shape = g.laid(x), (x.shape[1], *[1] * (x.ndim - 2))
    else:
        rows = 1 if 0 in varying else x.shape[0]
        src, shape = g.reshaped(x, (rows, x.desc.size // rows)), (x.shape[0] // rows, *x.shape[1:])
    both = np.array([(np.zeros(shape) + each).ravel() for each in (scale, shift)])
    op, zeros = (
        dnn.BatchNorm(src.desc, 0.0, use_global_stats=True, use_scaleshift=True),
        np.zeros(src.shape[1]),
    )
    return g.reshaped(g.add(op, [src], mean=zeros, variance=zeros + 1, scaleshift=both), x.shape)


def eltwise(g: Graph, x: Tensor, algorithm: str, alpha: float = 0, beta: float = 0) -> Tensor:
    return g.add(dnn.Eltwise(x.desc, algorithm, alpha, beta), [x])


def clip(g: Graph, x: Tensor, min: Any = None, max: Any = None) -> Tensor:  # noqa: A002
    bounds = (min, -np.inf), (max, np.inf)
    low, high = (np.asarray(known(none if b is None else b, "bounds", None)).item() for b, none in bounds)
    require(low == 0 < high, min=low, max=high)
    return eltwise(g, x, "relu") if high == np.inf else eltwise(g, x, "bounded_relu", high)


def softmax(g: Graph, x: Tensor, *, axis: int | None = None) -> Tensor:
    is_flat = g.opset < 13  # then it spans every axis from `axis` on
    if (axis := axis_of((1 if is_flat else -1) if axis is None else axis, x.ndim)) == 0:
        g.mix("softmax")
    if is_flat and axis < x.ndim - 1:
        return g.reshaped(softmax(g, reshaping("Flatten", g, x, axis=axis)), x.shape)
    return g.add(dnn.Softmax(x.desc, axis), [x])


def dropout(g: Graph, x: Any, ratio: Any = None, training_mode: Any = None, *, seed: int = 0) -> Any:
    require(not known(training_mode, "training_mode", None), training_mode=True)
    return x


OPERATORS: dict[str, Callable[..., Any]] = {name: partial(reshaping, name) for name in RESHAPINGS} | {
    "Abs": lambda g, x: eltwise(g, x, "abs"),
    "Add": lambda g, a, b: total(g, a, b),
    "AveragePool": partial(pool, "avg"),
    "BatchNormalization": batch_norm,
    "Clip": clip,
    "Concat": concat,
    "Conv": conv,
    "Div": lambda g, a, b: multiply(g, a, 1 / known(b, "divisor")),
    "Dropout": dropout,
    "Elu": lambda g, x, *, alpha=1.0: eltwise(g, x, "elu", alpha),
    "Gemm": gemm,
    "GlobalAveragePool": partial(global_pool, "avg"),
    "GlobalMaxPool": partial(global_pool, "max"),
    "Identity": lambda g, x: x,
    "LRN": lrn,
    "LeakyRelu": lambda g, x, *, alpha=0.01: eltwise(g, x, "relu", alpha),
    "MatMul": lambda g, a, b: gemm(g, a, b),
    "MaxPool": partial(pool, "max"),
    "Mul": multiply,
    "ReduceMean": mean,
    "Relu": lambda g, x: eltwise(g, x, "relu"),
    "Shape": shape_of,
    "Sigmoid": lambda g, x: eltwise(g, x, "logistic"),
    "Softmax": softmax,
    "Softplus": lambda g, x: eltwise(g, x, "soft_relu"),
    "Sub": lambda g, a, b: total(g, a, b, scales=(1, -1)),
    "Sum": lambda g, *terms: total(g, *terms),
    "Tanh": lambda g, x: eltwise(g, x, "tanh"),
    "Transpose": transpose,
}
