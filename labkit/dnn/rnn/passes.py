"""The forward and backward passes over a stack of layers, in float32.

Each direction is a stack of its own. All that does not depend on the step before is one product over all
steps: the input's projection, and the gradients of the input and the weights.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from labkit.dnn.core.desc import MemoryDesc
from labkit.dnn.core.operation import Bindable
from labkit.dnn.rnn.cells import C, Cell, H
from labkit.dnn.rnn.products import BLOCK, NR, WORD, multiplier
from labkit.dnn.rnn.sweep import NOWHERE, sweeper
from labkit.dnn.rnn.tape import STATES, Sizes, Tape, put_states, take_states
from labkit.runtime.jit import Array, Matrix, Span
from labkit.runtime.team import Team
from labkit.tuned.transpose import transposer


@dataclass
class Pass:
    """What the passes share. `descs` describes the arguments, in the formats that the kernels take."""

    cell: Cell
    sizes: Sizes
    direction: str
    prop: str
    descs: Mapping[str, MemoryDesc]

    @cached_property
    def spare(self) -> tuple[int, ...]:
        """The shape of the tapes in scratch memory."""
        return self.sizes.tapes(0 if self.prop == "training" else min(self.sizes.layers, 2), self.cell.slots)

    @property
    def scratch_bytes(self) -> int:
        return math.prod(self.spare) * WORD

    def prepare(self) -> Self:
        self.shapes = {name: [part.size for part in desc.parts] for name, desc in self.descs.items()}
        self.multiply = multiplier(self.cell.form)
        self.sweep = sweeper(self.cell, self.prop == "backward")
        return self

    def arrays(self, buffers: Mapping[str, Array]) -> dict[str, Array]:
        return {name: np.ndarray(self.shapes[name], data.dtype, data) for name, data in buffers.items()}

    def tape(self, tapes: Array, layer: int, d: int) -> Tape:
        """A layer's tape. Where only two are kept, the layers take turns on them."""
        return Tape(tapes[layer % len(tapes), d], self.sizes.batch, d == 1 or self.direction == "right2left")

    def half(self, layer: Array, d: int) -> Array:
        """A direction's part of dst_layer or its gradient."""
        hidden = self.sizes.hidden
        start = d * hidden if self.direction == "bidirectional_concat" else 0
        return layer[..., start : start + hidden]


def flat(layer: Array) -> Matrix:
    return layer.reshape(-1, layer.shape[-1])


class Forward(Pass, Bindable):
    """Inference, on tapes in scratch memory; or training, on tapes in the workspace."""

    def bind(self, scratch: Array, **buffers: Array) -> Callable[[Team], None]:
        given, sizes, layers, tops = self.arrays(buffers), self.sizes, [], []
        tapes = given["workspace"] if "workspace" in given else np.ndarray(self.spare, np.float32, scratch)
        source, load = self.source(given["src_layer"], scratch)
        for d in range(sizes.directions):
            x = source
            for layer in range(sizes.layers):
                tape = self.tape(tapes, layer, d)
                layers.append(self.layer(given, (layer, d), x, tape))
                x = self.operand(tape.after)
            tops.append(tape)

        def run(team: Team) -> None:
            load()
            for run_layer in layers:
                run_layer(team)
            if self.merges:
                self.merge([top.outputs[..., : sizes.hidden] for top in tops], given["dst_layer"])

        return run

    def layer(self, given: Mapping[str, Array], at: Span, x: Matrix, tape: Tape) -> Callable[[Team], None]:
        """The run of one layer in one direction, from its input `x` on to its tape."""
        sizes, (layer, d), out = self.sizes, at, NOWHERE
        w, u = given["weights_layer"][at], given["weights_iter"][at]
        initial, final = (given[name][at] if name in given else None for name in ("src_iter", "dst_iter"))
        columns = sizes.hidden + -sizes.hidden % NR
        gates = tape.after[:, 1 : 1 + self.cell.gates, :columns].view(self.cell.form.word)
        if layer == sizes.layers - 1 and not self.merges:
            out = self.half(given["dst_layer"], d)[:: tape.way]

        def run(team: Team) -> None:
            self.start(tape.initial, initial)
            self.multiply(team, x, w, gates, False, sizes.batch)
            self.sweep(team, tape.steps, self.constants(given, layer, d), u, sizes.hidden, out)
            if final is not None:
                self.finish(tape.final, final)

        return run

    @property
    def merges(self) -> bool:
        """Whether dst_layer is more than a copy of the top layers' h, which the sweeps would write."""
        return self.direction == "bidirectional_sum"

    def source(self, src_layer: Array, scratch: Array) -> tuple[Matrix, Callable[[], object]]:
        """The first layer's input, as the left side of a product, and the call that fills it."""
        return flat(src_layer), lambda: None

    def operand(self, rows: Array) -> Matrix:
        """A later layer's input, likewise."""
        return rows[:, H, : self.sizes.hidden]

    def constants(self, given: Mapping[str, Array], layer: int, d: int) -> Matrix:
        """What the cell's formulas take beside the tape: each slot's bias."""
        constants = np.zeros((self.cell.slots, self.sizes.slot), np.float32)
        if "bias" in given:
            constants[1 : 1 + self.cell.biases, : self.sizes.hidden] = given["bias"][layer, d]
        return constants

    def start(self, initial: Array, states: Array | None) -> None:
        put_states(initial, states)

    def finish(self, final: Array, states: Array) -> None:
        take_states(final, states)

    def merge(self, tops: list[Array], dst_layer: Array) -> None:
        with np.errstate(invalid="ignore", over="ignore"):
            np.add(tops[0], tops[1], out=dst_layer)


