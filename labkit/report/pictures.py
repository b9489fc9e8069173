"""Figures of things other than timings: access maps, block patterns, timelines, rooflines and images."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import ListedColormap, PowerNorm
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from labkit.inputs.bsr import BSR
from labkit.measure.compare import Candidates, Case, variants
from labkit.measure.misses import access_maps
from labkit.report import style, text
from labkit.runtime.cpu import Cache
from labkit.runtime.jit import Matrix

FILLS_PER_PAGE = 48


def maps(candidates: Candidates, case: Case, cache: Cache, arrays: Sequence[str], **grid: Any) -> Figure:
    """For each candidate and array: the order in which its elements are first touched, and their misses."""
    found = {
        name: access_maps(candidate, case, caches=[cache])
        for name, (_, candidate) in variants(candidates, grid).items()
    }
    most = max(maps[array].misses.max() for maps in found.values() for array in arrays if array in maps)
    figure = style.figure(0.75 + len(found) * min(2.8 / len(arrays), 1.15))
    rows = figure.subplots(len(found), 2 * len(arrays), squeeze=False)
    for row, (name, maps) in zip(rows, found.items(), strict=True):
        for i, array in enumerate(arrays):
            left, right = row[i], row[len(arrays) + i]
            if array not in maps:
                left.set_visible(False)
                right.set_visible(False)
                continue
            first = pd.Series(maps[array].first.ravel()).rank(pct=True).to_numpy()
            order = _image(
                left, first.reshape(maps[array].first.shape), array, cmap="viridis", vmin=0, vmax=1
            )
            title = f"{array}: {maps[array].misses.sum():,}"
            misses = _image(right, maps[array].misses, title, cmap="OrRd", norm=PowerNorm(0.6, 0, most))
        row[0].set_ylabel(name)
    bar: dict[str, Any] = {"location": "bottom", "shrink": 0.7, "aspect": 30}
    key = figure.colorbar(order, ax=rows[:, : len(arrays)], label="order of first access", **bar)
    key.set_ticks([0, 1], labels=["first", "last"])
    ticks = MaxNLocator(5, integer=True)
    figure.colorbar(misses, ax=rows[:, len(arrays) :], label="misses on each element", ticks=ticks, **bar)
    return figure


def block_patterns(matrices: Sequence[tuple[str, BSR]]) -> Figure:
    """Each matrix's non-zeros, and the zeros that its blocks store with them."""
    colours = {"not stored": "white", "stored zero": "#F2D7A0", "non-zero": style.INDIGO}
    figure = style.figure(0.75 + style.WIDTH / max(len(matrices), 3))
    for axes, (name, m) in zip(figure.subplots(1, len(matrices), squeeze=False)[0], matrices, strict=True):
        dense, (r, c) = m.to_dense(), m.block
        stored = np.zeros((m.block_rows, -(-m.shape[1] // c)), int)
        stored[np.repeat(np.arange(m.block_rows), np.diff(m.row_ptr)), m.col_idx] = 1
        kinds = np.kron(stored, np.ones((r, c)))[: len(dense), : dense.shape[1]] + (dense != 0)
        title = f"{name}\n{r}×{c} blocks, {text.percent(m.fill)} full"
        _image(axes, kinds, title, cmap=ListedColormap(list(colours.values())), vmin=0, vmax=2)
    keys = [Patch(facecolor=colour, edgecolor="0.6", label=name) for name, colour in colours.items()]
    figure.legend(handles=keys, loc="outside lower center", ncols=3)
    return figure


def fill_maps(fills: pd.DataFrame) -> list[Figure]:
    """How full the stored blocks are, for each case and block side."""
    import seaborn  # slow to import, and only needed here

    figures = []
    for start in range(0, len(fills), FILLS_PER_PAGE):
        shares = fills.set_index("case")[start : start + FILLS_PER_PAGE]
        figures.append(style.figure(0.55 + 0.17 * len(shares)))
        axes, words = figures[-1].subplots(), shares.map(text.percent)
        look = {"cmap": "Blues", "linewidths": 1, "cbar": False, "yticklabels": True}
        seaborn.heatmap(shares, vmin=0, vmax=1.2, annot=words, fmt="", ax=axes, **look)
        axes.set(xlabel="block side", ylabel="")
    return figures


def timelines(turns: pd.DataFrame) -> Figure:
    """When each thread was at work: a column for each case, and a row for each schedule."""
    cases, schedules, count = turns["case"].unique(), turns.schedule.unique(), turns.thread.max() + 1
    figure = style.figure(0.6 + len(schedules) * (0.35 + 0.2 * count))
    grid = figure.subplots(len(schedules), len(cases), sharex="col", sharey=True, squeeze=False)
    for column, case in zip(grid.T, cases, strict=True):
        own = turns[turns["case"] == case]
        unit = text.time_unit(own.ended.max())
        for axes, schedule in zip(column, schedules, strict=True):
            for thread, spans in own[own.schedule == schedule].groupby("thread"):
                bars = np.column_stack([spans.began, spans.ended - spans.began]) / text.TIME_UNITS[unit]
                axes.broken_barh(
                    bars, (thread - 0.35, 0.7), facecolors=[style.INDIGO, "#8478C9"], linewidth=0
                )
            axes.set_title(f"{case}: {schedule}")
            axes.set_yticks(range(count), [f"thread {thread}" for thread in range(count)])
            axes.set(ylim=(count - 0.5, -0.5), xlim=(0, 1.03 * own.ended.max() / text.TIME_UNITS[unit]))
            axes.yaxis.grid(False)
        column[-1].set_xlabel(f"{unit} from the start")
    return figure


def roofline(placed: pd.DataFrame) -> Figure:
    """A roofline for each level of cache: the rate that its bandwidth and the arithmetic units allow."""
    placed = placed[np.isfinite(placed.intensity)]
    figure, levels = style.figure(2.4), list(placed.groupby("level"))
    for axes, (level, points) in zip(
        figure.subplots(1, len(levels), sharey=True, squeeze=False)[0], levels, strict=True
    ):
        compute, bandwidth = points.compute.iloc[0] / 1e9, points.bandwidth.iloc[0] / 1e9
        ridge = compute / bandwidth
        x = np.array([min(points.intensity.min(), ridge) / 3, ridge, max(points.intensity.max(), ridge) * 3])
        axes.plot(
            x,
            np.minimum(compute, x * bandwidth),
            color="0.2",
            label=f"roof, to {compute:.0f} billion a second",
        )
        for _, point in points.iterrows():
            error = [[point.rate - point.work / point.high], [point.work / point.low - point.rate]]
            look = style.look(point.kernel)
            axes.errorbar(
                point.intensity, point.rate / 1e9, np.divide(error, 1e9), ls="", label=point.candidate, **look
            )
        axes.set(xscale="log", yscale="log", xlabel=f"multiply-adds per byte from {level}")
        axes.set_title(f"{level}: {bandwidth:.0f} GB/s")
        style.plain_log_ticks(axes.xaxis, sparse=True)
    figure.axes[0].set_ylabel(f"billion {placed['dtype'].iloc[0]}\nmultiply-adds a second")
    style.plain_log_ticks(figure.axes[0].yaxis)
    return style.with_legend(figure)


def photographs(images: Mapping[str, Matrix]) -> Figure:
    """Grey images side by side. Edges, which are booleans, are drawn black on white."""
    height, width = next(iter(images.values())).shape
    figure = style.figure(0.25 + min(style.WIDTH / len(images) * height / width, 2.7))
    for axes, (name, image) in zip(
        figure.subplots(1, len(images), squeeze=False)[0], images.items(), strict=True
    ):
        _image(axes, image, name, cmap="gray_r" if image.dtype == bool else "gray", vmin=0, vmax=1)
    return figure


def _image(axes: Any, values: Matrix, title: str, **colours: Any) -> Any:
    """A small array is enlarged first, so that no viewer blurs its cells."""
    axes.set(xticks=[], yticks=[], title=title)
    zoom = max(256 // max(values.shape), 1)
    return axes.imshow(values.repeat(zoom, axis=0).repeat(zoom, axis=1), interpolation="none", **colours)
