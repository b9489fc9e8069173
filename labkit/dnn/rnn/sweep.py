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
from labkit.dnn.rnn.products import BLOCK, CACHED, NR, WORD, panel_kernel
from labkit.runtime import native, tile
from labkit.runtime.jit import Array, Kernel, Span, inlined, kernel
from labkit.runtime.memory import TEAM, Pointer, View, any_array, corner, pointer, prefetch, recast
from labkit.runtime.team import STATIC, Team, share_out
from labkit.tuned.gemm import MR

WORTH_MEETING = 1 << 15  # multiply-adds for each thread in a step
NOWHERE = np.empty((0, 0, 0), np.float32)


@cache
def sweeper(cell: Cell, is_backward: bool) -> Kernel:
    """`sweep(team, steps, given, weights, hidden, out)`, over `steps` of a tape that holds the projected input.

    The cell's formulas are also `given` their biases; or, on a tape of gradients, the forward tape's steps.
    Each h of a float32 forward pass is copied to `out` [step, sequence, unit], unless that is NOWHERE.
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
    is_paired, slots = cell.form.group == 2, cell.slots

    @inlined
    def apply(x: View, given: View, stage: int, onward: int) -> None:
        """A formula at one place. Meanwhile, fetch the one `onward`, which may be in L3 or another core."""
        lines = tile.zeros(x.data, slots, NR)
        prefetch(lines, x.data, onward, x.across)
        if is_backward:
            prefetch(lines, given.data, onward, x.across)
        first(x, given) if stages == 1 or stage == 0 else last(x, given)

    @inlined
    def work(tape: View, given: Pointer, u: Pointer, out: View, plan: Any, turns: Span, tasks: Span) -> None:
        """Take a band of sequences through some `turns`, each of which is a stage of a step."""
        steps, batch, hidden, band, blocks, k, apart, pitch = plan
        top, bottom = tasks[0] // blocks * band, min(-(-tasks[1] // blocks) * band, batch)
        start, stop, (_, down, slot) = tasks[0] % blocks, (tasks[1] - 1) % blocks + 1, tape
        for turn in range(*turns):
            done, stage = divmod(turn, stages)
            now = (steps - done if is_backward else done + 1) * down
            words = recast(tape.data + (now + top * pitch), word)
            sideways = -BLOCK if done % 2 else BLOCK
            for block in range(start, stop):
                j = (start + stop - 1 - block if done % 2 else block) * BLOCK
                for gate in range(bounds[stage], bounds[stage + 1]):
                    source, step, target, add = links[gate]
                    if step <= 0 or done:  # the last step has no later one to pass a gradient back
                        a = View(words + (step * down + source * slot), pitch, 1)
                        b = View(u + (gate * apart + j * k), BLOCK, 1)
                        c = View(words + (target * slot + j), pitch, 1)
                        multiply_panel(a, b, c, bottom - top, min(BLOCK, hidden - j), k, add > 0)
                onward = sideways if block + 1 < stop else -down if is_backward else down
                for row in range(top, bottom):
                    at = now + row * pitch
                    for unit in range(j, min(j + BLOCK, hidden), NR):
                        x = View(tape.data + (at + unit), down, slot)
                        apply(x, View(given + (at * is_backward + unit), down, slot), stage, onward)
                        if is_paired:
                            pairs = recast(tape.data + (at + PAIRED * slot), types.int16)
                            tile.store(get(x, H), pairs, unit, 0)
                        elif not is_backward and out.across and stage == stages - 1:
                            tile.store_part(get(x, H), corner(out, done, row).data, unit, 0, 1, hidden - unit)

    @kernel
    def sweep(team: Team, steps: Array, given: Array, weights: Array, hidden: int, out: Array) -> None:
        count, batch, (gates, _, k, _) = len(steps) - 1, steps.shape[1], weights.shape
        down, pitch, slot = steps.strides[0] // WORD, steps.strides[1] // WORD, steps.shape[3]
        seats, size, blocks, turns = len(team), gates * k * hidden, -(-hidden // BLOCK), count * stages
        meeting = min(seats, blocks, batch * size // WORTH_MEETING)
        bands = min(seats, batch if size <= CACHED else max(batch // (2 * MR), 1))
        seats, band, stride = (meeting, batch, 1) if meeting > bands else (bands, -(-batch // bands), turns)
        tasks, chunk = -(-batch // band) * blocks, blocks if band < batch else 1
        tape = View(pointer(steps), down, slot)
        copy = View(pointer(out), out.strides[0] // WORD, out.strides[1] // WORD if out.size else 0)
        plan = count, batch, hidden, band, blocks, k, weights.strides[0] // WORD, pitch
        for turn in range(0, turns, stride):
            arguments = tape, pointer(given), pointer(weights), copy, plan, (turn, turn + stride)
            entry, record = native.bind(work, arguments)
            share_out(team[:seats], STATIC, tasks, chunk, entry, record)

    tape, constants, out = (any_array(np.float32, axes) for axes in (4, 2, 3))
    weights = any_array(cell.form.word, 4)
    return sweep.compile((TEAM, tape, tape if is_backward else constants, weights, types.intp, out))
