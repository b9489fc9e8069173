"""Transformed weights, G g Gᵀ, stored after the ordinary ones.

Both are in panels of NR output channels. The ordinary weights are [panel][tap][input][NR], and the transformed
ones [plane][panel][input][NR], the order in which the products read them. For backward data, inputs and
outputs change places and the taps are reversed. Before the planes lies a line whose first word says whether
any weight is too large for Winograd's algorithm, or no number.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

from numba import types

from labkit.dnn.conv.winograd.stages import INT, NR, SPAN, STAGE, WORDS, expander, odd_lines
from labkit.dnn.core.desc import Derived, MemoryDesc
from labkit.runtime import native, tile
from labkit.runtime.jit import Array, Kernel, Span, inlined, kernel
from labkit.runtime.memory import TEAM, Pointer, View, any_array, corner, pointer, recast, room
from labkit.runtime.team import DYNAMIC, Team, share_out


@dataclass(frozen=True)
class Planes(Derived):
    """The weights for tiles that span `shape` inputs."""

    shape: Span
    backward: bool

    @property
    def name(self) -> str:
        return "winograd{}x{}".format(*self.shape)

    def after(self, desc: MemoryDesc) -> MemoryDesc:
        """The descriptor of such weights, with these planes."""
        panels = f"Ihwo{NR}i" if self.backward else f"Ohwi{NR}o" if desc.dtype == "f32" else f"OhwI{NR}o2i"
        return desc.as_("g" * (desc.ndim - 4) + panels, derived=self)

    def nbytes(self, desc: MemoryDesc) -> int:
        return 4 * (WORDS + math.prod(self.shape) * plane_words(desc))

    def derive(self, team: Team, desc: MemoryDesc, buffer: Array) -> None:
        taps, run, derived = desc.shape[-1], desc.steps[-1], buffer[desc.derived_at :]
        sizes = desc.span // (taps * taps * run), run, plane_words(desc)
        _deriver(taps, desc.dtype != "f32")(team, buffer, derived, self.shape, self.backward, sizes)


def plane_words(desc: MemoryDesc) -> int:
    """How far apart the planes of these weights lie. A word is a float32 or two int16."""
    return odd_lines(desc.span // desc.shape[-1] ** 2 // (1 if desc.dtype == "f32" else 2))


@cache
def _deriver(taps: int, exact: bool) -> Kernel:
    dtype, factor, group = (types.int8, types.int16, 2) if exact else (types.float32, types.float32, 1)
    expand = expander("weights", taps, dtype)

    @inlined
    def work(weights: Pointer, words: Pointer, shape: Span, backward: bool, sizes: Any, panels: Span) -> None:
        (_, run, plane), first = sizes, recast(words + WORDS, factor)
        stage = room(tile.zeros(first, 1, STAGE))
        for panel in range(*panels):
            window = View(weights + panel * taps * taps * run, taps * run, run)
            if backward:
                window = View(corner(window, taps - 1, taps - 1).data, -window.down, -window.across)
            planes = View(first + panel * run, shape[1] * plane * group, plane * group)
            if not expand((window, (0, taps), (0, taps)), run, shape, stage, planes):
                words[0] = 1

    @kernel
    def derive(team: Team, weights: Array, derived: Array, shape: Span, backward: bool, sizes: Any) -> None:
        words = recast(pointer(derived), types.int32)
        words[0] = 0
        entry, record = native.bind(work, (pointer(weights), words, shape, backward, sizes))
        share_out(team, DYNAMIC, sizes[0], 1, entry, record)

    stored = any_array(dtype.name, 1)
    return derive.compile((TEAM, stored, stored, SPAN, types.boolean, types.UniTuple(INT, 3)))
