"""The statistics that are reported and never gate. Each takes arrays as well as numbers."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtr

from opik_verify_nb.evidence.arrays import Floats, Ints

ALPHA = 0.05
Z_95 = 1.959963984540054


def tango_interval(fixes: ArrayLike, regressions: ArrayLike, items: ArrayLike) -> Floats:
    """Tango's 95% score interval for a paired change in pass rate: the lows, then the highs.

    Unlike Wald's or a bootstrap's, it does not shrink to a point when nothing flips. It is
    missing where there are no items.
    """
    up, down = np.asarray(fixes, float), np.asarray(regressions, float)
    n = np.where(np.asarray(items) > 0, items, np.nan)
    observed = (up - down) / n
    inner = np.stack([observed, observed])
    outer = np.stack([observed * 0 - 1, observed * 0 + 1])
    for _ in range(40):
        change = (inner + outer) / 2
        b = (2 * n - up + down) * change - up - down
        root = np.sqrt(np.maximum(b * b + 8 * n * down * change * (1 - change), 0))
        variance = (root - b) / 2 + n * change * (1 - change)
        inside = (up - down - n * change) ** 2 <= Z_95**2 * variance
        inner, outer = np.where(inside, change, inner), np.where(inside, outer, change)
    return outer


def sign_test_mid_p(fixes: int, regressions: int) -> float:
    """The two-sided sign test with the observed split counted by half."""
    fewer, flips = min(fixes, regressions), fixes + regressions
    below = bdtr(fewer - 1, flips, 0.5) if fewer else 0.0
    return min(1.0, float(bdtr(fewer, flips, 0.5) + below))


def pass_k(passed: Ints, runs: Ints, k: int) -> float:
    """The mean chance that `k` of an item's runs all pass. Every item needs `k` runs or more."""
    chance = np.ones(len(passed))
    for drawn in range(k):
        chance *= np.maximum(passed - drawn, 0) / (runs - drawn)
    return float(chance.mean())
