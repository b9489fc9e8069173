"""A convolution in each peer's best form: weights packed beforehand, and data in the layout that it prefers.

oneDNN runs through PyTorch, on channels-last tensors and on its own blocked ones. ONNX Runtime runs the node
that its optimiser made, without the reorders on either side, which a network pays only at its ends.

Weights are given in labkit's shape. A line of pixels is given as an image one pixel high, since both peers
keep their fastest kernels for images.

PyTorch leaves oneDNN two costs that no call avoids. Its blocked kernels are handed weights in another packing,
and copy them on every call; ONNX Runtime's blocked kernels do not. And the gradient of the weights is copied
into a plain layout.
"""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import helper, numpy_helper
from torch import Tensor

from benchmarks import peers
from benchmarks.descriptors import Layer
from benchmarks.race import Prepared, Ready
from labkit.dnn.core.window import Axis
from labkit.runtime.jit import Array

Call = Callable[[], Any]
PLAIN = "none", [], ""  # no post-op
REORDERS = "ReorderInput", "ReorderOutput", "Transpose"
mkldnn, aten = torch.ops.mkldnn, torch.ops.aten


def as_image(layer: Layer, x: Array, w: Array) -> tuple[Layer, Array, Array]:
    if len(layer.axes) != 1:
        return layer, x, w
    return layer._replace(axes=(Axis(), *layer.axes)), x[..., None, :], w[..., None, :]


def torch_weights(layer: Layer, w: Array) -> Tensor:
    """The weights without an axis for groups, and with inputs first if the layer is transposed."""
    grouped = w.reshape(layer.groups, *w.shape[layer.groups > 1 :])
    return torch.from_numpy(grouped.swapaxes(1, 2).copy() if layer.transposed else grouped).flatten(0, 1)


def is_lopsided(layer: Layer) -> bool:
    """Whether PyTorch, which pads both sides alike, would give another size of output."""
    return not layer.transposed and not all(0 <= a.left - a.right < a.stride for a in layer.axes)


def evened(layer: Layer, x: Tensor) -> Tensor:
    """x, with any lopsided padding written into it."""
    sides = [side for a in reversed(layer.axes) for side in (a.left, a.right)]
    return torch.nn.functional.pad(x, sides) if is_lopsided(layer) else x


def evened_array(layer: Layer, x: Array) -> Array:
    return evened(layer, torch.from_numpy(x)).numpy()


def window(layer: Layer) -> tuple[list[int], ...]:
    """Stride, padding, dilation and output padding, for an `evened` x."""
    padding = [a.left * (not is_lopsided(layer)) for a in layer.axes]
    beyond = [(a.left - a.right) * layer.transposed for a in layer.axes]
    return layer.each("stride"), padding, layer.each("dilation"), beyond


def convolve(layer: Layer, x: Tensor, w: Tensor, b: Tensor | None) -> Tensor:
    """PyTorch's ordinary call, which is the reference."""
    if not layer.axes:
        return torch.nn.functional.linear(x, w, b)
    stride, padding, dilation, beyond = window(layer)
    x = evened(layer, x)
    return torch.convolution(x, w, b, stride, padding, dilation, layer.transposed, beyond, layer.groups)


def blocked(x: Array) -> Tensor:
    """x as an earlier convolution leaves it. An image that none has seen is plain."""
    return torch.from_numpy(x).to_mkldnn() if x.shape[1] <= 4 else peers.blocked(x)


def onednn_channels_last(layer: Layer, x: Array, w: Array, b: Array | None) -> Call:
    layer, x, w = as_image(layer, x, w)
    src, weights = peers.channels_last(evened_array(layer, x)), torch_weights(layer, w)
    stride, padding, dilation, beyond = window(layer)
    bias = None if b is None else torch.from_numpy(b)
    if not layer.axes:
        packed = mkldnn._reorder_linear_weight(weights, layer.batch)
        return partial(mkldnn._linear_pointwise.default, src, packed, bias, *PLAIN)
    if layer.transposed:
        settings = padding, beyond, stride, dilation, layer.groups
        packed = mkldnn._reorder_convolution_transpose_weight(weights, *settings, src.shape)
        return partial(mkldnn._convolution_transpose_pointwise.default, src, packed, bias, *settings, *PLAIN)
    settings = padding, stride, dilation, layer.groups
    packed = mkldnn._reorder_convolution_weight(weights, *settings, src.shape)
    return partial(mkldnn._convolution_pointwise.default, src, packed, bias, *settings, *PLAIN)


def onednn_blocked(layer: Layer, x: Array, w: Array, b: Array) -> Call:
    layer, x, w = as_image(layer, x, w)
    src, (stride, padding, dilation, _) = blocked(evened_array(layer, x)), window(layer)
    settings = padding, stride, dilation, layer.groups
    pack = aten.mkldnn_reorder_conv3d_weight if len(layer.axes) == 3 else aten.mkldnn_reorder_conv2d_weight
    packed = pack(torch_weights(layer, w).to_mkldnn(), *settings)
    return partial(torch.mkldnn_convolution, src, packed, torch.from_numpy(b).to_mkldnn(), *settings)


