"""Where each output finds its inputs, worked out beforehand so that no kernel meets padding or a stride.

Along one axis, a band is a set of evenly spaced outputs that use the same taps: the interior, or one output
near an edge. A transposed convolution has such bands for each phase of its stride.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from labkit.dnn.core.window import Axis
from labkit.dnn.layers.boxes import taps_between
from labkit.runtime.jit import Array


class Bands(NamedTuple):
    """The bands of one axis. Each row of `table` is (first output, outputs, first input, first tap, taps)."""

    table: Array
    output_step: int  # from one output of a band to the next
    input_step: int  # from one output's first input to the next one's
    tap_step: int  # from one tap in use to the next
    reach: int  # from one such tap's input to the next one's


def gathering(axis: Axis) -> Bands:
    """For a convolution."""
    outputs, (first, taps) = np.arange(axis.outputs), taps_between(axis, 0, axis.inputs)
    table = _runs(outputs, outputs * axis.stride - axis.left + first * axis.dilation, first, taps)
    return Bands(table, 1, axis.stride, 1, axis.dilation)


def scattering(axis: Axis) -> Bands:
    """For its transpose, whose outputs are the axis's inputs."""
    _, sources, kernel, stride, dilation, left = axis
    common = math.gcd(stride, dilation)
    step, back = stride // common, dilation // common
    outputs = np.argsort(np.arange(axis.inputs) % stride, kind="stable")
    places = outputs + left  # tap k reaches here from the input (place - k × dilation) / stride, if whole
    first = places // common * pow(back, -1, step) % step
    inputs = (places - first * dilation) // stride
    skipped = np.maximum(0, -((sources - 1 - inputs) // back))
    first, inputs = first + skipped * step, inputs - skipped * back
    taps = np.minimum(-((first - kernel) // step), inputs // back + 1) * (places % common == 0)
    return Bands(_runs(outputs, inputs, first, taps, stride), stride, 1, step, -back)


def _runs(outputs: Array, inputs: Array, first: Array, taps: Array, step: int = 1) -> Array:
    inputs, first, taps = (column * (taps > 0) for column in (inputs, first, taps))
    joined = (np.diff(outputs) == step) & (np.diff(first) == 0) & (np.diff(taps) == 0)
    starts = np.flatnonzero(np.r_[True, ~joined])
    counts = np.diff(starts, append=len(outputs))
    return np.stack([outputs[starts], counts, inputs[starts], first[starts], taps[starts]], axis=1)


def boxes(shape: tuple[int, ...], count: int) -> Array:
    """About `count` boxes that tile `shape`, cut along its outer axes: a row of (start, stop) pairs each."""
    cuts = []
    for size in shape:
        parts = min(size, count)
        cuts.append([(size * i // parts, size * (i + 1) // parts) for i in range(parts)])
        count = -(-count // parts)
    return np.array(list(itertools.product(*cuts)), np.int64).reshape(-1, 2 * len(shape))
