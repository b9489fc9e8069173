"""The tape: all that one layer works out in one direction, and that its backward pass reads.

It has a row for each step and sequence, in the input's order, and one more step for the initial states. A row
is made of equal slots: h, the gates, and perhaps one more. Gradients lie on a tape of the same shape.
"""

from typing import NamedTuple

from labkit.dnn.rnn.products import BLOCK, WORD
from labkit.runtime.jit import Array
from labkit.runtime.memory import LINE

STATES = slice(0, None, 5)  # the slots of h and, in an LSTM, of c


class Sizes(NamedTuple):
    """A problem's sizes. `state` is the width of the initial states."""

    layers: int
    directions: int
    steps: int
    batch: int
    channels: int
    state: int
    hidden: int

    @property
    def slot(self) -> int:
        """The floats in a slot: whole blocks, and a line that keeps rows from sharing a cache set."""
        return -(-max(self.state, self.hidden) // BLOCK) * BLOCK + LINE // WORD

    def tapes(self, layers: int, slots: int) -> tuple[int, ...]:
        """The shape of so many layers' tapes."""
        return layers, self.directions, (self.steps + 1) * self.batch, slots, self.slot


class Tape:
    """The parts of a tape, each an array [row, slot, unit]."""

    def __init__(self, rows: Array, batch: int, is_reversed: bool) -> None:
        self.way = -1 if is_reversed else 1
        self.steps = rows.reshape(-1, batch, *rows.shape[1:])[:: self.way]  # [step, row, slot, unit], as run
        self.initial, self.final = self.steps[0], self.steps[-1]
        self.before, self.after = (rows[:-batch], rows[batch:])[:: self.way]  # what steps read, and write

    @property
    def outputs(self) -> Array:
        """Each h, as [step, sequence, unit] in the input's order."""
        return self.steps[1:, :, 0][:: self.way]


def put_states(rows: Array, states: Array | None) -> None:
    """Copy states [state, sequence, unit] to one step of a tape. None is zeros."""
    rows[:, STATES] = 0
    if states is not None:
        rows[:, STATES, : states.shape[-1]] = states.swapaxes(0, 1)


def take_states(rows: Array, states: Array) -> None:
    states[...] = rows[:, STATES, : states.shape[-1]].swapaxes(0, 1)