def onednn_backward(is_blocked: bool, layer: Layer, x: Array, w: Array, dy: Array) -> Call:
    """(dx, dw, db). PyTorch cannot keep weights packed for this call, and so packs them every time."""
    lay_out = blocked if is_blocked else peers.channels_last
    stride, padding, dilation, beyond = window(layer)
    weights = torch_weights(layer, w)
    weights = weights if is_blocked else peers.channels_last(weights.numpy())
    settings = [layer.oc], stride, padding, dilation, False, beyond, layer.groups
    return partial(
        aten.convolution_backward, lay_out(dy), lay_out(x), weights, *settings, output_mask=[True] * 3
    )


def onednn_backward_packed(is_blocked: bool, layer: Layer, x: Array, w: Array, dy: Array) -> Call:
    """The same, with dx as a channels-last deconvolution: the backward kernel, on weights packed beforehand."""
    mirror = layer._replace(ic=layer.oc, oc=layer.ic, transposed=True)
    data = onednn_channels_last(mirror, dy, w.swapaxes(-3, -4), None)
    rest = onednn_backward(is_blocked, layer, x, w, dy)
    return lambda: (data(), *rest(output_mask=[False, True, True])[1:])


def onednn_int8(layer: Layer, x: Array, w: Array, b: Array, scale: float) -> Call:
    stride, padding, dilation, _ = window(layer)
    src = peers.channels_last(evened_array(layer, x))
    settings = stride, padding, dilation, layer.groups
    one, zero = torch.ones(1), torch.zeros(1, dtype=torch.int64)
    packed = torch.ops.onednn.qconv_prepack(torch_weights(layer, w), one, 1.0, 0, *settings, src.shape)
    operands = src, 1.0, 0, packed, one, zero, torch.from_numpy(b).float()
    return partial(torch.ops.onednn.qconv_pointwise.default, *operands, *settings, 1 / scale, 0, None, *PLAIN)


def x86_int8(layer: Layer, x: Array, w: Array, b: Array, scale: float) -> Call:
    """PyTorch's default engine for quantised tensors, which chooses between FBGEMM and oneDNN."""
    src = peers.quantised(peers.channels_last(evened_array(layer, x)))
    weights, bias = peers.quantised(torch_weights(layer, w)), torch.from_numpy(b).float()
    packed = torch.ops.quantized.conv2d_prepack(weights, bias, *window(layer)[:3], layer.groups)
    return partial(torch.ops.quantized.conv2d.new, src, packed, 1 / scale, 0)


def onnx_runtime(layer: Layer, x: Array, w: Array, b: Array, scale: float | None, threads: int) -> Ready:
    """In float32, or else in int8 with this output scale."""
    layer, x, w = as_image(layer, x, w)
    constants = {"w": torch_weights(layer, w).numpy(), "b": b}
    right = [a.right if layer.transposed else max(a.right, 0) for a in layer.axes]
    attributes = {"strides": layer.each("stride"), "dilations": layer.each("dilation"), "group": layer.groups}
    attributes["pads"] = layer.each("left") + right
    if scale:
        constants |= {"1": np.float32(1), "u0": np.uint8(0), "s0": np.int8(0), "step": np.float32(1 / scale)}
        node = helper.make_node(
            "QLinearConv", ["x", "1", "u0", "w", "1", "s0", "step", "u0", "b"], ["y"], **attributes
        )
    elif layer.axes:
        node = helper.make_node("Conv" + "Transpose" * layer.transposed, "xwb", ["y"], **attributes)
    else:
        node = helper.make_node("Gemm", "xwb", ["y"], transB=1)
    return without_reorders(peers.model([node], {"x": x}, constants), x).build(threads)


def without_reorders(model: bytes, x: Array) -> Prepared:
    """A model of one node, optimised. The reorders that this puts before and after it run untimed."""
    options = onnxruntime.SessionOptions()
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath, options.log_severity_level = str(Path(folder, "model.onnx")), 3
        onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        graph = onnx.load(options.optimized_model_filepath).graph
    nodes, constants = list(graph.node), {t.name: numpy_helper.to_array(t) for t in graph.initializer}
    (at,) = (i for i, node in enumerate(nodes) if node.op_type not in REORDERS)

    def through(reorders: list[Any], data: Array) -> Array:
        for node in reorders:
            inputs = {node.input[0]: data}
            (data,) = peers.session(peers.model([node], inputs, {}), 1).run(None, inputs)
        return data

    inputs = {nodes[at].input[0]: through(nodes[:at], x)}
    return peers.onnx_runtime([nodes[at]], inputs, constants, partial(through, nodes[at + 1 :]))
