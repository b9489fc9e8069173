"""The races of the recurrent primitive: one layer of an LSTM, or of PyTorch's GRU, which is linear before reset."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from onnx import helper

from benchmarks import peers
from benchmarks.race import Prepared, Problem, Ready, Suite, between
from labkit import dnn
from labkit.runtime.jit import Array

ORDERS = {  # where PyTorch has each of our gates, and each of ONNX's
    "lstm": ([0, 1, 2, 3], [0, 3, 1, 2]),
    "gru": ([1, 0, 2], [1, 0, 2]),
}


class Layer(NamedTuple):
    """A layer with PyTorch's own initial weights, and its input."""

    cell: str
    module: Any
    x: Array

    @property
    def parameters(self) -> list[Array]:
        return [parameter.detach().numpy() for parameter in self.module.parameters()]

    def gates(self, order: list[int]) -> list[Array]:
        """The two weights and the two biases, with their gates in this order along a first axis."""
        return [p.reshape(len(order), -1, *p.shape[1:])[order] for p in self.parameters]

    def ours(self, prop: str) -> tuple[dnn.RNN, dict[str, Array]]:
        w, u, b, c = self.gates(ORDERS[self.cell][0])
        arrays = {
            "src_layer": self.x,
            "weights_layer": w.transpose(2, 0, 1)[None, None],
            "weights_iter": u.transpose(2, 0, 1)[None, None],
            "bias": (b + c if self.cell == "lstm" else np.vstack([(b + c)[:2], b[2], c[2]]))[None, None],
        }
        descs = {name: dnn.MemoryDesc(array.shape) for name, array in arrays.items()}
        return dnn.RNN(**descs, cell="lstm" if self.cell == "lstm" else "lbr_gru", prop=prop), arrays

    def facts(self, passes: int) -> dict[str, Any]:
        """The fields of a Problem that follow from the sizes, for so many `passes` over the weights."""
        (steps, batch, channels), hidden = self.x.shape, self.module.hidden_size
        w, u, _, _ = self.parameters
        return {
            "name": f"{self.cell} t{steps} mb{batch} {channels}→{hidden}",
            "args": (),
            "traffic": (self.x.nbytes + w.nbytes + u.nbytes, steps * batch * hidden * w.itemsize),
            "operations": 2 * passes * steps * batch * (w.size + u.size),
        }


