"""Fewer layers: one that only rescales, activates or adds to another's result becomes part of that one."""

from collections import Counter

import numpy as np

from labkit import dnn
from labkit.dnn.core.attr import MOST_POST_OPS, PostEltwise, PostSum
from labkit.dnn.network.graph import Graph, Layer, Tensor


def fuse(graph: Graph) -> None:
    """Drop the layers that no output needs, and merge those that can be."""
    readers, needed = Counter(tensor.base for tensor in graph.outputs), []
    for layer in reversed(graph.layers):
        if readers[layer.dst]:
            readers.update(layer.reads)
            needed.append(layer)
    graph.layers = []
    places: dict[Tensor, int] = {}  # of the layer that writes each tensor
    for layer in reversed(needed):
        src = max(layer.srcs, key=lambda tensor: places.get(tensor.base, -1))
        place = places.get(src, -1)
        if place >= 0 and readers[src] == 1 and _merged(layer, graph.layers[: place + 1], readers):
            graph.layers[place].dst = layer.dst
            graph.layers[place].nodes += layer.nodes
            places[layer.dst] = place
        else:
            places[layer.dst] = len(graph.layers)
            graph.layers.append(layer)


def _merged(layer: Layer, earlier: list[Layer], readers: Counter[Tensor]) -> bool:
    """Have the last of the `earlier` layers do the work of `layer`, its only reader, if it can."""
    op, host = layer.op, earlier[-1]
    if isinstance(op, dnn.BatchNorm):
        return not host.post_ops and _rescaled(host, *layer.parameters["scaleshift"])
    if isinstance(host.op, dnn.BatchNorm) and isinstance(op, dnn.Eltwise):
        is_relu = (op.algorithm, op.alpha) == ("relu", 0)
        host.op = host.op.replace(fuse_relu=host.op.fuse_relu or is_relu)
        return is_relu
    if "weights" not in host.parameters or len(host.post_ops) == MOST_POST_OPS:
        return False
    if isinstance(op, dnn.Eltwise):
        host.post_ops.append(PostEltwise(op.algorithm, op.alpha, op.beta))
        return True
    if isinstance(op, dnn.Sum) and op.scales == (1, 1) and not host.addend:
        addend = layer.srcs[layer.srcs[0] is host.dst]
        reads_before = sum(other.reads.count(addend.base) for other in earlier[:-1])
        if readers[addend.base] == reads_before + 1 and addend.base.value is None:  # so it may be overwritten
            host.addend = addend
            host.post_ops.append(PostSum())
            return True
    return False


def _rescaled(host: Layer, scale: np.ndarray, shift: np.ndarray) -> bool:
    """Fold y = scale × y + shift, for each channel, into a layer's parameters."""
    given = host.parameters
    if "weights" in given and np.isfinite(scale).all():
        if (scale != 1).any():
            rows = given["weights"].reshape(len(scale), -1) * scale.astype("f4")[:, None]
            given["weights"] = rows.reshape(given["weights"].shape)
        given["bias"] = scale * given["bias"] + shift
    elif "scaleshift" in given and not host.op.fuse_relu:
        given["scaleshift"] = scale * given["scaleshift"] + [0 * scale, shift]
    else:
        return False
    return True
