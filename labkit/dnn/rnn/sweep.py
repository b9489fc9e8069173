"""The loop over time, forward or backward.

A task takes a block of hidden units through one step: it multiplies the states by that block's panel of each
gate, and applies the cell's formula while the sums are in L1. Every other step takes the blocks in reverse, so
that weights too large for L2 are still partly found there.

Threads share out the sequences where that pays, and then never meet. Otherwise they share out the blocks, and
meet after every stage; each has the same blocks every time, and keeps their weights in its own cache.
"""

from functools import cache
from typing import Any

import numpy as np
from numba import from_dtype, types

from labkit.dnn.rnn.cells import INNER, PAIRED, Cell, H, get
from labkit.dnn.rnn.products import BLOCK, WORD, panel_kernel
from labkit.runtime import native, tile
from labkit.runtime.jit import Array, Kernel, Span, inlined, kernel
from labkit.runtime.memory import TEAM, Pointer, View, any_array, pointer, recast
from labkit.runtime.team import STATIC, Team, share_out
from labkit.tuned.gemm import MR, SLAB

WORTH_MEETING = 1 << 15  # multiply-adds for each thread in a step


@cache
def sweeper(cell: Cell, is_backward: bool) -> Kernel:
    """`sweep(team, steps, given, weights, hidden)`, over the `steps` of a tape that holds the projected input.

    The cell's formulas are also `given` their biases; or, on a tape of gradients, the forward tape's steps.
    """
    formulas = cell.backward if is_backward else cell.forward
    first, last, stages, bounds = formulas[0], formulas[-1], len(formulas), cell.bounds
    multiply_panel, word = panel_kernel(cell.form, is_padded=True), from_dtype(np.dtype(cell.form.word))
    links = tuple(  # for each gate, the slot and step that A lies at, C's slot, and whether C is added to
        (target, int(source != INNER), source, int(source != INNER))
        if is_backward
        else (source, -int(source != INNER), target, int(target <= cell.gates))
        for source, target in np.array(cell.links).tolist()
    )
    is_paired, is_taped = cell.form.group == 2, int(is_backward)

    @inlined
    def work(tape: View, given: Pointer, u: Pointer, plan: Any, turns: Span, tasks: Span) -> None:
        """Take one band of sequences through some `turns`, each of which is a stage of a step."""
        steps, batch, hidden, bands, blocks, k, apart, pitch = plan
        band, (_, down, slot) = tasks[0] // blocks, tape
        top, bottom = batch * band // bands, batch * -(-tasks[1] // blocks) // bands
        start, stop = tasks[0] % blocks, (tasks[1] - 1) % blocks + 1
        for turn in range(*turns):
            done, stage = divmod(turn, stages)
            at = (steps - done if is_backward else done + 1) * down + top * pitch
            words = recast(tape.data + at, word)
            for block in range(start, stop):
                j = (start + stop - 1 - block if done % 2 else block) * BLOCK
                for gate in range(bounds[stage], bounds[stage + 1]):
                    source, step, target, add = links[gate]
                    if step <= 0 or done:  # the last step has no later one to pass a gradient back
                        a = View(words + (step * down + source * slot), pitch, 1)
                        b = View(u + (gate * apart + j * k), BLOCK, 1)
                        c = View(words + (target * slot + j), pitch, 1)
                        multiply_panel(a, b, c, bottom - top, min(BLOCK, hidden - j), k, add > 0)
                for row in range(at, at + (bottom - top) * pitch, pitch):
                    x, y = (
                        View(tape.data + (row + j), down, slot),
                        View(given + (row * is_taped + j), down, slot),
                    )
                    first(x, y) if stages == 1 or stage == 0 else last(x, y)
                    if is_paired:
                        tile.store(get(x, H), recast(tape.data + (row + PAIRED * slot), types.int16), j, 0)

    @kernel
    def sweep(team: Team, steps: Array, given: Array, weights: Array, hidden: int) -> None:
        (count, batch, _, slot), (gates, _, k, _) = steps.shape, weights.shape
        tape, blocks = View(pointer(steps), steps.strides[0] // WORD, slot), -(-hidden // BLOCK)
        seats, size, turns = len(team), gates * k * hidden, (count - 1) * stages
        meeting = min(seats, blocks, batch * size // WORTH_MEETING)
        bands = min(seats, batch if size * WORD <= 2 * SLAB else max(batch // (2 * MR), 1))
        seats, bands, stride = (meeting, 1, 1) if meeting > bands else (bands, bands, turns)
        plan = (
            count - 1,
            batch,
            hidden,
            bands,
            blocks,
            k,
            weights.strides[0] // WORD,
            steps.strides[1] // WORD,
        )
        for turn in range(0, turns, stride):
            entry, record = native.bind(
                work, (tape, pointer(given), pointer(weights), plan, (turn, turn + stride))
            )
            share_out(team[:seats], STATIC, bands * blocks, 1, entry, record)

    tape, weights = any_array(np.float32, 4), any_array(cell.form.word, 4)
    return sweep.compile((TEAM, tape, tape if is_backward else any_array(np.float32), weights, types.intp))
