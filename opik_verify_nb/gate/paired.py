"""The change in a mean over items that both sides have. The item is the unit."""

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from opik_verify_nb.evidence.arrays import Floats
from opik_verify_nb.evidence.schema import SIDES


def paired_means(rows: pd.DataFrame, by: pd.Series | list[pd.Series]) -> pd.DataFrame:
    """For each group of rows with a `baseline` and a `candidate` value, the change in their mean.

    A row has `items`, both means, `change` with its standard `error` and 95% interval, and the
    two-sided `p` of the paired t-test. Rows that lack either value are not counted.
    """
    change = rows["candidate"] - rows["baseline"]
    both = rows[list(SIDES)].where(change.notna(), axis=0)
    grouped = both.assign(change=change, moved=change.fillna(0) != 0).groupby(
        by, observed=True, dropna=False
    )
    table = grouped[[*SIDES, "change"]].mean().assign(items=grouped["change"].count())
    table["error"] = grouped["change"].std() / np.sqrt(table["items"])
    reach = t_bound(table, 0.975)
    t = (table["change"] / table["error"]).abs().mask(table["change"] == 0, 0)
    # However alike k changes are, chance gives them all one sign once in 2^(k-1) times.
    least = 2.0 ** (1 - grouped["moved"].sum().clip(1, 1000))
    p = pd.Series(2 * stdtr(table["items"] - 1, -t), table.index).clip(lower=least)
    return table.assign(
        change_low=table["change"] - reach, change_high=table["change"] + reach, p=p
    )


def t_bound(table: pd.DataFrame, level: float) -> pd.Series:
    """How far a one-sided bound at `level` lies from each change in `paired_means`."""
    return table["error"] * stdtrit(table["items"].astype(float) - 1, level)


def holm(p: Floats) -> Floats:
    """Holm's adjustment for several tests. A missing p stays missing and is not counted."""
    order = np.argsort(p, kind="stable")[: np.count_nonzero(~np.isnan(p))]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)
