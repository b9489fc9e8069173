"""Timings and other data as compact Markdown tables."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from labkit.measure import labels, verdict
from labkit.measure.comparison import Comparison
from labkit.report import peers, text
from labkit.runtime import cpu


class Table(NamedTuple):
    markdown: str
    legend: str = ""  # what a reader needs to know, to follow the caption

    @classmethod
    def of(cls, frame: pd.DataFrame) -> "Table":
        """Any DataFrame, with its text as typed. An index that only counts the rows is left out."""
        frame = frame if frame.index.names == [None] and frame.index.dtype == int else frame.reset_index()
        rows = [[_cell(value) for value in row] for row in frame.itertuples(index=False)]
        return cls(markdown([text.escape(name) for name in frame], rows, left=1))


def markdown(head: Sequence[str], rows: Iterable[Sequence[str]], left: int) -> str:
    """A table of Markdown cells, with the first `left` columns flush left and the rest flush right."""
    rule = [":--" if i < left else "--:" for i in range(len(head))]
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *rows))


def times(result: Comparison, across: str = "candidate") -> Table:
    """Mean times with their intervals, by case. Candidates and thread counts go one `across`, one down."""
    table = peers.with_best_only(result.summary)
    counts = table.threads.fillna(1)
    names = [labels.without(name, "threads", n) for name, n in zip(table.candidate, counts, strict=True)]
    varied = table.kernel[table.kernel != names].unique()
    if len(varied) == 1:  # its settings are name enough
        names = [labels.settings_in(name, varied[0]) for name in names]
    table = table.assign(
        Kernel=list(map(text.escape, names)), Threads=counts.map(partial(_threads, across == "threads"))
    )
    column, down = ("Threads", "Kernel") if across == "threads" else ("Kernel", "Threads")
    left = ["Case", down] if across == "threads" or counts.nunique() > 1 else ["Case"]
    columns, rows = list(table[column].unique()), []
    for case, one in result.by():
        own = table[table["case"] == case]
        unit = text.time_unit(own[~own.mark]["mean"].min())
        for i, (name, line) in enumerate(own.groupby(down, sort=False)):
            cells = {
                row[column]: _timing(row, unit, row.candidate in one.leaders) for _, row in line.iterrows()
            }
            first = [text.when(i == 0, f"{text.escape(case)} ({unit})"), name][: len(left)]
            rows.append(first + [cells.get(heading, "") for heading in columns])
    legend = text.joined(
        "Mean time per call and its 95% interval; the leaders are in bold.",
        text.when(len(left) > 1 and counts.max() > cpu.cores(), "‡ marks more threads than cores."),
        text.when(table.noisy.any(), f"† stayed noisy: wider than ±{text.percent(verdict.NOISY - 1)}."),
    )
    return Table(markdown(left + columns, rows, len(left)), legend)


def _threads(as_heading: bool, count: int) -> str:
    name = labels.describe("threads", count) if as_heading else f"{count:g}"
    return name + text.when(count > cpu.cores(), "‡")


def _timing(row: pd.Series, unit: str, leads: bool) -> str:
    mean = text.number(row["mean"] / text.TIME_UNITS[unit])
    margin = max(round(100 * (row.high / row["mean"] - 1)), 1)
    return f"{f'**{mean}**' if leads else mean} ±{margin}%{text.when(row.noisy, '†')}"


def _cell(value: Any) -> str:
    if pd.isna(value):
        return "–"
    return text.number(value) if isinstance(value, float) and abs(value) < 1e15 else text.escape(value)
