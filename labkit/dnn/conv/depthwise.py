"""The usual depthwise convolution: forward, on a plane, with a small dense kernel.

Each input meets only one weight for each tap, so loads are the bound. Here a tile is outputs that lie one
above another, and a column of taps slides down it, so that they share their inputs. Rows of padding are read
from a blank row, and columns of padding are skipped. Bytes are multiplied as float32, which is exact for so
few taps.

    a task     a strip of rows, as high as the tile
    L1         a slab of channels: their weights, and the columns of the strip that lie under the kernel
    registers  a tile of rows × channels, and a column of taps
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from labkit.dnn.conv.epilogue import Epilogue
from labkit.dnn.conv.problem import Weighted
from labkit.dnn.core import formats
from labkit.dnn.core.attr import Attr
from labkit.dnn.core.operation import Implementation, Run
from labkit.dnn.core.window import Axis
from labkit.runtime import cpu, native, tile
from labkit.runtime.jit import Array, Kernel, Matrix, Span, inlined, kernel
from labkit.runtime.lanes import slid
from labkit.runtime.memory import TEAM, Pointer, View, aligned_copy, any_array, pointer, prefetch, room, view
from labkit.runtime.team import DYNAMIC, Team, share_out

WIDTH = min(16, cpu.SIMD.width // 2)  # channels in a tile
WIDEST = 7  # taps along an axis


class Strip(NamedTuple):
    """What a kernel is compiled for: its tile's height, its taps, and the stride from row to row."""

    height: int
    kh: int
    kw: int
    stride: int


def depthwise(op: Weighted, attr: Attr) -> Implementation | None:
    """This implementation, if it applies.

    A last strip overlaps the one before it, and so dst may not be summed into.
    """
    batch, c, _, _, (d, h, w) = op.geometry
    # Taller tiles with a stride read more rows at once than a set of L1 has ways, but bytes repay that.
    strip = Strip(4 if h.stride == 1 or op.is_int8 else 2, h.kernel, w.kernel, h.stride)
    is_plain = op.geometry.is_depthwise and op.is_forward and not op.transposed and not attr.sums
    is_small = all(a.kernel <= WIDEST and a.stride <= 2 and a.dilation == 1 for a in (h, w))
    if not (is_plain and is_small and d == Axis() and h.outputs >= strip.height and c % WIDTH == 0):
        return None
    epilogue, packed = Epilogue(op, attr), op.weights.as_(f"Goi{formats.spatial(op.src.ndim - 2)}{WIDTH}g")
    is_distant = (
        sum(desc.size * desc.numpy_dtype.itemsize for desc in (op.src, op.dst)) > cpu.caches()[-1].size
    )
    axes = h.inputs, h.outputs, h.left, w.inputs, w.outputs, w.left, w.stride
    sizes = np.array([batch, c, *axes, is_distant], np.int64)

    def prepare() -> Run:
        convolve = _convolver(strip, epilogue.finish, op.src.numpy_dtype, op.dst.numpy_dtype, epilogue.dtype)
        blank, converts = aligned_copy(np.zeros(w.inputs * c, op.src.numpy_dtype)), op.is_int8
        count = packed.size

        def run(team: Team, scratch: Array, src: Array, weights: Array, dst: Array, bias: Any = None) -> None:
            if converts:
                floats = scratch.view(np.float32)
                floats[:count], weights = weights[:count], floats
            convolve(team, src, blank, weights, dst, epilogue.tail(bias), sizes)

        return run

    costs = op.geometry.flops, 4 * packed.size * op.is_int8
    return Implementation("depthwise_strips", *op.natives(packed), prepare, *costs)


@cache
def _convolver(strip: Strip, finish: Kernel, source: Any, target: Any, real: Any) -> Kernel:
    (height, kh, kw, stride), size = strip, source.itemsize
    reach, slab = (height - 1) * stride + kh, 256 if kh * kw <= 9 else 64

    @inlined
    def work(operands: tuple[Pointer, int, Pointer, Pointer, View], sizes: Pointer, tasks: Span) -> None:
        src, blank, weights, dst, tail = operands
        c, ih, oh, ph = sizes[1], sizes[2], sizes[3], sizes[4]
        iw, ow, pw, sw, is_distant = sizes[5], sizes[6], sizes[7], sizes[8], sizes[9]
        zero, column = tile.zeros(weights, height, WIDTH), tile.zeros(weights, kh, WIDTH)
        rows, strips = room(tile.zeros(sizes, 1, reach)), -(-oh // height)
        for task in range(*tasks):
            n, top = task // strips, min(task % strips * height, oh - height)
            for i in range(reach):
                y = top * stride - ph + i
                rows[i] = (n * ih + y) * iw * c if 0 <= y < ih else blank
            read, write = (n * ih + top * stride - ph + reach) * iw * c, (n * oh + top + height) * ow * c
            for first in range(0, c, slab):
                for x in range(ow):
                    left, at = x * sw - pw, ((n * oh + top) * ow + x) * c
                    for j in range(first, min(first + slab, c), WIDTH):
                        if is_distant:  # each tile fetches as much of the next strip as it uses of this one
                            prefetch(zero, dst, write, WIDTH)
                            write += height * WIDTH
                            for _ in range(stride * sw):
                                prefetch(zero, src, read, WIDTH)
                                read += height * WIDTH
                        acc, taps = zero, weights + j * kh * kw
                        for k in range(kw):
                            if 0 <= left + k < iw:
                                column = tile.load(column, taps, k * WIDTH, kw * WIDTH)
                                acc = slid(acc, column, src, (left + k) * c + j, rows, stride)
                        finish(acc, tail, dst, at + j, ow * c, j, height, WIDTH)

    @kernel
    def convolve(
        team: Team, src: Array, blank: Array, weights: Array, dst: Array, tail: Matrix, sizes: Array
    ) -> None:
        apart = (np.intp(blank.ctypes.data) - np.intp(src.ctypes.data)) // size
        operands = pointer(src), apart, pointer(weights), pointer(dst), view(tail)
        entry, record = native.bind(work, (operands, pointer(sizes)))
        strips = sizes[0] * -(-sizes[3] // height)  # neighbours share inputs, so each thread takes many
        share_out(team, DYNAMIC, strips, -(-strips // (2 * len(team))), entry, record)

    buffers = (any_array(dtype, 1) for dtype in (source, source, np.float32, target))
    return convolve.compile((TEAM, *buffers, any_array(real), any_array(np.int64, 1)))
