"""How tiles cut an image. They are numbered row by row, through the whole batch."""

from typing import NamedTuple

from labkit.dnn.conv.problem import Weighted
from labkit.runtime.jit import Span, inlined
from labkit.runtime.memory import Pointer, View, corner


class Cut(NamedTuple):
    """Along one axis, tile i reads a window from i * step - left, in an image of this size."""

    size: int
    left: int
    step: int
    tiles: int


def cuts(op: Weighted, shape: Span) -> tuple[tuple[Cut, Cut], tuple[Cut, Cut]]:
    """How tiles that span `shape` cut the image that a pass reads, and the one that it writes."""
    reads, writes, is_forward = [], [], op.prop != "backward_data"
    for axis, span in zip(op.geometry.window[1:], shape, strict=True):
        step, (inputs, outputs) = span - axis.kernel + 1, axis[:2] if is_forward else axis[1::-1]
        left = axis.left if is_forward else axis.kernel - 1 - axis.left
        reads.append(Cut(inputs, left, step, -(-outputs // step)))
        writes.append(Cut(outputs, 0, step, -(-outputs // step)))
    return (reads[0], reads[1]), (writes[0], writes[1])


def count_tiles(op: Weighted, shape: Span) -> int:
    """At least one, so that an empty batch has a plan."""
    (h, w), _ = cuts(op, shape)
    return max(op.geometry.batch, 1) * h.tiles * w.tiles


def label(shape: Span, taps: int) -> str:
    """An implementation's name, with the outputs in one of its tiles."""
    return f"winograd_{shape[0] - taps + 1}x{shape[1] - taps + 1}"


@inlined
def locate(image: Pointer, channels: int, h: Cut, w: Cut, index: int) -> tuple[View, Span, Span]:
    """A tile's window on a channels-last image, and the range of its rows and columns that the image has."""
    row, x = divmod(index, w.tiles)
    n, y = divmod(row, h.tiles)
    top, left = y * h.step - h.left, x * w.step - w.left
    window = corner(View(image, w.size * channels, channels), n * h.size + top, left)
    return window, (-top, h.size - top), (-left, w.size - left)
