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
NO_GAIN, VECTORISED = 1.2, 1.5  # gains from SIMD: too little to mention, and enough to show that it is in use


class Weakness(NamedTuple):
    """What in a kernel's source would account for its losing, by each kind of cause. One is quoted only when
    the evidence points to that kind, and the last only as a guess."""

    simd: str = ""
    misses: str = ""
    other: str = ""


_SHORT_LOOPS = Weakness(
    simd="its innermost loop is only a tile long, so it must set up a vector loop again for every tile",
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
        other="that it writes to all of C on every pass, and the model charges nothing for writing back",
    ),
    "Gustavson": Weakness(
        misses="it streams the whole of B once for every row of A",
        other="that each pass along its row of C has to wait for the stores of the pass before",
    ),
    **dict.fromkeys(["outer KNM", "Gustavson NKM"], _COLUMN_WALK),
    **dict.fromkeys(["inner with B by columns", "outer with A by columns"], Weakness(other="its transpose")),
    **dict.fromkeys(["tiled Gustavson", "tiled", "blocked"], _SHORT_LOOPS),
    "sequential": Weakness(
        misses="the filter's rows are too long to stay in cache from one output row to the next"
    ),
    "SpMM": Weakness(misses="it uses the rows of B and C that it fetches fewer times before they are gone"),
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


