"""The cells' formulas, on a few registers of hidden units.

A View here is a place on a tape: `down` leads to the next step, and `across` to the next slot. A forward
formula finds x W + h U in its gates' slots, and leaves the gates there. A backward one finds the gradients of
the states on its own tape `d`, and leaves those of the gates' sums.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from labkit.dnn.layers.elementary import Tile
from labkit.dnn.rnn.products import FLOATS, NR
from labkit.dnn.rnn.squashing import logistic, tanh
from labkit.runtime import tile
from labkit.runtime.jit import Kernel, inlined
from labkit.runtime.lanes import maximum, where
from labkit.runtime.memory import View
from labkit.tuned.packing import Format

# The slots. They are NumPy's integers, for which Numba does not compile a helper anew.
H, SUM = np.arange(2)
INPUT, FORGET, CONTENT, OUTPUT, C, PAIRED = np.arange(1, 7)  # PAIRED is h as int16, in an int8 LSTM
UPDATE, RESET, CANDIDATE, INNER = np.arange(1, 5)  # INNER is r h; or h U₂ + b₃, if linear before reset


class Cell(NamedTuple):
    """A step goes in stages, each of which multiplies by some gates' weights and then applies a formula."""

    links: tuple[Any, ...]  # for each gate, the slots that its recurrent weights lead from and to
    forward: tuple[Kernel, ...]
    backward: tuple[Kernel, ...]
    slots: int
    biases: int
    states: int = 1
    form: Format = FLOATS

    @property
    def gates(self) -> int:
        return len(self.links)

    @property
    def bounds(self) -> tuple[int, ...]:
        """The gate with which each stage starts, and the end. A second stage has only the last gate."""
        return (0, self.gates) if len(self.forward) == 1 else (0, self.gates - 1, self.gates)


@inlined
def get(x: View, slot: int) -> Tile:
    return tile.load(tile.zeros(x.data, 1, NR), x.data, slot * x.across, 0)


@inlined
def put(x: View, slot: int, value: Tile) -> None:
    tile.store(value, x.data, slot * x.across, 0)


@inlined
def before(x: View) -> View:
    return View(x.data + -x.down, x.down, x.across)


@inlined
def relu(a: Tile) -> Tile:
    return maximum(a, 0.0)


# The gradient of an activation's input, from its output y and that output's gradient.
@inlined
def through_relu(y: Tile, dy: Tile) -> Tile:
    return where(y > 0.0, dy, 0.0)


@inlined
def through_tanh(y: Tile, dy: Tile) -> Tile:
    return dy * (1.0 - y * y)


@inlined
def through_logistic(y: Tile, dy: Tile) -> Tile:
    return dy * y * (1.0 - y)


ACTIVATIONS = {
    "relu": (relu, through_relu),
    "tanh": (tanh, through_tanh),
    "logistic": (logistic, through_logistic),
}


@cache
def vanilla(activation: str) -> Cell:
    function, through = ACTIVATIONS[activation]

    @inlined
    def forward(x: View, bias: View) -> None:
        put(x, H, function(get(x, SUM) + get(bias, SUM)))

    @inlined
    def backward(d: View, x: View) -> None:
        put(d, SUM, through(get(x, H), get(d, H)))

    return Cell(((H, SUM),), (forward,), (backward,), slots=2, biases=1)


@inlined
def gate(x: View, bias: View, slot: int) -> Tile:
    opening = logistic(get(x, slot) + get(bias, slot))
    put(x, slot, opening)
    return opening


@inlined
def lstm(x: View, bias: View) -> None:
    i, f, o = gate(x, bias, INPUT), gate(x, bias, FORGET), gate(x, bias, OUTPUT)
    g = tanh(get(x, CONTENT) + get(bias, CONTENT))
    c = f * get(before(x), C) + i * g
    put(x, CONTENT, g)
    put(x, C, c)
    put(x, H, o * tanh(c))


@inlined
def lstm_backward(d: View, x: View) -> None:
    i, f, g, o = get(x, INPUT), get(x, FORGET), get(x, CONTENT), get(x, OUTPUT)
    dh, squashed = get(d, H), tanh(get(x, C))
    dc = get(d, C) + through_tanh(squashed, dh * o)
    put(d, INPUT, through_logistic(i, dc * g))
    put(d, FORGET, through_logistic(f, dc * get(before(x), C)))
    put(d, CONTENT, through_tanh(g, dc * i))
    put(d, OUTPUT, through_logistic(o, dh * squashed))
    put(before(d), C, dc * f)


@inlined
def gru_reset(x: View, bias: View) -> None:
    put(x, INNER, gate(x, bias, RESET) * get(before(x), H))


@inlined
def gru_update(x: View, bias: View) -> None:
    u, m = gate(x, bias, UPDATE), tanh(get(x, CANDIDATE) + get(bias, CANDIDATE))
    put(x, CANDIDATE, m)
    put(x, H, u * get(before(x), H) + (1.0 - u) * m)


@inlined
def gru_update_backward(d: View, x: View) -> None:
    u, m, dh = get(x, UPDATE), get(x, CANDIDATE), get(d, H)
    put(d, UPDATE, through_logistic(u, dh * (get(before(x), H) - m)))
    put(d, CANDIDATE, through_tanh(m, dh * (1.0 - u)))
    put(before(d), H, get(before(d), H) + dh * u)


@inlined
def gru_reset_backward(d: View, x: View) -> None:
    r, d_inner = get(x, RESET), get(d, INNER)
    put(d, RESET, through_logistic(r, d_inner * get(before(x), H)))
    put(before(d), H, get(before(d), H) + d_inner * r)


@inlined
def lbr_gru(x: View, bias: View) -> None:
    inner = get(x, INNER) + get(bias, INNER)
    put(x, INNER, inner)
    put(x, CANDIDATE, get(x, CANDIDATE) + gate(x, bias, RESET) * inner)
    gru_update(x, bias)


@inlined
def lbr_gru_backward(d: View, x: View) -> None:
    gru_update_backward(d, x)
    r, d_candidate = get(x, RESET), get(d, CANDIDATE)
    put(d, RESET, through_logistic(r, d_candidate * get(x, INNER)))
    put(d, INNER, d_candidate * r)


LSTM = Cell(
    ((H, INPUT), (H, FORGET), (H, CONTENT), (H, OUTPUT)),
    (lstm,),
    (lstm_backward,),
    slots=6,
    biases=4,
    states=2,
)
GRU = Cell(
    ((H, UPDATE), (H, RESET), (INNER, CANDIDATE)),
    (gru_reset, gru_update),
    (gru_update_backward, gru_reset_backward),
    slots=5,
    biases=3,
)
LBR_GRU = Cell(((H, UPDATE), (H, RESET), (H, INNER)), (lbr_gru,), (lbr_gru_backward,), slots=5, biases=4)
