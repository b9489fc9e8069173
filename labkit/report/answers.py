"""The thirteen answers, each a function of that question's samples alone."""

from labkit.measure import labels
from labkit.measure.comparison import PHASE, Comparison
from labkit.report import text
from labkit.report.peers import DENSE_GEMM
from labkit.report.text import sentence
from labkit.report.verdicts import Answer, Gaps, Pick, best, closing, effect, gaps, winners
from labkit.runtime import cpu
from labkit.textbook import gemm

PREFERRED = {"inner product": "inner, B by columns", "outer product": "outer, A by columns"}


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
    fewest, most = _thread_range(result)
    serial = result.on(fewest)
    blocking = gaps(serial, best("blocked"), "naive")
    short = f"the best tile is {effect(blocking, 'the naive loop', brief=True)}"
    full = (
        f"On {_threads(fewest)}, **blocking {_verb(blocking)}**: the best tile is "
        f"{effect(blocking, 'the naive loop')}. Among the tiles, {winners(serial.where(kernel='blocked'))}."
    )
    if most > fewest:
        threading = gaps(result.where(kernel="blocked"), _best_on(most), _best_on(fewest))
        both = gaps(result, _best_on(most, "blocked"), _best_on(fewest, "naive"))
        short += f". {text.counted(most, 'thread')} are {effect(threading, 'one', brief=True)}"
        full += (
            f" **Threading {_verb(threading)}**: blocked, {_threads(most)} are "
            f"{effect(threading, _threads(fewest))}. Both together are {effect(both, 'the serial naive loop')}."
        )
    return Answer(sentence(short), full + closing(result, ["naive", "blocked"]))


def scaling(result: Comparison, kernel: str) -> Answer:
    """Q6 and Q7."""
    own, counts = result.where(kernel=kernel), sorted(result.where(kernel=kernel).samples.threads.unique())
    fewest, most = counts[0], counts[-1]
    fitting = max(count for count in counts if count <= max(cpu.cores(), fewest))
    short, full = [], [f"This machine offers {text.counted(cpu.cores(), 'core')}."]
    for count, baseline, verdict in ((fitting, fewest, "Threading"), (most, fitting, "Oversubscribing")):
        if count > baseline:
            found = gaps(own, _best_on(count), _best_on(baseline))
            short.append(f"{_threads(count)} are {effect(found, str(baseline), brief=True)}.")
            full.append(
                f"**{verdict} {_verb(found)}**: {_threads(count)} are {effect(found, str(baseline))}."
            )
    short = short or [f"Only {_threads(fewest)} ran, so there is nothing to compare."]
    return Answer(" ".join(short), " ".join(full if len(full) > 1 else short) + closing(result, [kernel]))


def tiling(result: Comparison) -> Answer:
    """Q8."""
    fewest, most = _thread_range(result)
    serial, tiled = result.on(fewest), "tiled Gustavson"
    found = gaps(serial, best(tiled), "Gustavson")
    short = f"Tiling {_verb(found)}: the best tile is {effect(found, 'no tiles', brief=True)}."
    full = (
        f"On {_threads(fewest)}, **tiling {_verb(found)}**: the best tile is {effect(found, 'the untiled loop')}. "
        f"Among the tiles, {winners(serial.where(kernel=tiled))}."
    )
    if most > fewest:
        more = [count for count in result.samples.threads.unique() if count > fewest]
        threading = gaps(result.where(kernel=tiled), _best_on(more), _best_on(fewest))
        overall = gaps(result, best(tiled), best("Gustavson"))
        full += (
            f" With more threads, tiles are at best {effect(threading, f'on {fewest}')}. Each on its best "
            f"thread count, the best tile is {effect(overall, 'the untiled loop')}."
        )
    return Answer(short, full + closing(result, [tiled, "Gustavson"]))


def blocks(result: Comparison) -> Answer:
    """Q9."""
    sparse, short, full = result.where(kernel="SpMM"), [], []
    kinds = sparse.samples.pattern.fillna("your own")
    for kind in kinds.unique():
        own = Comparison(sparse.samples[kinds == kind])
        sizes = sorted(own.samples.block.unique())
        largest, smallest = (lambda one, b=b: one.where(block=b).fastest for b in (sizes[-1], sizes[0]))
        found, side = gaps(own, largest, smallest), f"{sizes[-1]:g}×{sizes[-1]:g}"
        than = f"{sizes[0]:g}×{sizes[0]:g}"
        full.append(f"On **{kind}** matrices, {side} blocks are {effect(found, than)}.")
        if kind != "your own":
            short.append(f"{sentence(kind)[:-1]}: {side} blocks are {effect(found, than, brief=True)}.")
    full += [f"Among all the block sizes, {winners(sparse, brief=True)}.", _crossover(result)]
    return Answer(" ".join(short or full), " ".join(full) + closing(result, ["SpMM", DENSE_GEMM]))


def _crossover(result: Comparison) -> str:
    """Where the dense product beats the best block size."""
    found = gaps(result, DENSE_GEMM, best("SpMM"))
    cases = result.summary.drop_duplicates("case")
    overtaken = cases[[case in found and found[case].faster for case in cases["case"]]]
    if overtaken.empty:
        return "**Dense GEMM never overtakes** the best block size."
    seeded = overtaken.dropna(subset="family").groupby("family", sort=False).density
    places = [f"at {text.listed(map(text.percent, at))} ({family})" for family, at in seeded]
    places += [f"on {text.escape(case)}" for case in overtaken["case"][overtaken.family.isna()]]
    return f"**Dense GEMM overtakes** the best block size {text.listed(places)}, and nowhere else."


def schedules(result: Comparison) -> Answer:
    """Q10."""
    short, full = [], []
    kinds = result.samples.pattern.fillna("your own")
    for kind in kinds.unique():
        found = gaps(Comparison(result.samples[kinds == kind]), "SpMM (dynamic)", "SpMM (static)")
        rows = f"{kind} matrices" if kind == "your own" else f"{kind} rows"
        full.append(f"On {rows} **dynamic scheduling {_verb(found)}**: it is {effect(found, 'static')}.")
        if kind != "your own":
            short.append(f"On {rows}, dynamic is {effect(found, 'static', brief=True)}.")
    threads = _threads(result.where(kernel="SpMM").samples.threads.iloc[0])
    return Answer(
        " ".join(short or full), f"Both ran on {threads}. {' '.join(full)}{closing(result, ['SpMM'])}"
    )


def filter_tiles(result: Comparison) -> Answer:
    """Q11."""
    found = gaps(result, best("tiled"), "sequential")
    smallest = result.samples.tile.min()
    worst = gaps(result, lambda one: one.where(kernel="tiled", tile=smallest).fastest, "sequential")
    full = (
        f"**Tiling {_verb(found)}**: the best tile is {effect(found, 'the sequential loop')}. "
        f"Among the tiles, {winners(result.where(kernel='tiled'))}. "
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


def _verb(found: Gaps) -> str:
    helps, hurts = (any(getattr(gap, way) for gap in found.values()) for way in ("faster", "slower"))
    if helps and hurts:
        return "helps in some cases and hurts in others"
    return "helps" if helps else "hurts" if hurts else "makes no difference"


def _threads(count: int) -> str:
    return labels.describe("threads", count)


def _thread_range(result: Comparison) -> tuple[int, int]:
    counts = result.where(mark=False).samples.threads
    return int(counts.min()), int(counts.max())


def _best_on(threads: int | list[int], kernel: str | None = None) -> Pick:
    """Picks the fastest variant on some thread counts."""
    return lambda one: one.where(threads=threads, **{"kernel": kernel} if kernel else {}).fastest
