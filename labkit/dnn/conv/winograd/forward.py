"""Winograd's algorithm forward, and backward to the data, which is the same with other weights.

    a task     a block of tiles and a slab of output channels, which one thread takes through all three stages
    L2 or L3   the block's planes, [plane][tile][channel]; the product of each overwrites the plane before it
    L1         KC rows of a panel of weights, while the next are fetched

The transforms mix all of a tile's inputs, so one NaN would spoil all of its outputs. A tile whose inputs are
wild (not finite, or large enough to overflow) is left unwritten, and the direct algorithm does it afterwards.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import from_dtype, typeof, types

from labkit.dnn.conv.direct import Direct
from labkit.dnn.conv.problem import Weighted
from labkit.dnn.conv.winograd import stages
from labkit.dnn.conv.winograd.matrices import matrices
from labkit.dnn.conv.winograd.stages import CHUNK, KC, NR, SPAN, STAGE, WORDS, odd_lines, place_in, view_of
from labkit.dnn.conv.winograd.tiles import Cut, count_tiles, cuts, label, locate
from labkit.dnn.conv.winograd.weights import Planes, plane_words
from labkit.dnn.core.attr import Attr
from labkit.dnn.core.operation import Implementation, Run
from labkit.dnn.data.copying import copier
from labkit.runtime import cpu, native, tile
from labkit.runtime.jit import Array, Kernel, Matrix, Span, inlined, kernel
from labkit.runtime.memory import LINE, SCRATCH, TEAM, Pointer, View, any_array, corner, pointer, recast, view
from labkit.runtime.team import DYNAMIC, Team, share_out
from labkit.tuned.packing import PAIRS, Format

FAR = cpu.caches()[-1].size // 8  # the bytes of a dst that is likely to have left the caches


class Job(NamedTuple):
    """All that the kernel knows of a problem. Strides and places are in words."""

    shape: Span  # the spans
    reads: tuple[Cut, Cut]
    writes: tuple[Cut, Cut]
    channels: Span  # of src and dst
    group: Span  # the words of src and the panels of dst in each
    tiles: int
    block: int  # tiles in a task
    slabs: int
    kc: int  # terms summed in registers
    strides: tuple[int, int, int]  # between tiles, between planes, and between planes of weights
    places: tuple[int, int, int]  # of the planes of weights; in scratch, of the first seat and between seats
    far: int  # the bytes of dst for each tile, if they are worth fetching ahead, and else 0
    inverse: int  # modulo 2³², of the odd part of the scale of exact matrices


@cache
def _convolver(taps: int, finish: Kernel, dtypes: tuple[Any, ...], job_type: Any) -> Kernel:
    source, _, target, real = map(from_dtype, dtypes)
    exact = source != types.float32
    expand, contract = stages.expander("inputs", taps, source), stages.contractor("outputs", taps, exact)
    multiply, group = stages.multiplier(PAIRS if exact else Format(np.float32)), 1 + exact
    word, factor = (types.int32, types.int16) if exact else (types.float32, types.float32)

    @native.linked(view_of(word), place_in(target), SPAN, view_of(real), types.CPointer(word), job_type)
    @inlined
    def write_tile(products: View, place: Any, span: Span, tail: View, stage: Pointer, job: Job) -> None:
        (dst, rows, cols), (h, w), like = place, job.writes, tile.zeros(stage, 2, NR)
        height, width = min(h.step, rows[1]), min(w.step, cols[1])
        for first in range(span[0], span[1], CHUNK):
            count = min(CHUNK, span[1] - first)
            chunk = View(products.data + (first - span[0]), products.down, products.across)
            y = contract(chunk, count, job.shape, stage)
            for i in range(height):
                for j in range(0, width, 2):
                    apart = j + 1 < width
                    for c in range(0, count, NR):
                        sums = tile.load(like, corner(y, i, j).data, c, y.across * apart)
                        if exact:
                            sums = (sums * job.inverse) >> 2
                        at, o = i * dst.down + j * dst.across, first + c
                        finish(sums, tail, dst.data, at + o, dst.across * apart, o, 2, count - c)

    @inlined
    def multiply_block(v: Pointer, u: Pointer, count: int, panels: Span, later: Any, job: Job) -> None:
        """Put each plane's product in place of the plane before it, while fetching `later`'s bytes."""
        (words, per_group), (row, plane, u_plane), (start, stop) = job.group, job.strides, panels
        (line, nbytes), planes = later, job.shape[0] * job.shape[1]
        lines = -(-nbytes // (LINE * planes * (stop - start)))  # for each panel
        groups = start // per_group, -(-stop // per_group)
        for p in range(planes):
            for g in range(*groups):
                q = max(start, g * per_group)
                n = min(stop, (g + 1) * per_group) - q
                a = View(v + (p * plane + g * words), row, 1)
                b = View(u + (p * u_plane + q * words * NR), NR, words * NR)
                c = View(v + ((p - 1) * plane + (q - start) * NR), row, 1)
                multiply(a, b, c, (count, n, words, job.kc), False, b.data + KC * NR, line, n * lines)
                line = line + n * lines * LINE

    @inlined
    def do_task(arrays: Any, first: int, slab: int, stage: Pointer, wild: Pointer, job: Job) -> None:
        (src, u, dst, tail), (ic, oc), (row, plane, _) = arrays, job.channels, job.strides
        m, v, down, panels = stage + STAGE, stage + (STAGE + plane), job.shape[1] * plane, -(-oc // NR)
        start, stop = panels * slab // job.slabs, panels * (slab + 1) // job.slabs
        count, span = min(job.block, job.tiles - first), (start * NR, min(stop * NR, oc))
        for t in range(count):
            planes = View(recast(v + t * row, factor), down * group, plane * group)
            place = locate(src, ic, job.reads[0], job.reads[1], first + t)
            if not expand(place, ic, job.shape, recast(stage, factor), planes):
                wild[first + t] = wild[job.tiles] = 1
        lead = first + job.writes[1].tiles  # dst is fetched in its own order, a row of tiles ahead
        later = recast(dst, types.uint8) + lead * job.far, min(count, job.tiles - lead) * job.far
        multiply_block(v, u, count, (start, stop), later, job)
        for t in range(count):
            if not wild[first + t]:
                place = locate(dst, oc, job.writes[0], job.writes[1], first + t)
                write_tile(View(m + t * row, down, plane), place, span, tail, stage, job)

    @inlined
    def work(arrays: Any, job: Job, scratch: Array, seats: int, span: Span) -> None:
        """Do this seat's own run of tasks, whose data its caches may still hold, and then help the others."""
        (_, first, size), blocks = job.places, -(-job.tiles // job.block)
        words, tasks = recast(pointer(scratch), word), blocks * job.slabs
        stage, wild = words + (first + span[0] * size + WORDS), recast(words, types.uint8)
        for turn in range(seats):
            owner = (span[0] + turn) % seats
            while True:
                task = native.fetch_add(scratch, (first + owner * size) // 2, 1)
                if task >= tasks * (owner + 1) // seats:
                    break
                do_task(arrays, task % blocks * job.block, task // blocks, stage, wild, job)

    @kernel
    def convolve(
        team: Team, scratch: Array, src: Array, weights: Array, dst: Array, tail: Matrix, job: Job
    ) -> bool:
        """Return whether any tiles are left to do. Scratch starts with a byte for each, which is set if it is."""
        (derived, first, size), tasks = job.places, -(-job.tiles // job.block) * job.slabs
        u, wild = recast(pointer(weights), word) + derived, recast(pointer(scratch), types.uint8)
        are_wild = recast(u, types.int32)[-WORDS]
        for t in range(job.tiles + 1):  # the last stands for any
            wild[t] = are_wild
        for seat in range(len(team)):  # a seat's first line holds the next task of its run
            scratch[(first + seat * size) // 2] = tasks * seat // len(team)
        if not are_wild:
            arrays = pointer(src), u, pointer(dst), view(tail)
            entry, record = native.bind(work, (arrays, job, scratch, len(team)))
            share_out(team, DYNAMIC, len(team), 1, entry, record)
        return wild[job.tiles] != 0

    buffers = (any_array(dtype, 1) for dtype in dtypes[:3])
    return convolve.compile((TEAM, SCRATCH, *buffers, any_array(dtypes[3]), job_type))


def _job(direct: Direct, weights: Any, block: int, slabs: int) -> Job:
    op, shape, taps = direct.op, weights.derived.shape, weights.shape[-1]
    reads, writes = cuts(op, shape)
    ic, oc, group = direct.source.shape[1], direct.target.shape[1], 1 + op.is_int8
    panels, tiles = -(-oc // NR), count_tiles(op, shape)
    row = odd_lines(max(-(-ic // group), -(-panels // slabs) * NR))
    plane = odd_lines(block * row)
    derived = weights.derived_at * weights.numpy_dtype.itemsize // 4
    places = (
        derived + WORDS,
        odd_lines(tiles // 4 + 1),
        WORDS + STAGE + (math.prod(shape) + 1) * plane + stages.GAP,
    )
    groups = -(-ic // op.geometry.groups // group), panels // op.geometry.groups
    nbytes = direct.target.size * direct.target.numpy_dtype.itemsize
    scale = math.prod(matrices(span, taps, op.is_int8).scale for span in shape)
    far, inverse = nbytes // tiles * (nbytes > FAR), pow(scale // 4 or 1, -1, 2**32)
    tasks = tiles, block, slabs, stages.terms(shape, groups[0])
    strides = row, plane, plane_words(weights)
    return Job(shape, reads, writes, (ic, oc), groups, *tasks, strides, places, far, inverse)


def _wild_boxes(job: Job, scratch: Array) -> Matrix:
    """The outputs of the tiles that were left to do, as the direct kernel takes them."""
    (h, w), marks = job.writes, scratch.view(np.uint8)[: job.tiles]
    n, y, x = np.nonzero(marks.reshape(-1, h.tiles, w.tiles))
    starts = np.stack([n, 0 * n, y * h.step, x * w.step], axis=1)
    stops = np.minimum(np.add(starts, (1, 1, h.step, w.step)), (job.tiles, 1, h.size, w.size))
    return np.stack([starts, stops], axis=2).reshape(-1, 8)


def forward(op: Weighted, threads: int, attr: Attr, shape: Span, block: int, slabs: int) -> Implementation:
    """A forward or backward_data pass, on tiles that span `shape`, in tasks of a `block` and one of `slabs`."""
    direct, weights = Direct(op, attr), Planes(shape, not op.is_forward).after(op.weights)
    job, epilogue = _job(direct, weights, block, slabs), direct.epilogue
    ordinary = weights.as_(weights.format)
    spare = odd_lines(direct.weights.nbytes // 4 + 1) // 2  # the direct kernel's weights, at scratch's start

    def prepare() -> Run:
        dtypes = *(desc.numpy_dtype for desc in (direct.source, weights, direct.target)), epilogue.dtype
        convolve = _convolver(weights.shape[-1], epilogue.finish, dtypes, typeof(job))
        fallback = cache(lambda: (copier(ordinary, direct.weights), direct.prepare()))

        def run(team: Team, scratch: Array, src: Array, weights: Array, dst: Array, bias: Any = None) -> None:
            if convolve(team, scratch, src, weights, dst, epilogue.tail(bias), job):
                reorder, redo = fallback()
                boxes, copy = _wild_boxes(job, scratch), scratch.view(np.float32)
                reorder(team, weights, copy)
                redo(team, scratch[spare:], src, copy, dst, bias, boxes)

        return op.named(run)

    to_redo = 0 if op.is_int8 else 8 * spare + direct.scratch_bytes
    size = max(4 * (job.places[1] + threads * job.places[2]), to_redo)
    name = label(shape, weights.shape[-1])
    return Implementation(name, *op.natives(weights), prepare, op.geometry.flops, size, epilogue.updates)
