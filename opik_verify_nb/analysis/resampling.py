"""Latency and cost when the items are drawn again, or swap sides.

A side is reduced to a row of sums for each item, so that a thousand trials are one product of
matrices. A large suite has a row for each of `BLOCKS` random blocks of items instead.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from opik_verify_nb.evidence.arrays import Floats, Ints
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.gaps import Fact
from opik_verify_nb.evidence.schema import SIDES
from opik_verify_nb.gate.criteria.budgets import Budget, budgets_of

RATIOS = ["name", "baseline", "candidate", "ratio", "ratio_low", "ratio_high", "approximate"]
TRIALS = 1000
BLOCKS = 500
FEWEST_ITEMS = 10
_MOST_COUNTS = 100_000
_DRIFT_ERRORS = 2.5
# A limit that allowed for a wider drift between whole runs would let a figure double unseen.
MOST_DRIFT = 1.5


@dataclass(frozen=True, eq=False)
class Sums:
    """One budget's figure on two sides, in a form that can be resampled.

    Attributes:
        sides: For each side, a row per item or block. Rows may be added.
        figure: The figure of each row of such sums; missing where it has no runs.
        observed: Each side's own figure.
        items: The fewest items that carry a value on a side.
    """

    sides: tuple[Floats, Floats]
    figure: Callable[[Floats], Floats]
    observed: tuple[float, float]
    items: int
    approximate: bool


def ratio_intervals(comparison: Comparison) -> pd.DataFrame:
    """A row for p90 latency and for mean cost, where both sides have them.

    The 95% interval of the ratio is a percentile bootstrap over items, and is missing for fewer
    than `FEWEST_ITEMS`.
    """
    rows = []
    for budget in budgets_of(comparison.pair):
        if (sums := budget_sums(comparison, budget)) is None:
            continue
        interval = _bootstrap(sums) if sums.items >= FEWEST_ITEMS else (np.nan, np.nan)
        before, after = sums.observed
        rows.append((budget.name.value, before, after, after / before, *interval, sums.approximate))
    return pd.DataFrame(rows, columns=RATIOS)


def rerun_ratios(
    pairs: Sequence[Comparison], budget: Budget, scale: float, known: bool, trials: int = TRIALS
) -> Floats | None:
    """`trials` ratios of a figure between two runs of one code, if any of `pairs` has it.

    Every item swaps its sides by the toss of a coin. Where pairs `known` to be of one code differ
    by more than that explains, whole runs drift too, as on a server that is busier at times.
    """
    rng, logs, seen = np.random.default_rng(1), [], []
    for pair in pairs:
        if (sums := budget_sums(pair, budget, levelled=True)) and max(
            sums.observed
        ) >= budget.least:
            first, second = sums.sides
            swaps = rng.integers(0, 2, (-(-trials // len(pairs)), len(first)))
            moved = swaps.astype(first.dtype) @ (second - first)
            before, after = first.sum(axis=0) + moved, second.sum(axis=0) - moved
            ratios = _divide(sums.figure(after), sums.figure(before))
            logs.append(np.log(np.where(ratios > 0, ratios, 1)))
            seen.append(np.log(sums.observed[1] / sums.observed[0]))
    if not logs:
        return None
    swapped = np.resize(np.column_stack(logs), trials)
    drifts = known and np.abs(seen).max() > _DRIFT_ERRORS * swapped.std()
    drift = np.sqrt(max(np.mean(np.square(seen)) - swapped.var(), 0)) if drifts else 0
    return np.exp(swapped * scale + rng.normal(0, drift, trials))


def unlike_ratio(pairs: Sequence[Comparison], budget: Budget) -> float | None:
    """The highest figure of some experiments over the lowest, if no one set-up would give it.

    That is past `MOST_DRIFT`, and past what their items explain. `pairs` share a baseline.
    """
    seen = [
        _carried(pairs[0], "baseline", budget),
        *(_carried(p, "candidate", budget) for p in pairs),
    ]
    figures = [f for _, values in seen if len(values) and (f := budget.summarise(values))]
    if not figures or (widest := max(figures) / min(figures)) <= MOST_DRIFT:
        return None
    if (swapped := rerun_ratios(pairs[:1], budget, 1, known=False)) is None:
        return None
    # Any two of them could have been the furthest apart.
    errors = -ndtri(ndtr(-_DRIFT_ERRORS) / math.comb(len(figures), 2))
    return float(widest) if np.log(widest) > errors * np.log(swapped).std() else None


def _bootstrap(sums: Sums) -> Floats:
    size = len(sums.sides[0])
    drawn = np.random.default_rng(0).integers(0, size, (TRIALS, size))
    drawn += size * np.arange(TRIALS)[:, None]
    weights = np.bincount(drawn.ravel(), minlength=TRIALS * size).reshape(TRIALS, size)
    before, after = (sums.figure(weights.astype(side.dtype) @ side) for side in sums.sides)
    return np.nanquantile(_divide(after, before), [0.025, 0.975])


def budget_sums(comparison: Comparison, budget: Budget, *, levelled: bool = False) -> Sums | None:
    """`None` unless both sides have a figure above zero.

    If `levelled`, the candidate's values are scaled to the baseline's median, so that a change in
    all of them is not taken for noise.
    """
    runs = [_carried(comparison, side, budget) for side in SIDES]
    if not all(len(values) for _, values in runs):
        return None
    before, after = (budget.summarise(values) for _, values in runs)
    if not before or not after:
        return None
    if levelled and all(medians := [np.median(values) for _, values in runs]):
        runs[1] = runs[1][0], runs[1][1] * (medians[0] / medians[1])
    carried = [np.bincount(item, minlength=len(comparison.items)) > 0 for item, _ in runs]
    used = np.flatnonzero(carried[0] | carried[1])
    size, items = min(len(used), BLOCKS), int(min(map(np.count_nonzero, carried)))
    block = np.zeros(len(comparison.items), np.int64)
    block[used] = np.random.default_rng(0).permutation(len(used)) % size
    runs = [(block[item], values) for item, values in runs]
    sides, figure, thinned = (
        _counts(runs, size, items) if budget.name is Fact.LATENCY else _totals(runs, size)
    )
    return Sums((sides[0], sides[1]), figure, (before, after), items, thinned or len(used) > size)


def _carried(comparison: Comparison, side: str, budget: Budget) -> tuple[Ints, Floats]:
    runs, values = comparison.runs, budget.values(comparison.runs)
    rows = (runs["side"].array == side) & values.notna().to_numpy()
    return runs["item_id"].array.codes[rows].astype(np.int64), values.to_numpy()[rows]


_Reduced = tuple[list[np.ndarray], Callable[[Floats], Floats], bool]


def _totals(runs: list[tuple[Ints, Floats]], size: int) -> _Reduced:
    """For a mean: each block's total and count."""
    sides = [
        np.column_stack([np.bincount(block, values, size), np.bincount(block, minlength=size)])
        for block, values in runs
    ]
    return sides, lambda sums: _divide(sums[:, 0], sums[:, 1]), False


