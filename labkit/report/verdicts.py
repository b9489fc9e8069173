"""Verdicts in words. Every name, ratio and direction in these sentences is read from the samples."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from labkit.measure import labels
from labkit.measure.comparison import Comparison
from labkit.measure.verdict import Gap
from labkit.report import peers, text
from labkit.runtime import cpu

Pick = str | Callable[[Comparison], str]  # a candidate, or how to choose one in each case
Gaps = Mapping[str, Gap]  # by case


class Answer(NamedTuple):
    short: str  # for the table of answers
    full: str


def best(kernel: str, **settings: Any) -> Pick:
    """Picks the fastest variant of a kernel."""
    return lambda one: one.where(kernel=kernel, **settings).fastest


def thread_counts(result: Comparison) -> tuple[int, int, int]:
    """The contest's fewest threads, the most that fit the cores (or else the fewest), and the most."""
    counts = sorted(int(count) for count in result.where(mark=False).samples.threads.dropna().unique())
    fitting = [count for count in counts if count <= cpu.cores()]
    return counts[0], max(fitting, default=counts[0]), counts[-1]


def gaps(result: Comparison, candidate: Pick, baseline: Pick) -> dict[str, Gap]:
    """How `candidate` fares against `baseline`, in each case that has both."""
    found = {}
    for case, one in result.by():
        names = [pick if isinstance(pick, str) else pick(one) for pick in (candidate, baseline)]
        if all(name in one.contest for name in names):
            found[case] = one.gap(*names)
    return found


def effect(found: Gaps, than: str, brief: bool = False) -> str:
    """Such as "2.1–3.4× faster than naive for n = 250 and n = 1000, and level with it for n = 16"."""
    faster = {case: gap.speedup for case, gap in found.items() if gap.faster}
    slower = {case: 1 / gap.speedup for case, gap in found.items() if gap.slower}
    level = [case for case, gap in found.items() if not gap.real and not gap.unclear]
    unclear = [case for case, gap in found.items() if gap.unclear]
    clauses: list[str] = []
    for word, ratios in (("faster", faster), ("slower", slower)):
        if ratios:
            against = "" if clauses else f" than {than}"
            clauses.append(f"{text.times(ratios.values())} {word}{against} {where(ratios, found, brief)}")
    if level:
        clauses.append(f"level {'' if clauses else f'with {than} '}{where(level, found, brief)}")
    if unclear:
        clauses.append(
            f"too noisy to rank {'' if clauses else f'against {than} '}{where(unclear, found, brief)}"
        )
    return ", and ".join(filter(None, [", ".join(clauses[:-1]), clauses[-1]]))


def winners(result: Comparison, brief: bool = False) -> str:
    """Who is fastest in which cases, and by how much; or who ties."""
    cases = dict(result.by())
    groups: dict[tuple[str, ...], list[str]] = {}
    for case, one in cases.items():
        in_order_given = tuple(name for name in one.samples.candidate.unique() if name in one.leaders)
        groups.setdefault(in_order_given, []).append(case)
    kernels = result.where(mark=False).samples.kernel.unique()
    sole, clauses = kernels[0] if len(kernels) == 1 else "", []
    for leaders, won in sorted(groups.items(), key=lambda group: -len(group[1])):
        names = [text.escape(labels.settings_in(name, sole)) for name in leaders]
        if len(names) > 1:
            who = text.listed(names) if len(names) <= 3 else text.counted(len(names), "candidate")
            clauses.append(f"{who} tie {where(won, cases, brief)}")
            continue
        contested = [cases[case] for case in won if len(cases[case].contest) > 1]
        leads = [one.gap(*list(one.contest)[:2]).speedup for one in contested]
        lead = f", {text.times(leads)} ahead of the next" if leads and not (brief and len(groups) > 2) else ""
        clauses.append(f"**{names[0]}** is fastest {where(won, cases, brief)}{lead}")
    return "; ".join(clauses)


def where(cases: Collection[str], among: Collection[str], brief: bool = False) -> str:
    """Such as "for n = 16 and n = 48", "in 7 of 24 cases" or "in every case"."""
    if len(cases) == len(among) > 1:
        return "in every case"
    names = [text.escape(case) for case in cases]
    if len(among) > 1 and (len(cases) > 3 or len("".join(names)) > (24 if brief else 44)):
        return f"in {len(cases)} of {len(among)} cases"
    return f"for {text.listed(names)}"


def closing(result: Comparison, known: Collection[str]) -> str:
    """Sentences on the user's own kernels, which are those not `known`, and on the reference marks."""
    contest = result.samples[~result.samples.mark]
    sentences, marks = [], _marks(result)
    for kernel in contest.kernel[~contest.kernel.isin(list(known))].unique():
        found = gaps(result, best(kernel), lambda one: one.where(kernel=list(known)).fastest)
        sentences.append(f"**{text.escape(kernel)}** is {effect(found, 'the best of the others')}.")
    return text.joined(" ".join(["", *sentences]), text.when(marks, f"\n\n{marks}"), by="")


def _marks(result: Comparison) -> str:
    """The tuned kernel and the best peer against the contest's best, on the seeded case of most work."""
    table = peers.with_best_only(result.summary)
    table = table[~table["file"]] if "file" in table and not table["file"].all() else table
    table = table[table["case"] == table["case"][table.work.fillna(0).idxmax()]]
    means, fastest = table.groupby("kernel")["mean"].min(), table[~table.mark]["mean"].min()
    if not {peers.TUNED, peers.BEST_PEER} <= set(means.index):
        return ""
    tuned, peer = (text.times(fastest / means[mark]) for mark in (peers.TUNED, peers.BEST_PEER))
    return (
        f"Beside the fastest of these loops {where([table['case'].iloc[0]], [])}, the tuned kernel runs at "
        f"{tuned} the speed, and the best route in NumPy or SciPy at {peer}."
    )