class Backward(Pass):
    """Backward through time. The gradients go on tapes in scratch memory, so the workspace is only read."""

    @cached_property
    def packed(self) -> dict[str, tuple[int, ...]]:
        """The shapes of what follows the tapes: the gates' gradients in panels, and x or h transposed."""
        sizes, rows = self.sizes, self.sizes.steps * self.sizes.batch
        return {
            "panels": (self.cell.biases, -(-sizes.hidden // BLOCK), rows, BLOCK),
            "turned": (max(sizes.channels, sizes.state), rows),
        }

    @property
    def scratch_bytes(self) -> int:
        return super().scratch_bytes + sum(map(math.prod, self.packed.values())) * WORD

    def prepare(self) -> Self:
        self.transpose = transposer(WORD)
        return super().prepare()

    @np.errstate(invalid="ignore", over="ignore")
    def __call__(self, team: Team, scratch: Array, **buffers: Array) -> None:
        given, hidden = self.arrays(buffers), self.sizes.hidden
        diffs = np.ndarray(self.spare, np.float32, scratch)
        offset = diffs.nbytes
        for name, shape in self.packed.items():
            given[name] = np.ndarray(shape, np.float32, scratch, offset)
            offset += given[name].nbytes
        for d in range(self.sizes.directions):
            diff = self.tape(diffs, self.sizes.layers - 1, d)
            diff.outputs[..., :hidden] = self.half(given["diff_dst_layer"], d)
            for layer in reversed(range(self.sizes.layers)):
                tape, below = self.tape(given["workspace"], layer, d), self.tape(diffs, layer - 1, d)
                self.through_time(team, given, (layer, d), tape, diff)
                x, dx = flat(given["src_layer"]), flat(given["diff_src_layer"])
                if layer:
                    x = self.tape(given["workspace"], layer - 1, d).after[:, H, :hidden]
                    dx = below.after[:, H, :hidden]
                for gate, weights in enumerate(given["weights_layer"][layer, d]):
                    add = gate > 0 or (d > 0 and layer == 0)
                    self.multiply(team, diff.after[:, 1 + gate, :hidden], weights[None], dx[:, None], add, 0)
                self.to_weights(team, given, (layer, d), x, tape, diff)
                diff = below

    def through_time(self, team: Team, given: Mapping[str, Array], at: Span, tape: Tape, diff: Tape) -> None:
        """From the gradient of each step's output, those of the gates and of the initial states."""
        hidden, weights = self.sizes.hidden, given["weights_iter"][at]
        diff.initial[:, STATES] = diff.final[:, C : C + 1] = 0
        if "diff_dst_iter" in given:
            diff.final[:, STATES, :hidden] += given["diff_dst_iter"][at].swapaxes(0, 1)
        self.sweep(team, diff.steps, tape.steps, weights, hidden, NOWHERE)
        if "diff_src_iter" in given:
            diff.initial[:, STATES, hidden:] = 0
            dh = diff.initial[:, :1, : self.sizes.state]
            for gate, (source, target) in enumerate(self.cell.links):
                if source == H:
                    self.multiply(team, diff.steps[1, :, target, :hidden], weights[gate, None], dh, True, 0)
            take_states(diff.initial, given["diff_src_iter"][at])

    def to_weights(
        self, team: Team, given: Mapping[str, Array], at: Span, x: Matrix, tape: Tape, diff: Tape
    ) -> None:
        """Add to the gradients of the weights and the bias. These sum over rows, so both sides are packed."""
        panels, turned = given["panels"], given["turned"]
        biases, blocks, rows, _ = panels.shape
        sums = diff.after[:, 1 : 1 + biases, : blocks * BLOCK]
        panels[...] = sums.reshape(rows, biases, blocks, BLOCK).transpose(1, 2, 0, 3)
        self.transpose(team, x, left := turned[: x.shape[1]])
        self.multiply(team, left, panels[: self.cell.gates], given["diff_weights_layer"][at], True, 0)
        left, held = turned[: self.sizes.state], None
        for gate, (source, target) in enumerate(self.cell.links):
            if source != held:
                self.transpose(
                    team, (tape.before if source == H else tape.after)[:, source, : len(left)], left
                )
            held, total = source, given["diff_weights_iter"][at][:, gate, None]
            self.multiply(team, left, panels[target - 1, None], total, True, 0)
        if "diff_bias" in given:
            turned[0] = 1
            self.multiply(team, turned[:1], panels, given["diff_bias"][at][None], True, 0)
