"""The recurrent operation: its shapes, types and formats."""

from dataclasses import dataclass

from labkit.dnn.core.attr import Attr
from labkit.dnn.core.checks import one_of
from labkit.dnn.core.desc import MemoryDesc
from labkit.dnn.core.operation import Implementation, Operation, Unsupported, tensor
from labkit.dnn.rnn import cells, int8
from labkit.dnn.rnn.passes import Backward, Forward
from labkit.dnn.rnn.products import BLOCK
from labkit.dnn.rnn.tape import Sizes

CELLS = {"lstm": cells.LSTM, "gru": cells.GRU, "lbr_gru": cells.LBR_GRU}
DIRECTIONS = {"left2right": 1, "right2left": 1, "bidirectional_concat": 2, "bidirectional_sum": 2}
WEIGHTS = "weights_layer", "weights_iter"


@dataclass(frozen=True)
class RNN(Operation):
    """Layers of a `cell` (vanilla, lstm, gru or lbr_gru), run over a batch of sequences in a `direction`.

    Layers are (steps, batch, channels); states (layers, directions, states, batch, channels); weights (layers,
    directions, inputs, gates, hidden); and the bias (layers, directions, gates, hidden). Only a vanilla cell
    takes an `activation`: tanh, relu or logistic. A primitive may leave out the states that have no descriptor.
    """

    kind = "rnn"
    attributes = frozenset({"data_scale", "data_shift", "weights_scales", "rounding"})

    src_layer: MemoryDesc
    weights_layer: MemoryDesc
    weights_iter: MemoryDesc
    bias: MemoryDesc | None = None
    src_iter: MemoryDesc | None = None
    dst_layer: MemoryDesc | None = None
    dst_iter: MemoryDesc | None = None
    cell: str = "lstm"
    direction: str = "left2right"
    activation: str = "tanh"

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of(self.cell, ("vanilla", *CELLS), "cell")
        one_of(self.direction, DIRECTIONS, "direction")
        one_of(self.activation, cells.ACTIVATIONS, "activation")
        if self.cell != "vanilla" and self.activation != "tanh":
            raise ValueError(f"only a vanilla cell takes an activation, and this is {self.cell}")
        tensor(self.src_layer, "src_layer", ("f32", "u8"))
        if self.is_int8 and (self.cell, self.prop) != ("lstm", "inference"):
            raise Unsupported(f"u8 data are for an lstm's inference, not for {self.cell} {self.prop}")
        for name, ndim in ("src_layer", 3), ("weights_layer", 5), ("weights_iter", 5):
            dtype = self.src_layer.dtype if ndim == 3 else "s8" if self.is_int8 else "f32"
            if tensor(getattr(self, name), name, [dtype]).ndim != ndim:
                raise ValueError(
                    f"{name} must have {ndim} axes, but its shape is {getattr(self, name).shape}"
                )
        self._check_sizes()
        for name, (shape, _) in self._layouts.items():
            if name not in WEIGHTS and name != "bias":
                dtypes = ["f32", "u8"] if self.is_int8 else ["f32"]
            else:
                dtypes = [self.weights_layer.dtype if name in WEIGHTS else "f32"]
            if (desc := self.wanted(name)) is not None:
                tensor(desc, name, dtypes, shape)

    def _check_sizes(self) -> None:
        layers, _, steps, _, channels, state, hidden = self.sizes
        if not steps:
            raise ValueError(
                f"src_layer must have at least one step, but its shape is {self.src_layer.shape}"
            )
        for name in WEIGHTS:
            if not getattr(self, name).size:
                raise ValueError(f"{name} is empty: its shape is {getattr(self, name).shape}")
        if layers > 1 and channels != hidden:
            raise ValueError(
                f"with {layers} layers, src_layer needs {hidden} channels like the rest, not {channels}"
            )
        if state != hidden and (
            steps > 1 or self.cell == "gru" or (state < hidden and self.cell != "vanilla")
        ):
            raise ValueError(
                f"weights_iter takes states {state} wide but gives {hidden}. Only a single step may start from "
                "other states: wider ones in an lstm or lbr_gru, and any in a vanilla cell"
            )

    @property
    def is_int8(self) -> bool:
        return self.src_layer.dtype == "u8"

    @property
    def sizes(self) -> Sizes:
        (steps, batch, channels), (layers, *_, hidden) = self.src_layer.shape, self.weights_layer.shape
        state = self.weights_iter.shape[2]
        return Sizes(layers, DIRECTIONS[self.direction], steps, batch, channels, state, hidden)

    @property
    def problem(self) -> str:
        return "l{}d{}t{}mb{}slc{}sic{}dic{}".format(*self.sizes)

    @property
    def auxiliary(self) -> str:
        cell = f"vanilla_{self.activation}" if self.cell == "vanilla" else self.cell
        return f"alg:{cell} dir:{self.direction}"

    @property
    def _cell(self) -> cells.Cell:
        return CELLS.get(self.cell) or cells.vanilla(self.activation)

    @property
    def _layouts(self) -> dict[str, tuple[tuple[int, ...], str]]:
        """The shape and the plain format of each argument of a forward pass."""
        (layers, directions, steps, batch, channels, state, hidden), cell = self.sizes, self._cell
        width = hidden * (2 if self.direction == "bidirectional_concat" else 1)
        return {
            "src_layer": ((steps, batch, channels), "tnc"),
            "src_iter": ((layers, directions, cell.states, batch, state), "ldsnc"),
            "weights_layer": ((layers, directions, channels, cell.gates, hidden), "ldigo"),
            "weights_iter": ((layers, directions, state, cell.gates, hidden), "ldigo"),
            "bias": ((layers, directions, cell.biases, hidden), "ldgo"),
            "dst_layer": ((steps, batch, width), "tnc"),
            "dst_iter": ((layers, directions, cell.states, batch, hidden), "ldsnc"),
        }

    def implement(self, threads: int, attr: Attr, hint: Implementation | None) -> Implementation:
        if attr.used and not self.is_int8:
            raise Unsupported(f"an f32 rnn takes no {' or '.join(sorted(attr.used))}")
        sizes, cell = self.sizes, self._cell
        plain = {
            name: MemoryDesc(shape, getattr(self.wanted(name), "dtype", "f32"), form)
            for name, (shape, form) in self._layouts.items()
            if name != "bias" or self.bias
        }
        form = int8.FORMAT if self.is_int8 else f"ldgOi{BLOCK}o" if self.is_forward else f"ldgIo{BLOCK}i"
        packed = {
            name: plain[name].as_(form, derived=int8.Widened() if self.is_int8 else None) for name in WEIGHTS
        }
        sources = {name: desc for name, desc in plain.items() if not name.startswith("dst")}
        results = {name: desc for name, desc in plain.items() if name.startswith("dst")}
        tapes = MemoryDesc(sizes.tapes(sizes.layers, cell.slots), "f32", "abcde")
        workspace = {} if self.prop == "inference" else {"workspace": tapes}
        if self.is_forward:
            inputs, outputs = sources | packed, results | workspace
        else:
            inputs = {"src_layer": plain["src_layer"]} | packed | workspace | _gradients(results)
            outputs = _gradients(sources)
        settings = sizes, self.direction, self.prop, inputs | outputs
        if self.is_int8:
            work: Forward | Backward = int8.Quantized(
                int8.quantized_lstm(attr.rounding == "down"), *settings, attr
            )
        else:
            work = (Forward if self.is_forward else Backward)(cell, *settings)
        products = sizes.steps * sizes.batch * sum(plain[name].size for name in WEIGHTS)
        return Implementation(
            "panels_s16" if self.is_int8 else "panels",
            inputs,
            outputs,
            work.prepare,
            flops=products * (2 if self.is_forward else 4),
            scratch_bytes=work.scratch_bytes,
            updates=[name for name in outputs if name.startswith(("diff_weights", "diff_bias"))],
            in_place=[("src_iter", "dst_iter"), ("diff_dst_iter", "diff_src_iter")],
            optional=[
                name for name in inputs | outputs if name.endswith("_iter") and self.wanted(name) is None
            ],
        )


def _gradients(descs: dict[str, MemoryDesc]) -> dict[str, MemoryDesc]:
    return {f"diff_{name}": desc for name, desc in descs.items()}
