"""The one way to go parallel: a team of threads that share out a kernel's range of work.

A kernel is `f(*arguments, span)`. The caller takes seat 0 and works too. The other seats are threads that
live in compiled code: they spin for a fraction of a millisecond after a job, so that the next one starts at
once, and then sleep. While another Python thread is using them, the caller does all the work itself.
"""

import contextlib
import ctypes
import operator
import os
import sys
import threading
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numba import typeof

from labkit.runtime import cpu, native
from labkit.runtime.jit import Array, Kernel, inlined, kernel

Team: TypeAlias = Array  # the board's first rows, one a seat: len(team) is the thread count

STATIC, DYNAMIC = 0, 1
MAX_THREADS = 256
PATIENCE = 200_000  # nanoseconds for which a waiting thread spins before it sleeps
RESPITE = 32  # jobs without spinning, after a spin that kept a job waiting
CURRENT_CORE = ctypes.PyDLL(None).sched_getcpu if sys.platform == "linux" else None

# The board has a row for each seat. Row 0 describes the job; NEXT, which every seat writes, is kept on a
# cache line of its own. A worker's row holds two signals, each a state followed by a lock to sleep on.
ROW = 32
BUSY, ENTRY, RECORD, COUNT, CHUNK, SCHEDULE, SEATS, CORES, EXCEPTION, CROWDED = range(10)
NEXT = 16
GO, DONE = 0, 16
CLEAR, RAISED, SLEEPING = 0, 1, -1


def team(threads: int) -> Team:
    """A team of `threads` real threads, the caller among them. They may outnumber the cores."""
    found = _staff.teams[threads] if threads in _staff.teams else _staff.hire(threads)
    if threads > 1 and CURRENT_CORE and (core := CURRENT_CORE()) != _staff.avoided:
        _staff.avoid(core)
    return found


def checked_threads(threads: Any) -> int:
    """`threads` as an int, or an error that says why it is no thread count."""
    if isinstance(threads, bool) or not hasattr(threads, "__index__"):
        raise TypeError(f"threads must be a whole number, not {threads!r}")
    if not 1 <= threads <= max(MAX_THREADS, cpu.cores()):
        raise ValueError(f"threads must be from 1 to {max(MAX_THREADS, cpu.cores())}, not {threads}")
    return operator.index(threads)


@cache
def parallel(work: Kernel) -> Kernel:
    """`work(*arguments, span)` as `launch(team, schedule, count, chunk, *arguments)`, for Python or kernels.

    Spans cover range(count) and start at multiples of `chunk`. STATIC wakes every seat, and gives each one
    span, as equal as whole chunks allow. DYNAMIC hands the next chunk to whichever seat is free.
    """

    @kernel
    def launch(team: Team, schedule: int, count: int, chunk: int, *arguments: Any) -> None:
        entry, record = native.bind(work, arguments)
        share_out(team, schedule, count, chunk, entry, record)

    return launch


