import numpy as np
import pytest

from labkit.measure import ceilings
from labkit.runtime.memory import aligned
from labkit.tuned.gemm import MR, VECTORS
from labkit.tuned.packing import Format


def test_the_compute_loop_does_the_work_that_it_is_credited_with():
    form = Format(np.float32)
    sums = np.zeros((3, MR * VECTORS * form.lanes), np.float32)
    ceilings._outer_products(form)(np.ones(MR * ceilings.DEPTH, np.float32), sums, (0, 3))
    assert (sums == ceilings.DEPTH).all()


def test_the_streaming_loop_reads_and_writes_everything():
    source, target = (aligned([(count + 1) * ceilings.STEP], np.int64) for count in (96, 48))
    source[:], target[:] = 1, 0
    ceilings._stream(source, target, 3, (0, 3))
    assert target.all()
    assert target[-1] == 96


def test_rates_are_work_over_time(monkeypatch):
    monkeypatch.setattr(ceilings, "_best_seconds", lambda job, threads: 2.0)
    assert ceilings.bandwidth(3000, 1000) == 2000
    per_word = 64 * MR * VECTORS * ceilings.DEPTH
    assert ceilings.compute(np.float64) == pytest.approx(per_word * Format(np.float64).lanes)
