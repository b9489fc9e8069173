"""How a kernel walks the tables of bands: from a box to its patches, and from a patch to its taps and pixels.

A patch is the pixels of a box that share a band along each of n, d, h and w, and so use the same taps.
"""

from typing import Any, NamedTuple

from labkit.runtime.jit import inlined
from labkit.runtime.memory import Pointer


class Steps(NamedTuple):
    """How to move along one axis, in words of src and weights and elements of dst."""

    first: int  # its rows in the table of bands
    last: int
    spacing: int  # the outputs from one in a band to the next
    src: int  # from one output in a band to the next
    dst: int
    tap_src: int  # from one tap to the next
    tap_weights: int


class Band(NamedTuple):
    """So many outputs that use so many taps, and where the first of each lies."""

    outputs: int
    taps: int
    src: int
    weights: int
    dst: int


@inlined
def steps_along(axes: Pointer, axis: int) -> Steps:
    a = axes + 7 * axis
    return Steps(a[0], a[1], a[2], a[3], a[4], a[5], a[6])


@inlined
def clipped(bands: Pointer, index: int, steps: Steps, bounds: Pointer) -> Band:
    """The part of a band from output bounds[0] up to bounds[1]."""
    band, round_up = bands + 6 * index, steps.spacing - 1
    start = max(bounds[0] - band[0] + round_up, 0) // steps.spacing
    stop = min(max(bounds[1] - band[0] + round_up, 0) // steps.spacing, band[1])
    return Band(stop - start, band[2], band[3] + start * steps.src, band[4], band[5] + start * steps.dst)


@inlined
def list_taps(taps: Pointer, steps: Any, patch: Any, words: int) -> tuple[Pointer, int, int]:
    """Write where each run of a patch's taps starts in src and weights. Return them, their count and length."""
    (_, sd, sh, sw), (n, d, h, w), count = steps, patch, 0
    across, length = (1, words * w.taps) if sw.tap_src == words else (w.taps, words)
    src, weights = n.src + d.src + h.src + w.src, d.weights + h.weights + w.weights
    for z in range(d.taps):
        for y in range(h.taps):
            for x in range(across):
                taps[2 * count] = src + z * sd.tap_src + y * sh.tap_src + x * sw.tap_src
                taps[2 * count + 1] = weights + z * sd.tap_weights + y * sh.tap_weights + x * sw.tap_weights
                count += 1
    return taps, count, length


@inlined
def list_pixels(
    reads: Pointer, writes: Pointer, rows: int, height: int, cursor: Any, steps: Any, patch: Any
) -> Any:
    """Write where a patch's next pixels lie in src and dst, and return the cursor of the one after them.

    A cursor is a place along n, d, h and w, and in src and dst. Spare rows do the first pixel over again.
    """
    (i, z, y, x, read, write), (sn, sd, sh, sw), (_, d, h, w) = cursor, steps, patch
    if rows == height and x + height < w.outputs:
        for r in range(height):
            reads[r], writes[r] = read + r * sw.src, write + r * sw.dst
        return i, z, y, x + height, read + height * sw.src, write + height * sw.dst
    for r in range(rows):
        reads[r], writes[r] = read, write
        x, read, write = x + 1, read + sw.src, write + sw.dst
        if x == w.outputs:
            x, y = 0, y + 1
            if y == h.outputs:
                y, z = 0, z + 1
                if z == d.outputs:
                    z, i = 0, i + 1
            read, write = i * sn.src + z * sd.src + y * sh.src, i * sn.dst + z * sd.dst + y * sh.dst
    for r in range(rows, height):
        reads[r], writes[r] = reads[0], writes[0]
    return i, z, y, x, read, write
