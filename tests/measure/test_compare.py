"""These tests give the timer a clock that only candidates move, so that none depends on the machine."""

import ctypes
import io
import itertools
import re
from types import SimpleNamespace

import numba
import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_info

import labkit as lk
from labkit.measure import timing
from labkit.runtime import cpu
from labkit.textbook import gemm

A = np.arange(12, dtype=np.int32).reshape(3, 4)
B = np.arange(20, dtype=np.int32).reshape(4, 5)


@pytest.fixture
def taking(monkeypatch):
    """taking(seconds, ...) is a function whose calls take those times in turn. `taking.log` lists calls."""
    now = [0.0]

    def make(*seconds, name="", first=0):
        durations = itertools.chain([first or seconds[0]], itertools.cycle(seconds))

        def function(*args):
            now[0] += next(durations)
            make.log.append(name)
            return 1

        return function

    make.log = []
    clock = SimpleNamespace(perf_counter=lambda: now[0], process_time=lambda: 0, thread_time=lambda: 0)
    monkeypatch.setattr(timing, "time", clock)
    return make


def test_the_faster_wins_with_its_mean_and_rate(taking):
    result = lk.compare({"slow": taking(0.02), "fast": taking(0.01)}, work=100)
    assert (result.winner, result.leaders) == ("fast", ["fast"])
    assert result.summary["mean"].tolist() == pytest.approx([0.02, 0.01])
    assert result.summary.rate.tolist() == pytest.approx([5000, 10000])
    assert len(result.samples) == 18
    assert "fast wins" in repr(result)


def test_close_leaders_tie(taking):
    result = lk.compare({"a": taking(0.0100), "b": taking(0.0102), "c": taking(0.02)})
    assert (result.winner, result.leaders) == (None, ["a", "b"])


def test_a_slow_first_call_is_not_timed(taking):
    assert lk.compare({"f": taking(0.001, first=30)}).samples.seconds.max() == pytest.approx(0.001)


def test_candidates_take_turns_and_marks_come_after(taking):
    functions = {name: taking(0.11, name=name) for name in "abc"}
    result = lk.compare(functions, marks={"mark": taking(0.1001, name="mark")})
    contest = taking.log[4 : taking.log.index("mark", 4)]  # after each has been checked
    assert [sorted(contest[i : i + 3]) for i in range(0, len(contest), 3)] == [["a", "b", "c"]] * 10
    assert sorted(result.leaders) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("seconds", "repeats", "count"), [(60, 9, 3), (0.2, 9, 9), (0.2, 1, 3), (0.2, 20, 20)]
)
def test_how_many_samples(taking, seconds, repeats, count):
    assert len(lk.compare({"f": taking(seconds)}, repeats=repeats).samples) == count


def test_noise_takes_more_samples_and_is_flagged(taking):
    summary = lk.compare({"noisy": taking(0.01, 0.03), "steady": taking(0.01)}).summary
    assert summary.samples.tolist() == [27, 27]
    assert summary.noisy.tolist() == [True, False]


def test_short_calls_are_batched(taking):
    samples = lk.compare({"f": taking(1e-6)}).samples
    assert (samples.calls * samples.seconds >= timing.BATCH_SECONDS).all()
    assert samples.seconds.tolist() == pytest.approx([1e-6] * 9)


def test_a_wrong_result_is_an_error_before_anything_is_timed(taking):
    with pytest.raises(lk.WrongResult, match="'bad' is wrong"):
        lk.compare({"good": taking(1, name="good"), "bad": lambda: 2})
    assert taking.log == ["good"]


