import numpy as np
import pytest
from scipy import stats

from labkit.measure import verdict


def noisy(mean, count=9, spread=0.02, seed=0):
    return mean * np.random.default_rng(seed).lognormal(0, spread, count)


def test_the_test_is_welchs_on_logarithms():
    fast, slow = noisy(1, 5, 0.1), noisy(1.2, 9, 0.03, seed=1)
    p = stats.ttest_ind(np.log(fast), np.log(slow), equal_var=False).pvalue
    most = int(0.05 / p)  # comparisons that this p survives
    assert verdict.gap(fast, slow, most).faster
    assert verdict.gap(slow, fast, most).slower
    assert not verdict.gap(fast, slow, most + 1).real


def test_the_interval_is_students():
    times = noisy(1, 6, 0.1)
    low, high = stats.t.interval(0.95, 5, 0, stats.sem(np.log(times)))
    assert verdict.margin(times) == pytest.approx(np.exp(high)) == np.exp(-low)


@pytest.mark.parametrize(("ratio", "real"), [(1.0, False), (1.025, False), (1.035, True)])
def test_a_gap_must_be_three_percent_however_steady(ratio, real):
    assert verdict.gap(np.ones(9), np.full(9, ratio)).real == real


def test_twofold_wins_on_three_noisy_samples_in_a_large_field():
    assert verdict.gap(np.array([0.8, 1.0, 1.2]), np.array([1.6, 2.0, 2.5]), comparisons=24).faster


def test_one_outlier_decides_nothing():
    assert not verdict.gap(np.ones(9), np.append(noisy(0.9, 8), 20)).real


def test_equal_candidates_tie_and_a_fifth_is_found():
    trials = [(noisy(1, 9, 0.06, 2 * seed), noisy(1, 9, 0.06, 2 * seed + 1)) for seed in range(400)]
    assert np.mean([verdict.gap(a, b).real for a, b in trials]) < 0.06
    assert np.mean([verdict.gap(a, 1.2 * b).faster for a, b in trials]) > 0.99
