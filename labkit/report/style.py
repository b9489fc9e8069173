"""How every figure looks: one colour and marker for each kernel, from palettes safe for colour blindness."""

import io
import math
import warnings
import zlib
from typing import Any

import matplotlib.style
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from labkit.report.peers import BEST_PEER, DENSE_GEMM, TUNED

WIDTH = 6.9  # inches: the width of the PDF's text
BLUE, ORANGE, GREEN, RED, PINK, SKY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9"
INDIGO, OLIVE, GREY = "#332288", "#999933", "#8C8C8C"
LOOKS = {
    "inner product": (BLUE, "o"),
    "outer product": (ORANGE, "s"),
    "Gustavson": (GREEN, "^"),
    "tiled Gustavson": (RED, "v"),
    "tiled inner product": (SKY, "D"),
    "naive": (OLIVE, "o"),
    "blocked": (PINK, "s"),
    "SpMM": (INDIGO, "o"),
    "sequential": (OLIVE, "o"),
    "tiled": (RED, "v"),
    "line buffer": (SKY, "s"),
    "im2col + GEMM": (PINK, "D"),
    "+ packing": (PINK, "s"),
    "+ registers": (INDIGO, "D"),
    "+ threads": (INDIGO, "D"),
    TUNED: ("black", "*"),
    BEST_PEER: (GREY, "X"),
}
SAME_AS = {
    "inner with B by columns": "inner product",
    "outer with A by columns": "outer product",
    DENSE_GEMM: "Gustavson",
    "naive GEMM": "inner product",
    "+ order": "Gustavson",
    "+ tiling": "tiled Gustavson",
}
MIRRORS = {"inner NMK": "inner product", "outer KNM": "outer product", "Gustavson NKM": "Gustavson"}
FOR_USERS = [("#882255", "P"), ("#AA4499", "h"), ("#663300", "d"), ("#CC6677", "p"), ("#555555", ">")]


def apply() -> None:
    matplotlib.style.use(["seaborn-v0_8-whitegrid", "seaborn-v0_8-colorblind"])
    matplotlib.rcParams.update(
        {
            "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
            "font.size": 7.5,
            "axes.labelsize": 8,
            "axes.titlesize": 8,
            "grid.color": "0.9",
            "svg.fonttype": "none",  # text stays text, so any installed font can supply a character
            "svg.hashsalt": "labkit",
            "text.parse_math": False,
        }
    )


def look(kernel: str) -> dict[str, Any]:
    """Matplotlib's keywords for a kernel. A mirrored loop order is its dataflow's marker, left hollow."""
    spare = FOR_USERS[zlib.crc32(kernel.encode()) % len(FOR_USERS)]
    colour, marker = LOOKS.get((SAME_AS | MIRRORS).get(kernel, kernel), spare)
    face = "white" if kernel in MIRRORS else colour
    size = 6.5 if marker == "*" else 4.5
    return {"color": colour, "marker": marker, "markerfacecolor": face, "markeredgecolor": colour, "ms": size}


def figure(height: float) -> Figure:
    return Figure((WIDTH, height), layout="constrained")


def plain_log_ticks(axis: Axis, sparse: bool = False) -> None:
    """Label a logarithmic axis with plain numbers, as many as its range has room for."""
    low, high = axis.get_view_interval()
    decades = math.log10(high / low) * (2 if sparse else 1)
    steps = (1, 1.5, 2, 3, 5, 7) if decades < 0.9 else (1, 2, 5) if decades < 2.6 else (1,)
    axis.set_major_locator(LogLocator(subs=steps, numticks=12))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    axis.set_minor_locator(LogLocator(subs=()))
    axis.set_minor_formatter(NullFormatter())


def with_legend(figure: Figure) -> Figure:
    keys = {str(key.get_label()): key for axes in figure.axes for key in axes.get_legend_handles_labels()[0]}
    across = 5 if max(map(len, keys)) <= 18 else 4 if max(map(len, keys)) <= 25 else 3
    across = math.ceil(len(keys) / math.ceil(len(keys) / across))
    figure.legend(keys.values(), keys, loc="outside upper center", ncols=across, columnspacing=1.5)
    return figure


def svg(drawing: Figure) -> str:
    """The figure as SVG, byte for byte the same for the same data."""
    file = io.StringIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the viewer finds a font that has it
        drawing.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
    return file.getvalue()
