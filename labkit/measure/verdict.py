"""When is one set of times really faster than another?"""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from labkit.runtime.jit import Array

ALPHA = 0.05
LEAST_GAP = 1.03
PLAIN_GAP = 2.0
STEADY, NOISY = 1.05, 1.10  # margins: past the first, take more samples; past the second, say so


class Gap(NamedTuple):
    """How a candidate compares with a baseline."""

    speedup: float  # the baseline's mean time over the candidate's
    real: bool  # large enough to matter, and too consistent to be noise

    @property
    def faster(self) -> bool:
        return self.real and self.speedup > 1

    @property
    def slower(self) -> bool:
        return self.real and self.speedup < 1

    @property
    def unclear(self) -> bool:
        """Not real, yet too wide to call the two level: the noise hides the answer."""
        return not self.real and max(self.speedup, 1 / self.speedup) > NOISY


def gap(times: Array, baseline: Array, comparisons: int = 1) -> Gap:
    """A gap is real if it is 3% or more, and significant even as one of so many `comparisons`.

    The test is Welch's, on the logarithms, with Bonferroni's correction. Three samples give it little power,
    so a twofold gap between samples that do not overlap is real regardless.
    """
    speedup = float(baseline.mean() / times.mean())
    fast, slow = (times, baseline) if speedup >= 1 else (baseline, times)
    ratio = max(speedup, 1 / speedup)
    plain = ratio >= PLAIN_GAP and fast.max() < slow.min()
    significant = _p_value(np.log(fast), np.log(slow)) < ALPHA / comparisons
    return Gap(speedup, bool(ratio >= LEAST_GAP and (plain or significant)))


def margin(times: Array) -> float:
    """The factor by which the 95% confidence interval reaches above and below the mean."""
    n = len(times)
    return float(np.exp(stdtrit(n - 1, 1 - ALPHA / 2) * np.log(times).std(ddof=1) / np.sqrt(n)))


def _p_value(low: Array, high: Array) -> float:
    """Two-sided, but above one when `low` is not the lower: an outlier may turn the means around."""
    difference = high.mean() - low.mean()
    variances = np.array([x.var(ddof=1) / len(x) for x in (low, high)])
    if not variances.any():
        return float(difference <= 0)
    freedom = variances.sum() ** 2 / (variances**2 / [len(low) - 1, len(high) - 1]).sum()
    return float(2 * stdtr(freedom, -difference / np.sqrt(variances.sum())))
