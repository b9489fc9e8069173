"""Timings as figures. Each function gives a list of them: more than one only when one would fill a page."""

import itertools
import math
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from labkit.measure import labels
from labkit.measure.comparison import PHASE, Comparison
from labkit.report import peers, style, text
from labkit.runtime import cpu

COLUMNS, PANELS, ROWS = 3, 12, 16  # the most that one figure holds
MARKERS = "vos^DP"
DASHES = ["-", "--", ":", "-."]
BACKING = {"color": "white", "pad": 0}  # behind a label that a line may cross
AXIS_NAMES = {"tile": "tile side", "block": "block side", "threads": "threads", "density": "density of A (%)"}


def dots(result: Comparison) -> list[Figure]:
    """Each candidate's rate, a row for each case."""
    table, figures = peers.with_best_only(result.summary), []
    names = list(table.candidate.unique())
    for page in _pages(table, "case", ROWS):
        cases = page.drop_duplicates("case")
        row = {case: i for i, case in enumerate(cases["case"])}
        figure = style.figure(0.95 + len(row) * max(0.36, 0.055 * len(names)))
        axes = figure.subplots()
        for variant, (name, points) in _variants(page, "candidate"):
            offset = 0.7 * ((names.index(name) + 0.5) / len(names) - 0.5)
            rate, error = _rates(points)
            look = _look(points, variant)
            axes.errorbar(rate, points["case"].map(row) + offset, xerr=error, ls="", label=name, **look)
        axes.set(xscale="log", xlabel=_rate_label(table), ylim=(len(row) - 0.5, -0.5))
        axes.set_yticks(range(len(row)), [_title(case) for _, case in cases.iterrows()])
        axes.yaxis.grid(False)
        for i in range(1, len(row), 2):
            axes.axhspan(i - 0.5, i + 0.5, color="0.96", zorder=0)
        style.plain_log_ticks(axes.xaxis)
        figures.append(style.with_legend(figure))
    return figures


def curves(result: Comparison, x: str, panel: str = "case", y: str = "rate") -> list[Figure]:
    """The "rate" or "time" against a setting. A candidate without that setting is a level line."""
    if not result:
        return []
    table, figures = peers.with_best_only(result.summary), []
    table["series"] = [
        labels.without(name, x, at) for name, at in zip(table.candidate, table[x], strict=True)
    ]
    ticks = sorted(table[x].dropna().unique())
    for figure, panels in _panels(table, panel, 1.95):
        for axes, rows in panels:
            for variant, (name, points) in _variants(rows, "series"):
                _curve(axes, points.sort_values(x), x, y, name, variant)
            axes.set(xscale="log", yscale="log", xlim=(ticks[0] / 1.25, ticks[-1] * 1.25))
            axes.set_xticks(ticks, [f"{100 * t:g}" if x == "density" else f"{t:g}" for t in ticks])
            axes.set_xticks([], minor=True)
            axes.margins(y=0.08)
            axes.set_xlabel(AXIS_NAMES.get(x, x))
            if x == "threads" and ticks[-1] > cpu.cores():
                axes.axvspan(
                    cpu.cores() * 1.2, ticks[-1] * 1.25, color="0.93", zorder=0, label="oversubscribed"
                )
            if axes.get_subplotspec().is_first_col():
                axes.set_ylabel(_rate_label(table) if y == "rate" else "ms per call")
            style.plain_log_ticks(axes.yaxis)
        figures.append(style.with_legend(figure))
    return figures


def stacks(result: Comparison) -> list[Figure]:
    """Each candidate's time as a bar, with its phases stacked: all but the last are hatched."""
    table, figures = peers.with_best_only(result.summary), []
    phases = [column for column in table if column.startswith(PHASE)]
    names = list(table.candidate.unique())
    for figure, panels in _panels(table, "case", 0.85 + 0.17 * len(names)):
        for axes, rows in panels:
            unit = text.time_unit(rows["mean"].max())
            scale = 1 / text.TIME_UNITS[unit]
            for _, row in rows.iterrows():
                _stack(axes, names.index(row.candidate), row, row[phases].dropna().tolist(), scale)
            axes.set(xlabel=f"{unit} per call", xlim=(0, 1.45 * scale * rows["high"].max()))
            _name_rows(axes, names)
        keys = [
            Patch(label=phase.removeprefix(PHASE), **_fill("0.35", last=phase == phases[-1]))
            for phase in phases
        ]
        figure.legend(handles=keys, loc="outside upper center", ncols=max(len(keys), 1))
        figures.append(figure)
    return figures


