"""Gathering evidence beside the contest: modelled misses, the cost of a team, block fill, and who did what."""

import itertools
import logging
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numba.core.errors import NumbaError

from labkit.inputs.bsr import BSR
from labkit.measure import ceilings
from labkit.measure.candidate import Candidate, output_for
from labkit.measure.compare import Candidates, Case, sweep, variants
from labkit.measure.comparison import Comparison
from labkit.measure.misses import cache_misses
from labkit.runtime import cpu
from labkit.textbook.loops import idle

TRACES = 7

log = logging.getLogger(__name__)


def model(candidates: Candidates, cases: Iterable[Case], **grid: Any) -> pd.DataFrame:
    """`cache_misses` for each case and each variant that `sweep` would time: a row per level.

    A candidate that the model cannot follow, such as a C function, is left out.
    """
    tables = []
    for case in {case.name: case for case in cases}.values():
        for name, (_, candidate) in variants(candidates, grid).items():
            try:
                table = cache_misses(candidate, case, warm=True)  # as timed: over and over
            except (TypeError, ValueError, NumbaError) as error:
                log.info("the cache model leaves out %s: %s", name, error)
                continue
            shares = {"per_work": table.per_multiply_add, "conflict_share": table.conflict / table.misses}
            tables.append(
                table.drop(columns="per_multiply_add").assign(case=case.name, candidate=name, **shares)
            )
    return pd.concat(tables, ignore_index=True)


def roofs(dtype: str) -> pd.DataFrame:
    """One core's measured limits: multiply-adds a second, and bytes a second read from each level of cache."""
    sizes = [cache.size for cache in cpu.caches()]
    within = [sizes[0] // 2] + [min(4 * inner, outer // 2) for inner, outer in itertools.pairwise(sizes)]
    rows = [{"level": f"L{n}", "bandwidth": ceilings.bandwidth(size)} for n, size in enumerate(within, 1)]
    return pd.DataFrame(rows).assign(compute=ceilings.compute(dtype) / 2)


def placed(result: Comparison, misses: pd.DataFrame, limits: pd.DataFrame) -> pd.DataFrame:
    """Each kernel of one case under each roof: its multiply-adds per byte from that level, and its rate."""
    rows = []
    for _, timed in result.summary.iterrows():
        own = misses[(misses["case"] == timed["case"]) & (misses.candidate == timed.candidate)]
        if len(own):  # L1 serves every access, and each later level the lines that missed the one before
            served = [
                own.accesses.iloc[0] * np.dtype(timed["dtype"]).itemsize,
                *own.misses * cpu.caches()[0].line,
            ]
            for (_, roof), count in zip(limits.iterrows(), served, strict=False):
                intensity = timed.work / count if count else np.inf
                limit = min(roof.compute, intensity * roof.bandwidth)
                rows.append({**timed, **roof, "intensity": intensity, "limit": limit})
    return pd.DataFrame(rows).dropna(subset="intensity")


def launches(threads: Any, repeats: int) -> Comparison:
    """What it costs to start each number of threads on no work at all, and wait for them."""
    rows = np.zeros((np.max(threads), 1))
    return sweep({"idle": idle}, [Case("an empty job", (), rows)], threads=threads, repeats=repeats)


def fills(cases: Iterable[Case], blocks: Any) -> pd.DataFrame:
    """The share of the stored elements that are not zero: a row per case, and a column per block side."""
    sides = np.atleast_1d(blocks).tolist()
    found = {case.name: [BSR.from_matrix(case.args[0], side).fill for side in sides] for case in cases}
    return pd.DataFrame.from_dict(found, "index", columns=sides).rename_axis("case").reset_index()


def timelines(
    candidate: Candidate, cases: Iterable[Case], schedules: Sequence[str], threads: int
) -> pd.DataFrame:
    """A row per span of a sparse product: its thread, its times, and its `blocks` as a share of all.

    Of several traced runs, each case and schedule keeps the one of median length.
    """
    tables = []
    for case in cases:
        (job,) = candidate.jobs(case.args, output_for(case.args, case.expect)).values()
        row_ptr = job.arguments[0]
        for schedule in schedules:
            traces = [pd.DataFrame(job.timeline(threads, schedule)) for _ in range(TRACES)]
            turns = sorted(traces, key=lambda turns: turns.ended.max())[TRACES // 2]
            blocks = (row_ptr[turns.stop] - row_ptr[turns.start]) / max(row_ptr[-1], 1)
            tables.append(turns.assign(case=case.name, schedule=schedule, blocks=blocks))
    return pd.concat(tables, ignore_index=True)
