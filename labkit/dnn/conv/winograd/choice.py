"""Whether Winograd's algorithm fits a problem, and which tiles and tasks finish it soonest.

A larger tile needs fewer products for each output, but wastes more at the image's edges and has more weights
to read. Times here are counted in multiply-adds of one register.
"""

import math
from collections.abc import Iterator

from labkit.dnn.conv.problem import LARGEST_PRODUCT, Weighted
from labkit.dnn.conv.winograd.forward import forward
from labkit.dnn.conv.winograd.gradient import gradient
from labkit.dnn.conv.winograd.matrices import WIDEST, spans
from labkit.dnn.conv.winograd.stages import NR, terms
from labkit.dnn.conv.winograd.tiles import count_tiles
from labkit.dnn.conv.winograd.weights import Planes
from labkit.dnn.core.attr import Attr
from labkit.dnn.core.operation import Implementation, Unsupported
from labkit.runtime import cpu
from labkit.runtime.algebra import HAS_QUADS
from labkit.runtime.jit import Span
from labkit.tuned.packing import PLAIN, share

LANES = PLAIN.lanes
# The time to take one register of a plane through a transform, to fetch it from memory, and to write it there.
TRANSFORM, FETCH, DERIVE = 11, 9, 24
OVERHEAD = 10_000  # of a run
BLOCK = 48  # the most tiles that are transformed at once
SIDE, PART = 128, 2048  # the most channels, and the most tiles, in a task of the weights' gradient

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
    if not (insist or _has_planes(op) or time + OVERHEAD < _direct_time(op, threads)):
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
    unit = 1 + op.is_int8 if op.is_forward else NR
    if groups > 1 and (ic % unit or oc % NR):
        return f"groups whose inputs and outputs are multiples of {unit} and {NR}, not {ic} and {oc}"
    if op.is_int8 and ic > (most := (2**31 - 1) // (4 * 9 * LARGEST_PRODUCT[op.src.dtype])):
        return f"four times each sum to fit int32: at most {most:,} channels of {op.src.dtype}, not {ic:,}"
    return None


def _has_planes(op: Weighted) -> bool:
    """Whether the weights come already transformed for such a pass."""
    given = op.weights.derived
    return isinstance(given, Planes) and (op.prop == "backward_data" if given.backward else op.is_forward)


def _shapes(op: Weighted) -> list[Span]:
    known = spans(op.weights.shape[-1], op.is_int8)
    shapes = [(h, w) for h in known for w in known if h + w <= WIDEST]
    return [s for s in shapes if not _has_planes(op) or op.weights.derived == Planes(s, not op.is_forward)]


def _sizes(op: Weighted) -> tuple[int, int, int]:
    """The groups, and the words that each reads and the channels that it writes."""
    _, groups, ic, oc, _ = op.geometry
    ic, oc = (oc, ic) if op.prop == "backward_data" else (ic, oc)
    return groups, -(-ic // 2) if op.is_int8 else ic, oc


def _divisors(number: int) -> list[int]:
    return [count for count in range(1, number + 1) if number % count == 0]


def _direct_time(op: Weighted, threads: int) -> float:
    """Its ragged tiles at the image's edges count as one more row and column of outputs."""
    (groups, words, oc), (batch, *_, window) = _sizes(op), op.geometry
    ragged = op.prop != "backward_weights"
    pairs = batch * math.prod((axis.outputs + ragged) * axis.kernel for axis in window[1:])
    products = max(pairs, op.geometry.taps * _fetch(threads)) * groups * words * -(-oc // LANES) / threads
    if HAS_QUADS and op.src.dtype == "u8":
        return products / 2
    return products * 1.25 if op.is_int8 else products  # a pair of int16 takes two instructions


def _forward_options(op: Weighted, threads: int, shape: Span) -> Iterator[Option]:
    """Each slab transforms the inputs anew, and each block fetches the weights anew.

    In a network, other layers have pushed the weights out of the caches: the first block finds them in memory.
    """
    (groups, words, oc), tiles = _sizes(op), count_tiles(op, shape)
    panels, is_staged = groups * -(-oc // NR), not op.weights.is_any and not _has_planes(op)
    registers = math.prod(shape) * words * panels * NR // LANES  # of weights
    nbytes, (*_, near, far) = 4 * LANES * registers, cpu.caches()
    again = _fetch(threads) if nbytes > far.size // 2 else FETCH / 3
    tallest = BLOCK if nbytes > 4 * near.size else BLOCK // 2
    transform = TRANSFORM + (9 in shape)  # a column of nine and its constants outgrow the registers
    for slabs in (count for count in _divisors(threads) if count <= panels):
        rounds = -(-tiles // (tallest * threads // slabs))
        block, width = -(-tiles // (rounds * threads // slabs)), -(-panels // slabs) * NR
        rows = _overlap(block, _fetch(slabs)) + (rounds - 1) * _overlap(block, again)
        time = rows * (words + 4 * -(-words // terms(shape, words))) * width
        time += transform * rounds * block * (groups * max(words, NR) + width)
        derive = is_staged * DERIVE * registers / threads
        yield time * math.prod(shape) / LANES + derive, shape, (block, slabs)


def _fetch(streams: int) -> float:
    """The time to fetch a register from a memory that can keep up with four threads."""
    return FETCH * max(1, streams / 4)


def _overlap(rows: int, fetch: float) -> float:
    """The time for one register of weights to meet so many rows, while the next is fetched."""
    return (max(rows, 4) ** 4 + fetch**4) ** 0.25


def _gradient_options(op: Weighted, threads: int, shape: Span) -> Iterator[Option]:
    """Each task transforms its own inputs and contracts its own sums, and one thread adds up the parts."""
    (groups, ic, oc), tiles = _sizes(op), count_tiles(op, shape)
    nc, fewest = share(oc, -(-oc // SIDE), NR), -(-tiles // PART)
    for split in _divisors(threads):
        mc = share(ic, split * -(-ic // SIDE), LANES)
        blocks = groups * -(-ic // mc) * -(-oc // nc)
        for parts in fewest, min(tiles, share(fewest, 1, threads // math.gcd(blocks, threads))):
            part = -(-tiles // parts)
            task = (part + 1.5 * TRANSFORM) * mc * nc + TRANSFORM * part * (mc + nc)
            adding = (parts > 1) * (OVERHEAD + parts * FETCH * op.weights.size / LANES)
            time = -(-blocks * parts // threads) * task * math.prod(shape) / LANES + adding
            yield time, shape, (mc, nc, share(part, -(-part // (2 * BLOCK)), 1), parts)
