"""Batch normalisation's arithmetic on each channel: from its sums to the factors that make the result.

The sums are Σu and Σu(x - c), in float64. Forward, u is x - c, and the centre c is the channel's first
element, so that no digits cancel however large the mean. Backward, u is dy, and c is the mean. The result
is slope × (x - c) + offset, and backward also + gain × dy.
"""

import numpy as np

from labkit.dnn.layers.layer import WIDEST, Layout
from labkit.runtime.jit import inlined, kernel
from labkit.runtime.memory import Pointer
from labkit.tuned.packing import share

FACTORS = 4
CENTRE, SLOPE, OFFSET, GAIN = range(FACTORS)  # the rows of their table


@inlined
def pitch_of(channels: int) -> int:
    """The length of a row of factors or of sums: a whole tile may start at any channel."""
    return share(channels, 1, WIDEST) + WIDEST


@kernel
def centres(table: Pointer, x: Pointer, mean: Pointer, layout: Layout, is_unknown: bool) -> None:
    _, blocks, pixels, block, channels = layout
    if is_unknown:
        for i in range(blocks):
            for j in range(block):
                value = x[i * pixels * block + j]
                table[i * block + j] = value if np.isfinite(value) else 0
    else:
        for c in range(channels):
            table[c] = mean[c]


@kernel
def forward_factors(
    table: Pointer, sums: Pointer, mean: Pointer, variance: Pointer, scaleshift: Pointer, layout: Layout,
    epsilon: float, is_global: bool, is_wanted: bool,
) -> None:  # fmt: skip
    channels, pitch, count = layout.channels, pitch_of(layout.channels), layout.images * layout.pixels
    if is_global:
        for c in range(channels):
            table[SLOPE * pitch + c] = scaleshift[c] / np.sqrt(variance[c] + np.float32(epsilon))
            table[OFFSET * pitch + c] = scaleshift[channels + c]
        return
    for c in range(channels):
        drift = sums[c] / count
        middle, spread = table[c] + drift, max(sums[pitch + c] / count - drift * drift, 0.0)
        slope, table[c] = scaleshift[c] / np.sqrt(spread + epsilon), middle
        lost = table[c] - middle  # by rounding the mean
        table[SLOPE * pitch + c] = slope
        table[OFFSET * pitch + c] = scaleshift[channels + c] + slope * lost
        if is_wanted:
            mean[c], variance[c] = middle, spread


@kernel
def backward_factors(
    table: Pointer, sums: Pointer, variance: Pointer, scaleshift: Pointer, learnt: Pointer, layout: Layout,
    epsilon: float, is_wanted: bool,
) -> None:  # fmt: skip
    channels, pitch, count = layout.channels, pitch_of(layout.channels), layout.images * layout.pixels
    for c in range(channels):
        r = 1 / np.sqrt(variance[c] + epsilon)
        gain, d_scale, d_shift = scaleshift[c] * r, sums[pitch + c] * r, sums[c]
        table[GAIN * pitch + c] = gain
        table[SLOPE * pitch + c] = -gain * r * d_scale / count
        table[OFFSET * pitch + c] = -gain * d_shift / count
        if is_wanted:
            learnt[c], learnt[channels + c] = d_scale, d_shift


@kernel
def wrap(table: Pointer, rings: Pointer, layout: Layout, width: int) -> None:
    """Copy each block's factors, and repeat them for `width` more: so a tile may run on into the next pixel."""
    _, blocks, _, block, channels = layout
    for i in range(blocks):
        for factor in range(FACTORS):
            row = table + (factor * pitch_of(channels) + i * block)
            for j in range(block):
                rings[j] = row[j]
            for j in range(width):
                rings[block + j] = rings[j]
            rings = rings + (block + width)