def layers(rng: Generator) -> Iterator[Layer]:
    """Weights that fit L2, that nearly do, and that need L3; at batch 1, 8 and more."""
    torch.manual_seed(int(rng.integers(1 << 31)))
    draw = partial(between, rng)
    for cell, kind in ("lstm", torch.nn.LSTM), ("gru", torch.nn.GRU):
        for batch in 1, 8, draw(24, 64):
            for hidden in draw(48, 160), 256, draw(300, 700):
                channels, steps = draw(hidden // 2, hidden * 3 // 2), draw(20, 100 if batch <= 8 else 30)
                x = rng.standard_normal((steps, batch, channels), np.float32)
                yield Layer(cell, kind(channels, hidden), x)


def packed_lstm(layer: Layer) -> Callable[[], Any]:
    """oneDNN's LSTM on weights packed beforehand, as torch.compile calls it."""
    w, u, b, c = map(torch.from_numpy, layer.parameters)
    x, hidden = torch.from_numpy(layer.x), layer.module.hidden_size
    w, u = torch.ops.mkldnn._reorder_mkldnn_rnn_layer_weight(w, u, hidden, False, True, False, x.shape)
    zeros, settings = torch.zeros(x.shape[1], hidden), (False, [], 2, hidden, 1, True, False, False, False)
    return lambda: torch.ops.aten.mkldnn_rnn_layer(x, w, u, b, c, zeros, zeros, *settings)[0]


def eager(layer: Layer) -> Callable[[], Any]:
    x = torch.from_numpy(layer.x)
    return lambda: layer.module(x)[0]


def onnx_runtime(layer: Layer) -> Prepared:
    w, u, b, c = layer.gates(ORDERS[layer.cell][1])
    constants = {"w": np.vstack(w)[None], "u": np.vstack(u)[None], "b": np.vstack([b, c]).reshape(1, -1)}
    settings = {"hidden_size": layer.module.hidden_size} | ({"linear_before_reset": 1} if len(w) == 3 else {})
    node = helper.make_node(layer.cell.upper(), ["x", *constants], ["y"], **settings)
    return peers.onnx_runtime([node], {"x": layer.x}, constants, lambda y: y[:, 0])


def functional(layer: Layer, threads: int) -> Ready:
    ready = peers.functional(layer.cell, layer.x, *layer.parameters).build(threads)
    return ready._replace(read=lambda result: result[0])


def inference(rng: Generator, folder: Path | None) -> Iterator[Problem]:
    for layer in layers(rng):
        op, arrays = layer.ours("inference")
        rivals = {"PyTorch": peers.pytorch(partial(eager, layer)), "ONNX Runtime": onnx_runtime(layer)}
        if layer.cell == "lstm":
            rivals["PyTorch, prepacked"] = peers.pytorch(partial(packed_lstm, layer))
        ours, expect = peers.primitive(op, **arrays), eager(layer)().detach().numpy()
        shown = {peers.FUNCTIONAL: Prepared(partial(functional, layer))}
        yield Problem(**layer.facts(1), ours=ours, peers=rivals, expect=expect, shown=shown)


def autograd(layer: Layer, dy: Array) -> Callable[[], Any]:
    """Every gradient is computed. Those of the input and of the recurrent weights are checked."""
    x, grad, module = torch.from_numpy(layer.x).requires_grad_(), torch.from_numpy(dy), layer.module
    return torch.enable_grad()(
        lambda: torch.autograd.grad(module(x)[0], [x, *module.parameters()], grad)[:3:2]
    )


def both_passes(layer: Layer, dy: Array, threads: int) -> Ready:
    """A whole step. Training changes the weights, so it packs them for each pass, as PyTorch must."""
    (op, arrays), engine = layer.ours("training"), dnn.Engine("cpu", threads)
    forward = peers.loaded(op, threads, **arrays)
    plan = dnn.PrimitiveDesc(op.replace(prop="backward"), engine, hint=forward.plan)
    shared = {"src_layer": forward.inputs["src_layer"], "workspace": forward.outputs["workspace"]}
    shared["diff_dst_layer"] = dnn.Memory.from_numpy(dy, "tnc", engine)
    memories = {
        name: dnn.Memory(desc, engine) for name, desc in plan.arguments.items() if name != "diff_src_iter"
    }
    backward = dnn.Primitive(plan, **memories | shared)
    reorders = [
        dnn.Reorder(dnn.Memory.from_numpy(arrays[name].copy(), "ldigo", engine), primitive.inputs[name])
        for name in ("weights_layer", "weights_iter")
        for primitive in (forward, backward)
    ]

    def step() -> None:
        for name in "diff_weights_layer", "diff_weights_iter", "diff_bias":
            memories[name].buffer.fill(0)
        for primitive in *reorders, forward, backward:
            primitive.execute()

    def read(_: None) -> tuple[Array, Array]:
        du = memories["diff_weights_iter"].to_numpy("ldgoi")[0, 0, ORDERS[layer.cell][0]]
        return memories["diff_src_layer"].to_numpy(), np.vstack(du)

    return Ready(step, read)


def training(rng: Generator, folder: Path | None) -> Iterator[Problem]:
    for layer in layers(rng):
        dy = rng.standard_normal((*layer.x.shape[:2], layer.module.hidden_size), np.float32)
        ours = Prepared(partial(both_passes, layer, dy))
        rivals = {"PyTorch": peers.pytorch(partial(autograd, layer, dy))}
        expect = tuple(gradient.numpy() for gradient in autograd(layer, dy)())
        yield Problem(**layer.facts(3), ours=ours, peers=rivals, expect=expect)


SUITES = [
    Suite("dnn-rnn-inference", "LSTM and GRU, inference", "PyTorch, ONNX Runtime", (1.2, 0.9), inference),
    Suite("dnn-rnn-training", "LSTM and GRU, forward and backward", "PyTorch", (1.2, 0.9), training),
]
