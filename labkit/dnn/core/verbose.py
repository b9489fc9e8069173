"""Verbose mode: a line, and a row of a table, for each primitive that is made or run."""

import os
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

from labkit.dnn.core.attr import PostSum
from labkit.dnn.core.plan import PrimitiveDesc

LEVELS = {0: (), 1: ("exec",), 2: ("exec", "create")}
MOST_EVENTS = 100_000


class Event(NamedTuple):
    event: str
    kind: str
    implementation: str
    prop: str
    formats: str
    auxiliary: str
    problem: str
    milliseconds: float
    flops: int

    @classmethod
    def of(cls, event: str, plan: PrimitiveDesc, seconds: float) -> "Event":
        op = plan.op
        formats = " ".join(f"{name}:{desc.dtype}_{desc.label}" for name, desc in plan.arguments.items())
        post_ops = ["sum" if isinstance(post, PostSum) else post.algorithm for post in plan.attr.post_ops]
        auxiliary = f"{op.auxiliary} post:{'+'.join(post_ops)}".removesuffix("post:").strip()
        return cls(
            event,
            op.kind,
            plan.implementation,
            op.prop,
            formats,
            auxiliary,
            op.problem,
            seconds * 1e3,
            plan.flops,
        )


_events: deque[Event] = deque(maxlen=MOST_EVENTS)
_level, _prints = 0, True


def set_verbose(level: int, *, prints: bool = True) -> None:
    """Record nothing (0), executions (1), or creations too (2); and print each, unless `prints` is false."""
    global _level, _prints
    if level not in LEVELS:
        raise ValueError(f"the verbose level (LABKIT_VERBOSE) must be 0, 1 or 2, not {level!r}")
    _level, _prints = level, prints


def verbose_log(*, clear: bool = False) -> Any:
    """The latest 100,000 records, as a DataFrame. `clear` then forgets them."""
    log = table(_events)
    if clear:
        _events.clear()
    return log


def note(event: str, plan: PrimitiveDesc, seconds: float) -> None:
    if event in LEVELS[_level]:
        _events.append(record := Event.of(event, plan, seconds))
        if _prints:
            print("labkit_verbose", *record[:-2], f"{record.milliseconds:.4g}", sep=",")


def table(events: Iterable[Event]) -> Any:
    import pandas as pd  # here, since it takes longer to import than all the rest

    return pd.DataFrame(list(events), columns=Event._fields)


_setting: Any = os.environ.get("LABKIT_VERBOSE") or "0"
set_verbose(int(_setting) if _setting.isdecimal() else _setting)