def _counts(runs: list[tuple[Ints, Floats]], size: int, items: int) -> _Reduced:
    """For a p90: how many of each block's values lie at or below each step of a ladder."""
    # Ten standard errors either way: no trial's p90 falls outside.
    window = np.clip(0.9 + np.array([-3, 3]) / np.sqrt(items), 0, 1)
    pools = [np.sort(values) for _, values in runs]
    pools.append(np.sort(np.concatenate(pools), kind="stable"))
    steps, thinned, most = [pools[-1][-1:]], False, min(_MOST_COUNTS // size, 1000)
    for pool in pools:
        low, high = window * (len(pool) - 1)
        steps.append(pool[np.linspace(low, high, most).round().astype(int)])
        thinned |= bool(high - low >= most) and pool is not pools[-1]
    ladder = np.unique(np.concatenate(steps))
    sides = []
    for block, values in runs:
        # Most values lie below the ladder, and need no search.
        step, above = np.zeros(len(values), np.int64), values > ladder[0]
        step[above] = np.searchsorted(ladder, values[above])
        counts = np.bincount(block * len(ladder) + step, minlength=size * len(ladder))
        # Single precision is twice as fast, and counts exactly up to 16 million.
        sides.append(counts.reshape(size, -1).cumsum(axis=1, dtype=np.float32))

    def p90(counts: Floats) -> Floats:
        whole, part = np.divmod(0.9 * (counts[:, -1].astype(float) - 1), 1)
        low, high = ((counts > at[:, None]).argmax(axis=1) for at in (whole, whole + (part > 0)))
        return np.where(
            counts[:, -1] > 0, ladder[low] + part * (ladder[high] - ladder[low]), np.nan
        )

    return sides, p90, thinned


def _divide(above: Floats, below: Floats) -> Floats:
    return above / np.where(below > 0, below, np.nan)
