"""A kernel with its arguments and its range of work, ready for a team."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from labkit.runtime import native
from labkit.runtime.jit import Array, Kernel, Span, kernel
from labkit.runtime.team import DYNAMIC, STATIC, Team, share_out, team

SCHEDULES = {"static": STATIC, "dynamic": DYNAMIC}


@dataclass(frozen=True)
class Job:
    """`kernel(*arguments, span)`, for spans that cover range(count) and start at multiples of `chunk`."""

    kernel: Kernel
    arguments: tuple[Any, ...]
    count: int
    chunk: int = 1

    def __post_init__(self) -> None:
        if self.chunk < 1:
            raise ValueError(f"a tile or chunk must be at least 1, not {self.chunk}")

    def run(self, threads: int = 1, schedule: str = "static", times: int = 1) -> None:
        """Do the job `times` over, without returning to Python in between."""
        plan = team(threads), SCHEDULES[schedule], self.count, self.chunk
        _repeated(self.kernel)(times, *plan, *self.arguments)

    def owners(self, threads: int, schedule: str) -> Array:
        """Do the job, and tell which thread did each item. Threads are numbered by their first item."""
        ids = np.zeros(self.count, np.int64)
        Job(_signed(self.kernel), (ids, self.arguments), self.count, self.chunk).run(threads, schedule)
        _, first, inverse = np.unique(ids, return_index=True, return_inverse=True)
        return first.argsort().argsort()[inverse]


Phases: TypeAlias = Mapping[str, Job]  # named jobs, done in order


@cache
def _repeated(work: Kernel) -> Kernel:
    @kernel
    def repeat(times: int, team: Team, schedule: int, count: int, chunk: int, *arguments: Any) -> None:
        entry, record = native.bind(work, arguments)
        for _ in range(times):
            share_out(team, schedule, count, chunk, entry, record)

    return repeat


@cache
def _signed(work: Kernel) -> Kernel:
    @kernel
    def sign_and_work(ids: Array, arguments: tuple[Any, ...], span: Span) -> None:
        ids[span[0] : span[1]] = native.thread_id()
        work(*arguments, span)

    return sign_and_work
