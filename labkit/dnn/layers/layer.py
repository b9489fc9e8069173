"""What the layers share: one view of their formats, and one way to launch a kernel."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import typeof, types

from labkit.dnn.core import formats
from labkit.dnn.core.desc import DTYPES, MemoryDesc
from labkit.dnn.core.operation import Implementation, Operation, Run, dimensions, tensor
from labkit.dnn.layers.elementary import Tile
from labkit.runtime import cpu, native, tile
from labkit.runtime.jit import Array, Kernel, inlined, kernel
from labkit.runtime.lanes import where
from labkit.runtime.memory import TEAM, any_array
from labkit.runtime.team import DYNAMIC, Team, share_out
from labkit.tuned.packing import share

LANES = cpu.SIMD.width // 4
WIDEST = 64  # channels in a block, and lanes in a tile of floats
RANKS = np.arange(WIDEST, dtype=np.float32)


class Layout(NamedTuple):
    """Data as the array [images, blocks, pixels, block]. A block has 1 channel in nchw, and all in nhwc."""

    images: int
    blocks: int
    pixels: int
    block: int
    channels: int

    @classmethod
    def of(cls, desc: MemoryDesc) -> "Layout":
        """The layout of a descriptor that `in_blocks` gave."""
        images, channels, *image = desc.shape
        is_last = desc == desc.as_(formats.channels_last(desc.ndim))
        block = max(channels, 1) if is_last else formats.parse(desc.format).block(1)
        return cls(images, -(-channels // block), math.prod(image), block, channels)


def in_blocks(desc: MemoryDesc) -> MemoryDesc:
    """`desc` without its gaps, if that has a Layout; otherwise channels-last."""
    if not desc.is_any and desc.ndim > 1:
        order, blocks = formats.parse(desc.format)
        by_channel = not blocks or (len(blocks) == 1 and blocks[0][0] == 1 and blocks[0][1] <= WIDEST)
        if by_channel and order == tuple(range(desc.ndim)):
            return desc.as_(desc.format)
    return desc.as_(formats.channels_last(desc.ndim))


def dense(desc: MemoryDesc) -> MemoryDesc:
    """`desc` without its gaps, if that has no padding; otherwise as for `in_blocks`."""
    return in_blocks(desc) if desc.is_any or desc.as_(desc.format).span > desc.size else desc.as_(desc.format)


@dataclass(frozen=True)
class Layer(Operation):
    """An operation that runs in the format of its `src`."""

    src: MemoryDesc

    @property
    def problem(self) -> str:
        return dimensions(self.src)

    def check_src(self, fewest: int = 1, most: int = 8, integers: bool = False) -> None:
        """Refuse another number of axes or type. Any `integers` are for inference."""
        tensor(self.src, "src", DTYPES if integers and self.prop == "inference" else ["f32"])
        if not fewest <= self.src.ndim <= most:
            axes = most if fewest == most else f"{fewest} to {most}"
            raise ValueError(f"src must have {axes} axes, but its shape is {self.src.shape}")

    def given(self, hint: Implementation | None) -> MemoryDesc:
        """`src`, or for "any" what the forward pass chose."""
        return next(iter(hint.inputs.values())) if hint and self.src.is_any else self.src


def implementation(
    name: str, inputs: Mapping[str, MemoryDesc], outputs: Mapping[str, MemoryDesc], prepare: Any, **rest: Any
) -> Implementation:
    """An Implementation whose kernels need not care what they leave in the padding of a last block."""
    padded = {name: Layout.of(desc) for name, desc in outputs.items() if desc.span > desc.size}

    def prepare_padded() -> Run:
        run = prepare()

        def run_padded(team: Team, scratch: Array, **buffers: Array) -> None:
            run(team, scratch, **buffers)
            for name, layout in padded.items():
                blocks = buffers[name][: outputs[name].span].reshape(layout[:4])
                blocks[:, -1, :, layout.channels % layout.block :] = 0

        return run_padded

    return Implementation(name, inputs, outputs, prepare_padded if padded else prepare, **rest)


def threaded(
    work: Kernel, count: int, dtypes: Sequence[Any], *settings: Any, unit: int = 1
) -> Callable[..., None]:
    """`run(team, *buffers)`, which covers range(count) with `work(*buffers, *settings, share, span)`.

    The buffers are flat, and of these types. There is at most a span for each thread, of `share` tasks, in
    whole units; so `span[0] // share` numbers a part of scratch memory that no other thread is using.
    """
    kinds = types.Tuple([*(any_array(dtype, 1) for dtype in dtypes), *map(typeof, settings)])
    launch = _launcher(work).compile((TEAM, types.intp, types.intp, kinds))
    return lambda team, *buffers: launch(team, count, unit, buffers + settings)


@cache
def _launcher(work: Kernel) -> Kernel:
    @kernel
    def launch(team: Team, count: int, unit: int, arguments: tuple[Any, ...]) -> None:
        size = share(count, len(team), unit)
        entry, record = native.bind(work, (*arguments, size))
        share_out(team, DYNAMIC, count, size, entry, record)

    return launch


@inlined
def first(values: Tile, cols: int, rest: Any) -> Tile:
    """The first `cols` lanes of a row of float32, and then `rest`, a number or a tile."""
    return where(tile.load(values, RANKS, 0, 0) < cols, values, rest)
