import multiprocessing
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from labkit.runtime import cpu, native
from labkit.runtime import team as teams
from labkit.runtime.jit import Constant, kernel
from labkit.runtime.job import Job
from labkit.runtime.team import team


@kernel
def tally(counts, rows):
    for i in range(*rows):
        counts[i] += 1


@kernel
def wait_for_the_rest(done, rows):
    """Item 0 ends only after all the others, or after ten seconds."""
    deadline = native.clock() + 10**10
    for i in range(*rows):
        while i == 0 and native.peek(done, 0) < done[1] and native.clock() < deadline:
            native.pause()
        if i:
            native.fetch_add(done, 0, 1)


@kernel
def fail_at(bad, rows):
    if rows[0] <= bad < rows[1]:
        raise ValueError("a bad row")


def counted(count, threads, schedule="static", chunk=1, times=1):
    counts = np.zeros(count, np.int64)
    Job(tally, (counts,), count, chunk).run(threads, schedule, times)
    return counts.tolist()


@pytest.mark.parametrize("schedule", ["static", "dynamic"])
@pytest.mark.parametrize("threads", [1, 2, 3, 16])
@pytest.mark.parametrize(("count", "chunk"), [(0, 1), (1, 1), (5, 1), (100, 1), (100, 8), (7, 50)])
def test_every_item_is_done_once_each_time(count, chunk, threads, schedule):
    assert counted(count, threads, schedule, chunk, times=50) == [50] * count


def test_a_static_schedule_gives_equal_spans_to_real_threads():
    turns = Job(tally, (np.zeros(64, np.int64),), 64).timeline(16, "static")
    assert [(turn.thread, turn.start, turn.stop) for turn in turns] == [
        (t, 4 * t, 4 * t + 4) for t in range(16)
    ]
    assert all(0 <= turn.began <= turn.ended for turn in turns)


def test_spans_are_whole_chunks():
    turns = Job(tally, (np.zeros(50, np.int64),), 50, chunk=8).timeline(3, "static")
    assert [(turn.start, turn.stop) for turn in turns] == [(0, 24), (24, 40), (40, 50)]


@kernel
def sign(done, who, rows):
    wait_for_the_rest(done, rows)
    who[rows[0] : rows[1]] = native.thread_id()


def test_a_dynamic_schedule_leaves_the_rest_to_whoever_is_free():
    who = np.zeros(20, np.int64)
    Job(sign, (np.array([0, 19]), who), 20).run(2, "dynamic")
    assert len(set(who[1:])) == 1
    assert who[0] != who[1]


@pytest.mark.parametrize("bad", [0, 9])
@pytest.mark.parametrize("threads", [1, 2])
def test_an_exception_reaches_the_caller_and_the_team_goes_on(threads, bad):
    with pytest.raises(ValueError, match="a bad row"):
        Job(fail_at, (bad,), 10).run(threads)
    assert len({turn.thread for turn in Job(fail_at, (-1,), 10).timeline(2, "static")}) == 2


def test_several_python_threads_can_call_at_once():
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda count: counted(count, 3, "dynamic", times=200), range(50, 70))
    assert list(results) == [[200] * count for count in range(50, 70)]


@pytest.mark.skipif(sys.platform != "linux" or cpu.cores() < 2, reason="needs Linux and a core to spare")
def test_the_first_worker_keeps_off_the_callers_core(monkeypatch):
    usable = os.sched_getaffinity(0)
    for core in min(usable), max(usable):
        monkeypatch.setattr(teams, "CURRENT_CORE", lambda core=core: core)
        team(len(usable) + 1)
        first, last = teams._staff.workers[0], teams._staff.workers[-1]
        assert os.sched_getaffinity(first) == usable - {core}
        assert os.sched_getaffinity(last) == os.sched_getaffinity(0) == usable


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_hires_its_own_team():
    counted(10, 2)
    child = multiprocessing.get_context("fork").Process(target=lambda: os._exit(sum(counted(42, 2))))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 42


@pytest.mark.parametrize(("threads", "error"), [(0, ValueError), (10**6, ValueError), (2.5, TypeError)])
def test_bad_thread_counts_are_refused(threads, error):
    with pytest.raises(error, match="threads"):
        team(threads)


def test_a_constant_is_known_to_the_compiler():
    @kernel
    def fill(out, value, rows):
        out[:] = value

    out = np.zeros(1)
    for value in (3, 5):
        Job(fill, (out, Constant(value)), 1).run()
        assert out[0] == value
    assert [signature[1].literal_value for signature in fill.signatures] == [3, 5]
