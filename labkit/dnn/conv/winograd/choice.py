"""Whether Winograd's algorithm fits a problem, and which tiles and tasks finish it soonest.

A larger tile needs fewer products for each output, but wastes more at the image's edges and has more weights
to read. Times here are counted in multiply-adds of one register.
"""

import math
from collections.abc import Iterator

from labkit.dnn.conv.problem import LARGEST_PRODUCT, Weighted
from labkit.dnn.conv.winograd.forward import forward
from labkit.dnn.conv.winograd.gradient import gradient
from labkit.dnn.conv.winograd.matrices import spans
from labkit.dnn.conv.winograd.stages import NR
from labkit.dnn.conv.winograd.tiles import count_tiles
from labkit.dnn.conv.winograd.weights import Planes
from labkit.dnn.core.attr import Attr
from labkit.dnn.core.operation import Implementation, Unsupported
from labkit.runtime.algebra import HAS_QUADS
from labkit.runtime.jit import Span
from labkit.tuned.packing import PLAIN, share

LANES = PLAIN.lanes
# The time to take one register of a plane through a transform, to fetch it from memory, and to write it there.
TRANSFORM, FETCH, DERIVE = 12, 8, 30
OVERHEAD = 10_000  # of a run
BLOCK, SIDE, PART = (
    48,
    128,
    2048,
)  # at most: tiles transformed at once; channels and tiles in a gradient's task

Option = tuple[float, Span, tuple[int, ...]]  # the time, the spans, and how tasks divide the work


def winograd(op: Weighted, threads: int, attr: Attr, insist: bool) -> Implementation | None:
    """The best implementation. Unless you `insist`, None where it does not fit or the direct one is quicker."""
    if reason := _misfit(op):
        if insist:
            raise Unsupported(f"Winograd's algorithm needs {reason}")
        return None
    is_gradient = op.prop == "backward_weights"
    options = _gradient_options if is_gradient else _forward_options
    time, shape, tasks = min(option for shape in _shapes(op) for option in options(op, threads, shape))
    if not (insist or _has_planes(op) or time + OVERHEAD < _direct_time(op) / threads):
        return None
    return gradient(op, threads, shape, *tasks) if is_gradient else forward(op, threads, attr, shape, *tasks)


def _misfit(op: Weighted) -> str | None:
    (_, groups, ic, oc, window), kernel = op.geometry, op.weights.shape[2 - op.src.ndim :]
    if op.src.ndim != 4:
        return f"images of 2 axes, not {op.src.ndim - 2}"
    if kernel != (3, 3) and (kernel != (5, 5) or op.is_int8):
        return f"a kernel of 3×3, or 5×5 in f32, not {kernel[0]}×{kernel[1]}"
    if any(axis.stride > 1 or axis.dilation > 1 for axis in window):
        return "a stride and a dilation of 1"
    if groups > 1 and (ic % NR or oc % NR):
        return f"groups whose channels are multiples of {NR}, not {ic} and {oc}"
    if op.is_int8 and ic > (most := (2**31 - 1) // (4 * 9 * LARGEST_PRODUCT[op.src.dtype])):
        return f"four times each sum to fit int32: at most {most:,} channels of {op.src.dtype}, not {ic:,}"
    return None


def _has_planes(op: Weighted) -> bool:
    """Whether the weights come already transformed for such a pass."""
    given = op.weights.derived
    return isinstance(given, Planes) and (op.prop == "backward_data" if given.backward else op.is_forward)


def _shapes(op: Weighted) -> list[Span]:
    known = spans(op.weights.shape[-1], op.is_int8)
    shapes = [(h, w) for h in known for w in known]
    return [s for s in shapes if not _has_planes(op) or op.weights.derived == Planes(s, not op.is_forward)]


def _sizes(op: Weighted) -> tuple[int, int, int]:
    """The groups, and the words that each reads and the channels that it writes."""
    _, groups, ic, oc, _ = op.geometry
    ic, oc = (oc, ic) if op.prop == "backward_data" else (ic, oc)
    return groups, -(-ic // 2) if op.is_int8 else ic, oc


def _direct_time(op: Weighted) -> float:
    (_, words, oc), geometry = _sizes(op), op.geometry
    products = geometry.flops / (2 * geometry.ic * geometry.oc) * words * -(-oc // LANES)
    return products / 2 if HAS_QUADS and op.src.dtype == "u8" else products


def _forward_options(op: Weighted, threads: int, shape: Span) -> Iterator[Option]:
    """Each slab transforms the inputs anew, and each block fetches the weights anew."""
    (groups, words, oc), tiles = _sizes(op), count_tiles(op, shape)
    panels = groups * -(-oc // NR)
    is_staged = not op.weights.is_any and not _has_planes(op)
    derive = is_staged * DERIVE * words * panels * NR / threads
    for slabs in (count for count in range(1, min(threads, panels) + 1) if threads % count == 0):
        blocks = share(-(-tiles // BLOCK), 1, threads // slabs)
        block, width = -(-tiles // blocks), -(-panels // slabs) * NR
        rows = math.hypot(block, FETCH * max(1, threads / 4) / 2) if block > FETCH else FETCH * 1.1
        task = rows * words * width + TRANSFORM * block * (groups * max(words, NR) + width)
        yield (blocks * slabs // threads * task + derive) * math.prod(shape) / LANES, shape, (block, slabs)


def _gradient_options(op: Weighted, threads: int, shape: Span) -> Iterator[Option]:
    """Each task transforms its own inputs, and contracts its own sums."""
    (groups, ic, oc), tiles = _sizes(op), count_tiles(op, shape)
    mc, nc = share(ic, -(-ic // SIDE), LANES), share(oc, -(-oc // SIDE), NR)
    blocks, fewest = groups * -(-ic // mc) * -(-oc // nc), -(-tiles // PART)
    for parts in range(fewest, min(fewest + threads, tiles + 1)):
        part = -(-tiles // parts)
        task = (part + 2 * TRANSFORM) * mc * nc + TRANSFORM * part * (mc + nc)
        time = -(-blocks * parts // threads) * task * math.prod(shape) / LANES
        yield time, shape, (mc, nc, share(part, -(-part // BLOCK), 1), parts)
