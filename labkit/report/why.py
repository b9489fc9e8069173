"""Why a gap is there, argued from this run's evidence: the clock without SIMD, and the cache model."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from labkit.measure import verdict
from labkit.measure.comparison import Comparison
from labkit.report import tables, text

LEVELS = ("L1", "L2")
MORE_MISSES, FEW_MISSES = 1.25, 0.002  # a ratio that counts as more, and a difference too small to count
VECTORISED = 1.5  # a kernel that gains this much from SIMD is taken to be using it


class Weakness(NamedTuple):
    """What in a kernel's source would account for its losing, by each kind of cause. One is quoted only when
    the evidence points to that kind, and the last only as a guess."""

    simd: str = ""
    misses: str = ""
    other: str = ""


_SHORT_LOOPS = Weakness(
    simd="its innermost loop is only a tile long, too short to pay for setting up a vector loop",
    misses="it leaves each cache line part-used, and must fetch it again for a later tile",
    other="the cost of starting and ending so many short loops",
)
_COLUMN_WALK = Weakness(
    simd="its innermost loop walks down columns of A and C, whose elements cannot be loaded as one vector",
    misses="each step down a column touches a new cache line",
    other="its scattered loads and stores",
)
WEAKNESSES = {
    "inner product": Weakness(
        simd="its innermost loop walks down a column of B, whose elements cannot be loaded as one vector",
        misses="each step down a column of B touches a new cache line, which is gone before the next column",
        other="that each step waits for a load from another line, and for the sum so far",
    ),
    "outer product": Weakness(
        misses="it sweeps the whole of C once for every k",
        other="that it writes to the matrix that it streams, C, and the model does not count write-backs",
    ),
    "Gustavson": Weakness(
        misses="it streams the whole of B once for every row of A",
        other="that it loads and stores an element of C at every step",
    ),
    **dict.fromkeys(["outer KNM", "Gustavson NKM"], _COLUMN_WALK),
    **dict.fromkeys(["inner, B by columns", "outer, A by columns"], Weakness(other="its transpose")),
    **dict.fromkeys(["tiled Gustavson", "tiled", "blocked"], _SHORT_LOOPS),
    "naive": Weakness(
        misses="each read comes from another cache line, which is gone before the next row needs it",
        other="that its reads stride over many pages, and the model has no TLB",
    ),
    "line buffer": Weakness(other="the extra copy of every row into the ring"),
    "im2col + GEMM": Weakness(
        misses="it writes every pixel once for each tap, reads all that back, and sweeps the output once a tap",
        other="the extra copy of every pixel for each tap",
    ),
}


@dataclass(frozen=True)
class Evidence:
    """One case seen three ways: as timed, as timed with vectorisation off, and through the cache model."""

    case: str
    result: Comparison
    misses: pd.DataFrame  # from `evidence.model`
    scalar: Comparison | None = None

    @cached_property
    def timed(self) -> Comparison:
        return self.result.where(case=self.case, mark=False)

    def table(self) -> tables.Table:
        timed, unit = self.timed.summary, text.time_unit(self.timed.summary["mean"].min())
        clocks = [self.timed] if self.scalar is None else [self.timed, self.scalar]
        rows = [
            [text.escape(name)]
            + [_time(clock, name, unit) for clock in clocks]
            + [self._misses_cell(name, level) for level in LEVELS]
            for name in timed.candidate
        ]
        head = [f"Time ({unit})", f"Without SIMD ({unit})"][: len(clocks)] + [f"{x} misses" for x in LEVELS]
        own = self.misses[self.misses["case"] == self.case]
        legend = (
            f"For {text.escape(self.case)}. Misses are the cache model's, per {self._unit}"
            f"{text.when((own.simulated < 1).any(), ', from a sample of the accesses')}; "
            "in brackets, the share due to conflict."
        )
        return tables.Table(tables.markdown(["Kernel", *head], rows, left=1), legend)

    def best(self, kernel: str, **settings: Any) -> str:
        """The fastest variant of a kernel."""
        return self.timed.where(kernel=kernel, **settings).fastest

    def explain(self, first: str, second: str) -> str:
        """Why one of two candidates beats the other, or why neither does."""
        fast, slow = sorted([first, second], key=list(self.timed.contest).index)
        gap, a, b = self.timed.gap(fast, slow), text.escape(fast), text.escape(slow)
        more, fewer = self._more_misses(slow, fast), self._more_misses(fast, slow)
        opening = f"For {text.escape(self.case)}, "
        if not gap.real:
            differing = more or fewer
            model = (
                f"Model and clock disagree: {differing}, at no visible cost."
                if differing
                else self._alike(slow)
            )
            return f"{opening}**{a} and {b} are level**. {model}"

        weakness = WEAKNESSES.get(self.timed.where(candidate=slow).samples.kernel.iloc[0], Weakness())
        sentences = [f"{opening}**{a} is {text.times(gap.speedup)} faster than {b}**."]
        simd, remains = self._simd(fast, slow, weakness, bool(more))
        sentences.append(simd)
        if more and remains:
            sentences.append(f"That points to locality, and {more}{_because(weakness.misses)}.")
        elif more:
            sentences.append(f"Although {more}, those misses cost no visible time without SIMD.")
        elif remains:
            model = f"{fewer[0].upper()}{fewer[1:]}." if fewer else self._alike(slow)
            guess = text.when(
                weakness.other, f" A likely cause, which this run does not test, is {weakness.other}."
            )
            sentences.append(f"{model} So model and clock disagree: misses do not account for it.{guess}")
        else:
            sentences.append(f"Indeed, {fewer}." if fewer else self._alike(slow))
        return text.joined(*sentences)

    def _simd(self, fast: str, slow: str, weakness: Weakness, more_misses: bool) -> tuple[str, bool]:
        """What turning vectorisation off shows, and whether any of the gap is left to explain."""
        if self.scalar is None or not {fast, slow} <= self.scalar.where(simd=False).contest.keys():
            return "", True
        gap, left = self.timed.gap(fast, slow), self.scalar.gap(fast, slow)
        gain = {x: self.scalar.contest[x].mean() / self.timed.contest[x].mean() for x in (fast, slow)}
        after = "closes" if not left.real else f"is {text.times(left.speedup)}" if left.faster else "reverses"
        off, b = f"With vectorisation off the gap {after}", text.escape(slow)
        share = 1 - math.log(left.speedup) / math.log(gap.speedup) if left.faster else 1
        if share < 0.25 or gain[fast] < VECTORISED:
            return (
                f"{off}, {'so' if left.faster else 'but neither gains much from vectors, so'} SIMD is not the cause.",
                True,
            )
        if gain[slow] >= VECTORISED and (more_misses or not weakness.simd):
            return f"{off}, yet both gain from SIMD: most of the gap shows only at vector speed.", True
        amount = "is due to SIMD" if share == 1 else f"is {'mostly' if share > 0.5 else 'partly'} due to SIMD"
        gains = f"which makes {text.escape(fast)} {text.times(gain[fast])} as fast and {b} {text.times(gain[slow])}"
        return f"{off}, so it {amount}, {gains}{_because(weakness.simd)}.", share < 0.75

    def _rate(self, name: str, level: str) -> float:
        return modelled(self.misses, self.case, name, level).per_work

    def _more_misses(self, name: str, other: str) -> str:
        """The model's word on the outermost level at which `name` misses clearly more often, if any."""
        for level in reversed(LEVELS):
            mine, theirs = self._rate(name, level), self._rate(other, level)
            if _is_more(mine, theirs):
                counts = f"{_count(mine)} {level} misses per {self._unit} against {_count(theirs)}"
                return f"the model gives {text.escape(name)} {counts}"
        return ""

    def _alike(self, name: str) -> str:
        rate = self._rate(name, "L1")
        if math.isnan(rate):
            return "The cache model cannot follow both kernels."
        if rate < FEW_MISSES:
            return "The model finds next to no cache misses in either."
        return f"The model finds about as many misses in both ({_count(rate)} per {self._unit} in L1)."

    def _misses_cell(self, name: str, level: str) -> str:
        row = modelled(self.misses, self.case, name, level)
        conflict = f" ({text.percent(row.conflict_share)})" if row.per_work >= FEW_MISSES else ""
        return "–" if math.isnan(row.per_work) else _count(row.per_work) + conflict

    @property
    def _unit(self) -> str:
        return self.timed.samples.unit.iloc[0].removesuffix("s")