AGAINST = {  # where a slower kernel shares its weakness with a faster one, and differs in something else
    ("outer product", "outer with A by columns"): Weakness(
        misses="each step down a column of A touches a new cache line", other="its walk down the columns of A"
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
        unit = text.time_unit(self.timed.summary["mean"].min())
        clocks = {"Time": self.timed.contest} | ({"Without SIMD": self._without_simd} if self.scalar else {})
        rows = [
            [text.escape(name)]
            + [_mean(clock.get(name), unit) for clock in clocks.values()]
            + [self._misses_cell(name, level) for level in LEVELS]
            for name in self.timed.summary.candidate
        ]
        head = [f"{name} ({unit})" for name in clocks] + [f"{level} misses" for level in LEVELS]
        own = self.misses[self.misses["case"] == self.case]
        legend = (
            f"For {text.escape(self.case)}. Misses are the cache model's, per {self._unit}"
            f"{text.when((own.simulated < 1).any(), ', from a sample of the accesses')}; "
            "any share due to conflict is in brackets."
        )
        return tables.Table(tables.markdown(["Kernel", *head], rows, left=1), legend)

    def best(self, kernel: str, **settings: Any) -> str:
        """The fastest variant of a kernel."""
        return self.timed.where(kernel=kernel, **settings).fastest

    def explain(self, first: str, second: str) -> str:
        """Why one of two candidates beats the other, or why neither does."""
        if first == second:
            return ""
        fast, slow = sorted([first, second], key=list(self.timed.contest).index)
        gap, a, b = self.timed.gap(fast, slow), text.escape(fast), text.escape(slow)
        more, fewer = self._more_misses(slow, fast), self._more_misses(fast, slow)
        opening = f"For {text.escape(self.case)}, "
        if gap.unclear:
            return f"{opening}**{a} and {b} are too noisy to rank**, so there is no gap to explain."
        if not gap.real:
            differing = more or fewer
            model = (
                f"Model and clock disagree: the model {differing}, at no visible cost."
                if differing
                else self._alike(slow, fast)
            )
            return f"{opening}**{a} and {b} are level**. {model}"

        weakness = self._weakness(slow, fast)
        simd, rest = self._simd(fast, slow, weakness, bool(more))
        if more and rest:
            model = f"The model puts {rest} down to locality. It {more}{_because(weakness.misses)}."
        elif more:
            model = f"The model {more}, but without SIMD those cost next to no time."
        else:
            model = f"The model even favours the loser: it {fewer}." if fewer else self._alike(slow, fast)
            if rest and not math.isnan(self._rate(slow, "L1") + self._rate(fast, "L1")):
                model += f" So misses do not explain {rest}: model and clock disagree."
                model += text.when(weakness.other, f" A likely cause, not tested here, is {weakness.other}.")
        return text.joined(f"{opening}**{a} is {text.times(gap.speedup)} faster than {b}**.", simd, model)

    def _weakness(self, slow: str, fast: str) -> Weakness:
        """Nothing is known of a user's kernel, so nothing is guessed about a race with one."""
        slower, faster = (self.timed.where(candidate=name).samples.kernel.iloc[0] for name in (slow, fast))
        known = slower in WEAKNESSES and faster in WEAKNESSES
        return AGAINST.get((slower, faster), WEAKNESSES[slower]) if known else Weakness()

    def _simd(self, fast: str, slow: str, weakness: Weakness, more_misses: bool) -> tuple[str, str]:
        """What turning vectorisation off shows; and what is left to explain: "the gap", "the rest" or nothing."""
        if self.scalar is None or not {fast, slow} <= self._without_simd.keys():
            return "", "the gap"
        gap, left = self.timed.gap(fast, slow), self.scalar.gap(fast, slow)
        if left.unclear:
            return "With vectorisation off they are too noisy to rank.", "the gap"
        gain = {x: self.scalar.contest[x].mean() / self.timed.contest[x].mean() for x in (fast, slow)}
        after = "closes" if not left.real else f"is {text.times(left.speedup)}" if left.faster else "reverses"
        off = f"With vectorisation off the gap {after}"
        share = 1 - math.log(left.speedup) / math.log(gap.speedup) if left.faster else 1
        both_vectorise = min(gain.values()) >= VECTORISED and (more_misses or not weakness.simd)
        if share < (0.5 if both_vectorise else 0.25):
            return f"{off}, so SIMD is not the main cause.", "the gap"
        if both_vectorise:
            return (
                f"{off}, though both gain from SIMD: it is at vector speed that they differ most.",
                "the gap",
            )
        amount = "" if share == 1 else "mostly " if share > 0.5 else "partly "
        gains = " and ".join(_gain(text.escape(name), ratio) for name, ratio in gain.items())
        why = f"{off}, so it is {amount}due to SIMD. Vectors {gains}{_because(weakness.simd)}."
        return why, "the rest" if share < 0.75 else ""

    @cached_property
    def _without_simd(self) -> dict[str, Any]:
        """The candidates that could be compiled so, which a C function cannot."""
        return self.scalar.where(simd=False).contest if self.scalar else {}

    def _rate(self, name: str, level: str) -> float:
        return modelled(self.misses, self.case, name, level).per_work

    def _more_misses(self, name: str, other: str) -> str:
        """The model's word on the outermost level at which `name` misses clearly more often, if any."""
        for level in reversed(LEVELS):
            mine, theirs = self._rate(name, level), self._rate(other, level)
            if _is_more(mine, theirs):
                counts = f"{_count(mine)} {level} misses per {self._unit} against {_count(theirs)}"
                return f"gives {text.escape(name)} {counts}"
        return ""

    def _alike(self, *names: str) -> str:
        rates = [self._rate(name, "L1") for name in names]
        if unknown := [name for name, rate in zip(names, rates, strict=True) if math.isnan(rate)]:
            return f"The cache model has no count for {text.escape(text.listed(unknown, 'or'))}."
        if max(rates) < FEW_MISSES:
            return "The model finds next to no cache misses in either."
        return "The model finds about as many cache misses in both."

    def _misses_cell(self, name: str, level: str) -> str:
        row = modelled(self.misses, self.case, name, level)
        if math.isnan(row.per_work):
            return "–"
        crowded = row.per_work >= FEW_MISSES and row.conflict_share >= 0.01
        return _count(row.per_work) + (f" ({text.percent(row.conflict_share)})" if crowded else "")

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
    if gaps[name].unclear:
        return (
            f"The samples are **too noisy to tell** whether {cases[1]} costs more per {unit} than {cases[0]}."
        )
    if not gaps[name].faster:
        opening = f"**The power of two costs nothing** per {unit}: {cases[1]} is no slower than {cases[0]}."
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


def _gain(name: str, ratio: float) -> str:
    if ratio > NO_GAIN:
        return f"make {name} {text.times(ratio)} as fast"
    return f"do little for {name}" if ratio > 1 / NO_GAIN else f"make {name} {text.times(1 / ratio)} slower"


def _because(reason: str) -> str:
    return f": {reason}" if reason else ""


def _mean(times: Any, unit: str) -> str:
    return "–" if times is None else text.number(times.mean() / text.TIME_UNITS[unit])
