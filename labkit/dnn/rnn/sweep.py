"""The loop over time, forward or backward.

A step is one job for the team, or two for a plain GRU. A task takes a block of hidden units: it multiplies the
states by that block's panel of each gate, and applies the cell's formulas while the sums are in L1. The
schedule is static, so a thread meets the same weights at every step and keeps them in its own L2. Where they
do not fit, it still finds the last ones there, since every other step takes its blocks in reverse.
"""

from functools import cache
from typing import Any

import numpy as np
from numba import from_dtype, types

from labkit.dnn.rnn.cells import INNER, PAIRED, WIDTH, Cell, H, get
from labkit.dnn.rnn.products import BLOCK, NR, WORD, panel_kernel
from labkit.runtime import native, tile
from labkit.runtime.jit import Array, Kernel, Span, inlined, kernel
from labkit.runtime.memory import TEAM, Pointer, View, any_array, pointer, recast
from labkit.runtime.team import STATIC, Team, share_out
from labkit.tuned.gemm import MR
from labkit.tuned.packing import share

WORTH_A_THREAD = 16_000  # multiply-adds in a step


@cache
def sweeper(cell: Cell, is_backward: bool) -> Kernel:
    """`sweep(team, steps, given, weights, hidden)`, over the `steps` of a tape that holds the projected input.

    The cell's formulas are also `given` their biases; or, on a tape of gradients, the forward tape's steps.
    """
    formulas = cell.backward if is_backward else cell.forward
    first, last, stages, bounds = formulas[0], formulas[-1], len(formulas), cell.bounds
    multiply_panel, word = panel_kernel(cell.form), from_dtype(np.dtype(cell.form.word))
    links = tuple(  # for each gate, the slot and step that A lies at, C's slot, and whether C is added to
        (target, int(source != INNER), source, int(source != INNER))
        if is_backward
        else (source, -int(source != INNER), target, int(target <= cell.gates))
        for source, target in np.array(cell.links).tolist()
    )
    is_paired = cell.form.group == 2

    @inlined
    def work(x: View, given: View, u: Pointer, plan: Any, turn: Any, tasks: Span) -> None:
        batch, hidden, k, blocks, band, pitch, given_pitch = plan
        stage, is_start, is_odd = turn
        bands, way = -(-batch // band), -1 if is_odd else 1
        for count in range(tasks[1] - tasks[0]):
            task = tasks[1] - 1 - count if is_odd else tasks[0] + count
            block, top = task // bands, task % bands * band
            rows, j = min(band, batch - top), block * BLOCK
            cols, words = min(BLOCK, (hidden - j + NR - 1) // NR * NR), recast(x.data, word) + top * pitch
            for gate in range(bounds[stage], bounds[stage + 1]):
                source, step, target, add = links[gate]
                if step > 0 and is_start:  # no later step has a gradient to pass back
                    continue
                a = View(words + (step * x.down + source * x.across), pitch, 1)
                c = View(words + (target * x.across + j), pitch, 1)
                panel = View(u + (gate * blocks + block) * k * BLOCK, BLOCK, 1)
                then = (
                    gate * blocks + blocks if gate + 1 < bounds[stage + 1] else bounds[stage] * blocks + way
                )
                multiply_panel(a, panel, c, u + (then + block) * k * BLOCK, rows, cols, k, add > 0)
            for i in range(top, top + rows):
                for unit in range(j, min(j + BLOCK, hidden), WIDTH):
                    here = View(x.data + (i * pitch + unit), x.down, x.across)
                    there = View(given.data + (i * given_pitch + unit), given.down, given.across)
                    first(here, there) if stages == 1 or stage == 0 else last(here, there)
                    if is_paired:
                        tile.store(
                            get(here, H),
                            recast(x.data + (i * pitch + PAIRED * x.across), types.int16),
                            unit,
                            0,
                        )

    @kernel
    def sweep(team: Team, steps: Array, given: Array, weights: Array, hidden: int) -> None:
        (count, batch, _, slot), (gates, blocks, k, _) = steps.shape, weights.shape
        down, pitch = steps.strides[0] // WORD, steps.strides[1] // WORD
        given_down, given_pitch = (down, pitch) if is_backward else (0, 0)
        seats = max(min(len(team), batch * k * gates * hidden // WORTH_A_THREAD), 1)
        columns = -(-hidden // BLOCK)
        band = share(batch, -(-seats // columns), np.intp(MR))
        plan, tasks = (batch, hidden, k, blocks, band, pitch, given_pitch), columns * -(-batch // band)
        for done in range(count - 1):
            t = count - 1 - done if is_backward else done + 1
            x = View(pointer(steps) + t * down, down, slot)
            y = View(pointer(given) + t * given_down, given_down, slot)
            for stage in range(stages):
                turn = stage, done == 0, done % 2 == 1
                entry, record = native.bind(work, (x, y, pointer(weights), plan, turn))
                share_out(team[: min(seats, tasks)], STATIC, tasks, 1, entry, record)

    arrays = (
        any_array(np.float32, 4),
        any_array(np.float32, 4 if is_backward else 2),
        any_array(cell.form.word, 4),
    )
    return sweep.compile((TEAM, *arrays, types.intp))
