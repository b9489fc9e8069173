"""Answers and explanations follow the data: reversed times reverse them, and equal times tie."""

import itertools

import pandas as pd
import pytest

from labkit.measure import labels
from labkit.measure.compare import Case
from labkit.measure.comparison import Comparison
from labkit.report import answers, readings, why
from labkit.runtime import cpu


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(cpu, "cores", lambda: 2)


def entry(kernel, seconds, phases=(), **settings):
    return kernel, seconds, phases, settings


def timed(entries, power=1, case="n = 9", work=1.0, **facts):
    """Samples of the entries' times raised to `power`: 1 as given, -1 reversed, 0 all equal."""
    rows = []
    for (kernel, seconds, phases, settings), jitter in itertools.product(entries, (0.99, 1, 1.01) * 3):
        time = seconds**power * jitter
        row = {"case": case, "kernel": kernel, "candidate": labels.label(kernel, settings), "mark": False}
        row |= {
            "threads": 1,
            "sample": 0,
            "seconds": time,
            "work": work,
            "unit": "multiply-adds",
            "file": False,
        }
        rows.append(row | settings | facts | {f"phase {phase}": time / 2 for phase in phases})
    return Comparison(pd.DataFrame(rows))


FLOWS = [entry("inner product", 4), entry("outer product", 2), entry("Gustavson", 1)]
LAYOUTS = [
    *FLOWS,
    entry("inner with B by columns", 2, ["transpose", "multiply"]),
    entry("outer with A by columns", 1, ["transpose", "multiply"]),
]
THREADS = [entry("Gustavson", 4 / min(t, 2), threads=t) for t in (1, 2, 4)]
TILED = THREADS + [entry("tiled Gustavson", 2 / t, tile=8, threads=t) for t in (1, 2)]
TRANSPOSES = [entry(k, s / t, threads=t) for k, s in (("naive", 4), ("blocked", 2)) for t in (1, 2)]
BLOCKS = [entry("SpMM", 2, block=2), entry("SpMM", 4, block=16), entry("dense GEMM", 1)]
SCHEDULES = [entry("SpMM", 2, schedule="static"), entry("SpMM", 1, schedule="dynamic")]
FILTERS = [entry("sequential", 4), entry("tiled", 2, tile=8), entry("line buffer", 1)]
AS_GEMM = [entry("sequential", 1), entry("im2col + GEMM", 2, ["im2col", "GEMM"])]
FACTS = {"pattern": "even", "family": "even, n = 9", "density": 0.1, "filter": "3×3"}

QUESTIONS = {  # what the answer says as given, reversed, and when all are equal
    "dataflows": (answers.dataflows, FLOWS, "**Gustavson** is fastest", "product** is fastest", " tie "),
    "layouts": (answers.layouts, LAYOUTS, "2.0× faster", "2.0× slower", "level"),
    "transposes": (answers.transposes, TRANSPOSES, "2.0× faster", "2.0× slower", "level"),
    "scaling": (lambda r: answers.scaling(r, "Gustavson"), THREADS[:2], "× faster", "× slower", "level"),
    "tiling": (answers.tiling, TILED, "iling helps", "iling hurts", "no difference"),
    "blocks": (answers.blocks, BLOCKS, "2×2 blocks lead", "16×16 blocks lead", "sizes tie"),
    "schedules": (answers.schedules, SCHEDULES, "2.0× faster", "2.0× slower", "level"),
    "filter tiles": (answers.filter_tiles, FILTERS[:2], "helps", "hurts", "no difference"),
    "line buffer": (answers.line_buffer, FILTERS, "2.0× faster", "2.0× slower", "level"),
    "as GEMM": (answers.as_gemm, AS_GEMM, "2.0× slower", "2.0× faster", "level with"),
}


@pytest.mark.parametrize("question", QUESTIONS)
def test_answers_follow_the_samples(question):
    answer, entries, *phrases = QUESTIONS[question]
    for power, phrase in zip((1, -1, 0), phrases, strict=True):
        short, full = answer(timed(entries, power, **FACTS))
        assert [other for other in phrases if other in short] == [phrase]
        assert phrase in full


def test_cases_that_disagree_are_told_apart():
    both = pd.concat([timed(FILTERS[:2], 1, "wide").samples, timed(FILTERS[:2], -1, "narrow").samples])
    short = answers.filter_tiles(Comparison(both.reset_index(drop=True))).short
    assert "2.0× faster than the sequential loop for wide, and 2.0× slower for narrow" in short


def test_a_wide_gap_in_noise_is_not_called_level():
    result = timed(FILTERS[:2])
    result.samples["seconds"] = [1, 9, 2] * 3 + [1, 1, 6] * 3
    assert "no clear effect: the best tile is too noisy to rank" in answers.filter_tiles(result).short
    assert "too noisy" in why.Evidence("n = 9", result, modelled()).explain("sequential", "tiled (tile 8)")


