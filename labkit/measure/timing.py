"""The clock: warm-up, batches long enough to time, and interleaved rounds."""

import contextlib
import gc
import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from labkit.measure import verdict
from labkit.measure.candidate import Candidate
from labkit.runtime.jit import Array
from labkit.runtime.twin import bounds_checked

MIN_SAMPLES = 3
BATCH_SECONDS = 0.003  # a sample repeats the call for at least this long
SLOW_SECONDS = 0.1  # a call that takes longer than this is warm after one run
SETTLE_SECONDS, SETTLE_TRIES = 0.005, 60


class Trial:
    """A candidate bound to its arguments. Its samples give the seconds that one call spends in each phase."""

    def __init__(self, candidate: Candidate, args: tuple[Any, ...], output: Callable[[], Array]) -> None:
        self.candidate, self.calls, self.seconds = candidate, 1, 0.0
        self.samples: list[dict[str, float]] = []
        self.out: Any = None
        self._phases: dict[str, Callable[[int], None]] = {"call": self._call}
        self._pools = None
        if candidate.on_team:
            self.out = output()
            jobs, plan = candidate.jobs(args, self.out), (candidate.threads or 1, candidate.schedule)
            if not all(job.kernel.__module__.startswith("labkit.") for job in jobs.values()):
                for job in jobs.values():  # a user's stray index should be an IndexError, not a crash
                    replace(job, kernel=bounds_checked(job.kernel)).run(*plan)
            self._phases = {name: partial(job.run, *plan) for name, job in jobs.items()}
            self._time(0)  # compiles
        else:
            self._function, self.out = candidate.function(args, output)
            self._pools = ThreadpoolController() if candidate.threads else None

    def first_result(self) -> Any:
        """Call the candidate once. A function may compile as it does, so only a kernel's time is a guide."""
        if not self.candidate.on_team:
            if self.out is not None:
                self.out.fill(0)
            with self._limits():
                returned = self._function()
            return returned if self.out is None else self.out
        self.seconds = sum(self._time(1).values())
        return self.out

    def warm_up(self) -> None:
        """Find how many calls make a batch. The faster of two tries counts, as a try may be interrupted."""
        self.seconds = self.seconds or sum(self._time(1).values())
        while self.seconds < SLOW_SECONDS:
            self.seconds = max(min(sum(self._time(self.calls).values()) for _ in range(2)), 1e-7)
            if self.seconds >= BATCH_SECONDS:
                break
            self.calls = math.ceil(self.calls * 1.25 * BATCH_SECONDS / self.seconds)

    def sample(self) -> None:
        if self.calls > 1:
            self._time(1)  # win back the caches from the last candidate, and wake this one's threads
        self.samples.append({name: seconds / self.calls for name, seconds in self._time(self.calls).items()})

    def is_steady(self) -> bool:
        return verdict.margin(np.array([sum(phases.values()) for phases in self.samples])) <= verdict.STEADY

    def _time(self, calls: int) -> dict[str, float]:
        if self.out is not None:
            self.out.fill(0)
        seconds = {}
        with self._limits():
            for name, phase in self._phases.items():
                start = time.perf_counter()
                phase(calls)
                seconds[name] = time.perf_counter() - start
        return seconds

    def _call(self, times: int) -> None:
        function = self._function
        for _ in range(times):
            function()

    def _limits(self) -> Any:
        return self._pools.limit(limits=self.candidate.threads) if self._pools else contextlib.nullcontext()


def interleave(trials: Sequence[Trial], repeats: int, budget: float) -> None:
    """Sample every trial once a round, in shuffled order, so that a drifting machine treats all alike.

    There are `repeats` rounds, or up to three times as many while any trial is unsteady, as `budget` allows.
    Whoever asks for the bare minimum is in a hurry, and gets no more.
    """
    most = 3 * repeats if repeats > MIN_SAMPLES else MIN_SAMPLES
    order, shuffle = list(trials), random.Random(0).shuffle
    with _no_garbage_collection():
        for trial in trials:
            with _settling():
                trial.warm_up()
        start = time.perf_counter()
        for done in range(most):
            if done >= max(repeats, MIN_SAMPLES) and all(trial.is_steady() for trial in trials):
                break
            if done >= MIN_SAMPLES and (time.perf_counter() - start) * (done + 1) / done > budget:
                break
            shuffle(order)
            for trial in order:
                with _settling():
                    trial.sample()


@contextlib.contextmanager
def _settling() -> Iterator[None]:
    """Afterwards, wait until other threads fall idle: a pool that still spins would slow the next sample."""
    before = _time_of_other_threads()
    yield
    for _ in range(SETTLE_TRIES):
        now = _time_of_other_threads()
        if now - before < SETTLE_SECONDS / 10:
            break
        before = now
        time.sleep(SETTLE_SECONDS)


def _time_of_other_threads() -> float:
    return time.process_time() - time.thread_time()


@contextlib.contextmanager
def _no_garbage_collection() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