@kernel
def share_out(team: Team, schedule: int, count: int, chunk: int, entry: int, record: int) -> None:
    """Run a bound kernel on the team, and return when all of it is done."""
    job, seats = team[0], len(team) if schedule == STATIC else min(len(team), -(-count // chunk))
    if seats <= 1 or not native.replace(job, BUSY, 0, 1):
        native.rethrow(native.call(entry, record, 0, count))
        return
    job[ENTRY], job[RECORD], job[COUNT], job[CHUNK] = entry, record, count, chunk
    job[SCHEDULE], job[SEATS], job[NEXT], job[EXCEPTION] = schedule, seats, 0, 0
    job[CROWDED] = 1 if seats > job[CORES] else max(job[CROWDED] - 1, 0)
    for seat in range(1, seats):
        _raise(team[seat], GO)
    _do_share(job, 0)
    for seat in range(1, seats):
        too_late = schedule == DYNAMIC and native.replace(team[seat], GO, RAISED, CLEAR)
        if not too_late:
            _await(team[seat], DONE, job)
    exception = job[EXCEPTION]
    native.replace(job, BUSY, 1, 0)
    native.rethrow(exception)


@inlined
def _do_share(job: Array, seat: int) -> None:
    count, chunk = job[COUNT], job[CHUNK]
    if job[SCHEDULE] == STATIC:
        chunks, seats = -(-count // chunk), job[SEATS]
        first, last = -(-chunks * seat // seats), -(-chunks * (seat + 1) // seats)
        if first < last:
            _do_span(job, first * chunk, last * chunk)
    else:
        start = native.fetch_add(job, NEXT, chunk)
        while start < count:
            _do_span(job, start, start + chunk)
            start = native.fetch_add(job, NEXT, chunk)


@inlined
def _do_span(job: Array, start: int, stop: int) -> None:
    exception = native.call(job[ENTRY], job[RECORD], start, min(stop, job[COUNT]))
    if exception:
        job[EXCEPTION] = exception


@inlined
def _raise(row: Array, signal: int) -> None:
    while not native.replace(row, signal, CLEAR, RAISED):
        if native.replace(row, signal, SLEEPING, RAISED):
            native.release(row[signal + 1])
            return


@inlined
def _await(row: Array, signal: int, job: Array) -> None:
    """Take a raised signal: spin for it a while, then sleep until it comes.

    Where threads share a core, one that spins keeps the other from working. So nobody spins while seats
    outnumber cores, nor for some jobs after patience has run out in the middle of one.
    """
    since = native.clock()
    while not (native.peek(row, signal) == RAISED and native.replace(row, signal, RAISED, CLEAR)):
        native.pause()
        if not native.peek(job, CROWDED):
            if native.clock() - since < PATIENCE:
                continue
            if native.peek(job, BUSY):
                job[CROWDED] = RESPITE
        if native.replace(row, signal, CLEAR, SLEEPING):
            native.acquire(row[signal + 1], 1)
            since = native.clock()


@kernel
def _furnish(row: Array) -> None:
    """Give each of a seat's signals a held lock: to acquire it again is to sleep until it is released."""
    for signal in (GO, DONE):
        row[signal + 1] = native.new_lock()
        native.acquire(row[signal + 1], 1)


@kernel
def _serve(board: Team, seat: int) -> None:
    job, row = board[0], board[seat]
    while True:
        _await(row, GO, job)
        _do_share(job, seat)
        _raise(row, DONE)


class _Staff:
    """The board, and the worker threads started so far."""

    def __init__(self) -> None:
        self.dismiss()

    def dismiss(self) -> None:
        """Start again without workers, as a forked child must: threads do not survive a fork."""
        words = np.zeros((max(MAX_THREADS, cpu.cores()) + 1) * ROW, np.int64)
        aligned = words[-words.ctypes.data // 8 % ROW :]
        self.board = aligned[: len(words) - ROW].reshape(-1, ROW)
        self.board[0, CORES] = cpu.cores()
        self.teams: dict[int, Team] = {1: self.board[:1]}
        self.hiring = threading.Lock()
        self.workers: list[Any] = []  # their thread ids
        self.avoided: int | None = None

    def hire(self, threads: int) -> Team:
        with self.hiring:
            for seat in range(len(self.teams), checked_threads(threads)):
                _furnish(self.board[seat])
                serve = _serve.compile((typeof(self.board), typeof(seat)))  # here, not in the new thread
                worker = threading.Thread(target=serve, args=(self.board, seat), daemon=True)
                worker.start()
                self.workers, self.avoided = [*self.workers, worker.native_id], None
                self.teams[seat + 1] = self.board[: seat + 1]
        return self.teams[threads]

    def avoid(self, core: int) -> None:
        """Keep the workers off the caller's core, as many as there are other cores for.

        In a virtual machine, Linux often wakes a thread on its waker's core although another is idle, and
        leaves the two to take turns there for tens of milliseconds.
        """
        if not self.board[0, BUSY]:
            self.avoided, usable = core, os.sched_getaffinity(0)
            with contextlib.suppress(OSError):  # a sandbox may forbid it
                for seat, worker in enumerate(self.workers, 1):
                    os.sched_setaffinity(worker, usable - {core} if seat < len(usable) else usable)


_staff = _Staff()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_staff.dismiss)
