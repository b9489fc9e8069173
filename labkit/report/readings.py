"""What each question's own kind of evidence shows, in words and tables computed from it."""

from collections.abc import Iterable

import pandas as pd

from labkit.measure import labels
from labkit.measure.compare import Case
from labkit.measure.comparison import Comparison
from labkit.report import sizes, tables, text
from labkit.report.tables import Table
from labkit.report.verdicts import thread_counts
from labkit.report.why import Evidence, modelled
from labkit.runtime import cpu
from labkit.textbook import gemm

NEARLY_LINEAR = 0.85  # of the ideal speed-up
EVEN = 1.1  # schedules whose busiest threads differ by less are equally balanced
AGREEMENT = 1.2  # a prediction within this factor accounts for a measurement


def dataflows(evidence: Evidence) -> str:
    """The fastest dataflow against each of the others."""
    ranked = list(evidence.timed.without(gemm.OTHER_ORDERS).contest)
    return "\n\n".join(evidence.explain(ranked[0], other) for other in reversed(ranked[1:]))


def roofline(placed: pd.DataFrame) -> str:
    """Which roof is lowest for each kernel, and how close it comes."""
    clauses = []
    for name, levels in placed.groupby("candidate", sort=False):
        lowest = levels.loc[levels.limit.idxmin()]
        roof = "the compute ceiling" if lowest.limit == lowest.compute else f"{lowest.level}'s bandwidth"
        clauses.append(
            f"{text.escape(name)} reaches {text.percent(lowest.rate / lowest.limit)} of what {roof} allows"
        )
    above = (placed.rate > 1.005 * placed.limit).any()
    excess = " Past 100%, the model counts more bytes than the processor really moves."
    return f"Against the lowest of its roofs, {text.listed(clauses)}.{text.when(above, excess)}"


def threads(result: Comparison, kernel: str, launches: Comparison, misses: pd.DataFrame, case: str) -> str:
    """Why threads give what they give: the cores, the cost of an empty job, and the traffic past L2."""
    table = result.where(kernel=kernel).summary
    mean, launch = table.set_index(["case", "threads"])["mean"], launches.summary.set_index("threads")["mean"]
    fewest, fitting, most = thread_counts(launches)
    paragraphs = []
    if fitting > fewest:
        speedup, ideal = mean[case, fewest] / mean[case, fitting], fitting / fewest
        overhead = launch[fitting] / mean[case, fitting]
        opening = (
            f"For {text.escape(case)}, **{fitting} threads give {text.percent(speedup / ideal)} of the ideal "
            f"{ideal:g}× speed-up**. An empty job on them takes {text.duration(launch[fitting])}, "
            f"{text.percent(overhead) if overhead >= 0.001 else 'under 0.1%'} of the product's time"
        )
        if speedup >= NEARLY_LINEAR * ideal:
            cause = ", and each thread writes its own rows of C, so nothing holds them back."
        elif overhead >= (1 - speedup / ideal) / 2:
            cause = ", which accounts for much of the shortfall."
        else:
            traffic = modelled(misses, case, kernel, "L2").per_work * cpu.caches()[0].line
            demand = traffic * table[table["case"] == case].work.iloc[0] / mean[case, fitting]
            cause = (
                f", so that is not the cause. By the model the threads draw {text.number(demand / 1e9, 2)} GB/s "
                "from beyond L2. The likely limit, not tested here, is something that they share: "
                "that bandwidth, a physical core, or the machine with other programs."
            )
        paragraphs.append(opening + cause)
    if most > fitting:
        shortest = mean.xs(fitting, level="threads").idxmin()
        costs = [
            f"{text.times(ratio) if ratio >= 1 else text.percent(ratio) + ' of'} the time for {text.escape(name)}"
            for name in dict.fromkeys([shortest, case])
            for ratio in [launch[most] / mean[name, fitting]]
        ]
        paragraphs.append(
            f"**Past {text.counted(cpu.cores(), 'core')}, threads only take turns**, and the system must wake "
            f"each one. An empty job on {most} takes {text.duration(launch[most])}: {text.listed(costs)} on "
            f"{labels.describe('threads', fitting)}."
        )
    return "\n\n".join(paragraphs)