def conflict(result: Comparison, misses: pd.DataFrame, pair: Iterable[Any], among: Iterable[str]) -> str:
    """What a power-of-two size costs the worst hit of some candidates, beside a neighbouring size."""
    cases = [case.name for case in pair]
    if not cases:
        return "This run has no power of two beside a neighbouring size, to tell conflict from capacity."
    near, exact = (result.where(case=case) for case in cases)
    names, unit = list(among), exact.samples.unit.iloc[0].removesuffix("s")
    per_work = [{x: one.contest[x] / one.samples.work.iloc[0] for x in names} for one in (near, exact)]
    gaps = {x: verdict.gap(per_work[0][x], per_work[1][x], len(names)) for x in names}
    name = max(names, key=lambda x: (gaps[x].faster, gaps[x].speedup))
    model = ""
    for level in LEVELS:
        before, after = (modelled(misses, case, name, level) for case in cases)
        if _is_more(after.per_work, before.per_work):
            model = (
                f"{text.escape(name)} {_count(after.per_work)} {level} misses per {unit} there against "
                f"{_count(before.per_work)}, {text.percent(after.conflict_share)} of them from conflict"
            )
            crowded = after.conflict_share > 0.5
    if not gaps[name].faster:
        opening = f"**The power of two costs nothing**: per {unit}, no kernel is slower at {cases[1]} than at {cases[0]}."
        return f"{opening} " + (
            f"Model and clock disagree: it gives {model}." if model else "The model agrees."
        )
    opening = (
        f"**The power of two hurts**: per {unit}, {text.escape(name)} takes {text.times(gaps[name].speedup)} "
        f"as long at {cases[1]} as at {cases[0]}, though the data are about the same size."
    )
    if not model:
        return f"{opening} The model finds no more misses there, so model and clock disagree."
    cause = ": the elements of a column lie a power of two apart, and crowd into a few of the cache's sets"
    return f"{opening} The model gives {model}{text.when(crowded, cause)}."


def modelled(misses: pd.DataFrame, case: str, name: str, level: str) -> pd.Series:
    rows = misses[(misses["case"] == case) & (misses.candidate == name) & (misses.level == level)]
    return rows.iloc[0] if len(rows) else pd.Series({"per_work": math.nan, "conflict_share": math.nan})


def _is_more(misses: float, than: float) -> bool:
    return misses >= MORE_MISSES * than and misses - than >= FEW_MISSES


def _count(per_work: float) -> str:
    return text.number(per_work, 2) if per_work >= 1e-4 or not per_work else "under 0.0001"


def _because(reason: str) -> str:
    return f": {reason}" if reason else ""


def _time(clock: Comparison, name: str, unit: str) -> str:
    if name not in clock.contest:
        return "–"
    return text.number(clock.contest[name].mean() / text.TIME_UNITS[unit])
