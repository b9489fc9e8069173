"""A kernel with its arguments and its range of work, ready for a team."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from labkit.runtime import native
from labkit.runtime.jit import Array, Kernel, Span, kernel
from labkit.runtime.team import DYNAMIC, STATIC, Team, share_out, team

SCHEDULES = {"static": STATIC, "dynamic": DYNAMIC}


class Turn(NamedTuple):
    """One span of a job: the thread that did it, and when, in seconds from the job's start."""

    thread: int
    start: int
    stop: int
    began: float
    ended: float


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

    def timeline(self, threads: int, schedule: str) -> list[Turn]:
        """Do the job, and tell who did each span and when. The caller is thread 0."""
        log = np.zeros((self.count, 4), np.int64)
        logged = Job(_logged(self.kernel), (log, self.arguments), self.count, self.chunk)
        logged.run(threads, schedule, times=2)  # the first wakes the team, and the second overwrites its log
        starts = np.flatnonzero(log[:, 0]).tolist()
        numbers, zero = {threading.get_ident(): 0}, log[starts, 2].min()
        return [
            Turn(
                numbers.setdefault(who, len(numbers)), start, stop, (began - zero) / 1e9, (ended - zero) / 1e9
            )
            for start, (stop, who, began, ended) in zip(starts, log[starts].tolist(), strict=True)
        ]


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
def _logged(work: Kernel) -> Kernel:
    @kernel
    def work_and_log(log: Array, arguments: tuple[Any, ...], span: Span) -> None:
        began = native.clock()
        work(*arguments, span)
        log[span[0]] = span[1], native.thread_id(), began, native.clock()

    return work_and_log
