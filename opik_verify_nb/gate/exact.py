"""The exact tests that criteria use. The item is the unit, and runs are nested in items."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import bdtr, betaln, logsumexp

from opik_verify_nb.evidence.arrays import Floats
from opik_verify_nb.evidence.outcomes import runs_scored
from opik_verify_nb.evidence.schema import SIDES


def run_counts(items: pd.DataFrame) -> pd.DataFrame:
    """What the tests read: each side's scored runs, under its name, and its `_passed` runs.

    A crash of the baseline is no evidence, and an item's parts are one run between them.
    """
    runs = {side: runs_scored(items, side) for side in SIDES}
    runs["baseline"] -= items["baseline_runs_crashed"]
    runs |= {f"{side}_passed": items[f"{side}_runs_passed"] for side in SIDES}
    if (parts := items["parts"]).any():
        known = {side: items[f"{side}_passed"].notna() for side in SIDES}
        known["baseline"] &= items["baseline_runs_crashed"] == 0
        for side in SIDES:
            passed = items[f"{side}_passed"].fillna(False).astype(int)
            runs[side] = runs[side].mask(parts, known[side].astype(int))
            runs[f"{side}_passed"] = runs[f"{side}_passed"].mask(parts, passed)
    return pd.DataFrame(runs)


def sign_test(fixes: ArrayLike, regressions: ArrayLike) -> Floats:
    """The exact two-sided p of so uneven a split of the flips; 1 where there are none."""
    flips = np.add(fixes, regressions)
    p = 2 * bdtr(np.minimum(fixes, regressions), flips, 0.5)
    # The evenest splits give exactly 1, which rounding would miss.
    return np.where(np.abs(np.asarray(fixes, float) - np.asarray(regressions, float)) <= 1, 1.0, p)


def fisher_fall(runs: pd.DataFrame) -> pd.Series:
    """For each row of `run_counts`, the one-sided Fisher p of so few candidate passes."""
    if runs.empty:
        return pd.Series(index=runs.index, dtype=float)
    kind, kinds = kinds_of(runs)
    passes, log_pmf = passes_by_chance(kinds)
    p = (np.exp(log_pmf) * (passes <= _column(kinds["candidate_passed"]))).sum(axis=1)
    return pd.Series(np.minimum(1.0, p)[kind], runs.index)


def stratified_tails(runs: pd.DataFrame) -> tuple[float, float]:
    """The exact chance of so few, and of so many, candidate passes over all items.

    Given an item's total passes, the candidate's share is hypergeometric.
    """
    runs = runs[can_vary(runs)]
    if runs.empty:
        return 1.0, 1.0
    kind, kinds = kinds_of(runs)
    sizes, (passes, log_pmf) = np.bincount(kind), passes_by_chance(kinds)
    observed = int(runs["candidate_passed"].sum() - sizes @ passes[:, 0])
    return _tails_of_sum(log_pmf, sizes, observed)


def falls_tail(runs: pd.DataFrame) -> tuple[int, float]:
    """The runs lost by the items that fell, and the exact chance that permuting loses as many.

    Gains count as nothing, so they cannot hide a fall elsewhere.
    """
    runs = runs[can_vary(runs)]
    if runs.empty:
        return 0, 1.0
    kind, kinds = kinds_of(runs)
    sizes, (passes, log_pmf) = np.bincount(kind), passes_by_chance(kinds)
    observed = int(sizes @ runs_lost(kinds, _column(kinds["candidate_passed"]))[:, 0])
    lost = runs_lost(kinds, passes)
    chances = np.zeros((len(kinds), lost.max() + 1))
    np.add.at(chances, (np.arange(len(kinds))[:, None], lost), np.exp(log_pmf))
    with np.errstate(divide="ignore"):
        return observed, _tails_of_sum(np.log(chances), sizes, observed)[1] if observed else 1.0


def runs_lost(runs: pd.DataFrame, passes: np.ndarray) -> np.ndarray:
    """For each row of `run_counts`, the runs that it lost were the candidate to hold `passes`."""
    total = _column(runs["baseline_passed"] + runs["candidate_passed"])
    scale = _column(runs["candidate"]) / np.maximum(_column(runs["baseline"]), 1)
    return np.maximum(np.rint((total - passes) * scale) - passes, 0).astype(int)


def _tails_of_sum(log_pmf: Floats, sizes: np.ndarray, observed: int) -> tuple[float, float]:
    """The chance that a sum is at most, and at least, `observed`.

    The sum has `sizes` terms of each row of `log_pmf`, whose columns are the values from 0 up. It
    is found by FFT, whose rounding would swamp a far tail; so the distribution is first tilted
    until it centres on the observed sum, and the tilt is undone on that tail alone.
    """
    steps = np.arange(log_pmf.shape[1])

    def tilted(slope: float) -> Floats:
        weights = log_pmf + slope * steps
        weights = np.exp(weights - weights.max(axis=1, keepdims=True))
        return weights / weights.sum(axis=1, keepdims=True)

    # Any slope gives the exact tail; a rough one is enough to keep its digits.
    low, high = -40.0, 40.0
    for _ in range(24):
        slope = (low + high) / 2
        low, high = (slope, high) if sizes @ (tilted(slope) @ steps) < observed else (low, slope)
    pmf = tilted(slope)
    spread = np.sqrt(abs(sizes @ (pmf @ steps**2 - (pmf @ steps) ** 2)))
    # The FFT wraps around, which is harmless this many standard deviations out.
    width = 2 ** int(np.ceil(np.log2(40 * spread + 2 * len(steps) + 128)))
    sums = np.fft.irfft(np.prod(np.fft.rfft(pmf, width) ** sizes[:, None], axis=0), width)
    outward = np.arange(width // 2) * (1 if slope > 0 else -1)
    scale = np.exp(sizes @ logsumexp(log_pmf + slope * steps, axis=1) - slope * observed)
    terms = scale * sums[(observed + outward) % width] * np.exp(-slope * outward)
    far, near = (float(np.clip(p, 0, 1)) for p in (terms.sum(), 1 - terms[1:].sum()))
    return (near, far) if slope > 0 else (far, near)


def can_vary(runs: pd.DataFrame) -> pd.Series:
    """The rows of `run_counts` that a permutation of the runs between the sides can change."""
    passes = runs["baseline_passed"] + runs["candidate_passed"]
    both = (runs["baseline"] > 0) & (runs["candidate"] > 0)
    return both & (passes > 0) & (passes < runs["baseline"] + runs["candidate"])


def kinds_of(rows: pd.DataFrame) -> tuple[np.ndarray, pd.DataFrame]:
    """Each row's number among the distinct rows, and those rows. Items share a few dozen."""
    kind = rows.groupby(list(rows)).ngroup().to_numpy()
    return kind, rows.iloc[np.unique(kind, return_index=True)[1]].reset_index(drop=True)


def passes_by_chance(runs: pd.DataFrame) -> tuple[np.ndarray, Floats]:
    """For each row of `run_counts`, the passes that the candidate could hold, from the fewest up,
    and the hypergeometric log chance of each when the runs are permuted between the sides.
    """
    before, after = (_column(runs[side]) for side in SIDES)
    passes = _column(runs["baseline_passed"] + runs["candidate_passed"])
    least, most = np.maximum(0, passes - before), np.minimum(after, passes)
    counts = least + np.arange((most - least).max() + 1)
    passed = np.minimum(counts, most)
    ways = _log_choose(after, passed) + _log_choose(before, passes - passed)
    return counts, np.where(counts > most, -np.inf, ways - _log_choose(before + after, passes))


def _column(values: pd.Series) -> np.ndarray:
    return values.to_numpy()[:, None]


def _log_choose(n: np.ndarray, k: np.ndarray) -> Floats:
    # Not `scipy.stats.hypergeom`: importing that package takes longer than a whole verdict.
    return -np.log1p(n) - betaln(n - k + 1, k + 1)
