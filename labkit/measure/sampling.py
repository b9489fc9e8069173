"""Counts for a whole run: exact where that is quick, and otherwise estimated from the start of each phase."""

import math
from typing import NamedTuple

import numpy as np

from labkit.measure.cache_model import ACCESSES, CAPACITY, COMPULSORY, Hierarchy
from labkit.measure.program import Call, Enough, Program
from labkit.runtime.cpu import Cache
from labkit.runtime.jit import Array
from labkit.runtime.trace import SITES, Steered, census

EFFORT = 250_000_000  # for one call of cache_misses; see Hierarchy.effort
DOUBT = 0.03  # a level is NaN if more than this share of its misses could as well be hits
UNLIKE = 0.1  # a sample is no guide if more than this share of the remaining accesses come from other lines


class Sample(NamedTuple):
    """What was simulated of one phase. The second half, when the caches have filled, stands for the rest."""

    complete: bool
    counts: Array  # [level, region, kind]
    late_counts: Array
    sites: Array  # accesses from each line of the source
    late_sites: Array


def count(program: Program, caches: list[Cache], warm: bool, sample: bool) -> tuple[Array, float]:
    """`counts[level, region, kind]` for one run, and the share of its accesses that was simulated."""
    calls = program.calls
    censuses = [_dry_census(call) for call in calls]
    if any(totals is None for totals in censuses):  # otherwise the arrays' values do not matter
        program.load()
        sample = sample and len(calls) == 1  # a phase cut short would leave the next to follow wrong values
    hierarchy = Hierarchy(caches, np.array(list(program.regions), np.int64), program.size)
    samples = []
    for phases_left, call in zip(range(len(calls), 0, -1), calls, strict=True):
        effort = max(EFFORT - hierarchy.effort, 0) / phases_left if sample else math.inf
        samples.append(_simulate(program, call, hierarchy, effort))
    if all(s.complete for s in samples):
        if warm:
            samples = [_simulate(program, call, hierarchy, math.inf) for call in calls]
        return np.sum([s.counts for s in samples], axis=0), 1.0

    counts = hierarchy.counts.astype(float)
    for call, s, totals in zip(calls, samples, censuses, strict=True):
        if not s.complete:
            if totals is None:
                program.load()
                totals = census(*call, dry=False)
            done = s.counts[0, :, ACCESSES].sum()
            remaining = totals.sum() - done
            unlike = np.maximum(totals - s.sites - remaining * s.late_sites / s.late_sites.sum(), 0).sum()
            if unlike > UNLIKE * max(remaining, totals.sum() / 4):
                return count(program, caches, warm, sample=False)
            rates = s.late_counts / s.late_counts[0, :, ACCESSES].sum()
            counts += rates * remaining
            if warm:  # an array with no more first touches is in the state in which a second run finds it
                settled = rates[..., COMPULSORY] == 0
                counts[settled, COMPULSORY:] += (rates * done - s.counts)[settled, COMPULSORY:]
    _settle_first_touches(counts, hierarchy.counts, program, caches, warm)
    return counts.round(), hierarchy.counts[0, :, ACCESSES].sum() / counts[0, :, ACCESSES].sum()


def _simulate(program: Program, call: Call, hierarchy: Hierarchy, effort: float) -> Sample:
    history, limit = [(hierarchy.counts.copy(), np.zeros(SITES))], hierarchy.effort + effort
    step = 61  # a prime, so that the sites looked at do not keep time with a loop

    def consume(addresses: Array, sites: Array) -> None:
        hierarchy.feed(addresses)
        if effort < math.inf:
            seen = history[-1][1] + step * np.bincount(sites[len(history) % step :: step], minlength=SITES)
            history.append((hierarchy.counts.copy(), seen))
            if hierarchy.effort > limit:
                raise Enough

    complete = program.run(call, consume)
    before, sites = history[0][0], history[-1][1]
    halfway, early_sites = history[(len(history) - 1) // 2]
    return Sample(complete, hierarchy.counts - before, hierarchy.counts - halfway, sites, sites - early_sites)


def _dry_census(call: Call) -> Array | None:
    try:
        return census(*call, dry=True)
    except Steered:
        return None


def _settle_first_touches(
    counts: Array, seen: Array, program: Program, caches: list[Cache], warm: bool
) -> None:
    """First touches cannot go on at the sample's rate: there is one for each line of an array.

    The surplus are returns to lines last used longer ago than the sample lasts. They miss if the sample alone
    overflowed the level, and hit if the level holds every array. In between, there is no telling.
    """
    for i, (cache, level) in enumerate(zip(caches, counts, strict=True)):
        if i:
            level[:, ACCESSES] = counts[i - 1, :, COMPULSORY:].sum(axis=1)
        lines = np.array([program.lines(names, cache.line) for names in program.regions.values()])
        lines, touched = np.minimum(lines, counts[0, :, ACCESSES]), seen[i, :, COMPULSORY]
        compulsory = 0 if warm else lines
        surplus = np.maximum(np.maximum(level[:, COMPULSORY], lines * (touched < lines)) - compulsory, 0)
        level[:, COMPULSORY] = compulsory
        if touched.sum() * cache.line > cache.size and program.size > cache.size * (1 + 1 / cache.ways):
            level[:, CAPACITY] += surplus
        elif program.size > cache.size and surplus.sum() > DOUBT * level[:, COMPULSORY:].sum():
            level[:, CAPACITY:] = np.nan
