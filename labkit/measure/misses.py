"""`cache_misses` and `access_maps`: what a model of the caches makes of a kernel's own accesses."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from labkit.measure import sampling
from labkit.measure.cache_model import COUNTS, Level, checked_caches
from labkit.measure.candidate import Candidate
from labkit.measure.compare import Case
from labkit.measure.program import Enough, Program, calls_of
from labkit.runtime.cpu import Cache
from labkit.runtime.jit import Array, Kernel

MAX_MAPPED = 1 << 23  # accesses


class AccessMap(NamedTuple):
    """What happened to each element of an array, in the array's shape."""

    first: Array  # how many accesses, to any array, came before its first; NaN if it had none
    accesses: Array
    misses: Array  # in L1


def cache_misses(
    kernel: Kernel | Candidate,
    *args: Any,
    caches: Sequence[Cache] | None = None,
    expect: Any = None,
    work: float | None = None,
    by_array: bool = False,
    warm: bool = False,
    sample: bool = True,
) -> pd.DataFrame:
    """The accesses and misses of one run in a model of `caches`: a row per level, or per level and array.

    `kernel` is a Numba function with all its arguments, or a Candidate with those that `compare` would get.
    One Case may stand for `args`, `expect` and `work`. The caches start empty; `warm` counts a second run.
    A long run is estimated from a `sample`: `simulated` is then below 1, and what it cannot tell is NaN.
    """
    levels = checked_caches(caches)
    program, work = _program(kernel, args, expect, work, levels)
    counts, simulated = sampling.count(program, levels, warm, sample)
    rows = []
    for number, (cache, level) in enumerate(zip(levels, counts, strict=True), 1):
        arrays = [{"array": ", ".join(names)} for names in program.regions.values()]
        for array, values in zip(arrays, level, strict=True) if by_array else [({}, level.sum(axis=0))]:
            accesses, *kinds = values
            row = {
                "level": f"L{number}",
                "size": cache.size,
                **array,
                "accesses": accesses,
                "misses": sum(kinds),
            }
            rate = {} if work is None else {"per_multiply_add": sum(kinds) / work}
            rows.append(row | dict(zip(COUNTS[1:], kinds, strict=True)) | rate | {"simulated": simulated})
    return pd.DataFrame(rows)


def access_maps(
    kernel: Kernel | Candidate,
    *args: Any,
    caches: Sequence[Cache] | None = None,
    expect: Any = None,
    warm: bool = False,
    until: float = 1.0,
) -> dict[str, AccessMap]:
    """A map of each array of a small problem, by name, over the first `until` of the accesses.

    The other arguments are those of `cache_misses`.
    """
    if not isinstance(until, Real) or not 0 <= until <= 1:
        raise ValueError(f"until must be a share of the run, from 0 to 1, not {until!r}")
    levels = checked_caches(caches)
    program, _ = _program(kernel, args, expect, None, levels)
    program.load()
    l1 = Level(levels[0], program.size)
    if warm:
        l1.feed(_whole_trace(program))
    trace = _whole_trace(program)
    trace = trace[: round(until * len(trace))]
    missed, _ = l1.feed(trace)

    touched, first, which, accesses = np.unique(trace, True, True, True)
    facts = np.array([first, accesses, np.bincount(which[missed], minlength=len(touched))])
    facts = np.column_stack([facts, (np.nan, 0, 0)])  # a last column, for the elements never touched
    maps = {}
    for name in program.arrays:
        addresses = program.addresses(name)
        times, *counts = facts[:, np.where(np.isin(addresses, touched), touched.searchsorted(addresses), -1)]
        maps[name] = AccessMap(times, *(count.astype(int) for count in counts))
    return maps


def _program(kernel: Any, args: Any, expect: Any, work: Any, caches: list[Cache]) -> tuple[Program, Any]:
    if len(args) == 1 and isinstance(case := args[0], Case):
        args, expect = case.args, case.expect if expect is None else expect
        work = case.work if work is None else work
    if work is not None and not (isinstance(work, Real) and float(work) > 0):
        raise ValueError(f"work must be a positive number of multiply-adds, not {work!r}")
    return Program(calls_of(kernel, args, expect), max(caches[-1].line, 16)), work


def _whole_trace(program: Program) -> Array:
    batches = []

    def keep(addresses: Array, sites: Array) -> None:
        batches.append(addresses)
        if sum(map(len, batches)) > MAX_MAPPED:
            raise Enough

    if not all(program.run(call, keep) for call in program.calls):
        raise ValueError(f"access maps are for small problems, of at most {MAX_MAPPED:,} accesses")
    return np.concatenate(batches)
