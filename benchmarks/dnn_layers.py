"""Pooling, normalisation, elementwise functions and softmax, at the sizes of common networks and on fresh shapes.

PyTorch runs in each layout that it has for the layer, oneDNN's blocked one included, and its fastest counts.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from onnx.helper import make_node
from torch.nn import functional as T

from benchmarks import peers
from benchmarks.race import Prepared, Problem, Ready, Suite, between
from labkit import dnn
from labkit.dnn.core.formats import row_major
from labkit.runtime.jit import Array

ELTWISE = {  # PyTorch's name, ONNX's, and the alpha of both
    "relu": ("relu", "Relu", 0),
    "elu": ("elu", "Elu", 1),
    "tanh": ("tanh", "Tanh", 0),
    "logistic": ("sigmoid", "Sigmoid", 0),
    "soft_relu": ("softplus", "Softplus", 0),
}
ON_BLOCKS = "relu", "tanh", "logistic"  # those for which PyTorch calls oneDNN
PLAIN = {"PyTorch": torch.from_numpy}
NATIVE = PLAIN | {"PyTorch, channels-last": peers.channels_last}
BLOCKED = {"oneDNN, blocked": peers.blocked}
EVERY = NATIVE | BLOCKED
BYTES = {"PyTorch": lambda x: peers.quantised(peers.channels_last(x))}


def forward(
    name: str,
    op: Any,
    theirs: Any,
    layouts: Mapping[str, Any],
    rivals: Mapping[str, Prepared],
    **arrays: Array,
) -> Problem:
    """`op` against `theirs(x)` in each layout, and other `rivals`."""
    x = arrays["src"]
    y = theirs(torch.from_numpy(x).double()).numpy()
    y = y.astype(x.dtype) if x.dtype.kind == "f" else y.round().astype(x.dtype)

    def call(lay: Any) -> Callable[[], Any]:
        return partial(theirs, lay(x))

    tensors = {key: peers.pytorch(partial(call, lay)) for key, lay in layouts.items()}
    ours = peers.primitive(op, **arrays)
    return Problem(_title(name, x), (), ours, {**tensors, **rivals}, y, (x.nbytes, y.nbytes))


def backward(name: str, op: Any, theirs: Any, layouts: Mapping[str, Any], **arrays: Array) -> Problem:
    """The backward pass alone. PyTorch's node is called directly, so that autograd's engine is not timed."""
    x = arrays["src"]
    dy = np.random.default_rng(0).standard_normal(theirs(torch.from_numpy(x)).shape, np.float32)

    def node(lay: Any) -> Callable[[], Any]:
        with torch.enable_grad():
            gradient = theirs(lay(x).requires_grad_()).grad_fn
        call = partial(gradient, lay(dy))
        return (lambda: call()[0]) if isinstance(call(), tuple) else call

    def ours(threads: int) -> Ready:
        first = peers.loaded(op.replace(prop="training"), threads, **arrays)
        first.execute()
        plan = dnn.PrimitiveDesc(op.replace(prop="backward"), first.plan.engine, hint=first.plan)
        kept = first.inputs | first.outputs | {"diff_dst": dy}
        second = dnn.connect(dnn.Stream(plan.engine), plan, **{key: kept[key] for key in plan.inputs})
        return Ready(second.execute, lambda _: second.outputs["diff_src"].to_numpy())

    rivals = {key: peers.pytorch(partial(node, lay)) for key, lay in layouts.items()}
    read = dy.nbytes + (0 if op.kind == "pooling" else x.nbytes)
    expect = node(torch.from_numpy)().detach().numpy()
    return Problem(_title(f"{name} backward", x), (), Prepared(ours), rivals, expect, (read, x.nbytes))


def with_functional(problem: Problem, name: str, *arguments: Any) -> Problem:
    return replace(problem, shown={peers.FUNCTIONAL: peers.functional(name, *arguments)})


def onnx_runtime(kind: str, x: Array, constants: Any = None, **settings: Any) -> dict[str, Prepared]:
    node = make_node(kind, ["x", *(constants or {})], ["y"], **settings)
    return {"ONNX Runtime": peers.onnx_runtime([node], {"x": x}, constants or {})}


def onnx_pooling(kind: str, x: Array, **settings: Any) -> dict[str, Prepared]:
    """As ONNX Runtime pools inside a network: bytes with channels last, and 2D floats in blocks of channels."""
    if x.dtype == np.uint8:
        one, zero = np.ones((), np.float32), np.zeros((), np.uint8)
        scales: dict[str, Array] = {} if kind == "MaxPool" else {"xs": one, "xz": zero, "ys": one, "yz": zero}
        kind, settings = (
            ("QLinear" + kind, settings | {"channels_last": 1}) if scales else ("Nhwc" + kind, settings)
        )
        node = make_node(kind, ["x", *scales], ["y"], domain="com.microsoft", **settings)
        laid = np.moveaxis(x, 1, -1).copy()
        return {
            "ONNX Runtime": peers.onnx_runtime([node], {"x": laid}, scales, lambda y: np.moveaxis(y, -1, 1))
        }
    if x.ndim != 4:
        return onnx_runtime(kind, x, **settings)
    node = make_node(kind, ["x"], ["y"], domain=peers.NCHWC, **settings)
    read = partial(peers.from_nchwc, x.shape[1])
    return {"ONNX Runtime, blocked": peers.onnx_runtime([node], {"x": peers.to_nchwc(x)}, {}, read)}


def pool(x: Array, algorithm: str, kernel: int, stride: int, padding: int = 0, back: bool = False) -> Problem:
    axes, name = x.ndim - 2, f"{algorithm} k{kernel}s{stride}p{padding}"
    function = f"{algorithm}_pool{axes}d"
    op = dnn.Pooling(
        _desc(x), kernel, stride, padding, "max" if algorithm == "max" else "avg_include_padding"
    )
    theirs = partial(getattr(T, function), kernel_size=kernel, stride=stride, padding=padding)
    if back:
        return backward(name, op, theirs, EVERY, src=x)
    window = {"kernel_shape": [kernel] * axes, "strides": [stride] * axes, "pads": [padding] * 2 * axes}
    if algorithm == "max":
        rivals = onnx_pooling("MaxPool", x, **window)
    elif x.dtype.kind == "f" and set(x.shape[2:]) == {kernel}:
        rivals = onnx_pooling("GlobalAveragePool", x)
    else:
        rivals = onnx_pooling("AveragePool", x, **window, count_include_pad=1)
    if x.dtype == np.uint8:
        return forward(f"{name} u8", op, theirs, BYTES, rivals, src=x)
    return with_functional(
        forward(name, op, theirs, EVERY, rivals, src=x), function, x, kernel, stride, padding
    )


def pooling(rng: Generator, folder: Path | None) -> Iterator[Problem]:
    """Layers of ResNet-50, VGG-19, AlexNet, Inception, DenseNet and C3D."""
    for n in 1, 8:
        normal = partial(_normal, rng, n)
        yield pool(normal(64, 112, 112), "max", 3, 2, 1)
        yield pool(normal(256, 56, 56), "max", 2, 2)
        yield pool(normal(256, 27, 27), "max", 3, 2)
        yield pool(normal(480, 14, 14), "max", 3, 1, 1)
        yield pool(normal(2048, 7, 7), "avg", 7, 1)
        yield pool(normal(256, 28, 28), "avg", 2, 2)
        yield pool(normal(192, 35, 35), "avg", 3, 1, 1)
        yield pool(normal(128, 4, 28, 28), "max", 2, 2)
        for algorithm in "max", "avg":
            kernel, fresh = between(rng, 2, 5), _fresh(rng)
            yield pool(normal(*fresh), algorithm, kernel, between(rng, 1, kernel), (kernel - 1) // 2)
            yield pool(normal(*fresh), algorithm, 2, 2, back=True)
        yield pool(normal(96, 55, 55), "max", 3, 2, back=True)
        yield pool(rng.integers(0, 256, (n, 64, 112, 112), np.uint8), "max", 3, 2, 1)
        yield pool(rng.integers(0, 256, (n, *_fresh(rng)), np.uint8), "avg", 3, 2, 1)


def batch_norm(rng: Generator, x: Array) -> Iterator[Problem]:
    pair, stats = rng.random((2, 2, x.shape[1]), np.float32) + np.float32(0.5)
    numbers = {
        dtype: torch.from_numpy(np.vstack([stats, pair])).to(dtype) for dtype in (torch.float, torch.double)
    }
    fixed = {dtype: tuple(rows) for dtype, rows in numbers.items()}
    learnt = {dtype: [row.clone().requires_grad_() for row in rows[2:]] for dtype, rows in numbers.items()}

    def infer(x: torch.Tensor) -> torch.Tensor:
        return T.batch_norm(x, *fixed[x.dtype])

    def train(x: torch.Tensor) -> torch.Tensor:
        scale, shift = learnt[x.dtype] if x.requires_grad else fixed[x.dtype][2:]
        return T.batch_norm(x, None, None, scale, shift, training=True)

    op, arrays = dnn.BatchNorm(_desc(x), use_scaleshift=True), {"src": x, "scaleshift": pair}
    rivals = onnx_runtime("BatchNormalization", x, dict(zip("sbmv", [*pair, *stats], strict=True)))
    known = op.replace(use_global_stats=True)
    problem = forward("batch norm", known, infer, EVERY, rivals, **arrays, mean=stats[0], variance=stats[1])
    yield with_functional(problem, "batch_norm", x, *stats, *pair)
    problem = forward("batch norm training", op.replace(prop="training"), train, EVERY, {}, **arrays)
    yield with_functional(problem, "batch_norm", x, None, None, *pair, True)
    yield backward("batch norm", op, train, EVERY, **arrays)


def batch_norms(rng: Generator, folder: Path | None) -> Iterator[Problem]:
    for n in 1, 8:
        for shape in (64, 56, 56), (1024, 14, 14), _fresh(rng):
            yield from batch_norm(rng, _normal(rng, n, *shape))


def lrns(rng: Generator, folder: Path | None) -> Iterator[Problem]:
    """AlexNet's layers. PyTorch does not expose oneDNN's LRN, and composes its own of several operations."""
    for n in 1, 8:
        for shape in (256, 27, 27), _fresh(rng):
            x = 30 * _normal(rng, n, *shape)
            theirs, rivals = partial(T.local_response_norm, size=5), onnx_runtime("LRN", x, size=5)
            problem = forward("lrn", dnn.LRN(_desc(x), 5), theirs, NATIVE, rivals, src=x)
            yield with_functional(problem, "local_response_norm", x, 5)


def eltwise(rng: Generator, folder: Path | None) -> Iterator[Problem]:
    for n in 1, 8:
        for algorithm, (name, kind, alpha) in ELTWISE.items():
            theirs, layouts = getattr(T, name), PLAIN | (BLOCKED if algorithm in ON_BLOCKS else {})
            for shape in (64, 56, 56), _fresh(rng):
                x = _normal(rng, n, *shape)
                op = dnn.Eltwise(_desc(x), algorithm, alpha)
                problem = forward(algorithm, op, theirs, layouts, onnx_runtime(kind, x), src=x)
                yield with_functional(problem, name, x) if name in ("relu", "elu", "softplus") else problem
            if algorithm in ("relu", "tanh"):
                yield backward(algorithm, op, theirs, PLAIN, src=x)
            if algorithm == "tanh":
                yield backward("tanh from dst", op.replace(use_dst=True), theirs, PLAIN, src=x)


def softmax(rng: Generator, folder: Path | None) -> Iterator[Problem]:
    """A classifier, attention, a language model's vocabulary, and the classes of each pixel."""
    for n in 1, 8:
        rows = between(rng, 50, 2000), between(rng, 10, 500)
        for shape, axis in ((1000,), 1), ((12, 128, 128), 3), ((32000,), 1), ((21, 128, 128), 1), (rows, 2):
            x = 3 * _normal(rng, n, *shape)
            op = dnn.Softmax(dnn.MemoryDesc(x.shape, "f32", row_major(x.ndim)), axis)
            theirs = partial(T.softmax, dim=axis)
            layouts = PLAIN | {"oneDNN": lambda x: torch.from_numpy(x).to_mkldnn()}
            problem = forward(
                f"softmax axis {axis}", op, theirs, layouts, onnx_runtime("Softmax", x, axis=axis), src=x
            )
            yield with_functional(problem, "softmax", x, axis)
        yield backward(f"softmax axis {axis}", op, theirs, PLAIN, src=x)


def _normal(rng: Generator, *shape: int) -> Array:
    return rng.standard_normal(shape, np.float32)


def _fresh(rng: Generator) -> Sequence[int]:
    side = between(rng, 10, 50)
    return between(rng, 20, 400), side, side + 1


def _desc(x: Array) -> dnn.MemoryDesc:
    return dnn.MemoryDesc(x.shape, "u8" if x.dtype == np.uint8 else "f32")


def _title(name: str, x: Array) -> str:
    return f"{name} {'x'.join(map(str, x.shape))}"


SUITES = [
    Suite(f"dnn-layers-{name}", title, "PyTorch, ONNX Runtime", (1.5, 0.9), problems)
    for name, title, problems in [
        ("pooling", "pooling", pooling),
        ("batch-norm", "batch normalisation", batch_norms),
        ("lrn", "local response normalisation", lrns),
        ("eltwise", "elementwise", eltwise),
        ("softmax", "softmax", softmax),
    ]
]