def padding(result: Comparison, fills: pd.DataFrame, cases: Iterable[Case]) -> str:
    """Whether the zeros that large blocks store account for their time, in the case that has the most."""
    shares = fills.set_index("case").loc[[case.name for case in cases]]
    small, large = shares.columns.min(), shares.columns.max()
    if small == large:
        return ""
    case = (shares[small] / shares[large]).idxmax()
    fill, timed = shares.loc[case], result.where(case=case, kernel="SpMM")
    gap = timed.gap(timed.where(block=large).fastest, timed.where(block=small).fastest)
    stored, cost = fill[small] / fill[large], 1 / gap.speedup
    opening = (
        f"For {text.escape(case)}, {large}×{large} blocks are {text.percent(fill[large])} full, so they store "
        f"{text.times(stored)} as many elements as {small}×{small} blocks; they take {text.times(cost)} the time."
    )
    if stored < AGREEMENT:
        return f"{opening} **Padding plays next to no part.**"
    if gap.unclear:
        return f"{opening} **The samples are too noisy to tell** what the padding costs."
    if not gap.slower:
        return f"{opening} **The padding costs no time**, so fill and clock disagree."
    if stored / AGREEMENT <= cost <= stored * AGREEMENT:
        return (
            f"{opening} **Padding accounts for the gap**: a stored zero is multiplied like any other element."
        )
    rest = "large blocks win some of it back" if cost < stored else "it is not the whole cost"
    return f"{opening} **Padding is the cause**, since a stored zero is multiplied like any other, though {rest}."


def share_table(turns: pd.DataFrame) -> Table:
    shares = turns.groupby(["case", "schedule", "thread"], sort=False).blocks.sum()
    count = turns.thread.max() + 1
    rows = [
        [text.escape(case)]
        + [
            " : ".join(text.percent(shares.get((case, schedule, thread), 0)) for thread in range(count))
            for schedule in turns.schedule.unique()
        ]
        for case in turns["case"].unique()
    ]
    return Table(tables.markdown(["Case", *turns.schedule.unique()], rows, left=1))


def balance(result: Comparison, turns: pd.DataFrame, cases: Iterable[str]) -> str:
    """Whether the busiest thread's share of the work accounts for the gap between the schedules."""
    busiest = turns.groupby(["case", "schedule", "thread"]).blocks.sum().groupby(["case", "schedule"]).max()
    paragraphs = []
    for case in dict.fromkeys(cases):
        static, dynamic = busiest[case, "static"], busiest[case, "dynamic"]
        gap = result.where(case=case).gap("SpMM (dynamic)", "SpMM (static)")
        predicted = static / dynamic
        uneven = max(predicted, 1 / predicted) > EVEN
        if gap.unclear:
            reading = "**The samples are too noisy to confirm that.**"
        elif not uneven and not gap.real:
            reading = "**There is next to no imbalance to mend.**"
        elif uneven and gap.real and 1 / AGREEMENT <= gap.speedup / predicted <= AGREEMENT:
            reading = "**Balance accounts for it.**"
        else:
            cause = (
                "what the dynamic schedule pays for every block row: a visit to the shared counter, and rows "
                "of C that were last in another core's cache"
                if gap.speedup < predicted
                else "that equal shares do not take equal time, which only the dynamic schedule makes up for"
            )
            reading = (
                f"**Balance alone does not account for it.** A likely cause, not tested here, is {cause}."
            )
        paragraphs.append(
            f"For {text.escape(case)}, the busiest thread multiplies {text.percent(static)} of the blocks under "
            f"the static schedule and {text.percent(dynamic)} under the dynamic one. That predicts dynamic "
            f"running at {text.times(predicted)} the speed; the clock says {text.times(gap.speedup)}. {reading}"
        )
    return "\n\n".join(paragraphs)


def patch_memory(cases: Iterable[Case]) -> Table:
    """What im2col's matrix costs in memory, beside the image."""
    rows = []
    for case in cases:
        image, weights, _ = case.args
        patches = case.expect.nbytes * weights.size
        rows.append([text.escape(case.name), *map(text.size, (image.nbytes, patches)), sizes.level(patches)])
    return Table(tables.markdown(["Case", "Image", "Patches", "Patches fit in"], rows, left=1))