def test_marks_and_mirrored_orders_are_no_part_of_the_verdict():
    samples = timed([*FLOWS, entry("inner NMK", 0.5), entry("tuned", 0.1), entry("NumPy", 0.25)]).samples
    samples["mark"] = samples.kernel.isin(["tuned", "NumPy"])
    short, full = answers.dataflows(Comparison(samples))
    assert short == "**Gustavson** is fastest for n = 9, 2.0× ahead of the next."
    assert "tuned kernel runs at 10×" in full
    assert "SciPy at 4.0×" in full


def test_a_users_kernel_is_in_the_answer_as_typed():
    full = answers.filter_tiles(timed([*FILTERS[:2], entry("my *fast* one", 1)])).full
    assert r"**my \*fast\* one** is 2.0× faster than the best of the others" in full


def test_the_dense_product_overtakes_only_where_it_wins():
    assert (
        "overtakes** the best block size at 10% (even, n = 9)" in answers.blocks(timed(BLOCKS, **FACTS)).full
    )
    assert "never overtakes" in answers.blocks(timed(BLOCKS, -1, **FACTS)).full


def modelled(case="n = 9", conflict=0.0, **per_work):
    rows = [(case, name.replace("_", " "), "L1", rate, conflict, 1.0) for name, rate in per_work.items()]
    return pd.DataFrame(
        rows, columns=["case", "candidate", "level", "per_work", "conflict_share", "simulated"]
    )


@pytest.mark.parametrize(
    ("seconds", "without_simd", "misses", "said", "unsaid"),
    [
        ((1, 4), (4, 4), (0.1, 0.1), "is due to SIMD", "locality"),
        ((1, 4), (1, 4), (0.1, 1.0), "down to locality", "due to SIMD"),
        ((1, 16), (4, 16), (0.1, 1.0), "partly due to SIMD", "disagree"),
        ((1, 4), (1, 4), (0.1, 0.1), "model and clock disagree", "locality"),
        ((4, 1), (4, 1), (0.1, 1.0), "model and clock disagree", "column of B"),
        ((1, 1), (4, 4), (0.1, 1.0), "Model and clock disagree", "faster"),
        ((1, 1), (4, 4), (0.1, 0.1), "are level", "disagree"),
    ],
)
def test_the_explanation_follows_the_evidence(seconds, without_simd, misses, said, unsaid):
    names = "Gustavson", "inner product"
    clocks = [timed(list(map(entry, names, times))) for times in (seconds, without_simd)]
    clocks[1].samples["simd"] = False
    model = modelled(Gustavson=misses[0], inner_product=misses[1])
    explanation = why.Evidence("n = 9", clocks[0], model, clocks[1]).explain(*names)
    assert said in explanation
    assert unsaid not in explanation


@pytest.mark.parametrize(
    ("seconds", "misses", "said"),
    [
        (3.3, 1.0, ["hurts", "3.0× as long", "crowd"]),
        (3.3, 0.1, ["hurts", "disagree"]),
        (1.1, 0.1, ["costs nothing", "agrees"]),
        (1.1, 1.0, ["costs nothing", "disagree"]),
    ],
)
def test_conflict_is_judged_per_multiply_add(seconds, misses, said):
    near, exact = timed([entry("k", 1)], case="250"), timed([entry("k", seconds)], case="256", work=1.1)
    model = pd.concat([modelled("250", k=0.1), modelled("256", conflict=0.9, k=misses)])
    result = Comparison(pd.concat([near.samples, exact.samples], ignore_index=True))
    explanation = why.conflict(result, model, [Case("250", ()), Case("256", ())], among=["k"])
    assert all(phrase in explanation for phrase in said)


@pytest.mark.parametrize(("power", "said"), [(1, "Padding accounts"), (-1, "fill and clock disagree")])
def test_padding_is_blamed_only_if_it_costs(power, said):
    fills = pd.DataFrame({"case": ["n = 9"], 2: [0.5], 16: [0.25]})
    assert said in readings.padding(timed(BLOCKS, power), fills, [Case("n = 9", ())])


@pytest.mark.parametrize(("power", "said"), [(1, "Balance accounts"), (-1, "does not account")])
def test_balance_is_credited_only_if_it_pays(power, said):
    spans = [("static", 0, 0.95), ("static", 1, 0.05), ("dynamic", 0, 0.5), ("dynamic", 1, 0.5)]
    turns = pd.DataFrame(spans, columns=["schedule", "thread", "blocks"]).assign(case="n = 9")
    assert said in readings.balance(timed(SCHEDULES, power), turns, ["n = 9"])


@pytest.mark.parametrize(
    ("power", "launch", "said"),
    [(1, 1e-6, "nothing holds them back"), (0, 0.5, "accounts for much"), (0, 1e-6, "not the cause")],
)
def test_threads_are_explained_by_their_cost(power, launch, said):
    launches = timed([entry("idle", launch, threads=t) for t in (1, 2, 4)])
    model = modelled(Gustavson=0.1).assign(level="L2")
    assert said in readings.threads(timed(THREADS, power), "Gustavson", launches, model, "n = 9")
