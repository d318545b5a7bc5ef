"""One experiment's own figures, read from its side of a comparison."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from opik_verify_nb.analysis.statistics import Z_95
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.info import Info
from opik_verify_nb.evidence.outcomes import passing
from opik_verify_nb.evidence.schema import SIDES, TEXT
from opik_verify_nb.gate.criteria.budgets import COST, LATENCY, Budget, budgets_of
from opik_verify_nb.gate.paired import paired_means

# Each has the columns NAME, NAME_low and NAME_high.
FIGURES = ("pass_rate", "p90", "cost")
_NONE = (np.nan, np.nan, np.nan)


@dataclass(frozen=True, eq=False)
class Results:
    """One side of a comparison."""

    comparison: Comparison
    side: str

    @property
    def info(self) -> Info:
        return self.comparison.pair.experiments[SIDES.index(self.side)].info

    @property
    def latency(self) -> Budget:
        """How its durations are read and written: in milliseconds, or with no unit."""
        return budgets_of(self.comparison.pair)[0]

    @cached_property
    def passed(self) -> pd.Series:
        """By `item_id`: 1 for a pass, 0 for a fail, and missing where there is no result."""
        items = self.comparison.items
        values = items[f"{self.side}_passed"].to_numpy(float, na_value=np.nan)
        return pd.Series(values, ids_of(items))

    @cached_property
    def scores(self) -> dict[str, pd.Series]:
        """Each numeric score's mean by `item_id`."""
        rows = self.comparison.item_scores
        rows = rows[rows["label"].isna() & rows[self.side].notna()]
        return {
            str(name): pd.Series(own[self.side].to_numpy(), ids_of(own))
            for name, own in rows.groupby("check")
        }

    def score_means(self) -> dict[str, tuple[float, float, float]]:
        """Each score's mean and 95% interval. A score of the whole experiment has no interval."""
        whole = {
            f"{name} (experiment)" if name in self.scores else name: (value, np.nan, np.nan)
            for name, value in self.info.scores.items()
        }
        return {name: _mean(each.to_numpy()) for name, each in self.scores.items()} | whole

    def figures(self, like: Results) -> dict[str, float]:
        """`items` scored, and `FIGURES` with 95% intervals.

        Latency and cost are missing unless they were measured as those of `like` were.
        """
        comparison, own, other = self.comparison, self.info, like.info
        # With scores alone only a crash on both sides is a result, and that makes no pass rate.
        items = 0 if comparison.scores_only else int(comparison.scored.sum())
        found = {"pass_rate": _wilson(int(passing(comparison.items, self.side).sum()), items)}
        if len({own.measured, other.measured} - {None}) < 2:
            headers = {(info.duration_header or "").casefold() for info in (own, other)}
            found["p90"] = _p90(*self._measured(like.latency)) if len(headers) == 1 else _NONE
            found["cost"] = _cost(*self._measured(COST))
        return {"items": items} | {
            f"{name}{end}": value
            for name in FIGURES
            for end, value in zip(("", "_low", "_high"), found.get(name, _NONE), strict=True)
        }

    def _measured(self, budget: Budget) -> tuple[np.ndarray, np.ndarray]:
        """The values of the runs that really measured it, and the code of each run's item."""
        runs = self.comparison.runs
        values = budget.values(runs).to_numpy()
        kept = (runs["side"] == self.side).to_numpy() & np.isfinite(values)
        return values[kept], runs["item_id"].array.codes[kept]


def ids_of(rows: pd.DataFrame) -> pd.Index:
    """The rows' ids as text, since each comparison has categories of its own."""
    ids = rows["item_id"].array
    return pd.Index(ids.categories.array.take(ids.codes), dtype=TEXT, name="item_id")


def side_by_side(columns: list[pd.Series]) -> pd.DataFrame:
    """Series by `item_id` as columns numbered from 0, over the items of any."""
    known = [column for column in columns if len(column)]
    ids = known[0].index if known else pd.Index([], dtype=TEXT)
    for column in known[1:]:
        ids = ids if ids.equals(column.index) else ids.union(column.index)
    aligned = {at: column.reindex(ids).to_numpy(float) for at, column in enumerate(columns)}
    return pd.DataFrame(aligned, ids.rename("item_id"))


def paired_change(rows: pd.DataFrame) -> pd.Series:
    """`paired_means` of all rows. Rounded, so that the order of a sum cannot part equal means."""
    return paired_means(rows.round(12), pd.Series(0, rows.index)).iloc[0]


def _wilson(passes: int, items: int) -> tuple[float, float, float]:
    if not items:
        return _NONE
    centre = passes + Z_95**2 / 2
    reach = Z_95 * np.sqrt(passes * (items - passes) / items + Z_95**2 / 4)
    low, high = np.clip(np.array([centre - reach, centre + reach]) / (items + Z_95**2), 0, 1)
    return passes / items, low, high


def _mean(values: np.ndarray) -> tuple[float, float, float]:
    mean, size = float(values.mean()), len(values)
    reach = stdtrit(size - 1, 0.975) * values.std(ddof=1) / np.sqrt(size) if size > 1 else np.nan
    return mean, mean - reach, mean + reach


def _p90(values: np.ndarray, items: np.ndarray) -> tuple[float, float, float]:
    """The interval lies between two quantiles. Items count, as the runs of one are alike."""
    if not values.any():
        return _NONE
    reach = Z_95 * np.sqrt(0.9 * 0.1 / len(np.unique(items)))
    low, high = np.quantile(values, [max(0.9 - reach, 0), min(0.9 + reach, 1)])
    return LATENCY.summarise(values), low, high


def _cost(values: np.ndarray, items: np.ndarray) -> tuple[float, float, float]:
    if not values.any():
        return _NONE
    mean, _, high = _mean(pd.Series(values).groupby(items).mean().to_numpy())
    cost = COST.summarise(values)
    return cost, np.maximum(cost - (high - mean), 0), cost + (high - mean)
