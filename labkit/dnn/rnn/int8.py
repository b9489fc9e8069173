"""The int8 LSTM: the forward pass on codes, which are multiplied exactly, as pairs of int16.

The tape holds h as its code less `offset`, the code nearest to zero. So a whole `data_shift` leaves the sums
before they are rounded to float32, and only a fraction of one is taken out through the bias.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np
from numba import types

from labkit.dnn.core.attr import Attr
from labkit.dnn.core.desc import Derived, MemoryDesc
from labkit.dnn.core.operation import Unsupported
from labkit.dnn.rnn.cells import LSTM, PAIRED, C, Cell, H, get, lstm, put
from labkit.dnn.rnn.passes import Forward, flat
from labkit.dnn.rnn.products import BLOCK, NR, WORD
from labkit.dnn.rnn.tape import put_states
from labkit.runtime import tile
from labkit.runtime.jit import Array, Matrix, inlined
from labkit.runtime.memory import View, recast
from labkit.runtime.rounding import quantized
from labkit.runtime.team import Team
from labkit.tuned.packing import PAIRS

FORMAT = f"ldgOI{BLOCK}o2i"
LONGEST_SUM = (2**31 - 1) // (255 * 128)
GATES = LSTM.gates
SCALE, SHIFT, OFFSET = (
    np.arange(3) + 1 + 2 * GATES
)  # among the constants, after the gates' biases and factors


@dataclass(frozen=True)
class Widened(Derived):
    """The weights again as int16, and then the sum of each of their columns."""

    @property
    def name(self) -> str:
        return "s16"

    def nbytes(self, desc: MemoryDesc) -> int:
        return 2 * desc.span + math.prod(part.size for part in desc.parts if part.axis != 2) * WORD

    def derive(self, team: Team, desc: MemoryDesc, buffer: Array) -> None:
        panels, sums = self.arrays(desc, buffer)
        panels.view(np.int16).reshape(-1)[...] = buffer[: desc.span]
        np.einsum("...kop->...o", desc.array(buffer), dtype=np.int32, out=sums)

    @staticmethod
    def arrays(desc: MemoryDesc, buffer: Array) -> tuple[Array, Array]:
        """The pairs [layer, direction, gate, block, k, BLOCK], and their sums over k."""
        *outer, k, _, _ = (part.size for part in desc.parts)
        panels = np.ndarray((*outer, k, BLOCK), np.int32, buffer, desc.derived_at)
        return panels, np.ndarray((*outer, BLOCK), np.int32, buffer, desc.derived_at + panels.nbytes)


@cache
def quantized_lstm(down: bool) -> Cell:
    """The cell that takes int32 sums, and rounds h to a code: `down`, or to the nearest."""

    @inlined
    def forward(x: View, constants: View) -> None:
        for slot in range(1, 1 + GATES):
            sums = tile.load(tile.zeros(x.data, 1, NR), recast(x.data, types.int32), slot * x.across, 0)
            put(x, slot, sums * get(constants, GATES + slot))
        lstm(x, constants)
        code = quantized(get(x, H) * get(constants, SCALE) + get(constants, SHIFT), np.uint8, down)
        put(x, H, tile.converted(code, np.float32) - get(constants, OFFSET))

    links = tuple((PAIRED, target) for _, target in LSTM.links)
    return LSTM._replace(links=links, forward=(forward,), backward=(), slots=LSTM.slots + 1, form=PAIRS)


@dataclass
class Quantized(Forward):
    """Inference on u8 data and s8 weights."""

    attr: Attr

    def __post_init__(self) -> None:
        sizes, scales = self.sizes, np.array(self.attr.weights_scales, np.float32)
        if (terms := sizes.channels + sizes.state) > LONGEST_SUM:
            raise Unsupported(
                f"a sum of {terms} int8 products could overflow int32; {LONGEST_SUM} is the most"
            )
        if scales.size not in (1, GATES * sizes.hidden):
            raise ValueError(
                f"weights_scales must have 1 or {GATES * sizes.hidden} scales, not {scales.size}"
            )
        with np.errstate(all="ignore"):
            self.scale, self.shift = np.float32(self.attr.data_scale), np.float32(self.attr.data_shift)
            self.factors = 1 / (self.scale * scales.reshape(min(scales.size, GATES), -1))
        if not (np.isfinite(self.factors).all() and self.factors.all() and np.isfinite(self.shift)):
            raise ValueError("data_scale × weights_scales must be neither zero nor beyond float32")
        self.offset = np.clip(np.rint(self.shift), 0, 255)

    @cached_property
    def widened(self) -> tuple[int, int]:
        """The shape of the input as pairs, which lie in scratch memory after the tapes."""
        return self.sizes.steps * self.sizes.batch, -(-self.sizes.channels // 2)

    @property
    def scratch_bytes(self) -> int:
        return super().scratch_bytes + math.prod(self.widened) * WORD

    @property
    def merges(self) -> bool:
        return True

    def arrays(self, buffers: Mapping[str, Array]) -> dict[str, Array]:
        given = super().arrays({name: data for name, data in buffers.items() if "weights" not in name})
        for name in "weights_layer", "weights_iter":
            given[name], given[f"{name}_sums"] = Widened.arrays(self.descs[name], buffers[name])
        return given

    def source(self, src_layer: Array, scratch: Array) -> tuple[Matrix, Callable[[], object]]:
        pairs = np.ndarray(self.widened, np.int32, scratch, super().scratch_bytes)
        codes = pairs.view(np.int16)[:, : self.sizes.channels]
        return pairs, partial(np.subtract, flat(src_layer), np.int16(self.offset), out=codes)

    def operand(self, rows: Array) -> Matrix:
        return rows[:, PAIRED, : -(-self.sizes.hidden // 2)].view(np.int32)

    def constants(self, given: Mapping[str, Array], layer: int, d: int) -> Matrix:
        constants, hidden = np.zeros((OFFSET + 1, self.sizes.slot), np.float32), self.sizes.hidden
        sums = given["weights_layer_sums"][layer, d] + given["weights_iter_sums"][layer, d]
        bias, factors = constants[1:SCALE, :hidden].reshape(2, GATES, hidden)
        bias[...] = given["bias"][layer, d] if "bias" in given else 0
        bias += (self.offset - self.shift) * self.factors * sums.reshape(GATES, -1)[:, :hidden]
        factors[...], constants[SCALE:] = self.factors, [[self.scale], [self.shift], [self.offset]]
        return constants

    def start(self, initial: Array, states: Array | None) -> None:
        put_states(initial, states)
        h, c = initial[:, H], initial[:, C]
        if states is not None and states.dtype == np.uint8:
            c[...] = (c - self.shift) / self.scale
        else:
            h[...] = self.rounded(h * self.scale + self.shift)
        initial[:, PAIRED].view(np.int16)[:, : self.sizes.slot] = h - self.offset

    def finish(self, final: Array, states: Array) -> None:
        h, c = final[:, H, : self.sizes.hidden], final[:, C, : self.sizes.hidden]
        self.deliver(h.copy(), states[0])
        states[1] = self.rounded(c * self.scale + self.shift) if states.dtype == np.uint8 else c

    def merge(self, tops: list[Array], dst_layer: Array) -> None:
        if self.direction == "bidirectional_sum":
            tops[0] += tops.pop()
            tops[0] += self.offset - self.shift
        for d, top in enumerate(tops):
            self.deliver(top, self.half(dst_layer, d))

    def deliver(self, h: Array, out: Array) -> None:
        """Write h as codes, or as the numbers that they stand for. This spoils h."""
        if out.dtype == np.uint8:
            h += self.offset
            out[...] = self.rounded(h)
        else:
            h += self.offset - self.shift
            np.divide(h, self.scale, out=out)

    def rounded(self, codes: Array) -> Array:
        """Round and saturate, in place. NaN gives 0."""
        (np.floor if self.attr.rounding == "down" else np.rint)(codes, out=codes)
        return np.fmin(np.fmax(codes, 0, out=codes), 255, out=codes)
