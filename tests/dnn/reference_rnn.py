"""Recurrent layers in float64, a step at a time."""

import numpy as np
from scipy.special import expit

GATES = {"vanilla": 1, "lstm": 4, "gru": 3, "lbr_gru": 3}
ACTIVATIONS = {"tanh": np.tanh, "relu": lambda a: np.maximum(a, 0), "logistic": expit}


def step(cell, activation, x, states, w, u, b):
    """The next states. Products are (gate, sequence, unit)."""
    h, hidden = states[0], w.shape[-1]
    xw, hu = (np.einsum("ni,igo->gno", *pair) for pair in ((x, w), (h, u)))
    a = xw + hu + b[: len(xw), None]
    if cell == "vanilla":
        return [ACTIVATIONS[activation](a[0])]
    if cell == "lstm":
        c = expit(a[1]) * states[1][:, :hidden] + expit(a[0]) * np.tanh(a[2])
        return [expit(a[3]) * np.tanh(c), c]
    update, reset = expit(a[:2])
    inner = (reset * h) @ u[:, 2] if cell == "gru" else reset * (hu[2] + b[3])
    return [update * h[:, :hidden] + (1 - update) * np.tanh(xw[2] + b[2] + inner)]


def rnn(op, src_layer, weights_layer, weights_iter, bias=None, src_iter=None, rounded=lambda h: h):
    """dst_layer and dst_iter. Each h is `rounded` before it is used."""
    (layers, directions, state, _, hidden), (steps, batch, _) = weights_iter.shape, src_layer.shape
    bias = np.zeros((layers, directions, 4, hidden)) if bias is None else bias
    src_iter = np.zeros((layers, directions, 2, batch, state)) if src_iter is None else src_iter
    tops, finals = [], [[] for _ in range(layers)]
    for d in range(directions):
        x = list(src_layer.astype(float))
        for layer in range(layers):
            h, *rest = src_iter[layer, d].astype(float)
            states, parameters = (
                [rounded(h), *rest],
                [p[layer, d] for p in (weights_layer, weights_iter, bias)],
            )
            for t in range(steps)[:: -1 if d or op.direction == "right2left" else 1]:
                states = step(op.cell, op.activation, x[t], states, *parameters)
                x[t] = states[0] = rounded(states[0])
            finals[layer].append(states)
        tops.append(np.array(x))
    dst_layer = sum(tops) if op.direction == "bidirectional_sum" else np.concatenate(tops, axis=2)
    return {"dst_layer": dst_layer, "dst_iter": np.array(finals)}
