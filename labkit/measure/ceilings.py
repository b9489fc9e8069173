"""The most that this machine can do: its rate of arithmetic, and its bandwidth at a given size.

Each is the best of several short runs of a loop that does nothing else.
"""

import timeit
from functools import cache, partial
from typing import Any

import numpy as np

from labkit.runtime import cpu, tile
from labkit.runtime.jit import Array, Kernel, Span, kernel
from labkit.runtime.job import Job
from labkit.runtime.memory import aligned
from labkit.tuned.gemm import MR, VECTORS
from labkit.tuned.packing import Format

RUNS, RUN_SECONDS = 7, 0.002
DEPTH = 512  # outer products in one sum
STEP = 4 * cpu.SIMD.width // 8  # int64 words that the streaming loop moves at once


def compute(number: Any = np.float32, threads: int = 1) -> float:
    """Operations a second, a multiply-add counting as two, for a NumPy type or a packed `Format`."""
    form = number if isinstance(number, Format) else Format(np.dtype(number).type)
    sums, size = 64 * threads, MR * VECTORS * form.lanes
    job = Job(_outer_products(form), (np.ones(MR * DEPTH, form.word), np.ones((sums, size), form.word)), sums)
    return 2 * form.group * size * DEPTH * sums / _best_seconds(job, threads)


def bandwidth(read: int, written: int = 0, threads: int = 1) -> float:
    """Bytes a second, when so many are read and so many others written, in order, again and again."""
    pages = -(-max(read, written, 1) // 4096)
    source, target = (aligned([size // 8 + STEP], np.int64) for size in (read, written))
    source.fill(1)
    return (read + written) / _best_seconds(Job(_stream, (source, target, pages), pages), threads)


def _best_seconds(job: Job, threads: int) -> float:
    job.run(threads)
    times = 1 + int(RUN_SECONDS / timeit.timeit(partial(job.run, threads), number=1))
    return min(timeit.repeat(partial(job.run, threads, times=times), number=1, repeat=RUNS)) / times


@cache
def _outer_products(form: Format) -> Kernel:
    update, width = form.update, VECTORS * form.lanes

    @kernel
    def outer_products(a: Array, c: Array, sums: Span) -> None:
        for i in range(*sums):
            acc, row = tile.zeros(a, MR, width), tile.load(tile.zeros(a, 1, width), a, 0, 0)
            for k in range(DEPTH):
                acc = update(acc, a, k * MR, 1, row)
            tile.store(acc, c, i * MR * width, width)

    return outer_products


@kernel
def _stream(source: Array, target: Array, pages: int, span: Span) -> None:
    """Go through both arrays at once, so that each ends with the last page."""
    total = tile.zeros(source, 1, STEP)
    reads, writes = (len(source) / STEP - 1) / pages, (len(target) / STEP - 1) / pages
    for page in range(*span):
        for i in range(int(page * reads), int((page + 1) * reads)):
            total = total + tile.load(total, source, i * STEP, 0)
        for i in range(int(page * writes), int((page + 1) * writes)):
            tile.store(total, target, i * STEP, 0)
    tile.store(total, target, len(target) - STEP, 0)  # or the compiler would drop reads that nothing uses