@pytest.mark.parametrize(
    ("got", "expect", "message"),
    [
        (A + (A == 6), A, "1 of 12 elements: the first, at [1, 2], is 7 and should be 6"),
        (A.T, A, "shape (4, 3), not (3, 4)"),
        (None, A, "returned nothing"),
        (np.array([1, np.nan]), np.array([1.0, 2.0]), "is nan"),
        (np.array([1, 5.0]), np.array([1, np.inf]), "should be inf"),
        (np.float32([1.001]), np.array([1.0]), "is 1.001"),
        (np.array([2**62 + 1]), np.array([2**62]), "wrong"),
        (np.float32([1e7] + [0] * 99), np.float32([1e7] + [1] * 99), "99 of 100"),
        (np.float16([0.1]), np.array([0.1]), "should be 0.1"),
        ((A, A + 1), (A, A), "wrong"),
        (A, lambda got: got.sum() < 0, "refused"),
    ],
)
def test_wrong_results_are_described(got, expect, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        lk.compare({"f": lambda: got}, expect=expect)


def test_rounding_and_matching_non_finite_values_pass():
    expect = np.array([1, 1, 1e-9, np.nan, np.inf])
    assert (
        lk.compare({"f": lambda: np.float32([1.000001, 1, 0, np.nan, np.inf])}, expect=expect).winner == "f"
    )
    assert lk.compare({"f": lambda: expect * 1.01}, expect=expect, rtol=0.02).winner == "f"


def test_a_candidate_may_not_change_its_input():
    with pytest.raises(lk.WrongResult, match="changed argument 1"):
        lk.compare({"f": lambda x: np.negative(x, out=x)}, A.copy(), expect=-A)


def test_kernels_repeat_in_compiled_code_and_phases_add_up():
    candidates = {"plain": gemm.inner, "two": lk.Candidate(phases=gemm.plan_inner_preferred, threads=2)}
    samples = lk.compare(candidates, A, B, expect=A @ B, repeats=3).samples.set_index("candidate")
    assert samples.calls["plain"].min() > 1
    two = samples.loc["two"]
    np.testing.assert_allclose(two["phase transpose"] + two["phase multiply"], two.seconds)


def test_a_users_function_may_fill_an_output():
    @numba.njit
    def mine(a, b, c):
        for i, k, j in np.ndindex(*a.shape, b.shape[1]):
            c[i, j] += a[i, k] * b[k, j]

    def in_c(a, b, c):
        ctypes.memmove(c.ctypes.data, (product := a @ b).ctypes.data, product.nbytes)

    assert set(lk.compare({"mine": mine, "C": in_c}, A, B, expect=A @ B, repeats=3).contest) == {"mine", "C"}
    with pytest.raises(lk.WrongResult, match="is 0 and should be 70"):
        lk.compare({"idle": lambda a, b, c: None}, A, B, expect=A @ B)


def test_all_candidates_fill_the_same_aligned_array():
    addresses = set()

    def copy(x, out):
        addresses.add(out.ctypes.data)
        out += x

    lk.compare({"one": copy, "other": copy}, A, expect=A, repeats=3)
    assert [address % 64 for address in addresses] == [0]


def test_an_output_can_hold_what_is_expected():
    assert lk.compare({"f": lambda x, out: np.divide(x, 2, out)}, A, expect=A / 2, repeats=3).winner == "f"


def test_a_users_stray_index_is_an_error():
    @lk.kernel
    def stray(a, b, c, rows):
        c[rows[1] * 10**9, 0] = 1

    with pytest.raises(IndexError):
        lk.compare({"stray": stray}, A, B, expect=A @ B)


def test_samples_give_the_same_verdict_after_a_trip_through_csv(taking):
    result = lk.compare({"slow": taking(0.02), "fast": taking(0.01)})
    again = lk.Comparison(pd.read_csv(io.StringIO(result.samples.to_csv(index=False))))
    assert (again.winner, list(again.summary.candidate)) == ("fast", ["slow", "fast"])


def test_a_sweep_varies_what_each_candidate_leaves_open():
    candidates = {"plain": lk.Candidate(gemm.gustavson, threads=1), "tiled": gemm.tiled_gustavson}
    case = lk.Case("small", (A, B), A @ B, marks={"NumPy": np.matmul}, facts={"n": 3})
    result = lk.sweep(candidates, [case], tile=[2, 4], threads=[1, 200], repeats=3, budget=0)
    assert list(result.where(mark=False).summary.candidate) == [
        "plain",
        *(f"tiled (tile {tile}, {threads})" for tile in (2, 4) for threads in ("1 thread", "200 threads")),
    ]
    assert set(result.where(mark=True).samples.threads) == {1, min(200, cpu.cores())}
    assert set(result.on(1).contest) == {"plain", "tiled (tile 2)", "tiled (tile 4)"}
    assert set(result.samples.n) == {3}


def test_a_function_and_its_blas_get_the_thread_count():
    def counts(threads):
        return threads, max(pool["num_threads"] for pool in threadpool_info())

    assert lk.compare({"f": lk.Candidate(counts, threads=1)}, expect=(1, 1), repeats=3).winner == "f"


@pytest.mark.parametrize(
    ("grid", "message"),
    [({"tile": [0]}, "tile"), ({"tile": []}, "no values"), ({"tile": 2, "tiles": 2}, "no candidate has")],
)
def test_bad_grids_are_refused(grid, message):
    with pytest.raises(ValueError, match=message):
        lk.sweep({"tiled": gemm.tiled_gustavson}, [lk.Case("", (A, B), A @ B)], **grid)
