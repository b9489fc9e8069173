"""`compare` and `sweep`: from candidates and problems to a table of samples."""

import copy
import itertools
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from labkit.measure import labels
from labkit.measure.candidate import Candidate, output_for
from labkit.measure.check import WrongResult, check
from labkit.measure.comparison import PHASE, Comparison
from labkit.measure.timing import Trial, interleave
from labkit.runtime import cpu

Candidates: TypeAlias = Mapping[str, Candidate | Callable[..., Any]]
Entry: TypeAlias = tuple[str, Candidate]  # a variant, with the name of the kernel that it varies

REPEATS = 9
SECONDS_PER_REPEAT = 0.5

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Case:
    """One problem: the arguments, and the result to `expect` (by default, the first candidate's).

    `work` is what one call does, in any unit, for rates. `marks` are references: they are timed after the
    contest, on each of its thread counts up to the number of cores, and are no part of the verdict.
    `facts` become columns of the samples. The candidates named in `without` sit this case out.
    """

    name: str
    args: tuple[Any, ...]
    expect: Any = None
    work: float | None = None
    marks: Candidates = field(default_factory=dict)
    facts: Mapping[str, Any] = field(default_factory=dict)
    without: Sequence[str] = ()


def compare(
    candidates: Candidates,
    *args: Any,
    expect: Any = None,
    work: float | None = None,
    rtol: float | None = None,
    marks: Candidates | None = None,
    repeats: int = REPEATS,
    budget: float | None = None,
) -> Comparison:
    """Check that each candidate gives `expect` on `args`, then time them side by side.

    Each gets `repeats` samples if they fit in `budget` seconds (by default, half a second a repeat), and
    never fewer than three. A wrong result raises WrongResult before anything is timed.
    """
    case = Case("", args, expect, work, marks or {})
    return sweep(candidates, [case], rtol=rtol, repeats=repeats, budget=budget)


def sweep(
    candidates: Candidates,
    cases: Iterable[Case],
    *,
    rtol: float | None = None,
    repeats: int = REPEATS,
    budget: float | None = None,
    **grid: Any,
) -> Comparison:
    """`compare` on each case, with the candidates varied over a grid such as `tile=[4, 8], threads=[1, 2]`.

    A setting varies for those candidates that have it and have not fixed it.
    """
    if not isinstance(candidates, Mapping) or not candidates:
        raise ValueError("candidates must be a dict from names to functions, with at least one entry")
    if not isinstance(repeats, int | np.integer) or repeats < 1:
        raise ValueError(f"repeats must be a positive whole number, not {repeats!r}")
    entries = variants(candidates, grid)
    for name in grid:
        if not any(_as_candidate(candidate).is_open_to(name) for candidate in candidates.values()):
            raise ValueError(f"no candidate has a setting {name!r} to vary")
    counts = sorted({min(v.threads, cpu.cores()) for _, v in entries.values() if v.threads})
    budget = repeats * SECONDS_PER_REPEAT if budget is None else budget

    rows: dict[str, list[dict[str, Any]]] = {}
    for case in cases:
        contest = {label: entry for label, entry in entries.items() if entry[0] not in case.without}
        marks = variants(case.marks, {"threads": counts} if counts else {})
        if case.name in rows or contest.keys() & marks.keys():
            raise ValueError(f"the names of cases, candidates and marks must differ (case {case.name!r})")
        if case.name:
            log.info("timing %s", case.name)
        trials = _checked(contest | marks, case, rtol)
        for group in (contest, marks):
            interleave([trials[label] for label in group], repeats, budget)
        about = {"case": case.name, **case.facts, "work": np.nan if case.work is None else case.work}
        rows[case.name] = [
            about | {"candidate": label, "kernel": name, "mark": label in marks} | sample
            for label, (name, _) in (contest | marks).items()
            for sample in _samples(trials.pop(label))
        ]
    if not rows:
        raise ValueError("there are no cases to time")
    return Comparison(pd.DataFrame(itertools.chain(*rows.values())))


def _as_candidate(candidate: Candidate | Callable[..., Any]) -> Candidate:
    return candidate if isinstance(candidate, Candidate) else Candidate(candidate)


def variants(candidates: Candidates, grid: Mapping[str, Any]) -> dict[str, Entry]:
    """Each candidate at each point of the grid, by label. A single value stands for a list of one."""
    axes = {name: list(v) if np.iterable(v) and not isinstance(v, str) else [v] for name, v in grid.items()}
    for name, values in axes.items():
        if not values:
            raise ValueError(f"there are no values of {name!r} to try")
    found = {}
    for name, given in candidates.items():
        candidate = _as_candidate(given)
        varying = [setting for setting in axes if candidate.is_open_to(setting)]
        for point in itertools.product(*(axes[setting] for setting in varying)):
            settings = dict(zip(varying, point, strict=True))
            variant = candidate.varied(**settings)
            found[labels.label(name, {s: v for s, v in settings.items() if len(axes[s]) > 1})] = name, variant
    return found


def _checked(entries: Mapping[str, Entry], case: Case, rtol: float | None) -> dict[str, Trial]:
    """Set up every variant, and make sure that it is right and leaves its input for the next one."""
    expect, trials = case.expect, {}
    inputs = [_contents(arg) for arg in case.args]
    # All write to one array: where an output happens to lie in memory can change a time by a tenth.
    output = cache(lambda: output_for(case.args, expect))
    for label, (_, candidate) in entries.items():
        trials[label] = Trial(candidate, case.args, output)
        result = trials[label].first_result()
        if case.expect is None and len(trials) == 1:
            expect = copy.deepcopy(result)
        for i, arg in enumerate(case.args):
            if _contents(arg) != inputs[i]:
                raise WrongResult(
                    f"{label!r} changed argument {i + 1}, which every call needs: work on a copy"
                )
        check(label, result, expect, rtol)
    return trials


def _contents(arg: Any) -> Any:
    """Enough of an array or a list to tell whether it has been changed."""
    if isinstance(arg, np.ndarray):
        return arg.tobytes()
    return list(map(id, arg)) if isinstance(arg, list) else None


def _samples(trial: Trial) -> Iterable[dict[str, Any]]:
    settings = trial.candidate.settings | {"threads": trial.candidate.threads}
    settings = {name: getattr(value, "__name__", value) for name, value in settings.items()}
    for number, phases in enumerate(trial.samples):
        timing = {"sample": number, "calls": trial.calls, "seconds": sum(phases.values())}
        parts = {PHASE + name: seconds for name, seconds in phases.items() if len(phases) > 1}
        yield settings | timing | parts
