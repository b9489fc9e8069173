"""The thirteen answers, each a function of that question's samples alone."""

import itertools
from collections import Counter
from collections.abc import Mapping

import pandas as pd

from labkit.measure import labels
from labkit.measure.comparison import PHASE, Comparison
from labkit.report import text
from labkit.report.peers import DENSE_BLAS, DENSE_GEMM
from labkit.report.problems import FILES
from labkit.report.text import sentence
from labkit.report.verdicts import Answer, Gaps, best, closing, effect, gaps, thread_counts, where, winners
from labkit.runtime import cpu
from labkit.textbook import gemm

PREFERRED = {"inner product": "inner with B by columns", "outer product": "outer with A by columns"}


def dataflows(result: Comparison) -> Answer:
    """Q1 to Q3. The mirrored loop orders are evidence, and no part of the verdict."""
    contest = result.without(gemm.OTHER_ORDERS)
    full = sentence(winners(contest)) + closing(contest, gemm.DATAFLOWS)
    return Answer(sentence(winners(contest, brief=True)), full)


def layouts(result: Comparison) -> Answer:
    """Q4."""
    short, full = [], []
    for dataflow, preferred in PREFERRED.items():
        found, table = gaps(result, preferred, dataflow), result.where(kernel=preferred).summary
        share = text.percent(table[PHASE + "transpose"] / table["mean"])
        short.append(f"the {dataflow} is {effect(found, 'on rows', brief=True)}")
        full.append(
            f"With its transpose counted, the **{dataflow}** on its preferred layout is "
            f"{effect(found, 'on row-major matrices')}; the transpose takes {share} of its time."
        )
    full += [
        "Gustavson's dataflow prefers rows, so it has nothing to transpose.",
        f"Overall, {winners(result)}.",
    ]
    known = [*gemm.DATAFLOWS, *PREFERRED.values()]
    return Answer(f"Transposes included, {'; '.join(short)}.", " ".join(full) + closing(result, known))


def transposes(result: Comparison) -> Answer:
    """Q5."""
    fewest, _, most = thread_counts(result)
    serial = result.on(fewest)
    blocking = gaps(serial, best("blocked"), "naive")
    short = f"the best tile is {effect(blocking, 'the naive loop', brief=True)}"
    full = (
        f"On {_threads(fewest)}, **blocking {_verb(blocking)}**: the best tile is "
        f"{effect(blocking, 'the naive loop')}. {_among_tiles(serial, 'blocked')}"
    )
    if most > fewest:
        threading = gaps(result, best("blocked", threads=most), best("blocked", threads=fewest))
        both = gaps(result, best("blocked", threads=most), best("naive", threads=fewest))
        short += f". {text.counted(most, 'thread')} are {effect(threading, _threads(fewest), brief=True)}"
        full += (
            f"\n\n**Threading {_verb(threading)}**: with tiles, {_threads(most)} are "
            f"{effect(threading, _threads(fewest))}. "
            f"Both together are {effect(both, f'the naive loop on {_threads(fewest)}')}."
        )
    return Answer(sentence(short), full + closing(result, ["naive", "blocked"]))


def scaling(result: Comparison, kernel: str) -> Answer:
    """Q6 and Q7."""
    fewest, fitting, most = thread_counts(result.where(kernel=kernel))
    short, full = [], [f"This machine offers {text.counted(cpu.cores(), 'core')}."]
    for count, baseline, verdict in ((fitting, fewest, "Threading"), (most, fitting, "Oversubscribing")):
        if count > baseline:
            found = gaps(result, best(kernel, threads=count), best(kernel, threads=baseline))
            short.append(f"{_threads(count)} are {effect(found, _threads(baseline), brief=True)}.")
            full.append(
                f"**{verdict} {_verb(found)}**: {_threads(count)} are {effect(found, _threads(baseline))}."
            )
    short = short or [f"Only {_threads(fewest)} ran, so there is nothing to compare."]
    return Answer(" ".join(short), " ".join(full if len(full) > 1 else short) + closing(result, [kernel]))


