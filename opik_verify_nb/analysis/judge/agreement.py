"""How well the judge agrees with people, from labels on all, some or a stratified sample of items.

Intervals come from a Bayesian bootstrap of whole items within each stratum, so that an item's
sides and runs are not taken as independent. No resample holds an error that the labels happened to
miss, so each bound adds one more item, as unfavourable to that bound as any item could be. With
one label an item and no strata, that is the Clopper-Pearson interval.

Weighted counts are unbiased, but a ratio of them is not: on a small sample it flatters the
true-negative rate. The stratified jackknife takes that bias out.
"""

import numpy as np
import pandas as pd

from opik_verify_nb.evidence.arrays import Floats, Ints

MEASURES = ("agreement", "kappa", "true_positive_rate", "true_negative_rate")
ESTIMATES = [f"{name}{end}" for name in MEASURES for end in ("", "_low", "_high")]
_DRAWS = 10_000


def estimates(labels: pd.DataFrame, sizes: pd.DataFrame | None = None) -> dict[str, float]:
    """`ESTIMATES`, with 95% intervals. A measure that the labels do not define is missing.

    Args:
        labels: A row per decision: `item_id`, `judge`, `people` and, with `sizes`, `stratum`.
        sizes: By stratum, the `items` that it has and how many of them were `drawn`.
    """
    if labels.empty:
        return dict.fromkeys(ESTIMATES, np.nan)
    judge, people = labels["judge"].astype(bool), labels["people"].astype(bool)
    cells = pd.DataFrame(
        {"tp": judge & people, "fn": ~judge & people, "fp": judge & ~people, "tn": ~judge & ~people}
    )
    stratum = pd.Series(0, labels.index) if sizes is None else labels["stratum"]
    items = cells.groupby([stratum, labels["item_id"]]).sum()

    random = np.random.default_rng(0)
    totals, draws, heaviest = np.zeros(4), np.zeros((_DRAWS, 4)), []
    strata = []
    for name, own in items.groupby(level=0):
        weight = 1 if sizes is None else sizes["items"][name] / sizes["drawn"][name]
        alike = own.value_counts().sort_index()
        counts = np.array(alike.index.tolist()) * weight
        shares = random.gamma(alike.to_numpy(), size=(_DRAWS, len(alike)))
        if sizes is not None:
            # How many items a stratum has is known, and does not vary between resamples.
            shares *= len(own) / shares.sum(axis=1, keepdims=True)
            strata.append((counts, alike.to_numpy(), 1 - 1 / weight))
        totals += alike.to_numpy() @ counts
        draws += shares @ counts
        heaviest.append(counts)
    one_more = random.exponential(size=(_DRAWS, 1))
    worst, best = _extreme_items(np.concatenate(heaviest), sampled=sizes is not None)

    values = _measures(totals) - sum(_bias(totals, *stratum) for stratum in strata)
    values = values.clip([0, -1, 0, 0], 1)
    lows, highs = (
        np.quantile([_measures(draws + one_more * item) for item in each], share, axis=2)
        for each, share in ((worst, 0.025), (best, 0.975))
    )
    bounds = np.minimum(lows.min(axis=0), values), np.maximum(highs.max(axis=0), values)
    return dict(zip(ESTIMATES, np.column_stack([values, *bounds]).ravel().tolist(), strict=True))


def _bias(totals: Floats, counts: Floats, items: Ints, unlabelled: float) -> Floats:
    """One stratum's part of the bias. Each row of `counts` is that of so many `items`."""
    size = items.sum()
    if size < 2:
        return np.zeros(len(MEASURES))
    one_left_out = totals + (items @ counts - size * counts) / (size - 1)
    shifts = np.nan_to_num(_measures(one_left_out.round(9)) - _measures(totals)[:, None])
    return unlabelled * (size - 1) / size * (shifts @ items)


def _extreme_items(counts: Floats, sampled: bool) -> tuple[Floats, Floats]:
    """The heaviest item that the judge could have got all wrong, and all right, in either way."""
    passes, fails = (counts[:, [0, 2]].sum(axis=1).max(), counts[:, [1, 3]].sum(axis=1).max())
    if not sampled:
        # Nothing shows that an unlabelled item's result is one that has been seen.
        passes = fails = max(passes, fails)
    worst = np.array([[0, fails, 0, 0], [0, 0, passes, 0]])
    return worst, np.array([[passes, 0, 0, 0], [0, 0, 0, fails]])


def _measures(cells: Floats) -> Floats:
    """`MEASURES` of each table, whose four cells are the last axis."""
    tp, fn, fp, tn = cells.T
    chance = (tp + fp) * (fp + tn) + (tp + fn) * (fn + tn)
    with np.errstate(invalid="ignore"):
        agreement = (tp + tn) / (tp + fn + fp + tn)
        return np.array(
            [agreement, 2 * (tp * tn - fn * fp) / chance, tp / (tp + fn), tn / (tn + fp)]
        )