def ladder(result: Comparison, limits: Mapping[int, float]) -> list[Figure]:
    """Each candidate's rate as a bar, against the machine's limit on each number of threads."""
    table, figures = peers.with_best_only(result.summary), []
    names = list(table.candidate.unique())
    for figure, panels in _panels(table, "case", 0.85 + 0.17 * len(names)):
        for axes, rows in panels:
            rate, error = _rates(rows)
            colours = [style.look(kernel)["color"] for kernel in rows.kernel]
            bars = axes.barh(
                rows.candidate.map(names.index), rate, 0.7, xerr=error, color=colours, error_kw={"lw": 0.7}
            )
            axes.bar_label(
                bars, [text.number(value, 2) for value in rate], padding=2, fontsize=6.5, bbox=BACKING
            )
            for (threads, limit), dashes in zip(sorted(limits.items()), DASHES[1:], strict=False):
                name = f"limit on {labels.describe('threads', threads)}"
                axes.axvline(
                    limit / 1e9, color="0.3", linestyle=dashes, linewidth=0.8, label=name, zorder=0.9
                )
            axes.set_xlim(0, 1.15 * max(*rate, max(limits.values()) / 1e9))
            _name_rows(axes, names)
        figure.supxlabel(_rate_label(table), fontsize=8)
        figures.append(style.with_legend(figure))
    return figures


def _name_rows(axes: Any, names: list[str]) -> None:
    axes.set_yticks(range(len(names)), names if axes.get_subplotspec().is_first_col() else [])
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.yaxis.grid(False)


def _curve(axes: Any, points: pd.DataFrame, x: str, y: str, name: str, variant: int) -> None:
    value, error = _rates(points) if y == "rate" else _times(points, 1e3)
    look, dashes = _look(points, variant), DASHES[variant % len(DASHES)]
    if points[x].notna().all():
        axes.errorbar(points[x], value, error, label=name, linestyle=dashes, linewidth=1, **look)
    else:
        level, below, above = value.iloc[0], error[0].iloc[0], error[1].iloc[0]
        axes.axhline(level, label=name, color=look["color"], linestyle=dashes, linewidth=1.2)
        axes.axhspan(level - below, level + above, color=look["color"], alpha=0.15, linewidth=0)


def _stack(axes: Any, position: int, row: pd.Series, parts: list[float], scale: float) -> None:
    parts, colour = parts or [row["mean"]], style.look(row.kernel)["color"]
    for i, (part, end) in enumerate(zip(parts, itertools.accumulate(parts), strict=True)):
        axes.barh(
            position, part * scale, 0.7, (end - part) * scale, **_fill(colour, last=i == len(parts) - 1)
        )
    axes.plot([row.low * scale, row.high * scale], [position] * 2, "|-", color="0.15", lw=0.7, ms=3, mew=0.7)
    sums = " + ".join(text.number(part * scale, 3 if len(parts) == 1 else 2) for part in parts)
    axes.annotate(
        sums, (row.high * scale, position), (3, 0), textcoords="offset points", va="center", fontsize=6.5
    )


def _fill(colour: str, last: bool) -> dict[str, Any]:
    return {"facecolor": colour if last else "white", "edgecolor": colour, "hatch": None if last else "/////"}


def _pages(table: pd.DataFrame, column: str, most: int) -> Iterator[pd.DataFrame]:
    values = list(table[column].unique())
    for start in range(0, len(values), most):
        yield table[table[column].isin(values[start : start + most])]


def _panels(table: pd.DataFrame, column: str, height: float) -> Iterator[tuple[Figure, list[Any]]]:
    """Figures of titled axes, each with the rows that share one value of `column`."""
    for page in _pages(table, column, PANELS):
        groups = [rows for _, rows in page.groupby(column, sort=False)]
        across = 2 if len(groups) == 4 else min(len(groups), COLUMNS)
        down = math.ceil(len(groups) / across)
        figure = style.figure(0.45 + down * height)
        axes = [figure.add_subplot(down, across, i + 1) for i in range(len(groups))]
        for one, rows in zip(axes, groups, strict=True):
            first = rows.iloc[0]
            one.set_title(_title(first) if column == "case" else f"{first[column]}\n{first['dtype']}")
        yield figure, list(zip(axes, groups, strict=True))


def _variants(table: pd.DataFrame, column: str) -> Iterator[tuple[int, Any]]:
    """The groups of rows, each with its number among those of the same kernel."""
    for _, rows in table.groupby("kernel", sort=False):
        yield from enumerate(rows.groupby(column, sort=False))


def _look(points: pd.DataFrame, variant: int) -> dict[str, Any]:
    """A kernel's later variants keep its colour, and take other markers."""
    look = style.look(points.kernel.iloc[0]) | {"elinewidth": 0.8, "markeredgewidth": 0.8}
    markers = [look["marker"], *(marker for marker in MARKERS if marker != look["marker"])]
    hollow = {"markerfacecolor": "white"} if variant % 2 else {}
    return look | hollow | {"marker": markers[variant % len(markers)]}


def _rates(points: pd.DataFrame) -> tuple[Any, list[Any]]:
    work = points.work / 1e9
    rate = work / points["mean"]
    return rate, [rate - work / points.high, work / points.low - rate]


def _times(points: pd.DataFrame, scale: float) -> tuple[Any, list[Any]]:
    mean = points["mean"]
    return scale * mean, [scale * (mean - points.low), scale * (points.high - mean)]


def _rate_label(table: pd.DataFrame) -> str:
    return f"billion {table['unit'].iloc[0] if 'unit' in table else 'operations'} a second"


def _title(row: pd.Series) -> str:
    name = textwrap.fill(row["case"], 24)
    if "level" not in row:
        return name
    return f"{name}\n{row['dtype']}, {text.size(row['bytes'])} ({row['level']})"
