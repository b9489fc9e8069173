"""Timings and other data as compact Markdown tables."""

from collections.abc import Iterable, Sequence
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
    """Mean times with their intervals: a row for each case, and a column for each candidate or thread count."""
    table = peers.with_best_only(result.summary)
    by_threads = across == "threads"
    left = 2 if by_threads else 1
    table["column"] = table.threads.fillna(1).map(_threads) if by_threads else _short_names(table)
    columns, rows = list(table["column"].unique()), []
    for case, one in result.by():
        own = table[table["case"] == case]
        unit = text.time_unit(own[~own.mark]["mean"].min())
        cells: dict[str, dict[str, str]] = {}
        for _, row in own.iterrows():
            name = labels.without(row.candidate, "threads", row.threads) if by_threads else ""
            cells.setdefault(name, {})[row["column"]] = _timing(row, unit, row.candidate in one.leaders)
        for i, (name, found) in enumerate(cells.items()):
            first = [text.when(i == 0, f"{text.escape(case)} ({unit})"), text.escape(name)]
            rows.append([*first[:left], *(found.get(column, "") for column in columns)])
    legend = "Mean time per call and its 95% interval; the leaders are in bold."
    if by_threads and table.threads.max() > cpu.cores():
        legend += " ‡ marks more threads than cores."
    if table.noisy.any():
        legend += f" † stayed noisy: its interval is wider than ±{text.percent(verdict.NOISY - 1)}."
    head = ["Case", "Kernel"][:left] + [text.escape(column) for column in columns]
    return Table(markdown(head, rows, left), legend)


def _short_names(table: pd.DataFrame) -> list[str]:
    """Where only one kernel has variants, their settings are name enough: "tile 8"."""
    varied = table[table.candidate != table.kernel].kernel.unique()
    if len(varied) != 1:
        return list(table.candidate)
    prefix = f"{varied[0]} ("
    return [name.removeprefix(prefix)[:-1] if name.startswith(prefix) else name for name in table.candidate]


def _threads(count: int) -> str:
    return labels.describe("threads", count) + text.when(count > cpu.cores(), "‡")


def _timing(row: pd.Series, unit: str, leads: bool) -> str:
    mean = text.number(row["mean"] / text.TIME_UNITS[unit])
    margin = max(round(100 * (row.high / row["mean"] - 1)), 1)
    return f"{f'**{mean}**' if leads else mean} ±{margin}%{text.when(row.noisy, '†')}"


def _cell(value: Any) -> str:
    if pd.isna(value):
        return "–"
    return text.number(value) if isinstance(value, float) and abs(value) < 1e15 else text.escape(value)
