"""Streams: primitives, run in the order in which they were submitted."""

import statistics
from collections import deque
from collections.abc import Iterable
from typing import Any, Self

from labkit.dnn.core import verbose
from labkit.dnn.core.checks import checked, one_of, whole
from labkit.dnn.core.engine import Engine
from labkit.dnn.core.memory import Memory
from labkit.dnn.core.primitive import Primitive


class Stream:
    """An "eager" stream runs primitives as they are submitted, and a "lazy" one when it is waited for."""

    def __init__(self, engine: Engine, kind: str = "eager") -> None:
        one_of(kind, ("eager", "lazy"), "kind")
        self.engine, self.kind = checked(engine, Engine, "engine"), kind
        self.primitives: list[Primitive] = []
        self._pending: deque[Primitive] = deque()

    def submit(self, primitives: Primitive | Iterable[Primitive]) -> Self:
        """Take one primitive or several. If any comes before one whose output it names, none is taken."""
        listed = primitives if isinstance(primitives, Iterable) else [primitives]
        batch = [checked(p, Primitive, "what is submitted") for p in listed if not isinstance(p, Memory)]
        earlier, together = set(self._pending), set(batch)
        for primitive in batch:
            for producer in primitive.producers:
                if producer not in earlier and (producer in together or not producer.has_run):
                    raise ValueError(f"{primitive} is submitted before {producer}, whose output it takes")
            earlier.add(primitive)
        self.primitives += batch
        return self._start(batch)

    def wait(self) -> Self:
        """Return when everything submitted has run. The stream then takes more."""
        while self._pending:
            self._pending[0].execute()  # one that fails stays at the head, with all that depends on it
            self._pending.popleft()
        return self

    def rerun(self) -> Self:
        """Submit again everything that has been submitted so far."""
        if self._pending:
            raise ValueError("the stream has work that has not run: wait for it before a rerun")
        return self._start(self.primitives)

    def profile(self, repeats: int = 5) -> Any:
        """Rerun so many times, and give a DataFrame of verbose mode's columns, with each median time."""
        if whole(repeats, "repeats") < 1:
            raise ValueError(f"repeats must be at least 1, not {repeats}")
        runs = [[primitive.execute() for primitive in self.wait().primitives] for _ in range(repeats)]
        times = map(statistics.median, zip(*runs, strict=True))
        events = [
            verbose.Event.of("exec", p.plan, time) for p, time in zip(self.primitives, times, strict=True)
        ]
        return verbose.table(events).drop(columns="event")

    def _start(self, batch: list[Primitive]) -> Self:
        self._pending += batch
        return self.wait() if self.kind == "eager" else self