def tiling(result: Comparison) -> Answer:
    """Q8."""
    fewest, _, most = thread_counts(result)
    serial, tiled = result.on(fewest), "tiled Gustavson"
    found = gaps(serial, best(tiled), "Gustavson")
    short = f"Tiling {_verb(found)}: the best tile is {effect(found, 'no tiles', brief=True)}."
    full = (
        f"On {_threads(fewest)}, **tiling {_verb(found)}**: the best tile is {effect(found, 'the untiled loop')}. "
        f"{_among_tiles(serial, tiled)}"
    )
    if most > fewest:
        more = [count for count in result.samples.threads.unique() if count > fewest]
        threading = gaps(result, best(tiled, threads=more), best(tiled, threads=fewest))
        overall = gaps(result, best(tiled), best("Gustavson"))
        full += (
            f" With more threads, tiles are at best {effect(threading, f'on {_threads(fewest)}')}. Each on its best "
            f"thread count, the best tile is {effect(overall, 'the untiled loop')}."
        )
    return Answer(short, full + closing(result, [tiled, "Gustavson"]))


def blocks(result: Comparison) -> Answer:
    """Q9."""
    short, full = [], []
    for kind, own in result.where(kernel="SpMM").by("pattern"):
        sides = sorted(own.samples.block.unique())
        found = gaps(own, best("SpMM", block=sides[-1]), best("SpMM", block=sides[0]))
        extremes = f"{_square(sides[-1])} blocks are {effect(found, _square(sides[0]), brief=True)}"
        full.append(f"On **{kind}** matrices, {_leading_blocks(own)}.")
        full += [sentence(extremes)] if len(sides) > 1 else []
        if kind != FILES:
            short.append(f"On {kind} matrices, {_leading_blocks(own)}.")
    paragraphs = [" ".join(full), _crossover(result) + closing(result, ["SpMM", DENSE_GEMM])]
    return Answer(" ".join(short or full), "\n\n".join(paragraphs))


def _leading_blocks(sparse: Comparison) -> str:
    """The block sides that are most often among the leaders."""
    cases = [one for _, one in sparse.by()]
    leads = Counter(side for one in cases for side in one.where(candidate=one.leaders).samples.block.unique())
    most = max(leads.values())
    sides = sorted(side for side in leads if leads[side] == most)
    if sparse.samples.block.nunique() == 1:
        return f"only {_square(sides[0])} blocks ran"
    if most == len(cases) and len(sides) == sparse.samples.block.nunique():
        return "**all block sizes tie**"
    often = "in every case" if most == len(cases) else f"most often, in {most} of {len(cases)} cases"
    return f"**{text.listed(map(_square, sides))} blocks lead** or tie {often}"


def _crossover(result: Comparison) -> str:
    """Where the dense loop, and then BLAS, catch up with the best block size."""
    found, table = gaps(result, DENSE_GEMM, best("SpMM")), result.summary
    means = table.groupby(["kernel", "case"])["mean"].min()
    ahead = [case for case, gap in found.items() if gap.faster]
    level = [case for case, gap in found.items() if not gap.real and not gap.unclear]
    blas = [case for case, mean in means.get(DENSE_BLAS, {}).items() if mean < means["SpMM", case]]

    cases = table.drop_duplicates("case").set_index("case")[["pattern", "family", "density"]]
    return text.joined(
        f"**The dense loop overtakes** the best block size {_places(ahead, cases)}."
        if ahead
        else "**The dense loop never overtakes** the best block size.",
        f"It draws level {_places(level, cases)}." if level else "",
        f"A dense product in BLAS, timed as a mark, is ahead on average {_places(blas, cases)}."
        if blas
        else "",
    )


def _places(chosen: list[str], cases: pd.DataFrame) -> str:
    """Such as "from 30% (scattered, n = 256) and in 3 of 8 cases among your files"."""
    places = []
    for pattern, own in cases.dropna().groupby("pattern", sort=False):
        found = {
            family: _densities(rows.density, chosen) for family, rows in own.groupby("family", sort=False)
        }
        if len(found) > 1 and len(set(found.values())) == 1:
            found = {f"{pattern}, at every size": found.popitem()[1]}
        places += [f"{densities} ({family})" for family, densities in found.items() if densities]
    files = list(cases.index[cases.family.isna()])
    if own := [name for name in files if name in chosen]:
        places.append(f"{where(own, files)} among your files")
    return text.listed(places)


def _densities(densities: pd.Series, chosen: list[str]) -> str:
    at = sorted(densities[densities.index.isin(chosen)])
    if len(at) > 1 and at == sorted(densities)[-len(at) :]:
        return f"from {text.percent(at[0])}"
    return f"at {text.listed(map(text.percent, at))}" if at else ""


