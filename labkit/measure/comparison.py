"""A table of samples, and the views of it from which every figure and answer is made."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import pandas as pd

from labkit.measure import labels, verdict
from labkit.runtime.jit import Array

PHASE = "phase "  # the prefix of the columns that hold a phase's seconds


class Comparison:
    """The outcome of `compare` or `sweep`.

    `samples` has a row per sample: its `case`, `candidate`, `kernel` (the candidate's name without its
    settings), `mark` (true for a reference that is no part of the verdict), the settings, and the `seconds`
    that one call took. A verdict is about one case: choose it with `where`, or go through them with `by`.
    """

    def __init__(self, samples: pd.DataFrame) -> None:
        self.samples = samples.assign(case="") if samples["case"].hasnans else samples  # as CSV loses it

    def __len__(self) -> int:
        return len(self.samples)

    def where(self, **columns: Any) -> "Comparison":
        """The samples with these values; a list stands for any of its members."""
        keep = pd.Series(True, self.samples.index)
        for name, value in columns.items():
            keep &= self.samples[name].isin(value if isinstance(value, list) else [value])
        return Comparison(self.samples[keep])

    def without(self, kernels: Iterable[str]) -> "Comparison":
        """The samples of all but these kernels."""
        return Comparison(self.samples[~self.samples.kernel.isin(list(kernels))])

    def on(self, threads: int) -> "Comparison":
        """The samples on one thread count, which is dropped from the candidates' names."""
        samples = self.samples[self.samples.threads.fillna(threads) == threads]
        names = [labels.without(name, "threads", threads) for name in samples.candidate]
        return Comparison(samples.assign(candidate=names))

    def by(self, column: str = "case") -> Iterator[tuple[Any, "Comparison"]]:
        """Each value of a column, in the order measured, with its samples."""
        for value, samples in self.samples.groupby(column, sort=False):
            yield value, Comparison(samples)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row per case and candidate: `mean` seconds, its 95% interval `low` to `high`, `rate`, `noisy`."""
        groups = self.samples.drop(columns="sample").groupby(["case", "candidate"], sort=False)
        phases = [column for column in self.samples if column.startswith(PHASE)]
        table = groups.first().drop(columns="seconds")
        table[phases] = groups[phases].mean()
        mean, margin = groups.seconds.mean(), groups.seconds.agg(lambda s: verdict.margin(s.to_numpy()))
        table = table.assign(samples=groups.size(), mean=mean, low=mean / margin, high=mean * margin)
        return table.assign(rate=table.work / mean, noisy=margin > verdict.NOISY).reset_index()

    @cached_property
    def contest(self) -> dict[str, Array]:
        """The times of each candidate that competes, the fastest on average first."""
        if self.samples["case"].nunique() > 1:
            raise ValueError("a verdict is about one case: choose it with .where(case=...) or .by()")
        groups = self.samples[~self.samples.mark].groupby("candidate", sort=False).seconds
        return dict(sorted(((name, s.to_numpy()) for name, s in groups), key=lambda item: item[1].mean()))

    @property
    def fastest(self) -> str:
        """The candidate with the lowest mean time, whether or not its lead is real."""
        return next(iter(self.contest))

    @cached_property
    def leaders(self) -> list[str]:
        """The fastest candidate, and those that it does not really beat."""
        return [name for name in self.contest if not self.gap(self.fastest, name).real]

    @property
    def winner(self) -> str | None:
        """The candidate that really beats all the others, or None for a tie between the `leaders`."""
        return self.fastest if len(self.leaders) == 1 else None

    def gap(self, candidate: str, baseline: str) -> verdict.Gap:
        """How much faster `candidate` is than `baseline`, and whether that is real among so many."""
        return verdict.gap(self.contest[candidate], self.contest[baseline], max(len(self.contest) - 1, 1))

    def __repr__(self) -> str:
        lines = []
        for case, one in self.by():
            outcome = f"{one.winner} wins" if one.winner else f"a tie between {', '.join(one.leaders)}"
            table = one.summary.set_index("candidate")[["mean", "low", "high", "rate", "samples"]]
            text = table.rename_axis(None).dropna(axis="columns").to_string(float_format="{:.3g}".format)
            lines += [f"{case}: {outcome}" if case else outcome, text]
        return "\n".join([*lines, "Times are seconds per call."])
