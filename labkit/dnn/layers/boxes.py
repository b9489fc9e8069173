"""Pooling's geometry: each pixel of the result, a target, gathers from a box of source pixels.

Forward, the box is a window of src; backward, it is the outputs whose windows hold the pixel. A window's cells
are its taps, numbered row by row.
"""

import math
from typing import NamedTuple

import numpy as np

from labkit.dnn.core.window import Axis, Window
from labkit.runtime.jit import Array, kernel
from labkit.runtime.memory import Pointer

WORDS = 4  # in an entry of either table
FIRST, COUNT, TAP, RUN = range(WORDS)  # of a target along an axis
ELEMENT, PIXEL = range(TAP)  # of a cell, which has a TAP too


class Box(NamedTuple):
    """The sources of one target. Its listed `cells` are counted from the first, which is this `pixel` and `tap`."""

    cells: Pointer
    size: int
    pixel: int
    tap: int
    target: int
    divisors: Pointer  # of an average, for each pixel of dst


class Walk(NamedTuple):
    """One axis. Its target t has table[t, COUNT] sources, from table[t, FIRST], which is tap table[t, TAP].

    From t on, table[t, RUN] targets have boxes that are alike, and `stride` apart.
    """

    table: Array
    targets: int
    sources: int
    most: int  # of the counts
    stride: int
    step: int  # between the sources of a box
    tap_step: int


def taps_between(axis: Axis, low: int, high: int) -> tuple[Array, Array]:
    """For each output, the first of the taps that read an input in range(low, high), and their count."""
    start = np.arange(axis.outputs) * axis.stride - axis.left
    first, stop = (np.clip(-((start - end) // axis.dilation), 0, axis.kernel) for end in (low, high))
    return first, stop - first


def walks_of(window: Window, forward: bool) -> tuple[Walk, ...]:
    _, h, w = window
    return tuple(map(_forward if forward else _backward, window, (h.kernel * w.kernel, w.kernel, 1)))


def _forward(axis: Axis, tap: int) -> Walk:
    """`tap` is how far apart the numbers of this axis's taps are."""
    inputs, outputs, size, stride, dilation, left = axis
    k, count = taps_between(axis, 0, inputs)
    run = np.where(count == size, np.cumsum(count[::-1] == size)[::-1], 1)  # whole windows are neighbours
    table = np.stack([np.arange(outputs) * stride - left + k * dilation, count, k * tap, run], 1)
    return Walk(table, outputs, inputs, int(count.max()), stride, dilation, tap)


def _backward(axis: Axis, tap: int) -> Walk:
    """For each padded input q, this solves p × stride + k × dilation = q for outputs p and taps k."""
    inputs, outputs, _, stride, dilation, left = axis
    q, common = np.arange(inputs) + left, math.gcd(stride, dilation)
    step, least = dilation // common, np.maximum(-((axis.extent - 1 - q) // stride), 0)
    p = least + (q // common % step * pow(stride // common, -1, step) - least) % step
    count = np.maximum((np.minimum(q // stride, outputs - 1) - p) // step + 1, 0) * (q % common == 0)
    table = np.stack([p, count, (q - p * stride) // dilation * tap, np.ones_like(p)], 1)
    return Walk(table, inputs, outputs, int(count.max()), stride, step, -stride // common * tap)


@kernel
def list_box(
    cells: Pointer, counts: tuple[int, ...], steps: tuple[int, ...], tap_steps: tuple[int, ...], block: int
) -> None:
    """Write each cell's distance from the first: in elements, in pixels and in taps. The last axis is innermost."""
    for i in range(counts[0]):
        for j in range(counts[1]):
            for k in range(counts[2]):
                pixels = i * steps[0] + j * steps[1] + k * steps[2]
                cells[ELEMENT], cells[PIXEL] = pixels * block, pixels
                cells[TAP] = i * tap_steps[0] + j * tap_steps[1] + k * tap_steps[2]
                cells = cells + WORDS
