"""One layer as a race: forward, backward or in int8."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from benchmarks import conv_peers, peers
from benchmarks.dense import NARROWEST
from benchmarks.descriptors import Layer
from benchmarks.race import Prepared, Problem, Ready
from labkit import dnn
from labkit.runtime.jit import Array

TOLERANCE = 1e-4


def operation(layer: Layer, types: tuple[str, ...] = ("f32",) * 4, **options: Any) -> Any:
    """The layer with a bias, in formats of its choice. `types` are those of src, weights, bias and dst."""
    descs = map(dnn.MemoryDesc, (layer.src, layer.weights, (layer.oc,), layer.dst), types)
    if not layer.axes:
        return dnn.InnerProduct(*descs, **options)
    return (dnn.Deconvolution if layer.transposed else dnn.Convolution)(*descs, **layer.settings, **options)


def floats(*shapes: tuple[int, ...]) -> list[Array]:
    rng = np.random.default_rng(0)
    return [rng.random(shape, np.float32) - np.float32(0.5) for shape in shapes]


def error(got: Array, expect: Array) -> float:
    """The largest difference, over the largest value."""
    return float(np.abs(got.reshape(expect.shape) - expect).max() / (np.abs(expect).max() or 1))


def reference(layer: Layer, x: Array, w: Array, b: Array) -> Array:
    src, bias = torch.from_numpy(x), torch.from_numpy(b)
    return conv_peers.convolve(layer, src, conv_peers.torch_weights(layer, w), bias).numpy()


def functional(layer: Layer, x: Array, w: Array, b: Array | None, dy: Array | None = None) -> Prepared:
    """The layer as one call on NumPy arrays: forward, or given `dy` backward."""
    x, w = conv_peers.evened_array(layer, x), conv_peers.torch_weights(layer, w).numpy()
    stride, padding, dilation, beyond = conv_peers.window(layer)
    settings = {"stride": stride, "padding": padding, "dilation": dilation, "groups": layer.groups}
    if dy is not None:
        return peers.functional("conv2d_backward", dy, x, w, **settings)
    if not layer.axes:
        return peers.functional("linear", x, w, b)
    if layer.transposed:
        return peers.functional(f"conv_transpose{x.ndim - 2}d", x, w, b, output_padding=beyond, **settings)
    return peers.functional(f"conv{x.ndim - 2}d", x, w, b, **settings)


def in_pytorch(data: Callable[[], Any], calls: dict[str, Any]) -> dict[str, Prepared]:
    """PyTorch's contestants. Data are made only when a race is run, so that a case is cheap to pass over."""
    return {name: peers.pytorch(lambda call=call: call(*data())) for name, call in calls.items()}


def forward(layer: Layer) -> Problem:
    data = cache(lambda: (layer, *floats(layer.src, layer.weights, (layer.oc,))))
    expect = cache(lambda: reference(*data()))

    def ours(threads: int) -> Ready:
        _, x, w, b = data()
        return peers.primitive(operation(layer), src=x, weights=w, bias=b).build(threads)

    calls = {"oneDNN, channels-last": conv_peers.onednn_channels_last}
    if layer.axes and not layer.transposed:
        calls["oneDNN, blocked"] = conv_peers.onednn_blocked
    runtime = Prepared(lambda threads: conv_peers.onnx_runtime(*data(), None, threads))
    return Problem(
        str(layer),
        (),
        Prepared(ours),
        in_pytorch(data, calls) | {"ONNX Runtime": runtime},
        lambda y: error(y, expect()) < TOLERANCE,
        (4 * (math.prod(layer.src) + math.prod(layer.weights)), 4 * math.prod(layer.dst)),
        operation(layer).geometry.flops,
        shown={peers.FUNCTIONAL: Prepared(lambda threads: functional(*data()).build(threads))},
    )


def backward(layer: Layer) -> Problem:
    """The gradients of data, weights and bias."""
    data = cache(lambda: (layer, *floats(layer.src, layer.weights, layer.dst)))
    expect = cache(lambda: [t.numpy() for t in conv_peers.onednn_backward(False, *data())()])

    def ours(threads: int) -> Ready:
        _, x, w, dy = data()
        both = (
            peers.loaded(operation(layer, prop="backward_data"), threads, weights=w, diff_dst=dy),
            peers.loaded(operation(layer, prop="backward_weights"), threads, src=x, diff_dst=dy),
        )
        outputs = [memory for primitive in both for memory in primitive.outputs.values()]
        return Ready(lambda: [p.execute() for p in both], lambda _: [memory.to_numpy() for memory in outputs])

    def in_one_call(threads: int) -> Ready:
        _, x, w, dy = data()
        return functional(layer, x, w, None, dy).build(threads)

    calls = {
        "oneDNN, channels-last": partial(conv_peers.onednn_backward_packed, False),
        "oneDNN, a layout for each gradient": partial(conv_peers.onednn_backward_packed, True),
        "oneDNN, blocked": partial(conv_peers.onednn_backward, True),
    }
    x, w, y = (4 * math.prod(shape) for shape in (layer.src, layer.weights, layer.dst))
    return Problem(
        str(layer),
        (),
        Prepared(ours),
        in_pytorch(data, calls),
        lambda gradients: max(map(error, gradients, expect())) < TOLERANCE,
        (x + w + y, x + w),
        2 * operation(layer).geometry.flops,
        shown={peers.FUNCTIONAL: Prepared(in_one_call)},
    )


def int8(layer: Layer) -> Problem:
    """u8 to u8, with a bias and a scale. Pixels stay under 128, beyond which the peers' sums are wrong."""
    scale = 2.0 ** -round(math.log2(64 * math.sqrt(math.prod(layer.weights) / layer.oc)))

    @cache
    def data() -> tuple[Any, ...]:
        x, w, b = floats(layer.src, layer.weights, (layer.oc,))
        pixels, weights = (127 * x + 64).astype(np.uint8), (254 * w).astype(np.int8)
        return layer, pixels, weights, (1e4 * b).astype(np.int32), scale

    sums = cache(lambda: reference(layer, *(array.astype(np.float32) for array in data()[1:4])))

    def is_right(y: Array) -> bool:
        expect = sums() if y.dtype == np.int32 else np.clip(sums() * scale, 0, 255)
        return bool(np.abs(y - expect).max() < 0.51)

    def ours(threads: int) -> Ready:
        (_, x, w, b, _), op = data(), operation(layer, ("u8", "s8", "s32", "u8"))
        return peers.primitive(op, dnn.Attr(scale), src=x, weights=w, bias=b).build(threads)

    calls = {"oneDNN": conv_peers.onednn_int8, "PyTorch's x86 engine": conv_peers.x86_int8}
    runtime = Prepared(lambda threads: conv_peers.onnx_runtime(*data(), threads))
    return Problem(
        str(layer),
        (),
        Prepared(ours),
        in_pytorch(data, calls) | {"ONNX Runtime": runtime},
        is_right,
        (math.prod(layer.src) + math.prod(layer.weights), math.prod(layer.dst)),
        operation(layer).geometry.flops,
        NARROWEST,
        shown={peers.FUNCTIONAL: Prepared(lambda threads: functional(*data()[:4]).build(threads))},
    )
