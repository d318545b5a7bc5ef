"""How each group of items fared."""

from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from opik_verify_nb.analysis.group_keys import CHECK, Bins, is_check, key_groups
from opik_verify_nb.analysis.statistics import tango_interval
from opik_verify_nb.evidence.check_outcomes import check_outcomes
from opik_verify_nb.evidence.comparison import Comparison
from opik_verify_nb.evidence.errors import VerifyError
from opik_verify_nb.evidence.groups import (
    Groups,
    cross,
    group_rates,
    group_values,
)
from opik_verify_nb.evidence.keyed import join_on_item
from opik_verify_nb.evidence.schema import SIDES
from opik_verify_nb.gate.criteria.budgets import COST, LATENCY
from opik_verify_nb.gate.decision import Decision, Outcome, with_figures
from opik_verify_nb.gate.exact import sign_test
from opik_verify_nb.gate.paired import holm, paired_means
from opik_verify_nb.gate.wording import listing, nearest

FIGURES = [
    "items",
    "baseline_rate",
    "candidate_rate",
    "change",
    "change_low",
    "change_high",
    "fixes",
    "regressions",
    "flaky",
    "baseline_p90_ms",
    "candidate_p90_ms",
    "baseline_cost",
    "candidate_cost",
    "p",
    "p_adjusted",
]
SCORE_FIGURES = ["items", *SIDES, "change", "change_low", "change_high", "p", "p_adjusted"]


def by(outcome: Outcome, key: Any, *, bins: Any = None, score: str | None = None) -> pd.DataFrame:
    """One row per group: its label, the key's own columns, then `FIGURES`.

    Rates are over the group's scored items, and by `check` they are that check's own. `p` is the
    exact sign test on the group's flips, and `p_adjusted` is Holm's over the groups. With a `score`
    the columns are `SCORE_FIGURES`, of that score's mean, and `p` is the paired t-test's.

    Raises:
        VerifyError: No item has the key or the score, or `bins` does not fit it.
    """
    names = FIGURES if score is None else SCORE_FIGURES
    if (decision := with_figures(outcome)) is None:
        return pd.DataFrame(columns=["group", *names])
    rows, groups = _grouped(decision, key, bins)
    own = groups.keys.rename(columns=lambda n: f"data.{n}" if n in ("group", *names) else n)
    if score is None:
        figures = _rates(rows, groups).assign(**_budgets(decision.comparison, groups))
    else:
        figures = _means(decision, groups, score)
    return pd.concat([groups.labels().rename("group"), own, figures[names]], axis=1)


def group_mask(decision: Decision, key: Any, label: str, *, bins: Any = None) -> pd.Series:
    """The items in the group that `by` labels so; none if there is no such."""
    _, groups = _grouped(decision, key, bins)
    return groups.holding(groups.keys.index[groups.labels() == label])


def _grouped(decision: Decision, key: Any, bins: Any) -> tuple[pd.DataFrame, Groups]:
    """The items or, by check, each item's checks; and their groups."""
    keys = tuple(key) if isinstance(key, list | tuple) else (key,)
    if not keys:
        raise VerifyError("bad_key", "The list of keys is empty.", "Name a field to group by.")
    each = [None if is_check(key) else key_groups(decision, key, bins) for key in keys]
    if bins is not None and not any(isinstance(groups, Bins) for groups in each):
        message = "`bins` was given, but the key is not numeric."
        raise VerifyError("bad_key", message, "Leave `bins` out, or group by a numeric field.")
    rows = decision.comparison.items
    if None in each:
        rows = check_outcomes(rows, decision.comparison.checks, pd.Series(True, rows.index))
        each[each.index(None)] = group_values(rows[["item_id", CHECK]], rows[CHECK])
    return rows, reduce(cross, filter(None, each))


def _rates(rows: pd.DataFrame, groups: Groups) -> pd.DataFrame:
    table = group_rates(rows, groups)
    items, fixes, regressions = (table[n].to_numpy() for n in ("items", "fixes", "regressions"))
    low, high = tango_interval(fixes, regressions, items)
    p = np.where(items > 0, sign_test(table["tested_fixes"], regressions), np.nan)
    return table.assign(
        change=(fixes - regressions) / np.where(items > 0, items, np.nan),
        change_low=low,
        change_high=high,
        p=p,
        p_adjusted=holm(p),
    )


def _means(decision: Decision, groups: Groups, score: str) -> pd.DataFrame:
    """A categorical score is the share of the label that the verdict's own table shows."""
    known = decision.scores.set_index("name")["label"]
    rows = decision.comparison.item_scores
    names = rows["check"].unique().tolist()
    spellings = {name.casefold(): name for name in names} | {name: name for name in names}
    name = spellings.get(score) or spellings.get(str(score).casefold().removeprefix("score."))
    if name is None:
        near = nearest(str(score), names)
        step = f"Did you mean `{near}`?" if near else f"Use one of: {listing(names) or 'none'}."
        raise VerifyError("unknown_score", f"No item has a score `{str(score)[:60]}`.", step)
    label = rows["label"].isna() if pd.isna(known[name]) else rows["label"].isin([known[name]])
    rows = join_on_item(rows[(rows["check"] == name) & label], groups.members)
    table = paired_means(rows, rows["group"]).reindex(groups.keys.index)
    return table.assign(
        items=table["items"].fillna(0).astype(int), p_adjusted=holm(table["p"].to_numpy())
    )


def _budgets(comparison: Comparison, groups: Groups) -> dict[str, pd.Series]:
    runs = comparison.runs[["side", "item_id"]].assign(
        duration_ms=LATENCY.values(comparison.runs), cost=COST.values(comparison.runs)
    )
    runs = runs.dropna(subset=["duration_ms", "cost"], how="all")
    columns = {}
    for side in SIDES:
        grouped = join_on_item(runs[runs["side"] == side], groups.members).groupby("group")
        columns[f"{side}_p90_ms"] = grouped["duration_ms"].quantile(0.9)
        columns[f"{side}_cost"] = grouped["cost"].mean()
    return columns
