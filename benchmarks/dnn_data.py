"""Reorder, concat, sum and shuffle, on the tensors of common networks and on fresh shapes."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from pathlib import Path
from typing import Any

import numpy as np
import torch
from onnx.helper import make_node

from benchmarks import peers
from benchmarks.race import Problem, Suite, between
from labkit import dnn
from labkit.dnn.data.reorder import Reordering
from labkit.runtime.jit import Array

PHYSICAL = {"nchw": (0, 1, 2, 3), "nhwc": (0, 2, 3, 1)}


def problems(rng: np.random.Generator, folder: Path | None) -> Iterator[Problem]:
    def random(*shape: int, dtype: Any = np.float32) -> Array:
        return rng.integers(0, 256, shape, np.uint8).astype(dtype)

    for n in 1, 8:
        c, h = 4 * between(rng, 8, 100), between(rng, 10, 50)
        images = [random(n, *shape) for shape in [(3, 224, 224), (64, 56, 56), (1024, 14, 14), (c, h, h + 1)]]
        for x in *images, images[0].astype(np.uint8), images[-1].astype(np.uint8):
            yield transposition(x, "nchw", "nhwc")
            yield transposition(x, "nhwc", "nchw")
        yield from blocking(images[1])
        yield quantisation(images[-1])
        for form in PHYSICAL:
            yield concat([random(n, channels, 28, 28) for channels in (64, 128, 32, 32)], form)
            yield concat([random(n, between(rng, 8, 200), h, h) for _ in range(3)], form)
            yield shuffle(random(n, 116, 28, 28), 2, form)
            yield shuffle(images[-1], 4, form)
        yield concat([random(n, 64, 55, 55, dtype=np.uint8) for _ in range(2)], "nhwc")
        yield total([images[1], random(*images[1].shape)])
        yield total([random(*images[-1].shape) for _ in range(4)])


def transposition(x: Array, old: str, new: str) -> Problem:
    def copy() -> Callable[[], Any]:
        return partial(_tensor(np.zeros_like(x), new).copy_, _tensor(x, old))

    node = make_node("Transpose", ["x0"], ["y"], perm=[old.index(axis) for axis in new])
    op = Reordering(_desc(x, old), _desc(x, new))
    return _problem(f"{old} to {new}", op, [x], x, copy, _onnx([node], [x], old, new))


def blocking(x: Array) -> Iterator[Problem]:
    """Into blocks of channels and out of them, by ONNX Runtime's reorders. PyTorch exposes none of oneDNN's."""
    c = x.shape[1]
    for form, order in PHYSICAL.items():
        plain, blocked, last = _desc(x, form), _desc(x, f"nChw{peers.BLOCK}c"), int(form == "nhwc")
        into = make_node("ReorderInput", ["x"], ["y"], domain=peers.NCHWC, channels_last=last)
        peer = peers.onnx_runtime([into], {"x": x.transpose(order).copy()}, {}, partial(peers.from_nchwc, c))
        yield _problem(f"{form} to {blocked.format}", Reordering(plain, blocked), [x], x, None, peer)
        out = make_node("ReorderOutput", ["x"], ["y"], domain=peers.NCHWC, channels_last=last, channels=c)
        peer = peers.onnx_runtime([out], {"x": peers.to_nchwc(x)}, {}, partial(_logical, form))
        yield _problem(f"{blocked.format} to {form}", Reordering(blocked, plain), [x], x, None, peer)


def quantisation(x: Array) -> Problem:
    def quantise() -> Callable[[], Any]:
        return partial(torch.quantize_per_tensor, torch.from_numpy(x), 0.5, 0, torch.quint8)

    node = make_node("QuantizeLinear", ["x0", "scale"], ["y"])
    op, y = Reordering(_desc(x, "nchw"), dnn.MemoryDesc(x.shape, "u8", "nchw")), (2 * x).clip(0, 255)
    peer = _onnx([node], [x], "nchw", "nchw", scale=np.float32(0.5))
    return _problem("quantise", op, [x], y.astype(np.uint8), quantise, peer, dnn.Attr(2))


def concat(parts: Sequence[Array], form: str) -> Problem:
    y = np.concatenate(parts, 1)

    def cat() -> Callable[[], Any]:
        return partial(torch.cat, [_tensor(x, form) for x in parts], 1, out=_tensor(np.zeros_like(y), form))

    node = make_node("Concat", [f"x{i}" for i in range(len(parts))], ["y"], axis=form.index("c"))
    op = dnn.Concat([_desc(x, form) for x in parts])
    return _problem(f"concat {len(parts)} {form}", op, parts, y, cat, _onnx([node], parts, form, form))


def total(terms: Sequence[Array]) -> Problem:
    def add() -> Callable[[], Any]:
        (first, *others), y = map(torch.from_numpy, terms), torch.zeros(terms[0].shape)
        return lambda: reduce(partial(torch.add, out=y), others, first)

    node = make_node("Sum", [f"x{i}" for i in range(len(terms))], ["y"])
    op = dnn.Sum([_desc(x, "nchw") for x in terms])
    return _problem(f"sum {len(terms)}", op, terms, sum(terms), add, _onnx([node], terms, "nchw", "nchw"))


def shuffle(x: Array, groups: int, form: str) -> Problem:
    """ONNX Runtime is given the axis split already, and only transposes."""
    n, c, h, w = x.shape
    y = x.reshape(n, groups, -1, h, w).swapaxes(1, 2).reshape(x.shape)
    laid, axis = x.transpose(PHYSICAL[form]).copy(), form.index("c")
    split = laid.reshape(math.prod(laid.shape[:axis]), groups, c // groups, -1)
    node = make_node("Transpose", ["x"], ["y"], perm=[0, 2, 1, 3])
    peer = peers.onnx_runtime([node], {"x": split}, {}, lambda y: _logical(form, y.reshape(laid.shape)))
    op = dnn.Shuffle(_desc(x, form), c // groups)

    def channel_shuffle() -> Callable[[], Any]:
        return partial(torch.channel_shuffle, _tensor(x, form), groups)

    return _problem(f"shuffle {groups} {form}", op, [x], y, channel_shuffle, peer)


def _problem(
    name: str, op: Any, xs: Sequence[Array], y: Array, build: Any, onnx: Any, attr: Any = None
) -> Problem:
    arrays = {f"src{i}": x for i, x in enumerate(xs)} if len(xs) > 1 else {"src": xs[0]}
    rivals = {"ONNX Runtime": onnx} | ({"PyTorch": peers.pytorch(build)} if build else {})
    title = f"{name} {xs[0].dtype} {'x'.join(map(str, y.shape))}"
    traffic = sum(x.nbytes for x in xs), y.nbytes
    return Problem(title, (), peers.primitive(op, attr, **arrays), rivals, y, traffic)


def _onnx(nodes: Any, xs: Sequence[Array], old: str, new: str, **constants: Any) -> Any:
    inputs = {f"x{i}": x.transpose(PHYSICAL[old]).copy() for i, x in enumerate(xs)}
    return peers.onnx_runtime(nodes, inputs, constants, partial(_logical, new))


def _desc(x: Array, form: str) -> dnn.MemoryDesc:
    return dnn.MemoryDesc(x.shape, x.dtype, form)


def _tensor(x: Array, form: str) -> torch.Tensor:
    return peers.channels_last(x) if form == "nhwc" else torch.from_numpy(x)


def _logical(form: str, y: Array) -> Array:
    return y.transpose(np.argsort(PHYSICAL[form]))


SUITES = [Suite("dnn-data", "reorder, concat, sum, shuffle", "PyTorch, ONNX Runtime", (1.5, 0.9), problems)]
