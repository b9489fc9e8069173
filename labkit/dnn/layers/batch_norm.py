"""Batch normalisation. Both passes sum over each channel, work out its factors, and then apply them."""

from dataclasses import dataclass

import numpy as np

from labkit.dnn.core.attr import Attr
from labkit.dnn.core.checks import real
from labkit.dnn.core.desc import MemoryDesc
from labkit.dnn.core.operation import Implementation, Run
from labkit.dnn.layers.layer import Layer, Layout, implementation, in_blocks
from labkit.dnn.layers.normalising import normaliser, scratch_bytes
from labkit.runtime.jit import Array
from labkit.runtime.team import Team

FLAGS = "use_global_stats", "use_scaleshift", "fuse_relu"


@dataclass(frozen=True)
class BatchNorm(Layer):
    """dst = scale × (src - mean) / √(variance + epsilon) + shift, for each channel.

    The mean and the biased variance are those of the batch, unless `use_global_stats` makes them inputs.
    """

    kind = "batch_norm"
    props = "inference", "training", "backward", "backward_data"

    epsilon: float = 1e-5
    use_global_stats: bool = False
    use_scaleshift: bool = False
    fuse_relu: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_src(2, 5)
        real(self.epsilon, "epsilon")
        if self.epsilon < 0:
            raise ValueError(f"epsilon must not be negative, but it is {self.epsilon}")
        for flag in FLAGS:
            if getattr(self, flag) not in (False, True):
                raise TypeError(f"{flag} must be True or False, not {getattr(self, flag)!r}")

    @property
    def auxiliary(self) -> str:
        return " ".join([f"epsilon:{self.epsilon:g}", *(flag for flag in FLAGS if getattr(self, flag))])

    def implement(self, threads: int, attr: Attr, hint: Implementation | None) -> Implementation:
        data = in_blocks(hint.inputs["src"] if hint and self.fuse_relu else self.given(hint))
        layout, (inputs, outputs) = Layout.of(data), self._arguments(data)

        def prepare() -> Run:
            flags = self.is_forward, bool(self.use_global_stats), bool(self.fuse_relu)
            run = normaliser(layout, *flags, float(self.epsilon))
            none, no_mask = np.empty(0, np.float32), np.empty(0, np.uint8)
            identity = np.repeat(np.array([1, 0], np.float32), layout.channels)

            def launch(
                team: Team, scratch: Array, src: Array, dst: Array = none, diff_dst: Array = none,
                diff_src: Array = none, workspace: Array = no_mask, mean: Array = none, variance: Array = none,
                scaleshift: Array = identity, diff_scaleshift: Array = none,
            ) -> None:  # fmt: skip
                result = diff_src if dst is none else dst
                run(
                    team,
                    scratch,
                    src,
                    diff_dst,
                    result,
                    workspace,
                    mean,
                    variance,
                    scaleshift,
                    diff_scaleshift,
                )

            return launch

        pairs = [("src", "dst"), ("src", "diff_src"), ("diff_dst", "diff_src")]
        costs = {"flops": 6 * data.size, "scratch_bytes": scratch_bytes(layout, threads)}
        return implementation("strips", inputs, outputs, prepare, in_place=pairs, **costs)

    def _arguments(self, data: MemoryDesc) -> tuple[dict[str, MemoryDesc], dict[str, MemoryDesc]]:
        stats = dict.fromkeys(("mean", "variance"), MemoryDesc(data.shape[1:2], "f32", "x"))
        pair = MemoryDesc((2, data.shape[1]), "f32", "nc")
        scaleshift = {"scaleshift": pair} if self.use_scaleshift else {}
        workspace = {"workspace": data.as_(data.format, "u8")} if self.fuse_relu else {}
        if not self.is_forward:
            learnt = {"diff_scaleshift": pair} if scaleshift and self.prop == "backward" else {}
            inputs = {"src": data, "diff_dst": data} | stats | scaleshift | workspace
            return inputs, {"diff_src": data} | learnt
        read, written = (stats, {}) if self.use_global_stats else ({}, stats)
        kept = written | workspace if self.prop == "training" else {}
        return {"src": data} | read | scaleshift, {"dst": data} | kept
