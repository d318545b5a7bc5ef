"""The change in a mean over items that both sides have. The item is the unit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from opik_verify_nb.evidence.arrays import Floats
from opik_verify_nb.evidence.schema import SIDES

# The chance that a one-sided bound is wrong.
BOUND_ERROR = 0.05
# The cube of a larger value would overflow, so a mean that has one is missing.
LARGEST = 1e100


@dataclass(frozen=True, eq=False)
class Changes:
    """The items' changes, summarised. Each field is a number, or an array by group or trial.

    Attributes:
        items: How many have a change.
        moved: How many of those changes are not 0.
        variance: Their second central moment.
        third: Their third.
    """

    items: Any
    moved: Any
    mean: Any
    variance: Any
    third: Any

    @classmethod
    def of(cls, change: pd.Series, total: Callable[[pd.Series], Any] = pd.Series.sum) -> Self:
        """From each item's change, or a missing value. `total` sums a column, as by group."""
        known = change.fillna(0)
        items, moved, *sums = (
            np.asarray(total(column), float)
            for column in (change.notna(), known != 0, known, known**2, known**3)
        )
        return cls.from_means(items, moved, *(s / np.where(items > 0, items, np.nan) for s in sums))

    @classmethod
    def from_means(cls, items: Any, moved: Any, mean: Any, squares: Any, cubes: Any) -> Self:
        variance = np.maximum(squares - mean**2, 0)
        return cls(items, moved, mean, variance, cubes - 3 * mean * variance - mean**3)

    def times(self, sign: int) -> Self:
        """The changes as gains, where `sign` is -1 if lower is better."""
        return replace(self, mean=sign * self.mean, third=sign * self.third)

    @property
    def freedom(self) -> Any:
        return np.where(self.items > 1, self.items - 1, np.nan)

    @property
    def error(self) -> Any:
        """The standard error of the mean."""
        return np.sqrt(self.variance / self.freedom)

    @property
    def p(self) -> Any:
        """The two-sided p of the paired t-test."""
        with np.errstate(divide="ignore", invalid="ignore"):
            t = np.where(self.mean == 0, 0, np.abs(self.mean / self.error))
        # However alike k changes are, chance gives them all one sign once in 2^(k-1) times.
        return np.maximum(2 * stdtr(self.freedom, -t), 2.0 ** (1 - np.clip(self.moved, 1, 1000)))

    def bounds(self, span: float) -> tuple[Any, Any]:
        """One-sided 95% bounds of the mean, where one item can change by as much as `span`.

        A t bound trusts the variance that it saw, and so proves any margin when nothing flips.
        These allow for what a small suite can miss; `docs/calibration.md` has their error rates.
        """
        items = np.where(self.items > 0, self.items, np.nan)
        t = _t_quantile(self.freedom, 1 - BOUND_ERROR)
        plain = t * self.error
        # As it would be had one more item changed by the whole span.
        padded = t * np.sqrt((self.variance + span**2 / items) / self.freedom)
        # This share of items could have changed by the whole span, and none been seen to.
        unseen = span * (1 - BOUND_ERROR ** (1 / items))
        skew = self.third / np.maximum(self.variance, 1e-9 * span**2)
        reaches = []
        for side in (-1, 1):
            # As in Wilson's bound, the variance grows on the side to which the changes are skewed.
            lean = t**2 * np.maximum(side * skew, 0) / (2 * items)
            # A quarter of an item allows for results that move in whole steps.
            reach = np.maximum(lean + np.hypot(lean, plain), padded) + span / (4 * items)
            reaches.append(np.maximum(reach, unseen))
        return self.mean - reaches[0], self.mean + reaches[1]


def _t_quantile(freedom: Any, level: float) -> Any:
    # It is slow, and a thousand trials have few sizes between them.
    sizes, which = np.unique(freedom, return_inverse=True)
    return stdtrit(sizes, level)[which].reshape(np.shape(freedom))


def paired_means(rows: pd.DataFrame, by: pd.Series | list[pd.Series]) -> pd.DataFrame:
    """For each group of rows with a `baseline` and a `candidate` value, the change in their mean.

    A row has `items`, both means, `change` with its 95% interval, the two-sided `p` of the paired
    t-test, and the rest of its `Changes`. Rows that lack either value are not counted.
    """
    both = rows[list(SIDES)]
    if (huge := both.abs() > LARGEST).any(axis=None):
        both = both.mask(huge.any(axis=1).groupby(by, dropna=False).transform("any"), axis=0)
    change = both["candidate"] - both["baseline"]
    both = both.where(change.notna(), axis=0)
    powers = {"change": change, "squares": change**2, "cubes": change**3}
    grouped = both.assign(**powers, moved=change.fillna(0) != 0).groupby(by, dropna=False)
    table = grouped[[*SIDES, *powers]].mean()
    found = Changes.from_means(
        grouped["change"].count().to_numpy(),
        grouped["moved"].sum().to_numpy(),
        table["change"].to_numpy(),
        *(table.pop(name).to_numpy() for name in ("squares", "cubes")),
    )
    reach = found.error * _t_quantile(found.freedom, 0.975)
    return table.assign(
        items=found.items,
        moved=found.moved,
        variance=found.variance,
        third=found.third,
        change_low=found.mean - reach,
        change_high=found.mean + reach,
        p=found.p,
    )


def holm(p: Floats) -> Floats:
    """Holm's adjustment along the last axis. A missing p stays missing and is not counted."""
    order = np.argsort(p, axis=-1, kind="stable")
    left = np.count_nonzero(~np.isnan(p), axis=-1, keepdims=True) - np.arange(p.shape[-1])
    steps = np.maximum.accumulate(np.take_along_axis(p, order, -1) * left, axis=-1)
    adjusted = np.empty(p.shape)
    np.put_along_axis(adjusted, order, steps, -1)
    return np.minimum(adjusted, 1)
