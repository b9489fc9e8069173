"""One recurrent layer over sequences (T, N, C), with the parameters and results of PyTorch's modules."""

from typing import Any

import numpy as np

from labkit.dnn.core.checks import one_of
from labkit.dnn.core.desc import MemoryDesc
from labkit.dnn.functional.arrays import floats
from labkit.dnn.functional.calls import call
from labkit.dnn.rnn.cells import ACTIVATIONS
from labkit.dnn.rnn.operation import RNN, WEIGHTS
from labkit.runtime.jit import Array

GATES = {"vanilla": 1, "lstm": 4, "lbr_gru": 3}
GRU_ORDER = [1, 0, 2]  # PyTorch's reset gate comes before its update gate


def lstm(
    x: Any, w_ih: Any, w_hh: Any, b_ih: Any = None, b_hh: Any = None, hx: Any = None
) -> tuple[Array, Any]:
    """`nn.LSTM`: (y, (h, c)), from the initial states `hx` = (h, c), or zeros. Each state is (1, N, H)."""
    if hx is not None and not (isinstance(hx, tuple | list) and len(hx) == 2):
        raise TypeError(f"hx must be a pair of arrays (h, c), not {type(hx).__name__}")
    y, states = _layer("lstm", "tanh", x, w_ih, w_hh, b_ih, b_hh, hx)
    return y, (states[:1], states[1:])


def gru(
    x: Any, w_ih: Any, w_hh: Any, b_ih: Any = None, b_hh: Any = None, hx: Any = None
) -> tuple[Array, Array]:
    """`nn.GRU`: (y, h), from the initial state `hx`, or zeros."""
    return _layer("lbr_gru", "tanh", x, w_ih, w_hh, b_ih, b_hh, None if hx is None else [hx])


def rnn(
    x: Any,
    w_ih: Any,
    w_hh: Any,
    b_ih: Any = None,
    b_hh: Any = None,
    hx: Any = None,
    nonlinearity: str = "tanh",
) -> tuple[Array, Array]:
    """`nn.RNN`: (y, h), likewise. The `nonlinearity` is tanh, relu or logistic."""
    one_of(nonlinearity, ACTIVATIONS, "nonlinearity")
    return _layer("vanilla", nonlinearity, x, w_ih, w_hh, b_ih, b_hh, None if hx is None else [hx])


def _layer(
    cell: str, activation: str, x: Any, w: Any, u: Any, b: Any, c: Any, hx: Any
) -> tuple[Array, Array]:
    x, u, gates = floats(x, "x"), floats(u, "w_hh"), GATES[cell]
    if x.ndim != 3 or not (len(x) and x.shape[2]):
        raise ValueError(f"x must have shape (T, N, C), with at least one step and channel, not {x.shape}")
    if u.ndim != 2 or not u.size or len(u) != gates * u.shape[1]:
        raise ValueError(f"w_hh must have shape ({gates} × H, H), with H at least 1, not {u.shape}")
    (_, batch, channels), (rows, hidden) = x.shape, u.shape
    w, u = (m.reshape(gates, hidden, -1) for m in (_shaped(w, "w_ih", (rows, channels)), u))
    b, c = (
        np.zeros((gates, hidden), np.float32)
        if v is None
        else _shaped(v, name, (rows,)).reshape(gates, hidden)
        for name, v in (("b_ih", b), ("b_hh", c))
    )
    bias = b + c
    if cell == "lbr_gru":
        w, u, bias = w[GRU_ORDER], u[GRU_ORDER], np.array([bias[1], bias[0], b[2], c[2]])
    states = (
        None if hx is None else np.concatenate([_shaped(h, "hx", (1, batch, hidden)) for h in hx])[None, None]
    )
    arrays = {"weights_layer": w, "weights_iter": u, "bias": bias[None, None], "src_iter": states}
    results = call(_build, (cell, activation), src_layer=x, **arrays)
    return results["dst_layer"], results["dst_iter"][0, 0]


def _shaped(value: Any, name: str, shape: tuple[int, ...]) -> Array:
    array = floats(value, name)
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, but x and w_hh make it {shape}")
    return array


def _build(cell: str, activation: str, **descs: Any) -> RNN:
    for name in WEIGHTS:
        gates, hidden, inputs = descs[name].shape
        descs[name] = MemoryDesc((1, 1, inputs, gates, hidden), "f32", "ldgoi")
    return RNN(**descs, cell=cell, activation=activation)
