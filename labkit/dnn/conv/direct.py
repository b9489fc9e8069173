"""The direct algorithm, forward and backward to the data: its tile, its weights' format and its tasks.

Backward data is the transpose of a convolution, and so is a deconvolution. Both gather, as a convolution
does, and differ from one only in their bands.
"""

import math
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import numpy as np

from labkit.dnn.conv import bands
from labkit.dnn.conv.epilogue import Epilogue
from labkit.dnn.conv.patches import Shape, convolver
from labkit.dnn.conv.problem import Weighted
from labkit.dnn.conv.widening import row_pairer, widener
from labkit.dnn.core import formats
from labkit.dnn.core.attr import Attr
from labkit.dnn.core.desc import MemoryDesc
from labkit.dnn.core.operation import Implementation, Run
from labkit.runtime.algebra import HAS_QUADS
from labkit.runtime.jit import Array, Matrix
from labkit.runtime.team import Team
from labkit.tuned.gemm import MR, SLAB, VECTORS
from labkit.tuned.packing import PAIRS, PLAIN, QUADS, Format

BOX = 1024  # pixels, at most
SMALL = 200_000  # operations, which one thread ends before another could join in
FEW = 256  # pixels, up to which the next slab of weights is fetched ahead


class Direct:
    """One pass of `op`. Its `weights` are the descriptor that the kernel takes."""

    def __init__(self, op: Weighted, attr: Attr) -> None:
        self.op, self.epilogue = op, Epilogue(op, attr)
        batch, self.groups, ic, oc, self.window = op.geometry
        self.gathers = op.is_forward != op.transposed
        self.ic, self.oc = (ic, oc) if self.gathers else (oc, ic)
        self.source: MemoryDesc = op.src if op.is_forward else op.dst
        self.target: MemoryDesc = op.dst if op.is_forward else op.src
        inputs, outputs = ((batch, *(axis[i] for axis in self.window)) for i in (0, 1))
        self.inputs, self.outputs = (inputs, outputs) if self.gathers else (outputs, inputs)
        self.shape = self._shape()
        group, h = self.shape.form.group, self.window.h
        self.words = -(-self.ic // group)  # in a group's channels
        self.widens = group == 2 or self.ic % group > 0
        # An odd channel would waste half of its word, which a first layer can ill afford.
        is_odd = group == 2 and self.ic % 2 == 1 and self.gathers and h.dilation == 1
        self.pairs_rows = is_odd and -(-h.kernel // 2) * self.ic <= h.kernel * self.words and h.kernel > 1
        if self.pairs_rows:
            h = h._replace(inputs=h.inputs + 1, kernel=-(-h.kernel // 2), dilation=2, left=h.left - 1)
            self.window, self.words = self.window._replace(h=h), self.ic
            self.inputs = batch, *(axis.inputs for axis in self.window)
        self.taps = math.prod(axis.kernel for axis in self.window)
        self.weights = op.weights.as_(self._format())
        self.scratch_bytes = 4 * math.prod(self.inputs) * self.groups * self.words * self.widens

    def _shape(self) -> Shape:
        op, depthwise = self.op, self.op.geometry.is_depthwise
        if depthwise:
            return Shape(PLAIN if op.is_int8 else Format(np.float32), MR, 2, True)
        form = (
            Format(np.float32) if not op.is_int8 else QUADS if HAS_QUADS and op.src.dtype == "u8" else PAIRS
        )
        needed = -(-self.oc // form.lanes)
        if needed == 3 and VECTORS == 2 and not op.is_int8:  # one panel, where two would leave lanes idle
            return Shape(form, 4, 3, False)
        vectors = min(needed, VECTORS)
        return Shape(form, 8 if vectors == 1 else MR, vectors, False)

    def _format(self) -> str:
        image, width, group = formats.spatial(self.op.src.ndim - 2), self.shape.width, self.shape.form.group
        if self.shape.depthwise:
            return f"Goi{image}{width}g"
        g = "g" * self.op.is_grouped
        if not self.op.is_forward:
            return f"{g}I{image}o{width}i"
        if self.pairs_rows:
            return f"{g}O{image.replace('h', 'H')}i{width}o2h"
        return f"{g}O{image}i{width}o" if group == 1 else f"{g}O{image}I{width}o{group}i"

    @cached_property
    def _panels(self) -> Matrix:
        """A row for each: where its inputs and weights start, its first output channel, and how many it has."""
        width = self.shape.width
        groups, oc = (1, self.groups) if self.shape.depthwise else (self.groups, self.oc)
        index = np.arange(groups * -(-oc // width))
        group, first = np.divmod(index, -(-oc // width))
        first *= width
        src = first if self.shape.depthwise else group * self.words
        size = self.taps * self.words * width
        return np.stack([src, index * size, group * oc + first, np.minimum(width, oc - first)], axis=1)

    def _layout(self, slabs: int, ahead: int) -> Array:
        """All that the kernel knows of the problem: five counts, `Steps` for each axis, panels and bands."""
        axes = [bands.Bands(np.array([[0, self.outputs[0], 0, 0, 1]]), 1, 1, 1, 1)]
        axes += map(bands.gathering if self.gathers else bands.scattering, self.window)
        steps: list[int] = []
        tables: list[Matrix] = []
        for i, axis in enumerate(axes):
            src = math.prod(self.inputs[i + 1 :]) * self.groups * self.words
            dst = math.prod(self.outputs[i + 1 :]) * self.groups * self.oc
            tap = math.prod(a.kernel for a in self.window[i:]) * self.words * self.shape.width
            output, count, source, first, taps = axis.table.T
            start = sum(map(len, tables))
            steps += [
                start,
                start + len(count),
                axis.output_step,
                axis.input_step * src,
                axis.output_step * dst,
            ]
            steps += [axis.reach * src, axis.tap_step * tap]
            tables.append(np.stack([output, count, taps, source * src, first * tap, output * dst], axis=1))
        counts = self.words, len(self._panels), slabs, self.taps, ahead
        return np.concatenate([counts, steps, self._panels, *tables], axis=None, dtype=np.int64)

    def _tasks(self, seats: int) -> tuple[Array, Matrix]:
        """The layout and the boxes with which so many threads share the work."""
        panels, pixels = len(self._panels), math.prod(self.outputs)
        panel = self.taps * self.words * self.shape.width
        fetches = pixels <= FEW and 4 * panel * panels > SLAB and self.shape.form.group == 1
        slabs, boxes = -(-panels // max(1, SLAB // (1 + fetches) // (4 * panel))), -(-pixels // BOX)
        seats = seats if self.op.geometry.flops > SMALL else 1
        while seats > 1 and slabs * boxes % seats and slabs * boxes < 8 * seats:
            if slabs < panels and pixels // boxes < panels * self.shape.width // slabs:
                slabs += 1
            else:
                boxes += 1
        ahead = fetches * seats * -(-panels // slabs) * panel  # to the slab that this seat is likely to take
        return self._layout(slabs, ahead), bands.boxes(self.outputs, boxes)

    def prepare(self) -> Callable[..., None]:
        """`run(team, scratch, src, weights, dst, bias=None, boxes=None)`, whichever way the pass goes.

        `boxes` limits it to those outputs: an int64 row for each, of (start, stop) along n, d, h and w.
        """
        form, epilogue, tasks = self.shape.form, self.epilogue, cache(self._tasks)
        source = self.source.numpy_dtype if form.group == 1 else np.dtype(form.word)
        types = source, self.weights.numpy_dtype, self.target.numpy_dtype, epilogue.dtype
        convolve, words = convolver(self.shape, epilogue.finish, *types), self._words()
        is_packed = form.group > 1

        def run(
            team: Team,
            scratch: Array,
            src: Array,
            weights: Array,
            dst: Array,
            bias: Array | None = None,
            boxes: Matrix | None = None,
        ) -> None:
            layout, whole = tasks(len(team))
            src = words(team, scratch, src) if is_packed else src
            convolve(team, src, weights, dst, epilogue.tail(bias), layout, whole if boxes is None else boxes)

        return run

    def _words(self) -> Callable[[Team, Array, Array], Array]:
        """The function that gives src's bytes as words. What fills up a last word meets zero weights."""
        group = self.shape.form.group
        if not self.widens:
            return lambda team, scratch, src: src.view(np.int32)
        line = self.inputs[-1] * self.groups * self.ic
        factor: np.dtype[Any]
        if self.pairs_rows:
            factor, copy = np.dtype(np.int32), row_pairer(self.source.numpy_dtype)
            sizes = math.prod(self.inputs[:3]), self.inputs[2], line
        else:
            factor = np.dtype(np.int16 if group == 2 else np.uint8)
            copy = widener(self.source.numpy_dtype, factor)
            cols, step = (self.ic, self.words * group) if self.ic % group else (line, line)
            sizes = self.source.size // cols, cols, step

        def words(team: Team, scratch: Array, src: Array) -> Array:
            copy(team, src, scratch.view(factor), *sizes)
            return scratch.view(np.int32)

        return words


def direct(op: Weighted, attr: Attr) -> Implementation:
    """The direct implementation of a forward or backward_data pass."""
    plan = Direct(op, attr)

    def prepare() -> Run:
        return op.named(plan.prepare())

    name = "depthwise" if plan.shape.depthwise else "direct"
    costs = op.geometry.flops, plan.scratch_bytes
    return Implementation(name, *op.natives(plan.weights), prepare, *costs, plan.epilogue.updates)
