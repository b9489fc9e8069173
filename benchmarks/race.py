"""What a benchmark is made of, and how one problem is raced."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch

import labkit as lk
from labkit.measure import ceilings
from labkit.measure.check import check

OURS = "labkit"
REPEATS, BUDGET = 7, 0.4  # samples of each candidate, if they fit in so many seconds
RACE = "{case:48} {threads:2} threads {seconds:9.2e} s {ceiling:5.0%} of ceiling {ratio:6.2f}× {peer}"


class Ready(NamedTuple):
    """A call to time, and how to read what it returns as an array, which is not timed."""

    call: Callable[[], Any]
    read: Callable[[Any], Any] = np.asarray


class Prepared(NamedTuple):
    """A contestant that is built for a thread count, with its weights packed and its data in its own layout."""

    build: Callable[[int], Ready]


@dataclass(frozen=True)
class Problem:
    """One race. `ours(*args, threads=...)` runs against each of `peers(*args)`, on as many threads.

    A peer may be an `lk.Candidate`, whose untimed `setup` converts the arguments to its own types. Or else all
    are `Prepared`, and there are no `args`. Those in `shown` are timed too, but are no peers. The ceiling is
    the time that the machine needs for `operations` in the format `number`, or to read and write `traffic`
    bytes, whichever is longer.
    """

    name: str
    args: tuple[Any, ...]
    ours: Callable[..., Any] | Prepared
    peers: Mapping[str, Any]
    expect: Any  # an array, or a function that accepts a result
    traffic: tuple[int, int]
    operations: float = 0
    number: Any = np.float32
    rtol: float | None = None
    shown: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Suite:
    """A row of the table. `problems(rng, folder)` draws its races; `folder` holds real inputs, or is None."""

    name: str  # on the command line
    title: str
    peers: str
    targets: tuple[float, float]  # for the geometric mean and for the worst case
    problems: Callable[[np.random.Generator, Path | None], Iterator[Problem]]


@torch.no_grad()  # here, since to switch it in every call would cost PyTorch microseconds
def race(problem: Problem, threads: int) -> dict[str, Any]:
    """Our median time, the fastest peer's over ours, the ceiling's over ours, and those `shown` over ours."""
    torch.set_num_threads(threads)
    cv2.setNumThreads(threads)
    contest, marks = (
        {name: _candidate(problem, name, entry, threads) for name, entry in group.items()}
        for group in ({OURS: problem.ours, **problem.peers}, problem.shown)
    )
    result = lk.compare(
        contest,
        *problem.args,
        expect=(lambda _: True) if isinstance(problem.ours, Prepared) else problem.expect,
        rtol=problem.rtol,
        marks=marks,
        repeats=REPEATS,
        budget=BUDGET,
    )
    seconds = result.samples.groupby("candidate").seconds.median()
    ratios = seconds / seconds[OURS]
    least = max(
        problem.operations / ceilings.compute(problem.number, threads),
        sum(problem.traffic) / ceilings.bandwidth(*problem.traffic, threads),
    )
    return {
        "case": problem.name,
        "threads": threads,
        "seconds": seconds[OURS],
        "peer": ratios[list(problem.peers)].idxmin(),
        "ratio": ratios[list(problem.peers)].min(),
        "ceiling": least / seconds[OURS],
        "shown": ratios[list(problem.shown)].to_dict(),
    }


def _candidate(problem: Problem, name: str, entry: Any, threads: int) -> Any:
    """What `compare` takes. A prepared entry is checked here, since only it can read its result."""
    if isinstance(entry, Prepared):
        call, read = entry.build(threads)
        check(f"{name} on {problem.name}", read(call()), problem.expect, problem.rtol)
        entry = call
    return (entry if isinstance(entry, lk.Candidate) else lk.Candidate(entry)).varied(threads=threads)


def between(rng: np.random.Generator, low: int, high: int) -> int:
    """A whole number from `low` to `high`, evenly spread on a logarithmic scale."""
    return round(np.exp(rng.uniform(np.log(low), np.log(high))))


def prime(rng: np.random.Generator, low: int, high: int) -> int:
    return int(rng.choice([n for n in range(low, high) if all(n % d for d in range(2, int(n**0.5) + 1))]))


def on_tensors(function: Callable[..., Any]) -> Any:
    """A PyTorch peer, given tensors that share the arrays' memory."""
    return lk.Candidate(function, setup=lambda *arrays: tuple(map(torch.from_numpy, arrays)))