def schedules(result: Comparison) -> Answer:
    """Q10."""
    short, full = [], [f"Both ran on {_threads(result.where(kernel='SpMM').samples.threads.iloc[0])}."]
    for kind, own in result.by("pattern"):
        found = gaps(own, "SpMM (dynamic)", "SpMM (static)")
        full.append(
            f"On {kind} matrices **dynamic scheduling {_verb(found)}**: it is {effect(found, 'static')}."
        )
        if kind != FILES:
            short.append(f"On {kind} matrices, dynamic is {effect(found, 'static', brief=True)}.")
    return Answer(" ".join(short or full), " ".join(full) + closing(result, ["SpMM"]))


def filter_tiles(result: Comparison) -> Answer:
    """Q11."""
    found = gaps(result, best("tiled"), "sequential")
    smallest = result.samples.tile.min()
    worst = gaps(result, best("tiled", tile=smallest), "sequential")
    full = (
        f"**Tiling {_verb(found)}**: the best tile is {effect(found, 'the sequential loop')}. "
        f"{_among_tiles(result, 'tiled')} "
        f"Tile {smallest:g} is {effect(worst, 'the sequential loop')}."
    )
    short = f"Tiling {_verb(found)}: the best tile is {effect(found, 'the sequential loop', brief=True)}."
    return Answer(short, full + closing(result, ["sequential", "tiled"]))


def line_buffer(result: Comparison) -> Answer:
    """Q12."""
    full = [
        f"With a {size} filter, the **line buffer** is "
        f"{effect(gaps(own, 'line buffer', best('tiled')), 'the best tile')}."
        for size, own in result.by("filter")
    ]
    full.append(f"It is {effect(gaps(result, 'line buffer', 'sequential'), 'the sequential loop')}.")
    short = effect(gaps(result, "line buffer", best("tiled")), "the best tile", brief=True)
    known = ["sequential", "tiled", "line buffer"]
    return Answer(f"The line buffer is {short}.", " ".join(full) + closing(result, known))


def as_gemm(result: Comparison) -> Answer:
    """Q13."""
    name = "im2col + GEMM"
    found, table = gaps(result, name, "sequential"), result.where(kernel=name).summary
    samples = result.samples
    product = Comparison(samples.assign(seconds=samples[PHASE + "GEMM"].fillna(samples.seconds)))
    full = (
        f"**Convolution as a GEMM** is {effect(found, 'the sequential loop')}. Copying the patches takes "
        f"{text.percent(table[PHASE + 'im2col'] / table['mean'])} of its time, and the product alone is "
        f"{effect(gaps(product, name, 'sequential'), 'the sequential loop')}."
    )
    short = f"As a GEMM it is {effect(found, 'the sequential loop', brief=True)}."
    return Answer(short, full + closing(result, ["sequential", name]))


def ladder(result: Comparison, limits: Mapping[int, float]) -> Answer:
    """The appendix: what each rung adds to the one before. `limits` are ceilings, by thread count."""
    table = result.where(mark=False).summary
    rungs = list(table.candidate.unique())
    steps = [
        f"- **{text.escape(rung)}** is {effect(gaps(result, rung, below), 'the rung below')}."
        for below, rung in itertools.pairwise(rungs)
    ]
    top = table[table.candidate == rungs[-1]]
    short = f"The top rung is {effect(gaps(result, rungs[-1], rungs[0]), 'the bottom one')}"
    share = text.percent(top.rate / top.threads.map(limits))
    full = f"{short}, at {share} of the machine's limit.\n\n" + "\n".join(steps)
    return Answer(f"{short}.", full + closing(result, rungs))


def _among_tiles(result: Comparison, kernel: str) -> str:
    own = result.where(kernel=kernel)
    return (
        f"Among the tiles, {winners(own)}." if own.samples.candidate.nunique() > 1 else "Only one tile ran."
    )


def _square(side: float) -> str:
    return f"{side:g}×{side:g}"


def _verb(found: Gaps) -> str:
    helps, hurts = (any(getattr(gap, way) for gap in found.values()) for way in ("faster", "slower"))
    if helps and hurts:
        return "helps in some cases and hurts in others"
    if helps or hurts:
        return "helps" if helps else "hurts"
    return "has no clear effect" if any(gap.unclear for gap in found.values()) else "makes no difference"


def _threads(count: int) -> str:
    return labels.describe("threads", count)
